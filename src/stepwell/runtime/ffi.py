"""Lets XLA call compiled functions, through its foreign function interface (FFI). The handler is in ffi.ll."""

from __future__ import annotations

import ctypes
import itertools
import os
import traceback
import weakref
from typing import Any

from stepwell import abi, cache
from stepwell.runtime import callbacks, native
from stepwell.runtime.function import Function
from stepwell.runtime.loader import Library

_NOT_LOADED, _NO_MEMORY = -1, -2
_RESOURCE_EXHAUSTED, _FAILED_PRECONDITION, _INTERNAL = 8, 9, 13
"""Of XLA_FFI_Error_Code."""
_ERROR_CREATE_OFFSET = 48
"""Where XLA_FFI_Api holds XLA_FFI_Error_Create."""

_FLOAT_MODES = {
    "x86_64": """
define internal i64 @keep_subnormals() {
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %register = load i32, ptr %slot
  %mode = zext i32 %register to i64
  %exact = and i64 %mode, -32833   ; without FTZ (bit 15) and DAZ (bit 6)
  call void @restore_mode(i64 %exact)
  ret i64 %mode
}

define internal void @restore_mode(i64 %mode) {
  %slot = alloca i32
  %register = trunc i64 %mode to i32
  store i32 %register, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  ret void
}
""",
    "aarch64": """
define internal i64 @keep_subnormals() {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  %exact = and i64 %mode, -16777217   ; without FZ (bit 24)
  call void @restore_mode(i64 %exact)
  ret i64 %mode
}

define internal void @restore_mode(i64 %mode) {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
""",
}

_Record = ctypes.c_uint64 * (3 + len(abi.CALL_FIELDS))
"""The `%record` of ffi.ll."""
_Fail = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int32)
_CreateError = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)


class _ErrorArguments(ctypes.Structure):
    """XLA_FFI_Error_Create_Args."""

    _fields_ = (
        ("size", ctypes.c_size_t),
        ("extension", ctypes.c_void_p),
        ("message", ctypes.c_char_p),
        ("code", ctypes.c_int),
    )


def handler_source(architecture: str) -> str:
    return f"%call = type [{len(abi.CALL_FIELDS)} x ptr]\n" + native.source("ffi.ll") + _FLOAT_MODES[architecture]


class Ticket:
    """Stands for a function, which stays loaded as long as this does. XLA hands `words` back with each call."""

    def __init__(self, words: tuple[int, int, int], function: Function, stand_in: callbacks.Callback | None) -> None:
        self.words, self.function, self._stand_in = words, function, stand_in

    def __call__(self) -> None:
        """XLA keeps only what is callable. It never calls this."""


class Handler:
    """ffi.ll, loaded. XLA cannot forget a handler, so it must never be dropped."""

    def __init__(self, architecture: str, *, keep_on_disk: bool) -> None:
        key, code = native.host_object(handler_source(architecture))
        if keep_on_disk:
            cache.put_objects({key: code}, on_disk=True)
        self._library = Library(
            code, (f"stepwell_{name}" for name in ("handler", "process", "fail", "free_workspaces"))
        )
        self.address = self._library.address("stepwell_handler")
        self._process = int.from_bytes(os.urandom(7))
        self._fail = _Fail(self._make_error)
        self._set("process", self._process)
        self._set("fail", ctypes.cast(self._fail, ctypes.c_void_p).value or 0)
        self._free_workspaces = ctypes.CFUNCTYPE(None)(self._library.address("stepwell_free_workspaces"))
        self._serials = itertools.count(1)
        self._failures: dict[int, tuple[str, ...]] = {}
        """For each serial number that is in use, its program's messages."""
        self._spare: list[Any] = []
        """Records are used again and never freed, so that the handler can tell when a ticket is out of date."""

    def _set(self, name: str, value: int) -> None:
        ctypes.c_uint64.from_address(self._library.address(f"stepwell_{name}")).value = value

    def issue(self, function: Function, stand_in: callbacks.Callback | None = None) -> Ticket:
        """A ticket for the function's entry, or for Python that takes the same buffers."""
        program, entry, serial = function.program, function.entry, next(self._serials)
        try:
            record = self._spare.pop()
        except IndexError:
            record = _Record()
        code = (stand_in.address, 0) if stand_in else (program.library.address(entry.symbol), entry.workspace_bytes)
        record[:] = serial, *code, *(program.call_fields.get(name, 0) for name in abi.CALL_FIELDS)
        self._failures[serial] = program.artifact.failures
        ticket = Ticket((self._process, ctypes.addressof(record), serial), function, stand_in)
        weakref.finalize(ticket, self._retire, record).atexit = False
        return ticket

    def _retire(self, record: Any) -> None:
        del self._failures[record[0]]
        record[0] = 0
        self._spare.append(record)
        self._free_workspaces()  # They may have grown to this program's size.

    def _make_error(self, api: int, serial: int, status: int) -> int:
        code, message = self._explain(serial, status)
        arguments = _ErrorArguments(ctypes.sizeof(_ErrorArguments), None, message.encode(errors="replace"), code)
        create = _CreateError(ctypes.c_uint64.from_address(api + _ERROR_CREATE_OFFSET).value)
        return int(create(ctypes.addressof(arguments)))

    def _explain(self, serial: int, status: int) -> tuple[int, str]:
        if status == _NOT_LOADED:
            return _FAILED_PRECONDITION, (
                "this executable calls code that stepwell compiled, and that code is not loaded in this process: "
                "compile the function again, or serialize one that was compiled after stepwell.jax.disable()"
            )
        if status == _NO_MEMORY:
            return _RESOURCE_EXHAUSTED, "there is not enough memory for the program's temporaries"
        if (error := callbacks.take_error()) is not None:
            # These are XLA's words, and libraries look for the exception's name and text after them.
            return (
                _INTERNAL,
                f"CpuCallback error calling callback: {''.join(traceback.format_exception(error)).strip()}",
            )
        return _INTERNAL, self._failures[serial][status - abi.FIRST_FAILURE]
