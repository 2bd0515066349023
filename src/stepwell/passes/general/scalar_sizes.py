"""Follows symbolic sizes through the scalar arithmetic that Linalg programs do on them.

%n = stepwell.size s0;  %end = arith.addi %n, %c1;  %empty = arith.cmpi slt, %end, %c0    ->    s0 + 1, and false
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from stepwell import sizes
from stepwell.dialects.views import folded
from stepwell.ir import Builder, Operation, Value
from stepwell.ir.types import i1, index
from stepwell.sizes import Undecided, is_symbolic, likely, surely

_CASTS = ("arith.index_cast", "arith.index_castui", "arith.extsi", "arith.trunci")
_LARGEST = 1 << 48
"""A number above this is no size, but a mark such as INT64_MAX for a slice's open end, and sums with it may wrap."""


def as_size(item: int | Value) -> int | Value:
    """The constant or the symbolic size that a scalar holds. Anything else stays as it is."""
    if not isinstance(item, Value):
        return item
    if op := item.made_by("stepwell.size"):
        return op["value"]  # type: ignore[no-any-return]
    if not item.type.rank and (cast := item.made_by(*_CASTS)) and is_symbolic(size := as_size(cast.operands[0])):
        is_kept = item.type.element.width >= 64 or (item.type.element.width >= 32 and _fits_i32(size))
        return size if is_kept and (cast.name != "arith.index_castui" or surely(size, 0)) else item
    return folded(item)


def _fits_i32(size: Any) -> bool:
    return surely(size, -sizes.LARGEST) and surely(sizes.LARGEST, size)


def _of_positives(function: Callable[[Any, Any], Any], least: int = 0) -> Callable[[Any, Any], Any]:
    """For an op that acts as on sizes only if its first operand is not negative, and its second is at least `least`."""
    return lambda x, y: function(x, y) if surely(x, 0) and surely(y, least) else None


_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.maxsi": sizes.maximum,
    "arith.minsi": sizes.minimum,
    "arith.maxui": _of_positives(sizes.maximum),
    "arith.minui": _of_positives(sizes.minimum),
    "arith.floordivsi": lambda x, y: x // y if surely(y, 1) else None,
    "arith.ceildivsi": lambda x, y: sizes.ceil_div(x, y) if surely(y, 1) else None,
    "arith.ceildivui": _of_positives(sizes.ceil_div, 1),
    **dict.fromkeys(("arith.divsi", "arith.divui"), _of_positives(operator.floordiv, 1)),
    **dict.fromkeys(("arith.remsi", "arith.remui"), _of_positives(operator.mod, 1)),
}


def _operands(op: Operation) -> list[Any] | None:
    """The op's operands, if all are known and one is symbolic."""
    known = [as_size(operand) for operand in op.operands]
    return known if any(map(is_symbolic, known)) and not any(isinstance(x, Value) for x in known) else None


def margin(condition: Value) -> tuple[Any, bool] | None:
    """What a comparison of sizes asks: a size that must be at least 0, or with True beside it, just 0."""
    op = condition.made_by("arith.cmpi")
    if op is None or op["predicate"] == "ne" or (pair := _operands(op)) is None:
        return None
    (x, y), predicate = pair, op["predicate"]
    if predicate[0] == "u" and not (surely(x, 0) and surely(y, 0)):
        return None
    return {"eq": x - y, "ge": x - y, "gt": x - y - 1, "le": y - x, "lt": y - x - 1}[predicate[-2:]], predicate == "eq"


def ask_for_a_way(condition: Value) -> None:
    """An assertion of `a or b or c` holds if `a` does, so ask for the first of them that the sizes leave open."""
    either = condition.made_by("arith.ori")
    for way in either.operands if either else ():
        ask_for_a_way(way)
        if (found := margin(way)) is not None:
            raise Undecided(f"whether {found[0]} {'==' if found[1] else '>='} 0", *found)


def _truth(op: Operation) -> bool | None:
    if op["predicate"] in ("eq", "ne") and (pair := _operands(op)):
        x, y = pair
        return (x == y) == (op["predicate"] == "eq") if x == y or surely(x, y + 1) or surely(y, x + 1) else None
    if (found := margin(op.result)) is None:
        return None
    return True if surely(found[0], 0) else False if surely(-1, found[0]) else None


def _selected(op: Operation) -> Any:
    """select(x >= y, x, y) and the like. Any other choice of a size needs to know which way the comparison goes."""
    found, (x, y) = margin(op.operands[0]), map(as_size, op.operands[1:])
    if found is None or isinstance(x, Value) or isinstance(y, Value):
        return None
    size, is_equality = found
    if is_equality:
        return y if x - y in (0, size, -size) else None
    if x - y - size in (0, 1) or y - x - size in (0, 1):
        return (sizes.maximum if x - y - size in (0, 1) else sizes.minimum)(x, y)
    raise Undecided(f"whether {size} >= 0", size)


def _result(op: Operation) -> Any:
    if op.name == "arith.select":
        return _selected(op)
    if (known := _operands(op)) is None:
        return None
    if op.name in _ARITHMETIC:
        return _ARITHMETIC[op.name](*known)
    if op.name in ("affine.apply", "affine.min", "affine.max"):
        dims = op["map"].dims
        first, *others = (result.evaluate(known[:dims], known[dims:]) for result in op["map"].results)
        for other in others:
            first = (sizes.maximum if op.name == "affine.max" else sizes.minimum)(first, other)
        return first
    # A size of another type is written as a cast of an index, so only a cast to an index is folded.
    return size if op.name in _CASTS and op.result.type is index and is_symbolic(size := as_size(op.result)) else None


def fold_scalar_sizes(op: Operation) -> Value | None:
    """The result of an op on symbolic sizes, if that too is a size, or a condition that their bounds decide."""
    if len(op.results) != 1 or (type_ := op.result.type).element is not type_ or not type_.is_integer:
        return None
    if op.name in ("arith.ori", "arith.andi") and type_ is i1:
        known = [(bool(bit), x) for y, x in (op.operands, op.operands[::-1]) if isinstance(bit := folded(y), int)]
        decides = op.name == "arith.ori"
        return next((Builder.before(op).constant(bit, i1) if bit == decides else x for bit, x in known), None)
    if op.name == "arith.cmpi":
        return None if (truth := _truth(op)) is None else Builder.before(op).constant(truth, i1)
    size = _result(op) if type_.width >= 32 else None
    if size is None or abs(likely(size)) > _LARGEST or (type_.width < 64 and not _fits_i32(size)):
        return None
    return Builder.before(op).constant(size, type_)
