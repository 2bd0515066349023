"""The specification leaves the values of `stablehlo.rng` open, so what depends on them cannot be compared."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.checking.cases import inline_calls
from stepwell.ir import Value, symbols
from stepwell.reference.numbers import Array
from stepwell.verification.expectation import Call, Difference, Expectation
from stepwell.verification.reduce import can_be_cut


def certain_difference(expectation: Expectation, outputs: Sequence[Array]) -> Difference | None:
    """The first output that neither rounding nor random numbers explain."""
    compared = list(outputs)
    for number in _left_to_chance(expectation.call, len(outputs)):
        compared[number] = expectation.outputs[number]
    return expectation.difference(compared)


def _left_to_chance(call: Call, count: int) -> list[int]:
    """The outputs that may depend on `stablehlo.rng`, whose values the specification leaves open."""
    if not call.module.walk("stablehlo.rng"):
        return []
    module = call.module.clone()
    function = symbols(module)[call.function]
    inline_calls(module, function)
    if not can_be_cut(function) or module.walk("ml_program.global_store"):
        return list(range(count))
    drawn: set[Value] = set()
    for op in function.body:
        if op.walk("stablehlo.rng", "func.call") or drawn.intersection([*op.operands, *op.captures()]):
            drawn.update(op.results)
    return [number for number, value in enumerate(function.body.terminator.operands) if value in drawn]
