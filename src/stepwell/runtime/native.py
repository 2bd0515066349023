"""The runtime's own machine code, made once in a process: the thread pool, and the builtin that makes a call."""

from __future__ import annotations

import ctypes
import functools
import importlib
import mmap
import os
import signal
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from stepwell import cache
from stepwell.errors import RunError
from stepwell.runtime.loader import Library, host_machine
from stepwell.target import host

_SPIN_HINTS = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.isb(i32 15)"}
_EXPORTS = (
    "pool_create",
    "pool_destroy",
    "pool_reset",
    "pool_run",
    "method",
    "ndarray",
    "new_array",
    "tuple_header",
    "main_thread",
    "log_file",
    "log",
    "set_wakeup_fd",
)
_NEW_FROM_DESCR = 94
"""The place of PyArray_NewFromDescr in NumPy's table of C functions."""
_OBJECT_HEADER_BYTES = 16
_LOG_BYTES = 4096
_CLOSE_ON_EXEC = 1


def source(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def pool_source(architecture: str) -> str:
    """The thread pool, as LLVM text."""
    relax = f"define internal void @pool.relax() {{\n  call void {_SPIN_HINTS[architecture]}\n  ret void\n}}\n"
    return source("pool.ll") + relax


def python_function(name: str, result: Any, *parameters: Any) -> Any:
    """A function of Python's C interface."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def capsule_address(capsule: object) -> int:
    """The pointer in a PyCapsule, whatever its name."""
    name = python_function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)
    return int(
        python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(capsule, name)
    )


@dataclass(eq=False)
class Pool:
    """Its workers start at its first job, and end when the last program that holds it goes."""

    address: int
    """0 for one thread."""
    threads: int


@functools.cache
def _object() -> tuple[str, bytes]:
    """The runtime's key in the cache, and its object file."""
    return host_object(pool_source(host().architecture) + source("call.ll") + source("signals.ll"))


def host_object(text: str) -> tuple[str, bytes]:
    """The key in the cache and the object file of LLVM text, for any CPU of this architecture."""
    key = cache.object_key(text, host().triple)
    if (code := cache.get_object(key, on_disk=True)) is None:
        machine, module = host_machine(), llvm.parse_assembly(text, llvm.create_context())
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        code = machine.emit_object(module)
    return key, code


def keep_on_disk() -> None:
    """Spare later processes compiling the runtime."""
    cache.put_objects(dict([_object()]), on_disk=True)


class Support:
    """pool.ll, call.ll and signals.ll, loaded. It is never unloaded."""

    def __init__(self) -> None:
        if object.__basicsize__ != _OBJECT_HEADER_BYTES:
            raise RunError("stepwell needs a 64-bit CPython with the GIL")
        self._library = Library(_object()[1], (f"stepwell_{name}" for name in _EXPORTS))
        self._pools: weakref.WeakSet[Pool] = weakref.WeakSet()
        self._shared: weakref.WeakValueDictionary[int, Pool] = weakref.WeakValueDictionary()

        numpy_table = capsule_address(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API)
        self._set("new_array", ctypes.c_uint64.from_address(numpy_table + 8 * _NEW_FROM_DESCR).value)
        self._set("ndarray", id(np.ndarray))
        self._set("tuple_header", tuple.__basicsize__)
        self._set("main_thread", threading.main_thread().ident or 0)
        self._set_wakeup_fd = signal.set_wakeup_fd
        self._set("set_wakeup_fd", id(self._set_wakeup_fd))
        self._logs: list[mmap.mmap] = []
        self._open_log()
        new_builtin = python_function("PyCFunction_NewEx", ctypes.py_object, *[ctypes.c_void_p] * 3)
        self.call: Callable[[Any, tuple[Any, ...]], Any] = new_builtin(self._address("method"), None, None)
        self.parallel = self._address("pool_run")
        os.register_at_fork(after_in_child=self._after_fork)

    def _address(self, name: str) -> int:
        return self._library.address(f"stepwell_{name}")

    def _set(self, name: str, value: int) -> None:
        ctypes.c_uint64.from_address(self._address(name)).value = value

    def _function(self, name: str, result: Any, *parameters: Any) -> Any:
        return ctypes.PYFUNCTYPE(result, *parameters)(self._address(name))

    def _open_log(self) -> None:
        """The log of signals.ll. The child of a fork needs its own, and a call under way may still read the old one."""
        file = ctypes.CDLL(None).memfd_create(b"stepwell-signals", _CLOSE_ON_EXEC)  # conda's Python lacks os's.
        os.set_blocking(file, False)  # As a wakeup file must be.
        os.ftruncate(file, _LOG_BYTES)
        self._logs.append(mmap.mmap(file, _LOG_BYTES))
        self._set("log_file", file)
        self._set("log", ctypes.addressof(ctypes.c_char.from_buffer(self._logs[-1])))

    def pool(self, threads: int) -> Pool:
        """Programs that want the same number of threads share a pool."""
        if pool := self._shared.get(threads):
            return pool
        pool = Pool(self._function("pool_create", ctypes.c_void_p, ctypes.c_int)(threads) or 0, threads)
        weakref.finalize(pool, self._function("pool_destroy", None, ctypes.c_void_p), pool.address).atexit = False
        self._pools.add(pool)
        return self._shared.setdefault(threads, pool)

    def _after_fork(self) -> None:
        self._set("main_thread", threading.get_ident())
        self._open_log()
        for pool in self._pools:
            if pool.address:
                self._function("pool_reset", None, ctypes.c_void_p, ctypes.c_int)(pool.address, pool.threads)


_loaded: list[Support] = []


def support() -> Support:
    if not _loaded:
        _loaded.append(Support())  # If two threads race, the loser's is kept but not used.
    return _loaded[0]
