"""From LLVM IR to machine code, through llvmlite."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm

from stepwell.target import Target

_BASE_CPU = {"x86_64": "x86-64", "aarch64": "generic"}


def _features(target: Target) -> str:
    return ",".join(f"+{feature}" for feature in sorted(target.features))


def function_attributes(target: Target) -> str:
    """The CPU's name only tunes the code: the instructions are those of the listed features."""
    bits = 8 * target.vector_bytes
    return f'nounwind "tune-cpu"="{target.cpu}" "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'


@functools.cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=_BASE_CPU[target.architecture], features=_features(target), opt=2, reloc="pic", codemodel="small"
    )


@contextmanager
def _parsed(text: str, target: Target) -> Iterator[Any]:
    """Kernels come tiled, unrolled and vectorised, so LLVM's optimiser has little to add but time."""
    machine = _machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = target.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        yield module


def compile_object(text: str, target: Target) -> bytes:
    """A position-independent object file."""
    with _parsed(text, target) as module:
        return bytes(_machine(target).emit_object(module))


def assembly(text: str, target: Target) -> str:
    with _parsed(text, target) as module:
        return str(_machine(target).emit_assembly(module))
