"""What each op that makes, moves or combines lanes does to the rows of scalable vectors."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from stepwell.dialects import vector
from stepwell.dialects.arith import as_value, convert
from stepwell.dialects.vector_reduce import iteration_space, neutral
from stepwell.ir import Builder, Operation, Type, Value, splat_of
from stepwell.ir.types import f32, f64, index
from stepwell.passes.scalable.rows import Grid, Rows, Rule, each, grid_shape, row_type, scalable_axis, tabulate
from stepwell.passes.vector.lower_values import accumulate, combine, select


def row_by_row(op: Operation, r: Rows) -> Sequence[Grid]:
    """An op whose rows do not meet is the same op on each."""
    types = [row_type(result.type) for result in op.results]
    ops = each(lambda *rows: r.b.op(op.name, rows, types, **op.attributes), *(r[x] for x in op.operands))
    return [np.vectorize(lambda made, n=n: made.results[n], [object])(ops) for n in range(len(types))]


# Ops that make values.


def _constant(op: Operation, r: Rows) -> Sequence[Grid]:
    value = 0 if op.name == "ub.poison" else op["value"].data
    return [np.array(r.b.constant(value, row_type(op.result.type)), object)]


def _step(op: Operation, r: Rows) -> Sequence[Grid]:
    steps = r.b.value("vector.step", (), op.result.type.with_element(index))
    return [np.array(convert(r.b, steps, op.result.type.element), object)]


def _constant_mask(op: Operation, r: Rows) -> Sequence[Grid]:
    type_, sizes = op.result.type, op["mask_dim_sizes"]
    off, on = (r.b.constant(bit, row_type(type_)) for bit in (0, 1))
    return [tabulate(grid_shape(type_), lambda point: on if np.less(point, sizes).all() else off)]


def _create_mask(op: Operation, r: Rows) -> Sequence[Grid]:
    """A row outside the bounds of the fixed dimensions has a bound of 0."""
    b, type_ = r.b, op.result.type
    along = scalable_axis(type_)

    def row(point: tuple[int, ...]) -> Value:
        bound = op.operands[along]
        for axis, limit in enumerate(op.operands):
            if axis != along and point[axis] >= (splat_of(limit) or 0):
                inside = b.value("arith.cmpi", [b.constant(point[axis]), limit], predicate="slt")
                bound = select(b, inside, bound, b.constant(0))
        return b.value("vector.create_mask", [bound], row_type(type_))

    return [tabulate(grid_shape(type_), row)]


# Ops that move rows or lanes.


def _insert_slice(op: Operation, r: Rows) -> Sequence[Grid]:
    part, whole = r[op.operands[0]], r[op.operands[1]].copy()
    sizes = (1,) * (whole.ndim - part.ndim) + part.shape
    whole[tuple(slice(start, start + size) for start, size in zip(op["offsets"], sizes, strict=True))] = part
    return [whole]


def _extract_slice(op: Operation, r: Rows) -> Sequence[Grid]:
    pairs = zip(op["offsets"], op["sizes"], strict=True)
    return [r[op.operands[0]][tuple(slice(start, start + size) for start, size in pairs)]]


def _position(op: Operation) -> list[int | Value]:
    return [max(item, 0) if isinstance(item, int) else item for item in vector.position(op)]


def _where_equal(b: Builder, item: Value, number: int, chosen: Grid, otherwise: Grid) -> Grid:
    equal = b.value("arith.cmpi", [item, b.constant(number)], predicate="eq")
    return each(functools.partial(select, b, equal), chosen, otherwise)


def _lanes_at(b: Builder, rows: Grid, item: int | Value) -> Grid:
    return each(lambda row: vector.extract(b, row, [item]), rows)


def _extract(op: Operation, r: Rows) -> Sequence[Grid]:
    grid, along = r[op.operands[0]], scalable_axis(op.operands[0].type)
    for axis, item in enumerate(_position(op)):
        if axis == along:
            grid = _lanes_at(r.b, grid[0, ...], item)
        elif isinstance(item, int):
            grid = grid[item, ...]
        else:
            whole, grid = grid, grid[0, ...]
            for number in range(1, len(whole)):
                grid = _where_equal(r.b, item, number, whole[number, ...], grid)
    return [grid]


def _insert(op: Operation, r: Rows) -> Sequence[Grid]:
    b, part, where, along = r.b, r[op.operands[0]], _position(op), scalable_axis(op.result.type)

    def put(grid: Grid, axis: int) -> Grid:
        if axis == len(where):
            return part
        item = where[axis]
        if axis == along:
            changed = put(_lanes_at(b, grid[0, ...], item), axis + 1)
            return each(lambda x, row: vector.insert(b, x, row, [item]), changed, grid)
        grid = grid.copy()
        for number in [item] if isinstance(item, int) else range(len(grid)):
            old, new = grid[number, ...], put(grid[number, ...], axis + 1)
            old[...] = new if isinstance(item, int) else _where_equal(b, as_value(b, item), number, new, old)
        return grid

    return [put(r[op.operands[1]], 0)]


# Ops that combine lanes.


def _converted(b: Builder, grid: Grid, element: Type) -> Grid:
    return each(lambda item: item and convert(b, item, element), grid)


def _gathered(grid: Grid, axes: Sequence[int], shape: Sequence[int]) -> list[Grid]:
    """The grid's slice at each point of `axes`, once it is broadcast to `shape`."""
    moved = np.moveaxis(np.broadcast_to(grid, shape), axes, range(len(axes)))
    return [moved[(*point, ...)] for point in np.ndindex(moved.shape[: len(axes)])]


