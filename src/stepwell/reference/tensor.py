"""The tensor dialect."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepwell.ir import DYNAMIC, Operation, Type
from stepwell.reference import numbers
from stepwell.reference.machine import Machine, Meaning, meaning, meanings
from stepwell.reference.numbers import Array


def mixed(m: Machine, op: Operation, static: str, dynamic: str) -> list[int]:
    """A list that is part attribute and part operands."""
    given = iter(m.group(op, dynamic))
    return [int(next(given)) if item is None else item for item in op[static]]


def filled_shape(type_: Type, sizes: Sequence[Array]) -> tuple[int, ...]:
    given = iter(sizes)
    return tuple(int(next(given)) if size == DYNAMIC else size for size in type_.shape)


def check_bounds(indices: Sequence[Array], shape: Sequence[int]) -> None:
    for axis, (index, size) in enumerate(zip(indices, shape, strict=True)):
        outside = (index < 0) | (index >= size)
        if outside.any() if isinstance(outside, np.ndarray) else outside:
            raise IndexError(f"index {np.asarray(index)[outside][0]} is outside axis {axis}, of size {size}")


def strided_box(m: Machine, op: Operation, shape: Sequence[int] | None) -> list[tuple[int, int, int]]:
    """The offset, size and stride of a slice along each axis. With a `shape`, the slice must lie inside it."""
    lists = (mixed(m, op, f"static_{name}", name) for name in ("offsets", "sizes", "strides"))
    box = list(zip(*lists, strict=True))
    if any(size < 0 for _, size, _ in box):
        raise ValueError(f"the slice has the sizes {[size for _, size, _ in box]}")
    if shape is not None and all(size for _, size, _ in box):
        check_bounds([np.array([offset, offset + (size - 1) * stride]) for offset, size, stride in box], shape)
    return box


def slices(m: Machine, op: Operation, shape: Sequence[int]) -> tuple[Array, ...]:
    box = strided_box(m, op, shape)
    if all(stride > 0 and size for _, size, stride in box):
        return (*(slice(offset, offset + (size - 1) * stride + 1, stride) for offset, size, stride in box), ...)
    return np.ix_(*(offset + np.arange(size) * stride for offset, size, stride in box))


def kept_axes(op: Operation) -> list[int]:
    """The axes of a slice that its rank-reduced result keeps."""
    kept: list[int] = []
    for axis, size in enumerate(op["static_sizes"]):
        if op.result.shape[len(kept) : len(kept) + 1] == (DYNAMIC if size is None else size,):
            kept.append(axis)
    return kept


def collapsed_shape(op: Operation, shape: Sequence[int]) -> list[int]:
    return [int(np.prod([shape[axis] for axis in group])) for group in op["reassociation"]]


_EXPRESSIONS: dict[str, Meaning] = {
    "tensor.collapse_shape": lambda m, op, x: x.reshape(collapsed_shape(op, x.shape)),
    "tensor.expand_shape": lambda m, op, x, *_: x.reshape(mixed(m, op, "static_output_shape", "output_shape")),
    "tensor.reshape": lambda m, op, x, shape: x.reshape(shape),
    "tensor.splat": lambda m, op, scalar, *sizes: np.broadcast_to(scalar, filled_shape(op.result.type, sizes)),
    "tensor.concat": lambda m, op, *parts: np.concatenate(parts, op["dim"]),
    "tensor.generate": lambda m, op, *sizes: _generated(m, op, filled_shape(op.result.type, sizes)),
}
meanings(_EXPRESSIONS)


@meaning("tensor.empty")
def _empty(m: Machine, op: Operation, *sizes: Array) -> Array:
    return np.broadcast_to(numbers.undefined((), op.result.type), filled_shape(op.result.type, sizes))


@meaning("tensor.extract", lanewise=True)
def _extract(m: Machine, op: Operation, x: Array, *indices: Array) -> Array:
    check_bounds(indices, x.shape)
    return np.asarray(x[indices], x.dtype)


@meaning("tensor.insert")
def _insert(m: Machine, op: Operation, scalar: Array, x: Array, *indices: Array) -> Array:
    check_bounds(indices, x.shape)
    result = np.array(x)
    result[indices] = scalar
    return result


@meaning("tensor.extract_slice")
def _extract_slice(m: Machine, op: Operation, x: Array, *_: Array) -> Array:
    part = x[slices(m, op, x.shape)]
    return part.reshape([part.shape[axis] for axis in kept_axes(op)])


@meaning("tensor.insert_slice")
def _insert_slice(m: Machine, op: Operation, part: Array, x: Array, *_: Array) -> Array:
    result, window = np.array(x), slices(m, op, x.shape)
    result[window] = part.reshape(result[window].shape)
    return result


@meaning("tensor.cast memref.cast")
def _cast(m: Machine, op: Operation, x: Array) -> Array:
    if any(size not in (DYNAMIC, found) for size, found in zip(op.result.shape, x.shape, strict=True)):
        raise ValueError(f"the shape {list(x.shape)} is not that of {op.result.type}")
    return x


@meaning("tensor.bitcast")
def _bitcast(m: Machine, op: Operation, x: Array) -> Array:
    return numbers.regroup_bits(x, op.operands[0].type, op.result.type).reshape(x.shape)


@meaning("builtin.unrealized_conversion_cast")
def _unrealized_cast(m: Machine, op: Operation, *inputs: Array) -> list[Array]:
    pairs = zip(inputs, op.operands, op.results, strict=True)
    return [x if old.type is new.type else _bitcast(m, op, x) for x, old, new in pairs]


@meaning("tensor.dim memref.dim", lanewise=True)
def _dim(m: Machine, op: Operation, x: Array, axis: Array) -> Array:
    return np.array(x.shape, np.int64)[axis]


@meaning("tensor.rank memref.rank", lanewise=True)
def _rank(m: Machine, op: Operation, x: Array) -> Array:
    return np.int64(len(x.shape))


@meaning("tensor.from_elements vector.from_elements")
def _from_elements(m: Machine, op: Operation, *elements: Array) -> Array:
    return np.array(elements, op.result.type.dtype).reshape(op.result.shape)


def _generated(m: Machine, op: Operation, shape: Sequence[int]) -> Array:
    return m.lanes(op.regions[0], np.indices(shape, sparse=True), tuple(shape))[0]


@meaning("tensor.pad")
def _pad(m: Machine, op: Operation, x: Array, *_: Array) -> Array:
    low, high = mixed(m, op, "static_low", "low"), mixed(m, op, "static_high", "high")
    result = np.array(_generated(m, op, [sum(each) for each in zip(low, x.shape, high, strict=True)]))
    result[tuple(slice(start, start + size) for start, size in zip(low, x.shape, strict=True))] = x
    return result
