"""Chooses what a sweep asks the memory system for ahead of time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from stepwell.codegen.cpu.choose.blocking import SHORT_STEPS, touched_bytes
from stepwell.codegen.cpu.choose.costs import Tile
from stepwell.nests.access import Access, Jump
from stepwell.nests.sweep import Sweep
from stepwell.sizes import ceil_div
from stepwell.target import Target

LINE_BYTES = 64
_AHEAD_BYTES = 2048
"""About what a core reads while it waits once for main memory."""


class Prefetch(NamedTuple):
    access: Access
    is_near: bool
    """Whether it is wanted in L1, for every vector of the tile; or else in L2, once for the tile."""


def _next_panel(
    sweep: Sweep, tile: Tile, access: Access, inner: int, tiles: dict[int, int], chunks: Sequence[int]
) -> Access:
    """While a panel is used again and again, each of the `tiles` of rows fetches its share of the next."""
    loop, period, amount = access.jumps[0]
    length = period + amount
    parts = math.gcd(access.strides[inner], 1 << math.prod(tiles.values()).bit_length() - 1)
    strides = [each // parts if at in sweep.main.reductions else each for at, each in enumerate(access.strides)]
    jumps, share = list(access.jumps), length // parts
    for row in reversed(tiles):
        strides[row] = share // tile.extents[row]
        jumps += [Jump(row, chunks[row], -strides[row] * chunks[row])] if chunks[row] < sweep.sizes[row] else []
        share *= tiles[row]
    following = access.moved(length * ceil_div(tile.extents[loop], period))
    return following._replace(strides=tuple(strides), jumps=tuple(jumps))


def for_each_step(
    sweep: Sweep, tile: Tile, inner: int, rows: Sequence[int], chunks: Sequence[int], target: Target
) -> tuple[Prefetch, ...]:
    """Panels of weights come from main memory, and the hardware alone does not ask for them early enough."""
    found, tiles = [], {loop: ceil_div(chunks[loop], tile.extents[loop]) for loop in rows}
    for access in sweep.main.reads:
        is_panels = [jump.loop for jump in access.jumps] == list(tile.lanes) and access.strides[inner] > 0
        if not is_panels or access.source is None or access.source.type.nbytes < target.l1_bytes:
            continue
        if math.prod(tiles.values()) == 1:
            found.append(Prefetch(access.moved(_AHEAD_BYTES // access.source.type.item_bytes), is_near=True))
        else:
            found.append(Prefetch(_next_panel(sweep, tile, access, inner, tiles, chunks), is_near=False))
    return tuple(found)


def for_each_tile(sweep: Sweep, tile: Tile, target: Target) -> tuple[Prefetch, ...]:
    """After a short reduction, the wait for a large result's lines, or an epilogue's, would be much of the time."""
    lanes, reductions = tile.lanes[0], sweep.main.reductions
    if lanes in reductions or math.prod(sweep.sizes[loop] for loop in reductions) > SHORT_STEPS:
        return ()
    finishing = [sweep.writes[-1], *(x for nest in sweep.nests[1:] for x in nest.reads if x in sweep.reads)]
    return tuple(
        Prefetch(access, is_near=True)
        for access in finishing
        if access.strides[lanes] == 1 and touched_bytes([access], sweep.sizes) > target.l2_bytes // 4
    )


def for_another_sweep(sweep: Sweep, tile: Tile) -> tuple[Prefetch, ...]:
    """Each cache line of what the sweep fetches ahead, where that lies along the lanes."""
    return tuple(
        Prefetch(access.moved(offset), is_near=True)
        for access in sweep.ahead
        if access.source and tile.lanes and access.strides[tile.lanes[0]] == 1
        for offset in range(0, tile.width, LINE_BYTES // access.source.type.item_bytes)
    )
