"""argmax and argmin along a long last axis, as two plain reductions that may be vectorised."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

from stepwell.builders.arrays import Array, apply, where
from stepwell.ir import Block, Operation, Value, splat_of
from stepwell.ir.types import integer_range
from stepwell.passes.general.arithmetic import COMPARISONS
from stepwell.passes.stablehlo.decompositions import decomposition
from stepwell.sizes import greatest, likely

_LONG = 128
"""Along a shorter axis, one pass with a row in each lane is as fast."""
_LOGIC: dict[str, Callable[..., Any]] = {
    "stablehlo.and": operator.and_,
    "stablehlo.or": operator.or_,
    "stablehlo.select": lambda condition, x, y: x if condition else y,
}


def _try(body: Block, arguments: tuple[float, ...]) -> list[Any] | None:
    """What a region returns, if it does nothing but compare its arguments and choose among them."""
    values: dict[Value, Any] = dict(zip(body.arguments, arguments, strict=True))
    for op in body:
        if not all(operand in values for operand in op.operands):
            return None
        operands = [values[operand] for operand in op.operands]
        if op is body.terminator:
            return operands
        if op.name == "stablehlo.compare" and op["compare_type"] != "TOTALORDER":
            if {x.position % 2 if x.block is body else None for x in op.operands} not in ({0}, {1}):
                return None  # A value may only be compared with a value, and an index with an index.
            values[op.result] = COMPARISONS[op["comparison_direction"].lower()](*operands)
        elif op.name == "stablehlo.select" or (op.name in _LOGIC and op.result.type.element.width == 1):
            values[op.result] = _LOGIC[op.name](*operands)
        else:
            return None
    return None


def _finds(body: Block, is_better: Callable[[float, float], bool], has_nan: bool) -> bool:
    """Whether a region keeps the first NaN, or else the first of the best values.

    The region only compares its arguments, so trying one pair of each order covers all that it can do.
    """
    numbers = (1.0, 2.0, math.nan) if has_nan else (1.0, 2.0)
    for (best, value), place in itertools.product(itertools.product(numbers, repeat=2), (5, 6)):
        wins = not math.isnan(best) and (math.isnan(value) or is_better(value, best))
        if repr(_try(body, (best, 5, value, place))) != repr([value, place] if wins else [best, 5]):
            return False
    return True


@decomposition("stablehlo.reduce")
def find_extreme_then_its_place(op: Operation, *operands: Array) -> list[Array] | None:
    """(best, index) = reduce(x, iota)  ->  best = max(x);  index = min(iota where x == best)

    It applies only if `best` is unused, since max(x) may pick another zero or NaN than the original would.
    """
    if len(operands) != 4 or op.results[0].uses:
        return None
    (x, places, start, first_place), last = operands, operands[0].rank - 1
    counter, initial = places.value.made_by("stablehlo.iota"), splat_of(start.value)
    if (
        op["dimensions"] != (last,)
        or counter is None
        or counter["iota_dimension"] != last
        or likely(x.shape[last]) < _LONG
    ):
        return None
    if [argument.type.element for argument in op.body.arguments[:2]] != [x.element, places.element]:
        return None
    if (
        not places.element.is_integer
        or integer_range(places.element)[1] < greatest(x.shape[last])
        or x.element.width < 16
    ):
        return None
    if x.element.is_complex or initial is None or splat_of(first_place.value) != 0:
        return None
    extremes = (-math.inf, math.inf) if x.element.is_float else integer_range(x.element)
    for name, is_better, worst in zip(("maximum", "minimum"), (operator.gt, operator.lt), extremes, strict=True):
        if initial == worst and _finds(op.body, is_better, x.element.is_float):
            best = x.reduce(name, start, last)
            is_best = x.equals(best.broadcast(x.shape, range(last)))
            if x.element.is_float:
                is_best |= apply("compare", x, x, comparison_direction="NE")
            beyond = places.like(x.shape[last])
            return [best, where(is_best, places, beyond).reduce("minimum", beyond, last)]
    return None


REWRITES = [find_extreme_then_its_place]
