"""Reads and writes scalable vectors a row at a time: one masked access if its lanes lie together, or else a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from stepwell.builders.indices import dimension, index_value, ravel, unravel
from stepwell.dialects import memref, scf, vector
from stepwell.dialects.arith import convert
from stepwell.dialects.vector_memory import TRANSFERS, accessed
from stepwell.ir import Builder, Operation, Type, Value, VectorType, splat_of
from stepwell.ir.types import i1, index
from stepwell.passes.scalable.rows import (
    Grid,
    Rows,
    Rule,
    each,
    grid_shape,
    lane_count,
    row_type,
    scalable_axis,
    tabulate,
)
from stepwell.passes.vector.lower_memory import both, layout, own_mask


@dataclass(frozen=True)
class _Row:
    """Where a row's lanes are: one after another along `axis` from `indices`, or else each `steps` past them."""

    base: Value
    indices: list[Value]
    on: Value | None
    axis: int | None = None
    steps: Value | None = None

    @property
    def is_contiguous(self) -> bool:
        return self.axis == self.base.type.rank - 1 and memref.type_of(self.base).strides[-1] == 1

    def mask(self, b: Builder, row: Type) -> Value:
        return self.on or b.constant(1, row.with_element(i1))

    def element(self, b: Builder, lane: Value) -> list[Value]:
        """The indices of one lane. A step that passes the end of one of the base's rows carries into the next."""
        if self.steps is None:
            return [index_value(b, [(start, 1), (lane, axis == self.axis)]) for axis, start in enumerate(self.indices)]
        sizes = [dimension(b, self.base, axis) for axis in range(1, self.base.type.rank)]
        step = convert(b, vector.extract(b, self.steps, [lane]), index)
        return unravel(b, index_value(b, [(ravel(b, self.indices, sizes), 1), (step, 1)]), sizes)[: len(self.indices)]

    def each_lane(self, b: Builder, row: Type, inits: list[Value], fill: Callable[..., list[Value]]) -> list[Value]:
        """A loop over the lanes that are on. `fill(b, lane, indices, *carried)` returns the next values."""
        mask, types = self.mask(b, row), [init.type for init in inits]

        def turn(b: Builder, lane: Value, *carried: Value) -> list[Value]:
            def then(b: Builder) -> list[Value]:
                return fill(b, lane, self.element(b, lane), *carried)

            return scf.if_(b, vector.extract(b, mask, [lane]), types, then, lambda _: carried)

        return scf.for_(b, 0, lane_count(b, row), 1, inits, turn)


def _lanes_inside(b: Builder, start: Value, limit: Value, mask: Type) -> Value:
    """The lanes for which `start + lane` is from 0 to below the limit."""
    inside = b.value("vector.create_mask", [b.value("arith.subi", [limit, start])], mask)
    if (known := splat_of(start)) is not None and known >= 0:
        return inside
    before = b.value("vector.create_mask", [b.value("arith.subi", [b.constant(0), start])], mask)
    return both(b, inside, b.value("arith.xori", [before, b.constant(1, mask)]))


def _strided_rows(op: Operation, r: Rows) -> Grid:
    """A dimension that a transfer broadcasts has one row."""
    b, base, type_, (axes, in_bounds) = r.b, op.operand("base"), accessed(op).type, layout(op)
    along, mask, masks = scalable_axis(type_), row_type(type_).with_element(i1), r[own_mask(op)]
    shape = [1 if axis is None else size for axis, size in zip(axes, grid_shape(type_), strict=True)]
    if masks.ndim and op.name in TRANSFERS:  # A transfer's mask is in the order of the base.
        masks = masks.transpose(np.argsort(np.argsort([axis for axis in axes if axis is not None]))).reshape(shape)

    def row(point: tuple[int, ...]) -> _Row:
        indices, on = op.group("indices"), np.broadcast_to(masks, shape)[point]
        for number, axis in enumerate(axes):
            if axis is None:
                continue
            indices[axis] = start = index_value(b, [(indices[axis], 1)], point[number])
            if not in_bounds[number] and number == along:
                on = both(b, on, _lanes_inside(b, start, dimension(b, base, axis), mask))
            elif not in_bounds[number]:
                inside = b.value("arith.cmpi", [start, dimension(b, base, axis)], predicate="ult")
                on = both(b, on, vector.broadcast(b, inside, mask))
        return _Row(base, indices, on, axes[along])

    return tabulate(shape, row)


