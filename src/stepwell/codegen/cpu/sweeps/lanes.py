"""What can run along the lanes of a vector."""

from __future__ import annotations

from stepwell.ir import Operation, VectorType
from stepwell.nests.nest import Nest

SHUFFLED_SPAN = 4
"""Lanes that lie within this many vectors of each other are loaded whole and shuffled."""


def is_vectorizable(nest: Nest) -> bool:
    values = (*nest.inputs, *(result for op in nest.ops for result in op.results))
    if any(isinstance(value.type, VectorType) for value in values):
        return False
    return all(
        op.has("constant")
        or op.name in ("complex.re", "complex.im", "complex.create", "affine.apply")
        or (
            (op.has("elementwise") or op.name in ("memref.load", "memref.store", "tensor.extract"))
            and not _on_complex(op)
        )
        for op in nest.ops
    )


def _on_complex(op: Operation) -> bool:
    return any(value.type.is_complex for value in (*op.operands, *op.results))
