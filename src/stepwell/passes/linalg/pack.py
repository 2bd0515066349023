"""Stores the operands of contractions in panels, in the order that the register tile reads them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from stepwell.dialects import tensor
from stepwell.dialects.func import functions
from stepwell.ir import Builder, Context, Dense, Operation, TensorType, Value, constant_of, erase_dead, register_pass
from stepwell.ir.types import row_major
from stepwell.passes.linalg.access import Access, Jump
from stepwell.passes.linalg.fold import elements
from stepwell.passes.linalg.nest import Nest, Output, read
from stepwell.passes.linalg.registers import choose_tile, reduction_order
from stepwell.passes.linalg.write import rewrite_as, write


def _pack_constant(dense: Dense, access: Access, sizes: Sequence[int], position: int, panel: int) -> Dense:
    """Unless the last panel must be padded, the result is a view: the one copy is made when the module is loaded."""
    array = np.broadcast_to(elements(dense.array, access, sizes), sizes)
    if spare := -sizes[-1] % panel:
        array = np.concatenate([array, np.zeros((*sizes[:-1], spare), array.dtype)], axis=-1)
    array = np.moveaxis(array.reshape(*sizes[:-1], -1, panel), -2, position)
    return Dense(TensorType(array.shape, dense.type.element), array, resource=True)


def _pack_at_run_time(
    b: Builder, op: Operation, access: Access, sizes: Sequence[int], position: int, panel: int
) -> Value:
    """One copy for the whole panels, and another for the last one if it is short."""
    assert access.source is not None
    element, (whole, spare) = access.source.type.element, divmod(sizes[-1], panel)
    strides = (*access.strides[:position], access.strides[-1] * panel, *access.strides[position:])
    packed = tensor.empty(b, [*sizes[:position], whole + bool(spare), *sizes[position:-1], panel], element)
    for first, count, width in ((0, whole, panel), (whole, 1, spare)):
        if count and width:
            shape, value = (*sizes[:position], count, *sizes[position:-1], width), Value(element)
            piece = Access(access.source, access.offset + first * strides[position], strides)
            copy = Nest(op, shape, {value: piece}, [], [Output(Access(None, 0, row_major(shape)), value)])
            result = write(b, copy).result
            offsets = [first if axis == position else 0 for axis in range(len(shape))]
            packed = tensor.insert_slice(b, result, packed, offsets, shape) if spare else result
    return packed


def _pack(nest: Nest, value: Value, loop: int, panel: int, constants: dict[Hashable, Dense]) -> Access:
    """The layout is [other parallel loops, panel, reduction loops, position in the panel]."""
    access, b = nest.inputs[value], Builder.before(nest.op)
    assert access.source is not None
    outer = [other for other in nest.parallel if other != loop and access.strides[other]]
    inner = [other for other in reduction_order(nest, loop) if access.strides[other]]
    loops = [*outer, *inner, loop]
    walk, sizes = access.over(loops), [nest.sizes[each] for each in loops]
    if isinstance(dense := constant_of(access.source), Dense):
        key = (dense.data.__array_interface__["data"], dense.type, dense.data.strides, replace(walk, source=None))
        key_with_shape = (key, tuple(sizes), len(outer), panel)
        if key_with_shape not in constants:
            constants[key_with_shape] = _pack_constant(dense, walk, sizes, len(outer), panel)
            constants[key] = dense  # Its address stands for it only while it lives.
        packed = b.constant(constants[key_with_shape], constants[key_with_shape].type)
    else:
        packed = _pack_at_run_time(b, nest.op, walk, sizes, len(outer), panel)
    dense_strides = list(row_major(packed.shape))
    between = dense_strides.pop(len(outer))
    strides = tuple(dense_strides[loops.index(each)] if each in loops else 0 for each in range(len(nest.sizes)))
    return Access(packed, 0, strides, (Jump(loop, panel, between - panel),) if panel < nest.sizes[loop] else ())


def _widen_rows(nest: Nest, loop: int, panel: int) -> bool:
    """Convert a narrow operand that is read a scalar at a time once, ahead, rather than for every panel."""
    changed = False
    for value, access in list(nest.inputs.items()):
        cast, source = next(iter(value.uses), None), access.source
        if len(value.uses) != 1 or cast is None or not cast.name.startswith("arith.ext") or cast not in nest.ops:
            continue
        if (
            source is None
            or access.depends_on(loop)
            or source.made_by("arith.constant")
            or nest.sizes[loop] < 4 * panel
        ):
            continue
        if not isinstance(source.type, TensorType) or source.type.size > 2 * access.footprint(nest.sizes):
            continue
        sizes = (source.type.size,)
        copy = Nest(
            nest.op, sizes, {value: Access(source, 0, (1,))}, [cast], [Output(Access(None, 0, (1,)), cast.result)]
        )
        del nest.inputs[value]
        nest.inputs[cast.result] = replace(access, source=write(Builder.before(nest.op), copy).result)
        nest.ops = [op for op in nest.ops if op is not cast]
        changed = True
    return changed


@register_pass("linalg-pack")
def linalg_pack(module: Operation, context: Context) -> None:
    """Lay out the operand that a contraction reads as vectors so that it is read front to back.

        y[m, n] += x[m, k] * w[k, n]    ->    y[m, n] += x[m, k] * p[n floordiv 16, k, n mod 16]

    Bound weights are packed now, in their own type. Other operands are packed by a copy, when they are reused enough.
    """
    constants: dict[Hashable, Dense] = {}
    for function in functions(module):
        for op in function.walk():
            nest = read(op) if op.results and op.regions and len(op.operands) > 2 else None
            if nest is None or not nest.reductions or any(access.jumps for access in nest.accesses):
                continue
            tile = choose_tile([nest], context.target, may_repack=True)
            if not tile.lanes or tile.lanes[0] in nest.reductions:
                continue
            loop = tile.lanes[0]
            panel = tile.extents[loop]
            if math.prod(tile.extents) == panel and panel % (2 * tile.width) == 0:
                panel = 2 * tile.width  # With one row, several streams keep more of the memory system busy.
            packed = {value: _pack(nest, value, loop, panel, constants) for value in tile.repack}
            nest.inputs.update(packed)
            if _widen_rows(nest, loop, panel) or packed:
                context.remark("pack_operands", op)
                rewrite_as(nest)
        erase_dead(function)
