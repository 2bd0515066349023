"""The StableHLO ops that make, move and index elements without arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepwell.ir import DYNAMIC, Operation, Type
from stepwell.reference import numbers
from stepwell.reference.machine import Machine, Meaning, meaning, meanings
from stepwell.reference.numbers import Array, widen

_FAR = 1 << 62
"""Beyond any index, with room to add a size."""


def indices(x: Array, type_: Type) -> Array:
    """Integers of any type as `int64`. Those too large for it stay out of range."""
    wide = widen(x, type_)
    return (
        np.minimum(wide, _FAR).astype(np.int64) if wide.dtype == np.uint64 else wide.astype(np.int64).clip(-_FAR, _FAR)
    )


def sizes(x: Array) -> list[int]:
    return [int(size) for size in np.ravel(x)]


def pad(x: Array, value: Array, edges: Sequence[Sequence[int]], interior: Sequence[int]) -> Array:
    """Each element goes to `low + i * (interior + 1)`, if that is inside the result."""
    shape, kept, places = [], [], []
    for size, (low, high), gap in zip(x.shape, edges, interior, strict=True):
        shape.append(low + size + max(size - 1, 0) * gap + high)
        place = low + np.arange(size) * (gap + 1)
        kept.append((place >= 0) & (place < shape[-1]))
        places.append(place[kept[-1]])
    result = np.full(shape, value, x.dtype)
    result[np.ix_(*places)] = x[np.ix_(*kept)]
    return result


_EXPRESSIONS: dict[str, Meaning] = {
    "stablehlo.broadcast": lambda m, op, x: np.broadcast_to(x, (*op["broadcast_sizes"], *x.shape)),
    "stablehlo.transpose": lambda m, op, x: x.transpose(op["permutation"]),
    "stablehlo.reverse": lambda m, op, x: np.flip(x, op["dimensions"]) if x.ndim else x,
    "stablehlo.concatenate": lambda m, op, *parts: np.concatenate(parts, op["dimension"]),
    "stablehlo.dynamic_slice": lambda m, op, x, *starts: x[_clamped_window(op, x, op["slice_sizes"], starts)],
    "stablehlo.get_dimension_size": lambda m, op, x: np.asarray(x.shape[op["dimension"]], op.result.type.dtype),
    "chlo.top_k": lambda m, op, x: top_k(op, x, op["k"]),
}
meanings(_EXPRESSIONS)


@meaning("stablehlo.constant chlo.constant sdy.constant", lanewise=True)
def _constant(m: Machine, op: Operation) -> Array:
    return m.rounding.hold(op["value"].array, op.result.type)


@meaning("chlo.constant_like", lanewise=True)
def _constant_like(m: Machine, op: Operation, like: Array) -> Array:
    value = complex(*op["value"]) if isinstance(op["value"], tuple) else op["value"]
    return np.broadcast_to(numbers.cast(value, op.result.type), like.shape)


@meaning("stablehlo.iota stablehlo.dynamic_iota")
def _iota(m: Machine, op: Operation, given: Array | None = None) -> Array:
    shape = op.result.shape if given is None else sizes(given)
    counts = np.indices(shape, sparse=True)[op["iota_dimension"]]
    return m.rounding.hold(np.broadcast_to(numbers.cast(counts, op.result.type), shape), op.result.type)


@meaning("stablehlo.broadcast_in_dim stablehlo.dynamic_broadcast_in_dim")
def _broadcast_in_dim(m: Machine, op: Operation, x: Array, given: Array | None = None) -> Array:
    shape, axes = op.result.shape if given is None else sizes(given), op["broadcast_dimensions"]
    missing = tuple(axis for axis in range(len(shape)) if axis not in axes)
    return np.broadcast_to(np.expand_dims(x.transpose(np.argsort(axes)), missing), shape)


@meaning("stablehlo.reshape stablehlo.dynamic_reshape")
def _reshape(m: Machine, op: Operation, x: Array, given: Array | None = None) -> Array:
    return x.reshape(op.result.shape if given is None else sizes(given))


@meaning("stablehlo.slice stablehlo.real_dynamic_slice")
def _slice(m: Machine, op: Operation, x: Array, *given: Array) -> Array:
    """JAX spells a dynamic_slice of symbolic size as a real_dynamic_slice, so that moves its window inside too."""
    bounds = map(sizes, given) if given else (op["start_indices"], op["limit_indices"], op["strides"])
    window = []
    for size, start, limit, stride in zip(x.shape, *bounds, strict=True):
        first = max(min(start, size - (limit - start)), 0)
        window.append(slice(first, first + limit - start, stride))
    return x[(*window, ...)]


def _clamped_window(op: Operation, x: Array, shape: Sequence[int], starts: Sequence[Array]) -> tuple[slice, ...]:
    firsts = [
        min(max(int(indices(start, op.operands[-1].type)), 0), limit - size)
        for start, size, limit in zip(starts, shape, x.shape, strict=True)
    ]
    return tuple(slice(first, first + size) for first, size in zip(firsts, shape, strict=True))


@meaning("stablehlo.dynamic_update_slice")
def _dynamic_update_slice(m: Machine, op: Operation, x: Array, update: Array, *starts: Array) -> Array:
    result = np.array(x)
    result[_clamped_window(op, x, update.shape, starts)] = update
    return result


@meaning("stablehlo.pad stablehlo.dynamic_pad")
def _pad(m: Machine, op: Operation, x: Array, value: Array, *given: Array) -> Array:
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    low, high, interior = map(sizes, given) if given else (op[name] for name in names)
    return pad(x, value, list(zip(low, high, strict=True)), interior)


def index_vectors(x: Array, type_: Type, axis: int) -> Array:
    """The indices of a gather or scatter, with each index vector along the last axis."""
    x = indices(x, type_)
    return x[..., None] if axis == x.ndim else np.moveaxis(x, axis, -1)


def window_starts(
    vectors: Array, rank: int, index_map: Sequence[int], batching: Sequence[tuple[int, int]], vector_axis: int
) -> list[Array]:
    """For each axis of the operand, where each index vector's window starts."""
    batch = vectors.shape[:-1]
    starts = [np.zeros(batch, np.int64)] * rank
    for k, axis in enumerate(index_map):
        starts[axis] = vectors[..., k]
    for axis, indices_axis in batching:
        starts[axis] = np.indices(batch)[indices_axis - (indices_axis > vector_axis)]
    return starts


