"""From LLVM IR to machine code, through llvmlite."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import llvmlite.binding as llvm

from stepwell.errors import CompileError
from stepwell.target import Target

_BASE_CPU = {"x86_64": "x86-64", "aarch64": "generic"}
_idle_machines: dict[tuple[str, frozenset[str]], list[Any]] = {}


def _features(target: Target) -> str:
    return ",".join(f"+{feature}" for feature in sorted(target.features))


def function_attributes(target: Target) -> str:
    """The CPU's name only tunes the code: the instructions are those of the listed features."""
    bits = 8 * target.vector_bytes
    return f'nounwind "tune-cpu"="{target.cpu}" "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'


@functools.cache
def _llvm_target(triple: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


@contextmanager
def _machine(target: Target) -> Iterator[Any]:
    """LLVM's description of a target, which serves one thread at a time."""
    idle = _idle_machines.setdefault((target.triple, target.features), [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = _llvm_target(target.triple).create_target_machine(
            cpu=_BASE_CPU[target.architecture], features=_features(target), opt=2, reloc="pic", codemodel="small"
        )
    yield machine
    idle.append(machine)


class Job:
    """One module on its way to a position-independent object file.

    Kernels come tiled, unrolled and vectorised, so LLVM's optimiser has little to add but time, and is not run.
    """

    def __init__(self, text: str, target: Target) -> None:
        if target.has_scalable_vectors and "vscale" not in text:  # Fixed vectors are scheduled for NEON's instructions.
            target = dataclasses.replace(target, features=target.features - {"sve"})
        self.target, self._context = target, llvm.create_context()
        self.module = llvm.parse_assembly(text, self._context)
        with _machine(target) as machine:
            self.module.triple, self.module.data_layout = target.triple, str(machine.target_data)
        self.module.verify()
        self._buffer, self._error = None, ctypes.c_char_p()

    def run(self) -> None:
        """Generate the code, with neither the GIL nor llvmlite's lock.

        LLVM is safe on many threads if each has its own context and machine. This is one call, as a thread that gives
        up the GIL waits milliseconds to get it back from one that is running passes.
        """
        with _machine(self.target) as machine:
            emit = llvm.ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
            self._buffer = emit(machine, self.module, 1, ctypes.byref(self._error))

    def result(self) -> bytes:
        if not self._buffer:
            raise CompileError(f"LLVM made no machine code: {(self._error.value or b'').decode(errors='replace')}")
        lib = llvm.ffi.lib
        return ctypes.string_at(lib.LLVMPY_GetBufferStart(self._buffer), lib.LLVMPY_GetBufferSize(self._buffer))

    def close(self) -> None:
        if self._buffer:
            llvm.ffi.lib.LLVMPY_DisposeMemoryBuffer(self._buffer)
        self.module.close()
        self._context.close()


def compile_object(text: str, target: Target) -> bytes:
    with closing(Job(text, target)) as job:
        job.run()
        return job.result()


def assembly(text: str, target: Target) -> str:
    with closing(Job(text, target)) as job, _machine(job.target) as machine:
        return str(machine.emit_assembly(job.module))
