"""Array code that several of ONNX's ops share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from stepwell.builders.arrays import Array, Operand, apply, broadcast_together, concatenate, iota, where
from stepwell.dialects.stablehlo import GatherDimensions
from stepwell.dtypes import float_info
from stepwell.frontends.onnx import shapes
from stepwell.ir import Type
from stepwell.ir.types import f32, i64, integer_range


def binary(name: str, x: Array, y: Operand, **attributes: Any) -> Array:
    return apply(name, *broadcast_together(x, x.like(y)), **attributes)


def maximum(x: Array, y: Operand) -> Array:
    return binary("maximum", x, y)


def minimum(x: Array, y: Operand) -> Array:
    return binary("minimum", x, y)


def clip(x: Array, least: Operand, most: Operand) -> Array:
    return minimum(maximum(x, least), most)


def differs(x: Array, y: Operand) -> Array:
    return binary("compare", x, y, comparison_direction="NE")


def exp(x: Array) -> Array:
    return apply("exponential", x)


def chlo(name: str, x: Array) -> Array:
    return Array(x.b, x.b.value(f"chlo.{name}", [x.value]))


def widened(x: Array) -> Array:
    """A narrow float as f32, and anything else as it is."""
    return x.astype(f32) if x.element.is_float and x.element.width < 32 else x


def extremes(element: Type) -> tuple[Any, Any]:
    """The least and the greatest value, which are infinite where the type allows."""
    if not element.is_float:
        return integer_range(element)
    if element.width >= 16:
        return -math.inf, math.inf
    most = float(float_info(element.dtype).max)
    return -most, most


def cut(x: Array, axis: int, start: int, count: int, step: int = 1) -> Array:
    """`count` elements along an axis. A negative step goes backward from `start`."""
    size = x.shape[axis]
    if count == 0:
        start, step = 0, 1
    elif count == 1:
        step = 1
    if step < 0:
        return cut(x.flip(axis), axis, size - 1 - start, count, -step)
    if start == 0 and count == size:
        return x
    axis %= x.rank
    return apply(
        "slice",
        x,
        start_indices=shapes.replaced([0] * x.rank, axis, start),
        limit_indices=shapes.replaced(x.shape, axis, start + (count - 1) * step + 1),
        strides=shapes.replaced([1] * x.rank, axis, step),
    )


def pick(x: Array, axis: int, position: int) -> Array:
    """`x[..., position, ...]`, which has one axis less."""
    return cut(x, axis, position, 1).reshape(*shapes.replaced(x.shape, axis % x.rank))


def pad(x: Array, pairs: Sequence[tuple[int, int]], value: Operand = 0) -> Array:
    """Pad the last axes at both ends. A negative amount cuts."""
    if all(pair == (0, 0) for pair in pairs):
        return x
    low, high = zip(*[(0, 0)] * (x.rank - len(pairs)), *pairs, strict=True)
    zeros = (0,) * x.rank
    return apply(
        "pad", x, x.like(value).reshape(), edge_padding_low=low, edge_padding_high=high, interior_padding=zeros
    )


def move_axis(x: Array, source: int, destination: int) -> Array:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(destination % x.rank, source % x.rank)
    return x.transpose(*order)


def on_axis(x: Array, axis: int, rank: int) -> Array:
    """A vector or a scalar, shaped to broadcast along one axis."""
    return x.reshape() if x.size == 1 else x.reshape(x.size, *[1] * (rank - 1 - axis))


def repeat(x: Array, axis: int, times: int) -> Array:
    """Each element, so many times in a row."""
    size = x.shape[axis]
    spread = x.broadcast(shapes.replaced(x.shape, axis, size, times), [a + (a > axis) for a in range(x.rank)])
    return spread.reshape(*shapes.replaced(x.shape, axis, size * times))


def kept(reduced: Array, x: Array, axes: Sequence[int]) -> Array:
    """A reduction of `x`, with its axes back at size 1."""
    return reduced.reshape(*(1 if axis in axes else size for axis, size in enumerate(x.shape)))


def greatest(x: Array, axes: Sequence[int]) -> Array:
    return kept(x.reduce("maximum", extremes(x.element)[0], *axes), x, axes)


def total(x: Array, axes: Sequence[int]) -> Array:
    return kept(x.sum(*axes), x, axes)


def mean(x: Array, axes: Sequence[int]) -> Array:
    wide = widened(x)
    return (total(wide, axes) / math.prod(x.shape[axis] for axis in axes)).astype(x.element)


def softmax(x: Array, axes: Sequence[int]) -> Array:
    weights = exp(x - greatest(x, axes))
    return weights / total(weights, axes)


def log_of_sum(terms: Array, axes: Sequence[int]) -> Array:
    """Of terms that are not negative. Those that are exactly 1 are summed apart, or they would absorb tiny ones."""
    is_one = terms.equals(1)
    ones, rest = total(is_one.astype(terms.element), axes), total(where(is_one, terms.like(0), terms), axes)
    return where(ones > 0, apply("log_plus_one", rest + (ones - 1)), apply("log", rest))


def from_start(indices: Array, size: int) -> Array:
    """Negative indices count from the end."""
    return where(indices < 0, indices + size, indices)


def gather(x: Array, axis: int, indices: Array) -> Array:
    """NumPy's `take`. An index that is out of range is clamped."""
    numbers = GatherDimensions(
        offset_dims=(*range(axis), *range(axis + indices.rank, x.rank - 1 + indices.rank)),
        collapsed_slice_dims=(axis,),
        start_index_map=(axis,),
        index_vector_dim=indices.rank,
    )
    return apply("gather", x, indices, dimension_numbers=numbers, slice_sizes=shapes.replaced(x.shape, axis, 1))


def index_tuples(indices: Sequence[Array]) -> Array:
    """Arrays of indices, broadcast together and stacked along a new last axis."""
    together = broadcast_together(*(each.astype(i64) for each in indices))
    return concatenate([each.reshape(*each.shape, 1) for each in together], -1)


def gather_tuples(x: Array, tuples: Array) -> Array:
    """`x[i, j, ...]` for each tuple along the last axis of `tuples`."""
    count, rank = tuples.shape[-1], tuples.rank - 1
    numbers = GatherDimensions(
        offset_dims=tuple(range(rank, rank + x.rank - count)),
        collapsed_slice_dims=tuple(range(count)),
        start_index_map=tuple(range(count)),
        index_vector_dim=rank,
    )
    return apply("gather", x, tuples, dimension_numbers=numbers, slice_sizes=(*[1] * count, *x.shape[count:]))


def positions(like: Array, axis: int, element: Type = i64) -> Array:
    """Each element's position along an axis."""
    return iota(like.b, like.shape, axis % like.rank, element)
