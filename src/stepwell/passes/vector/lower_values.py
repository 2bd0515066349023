"""Lowers the vector ops that rearrange or combine lanes, to flat shuffles and elementwise arithmetic."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from stepwell.builders.indices import index_value
from stepwell.dialects import scf, vector
from stepwell.dialects.arith import convert
from stepwell.dialects.vector_reduce import combiner, iteration_space, neutral
from stepwell.ir import Builder, MemRefType, Operation, Type, Value, VectorType
from stepwell.ir.types import f32, f64, i1, index, row_major
from stepwell.passes.vector.shuffles import LaneNumbers, concatenate, flat, lane, lanes, reshape, take, take_from_two

_MOST_UNROLLED_PRODUCTS = 4096

Lowering = Callable[[Operation, Builder, Value | None], Sequence[Value] | None]
"""Given an op and the mask of any `vector.mask` around it, returns what replaces it, or None to keep it."""


# Ops that rearrange.


def _broadcast(op: Operation, b: Builder, _: Value | None) -> Sequence[Value] | None:
    source = op.operands[0]
    if isinstance(source.type, VectorType):
        return [take(b, source, np.broadcast_to(lanes(source), op.result.shape))]
    return [vector.broadcast(b, source, op.result.type)] if op.name == "vector.splat" else None


def _transpose(op: Operation, b: Builder, _: Value | None) -> Sequence[Value]:
    return [take(b, op.operands[0], lanes(op.operands[0]).transpose(op["permutation"]))]


def _window(offsets: Sequence[int], sizes: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(offset, offset + size) for offset, size in zip(offsets, sizes, strict=True))


def _extract_slice(op: Operation, b: Builder, _: Value | None) -> Sequence[Value]:
    return [take(b, op.operands[0], lanes(op.operands[0])[_window(op["offsets"], op["sizes"])])]


def _overwrite(b: Builder, value: Value, dest: Value, where: tuple[slice | int, ...]) -> Value:
    chosen = lanes(dest)
    chosen[where] = lanes(value, dest.type.size)
    return take_from_two(b, dest, value, chosen)


def _insert_slice(op: Operation, b: Builder, _: Value | None) -> Sequence[Value]:
    value, dest = op.operands
    sizes = (1,) * (dest.type.rank - value.type.rank) + value.shape
    return [_overwrite(b, value, dest, _window(op["offsets"], sizes))]


def _part_lanes(op: Operation, b: Builder, whole: Value, part: Type) -> list[int | Value]:
    """The lanes of `whole` that an extract or insert points at."""
    where = [max(item, 0) if isinstance(item, int) else item for item in vector.position(op)]
    strides = row_major(whole.shape)[: len(where)]
    if op.group("dynamic_position"):
        return [index_value(b, zip(where, strides, strict=True), offset) for offset in range(part.size)]
    first = int(np.dot(np.array(where, int), np.array(strides, int)))
    return list(range(first, first + part.size))


def _is_plain_lane(op: Operation, whole: Value) -> bool:
    return len(op["static_position"]) == whole.type.rank == 1 and op["static_position"] != (vector.POISON,)


def _extract(op: Operation, b: Builder, _: Value | None) -> Sequence[Value] | None:
    source, type_ = op.operands[0], op.result.type
    if _is_plain_lane(op, source):
        return None
    chosen = _part_lanes(op, b, source, type_)
    if not isinstance(type_, VectorType):
        return [lane(b, source, chosen[0])]
    if op.group("dynamic_position"):
        return [concatenate(b, [lane(b, source, number) for number in chosen], type_.shape)]
    return [take(b, source, np.array(chosen).reshape(type_.shape))]


def _insert(op: Operation, b: Builder, _: Value | None) -> Sequence[Value] | None:
    value, dest = op.operands[:2]
    if _is_plain_lane(op, dest):
        return None
    if isinstance(value.type, VectorType) and not op.group("dynamic_position"):
        return [_overwrite(b, value, dest, op["static_position"])]
    result = flat(b, dest)
    for number, target in enumerate(_part_lanes(op, b, dest, value.type)):
        scalar = lane(b, value, number) if isinstance(value.type, VectorType) else value
        result = vector.insert(b, scalar, result, [target])
    return [reshape(b, result, dest.shape)]


def _shuffle(op: Operation, b: Builder, _: Value | None) -> Sequence[Value] | None:
    first, second = op.operands
    if first.type.rank == 1:
        return None
    rows = np.concatenate([np.atleast_1d(lanes(first)), np.atleast_1d(lanes(second, first.type.size))])
    return [take_from_two(b, first, second, rows[list(op["mask"])])]


def _interleave(op: Operation, b: Builder, _: Value | None) -> Sequence[Value]:
    first, second = op.operands
    chosen = np.stack([lanes(first), lanes(second, first.type.size)], axis=-1)
    return [take_from_two(b, first, second, chosen.reshape(op.result.shape))]


def _deinterleave(op: Operation, b: Builder, _: Value | None) -> Sequence[Value]:
    return [take(b, op.operands[0], lanes(op.operands[0])[..., first::2]) for first in (0, 1)]


def _to_elements(op: Operation, b: Builder, _: Value | None) -> Sequence[Value]:
    return [lane(b, op.operands[0], number) for number in range(len(op.results))]


# Ops that make values.


def _poison(op: Operation, b: Builder, _: Value | None) -> Sequence[Value] | None:
    type_ = op.result.type
    return [b.constant(0, type_)] if isinstance(type_, VectorType) or type_.width else None


def _step(op: Operation, b: Builder, _: Value | None) -> Sequence[Value] | None:
    return None if op.result.type.element is index else [b.constant(lanes(op.result), op.result.type)]


def _constant_mask(op: Operation, b: Builder, _: Value | None) -> Sequence[Value]:
    sizes = op["mask_dim_sizes"]
    mask = np.zeros(op.result.shape or (1,), bool)
    mask[_window([0] * len(sizes), sizes)] = True
    return [b.constant(mask, op.result.type)]


def _create_mask(op: Operation, b: Builder, _: Value | None) -> Sequence[Value]:
    shape = op.result.shape or (1,)
    sides = []
    for size, bound, coordinates in zip(shape, op.operands, np.indices(shape), strict=True):
        line = VectorType([size], index)
        steps, limit = b.constant(np.arange(size), line), vector.broadcast(b, bound, line)
        sides.append(take(b, b.value("arith.cmpi", [steps, limit], predicate="slt"), coordinates))
    return [reshape(b, functools.reduce(lambda x, y: b.value("arith.andi", [x, y]), sides), op.result.shape)]


# Ops that combine.


def combine(b: Builder, kind: str, x: Value, y: Value) -> Value:
    return b.value(combiner(kind, x.type), [x, y])


def select(b: Builder, mask: Value | None, chosen: Value, otherwise: Value) -> Value:
    return chosen if mask is None else b.value("arith.select", [mask, chosen, otherwise])


def _reduce(b: Builder, kind: str, source: Value, axes: Sequence[int], acc: Value | None, mask: Value | None) -> Value:
    """Combine the lanes along `axes`, halving their number at each step. Narrow floats are combined in f32."""
    element = source.type.element
    wide = f32 if element.is_float and element is not f64 else element
    source = convert(b, source, wide)
    acc = acc and convert(b, acc, wide)
    if mask is not None:
        source = select(b, mask, source, b.constant(neutral(kind, wide), source.type))
    if acc is None or not isinstance(acc.type, VectorType):
        total = b.value("vector.reduction", [flat(b, source)], kind=kind)
        total = total if acc is None else combine(b, kind, acc, total)
    else:
        total = acc
        rows = np.moveaxis(lanes(source), axes, range(len(axes))).reshape(-1, *acc.shape)
        while len(rows):
            half = len(rows) // 2
            if len(rows) % 2:
                total = combine(b, kind, total, take(b, source, rows[-1]))
            if half:
                source = combine(b, kind, take(b, source, rows[:half]), take(b, source, rows[half : 2 * half]))
            rows = lanes(source)[:half]
    return convert(b, total, element)


def _reduction(op: Operation, b: Builder, mask: Value | None) -> Sequence[Value] | None:
    source, *acc = op.operands
    if mask is None:
        return None
    return [_reduce(b, op["kind"], source, (), acc[0] if acc else None, mask)]


def _multi_reduction(op: Operation, b: Builder, mask: Value | None) -> Sequence[Value]:
    return [_reduce(b, op["kind"], op.operands[0], op["reduction_dims"], op.operands[1], mask)]


def _scan(op: Operation, b: Builder, _: Value | None) -> Sequence[Value]:
    source, initial = op.operands
    axis = op["reduction_dim"]
    rows = [take(b, source, np.asarray(row)) for row in np.moveaxis(lanes(source), axis, 0)]
    totals, *rest = rows if op["inclusive"] else [initial, *rows[:-1]]
    running = [totals]
    for row in rest:
        running.append(combine(b, op["kind"], running[-1], row))
    stacked = concatenate(b, running, (len(rows), *initial.shape))
    return [take(b, stacked, np.moveaxis(lanes(stacked), 0, axis)), running[-1]]


def accumulate(b: Builder, kind: str, x: Value, y: Value, acc: Value) -> Value:
    if kind == "add" and acc.type.is_float:
        return b.value("vector.fma", [x, y, acc])
    return combine(b, kind, combine(b, "mul", x, y), acc)


def _contract_in_loops(op: Operation, b: Builder, values: Sequence[Value]) -> Value:
    """The operands, and any mask, go through memory. Each step updates one row of the accumulator."""
    sizes = [size for size, _ in iteration_space(op)]
    walks = [*(map_.positions for map_ in op["indexing_maps"]), range(len(sizes))][: len(values)]
    strides = [dict(zip(walk, row_major(x.shape), strict=True)) for x, walk in zip(values, walks, strict=True)]
    buffers = [b.value("memref.alloca", [[], []], MemRefType([x.type.size], x.type.element)) for x in values]
    for value, buffer in zip(values, buffers, strict=True):
        b.op("vector.store", [flat(b, value), buffer, b.constant(0)])
    along = walks[2][-1]
    outer = [loop for loop in range(len(sizes)) if loop != along]

    def row(b: Builder, buffer: Value, start: Value, step: int) -> Value:
        type_ = VectorType([sizes[along]], buffer.type.element)
        if step == 1:
            return b.value("vector.load", [buffer, start], type_)
        if step == 0:
            return vector.broadcast(b, b.value("memref.load", [buffer, start], type_.element), type_)
        steps, on = b.constant(step * np.arange(type_.size), type_.with_element(index)), type_.with_element(i1)
        return b.value("vector.gather", [buffer, start, steps, b.constant(1, on), b.constant(0, type_)], type_)

    def update_row(b: Builder, point: list[Value]) -> None:
        starts = [index_value(b, zip(point, (each.get(loop, 0) for loop in outer), strict=True)) for each in strides]
        places = zip(buffers, starts, strides, strict=True)
        x, y, acc, *mask = (row(b, buffer, start, each.get(along, 0)) for buffer, start, each in places)
        total = select(b, next(iter(mask), None), accumulate(b, op["kind"], x, y, acc), acc)
        b.op("vector.store", [total, buffers[2], starts[2]])

    scf.nest(b, [(0, sizes[loop], 1) for loop in outer], [], update_row)
    result = b.value("vector.load", [buffers[2], b.constant(0)], op.result.type.with_shape([op.result.type.size]))
    return reshape(b, result, op.result.shape)


def _contract(op: Operation, b: Builder, mask: Value | None) -> Sequence[Value]:
    """One multiply-add of the whole accumulator for each point of the reduction loops."""
    lhs, rhs, acc = op.operands
    kind, element = op["kind"], acc.type.element
    sizes = [size for size, _ in iteration_space(op)]
    kept = op["indexing_maps"][2].positions
    order = [*(loop for loop in range(len(sizes)) if loop not in kept), *kept]
    grid = np.indices(sizes, sparse=True)

    def steps(value: Value, loops: Sequence[int]) -> LaneNumbers:
        spread = np.broadcast_to(lanes(value)[tuple(grid[loop] for loop in loops)], sizes)
        return spread.transpose(order).reshape(-1, *acc.shape)

    lhs, rhs = convert(b, lhs, element), convert(b, rhs, element)
    if math.prod(sizes) > _MOST_UNROLLED_PRODUCTS and acc.type.size > 1:
        return [_contract_in_loops(op, b, [lhs, rhs, acc, *([mask] if mask else [])])]
    left, right = (steps(x, map_.positions) for x, map_ in zip((lhs, rhs), op["indexing_maps"], strict=False))
    active = steps(mask, range(len(sizes))) if mask else left
    if acc.type.size == 1:
        products = combine(b, "mul", take(b, lhs, left), take(b, rhs, right))
        return [_reduce(b, kind, products, [0], acc, mask and take(b, mask, active))]
    for x, y, on in zip(left, right, active, strict=True):
        acc = select(b, mask and take(b, mask, on), accumulate(b, kind, take(b, lhs, x), take(b, rhs, y), acc), acc)
    return [acc]


def _outerproduct(op: Operation, b: Builder, mask: Value | None) -> Sequence[Value]:
    lhs, rhs, *acc = op.operands
    shape = op.result.shape
    x = take(b, lhs, np.indices(shape)[0])
    y = take(b, rhs, np.broadcast_to(lanes(rhs), shape))
    return [select(b, mask, accumulate(b, op["kind"], x, y, acc[0]), acc[0]) if acc else combine(b, "mul", x, y)]


LOWERINGS: dict[str, Lowering] = {
    "ub.poison": _poison,
    "vector.broadcast": _broadcast,
    "vector.constant_mask": _constant_mask,
    "vector.contract": _contract,
    "vector.create_mask": _create_mask,
    "vector.deinterleave": _deinterleave,
    "vector.extract": _extract,
    "vector.extract_strided_slice": _extract_slice,
    "vector.insert": _insert,
    "vector.insert_strided_slice": _insert_slice,
    "vector.interleave": _interleave,
    "vector.multi_reduction": _multi_reduction,
    "vector.outerproduct": _outerproduct,
    "vector.reduction": _reduction,
    "vector.scan": _scan,
    "vector.shuffle": _shuffle,
    "vector.splat": _broadcast,
    "vector.step": _step,
    "vector.to_elements": _to_elements,
    "vector.transpose": _transpose,
}
