"""Reductions, running reductions and rankings along axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from stepwell.builders.arrays import Array, apply, where
from stepwell.dialects.stablehlo import applying, single_op
from stepwell.frontends.onnx.arrays import (
    differs,
    exp,
    extremes,
    greatest,
    kept,
    log_of_sum,
    mean,
    move_axis,
    pad,
    positions,
    total,
    widened,
)
from stepwell.frontends.onnx.rules import Numbers, op, require
from stepwell.frontends.onnx.shapes import axes_of, axis_of, replaced
from stepwell.ir import Operation, Type, Value
from stepwell.ir.types import f32, f64, i64, integer_range

Axes = Sequence[int]


def _product(x: Array, axes: Axes) -> Array:
    return kept(x.reduce("multiply", 1, *axes), x, axes)


def _least(x: Array, axes: Axes) -> Array:
    return kept(x.reduce("minimum", extremes(x.element)[1], *axes), x, axes)


def _as_float(x: Array) -> Array:
    return x if x.element.is_float else x.astype(f64)


def _magnitude(x: Array) -> Array:
    return x if x.element.is_unsigned else apply("abs", x)


def _log_sum_exp(x: Array, axes: Axes) -> Array:
    most = greatest(x, axes)
    shift = where(apply("is_finite", most), most, 0)
    return log_of_sum(exp(x - shift), axes) + shift


_REDUCTIONS: dict[str, Callable[[Array, Axes], Array]] = {
    "ReduceL1": lambda x, axes: total(_magnitude(x), axes),
    "ReduceL2": lambda x, axes: apply("sqrt", total(_as_float(x) * _as_float(x), axes)),
    "ReduceLogSum": lambda x, axes: apply("log", total(_as_float(x), axes)),
    "ReduceLogSumExp": lambda x, axes: _log_sum_exp(_as_float(x), axes),
    "ReduceMax": greatest,
    "ReduceMean": mean,
    "ReduceMin": _least,
    "ReduceProd": _product,
    "ReduceSum": total,
    "ReduceSumSquare": lambda x, axes: total(x * x, axes),
}


def _reduce(
    name: str, x: Array, axes: Numbers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Array:
    axes = sorted(axes_of(axes or (() if noop_with_empty_axes else range(x.rank)), x.rank))
    reduced = _REDUCTIONS[name](widened(x), axes).astype(x.element)
    return reduced if keepdims else reduced.reshape(*(size for a, size in enumerate(x.shape) if a not in axes))


for _name in _REDUCTIONS:
    op(_name)(functools.partial(_reduce, _name))


def _maker(value: Value, element: Type) -> Operation | None:
    """The op that made a value, looking through reshapes and through conversions between `element` and f32."""
    while value.owner is not None and value.owner.name in ("stablehlo.reshape", "stablehlo.convert"):
        value = value.owner.operands[0]
        if value.type.element not in (element, f32) or (value.type.element is f32 and element.width > 32):
            return None
    return value.owner


@op("Log")
def log(x: Array) -> Array:
    """A log-softmax that is written out as Exp, ReduceSum and Log is as precise as the op of that name."""
    summing = _maker(x.value, x.element)
    if summing and summing.name == "stablehlo.reduce" and single_op(summing.regions[0]) == "stablehlo.add":
        terms = summing.operands[0]
        source = terms.owner.operands[0] if terms.owner and terms.owner.name == "stablehlo.convert" else terms
        if source.owner and source.owner.name == "stablehlo.exponential":
            return log_of_sum(Array(x.b, terms), summing["dimensions"]).reshape(*x.shape).astype(x.element)
    return apply("log", x)


def position_of(x: Array, extreme: Array, axis: int, last: int = 0) -> Array:
    """Where along an axis `x` first, or last, has the value of `extreme`. A NaN counts as extreme."""
    is_there = x.equals(extreme) | differs(x, x)
    if last:
        return greatest(where(is_there, positions(x, axis), 0), [axis])
    return _least(where(is_there, positions(x, axis), integer_range(i64)[1]), [axis])


def _arg(name: str, x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
    axis = axis_of(axis, x.rank)
    require(x.shape[axis] != 0, "its axis is empty")
    found = position_of(x, _REDUCTIONS[name](x, [axis]), axis, select_last_index)
    return found if keepdims else found.reshape(*replaced(x.shape, axis))


op("ArgMax")(functools.partial(_arg, "ReduceMax"))
op("ArgMin")(functools.partial(_arg, "ReduceMin"))


def _running(name: str, start: int, x: Array, axis: Numbers, *, exclusive: int = 0, reverse: int = 0) -> Array:
    (along,) = axes_of(axis, x.rank)
    size = x.shape[along]
    if size == 0:
        return x

    def on_that_axis(pair: tuple[int, int]) -> tuple[tuple[int, int], ...]:
        return tuple((pair[::-1] if reverse else pair) if a == along else (0, 0) for a in range(x.rank))

    if exclusive:
        x = pad(x, on_that_axis((1, -1)), start)
    return apply(
        "reduce_window",
        x,
        x.like(start),
        regions=[applying(x.b, f"stablehlo.{name}", x.element)],
        window_dimensions=replaced([1] * x.rank, along, size),
        padding=on_that_axis((size - 1, 0)),
    )


op("CumSum")(functools.partial(_running, "add", 0))
op("CumProd")(functools.partial(_running, "multiply", 1))


@op("TopK")
def top_k(x: Array, k: Numbers | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Array]:
    axis = axis_of(axis, x.rank)
    (count,) = [k] if isinstance(k, int) else k
    require(0 <= count <= x.shape[axis], f"it cannot take {count} of {x.shape[axis]} elements")

    def ranked(values: Array) -> Array:
        """Reverses the order if the least are wanted, and is its own inverse."""
        return values if largest else -values if x.element.is_float else apply("not", values)

    found = x.b.op("chlo.top_k", [ranked(move_axis(x, axis, -1)).value], k=count).results
    values, indices = (move_axis(Array(x.b, each), -1, axis) for each in found)
    return [ranked(values), indices.astype(i64)]
