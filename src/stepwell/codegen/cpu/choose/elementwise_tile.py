"""Chooses the tile of a nest without a reduction."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell.codegen.cpu.choose.costs import Tile, load_cost, store_cost, vector_width
from stepwell.codegen.cpu.sweeps.lanes import MOST_ROWS, SHUFFLED_SPAN, interleaved_loop
from stepwell.nests.access import Access
from stepwell.nests.nest import Nest
from stepwell.sizes import ceil_div

_NARROWEST_SQUARE, _WIDEST_SQUARE = 2, 16
_SQUARE_COST = 4
"""For each vector of a square that is transposed in registers."""
_LIGHT_BODY, _HEAVY_BODY = 6, 40
"""A light body is unrolled four times to hide its loop's overhead, a heavy one not at all, and any other twice."""
_MANY_LANES, _GATHERED_CYCLES = 8, 1.5
"""A vector that is loaded or stored a lane at a time is unrolled enough already."""
_UNROLLED_BODY = 200
"""The most that a body may cost when it is repeated for each element of a short row."""


def _square_side(access: Access, sizes: Sequence[int], loop: int, width: int) -> int | None:
    """The other loop of a square to read and transpose, if the lanes are far apart and another loop is contiguous."""
    if 1 not in access.strides or access.jumps or abs(access.strides[loop]) <= SHUFFLED_SPAN:
        return None
    across = access.strides.index(1)
    return (
        across if width.bit_count() == 1 and _NARROWEST_SQUARE <= width <= min(sizes[across], _WIDEST_SQUARE) else None
    )


def _along(nests: Sequence[Nest], loop: int, lanes: int) -> Tile:
    sizes, cost = nests[0].sizes, sum(nest.cost for nest in nests)
    writes = [output.access for nest in nests for output in nest.outputs]
    size, extents = sizes[loop], [1] * len(sizes)
    width = vector_width([access for nest in nests for access in nest.accesses], loop, size, lanes)
    cycles = sum(store_cost(access, writes, loop, width) for access in writes) + cost / 2 + 1 / size
    for access in (access for nest in nests for access in nest.reads):
        if (across := _square_side(access, sizes, loop, width)) is not None:
            extents[across] = width
            cycles += _SQUARE_COST
        elif (short := interleaved_loop(access, sizes, loop)) is not None and cost * sizes[short] <= _UNROLLED_BODY:
            extents[short] = sizes[short]
            cycles += sizes[short]
        else:
            cycles += load_cost(access, loop, width)
    is_lane_by_lane = width >= _MANY_LANES and cycles - cost / 2 >= _GATHERED_CYCLES * width
    unroll = 1 if max(extents) > 1 or cost > _HEAVY_BODY or is_lane_by_lane else 2 if cost > _LIGHT_BODY else 4
    extents[loop] = min(size, width * unroll)
    return Tile(tuple(extents), (loop,), width, nests[0].points / size * ceil_div(size, width) * cycles)


def elementwise_tile(nests: Sequence[Nest], lanes: int) -> Tile:
    """The cheapest loop along the lanes; or, if the result's rows are short, several whole rows to a vector."""
    sizes, written = nests[0].sizes, nests[0].outputs[0].access
    tiles = [_along(nests, loop, lanes) for loop in range(len(sizes))]
    if len(sizes) > 1 and any(
        access.strides.count(1) and access.strides != written.strides for access in nests[0].reads
    ):
        narrower = (
            _along(nests, loop, lanes >> shift)
            for shift in (1, 2, 3)
            for loop in range(len(sizes))
            if lanes >> shift > 2
        )
        tiles += [tile for tile in narrower if sum(extent > 1 for extent in tile.extents) > 1]  # Smaller squares.
    best = min(tiles, key=lambda tile: tile.cycles)
    inner = min(range(len(sizes)), key=lambda loop: written.strides[loop])
    short = sizes[inner]
    has_rows = short in written.strides and short != written.strides[inner]
    if not has_rows or any(nest.has_jumps for nest in nests):
        return best
    outer = written.strides.index(short)
    is_woven = any(x.strides[outer] == 1 and x.strides[inner] for nest in nests for x in nest.reads)
    if is_woven and short <= min(lanes - 1, MOST_ROWS) and short * sum(x.cost for x in nests) <= _UNROLLED_BODY:
        width = min(sizes[outer], lanes)
    elif 2 * short <= lanes:
        width = min(sizes[outer], lanes // math.gcd(lanes, short) if short <= SHUFFLED_SPAN else lanes // short)
    else:
        return best
    extents = [width if loop == outer else short if loop == inner else 1 for loop in range(len(sizes))]
    return Tile(tuple(extents), (outer, inner), width, best.cycles / 2)