def _reduce(r: Rows, kind: str, rows: Grid, axes: Sequence[int], along: int, acc: Grid) -> Grid:
    """Combine rows first, and then, if the scalable axis is among `axes`, their lanes. Narrow floats combine in f32."""
    b, element = r.b, rows.flat[0].type.element
    wide = f32 if element.is_float and element is not f64 else element
    rows, acc = _converted(b, rows, wide), _converted(b, acc, wide)
    if r.mask is not None:
        nothing = b.constant(neutral(kind, wide), rows.flat[0].type)
        rows = each(lambda on, row: select(b, on, row, nothing), r[r.mask], rows)
    both = functools.partial(each, lambda x, y: y if x is None else combine(b, kind, x, y))
    total = functools.reduce(both, _gathered(rows, axes, rows.shape))
    if along in axes:
        total = each(lambda row: b.value("vector.reduction", [row], kind=kind), total)
    return _converted(b, both(acc, total), element)


def _reduction(op: Operation, r: Rows) -> Sequence[Grid]:
    source, axes = op.operands[0], op.attributes.get("reduction_dims", [0])
    acc = r[next(iter(op.group("acc")), None)]
    return [_reduce(r, op["kind"], r[source], axes, scalable_axis(source.type), acc)]


def _multiply_add(r: Rows, kind: str, x: Grid, y: Grid, on: Grid, acc: Grid) -> Grid:
    return each(lambda x, y, on, acc: select(r.b, on, accumulate(r.b, kind, x, y, acc), acc), x, y, on, acc)


def _contract(op: Operation, r: Rows) -> Sequence[Grid]:
    """Both operands are spread over all the loops. The scalable loop is that of the lanes, summed or not."""
    b, kind, element = r.b, op["kind"], op.result.type.element
    space = vector.vector_of(iteration_space(op), element)
    shape, along, kept = grid_shape(space), scalable_axis(space), op["indexing_maps"][2].positions

    def spread(operand: Value, loops: Sequence[int]) -> Grid:
        rows = r.as_rows(_converted(b, r[operand], element), row_type(space)).transpose(np.argsort(loops))
        return np.expand_dims(rows, tuple(loop for loop in range(len(shape)) if loop not in loops))

    x, y = (spread(op.operands[side], op["indexing_maps"][side].positions) for side in (0, 1))
    summed, order = [loop for loop in range(len(shape)) if loop not in kept], np.argsort(kept).tolist()
    acc = r[op.operands[2]].transpose(order)
    if along in summed:
        acc = _reduce(r, kind, each(functools.partial(combine, b, "mul"), x, y), summed, along, acc)
    else:
        for left, right, on in zip(*(_gathered(grid, summed, shape) for grid in (x, y, r[r.mask])), strict=True):
            acc = _multiply_add(r, kind, left, right, on, acc)
    return [acc.transpose(np.argsort(order).tolist())]


def _outerproduct(op: Operation, r: Rows) -> Sequence[Grid]:
    lhs, rhs, *acc = op.operands
    x, y = (r.as_rows(r[side], row_type(op.result.type)) for side in (lhs, rhs))
    x = x[:, None] if y.ndim else x
    if not acc:
        return [each(functools.partial(combine, r.b, "mul"), x, y)]
    return [_multiply_add(r, op["kind"], x, y, r[r.mask], r[acc[0]])]


RULES: dict[str, Rule] = {
    **dict.fromkeys(("arith.constant", "ub.poison"), _constant),
    **dict.fromkeys(
        ("vector.broadcast", "vector.splat"), lambda op, r: [r.as_rows(r[op.operands[0]], row_type(op.result.type))]
    ),
    **dict.fromkeys(("vector.reduction", "vector.multi_reduction"), _reduction),
    "vector.bitcast": row_by_row,
    "vector.constant_mask": _constant_mask,
    "vector.contract": _contract,
    "vector.create_mask": _create_mask,
    "vector.extract": _extract,
    "vector.extract_strided_slice": _extract_slice,
    "vector.insert": _insert,
    "vector.insert_strided_slice": _insert_slice,
    "vector.outerproduct": _outerproduct,
    "vector.shape_cast": lambda op, r: [r[op.operands[0]].reshape(grid_shape(op.result.type))],
    "vector.step": _step,
    "vector.transpose": lambda op, r: [r[op.operands[0]].transpose(op["permutation"])],
}
