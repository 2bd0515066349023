"""Lowers transfers and n-D accesses to a load or store for each row, and indexed accesses to one for each lane."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stepwell.builders.indices import dimension, index_value, ravel, unravel
from stepwell.dialects import scf, vector
from stepwell.dialects.vector_memory import TRANSFERS, accessed, transfer_axes
from stepwell.ir import Builder, MemRefType, Operation, Value, VectorType
from stepwell.ir.types import index
from stepwell.passes.vector.canonicalize import known_in_bounds
from stepwell.passes.vector.lower_values import Lowering
from stepwell.passes.vector.shuffles import LaneNumbers, concatenate, lane, lanes, take


@dataclass(frozen=True)
class _Row:
    """Elements that are next to each other in memory, or else a single element."""

    indices: list[Value]
    lanes: LaneNumbers
    """Its lanes of the vector: a 1-D array, or a 0-D one for a single element."""
    condition: Value | None


def both(b: Builder, first: Value | None, second: Value) -> Value:
    return second if first is None else b.value("arith.andi", [first, second])


def _below(b: Builder, start: Value, limit: Value, row: LaneNumbers, is_along: bool) -> Value:
    """Which elements of a row are inside one dimension. The comparison is unsigned, so no negative index is."""
    if row.ndim:
        line = VectorType(row.shape, index)
        start, limit = vector.broadcast(b, start, line), vector.broadcast(b, limit, line)
        if is_along:
            start = b.value("arith.addi", [start, b.value("vector.step", (), line)])
    return b.value("arith.cmpi", [start, limit], predicate="ult")


def layout(op: Operation) -> tuple[list[int | None], Sequence[bool]]:
    """The base's axis for each dimension of the vector, and whether the access is within it."""
    if op.name in TRANSFERS:
        return transfer_axes(op), known_in_bounds(op)
    rank, count = op.operand("base").type.rank, accessed(op).type.rank
    return [axis if axis >= 0 else None for axis in range(rank - count, rank)], [True] * count


def _rows(op: Operation, b: Builder, mask: Value | None) -> Iterator[_Row]:
    """The rows in the order of the base, which is also the order of the mask. A broadcast reads its row once."""
    base, starts = op.operand("base"), op.group("indices")
    assert isinstance(base.type, MemRefType)
    axes, in_bounds = layout(op)
    moving = sorted((axis, number) for number, axis in enumerate(axes) if axis is not None)
    numbers = lanes(accessed(op))[(*(0 if axis is None else slice(None) for axis in axes), ...)]
    numbers = numbers.transpose(np.argsort([axis for axis in axes if axis is not None]))
    is_wide = bool(moving) and moving[-1][0] == base.type.rank - 1 and base.type.strides[-1] == 1
    limits = {axis: dimension(b, base, axis) for axis, number in moving if not in_bounds[number]}
    mask_lanes = np.arange(numbers.size).reshape(numbers.shape)
    for point in np.ndindex(numbers.shape[: numbers.ndim - is_wide]):
        indices, row, condition = list(starts), numbers[(*point, ...)], None
        for (axis, _), offset in zip(moving, point, strict=False):
            indices[axis] = index_value(b, [(starts[axis], 1)], offset)
        if mask is not None:
            condition = take(b, mask, mask_lanes[point]) if is_wide else lane(b, mask, int(mask_lanes[point]))
        for axis, limit in limits.items():
            condition = both(b, condition, _below(b, indices[axis], limit, row, axis == base.type.rank - 1))
        yield _Row(indices, row, condition)


def _load_element(b: Builder, base: Value, row: _Row, otherwise: Value) -> Value:
    def load(inner: Builder) -> list[Value]:
        return [inner.value("memref.load", [base, row.indices], base.type.element)]

    if row.condition is None:
        return load(b)[0]
    return scf.if_(b, row.condition, [otherwise.type], load, lambda _: [otherwise])[0]


def _store_element(b: Builder, base: Value, row: _Row, value: Value) -> None:
    def store(inner: Builder) -> None:
        inner.op("memref.store", [value, base, row.indices])

    if row.condition is None:
        store(b)
    else:
        scf.if_(b, row.condition, [], store)


def own_mask(op: Operation) -> Value | None:
    return next(iter(op.group("mask")), None) if "mask" in op.definition.operands.names else None


def _is_one_row(op: Operation) -> bool:
    base = op.operand("base").type
    assert isinstance(base, MemRefType)
    return op.name not in TRANSFERS and accessed(op).type.rank == 1 and base.strides[-1:] == (1,)


