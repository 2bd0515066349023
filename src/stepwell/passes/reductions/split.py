"""Cuts a long reduction into pieces, for the threads or for the cache."""

from __future__ import annotations

import math
from dataclasses import replace

from stepwell.codegen.cpu.choose.costs import FAR_BYTES
from stepwell.dialects import linalg, tensor
from stepwell.dialects.func import functions
from stepwell.dialects.vector_reduce import neutral
from stepwell.ir import Builder, Context, Operation, Value, erase_dead, register_pass
from stepwell.nests.access import dense_access
from stepwell.nests.constants import constants_of
from stepwell.nests.nest import Nest, Output, read
from stepwell.nests.reductions import COMBINERS, combiner
from stepwell.nests.sweep import Sweep
from stepwell.nests.write import write
from stepwell.sizes import ceil_div, is_symbolic, likely
from stepwell.target import Target

_MANY_POINTS = 1 << 18
_FEW_RESULTS = 8
_STRIP_ROWS = 32
"""How many far-apart rows the memory system can stream side by side."""
_CACHED_STEPS = 1536
"""With this many steps, a panel and a few tiles of rows fit in L2."""
_MOST_PIECES, _MOST_TASK_PIECES = 64, 512
"""For the cache, and for the threads."""
_LITTLE_REUSE = 8
"""An array whose elements are used no more often than this is limited by memory, not by arithmetic."""


def _piece_length(nest: Nest, loop: int, target: Target) -> int | None:
    size, results = nest.sizes[loop], likely(nest.op.result.type.size)
    steps = nest.points // results
    largest = max(nest.reads, key=lambda access: access.footprint(nest.sizes))
    assert largest.source is not None
    item, footprint = largest.source.type.item_bytes, largest.footprint(nest.sizes)
    if results < _FEW_RESULTS:
        return ceil_div(size, min(_MOST_TASK_PIECES, nest.points * _FEW_RESULTS // _MANY_POINTS))
    is_far = min(abs(largest.strides[each]) for each in nest.reductions) * item >= FAR_BYTES
    if is_far and footprint * item > target.l2_bytes and not constants_of(largest.source):
        rows = max(_STRIP_ROWS, _LITTLE_REUSE * nest.points // footprint) * size // steps
        if nest.points <= _LITTLE_REUSE * footprint and size >= 2 * rows > 0:
            return rows
    # Float weights are cut alike for any number of rows, so that the code for all of them can share one copy.
    is_weights = largest.source.type.is_float and bool(constants_of(largest.source))
    if nest.is_contraction and steps > 2 * _CACHED_STEPS and (is_weights or nest.points > _LITTLE_REUSE * footprint):
        least = min(_MOST_PIECES, ceil_div(steps, _CACHED_STEPS))
        return ceil_div(size, next((count for count in range(least, 2 * least) if size % count == 0), least))
    return None


def _piece(nest: Nest, loop: int, first: int, length: int, start: Value | None) -> Nest:
    sizes = [length if each == loop else size for each, size in enumerate(nest.sizes)]
    piece = nest.remapped(sizes, lambda access: access.moved(first * access.strides[loop]))
    piece.outputs = [replace(piece.outputs[0], start=start)]
    return piece


def _side_by_side(b: Builder, nest: Nest, loop: int, length: int, combine: str) -> Value:
    """Reduce each whole piece apart, and then reduce their results."""
    (output,), count = nest.outputs, nest.sizes[loop] // length
    start = b.constant(neutral(COMBINERS[combine], output.value.type), output.value.type)
    pieces = _piece(nest, loop, 0, count * length, start).split(loop, length)
    pieces.outputs = [replace(pieces.outputs[0], access=dense_access(None, pieces.sizes, [loop, *pieces.stored_order]))]
    partial = write(b, pieces).result
    sizes, value, accumulator = partial.shape, Value(output.value.type), Value(output.value.type)
    total = Operation(combine, [accumulator, value], [value.type], location=nest.op.location)
    written = Output(dense_access(None, sizes, range(1, len(sizes))), total.result, accumulator, output.start)
    inputs = {value: dense_access(partial, sizes, range(len(sizes)))}
    return write(b, Nest(nest.op, sizes, inputs, [total], [written])).result


def _split(nest: Nest, target: Target) -> Value | None:
    total = combiner(nest, nest.outputs[0])
    if total is None or not nest.reads or nest.has_jumps:
        return None
    loop = max(nest.reductions, key=lambda each: likely(nest.sizes[each]))
    if is_symbolic(size := nest.sizes[loop]):
        return None
    length = _piece_length(Sweep([nest]).likely().main, loop, target)
    if length is None or not 1 < length <= size // 2:
        return None
    b, result, done = Builder.before(nest.op), nest.outputs[0].start, 0
    if likely(nest.op.result.type.size) * (size // length) * 4 <= max(
        access.footprint(nest.sizes) for access in nest.reads
    ):
        result, done = _side_by_side(b, nest, loop, length, total.name), size - size % length
    for first in range(done, size, length):  # One after another, each adding to what the last left.
        result = write(b, _piece(nest, loop, first, min(length, size - first), result)).result
    assert result is not None
    return tensor.reshape(b, result, nest.op.result.shape)


@register_pass("linalg-split-reductions")
def linalg_split_reductions(module: Operation, context: Context) -> None:
    """Split a reduction that has too few results to share among threads, or that is too long for the cache.

    y = sum(k < 1000000) x[k]    ->    p[i] = sum(k < 15625) x[15625 i + k];  y = sum(i < 64) p[i]
    """
    for function in functions(module):
        for op in function.walk("linalg.generic"):
            if len(op.results) != 1 or "reduction" not in op["iterator_types"]:
                continue
            nest = read(op) if likely(math.prod(linalg.loop_sizes(op))) >= _MANY_POINTS else None
            if nest is not None and nest.reductions and (result := _split(nest, context.target)) is not None:
                context.remark("split_reduction", op)
                op.replace([result])
        erase_dead(function)
