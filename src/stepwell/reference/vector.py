"""The vector dialect. A scalable dimension has `vscale` times its written size."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepwell.dialects.vector import POISON
from stepwell.dialects.vector_memory import accessed, transfer_axes
from stepwell.dialects.vector_reduce import combiner, neutral
from stepwell.ir import Operation, Type
from stepwell.reference import functions, numbers
from stepwell.reference.arith import binary
from stepwell.reference.machine import Machine, Meaning, meaning, meanings
from stepwell.reference.memref import View
from stepwell.reference.numbers import Array, narrow, widen
from stepwell.reference.tensor import check_bounds, mixed

# Making and moving lanes.


_EXPRESSIONS: dict[str, Meaning] = {
    "vector.broadcast vector.splat": lambda m, op, x: np.broadcast_to(x, m.shape(op.result.type)),
    "vector.shape_cast": lambda m, op, x: x.reshape(m.shape(op.result.type)),
    "vector.transpose": lambda m, op, x: x.transpose(op["permutation"]),
    "vector.extract_strided_slice": lambda m, op, x: x[_box(op["offsets"], m.shape(op.result.type))],
    "vector.scalable.insert": lambda m, op, part, x: _replaced(x, _scalable_part(m, op, op.operands[0].type), part),
    "vector.interleave": lambda m, op, x, y: np.stack([x, y], -1).reshape(m.shape(op.result.type)),
    "vector.deinterleave": lambda m, op, x: [x[..., 0::2], x[..., 1::2]],
    "vector.to_elements": lambda m, op, x: list(x.ravel()),
    "vector.step": lambda m, op: narrow(np.arange(m.shape(op.result.type)[0]), op.result.type),
    "vector.multi_reduction": lambda m, op, x, initial: _combine(m, op, x, sorted(op["reduction_dims"]), initial),
}
meanings(_EXPRESSIONS)


@meaning("vector.bitcast")
def _bitcast(m: Machine, op: Operation, x: Array) -> Array:
    return numbers.regroup_bits(x, op.operands[0].type, op.result.type).reshape(m.shape(op.result.type))


def _position(m: Machine, op: Operation, x: Array) -> tuple[int, ...] | None:
    position = tuple(mixed(m, op, "static_position", "dynamic_position"))
    if POISON in position:
        return None
    check_bounds(position, x.shape[: len(position)])
    return position


@meaning("vector.extract")
def _extract(m: Machine, op: Operation, x: Array, *_: Array) -> Array:
    position = _position(m, op, x)
    return numbers.undefined(m.shape(op.result.type), op.result.type) if position is None else x[(*position, ...)]


@meaning("vector.insert")
def _insert(m: Machine, op: Operation, part: Array, x: Array, *_: Array) -> Array:
    position = _position(m, op, x)
    return numbers.undefined(x.shape, op.result.type) if position is None else _replaced(x, position, part)


def _replaced(x: Array, where: Array, part: Array) -> Array:
    result = np.array(x)
    result[where] = part
    return result


def _box(offsets: Sequence[int], sizes: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(offset, offset + size) for offset, size in zip(offsets, sizes, strict=False))


@meaning("vector.insert_strided_slice")
def _insert_strided_slice(m: Machine, op: Operation, part: Array, x: Array) -> Array:
    return _replaced(x, _box(op["offsets"], (1,) * (x.ndim - part.ndim) + part.shape), part)


def _scalable_part(m: Machine, op: Operation, type_: Type) -> slice:
    (size,) = m.shape(type_)
    start = op["pos"] * size // type_.size
    return slice(start, start + size)


@meaning("vector.scalable.extract")
def _scalable_extract(m: Machine, op: Operation, x: Array) -> Array:
    return x[_scalable_part(m, op, op.result.type)].reshape(m.shape(op.result.type))


@meaning("vector.shuffle")
def _shuffle(m: Machine, op: Operation, x: Array, y: Array) -> Array:
    poison = numbers.undefined((1, *x.shape[1:]), op.result.type)  # POISON is -1, the last row.
    return np.concatenate([np.atleast_1d(x), np.atleast_1d(y), poison])[list(op["mask"])]


@meaning("vector.vscale", lanewise=True)
def _vscale(m: Machine, op: Operation) -> Array:
    return np.int64(m.vscale)


@meaning("vector.create_mask vector.constant_mask")
def _make_mask(m: Machine, op: Operation, *given: Array) -> Array:
    shape = m.shape(op.result.type)
    limits = given or np.multiply(op["mask_dim_sizes"], shape or 1) // (op.result.shape or 1)
    return np.less(np.indices(shape or (1,)).T, limits).all(-1).T.reshape(shape)


@meaning("vector.mask")
def _mask(m: Machine, op: Operation, mask: Array, passthru: Array | None = None) -> list[Array]:
    m.mask = mask
    results = m.block(op.body, ())
    m.mask = None
    return results if passthru is None else [np.where(mask, results[0], passthru)]


# Combining lanes.


def _combine(m: Machine, op: Operation, x: Array, axes: Sequence[int], initial: Array | None) -> Array:
    """Fold the lanes that the mask leaves on along `axes`, in order."""
    type_ = op.results[0].type
    name, kept = combiner(op["kind"], type_), [size for axis, size in enumerate(x.shape) if axis not in axes]
    on = np.broadcast_to(True if m.mask is None else m.mask, x.shape)
    lanes, on = (np.moveaxis(z, axes, range(len(axes))).reshape(-1, *kept) for z in (x, on))
    result, started = lanes[0] if initial is None else initial, np.bool_(initial is not None)
    for lane, is_on in zip(lanes, on, strict=True):
        result = np.where(is_on, np.where(started, binary(name, type_, result, lane), lane), result)
        started = started | is_on
    return result


@meaning("vector.reduction")
def _reduction(m: Machine, op: Operation, x: Array, initial: Array | None = None) -> Array:
    type_ = op.result.type
    if initial is None and m.mask is not None and not m.mask.any():
        return numbers.cast(neutral(op["kind"], type_), type_)
    return _combine(m, op, np.atleast_1d(x), [0], initial)


@meaning("vector.contract")
def _contract(m: Machine, op: Operation, x: Array, y: Array, initial: Array) -> Array:
    type_, loops = op.result.type, range(len(op["iterator_types"]))
    read = numbers.signed if type_.is_integer else widen
    left, right, kept = (map_.positions for map_ in op["indexing_maps"])
    x, y = (
        np.expand_dims(read(z, op.operands[0].type).transpose(np.argsort(axes)), [a for a in loops if a not in axes])
        for z, axes in ((x, left), (y, right))
    )
    summed = [loop for loop in loops if loop not in kept]
    result = _combine(m, op, narrow(x * y, type_), summed, initial.transpose(np.argsort(kept)))
    return result.transpose(np.argsort(np.argsort(kept)))


@meaning("vector.outerproduct")
def _outerproduct(m: Machine, op: Operation, x: Array, y: Array, initial: Array | None = None) -> Array:
    type_ = op.result.type
    x = x[:, None] if y.ndim else x
    if initial is not None and type_.is_float and op["kind"] == "add":
        result = narrow(functions.fma(type_.element.width, *(widen(z, type_) for z in (x, y, initial))), type_)
        return result if m.mask is None else np.where(m.mask, result, initial)
    return _combine(m, op, binary(combiner("mul", type_), type_, x, y), [], initial)


@meaning("vector.scan")
def _scan(m: Machine, op: Operation, x: Array, initial: Array) -> list[Array]:
    """An inclusive scan ignores the initial value."""
    type_, lanes = op.operands[0].type, list(np.moveaxis(x, op["reduction_dim"], 0))
    first, *rest = lanes if op["inclusive"] else [initial, *lanes[:-1]]
    steps = [first]
    for lane in rest:
        steps.append(binary(combiner(op["kind"], type_), type_, steps[-1], lane))
    return [np.stack(steps, op["reduction_dim"]), steps[-1]]


# Memory. Each op says where its lanes are, and which of them are on.


def _contiguous(m: Machine, op: Operation, view: View, shape: tuple[int, ...]) -> tuple[Array, Array]:
    names = op.definition.operands.names
    on = m.values[op.operand("mask")] if "mask" in names else np.ones(shape, bool)
    first = view.place(m.group(op, "indices"))
    if op.name in ("vector.expandload", "vector.compressstore"):
        return first + np.cumsum(on) - 1, on
    steps = zip(np.indices(shape, sparse=True)[::-1], view.strides[::-1], strict=False)
    return np.broadcast_to(first + sum(lane * stride for lane, stride in steps), shape), on


def _indexed(m: Machine, op: Operation, view: View, shape: tuple[int, ...]) -> tuple[Array, Array]:
    indices = op.operand("indices")
    rest, point = numbers.signed(m.values[indices], indices.type), m.group(op, "offsets")
    for axis in range(len(point) - 1, 0, -1):
        rest, point[axis] = np.divmod(point[axis] + rest, view.shape[axis])
    point[:1] = [first + rest for first in point[:1]]
    on = m.values[op.operand("mask")]
    return np.broadcast_to(view.place(point), shape), on if m.mask is None else on & m.mask


def _transfer(m: Machine, op: Operation, view: View, shape: tuple[int, ...]) -> tuple[Array, Array]:
    point, axes, on = m.group(op, "indices"), transfer_axes(op), np.ones(shape, bool)
    lanes = np.indices(shape, sparse=True)
    for axis, lane, in_bounds in zip(axes, lanes, op["in_bounds"], strict=True):
        if axis is not None:
            point[axis] = point[axis] + lane
            on = on if in_bounds else on & (point[axis] >= 0) & (point[axis] < view.shape[axis])
    for mask in m.group(op, "mask") if m.mask is None else [m.mask]:
        on = on & mask[tuple(lanes[axes.index(a)] for a in sorted(set(axes) - {None})) or 0]  # type: ignore[type-var]
    check_bounds([np.broadcast_to(index, shape)[on] for index in point], view.shape)
    return np.broadcast_to(view.place(point), shape), on


def _lanes(m: Machine, op: Operation, view: View) -> tuple[Array, Array]:
    locate = _transfer if "transfer" in op.name else _indexed if op.name in _INDEXED else _contiguous
    places, on = locate(m, op, view, m.shape(accessed(op).type))
    return view.checked(places[on]), on


_INDEXED = ("vector.gather", "vector.scatter")


@meaning("vector.load vector.maskedload vector.expandload vector.gather vector.transfer_read")
def _read(m: Machine, op: Operation, base: View | Array, *_: Array) -> Array:
    view = base if isinstance(base, View) else View.of(np.ascontiguousarray(base).reshape(base.shape))
    places, on = _lanes(m, op, view)
    result = np.empty(np.shape(on), op.result.type.dtype)
    for name in {"pass_thru", "padding"}.intersection(op.definition.operands.names):
        result[...] = m.values[op.operand(name)]
    result[on] = view.storage[places]
    return result


@meaning("vector.store vector.maskedstore vector.compressstore vector.scatter vector.transfer_write")
def _write(m: Machine, op: Operation, *_: Array) -> Array:
    base = m.values[op.operand("base")]
    view = base if isinstance(base, View) else View.of(np.array(base, order="C"))
    places, on = _lanes(m, op, view)
    view.storage[places] = np.asarray(m.values[accessed(op)])[on]
    return view.array if op.results else None