def _read(op: Operation, b: Builder, mask: Value | None) -> Sequence[Value] | None:
    if _is_one_row(op):
        return None
    base, type_ = op.operand("base"), op.result.type
    parts, order = [], []
    fill = {"vector.transfer_read": "padding", "vector.maskedload": "pass_thru"}.get(op.name)
    otherwise = op.operand(fill) if fill else b.constant(0, type_.element)
    is_scalar = not isinstance(otherwise.type, VectorType)
    for row in _rows(op, b, mask or own_mask(op)):
        line = VectorType(row.lanes.shape, type_.element)
        if not row.lanes.ndim:
            parts.append(_load_element(b, base, row, otherwise if is_scalar else lane(b, otherwise, int(row.lanes))))
        elif row.condition is None:
            parts.append(b.value("vector.load", [base, row.indices], line))
        else:
            rest = vector.broadcast(b, otherwise, line) if is_scalar else take(b, otherwise, row.lanes)
            parts.append(b.value("vector.maskedload", [base, row.indices, row.condition, rest], line))
        order.append(row.lanes.reshape(-1))
    loaded = np.concatenate(order)
    shape = [1 if axis is None else size for axis, size in zip(layout(op)[0], type_.shape, strict=True)]
    chosen = np.broadcast_to(np.argsort(loaded).reshape(shape), type_.shape)
    return [take(b, concatenate(b, parts, [loaded.size]), chosen)]


def _write(op: Operation, b: Builder, mask: Value | None) -> Sequence[Value] | None:
    if _is_one_row(op):
        return None
    base, value = op.operand("base"), accessed(op)
    for row in _rows(op, b, mask or own_mask(op)):
        if not row.lanes.ndim:
            _store_element(b, base, row, lane(b, value, int(row.lanes)))
        elif row.condition is None:
            b.op("vector.store", [take(b, value, row.lanes), base, row.indices])
        else:
            b.op("vector.maskedstore", [base, row.indices, row.condition, take(b, value, row.lanes)])
    return []


def _indexed_rows(op: Operation, b: Builder, mask: Value) -> Iterator[_Row]:
    """The element of each lane of a gather or scatter. An index that passes the end of a row carries into the next."""
    base, offsets, steps = op.operand("base"), op.group("offsets"), op.operand("indices")
    if steps.type.element is not index:
        steps = b.value("arith.index_cast", [steps], steps.type.with_element(index))
    sizes = [dimension(b, base, axis) for axis in range(1, base.type.rank)]
    start = ravel(b, offsets, sizes)
    for number in range(steps.type.size):
        indices = unravel(b, b.value("arith.addi", [start, lane(b, steps, number)]), sizes)
        yield _Row(indices[: base.type.rank], np.array(number), lane(b, mask, number))


def _packed_rows(op: Operation, b: Builder, mask: Value) -> Iterator[_Row]:
    """The element of each lane of an expandload or compressstore: the next one, for each lane that is on."""
    indices = op.group("indices")
    for number in range(mask.type.size):
        is_on = lane(b, mask, number)
        yield _Row(indices, np.array(number), is_on)
        if indices:
            following = index_value(b, [(indices[-1], 1)], 1)
            indices = [*indices[:-1], b.value("arith.select", [is_on, following, indices[-1]])]


def _read_lanes(op: Operation, b: Builder, mask: Value | None) -> Sequence[Value] | None:
    base, otherwise = op.operand("base"), op.operand("pass_thru")
    assert isinstance(base.type, MemRefType)
    is_gather = op.name == "vector.gather"
    if is_gather and mask is None and base.type.rank and (not base.type.has_layout or base.type.strides == (1,)):
        return None
    rows = (_indexed_rows if is_gather else _packed_rows)(op, b, both(b, mask, op.operand("mask")))
    parts = [_load_element(b, base, row, lane(b, otherwise, int(row.lanes))) for row in rows]
    return [concatenate(b, parts, op.result.shape)]


def _write_lanes(op: Operation, b: Builder, _: Value | None) -> Sequence[Value]:
    for row in (_indexed_rows if op.name == "vector.scatter" else _packed_rows)(op, b, op.operand("mask")):
        _store_element(b, op.operand("base"), row, lane(b, accessed(op), int(row.lanes)))
    return []


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("vector.load", "vector.maskedload", "vector.transfer_read"), _read),
    **dict.fromkeys(("vector.store", "vector.maskedstore", "vector.transfer_write"), _write),
    **dict.fromkeys(("vector.gather", "vector.expandload"), _read_lanes),
    **dict.fromkeys(("vector.scatter", "vector.compressstore"), _write_lanes),
}
