"""Moves a choice between an array and its update into the update, which can then happen in place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stepwell.builders.arrays import Array, apply, constant, iota, where
from stepwell.dialects.stablehlo import single_op
from stepwell.ir import Builder, Context, Declined, Operation, Outcome, Value, apply_rewrites, register_pass, rewrite
from stepwell.ir.types import i1, i64, integer_range
from stepwell.passes.stablehlo.folding import is_quantized
from stepwell.sizes import likely, surely

_UPDATES = ("stablehlo.dynamic_update_slice", "stablehlo.scatter")
_MOST_UPDATES = 16
_MOST_DEPENDENTS = 256
_SMALL_SHARE = 4
"""Updates of more than one element in this many cost about as much to guard as the whole does to copy."""


@dataclass(frozen=True)
class _Guard:
    """A predicate on the elements of an array, which changes only along `axes`."""

    flags: Array
    axes: tuple[int, ...]

    @staticmethod
    def of(b: Builder, predicate: Value) -> _Guard:
        flags, axes = Array(b, predicate), tuple(range(predicate.type.rank))
        if op := predicate.made_by("stablehlo.broadcast_in_dim"):
            flags, axes = Array(b, op.operands[0]), op["broadcast_dimensions"]
        kept = [axis for axis, size in enumerate(flags.shape) if size != 1]
        return _Guard(flags.reshape(*(flags.shape[axis] for axis in kept)), tuple(axes[axis] for axis in kept))

    def window(self, starts: Sequence[Array], shape: Sequence[int]) -> Array:
        """The predicate on a slice of the array."""
        sizes, corner = tuple(shape[axis] for axis in self.axes), [starts[axis] for axis in self.axes]
        flags = apply("dynamic_slice", self.flags, *corner, slice_sizes=sizes) if self.axes else self.flags
        return flags.broadcast(shape, self.axes)


def _history(value: Value) -> list[Value]:
    """The value, then the one that it is an update of, and so on."""
    found = [value]
    while len(found) <= _MOST_UPDATES and (op := found[-1].made_by(*_UPDATES)) and len(op.results) == 1:
        found.append(op.operands[0])
    return found


def _written(update: Operation) -> Value:
    return update.operands[2 if update.name == "stablehlo.scatter" else 1]


def _extent(scatter: Operation) -> list[int]:
    """The size of a scatter's window along each axis of the array."""
    numbers = scatter["scatter_dimension_numbers"]
    sizes = iter(_written(scatter).shape[axis] for axis in numbers.update_window_dims)
    dropped = (*numbers.inserted_window_dims, *numbers.input_batching_dims)
    return [1 if axis in dropped else next(sizes) for axis in range(scatter.result.type.rank)]


def _outside(scatter: Operation) -> int | None:
    """An index that puts every window wholly outside the array."""
    least, greatest = integer_range(scatter.operands[1].type)
    for axis in scatter["scatter_dimension_numbers"].scatter_dims_to_operand_dims:
        if surely(greatest, scatter.result.shape[axis]):
            return greatest
        if surely(-least, _extent(scatter)[axis]):
            return least
    return None


def _has_flag_for_each_window(scatter: Operation, guard: _Guard) -> bool:
    batching = scatter["scatter_dimension_numbers"].input_batching_dims
    return set(guard.axes) <= set(batching) and _outside(scatter) is not None


def _is_one_slice(scatter: Operation) -> bool:
    """Whether it writes one window, and combines the old and new values by one op or not at all."""
    is_simple = scatter.body.terminator.operands == scatter.body.arguments[1:] or single_op(scatter.regions[0])
    numbers = scatter["scatter_dimension_numbers"]
    is_one = scatter.operands[1].type.size == len(numbers.scatter_dims_to_operand_dims) > 0
    return bool(is_simple) and is_one and _written(scatter).type.size == math.prod(_extent(scatter)) != 0


def _guard_indices(scatter: Operation, guard: _Guard) -> Value:
    """A scatter skips the windows that are out of range."""
    numbers, b = scatter["scatter_dimension_numbers"], guard.flags.b
    axis_of = dict(zip(numbers.input_batching_dims, numbers.scatter_indices_batching_dims, strict=True))
    indices, outside = Array(b, scatter.operands[1]), _outside(scatter)
    assert outside is not None
    flags = guard.flags.broadcast(indices.shape, [axis_of[axis] for axis in guard.axes])
    operands = [scatter.operands[0], where(flags, indices, outside).value, scatter.operands[2]]
    regions = [scatter.regions[0].clone()]
    return b.value(scatter.name, operands, scatter.result.type, regions=regions, scatter_dimension_numbers=numbers)


