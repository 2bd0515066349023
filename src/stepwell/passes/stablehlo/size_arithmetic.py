"""Follows symbolic sizes through the arithmetic that exporters do on shapes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell import sizes
from stepwell.ir import Builder, Dense, Operation, TensorType, Type, Value, constant_of
from stepwell.ir.types import i1, index, wrap_integer
from stepwell.passes.general.refiner import sharpest
from stepwell.passes.general.scalar_sizes import as_size
from stepwell.passes.stablehlo.folding import MAX_ELEMENTS, MOVEMENTS
from stepwell.sizes import Undecided, is_symbolic, surely

Sizes = NDArray[np.object_]


_HOLD_SIZES = ("stepwell.sizes", "tensor.from_elements")


def _holds_sizes(type_: Type) -> bool:
    """Exporters compute sizes in i32 and take them to fit, so that is taken here too."""
    return type_.is_integer and not type_.is_unsigned and type_.element.width >= 32


def _element(scalar: Value) -> int | Value:
    cast = scalar.made_by("arith.index_cast")
    return as_size(cast.operands[0] if cast and _holds_sizes(scalar.type) else scalar)


def sizes_of(value: Value) -> Sizes | None:
    """The elements of a small tensor of integers, if each is a constant or a symbolic size."""
    if (op := value.made_by(*_HOLD_SIZES)) and value.type.is_integer:
        items = op["values"] if op.name == "stepwell.sizes" else list(map(_element, op.operands))
        found = np.empty(len(items), object)
        found[:] = items
        return None if any(isinstance(item, Value) for item in items) else found.reshape(value.shape)
    dense = constant_of(value)
    if not isinstance(dense, Dense) or not dense.type.is_integer or not surely(MAX_ELEMENTS, dense.type.size):
        return None
    return None if is_symbolic(dense.type.size) else dense.array.astype(object)


def from_sizes(b: Builder, array: Any, type_: Type) -> Value:
    items = tuple(np.asarray(array, object).flat)
    if any(map(is_symbolic, items)):
        return b.value("stepwell.sizes", (), type_, values=items)
    dense = Dense(type_, np.array(items, np.int64))
    return b.constant(dense, type_) if type_.element is index else b.value("stablehlo.constant", value=dense)


def fold_index_cast(op: Operation, b: Builder) -> Value | None:
    """The shape dialect's shapes are tensors of indices, and StableHLO computes on integers."""
    found, type_ = sizes_of(sharpest(op.operands[0])), op.result.type
    if found is None or not isinstance(type_, TensorType) or not _holds_sizes(type_):
        return None
    wrapped = [size if is_symbolic(size) else wrap_integer(size, type_) for size in found.ravel().tolist()]
    return from_sizes(b, wrapped, type_.with_shape(found.shape))


def margins(op: Operation) -> list[tuple[Any, bool]] | None:
    """What a condition asks: sizes that must each be at least 0, or with True beside them, just 0."""
    if op.name == "stablehlo.and":
        sides = [[] if constant_of(x) is not None else x.owner and margins(x.owner) for x in op.operands]
        return None if None in sides else [margin for side in sides for margin in side or ()]
    operands = [sizes_of(operand) for operand in op.operands]
    if op.name != "stablehlo.compare" or op.result.type.size != 1 or any(x is None for x in operands):
        return None
    x, y = (each.item() for each in operands if each is not None)
    margin = {"EQ": x - y, "GE": x - y, "GT": x - y - 1, "LE": y - x, "LT": y - x - 1}.get(op["comparison_direction"])
    return None if margin is None else [(margin, op["comparison_direction"] == "EQ")]


def _equal(x: Any, y: Any) -> bool:
    if x != y and not (surely(x, y + 1) or surely(y, x + 1)):
        raise Undecided(f"whether {x} == {y}")
    return bool(x == y)


