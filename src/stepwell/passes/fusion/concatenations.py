"""Runs an elementwise op on each piece of a concatenation, which is then never made."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from stepwell.dialects import linalg, tensor
from stepwell.dialects.func import functions
from stepwell.ir import Builder, Context, Declined, Operation, Value, erase_dead, reason_of, register_pass
from stepwell.ir.types import row_major
from stepwell.nests.access import Access, decompose, dense_access
from stepwell.nests.nest import Nest, is_static_view, look_through_views, read, underlying
from stepwell.nests.write import write
from stepwell.sizes import is_symbolic

_MOST_PIECES = 27
"""A periodic stencil in three dimensions has this many."""
_MOST_COST = 64
"""A costlier body takes far longer than the copies, and longer to compile for each piece."""


class _Concatenation(NamedTuple):
    axis: int
    starts: list[int]
    parts: list[Value]


class _Piece(NamedTuple):
    nest: Nest
    starts: tuple[int, ...]
    """Where each of its loops starts in the whole nest's."""


def _concatenation(whole: Value) -> _Concatenation | None:
    inserts: list[Operation] = []
    while len(inserts) < _MOST_PIECES and (op := whole.made_by("tensor.insert_slice")) is not None:
        if len(op.operands) > 2 or op.operands[0].shape != op["static_sizes"] or set(op["static_strides"]) != {1}:
            return None
        inserts.insert(0, op)
        whole = op.operands[1]
    parts = [op.operands[0] for op in inserts]
    axes = {axis for part in parts for axis, size in enumerate(part.shape) if size != whole.shape[axis]}
    if len(axes) != 1:
        return None
    (axis,) = axes
    *starts, end = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    is_tiled = starts == [op["static_offsets"][axis] for op in inserts] and end == whole.shape[axis]
    return _Concatenation(axis, starts, parts) if is_tiled else None


def _feeds_only(value: Value, reader: Operation) -> bool:
    """Whether a tensor is used by nothing else, though it may be sliced and concatenated again on the way."""
    seen, pending = {reader}, [value]
    while pending and len(seen) < 4 * _MOST_PIECES:
        for user in pending.pop().uses:
            if user not in seen:
                if not is_static_view(user) and user.name != "tensor.insert_slice":
                    return False
                seen.add(user)
                pending.append(user.result)
    return not pending


def _narrowed(piece: _Piece, loop: int, first: int, stop: int) -> _Piece:
    """A loop that is left with one iteration stays, with strides of 0."""

    def narrow(access: Access) -> Access:
        strides = tuple(0 if at == loop and stop - first == 1 else step for at, step in enumerate(access.strides))
        return access.moved(first * access.strides[loop])._replace(strides=strides)

    sizes = [stop - first if at == loop else size for at, size in enumerate(piece.nest.sizes)]
    starts = tuple(start + first * (at == loop) for at, start in enumerate(piece.starts))
    return _Piece(piece.nest.remapped(sizes, narrow), starts)


def _advance(piece: _Piece) -> list[_Piece] | None:
    """Read one concatenation's part in place of it, or else cut the piece where that part ends."""
    nest = piece.nest
    for value, access in nest.inputs.items():
        if (source := access.source) is None or (joined := _concatenation(source)) is None:
            continue
        indices = decompose(access, nest.sizes, source.shape, row_major(source.shape))
        if not isinstance(indices, list) or not _feeds_only(source, nest.op):
            continue
        along = indices[joined.axis]
        loop = along._replace(offset=0).bare_loop
        if loop is None and any(along.strides):
            continue
        start, part = next(x for x in zip(joined.starts[::-1], joined.parts[::-1], strict=True) if x[0] <= along.offset)
        inside = start + part.shape[joined.axis] - along.offset
        if loop is not None and inside < nest.sizes[loop]:
            return [_narrowed(piece, loop, 0, inside), _narrowed(piece, loop, inside, nest.sizes[loop])]
        indices = [index.moved(-start) if axis == joined.axis else index for axis, index in enumerate(indices)]
        direct = look_through_views(Access(part, 0, row_major(part.shape)).at(indices, len(nest.sizes)), nest.sizes)
        return [piece._replace(nest=replace(nest, inputs=nest.inputs | {value: direct}))]
    return None


def _is_reduced(value: Value | None) -> bool:
    op = underlying(value).made_by("linalg.generic") if value else None
    return op is not None and "reduction" in linalg.iterator_types(op)


def _cut(nest: Nest) -> list[_Piece] | Declined | None:
    pending, pieces = _advance(_Piece(nest, (0,) * len(nest.sizes))), list[_Piece]()
    if pending is None:
        return None
    if nest.cost > _MOST_COST or any(
        _is_reduced(x.source) and x.footprint(nest.sizes) == nest.points for x in nest.reads
    ):
        return Declined("the op is costly, or can take a reduction's results from registers")
    while pending:
        if len(pending) + len(pieces) > _MOST_PIECES:
            return Declined("there would be too many pieces")
        piece = pending.pop(0)
        if (following := _advance(piece)) is None:
            pieces.append(piece)
        else:
            pending[:0] = following
    return pieces


def _assemble(whole: Nest, pieces: Sequence[_Piece]) -> Value:
    b, order = Builder.before(whole.op), whole.stored_order
    result = tensor.empty(b, [whole.sizes[loop] for loop in order], whole.outputs[0].value.type)
    for nest, starts in pieces:
        nest = replace(nest, outputs=[replace(nest.outputs[0], access=dense_access(None, nest.sizes, order))])
        shape = [nest.sizes[loop] for loop in order]
        part = tensor.reshape(b, write(b, nest.over(order)).result, shape)
        result = tensor.insert_slice(b, part, result, [starts[loop] for loop in order], shape)
    return tensor.reshape(b, result, whole.op.result.shape)


@register_pass("linalg-split-at-seams")
def linalg_split_at_seams(module: Operation, context: Context) -> None:
    """Cut a large elementwise op where the parts of a concatenation meet, so that it reads them where they are.

        x + concatenate(x[1:], x[:1])    ->    concatenate(x[:-1] + x[1:], x[-1:] + x[:1])

    The new pieces are written in place, so a periodic stencil makes one pass over memory.
    """
    many = context.target.l1_bytes  # Copies that stay in L1 cost less than more kernels do.
    for function in functions(module):
        is_changed = False
        for op in function.walk("linalg.generic") if function.walk("tensor.insert_slice") else ():
            is_large = (
                len(op.results) == 1
                and op.result.type.is_static
                and not is_symbolic(op.result.type.size)
                and op.result.type.nbytes > many
            )
            nest = read(op) if is_large and "reduction" not in op["iterator_types"] else None
            if nest is None or nest.has_jumps or (pieces := _cut(nest)) is None:
                continue
            context.remark("split_at_seams", op, reason_of(pieces))
            if not isinstance(pieces, Declined):
                op.replace([_assemble(nest, pieces)])
                is_changed = True
        if is_changed:
            erase_dead(function)
