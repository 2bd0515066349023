"""Finds the loops that all the stages of a kernel share, so that it can run a few rows at a time, in the cache.

That makes one kernel of a softmax, of a layer norm, and of attention, whose scores then never exist whole.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stepwell import abi
from stepwell.ir import Declined
from stepwell.passes.kernels.stages import Stage
from stepwell.target import Target

_VECTOR_ROWS = 16
"""When the rows lie along a vector's lanes, a tile is a multiple of this."""
_REGISTER_ROWS = 6
"""The rows of a contraction's register tile, usually."""
_CONTRACTION_ROWS = 48
_MOST_ROWS = 64


@dataclass(frozen=True)
class Rows:
    axes: tuple[tuple[int, ...], ...]
    """For each shared loop, outermost first, its number in each stage."""
    sizes: tuple[int, ...]
    tile: int
    """How many iterations of the last shared loop run together. The others run one at a time."""


def _shared_loops(stages: Sequence[Stage]) -> list[tuple[int, ...]]:
    writers = {access.source: number for number, stage in enumerate(stages) for access in stage.writes}
    if len(writers) != sum(len(stage.writes) for stage in stages):
        return []
    edges = []
    for reader, stage in enumerate(stages):
        for access in stage.reads:
            if (writer := writers.get(access.source, reader)) > reader:
                return []
            if writer != reader:
                edges.append((writer, reader, stages[writer].matching_loops(access, stage.sizes)))
    axes = []
    for candidate in stages[-1].main.parallel:
        loops: dict[int, int | None] = {len(stages) - 1: candidate}
        for writer, reader, matching in edges[::-1] * 3:
            if reader in loops:
                loops.setdefault(writer, next((own for own, other in matching.items() if other == loops[reader]), None))
            elif (loop := loops.get(writer)) is not None:
                loops[reader] = matching.get(loop)
        axis = tuple(loop for number in range(len(stages)) if (loop := loops.get(number)) is not None)
        if len(axis) < len(stages) or any(matching.get(axis[w]) != axis[r] for w, r, matching in edges):
            continue
        pairs = list(zip(stages, axis, strict=True))
        if all(loop in stage.main.parallel for stage, loop in pairs) and not any(
            jump.loop == loop for stage, loop in pairs for access in stage.accesses for jump in access.jumps
        ):
            axes.append(axis)
    return axes


def _least_stride(stages: Sequence[Stage], axis: tuple[int, ...]) -> int:
    """The finest step that the axis takes through the largest array of a stage that has other loops too."""
    strides = [
        abs(max(stage.reads + stage.writes, key=lambda access: access.footprint(stage.sizes)).strides[loop])
        for stage, loop in zip(stages, axis, strict=True)
        if stage.main.reductions
    ]
    return min(filter(None, strides), default=2)


def _shared_bytes(stages: Sequence[Stage], axes: Sequence[tuple[int, ...]], axis: tuple[int, ...]) -> int:
    """What the contractions read again for each tile along an axis."""
    total = 0
    for number, stage in enumerate(stages):
        shared = {each[number] for each in axes}
        sizes = [1 if loop in shared else size for loop, size in enumerate(stage.sizes)]
        for access in stage.main.reads if stage.main.is_contraction else ():
            if access.source is not None and not access.depends_on(axis[number]):
                total += access.footprint(sizes) * access.source.type.item_bytes
    return total


def _is_columns(stages: Sequence[Stage], axis: tuple[int, ...], rows: tuple[int, ...]) -> bool:
    """Whether a contraction uses each element of its rows all along the axis, which must then stay in its tile."""
    return any(
        access.depends_on(row) and not access.depends_on(column)
        for stage, column, row in zip(stages, axis, rows, strict=True)
        for access in (stage.main.reads if stage.main.is_contraction else ())
        if any(map(access.depends_on, stage.main.reductions))
    )


def find_rows(stages: Sequence[Stage], target: Target) -> Rows | Declined:
    axes = _shared_loops(stages)
    if not axes:
        return Declined("they share no parallel loop")

    def size(axis: tuple[int, ...]) -> int:
        return stages[0].sizes[axis[0]]

    shared = {axis: _shared_bytes(stages, axes, axis) for axis in axes}
    axes.sort(key=lambda axis: (shared[axis] > 0, size(axis) if shared[axis] else 0, -_least_stride(stages, axis)))
    axes = [axis for axis in axes if not _is_columns(stages, axis, axes[-1])]
    sizes, tiled = tuple(map(size, axes)), axes[-1]
    shared[tiled] = _shared_bytes(stages, axes, tiled)
    read = {access.source for stage in stages for access in stage.reads}
    passed = [w.source.type.nbytes for stage in stages for w in stage.writes if w.source and w.source in read]
    row_bytes = max(1, sum(passed) // math.prod(sizes))
    # Larger operands are worth reading again only if that saves something far larger, as attention's scores are.
    if shared[tiled] > max(target.l2_bytes // 4, max(passed, default=0) // math.prod(sizes[:-1]) // 4):
        return Declined("a contraction's other operand would be read again for every few rows")
    is_column = _least_stride(stages, tiled) == 1
    largest = max(
        x.footprint(stage.sizes) * x.source.type.item_bytes
        for stage in stages
        for x in stage.reads + stage.writes
        if x.source
    )
    if is_column and (shared[tiled] or largest > target.l2_bytes):
        return Declined("the shared loop is the one along which the data is contiguous")
    if shared[tiled]:
        unit, most = _REGISTER_ROWS, min(_CONTRACTION_ROWS, max(_REGISTER_ROWS, target.l2_bytes // 4 // row_bytes))
    else:
        unit = _VECTOR_ROWS if is_column else 1
        power_of_two = 1 << (target.l1_bytes // 2 // row_bytes).bit_length() >> 1  # As many as fit in half of L1.
        most = max(unit, min(_MOST_ROWS, power_of_two))
    most = min(most, sizes[-1], abi.MAX_STACK_BYTES * 3 // 4 // row_bytes)
    if most < min(unit if unit == _VECTOR_ROWS else 1, sizes[-1]):
        return Declined("a row does not fit on the stack")
    divisors = [tile for tile in range(most // 2 + 1, most + 1) if sizes[-1] % tile == 0 and tile % min(unit, 4) == 0]
    whole = most if most == sizes[-1] or most < unit else most - most % unit
    return Rows(tuple(axes), sizes, max(divisors, default=whole))