def _divide(x: Any, y: Any) -> Any:
    """StableHLO rounds toward 0, so only what is surely positive divides as sizes do."""
    if not (surely(x, 0) and surely(y, 1)):
        raise Undecided(f"the signs of {x} and {y}")
    return x // y


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "add": operator.add,
    "clamp": lambda low, x, high: sizes.minimum(sizes.maximum(x, low), high),
    "convert": lambda x: x,
    "divide": _divide,
    "maximum": sizes.maximum,
    "minimum": sizes.minimum,
    "multiply": operator.mul,
    "negate": operator.neg,
    "remainder": lambda x, y: x - _divide(x, y) * y,
    "select": lambda condition, x, y: x if condition else y,
    "sign": lambda x: (x > 0) - (x < 0),
    "subtract": operator.sub,
    "EQ": _equal,
    "NE": lambda x, y: not _equal(x, y),
    "GE": operator.ge,
    "GT": operator.gt,
    "LE": operator.le,
    "LT": operator.lt,
}


def _rounds_down(op: Operation) -> bool:
    """Whether it is `sign(x) != sign(y) and x % y != 0`, by which JAX mends a quotient, and the signs are positive."""
    signs, inexact = (x.made_by("stablehlo.compare") for x in op.operands)
    if not signs or not inexact or {signs["comparison_direction"], inexact["comparison_direction"]} != {"NE"}:
        return False
    sign = signs.operands[0].made_by("stablehlo.sign")
    found = [sizes_of(x) for x in (*(sign.operands if sign else ()), signs.operands[1], *inexact.operands)]
    if len(found) != 4 or any(x is None or x.size != 1 for x in found):
        return False
    x, one, rest, zero = (each.item() for each in found if each is not None)
    is_zero_with_x = rest == x or (is_symbolic(rest) and any(rest == x % abs(y) for y in rest.terms.values()))
    return bool(surely(x, 0) and (one, zero) == (1, 0) and is_zero_with_x)


def _extreme(op: Operation) -> Any:
    """select(x >= y, x, y) and the like, whichever way the comparison goes."""
    condition, chosen = op.operands[0].made_by("stablehlo.compare"), [sizes_of(x) for x in op.operands[1:]]
    found = margins(condition) if condition else None
    if not found or found[0][1] or any(x is None or x.size != 1 for x in chosen):
        return None
    (margin, _), (x, y) = found[0], (each.item() for each in chosen if each is not None)
    return (
        sizes.maximum(x, y) if x - y - margin in (0, 1) else sizes.minimum(x, y) if y - x - margin in (0, 1) else None
    )


def fold_sizes(op: Operation, b: Builder) -> Value | None:
    """The result of an op on symbolic sizes, if that too is sizes, or a condition that their bounds decide."""
    type_, name = op.results[0].type, op.name.removeprefix("stablehlo.")
    is_wide = _holds_sizes(type_)
    if not (is_wide or type_.element is i1) or is_symbolic(type_.size) or not type_.is_static:
        return None
    operands = [sizes_of(operand) for operand in op.operands]
    if name in ("and", "or") and type_.element is i1:
        absorbs = any(x is not None and (x == (name == "or")).all() for x in operands)
        is_known = absorbs or (name == "and" and _rounds_down(op))
        return b.value("stablehlo.constant", value=Dense(type_, name == "or")) if is_known else None
    if name == "select" and operands[0] is None and (extreme := _extreme(op)) is not None:
        return from_sizes(b, extreme, type_)
    is_comparison = name == "compare"
    if any(x is None for x in operands) or not any(x.made_by(*_HOLD_SIZES) for x in op.operands):
        return None
    if op.name in MOVEMENTS and type_.size <= MAX_ELEMENTS:
        return from_sizes(b, MOVEMENTS[op.name](op, *operands), type_)
    function = _ELEMENTWISE.get(op["comparison_direction"] if is_comparison else name)
    if function is None or not (is_wide or is_comparison):
        return None
    try:
        return from_sizes(b, np.frompyfunc(function, len(operands), 1)(*operands), type_)
    except Undecided:
        return None
