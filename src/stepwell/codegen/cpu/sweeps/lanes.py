"""What can run along the lanes of a vector."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.ir import Operation, VectorType
from stepwell.nests.access import Access
from stepwell.nests.nest import Nest, is_array
from stepwell.nests.sweep import Sweep
from stepwell.sizes import is_symbolic

SHUFFLED_SPAN = 4
"""Lanes that lie within this many vectors of each other are loaded whole and shuffled."""
MOST_ROWS, _MOST_COLUMNS = 15, 7
"""A matrix with so few rows, or columns, is read as whole vectors, which are shuffled into its transpose."""


def interleaved_loop(access: Access, sizes: Sequence[int], loop: int) -> int | None:
    """The short loop that fills the gaps between the steps of `loop`, as an image's colours do between its pixels."""
    step = access.strides[loop]
    if access.jumps or is_symbolic(step) or not 1 < step <= _MOST_COLUMNS:
        return None
    return next((other for other, size in enumerate(sizes) if size == step and access.strides[other] == 1), None)


def is_vectorizable(nest: Nest) -> bool:
    values = (*nest.inputs, *(result for op in nest.ops for result in op.results))
    if any(isinstance(value.type, VectorType) for value in values):
        return False
    return all(
        op.has("constant")
        or op.name in ("complex.re", "complex.im", "complex.create", "affine.apply", "stepwell.size")
        or (
            (op.has("elementwise") or op.name in ("memref.load", "memref.store", "tensor.extract"))
            and not _on_complex(op)
        )
        for op in nest.ops
    )


def _on_complex(op: Operation) -> bool:
    return any(value.type.is_complex for value in (*op.operands, *op.results))


def may_mask(sweep: Sweep, loop: int) -> bool:
    """Whether a vector along a loop can have lanes that are off: each of its loads and stores is one run of words."""
    arrays = [
        access for access in sweep.accesses if access.source and is_array(access.source) and access.depends_on(loop)
    ]
    is_runs = all(x.source and x.strides[loop] == 1 and x.source.type.item_bytes >= 4 for x in arrays)
    return (
        is_runs
        and not any(op.name == "memref.load" for nest in sweep.nests for op in nest.ops)
        and all(op.operands[0].type.item_bytes >= 4 for op in sweep.main.ops if op.name == "memref.store")
    )
