"""Works out the addresses that a sweep asks the memory system for ahead of time."""

from __future__ import annotations

import math
from typing import NamedTuple

from stepwell.dialects.schedule import Loops
from stepwell.nests.access import Access, Jump
from stepwell.nests.sweep import Sweep
from stepwell.sizes import ceil_div, is_symbolic, likely

LINE_BYTES = 64
_AHEAD_BYTES = 2048
"""About what a core reads while it waits once for main memory."""
_FEW_TILES = 4
"""A symbolic loop may have no more tiles than this, so they fetch all of the next panel between them."""


class Prefetch(NamedTuple):
    access: Access
    is_near: bool
    """Whether it is wanted in L1, for every vector of the tile; or else in L2, once for the tile."""


def _panels_ahead(sweep: Sweep, schedule: Loops, access: Access) -> Prefetch:
    """While a panel is used again and again, each tile of rows fetches its share of the next."""
    main, tile = sweep.main, schedule.tile
    written = sweep.writes[0].likely()
    rows = sorted((x for x in main.parallel if not access.depends_on(x)), key=lambda x: -written.strides[x])
    tiles = {row: ceil_div(schedule.block_of(row), tile[row]) for row in rows}
    if unknown := [row for row in rows if is_symbolic(sweep.sizes[row])]:
        rows, tiles = unknown[-1:], {unknown[-1]: _FEW_TILES}
    if math.prod(tiles.values()) == 1 or not access.jumps:
        return Prefetch(access.moved(_AHEAD_BYTES // access.source.type.item_bytes if access.source else 0), True)
    reductions = schedule.order[len(main.parallel) :]
    inner = ([loop for loop in reductions if tile[loop] < schedule.sizes[loop]] or reductions)[-1]
    loop, period, amount = access.jumps[0]
    length = likely(period + amount)
    step = likely(access.strides[inner])
    is_one_line = access.source and not schedule.matrix_rows  # Then a step asks for no more.
    lines = step * access.source.type.item_bytes // LINE_BYTES if access.source and is_one_line else 1
    parts = math.gcd(step, 1 << max(lines, math.prod(tiles.values())).bit_length() - 1)
    strides = [each // parts if at in reductions else each for at, each in enumerate(access.strides)]
    jumps, share = list(access.jumps), length // parts
    for row in reversed(rows):
        strides[row], block = share // tile[row], tiles[row] * tile[row] if unknown else schedule.block_of(row)
        jumps += [Jump(row, block, -strides[row] * block)] if unknown or row in schedule.split else []
        share *= tiles[row]
    following = access.moved(length * ceil_div(tile[loop], period))
    return Prefetch(following._replace(strides=tuple(strides), jumps=tuple(jumps)), is_near=False)


def prefetches(sweep: Sweep, schedule: Loops) -> tuple[list[Prefetch], list[Prefetch]]:
    """What each step of the reduction asks for, and what each tile does as it starts."""
    arrays, each_step, each_tile = [*sweep.reads, sweep.writes[-1]], [], []
    for access in (arrays[number] for number in schedule.prefetch):
        if any(map(access.depends_on, sweep.main.reductions)):
            each_step.append(_panels_ahead(sweep, schedule, access))
        else:
            each_tile.append(Prefetch(access, is_near=True))
    for access in sweep.ahead:  # Each cache line of the next strip, where that lies along the lanes.
        if access.source and schedule.lanes and access.strides[schedule.lanes[0]] == 1:
            lines = range(0, schedule.width, LINE_BYTES // access.source.type.item_bytes)
            each_tile += [Prefetch(access.moved(offset), is_near=True) for offset in lines]
    return each_step, each_tile
