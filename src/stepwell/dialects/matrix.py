"""The op `stepwell.matrix_dot`: a whole register tile of a product, on a CPU's matrix registers."""

from __future__ import annotations

from stepwell.ir import DYNAMIC, MemRefType, Operation, kinds
from stepwell.ir.definition import define
from stepwell.ir.types import f32, i32

MATRIX_DOT = "stepwell.matrix_dot"
SIDE = 16
"""A matrix register has up to this many rows, of this many 32-bit words."""


def _verify(op: Operation) -> None:
    types = [operand.type for operand in op.operands]
    if not all(isinstance(type_, MemRefType) for type_ in types):
        raise op.error("expects memrefs")
    lhs, rhs, *ahead, output = types
    if any(x.element is not i32 for x in (lhs, rhs, *ahead)) or output.element not in (f32, i32):
        raise op.error("expects words of i32, and an output of f32 or i32")
    if lhs.rank < 3 or rhs.rank < 3:
        raise op.error("expects lhs and rhs to have three axes or more")
    (a, *steps, m, k), (b, *_, n) = lhs.shape, rhs.shape
    if rhs.shape != (b, *steps, k, n) or output.shape != (a, b, m, n) or DYNAMIC in (*steps, k, n):
        raise op.error("expects [a, steps..., m, k], [b, steps..., k, n] and [a, b, m, n], with only m dynamic")
    if not all(1 <= size <= SIDE for size in (k, n, 1 if m == DYNAMIC else m)) or not {a, b} <= {1, 2}:
        raise op.error(f"expects a and b to be 1 or 2, and m, k and n from 1 to {SIDE}")
    if any(isinstance(x, MemRefType) and x.strides[-1] != 1 for x in (lhs, rhs, output)):
        raise op.error("expects the rows of its matrices to be contiguous")
    if any(x.shape[:-1] != tuple(steps) or x.shape[-1] == DYNAMIC for x in ahead):
        raise op.error("expects ahead to have the shape [steps..., lines]")


# output[a, b, m, n] = the sum, over all steps and k, of the dot product of lhs[a, step, m, k] and rhs[b, step, k, n].
# For an output of f32 a word holds two bf16, as in `stepwell.dot_bf16`, and for i32 four bytes. A dynamic m is from 1
# to 16. Elements of the output may overlap if they get the same value. Each step prefetches its row of `ahead`.
# `streams_lhs` says that the next op will have the same rhs, so lhs should not push that out of L1.
define(
    MATRIX_DOT,
    "lhs rhs ahead? output",
    traits="writes",
    attributes={"lhs_unsigned": kinds.FLAG, "rhs_unsigned": kinds.FLAG, "streams_lhs": kinds.FLAG},
    verify=_verify,
)
