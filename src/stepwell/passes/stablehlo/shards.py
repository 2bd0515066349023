"""Turns a function on whole tensors, with Shardy's annotations, into the function that one rank runs."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from stepwell.dialects import func, sdy
from stepwell.dialects.stablehlo.meshes import Axis
from stepwell.errors import CompileError
from stepwell.ir import Builder, Operation, Type, Value
from stepwell.passes.stablehlo.processes import Grid, Process, reshape, transpose


@dataclass(frozen=True)
class _Layout:
    """A tensor is cut into `parts` along each axis. Each rank holds one block, and each group holds all, in order."""

    parts: tuple[int, ...]
    blocks: tuple[tuple[int, ...], ...]
    groups: tuple[tuple[int, ...], ...]

    def local(self, whole: Type) -> Type:
        return whole.with_shape(size // count for size, count in zip(whole.shape, self.parts, strict=True))


def _layout(
    op: Operation, type_: Type, sharding: sdy.Sharding, grid: Grid, over: tuple[str, ...] | None = None
) -> _Layout | None:
    """None if each rank holds the whole."""
    if grid.partitions == 1 and sdy.mesh_of(op, sharding).size == 1:
        return None
    if not sharding.is_plain:
        raise op.error(f"has the sharding {sharding}, but sub-axes and unreduced axes are not supported", CompileError)
    if sdy.local_type(op, type_, sharding, over) is type_:
        return None
    mesh = sdy.mesh_of(op, sharding)
    if mesh.size != grid.partitions:
        raise op.error(
            f"uses a mesh of {mesh.size} devices, but the module has {grid.partitions} partitions", CompileError
        )
    sizes = dict(mesh.axes)
    splits = [[name for name in axis if over is None or name in over] for axis in sharding.axes]
    used = [Axis(name) for axis in splits for name in axis]
    if len(set(used)) < len(used):
        raise op.error(f"has the sharding {sharding}, which uses an axis of the mesh twice", CompileError)
    parts = tuple(math.prod(sizes[name] for name in axis) for axis in splits)
    rows = mesh.groups(op, used)
    groups = tuple(tuple(replica * mesh.size + i for i in row) for replica in range(grid.replicas) for row in rows)
    blocks = {rank: block for group in groups for rank, block in zip(group, np.ndindex(parts), strict=True)}
    return _Layout(parts, tuple(blocks[rank] for rank in range(grid.size)), groups)


class _Localizer:
    """A whole tensor that is held in shards is a placeholder at first, and is gathered only if something needs it."""

    def __init__(self, function: Operation, process: Process) -> None:
        self._function, self._process, self._grid = function, process, process.grid
        self._sharded: dict[Value, tuple[Value, _Layout]] = {}

    def _whole(self, b: Builder, part: Value, type_: Type, layout: _Layout | None) -> Value:
        if layout is None:
            return part
        placeholder = b.value("builtin.unrealized_conversion_cast", [part], type_)
        self._sharded[placeholder] = part, layout
        return placeholder

    def _part(self, b: Builder, whole: Value, layout: _Layout | None) -> Value:
        if layout is None:
            return whole
        if whole in self._sharded and self._sharded[whole][1] == layout:
            return self._sharded[whole][0]
        shape = layout.local(whole.type).shape
        starts = [self._process.own(b, [block[i] * size for block in layout.blocks]) for i, size in enumerate(shape)]
        return b.value("stablehlo.dynamic_slice", [whole, *starts], slice_sizes=shape)

    def _gather(self, b: Builder, part: Value, layout: _Layout, shape: tuple[int, ...]) -> Value:
        blocks = reshape(b, self._process.gather(b, layout.groups, part), (*layout.parts, *part.shape))
        rank = len(shape)
        return reshape(b, transpose(b, blocks, [axis for i in range(rank) for axis in (i, rank + i)]), shape)

    def _manual_layouts(self, op: Operation, name: str, values: list[Value]) -> list[_Layout | None]:
        pairs = zip(values, op[name], strict=True)
        return [_layout(op, x.type, sharding, self._grid, op["manual_axes"]) for x, sharding in pairs]

    def _declared(self, type_: Type, attribute: object) -> _Layout | None:
        try:
            sharding = sdy.ONE_SHARDING.decode(attribute)
        except (TypeError, ValueError):
            raise self._function.error(
                f"has the sharding {attribute}, which is not a #sdy.sharding", CompileError
            ) from None
        return _layout(self._function, type_, sharding, self._grid)

    def _implied(self, argument: Value) -> _Layout | None:
        """The layout in which all the users of an argument take it, if they are manual computations that agree."""
        found: set[_Layout | None] = set()
        for user in argument.uses:
            if user.name != "sdy.manual_computation":
                return None
            layouts = self._manual_layouts(user, "in_shardings", user.operands)
            found.update(layout for x, layout in zip(user.operands, layouts, strict=True) if x is argument)
        return found.pop() if len(found) == 1 else None

    def take_shards(self) -> None:
        function, attributes = self._function, func.argument_attributes(self._function)
        b = Builder(function.body, function.body.first, function.location)
        arguments = function.body.arguments
        layouts = [
            self._declared(x.type, each[sdy.SHARDING]) if sdy.SHARDING in each else self._implied(x)
            for x, each in zip(arguments, attributes, strict=True)
        ]
        for argument, layout in zip(arguments, layouts, strict=True):
            if layout is not None:
                users, type_, argument.type = list(argument.uses), argument.type, layout.local(argument.type)
                argument.replace_uses(self._whole(b, argument, type_, layout), users)

    def inline_manual_computations(self) -> None:
        for op in self._function.walk("sdy.manual_computation"):
            b = Builder.before(op)
            layouts = self._manual_layouts(op, "in_shardings", op.operands)
            parts = b.take(op.body, [self._part(b, *pair) for pair in zip(op.operands, layouts, strict=True)])
            triples = zip(parts, op.results, self._manual_layouts(op, "out_shardings", op.results), strict=True)
            op.replace([self._whole(b, part, result.type, layout) for part, result, layout in triples])

    def return_shards(self) -> None:
        end, parts = self._function.body.terminator, []
        for x, attributes in zip(end.operands, func.result_attributes(self._function), strict=True):
            if sdy.SHARDING in attributes:
                parts.append(self._part(Builder.before(end), x, self._declared(x.type, attributes[sdy.SHARDING])))
            else:
                parts.append(self._sharded[x][0] if x in self._sharded else x)
        end.set_operands(parts)
        func.set_signature(self._function, [part.type for part in parts])

    def gather_what_is_needed(self) -> None:
        for whole, (_, layout) in self._sharded.items():
            placeholder = whole.owner
            assert placeholder is not None
            if whole.uses:
                whole.replace_uses(
                    self._gather(Builder.before(placeholder), placeholder.operands[0], layout, whole.shape)
                )
            placeholder.erase()


def localize(function: Operation, process: Process, is_entry: bool) -> None:
    """Inline the manual computations. An entry point then takes and returns shards; other functions, whole tensors."""
    localizer = _Localizer(function, process)
    if is_entry:
        localizer.take_shards()
    localizer.inline_manual_computations()
    if is_entry:
        localizer.return_shards()
    localizer.gather_what_is_needed()
    func.edit_attributes(function, lambda _, each: [{key: each[key] for key in each if key != sdy.SHARDING}])
    for op in function.walk():
        op.attributes.pop(sdy.SHARDING, None)
