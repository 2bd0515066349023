"""What the body of a reduction allows: whether it may be reordered, in which order it best runs, and what it reuses."""

from __future__ import annotations

import math

from stepwell.ir import Operation, Value
from stepwell.nests.dataflow import loop_dependences, needed_for
from stepwell.nests.nest import Nest, Output, op_cost

COMBINERS = {
    "arith.addf": "add",
    "arith.addi": "add",
    "arith.mulf": "mul",
    "arith.muli": "mul",
    "arith.andi": "and",
    "arith.ori": "or",
    "arith.xori": "xor",
    **{f"arith.{kind}": kind for kind in ("maximumf", "minimumf", "maxnumf", "minnumf")},
    **{f"arith.{kind}": kind for kind in ("maxsi", "minsi", "maxui", "minui")},
}
"""The ops whose reductions may be reordered, and the `vector.reduction` kind of each."""

_DECODED_ROWS = 20
"""From this many rows on, storing a computed operand is cheaper than computing it again for each tile of them."""


def combiner(nest: Nest, output: Output) -> Operation | None:
    """The op that folds a value into the accumulator, if the order of a reduction does not matter."""
    op = output.value.owner
    if op is None or op.name not in COMBINERS or op not in nest.ops:
        return None
    if sum(operand is output.accumulator for operand in op.operands) != 1:
        return None
    if op.result.type.is_float and op.result.type.width < 32:
        return None
    used = [x for other in nest.ops if other is not op for x in (*other.operands, *other.captures())]
    used += [other.value for other in nest.outputs if other is not output]
    return None if output.accumulator in used or output.value in used else op


def reduction_order(nest: Nest, lane_loop: int | None) -> list[int]:
    """The reduction loops, outermost first. They follow the operand that is read a scalar at a time, if any."""
    loops = nest.reductions
    if not all(combiner(nest, output) for output in nest.outputs):
        return loops
    reads = sorted(
        nest.reads, key=lambda a: (lane_loop is not None and a.depends_on(lane_loop), -a.footprint(nest.sizes))
    )
    return sorted(loops, key=lambda loop: (loop == lane_loop, [-abs(access.strides[loop]) for access in reads]))


def decoded_operand(nest: Nest, loop: int) -> Value | None:
    """An operand of a product that takes work to compute, and that so many rows use that it is best stored first."""
    total = combiner(nest, nest.outputs[0]) if len(nest.outputs) == 1 else None
    product = next(filter(None, (x.made_by("arith.mulf") for x in total.operands)), None) if total else None
    if product is None or product not in nest.ops:
        return None
    depends = loop_dependences(nest)
    for operand, other in (product.operands, product.operands[::-1]):
        loops = depends.get(operand, frozenset())
        if loops != {loop, *nest.reductions} or loop in depends.get(other, ()):
            continue
        rows = math.prod(size for each, size in enumerate(nest.sizes) if each not in loops)
        if rows >= _DECODED_ROWS and sum(map(op_cost, needed_for(nest, [operand])[1])) > 1:
            return operand
    return None
