"""The pass `emulate-matrix-dots`."""

from __future__ import annotations

import functools

from stepwell.dialects import scf
from stepwell.dialects.matrix import MATRIX_DOT
from stepwell.ir import Builder, Context, Operation, Value, register_pass
from stepwell.ir.types import IntegerType, i32, index


def _byte(b: Builder, word: Value, number: int, is_unsigned: bool) -> Value:
    low = b.value("arith.trunci", [b.value("arith.shrui", [word, b.constant(8 * number, i32)])], IntegerType(8))
    return b.value("arith.extui" if is_unsigned else "arith.extsi", [low], i32)


def _element(op: Operation, b: Builder, place: list[Value]) -> None:
    (lhs, rhs, *_, output), (left, right, row, column) = op.operands, place

    def step(b: Builder, counters: list[Value], total: Value) -> list[Value]:
        *steps, k = counters
        x, w = (
            b.value("memref.load", [lhs, [left, *steps, row, k]]),
            b.value("memref.load", [rhs, [right, *steps, k, column]]),
        )
        if total.type.is_float:
            return [b.value("arith.addf", [total, b.value("stepwell.dot_bf16", [x, w])])]
        for number in range(4):
            factors = [_byte(b, x, number, op["lhs_unsigned"]), _byte(b, w, number, op["rhs_unsigned"])]
            total = b.value("arith.addi", [total, b.value("arith.muli", factors)])
        return [total]

    (total,) = scf.nest(b, [(0, size, 1) for size in rhs.shape[1:-1]], [b.constant(0, output.type.element)], step)
    b.op("memref.store", [total, output, place])


@register_pass("emulate-matrix-dots")
def emulate_matrix_dots(module: Operation, context: Context) -> None:
    """On a CPU with no matrix registers, write a product on them as scalar loops, so that any schedule runs anywhere.

    stepwell.matrix_dot(%x, %w, %y)    ->    scf.for ... { memref.store (scf.for ... { stepwell.dot_bf16 }), %y[...] }
    """
    for op in () if context.target.has_matrices else module.walk(MATRIX_DOT):
        b, output = Builder.before(op), op.operands[-1]
        rows = b.value("memref.dim", [output, b.constant(2, index)], index)
        sizes: list[int | Value] = [*output.shape[:2], rows, output.shape[3]]
        scf.nest(b, [(0, size, 1) for size in sizes], (), functools.partial(_element, op))
        op.erase()
