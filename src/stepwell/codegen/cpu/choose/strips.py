"""Decides whether the sweeps of a kernel can run a strip of rows at a time, in the cache, and how high a strip is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stepwell import abi
from stepwell.codegen.cpu.sweeps.matrices import word_product
from stepwell.ir import Declined
from stepwell.nests.sweep import Sweep, shared_loops
from stepwell.sizes import ceil_div, likely
from stepwell.target import Target

_VECTOR_ROWS = 16
"""When the rows lie along a vector's lanes, a strip is a multiple of this."""
_REGISTER_ROWS = 6
"""The rows of a contraction's register tile, usually."""
_CONTRACTION_ROWS = 48
_MOST_ROWS = 64
_MANY_STRIPS, _LEAST_ROWS, _LEAST_BYTES = 512, 4, 8 << 10
"""For many cores, strips are made lower until there are about so many, or they have only so many rows or bytes."""


@dataclass(frozen=True)
class Strip:
    loops: tuple[tuple[int, ...], ...]
    """For each shared loop, outermost first, its number in each sweep."""
    height: int
    count: int
    """How many strips there are."""


def _least_stride(sweeps: Sequence[Sweep], axis: tuple[int, ...]) -> int:
    """The finest step that the axis takes through the largest array of a sweep that has other loops too."""
    strides = [
        abs(max(sweep.reads + sweep.writes, key=lambda access: access.footprint(sweep.sizes)).strides[loop])
        for sweep, loop in zip(sweeps, axis, strict=True)
        if sweep.main.reductions
    ]
    return min(filter(None, strides), default=2)


def _shared_bytes(sweeps: Sequence[Sweep], axes: Sequence[tuple[int, ...]], axis: tuple[int, ...]) -> int:
    """What the contractions read again for each strip along an axis."""
    total = 0
    for number, sweep in enumerate(sweeps):
        shared = {each[number] for each in axes}
        sizes = [1 if loop in shared else size for loop, size in enumerate(sweep.sizes)]
        for access in sweep.main.reads if sweep.main.is_contraction else ():
            if access.source is not None and not access.depends_on(axis[number]):
                total += access.footprint(sizes) * access.source.type.item_bytes
    return total


def _is_columns(sweeps: Sequence[Sweep], axis: tuple[int, ...], rows: tuple[int, ...]) -> bool:
    """Whether a contraction uses each element of its rows all along the axis, which must then stay in its tile."""
    return any(
        access.depends_on(row) and not access.depends_on(column)
        for sweep, column, row in zip(sweeps, axis, rows, strict=True)
        for access in (sweep.main.reads if sweep.main.is_contraction else ())
        if any(map(access.depends_on, sweep.main.reductions))
    )


def _is_on_words(sweep: Sweep) -> bool:
    return any(word_product(sweep.main, loop) for loop in sweep.main.parallel)


def plan_strip(sweeps: Sequence[Sweep], target: Target) -> Strip | Declined:
    axes = shared_loops(sweeps)
    if not axes:
        return Declined("they share no parallel loop")
    sweeps = [sweep.likely() for sweep in sweeps]

    def size(axis: tuple[int, ...]) -> int:
        return sweeps[0].sizes[axis[0]]

    shared = {axis: _shared_bytes(sweeps, axes, axis) for axis in axes}
    axes.sort(key=lambda axis: (shared[axis] > 0, size(axis) if shared[axis] else 0, -_least_stride(sweeps, axis)))
    axes = [axis for axis in axes if not _is_columns(sweeps, axis, axes[-1])]
    sizes, tiled = tuple(map(size, axes)), axes[-1]
    shared[tiled] = _shared_bytes(sweeps, axes, tiled)
    read = {access.source for sweep in sweeps for access in sweep.reads}
    passed = [likely(w.source.type.nbytes) for sweep in sweeps for w in sweep.writes if w.source and w.source in read]
    row_bytes = max(1, sum(passed) // math.prod(sizes))
    # Larger operands are worth reading again only if that saves something far larger, as attention's scores are.
    if shared[tiled] > max(target.l2_bytes // 4, max(passed, default=0) // math.prod(sizes[:-1]) // 4):
        return Declined("a contraction's other operand would be read again for every few rows")
    if target.has_matrices and shared[tiled] > max(target.l1_bytes, sum(passed)) and any(map(_is_on_words, sweeps)):
        return Declined("matrix registers would wait for each thread to fetch all of the weights")
    is_column = _least_stride(sweeps, tiled) == 1
    largest = max(
        x.footprint(sweep.sizes) * x.source.type.item_bytes
        for sweep in sweeps
        for x in sweep.reads + sweep.writes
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
        if not is_column:
            for_cores = max(math.prod(sizes) // _MANY_STRIPS, _LEAST_BYTES * math.prod(sizes) // max(largest, 1))
            most = min(most, max(_LEAST_ROWS, 1 << int(for_cores).bit_length()))
    most = min(most, sizes[-1], abi.MAX_STACK_BYTES * 3 // 4 // row_bytes)
    if most < min(unit if unit == _VECTOR_ROWS else 1, sizes[-1]):
        return Declined("a row does not fit on the stack")
    divisors = [tile for tile in range(most // 2 + 1, most + 1) if sizes[-1] % tile == 0 and tile % min(unit, 4) == 0]
    whole = most if most == sizes[-1] or most < unit else most - most % unit
    height = max(divisors, default=whole)
    return Strip(tuple(axes), height, math.prod(sizes[:-1]) * ceil_div(sizes[-1], height))