def _rows(op: Operation, r: Rows) -> Grid:
    if op.name not in ("vector.gather", "vector.scatter"):
        return _strided_rows(op, r)
    base, offsets = op.operand("base"), op.group("offsets")
    return each(lambda on, steps: _Row(base, offsets, on, steps=steps), r[own_mask(op)], r[op.operand("indices")])


def _steps(b: Builder, row: _Row, type_: Type) -> Value:
    """How far each lane of a row is past the first, in a base with no layout."""
    if row.axis is None:
        assert row.steps is not None
        return row.steps
    steps = b.value("vector.step", (), type_.with_element(index))
    for axis in range(row.axis + 1, row.base.type.rank):
        steps = b.value("arith.muli", [steps, vector.broadcast(b, dimension(b, row.base, axis), steps.type)])
    return steps


def _load(b: Builder, row: _Row, otherwise: Value) -> Value:
    base, type_ = row.base, otherwise.type
    if row.is_contiguous and row.on is None:
        return b.value("vector.load", [base, row.indices], type_)
    if row.is_contiguous:
        return b.value("vector.maskedload", [base, row.indices, row.mask(b, type_), otherwise], type_)
    if base.type.rank and not memref.type_of(base).has_layout:
        operands = [_steps(b, row, type_), row.mask(b, type_), otherwise]
        return b.value("vector.gather", [base, row.indices, *operands], type_)

    def load(b: Builder, lane: Value, indices: list[Value], loaded: Value) -> list[Value]:
        return [vector.insert(b, b.value("memref.load", [base, indices], type_.element), loaded, [lane])]

    return row.each_lane(b, type_, [otherwise], load)[0]


def _store(b: Builder, row: _Row, value: Value) -> None:
    def store(b: Builder, lane: Value, indices: list[Value]) -> list[Value]:
        return b.op("memref.store", [vector.extract(b, value, [lane]), row.base, indices]).results

    if not row.is_contiguous:
        row.each_lane(b, value.type, [], store)
    elif row.on is None:
        b.op("vector.store", [value, row.base, row.indices])
    else:
        b.op("vector.maskedstore", [row.base, row.indices, row.on, value])


def _read(op: Operation, r: Rows) -> Sequence[Grid]:
    b, type_ = r.b, op.result.type
    if layout(op)[0][scalable_axis(type_)] is None and op.name in TRANSFERS:  # Each row repeats one element.
        fixed = b.clone(op).result
        fixed.type = VectorType(grid_shape(type_), type_.element)
        return [r.as_rows(r[fixed], row_type(type_))]
    fill = next((name for name in ("padding", "pass_thru") if name in op.definition.operands.names), None)
    otherwise = r.as_rows(r[op.operand(fill) if fill else b.constant(0, type_.element)], row_type(type_))
    return [each(lambda row, rest: _load(b, row, rest), _rows(op, r), otherwise)]


def _write(op: Operation, r: Rows) -> Sequence[Grid]:
    each(lambda row, value: _store(r.b, row, value), _rows(op, r), r[accessed(op)])
    return []


RULES: dict[str, Rule] = {
    **dict.fromkeys(("vector.load", "vector.maskedload", "vector.transfer_read", "vector.gather"), _read),
    **dict.fromkeys(("vector.store", "vector.maskedstore", "vector.transfer_write", "vector.scatter"), _write),
}
