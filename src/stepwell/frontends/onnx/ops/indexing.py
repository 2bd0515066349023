"""Gathers and scatters. Where ONNX calls an index an error, a gather clamps it and a scatter drops it."""

from __future__ import annotations

from stepwell.builders.arrays import Array, apply, constant, iota, where, zeros
from stepwell.dialects.constraints import shapes_agree
from stepwell.dialects.stablehlo import ScatterDimensions, applying
from stepwell.frontends.onnx.arrays import (
    cut,
    from_start,
    gather,
    gather_tuples,
    index_tuples,
    on_axis,
    pick,
    positions,
)
from stepwell.frontends.onnx.rules import one_of, op, require
from stepwell.frontends.onnx.shapes import axis_of, replaced, same
from stepwell.frontends.onnx.values import constant_data
from stepwell.ir import TensorType
from stepwell.ir.types import f64, i64

_COMBINERS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum", "mean": "add"}


@op("Gather")
def take(x: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = axis_of(axis, x.rank)
    size, fixed = x.shape[axis], constant_data(indices)
    if indices.size == 0:
        return zeros(x.b, replaced(x.shape, axis, *indices.shape), x.element)
    if fixed is None:
        return gather(x, axis, from_start(indices, size))
    least, most = fixed.min().item(), fixed.max().item()
    require(least + size >= 0 and most < size, f"its indices, from {least} to {most}, do not fit an axis of {size}")
    if fixed.size == 1:
        return cut(x, axis, least + size if least < 0 else least, 1).reshape(*replaced(x.shape, axis, *indices.shape))
    return gather(x, axis, from_start(indices, size) if least < 0 else indices)


def _along(x: Array, indices: Array, axis: int) -> Array:
    """The whole position of each element that `indices` chooses along one axis."""
    require(indices.rank == x.rank, f"expected indices of rank {x.rank}, found {indices.value.type}")
    axis = axis_of(axis, x.rank)
    fits = all(a == axis or indices.shape[a] <= x.shape[a] for a in range(x.rank))
    require(fits, f"its indices {indices.value.type} do not fit {x.value.type}")
    return index_tuples(
        [from_start(indices, x.shape[a]) if a == axis else positions(indices, a) for a in range(x.rank)]
    )


def _tuples(x: Array, indices: Array, batch: int = 0) -> Array:
    """The tuples along the last axis of `indices`, after their positions on the `batch` first axes."""
    parts = [from_start(pick(indices, -1, i), x.shape[batch + i]) for i in range(indices.shape[-1])]
    return index_tuples([*(positions(parts[0], axis) for axis in range(batch)), *parts])


@op("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return gather_tuples(x, _along(x, indices, axis))


@op("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    require(all(map(same, x.shape[:batch_dims], indices.shape)), "its data and indices differ in their batch sizes")
    return gather_tuples(x, _tuples(x, indices, batch_dims))


def scatter(x: Array, tuples: Array, updates: Array, reduction: str = "none") -> Array:
    """`x[i, j, ...] = update` for each tuple along the last axis of `tuples`, or a reduction of the two."""
    one_of("reduction", reduction, "none", *_COMBINERS)
    count, rank = tuples.shape[-1], tuples.rank - 1
    fits = shapes_agree(updates.shape, (*tuples.shape[:-1], *x.shape[count:]))
    require(fits, f"its updates {updates.value.type} do not fit")
    numbers = ScatterDimensions(
        update_window_dims=tuple(range(rank, updates.rank)),
        inserted_window_dims=tuple(range(count)),
        scatter_dims_to_operand_dims=tuple(range(count)),
        index_vector_dim=rank,
    )
    if reduction == "mean":
        return _scatter_mean(x, tuples, updates)
    if reduction == "none":
        body = x.b.region([TensorType((), x.element)] * 2, "stablehlo.return", lambda _, old, new: [new])
    else:
        body = applying(x.b, f"stablehlo.{_COMBINERS[reduction]}", x.element)
    return apply("scatter", x, tuples, updates, regions=[body], scatter_dimension_numbers=numbers)


def _scatter_mean(x: Array, tuples: Array, updates: Array) -> Array:
    """The sums are wide, so that they cannot overflow. The mean of integers is rounded down."""
    require(x.element.is_float or x.element.width < 64, f"a mean of {x.element} could overflow")
    wide, one = (f64, constant(x.b, 1, f64)) if x.element.is_float else (i64, constant(x.b, 1, i64))
    sums = scatter(x.astype(wide), tuples, updates.astype(wide), "add")
    counts = scatter(one.broadcast(x.shape), tuples, one.broadcast(updates.shape), "add")
    means = sums / counts
    return (means if x.element.is_float else where(sums % counts < 0, means - 1, means)).astype(x.element)


@op("Scatter", "ScatterElements")
def scatter_elements(x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none") -> Array:
    return scatter(x, _along(x, indices, axis), updates, reduction)


@op("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    if indices.shape[-1] == 0:  # Each update is for the whole tensor.
        first = zeros(x.b, (*indices.shape[:-1], 1), i64)
        return scatter(x.reshape(1, *x.shape), first, updates, reduction).reshape(*x.shape)
    return scatter(x, _tuples(x, indices), updates, reduction)


@op("TensorScatter")
def update_cache(
    cache: Array, update: Array, starts: Array | None = None, *, axis: int = -2, mode: str = "linear"
) -> Array:
    one_of("mode", mode, "linear", "circular")
    axis = axis_of(axis, cache.rank)
    require(axis > 0, "it cannot write along the batch axis")
    *outer, places = (iota(cache.b, update.shape[: axis + 1], a, i64) for a in range(axis + 1))
    if starts is not None:
        places += on_axis(starts, 0, axis + 1)
    if mode == "circular":
        places %= cache.shape[axis]
    return scatter(cache, index_tuples([*outer, places]), update)


@op("Trilu")
def triangle(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    rows, columns = (iota(x.b, x.shape[-2:], axis, i64) for axis in (0, 1))
    diagonal = 0 if k is None else k.reshape()
    return where(columns - rows >= diagonal if upper else columns - rows <= diagonal, x, 0)


@op("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    one_of("(batch_axis, time_axis)", (batch_axis, time_axis), (0, 1), (1, 0))
    batch, time = (iota(x.b, x.shape[:2], axis, i64) for axis in (batch_axis, time_axis))
    length = on_axis(lengths.astype(i64), batch_axis, 2)
    source = where(time < length, length - 1 - time, time)
    return gather_tuples(x, index_tuples([batch, source] if time_axis else [source, batch]))
