"""What each value in a nest's body is computed from."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.ir import Operation, Value
from stepwell.nests.access import Access
from stepwell.nests.nest import Nest


def loop_dependences(nest: Nest) -> dict[Value, frozenset[int]]:
    """The loops that each value of the body changes with. A value from outside is not listed."""
    loops = range(len(nest.sizes))
    found = {value: frozenset(filter(access.depends_on, loops)) for value, access in nest.inputs.items()}
    found |= {output.accumulator: frozenset(loops) for output in nest.outputs if output.accumulator}
    for op in nest.ops:
        operands = (*op.operands, *op.captures()) if op.regions else op.operands
        found |= dict.fromkeys(op.results, frozenset[int]().union(*(found.get(x, ()) for x in operands)))
    return found


def needed_for(nest: Nest, values: Sequence[Value]) -> tuple[dict[Value, Access], list[Operation]]:
    """The inputs and ops that some values of the body come from."""
    needed, ops = set(values), []
    for op in reversed(nest.ops):
        if needed.intersection(op.results):
            ops.append(op)
            needed.update(op.operands, op.captures() if op.regions else ())
    return {value: access for value, access in nest.inputs.items() if value in needed}, ops[::-1]


def summed_term(nest: Nest) -> Value | None:
    """The term of a nest whose one output is the float `accumulator + term`."""
    total, accumulator = nest.outputs[0].value.made_by("arith.addf"), nest.outputs[0].accumulator
    if len(nest.outputs) != 1 or total is None or accumulator is None or list(accumulator.uses) != [total]:
        return None
    return next((operand for operand in total.operands if operand is not accumulator), None)