def window_elements(starts: Sequence[Array], window: Sequence[int]) -> tuple[Array, ...]:
    """For each axis of the operand, the index of every element of every window, shaped as batch and then window."""
    offsets = np.indices(window, sparse=True)
    return tuple(start[(..., *[None] * len(window))] + offset for start, offset in zip(starts, offsets, strict=True))


@meaning("stablehlo.gather stablehlo.dynamic_gather")
def _gather(m: Machine, op: Operation, x: Array, start_indices: Array, given: Array | None = None) -> Array:
    d = op["dimension_numbers"]
    window = op["slice_sizes"] if given is None else sizes(given)
    vectors = index_vectors(start_indices, op.operands[1].type, d.index_vector_dim)
    batch = vectors.shape[:-1]
    batching = list(zip(d.operand_batching_dims, d.start_indices_batching_dims, strict=True))
    starts = window_starts(vectors, x.ndim, d.start_index_map, batching, d.index_vector_dim)
    starts = [np.clip(start, 0, limit - size) for start, limit, size in zip(starts, x.shape, window, strict=True)]
    dropped = {*d.collapsed_slice_dims, *d.operand_batching_dims}
    shape = (*batch, *(size for axis, size in enumerate(window) if axis not in dropped))
    if 0 in window:
        gathered = np.zeros(shape, x.dtype)
    else:
        gathered = np.broadcast_to(x[window_elements(starts, window)], (*batch, *window)).reshape(shape)
    return np.moveaxis(gathered, range(len(batch), len(shape)), d.offset_dims)


@meaning("stablehlo.torch_index_select")
def _torch_index_select(m: Machine, op: Operation, x: Array, index: Array) -> Array:
    axis, batch = op["dim"] % x.ndim, op["batch_dims"] + index.ndim * (op["batch_dims"] < 0)
    index = np.clip(indices(index, op.operands[1].type), 0, x.shape[axis] - 1)
    result = np.empty((*x.shape[:axis], *index.shape[batch:], *x.shape[axis + 1 :]), x.dtype)
    for point in np.ndindex(x.shape[:batch]):
        result[point] = np.take(x[point], index[point], axis - batch)
    return result


@meaning("stablehlo.set_dimension_size")
def _set_dimension_size(m: Machine, op: Operation, x: Array, size: Array) -> Array:
    axis = op["dimension"]
    return np.take(x, np.arange(int(size)), axis) if op.result.shape[axis] == DYNAMIC else x


def top_k(op: Operation, x: Array, k: int) -> list[Array]:
    type_ = op.operands[0].type
    keys = numbers.ordinal(x, type_) if type_.is_float else widen(x, type_)
    order = np.argsort(~keys, axis=-1, kind="stable")[..., :k]
    return [np.take_along_axis(x, order, -1), order.astype(op.results[1].type.dtype)]
