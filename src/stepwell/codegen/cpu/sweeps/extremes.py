"""Finds the extreme of many floats from three extremes of their bits.

A float maximum that keeps NaN and orders the zeros takes x86 five instructions, one after another. An integer one takes
one. As integers, positive floats are in order and negative ones in reverse order, with the NaNs beyond the infinities.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from stepwell.codegen.cpu.sweeps.kernel import Kernel
from stepwell.ir import Block, Builder, MemRefType, Operation, Value
from stepwell.ir.types import IntegerType, f32
from stepwell.nests.nest import Nest, Output
from stepwell.nests.reductions import combiner
from stepwell.nests.sweep import Sweep

_KINDS = ("arith.maxsi", "arith.maxui", "arith.minui")


def _decoded(b: Builder, is_maximum: bool, infinity: int, signed: Value, unsigned: Value, least: Value) -> Value:
    """The bits of the extreme, from the signed and the unsigned maximum and the unsigned minimum."""

    def unless(otherwise: Value, x: Value, predicate: str, limit: int) -> Value:
        holds = b.value("arith.cmpi", [x, b.constant(limit, x.type)], predicate=predicate)
        return b.value("arith.select", [holds, x, otherwise])

    if is_maximum:  # A negative NaN, or else the greatest with no sign, or else the least in magnitude.
        return unless(unless(least, signed, "sge", 0), unsigned, "ugt", infinity - (1 << signed.type.width - 1))
    return unless(unless(least, unsigned, "slt", 0), signed, "sgt", infinity)


def float_extreme(main: Nest) -> Operation | None:
    """The op of a reduction that is one f32 maximum or minimum, from a known start."""
    total = combiner(main, main.outputs[0]) if len(main.outputs) == 1 and main.reductions else None
    is_extreme = total is not None and total.name in ("arith.maximumf", "arith.minimumf") and total.result.type is f32
    return total if is_extreme and main.outputs[0].start is not None else None


def on_bits(sweep: Sweep, kernel: Kernel) -> Sweep:
    """The sweep with its extreme taken on integers."""
    main, output, total, lb = sweep.main, sweep.main.outputs[0], float_extreme(sweep.main), kernel.lb
    kernel.require(total, "'on_bits' is for a maximum or minimum of f32")
    assert total is not None and output.start is not None
    integer, (b, after) = IntegerType(32), (Builder(Block(), None, total.location) for _ in range(2))
    bits = b.value("arith.bitcast", [total.operands[total.operands[0] is output.accumulator]], integer)
    start, outputs = lb.value("arith.bitcast", [output.start], integer), []
    places = [Value(MemRefType([], integer)) for _ in _KINDS]
    for kind, place in zip(_KINDS, places, strict=True):
        accumulator = Value(integer)
        outputs.append(Output(output.access.on(place), b.value(kind, [accumulator, bits]), accumulator, start))
    reduction = replace(main, ops=[*(op for op in main.ops if op is not total), *b.block.ops], outputs=outputs)

    inputs = {Value(integer): each.access for each in outputs}
    chosen = _decoded(after, total.name == "arith.maximumf", int(np.float32(np.inf).view(np.int32)), *inputs)
    result = after.value("arith.bitcast", [chosen], total.result.type)
    finish = Nest(main.op, main.sizes, inputs, after.block.ops, [Output(output.access, result)])
    kernel.unstored.update(places)
    return replace(sweep, nests=[reduction, finish, *sweep.nests[1:]])
