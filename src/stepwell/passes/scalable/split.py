"""Splits scalable vectors into rows, which is what LLVM and SVE have."""

from __future__ import annotations

import functools
import math

import numpy as np

from stepwell.dialects import vector
from stepwell.dialects.vector_reduce import is_masked, masked_op
from stepwell.errors import CompileError
from stepwell.ir import Builder, Context, Operation, Type, Value, VectorType, erase_dead, register_pass
from stepwell.passes.scalable import memory, values
from stepwell.passes.scalable.rows import Grid, Rows, Rule, each, grid_shape, row_type
from stepwell.passes.vector.lower import defined_by
from stepwell.passes.vector.lower_values import select
from stepwell.passes.vector.masks import vector_unmask_transfers

_RULES = values.RULES | memory.RULES


def rule_for(op: Operation) -> Rule | None:
    return _RULES.get(op.name) or (values.row_by_row if op.has("elementwise") and not op.regions else None)


def only_passes_on(op: Operation) -> bool:
    return op.name.startswith("scf.")


def _stacked(type_: Type) -> VectorType:
    """How a vector goes through a loop or a branch: as a list of its rows."""
    row, count = row_type(type_), math.prod(grid_shape(type_))
    return row if count == 1 else VectorType([count, row.size], row.element, [False, True])


def _stack(b: Builder, grid: Grid, type_: Type) -> Value:
    rows: list[Value] = list(grid.flat)
    if len(rows) == 1:
        return rows[0]
    whole = b.constant(0, _stacked(type_))
    for number, row in enumerate(rows):
        whole = vector.insert(b, row, whole, [number])
    return whole


def _unstack(value: Value) -> Grid:
    shape, row = grid_shape(value.type), row_type(value.type)
    if math.prod(shape) == 1:
        return np.full(shape, value, object)
    b = Builder.after(value.owner) if value.owner else Builder(value.home, value.home.first)
    numbers = np.arange(math.prod(shape)).reshape(shape)
    return each(lambda n: b.value("vector.extract", [value], row, static_position=(int(n),)), numbers)


def _split(op: Operation, grids: dict[Value, Grid]) -> None:
    is_mask = op.name == "vector.mask"
    r, inner = Rows(Builder.before(op), grids, op.operands[0] if is_mask else None), masked_op(op) if is_mask else op
    if inner is None:
        made = [r[value] for value in op.body.terminator.operands]
    elif rule := rule_for(inner):
        made = list(rule(inner, r))
    else:
        raise inner.error("cannot be compiled for scalable vectors", CompileError)
    if is_mask and op.group("passthru"):
        made = [each(functools.partial(select, r.b), r[r.mask], made[0], r[op.operand("passthru")])]
    for result, grid in zip(op.results, made, strict=True):
        if vector.is_scalable(result.type):
            grids[result] = np.broadcast_to(grid, grid_shape(result.type))
        else:
            result.replace_uses(r.joined(grid, result.type))


@register_pass("vector-split-scalable")
def vector_split_scalable(module: Operation, context: Context) -> None:
    """Make every op on scalable vectors one on 1-D rows: arithmetic, a splat, a mask, a reduction, a load or a store.

    %r = vector.outerproduct %a, %b, %c : vector<2xf32>, vector<[4]xf32>
    becomes
    %r0 = vector.fma %splat_of_a0, %b, %c0 : vector<[4]xf32>
    %r1 = vector.fma %splat_of_a1, %b, %c1 : vector<[4]xf32>
    """
    if not any(map(vector.is_scalable, module.types())):
        return
    vector_unmask_transfers(module, context)
    ops = [op for op in module.walk() if not is_masked(op)]
    passed = [x for op in ops if only_passes_on(op) for x in defined_by(op) if vector.is_scalable(x.type)]
    types, split = {value: _stacked(value.type) for value in passed}, []
    grids = {value: _unstack(value) for value in passed}
    for op in ops:
        if only_passes_on(op):
            b = Builder.before(op)
            op.set_operands([_stack(b, grids[x], x.type) if x in grids else x for x in op.operands])
        elif vector.touches_scalable(op):
            _split(op, grids)
            split.append(op)
    for op in split:
        op.erase()
    for value, type_ in types.items():
        value.type = type_
    erase_dead(module)
