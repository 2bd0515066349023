"""Stores the operands of contractions in panels, in the order that the register tile reads them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence

import numpy as np

from stepwell.codegen.cpu.choose.costs import Tile, is_scattered, is_transposed_row
from stepwell.codegen.cpu.choose.reduction_tile import choose_tile
from stepwell.dialects import tensor
from stepwell.dialects.func import functions
from stepwell.ir import (
    Builder,
    Context,
    Dense,
    Operation,
    TensorType,
    Value,
    constant_of,
    erase_dead,
    reason_of,
    register_pass,
)
from stepwell.ir.types import row_major
from stepwell.nests.access import Access, Jump, dense_access
from stepwell.nests.draft import Draft
from stepwell.nests.nest import Nest, Output, read
from stepwell.nests.reductions import decoded_operand, reduction_order
from stepwell.nests.write import rewrite_as, write
from stepwell.passes.fusion.fold_constants import elements
from stepwell.passes.quantize.subword_packing import WordPacker, inline_into_reduction
from stepwell.target import Target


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


def _pack(nest: Nest, values: list[Value], loop: int, panel: int, constants: dict[Hashable, Dense]) -> None:
    """Repack inputs that walk one array in step, at evenly spaced offsets.

    The layout is [other parallel loops, panel, reduction loops, input, position in the panel].
    """
    access, b = nest.inputs[values[0]], Builder.before(nest.op)
    assert access.source is not None
    outer = [other for other in nest.parallel if other != loop and access.strides[other]]
    inner = [other for other in reduction_order(nest, loop) if other != loop and access.strides[other]]
    loops, spacing = [*outer, *inner, loop], nest.inputs[values[-1]].offset - access.offset
    walk, sizes = access.over(loops), [nest.sizes[each] for each in loops]
    if len(values) > 1:
        walk = walk._replace(strides=(*walk.strides[:-1], spacing // (len(values) - 1), walk.strides[-1]))
        sizes.insert(-1, len(values))
    if isinstance(dense := constant_of(access.source), Dense):
        key = (dense.identity, walk.on(None), tuple(sizes), len(outer), panel)
        if key not in constants:
            constants[key] = _pack_constant(dense, walk, sizes, len(outer), panel)
            constants[dense.identity] = dense
        packed = b.constant(constants[key], constants[key].type)
    else:
        packed = _pack_at_run_time(b, nest.op, walk, sizes, len(outer), panel)
    dense_strides = list(row_major(packed.shape))
    between = dense_strides.pop(len(outer))
    steps = dict(zip(loops[:-1], dense_strides, strict=False)) | {loop: 1}
    jumps = (Jump(loop, panel, between - panel),) if panel < nest.sizes[loop] else ()
    for number, value in enumerate(values):
        nest.inputs[value] = Access(
            packed, number * panel, tuple(steps.get(x, 0) for x in range(len(nest.sizes))), jumps
        )


def _in_step(nest: Nest, values: Sequence[Value]) -> list[list[Value]]:
    walks: dict[Access, list[Value]] = {}
    for value in sorted(values, key=lambda value: nest.inputs[value].offset):
        walks.setdefault(nest.inputs[value]._replace(offset=0), []).append(value)
    groups = []
    for group in walks.values():
        gaps = {nest.inputs[b].offset - nest.inputs[a].offset for a, b in itertools.pairwise(group)}
        groups += [group] if len(gaps) <= 1 else [[value] for value in group]
    return groups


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
        nest.inputs[cast.result] = access._replace(source=write(Builder.before(nest.op), copy).result)
        nest.ops = [op for op in nest.ops if op is not cast]
        changed = True
    return changed


def _scattered_rows(nest: Nest, tile: Tile, target: Target) -> list[tuple[Value, int]]:
    """The operands read a scalar at a time that are stored transposed, each with the loop along its rows."""
    return [
        (value, row)
        for value, access in nest.inputs.items()
        for row in nest.parallel
        if tile.extents[row] > 1 and is_transposed_row(nest, access, tile.lanes[0], row)
        if is_scattered(nest, access, nest.reductions[0], target)
    ]


class _Packer:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.constants: dict[Hashable, Dense] = {}
        self.tiles: dict[Hashable, Tile] = {}
        self.words = WordPacker(context.target)

    def _panels(self, nest: Nest) -> bool:
        if (key := nest.fingerprint({})) not in self.tiles:
            self.tiles[key] = choose_tile([nest], self.context.target, may_repack=True)
        tile = self.tiles[key]
        if not nest.reductions or not tile.lanes:
            return False
        loop = tile.lanes[0]
        if loop in nest.parallel and _widen_rows(nest, loop, tile.extents[loop]):
            self._panels(nest)
            return True
        panel = tile.extents[loop] if loop in nest.parallel else nest.sizes[loop]
        if loop in nest.parallel and math.prod(tile.extents) == panel and panel % (2 * tile.width) == 0:
            panel = 2 * tile.width  # With one row, several streams keep more of the memory system busy.
        if loop in nest.parallel and decoded_operand(nest, loop):
            panel = min(nest.sizes[loop], tile.width * self.context.target.registers // 8)
        for values in _in_step(nest, [value for number, value in enumerate(nest.inputs) if number in tile.repack]):
            _pack(nest, values, loop, panel, self.constants)
        rows = _scattered_rows(nest, tile, self.context.target)
        for value, row in rows:
            _pack(nest, [value], row, tile.extents[row], self.constants)
        if tile.repack or rows:
            self.context.remark("pack_panels", nest.op)
        return bool(tile.repack or rows)

    def _note(self, rewrite: str, op: Operation, outcome: object) -> None:
        if outcome is not None:
            self.context.remark(rewrite, op, reason_of(outcome))

    def _replace_product(self, nest: Nest, correction: Access | None) -> None:
        op = nest.op
        if not nest.reductions and (reader := inline_into_reduction(nest)) is not None:
            self._panels(reader)
            rewrite_as(reader)
            return
        self._panels(nest)
        b = Builder.before(op)
        result: Value | None = write(b, nest).result
        if correction is not None and result is not None:
            draft, loops = Draft(op, result.shape), range(result.type.rank)
            terms = [draft.read(dense_access(result, result.shape, loops)), draft.read(correction)]
            result = draft.finish(draft.b.value("arith.addi", terms), loops).source
        assert result is not None
        op.replace([tensor.reshape(b, result, op.result.shape)])

    def pack(self, nest: Nest) -> None:
        dots = self.words.dots(nest)
        self._note("pack_dot_words", nest.op, dots)
        if isinstance(dots, tuple):
            self._replace_product(*dots)
            return
        nibbles = self.words.nibbles(nest)
        self._note("pack_nibbles", nest.op, nibbles)
        packed = nibbles if isinstance(nibbles, Nest) else nest
        if self._panels(packed) or packed is not nest:
            rewrite_as(packed)


@register_pass("linalg-pack")
def linalg_pack(module: Operation, context: Context) -> None:
    """Lay out the operand that a contraction reads as vectors so that it is read front to back.

        y[m, n] += x[m, k] * w[k, n]    ->    y[m, n] += x[m, k] * p[n floordiv 16, k, n mod 16]

    Bound weights are packed now, in their own type, and narrow integers go into words first. Other operands are packed
    by a copy, when they are reused enough.
    """
    packer = _Packer(context)
    for function in functions(module):
        for op in function.walk("linalg.generic"):
            is_candidate = op.parent and op.results and len(op.operands) > 2 and "reduction" in op["iterator_types"]
            nest = read(op) if is_candidate else None
            if nest is not None and nest.reductions and not nest.has_jumps:
                packer.pack(nest)
        erase_dead(function)
