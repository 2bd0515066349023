"""Finds the extreme of many floats from three extremes of their bits.

A float maximum that keeps NaN and orders the zeros takes x86 five instructions, one after another. An integer one takes
one. As integers, positive floats are in order and negative ones in reverse order, with the NaNs beyond the infinities.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from stepwell.builders.loops import LoopBuilder
from stepwell.ir import Block, Builder, MemRefType, Value
from stepwell.ir.types import IntegerType
from stepwell.nests.nest import Nest, Output
from stepwell.nests.reductions import combiner
from stepwell.nests.sweep import Sweep
from stepwell.target import Target

_MANY_STEPS = 256
"""Fewer would not repay finishing three accumulators in place of one."""
_KINDS = ("arith.maxsi", "arith.maxui", "arith.minui")


def _decoded(b: Builder, is_maximum: bool, infinity: int, signed: Value, unsigned: Value, least: Value) -> Value:
    """The bits of the extreme, from the signed and the unsigned maximum and the unsigned minimum."""

    def unless(otherwise: Value, x: Value, predicate: str, limit: int) -> Value:
        holds = b.value("arith.cmpi", [x, b.constant(limit, x.type)], predicate=predicate)
        return b.value("arith.select", [holds, x, otherwise])

    if is_maximum:  # A negative NaN, or else the greatest with no sign, or else the least in magnitude.
        return unless(unless(least, signed, "sge", 0), unsigned, "ugt", infinity - (1 << signed.type.width - 1))
    return unless(unless(least, unsigned, "slt", 0), signed, "sgt", infinity)


def on_bits(sweep: Sweep, lb: LoopBuilder, target: Target) -> tuple[Sweep, list[Value]] | None:
    """The sweep with its long f32 maximum or minimum taken on integers, and the new results, which are never stored."""
    main, output = sweep.main, sweep.main.outputs[0]
    total = combiner(main, output) if len(main.outputs) == 1 and main.reductions else None
    if total is None or total.name not in ("arith.maximumf", "arith.minimumf") or output.start is None:
        return None
    if target.architecture != "x86_64" or total.result.type.width != 32:
        return None
    if math.prod(main.sizes[loop] for loop in main.reductions) < _MANY_STEPS:
        return None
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
    return Sweep([reduction, finish, *sweep.nests[1:]]), places
