"""What the body of a reduction allows: whether it may be reordered, and in which order it best runs."""

from __future__ import annotations

from stepwell.ir import Operation
from stepwell.nests.nest import Nest, Output
from stepwell.sizes import likely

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


def is_associative(nest: Nest) -> bool:
    """Whether its reduction may run in any order."""
    return all(combiner(nest, output) for output in nest.outputs)


def reduction_order(nest: Nest, lane_loop: int | None) -> list[int]:
    """The reduction loops, outermost first. They follow the operand that is read a scalar at a time, if any."""
    loops = nest.reductions
    if not is_associative(nest):
        return loops
    reads = sorted(
        nest.reads, key=lambda a: (lane_loop is not None and a.depends_on(lane_loop), -a.footprint(nest.sizes))
    )
    return sorted(loops, key=lambda loop: (loop == lane_loop, [-abs(likely(access.strides[loop])) for access in reads]))