def _as_slice(scatter: Operation, b: Builder) -> tuple[Array, list[Array], Array]:
    """The window of a scatter that has one, as a slice: its new values, its starts, and which of the values are meant.

    A slice is moved into range, where a window is cut off at the edge. So the values move back by as much.
    """
    whole, indices, new = (Array(b, x) for x in scatter.operands)
    new, positions = new.reshape(*_extent(scatter)), indices.astype(i64).reshape(indices.size)
    positions = where(positions >= 0, positions, 1 << 62) if indices.element.is_unsigned else positions
    zero, shape, none = constant(b, 0, i64), new.shape, (0,) * new.rank
    starts, inside = [zero] * whole.rank, constant(b, True, i1)
    for component, axis in enumerate(scatter["scatter_dimension_numbers"].scatter_dims_to_operand_dims):
        extent = shape[axis]
        start = apply("clamp", zero - extent, positions[component], zero + whole.shape[axis])
        starts[axis] = apply("clamp", zero, start, zero + (whole.shape[axis] - extent))
        within = iota(b, shape, axis, i64) + starts[axis] - start
        inside &= (within >= 0) & (within < extent)
        if extent != 1:
            edges = tuple(extent * (each == axis) for each in range(new.rank))
            new = apply("pad", new, new.like(0), edge_padding_low=edges, edge_padding_high=edges, interior_padding=none)
            corner = [starts[axis] - start + extent if each == axis else zero for each in range(new.rank)]
            new = apply("dynamic_slice", new, *corner, slice_sizes=shape)
    return new, starts, inside


def _guard_slice(update: Operation, guard: _Guard) -> Value:
    """Where the predicate is false, the slice that was there is written back."""
    b = guard.flags.b
    whole, new, *starts = (Array(b, x) for x in update.operands)
    inside, combiner = constant(b, True, i1), None
    if update.name == "stablehlo.scatter":
        (new, starts, inside), combiner = _as_slice(update, b), single_op(update.regions[0])
    old = apply("dynamic_slice", whole, *starts, slice_sizes=new.shape)
    new = apply(combiner.removeprefix("stablehlo."), old, new) if combiner else new
    return apply(
        "dynamic_update_slice", whole, where(guard.window(starts, new.shape) & inside, new, old), *starts
    ).value


def _dependents(updates: Sequence[Operation], select: Operation) -> list[Operation] | None:
    """The updates and all that is computed from them, in order, if only the select's one choice depends on that."""
    found, pending = set(updates), list(updates)
    while pending:
        op = pending.pop()
        if op.parent is not select.parent or not op.is_pure or len(found) > _MOST_DEPENDENTS:
            return None
        users = {user for result in op.results for user in result.uses} - found - {select}
        found |= users
        pending += users
    if sum(x.owner in found for x in select.operands) != bool(updates):
        return None
    ordered, before = list[Operation](), select.previous
    while before is not None and len(ordered) < len(found):
        ordered += [before] if before in found else []
        before = before.previous
    return ordered[::-1] if len(ordered) == len(found) else None


def _obstacle(updates: Sequence[Operation], ops: Sequence[Operation] | None, guard: _Guard) -> str | None:
    if ops is None:
        return "the updated array has other uses"
    if guard.axes and (len(ops) > len(updates) or any(x.owner in ops for op in ops for x in op.operands[1:])):
        return "an update reads an earlier one, and the predicate is not one flag"
    for op in updates:
        if is_quantized(op) or op.operands[0].type is not op.result.type:
            return "an update changes the type"
        if op.name == "stablehlo.scatter" and not (_has_flag_for_each_window(op, guard) or _is_one_slice(op)):
            return "the predicate changes within a scatter's windows"
    return None


@rewrite("stablehlo.select")
def guard_updates(op: Operation, b: Builder) -> Outcome:
    """Either choice may be a chain of updates. The second chain runs on the result of the first."""
    histories = [_history(x) for x in op.operands[1:]]
    base = next((x for x in histories[0] if x in histories[1]), None)
    if base is None or not op.result.type.is_static or op.operands[1] is op.operands[2]:
        return None
    chains = [[x.owner for x in history[: history.index(base)] if x.owner][::-1] for history in histories]
    if _SMALL_SHARE * sum(likely(_written(x).type.size) for chain in chains for x in chain) > likely(base.type.size):
        return Declined("the updates cover much of the array")
    guard, dependents = _Guard.of(b, op.operands[0]), [_dependents(chain, op) for chain in chains]
    if guard.axes and likely(guard.flags.size) >= likely(base.type.size):
        return Declined("the predicate is as large as the array")
    if reason := _obstacle(chains[0], dependents[0], guard) or _obstacle(chains[1], dependents[1], guard):
        return Declined(reason)
    result = base
    for chain, ops, own in zip(
        chains, dependents, (guard, replace(guard, flags=apply("not", guard.flags))), strict=True
    ):
        mapping: dict[Value, Value] = {}
        for old in ops or ():
            new = b.clone(old, mapping)
            if old in chain:
                new.set_operand(0, result)
                by_indices = new.name == "stablehlo.scatter" and _has_flag_for_each_window(new, own)
                result = mapping[old.result] = (_guard_indices if by_indices else _guard_slice)(new, own)
                new.erase()
    return result


@register_pass("stablehlo-guard-updates")
def stablehlo_guard_updates(module: Operation, context: Context) -> None:
    """Choose between the old and new values of a slice, rather than between two copies of the whole array.

    select(p, update(x, v, i), x)    ->    update(x, select(p, v, slice(x, i)), i)

    A loop that stops early has such a choice for each value that it carries, and so has a branch under `vmap`.
    """
    if module.walk(*_UPDATES):
        apply_rewrites(module, [guard_updates], context)
