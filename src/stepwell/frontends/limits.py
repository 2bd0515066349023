"""Sizes that no machine could serve, refused before any work is done on them. docs/limits.md lists them."""

from __future__ import annotations

import math
from collections.abc import Iterable

from stepwell import abi
from stepwell.errors import CompileError
from stepwell.ir import Operation, Type, VectorType
from stepwell.sizes import least

MAX_TENSOR_BYTES = 1 << 40
MAX_ARENA_BYTES = 1 << 40
MAX_RANK = 32
MAX_VECTOR_ELEMENTS = 1 << 16


def check_types(module: Operation) -> None:
    if any(map(_excess, module.types())):
        for op in module.walk():
            arguments = (argument for region in op.regions for block in region.blocks for argument in block.arguments)
            for value in (*op.results, *arguments):
                _check_type(value.type, op)
    for op in module.body:
        if isinstance(global_type := op.attributes.get("type"), Type):
            _check_type(global_type, op)


def _check_type(type_: Type, op: Operation) -> None:
    if excess := _excess(type_):
        raise op.error(excess, CompileError)


def _excess(type_: Type) -> str | None:
    if type_.rank > MAX_RANK:
        return f"has a value of rank {type_.rank}, and the limit is {MAX_RANK}"
    if isinstance(type_, VectorType) and type_.size > MAX_VECTOR_ELEMENTS:
        return f"has a {type_}, beyond the limit of {MAX_VECTOR_ELEMENTS:,} elements: tile it first"
    if math.prod(size for size in map(least, type_.shape) if size > 0) * type_.item_bytes > MAX_TENSOR_BYTES:
        return f"has a {type_}, which is beyond the limit of {MAX_TENSOR_BYTES >> 40} TiB"
    return None


def check_arenas(entries: Iterable[abi.Entry]) -> None:
    for entry in entries:
        if least(entry.workspace_bytes) > MAX_ARENA_BYTES:
            raise CompileError(
                f"@{entry.name} needs {entry.workspace_bytes:,} bytes for its temporaries, "
                f"which is beyond the limit of {MAX_ARENA_BYTES >> 40} TiB"
            )
