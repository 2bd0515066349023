"""Orders a sweep's parallel loops, and cuts them into blocks for the caches and tasks for the threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.codegen.cpu.choose.costs import Tile
from stepwell.nests.access import Access
from stepwell.nests.sweep import Sweep
from stepwell.sizes import Typical, ceil_div
from stepwell.target import Target

SHORT_STEPS = 128
"""With a reduction this short, writing the result in order matters more than reusing a panel."""
THREADED_CYCLES = 12_000
"""Below this, handing work to another core costs about what it saves."""
_TASK_CYCLES = 5_000
_STREAM_CYCLES = 2_000
"""The same for work that memory limits. On many cores its data is another core's, so it takes longer than estimated."""
_MOST_TASKS = 512
"""The pool hands out tasks in runs, so small ones cost little. This many leave four each for 128 cores."""
_MOST_BLOCKS = 64
"""Further tasks are parts of blocks, as smaller blocks would make worse use of the caches."""
_TRANSPOSE_BLOCK = 64
"""The side of a square whose cache lines stay in L1 while it is transposed."""
_ROW_BLOCK = 0.4
"""The part of L2 that a block of rows takes."""


def task_count(cycles: float, is_stream: bool = False) -> int:
    """How many tasks work of this length is worth."""
    each = _STREAM_CYCLES if is_stream else _TASK_CYCLES
    return 1 if cycles < THREADED_CYCLES else min(_MOST_TASKS, 2 * int(cycles // (2 * each)))


def touched_bytes(accesses: Sequence[Access], sizes: Sequence[int]) -> int:
    return sum(access.footprint(sizes) * access.source.type.item_bytes for access in accesses if access.source)


def _even_chunk(size: int, extent: int, count: int) -> int:
    """The whole number of tiles that cuts a loop into at most `count` nearly equal parts."""
    tiles = ceil_div(size, extent)
    return min(size, ceil_div(tiles, max(1, min(count, tiles))) * extent)


@dataclass
class Blocking:
    order: list[int]
    """The parallel loops within a block, outermost first."""
    split: list[int]
    """The loops that number the blocks, slowest first."""
    cut: list[int]
    """The order in which loops are cut to make more tasks."""
    chunks: list[int]
    """How many iterations of each loop a block has."""
    rows: Sequence[int] = ()
    """The loops that are cut only if there would be one block otherwise, as each piece fetches the panels again."""

    def cut_into(self, tasks: int, sizes: Sequence[int], tile: Tile) -> None:
        """Make the blocks smaller until there are about so many. A third of them will do, but at least two."""
        chunks, tasks = self.chunks, min(tasks, _MOST_BLOCKS)
        for loop in self.cut:
            others = math.prod(ceil_div(sizes[each], chunks[each]) for each in self.cut if each != loop)
            if loop in self.rows and others * ceil_div(sizes[loop], chunks[loop]) > 1:
                break
            chunks[loop] = min(chunks[loop], _even_chunk(sizes[loop], tile.extents[loop], ceil_div(tasks, others)))
            if others * ceil_div(sizes[loop], chunks[loop]) >= max(tasks / 3, 2):
                break

    def parts(self, tasks: int, sizes: Sequence[int], tile: Tile) -> tuple[int, ...]:
        """How to cut each block so that there are about so many tasks, outermost loop first."""
        wanted, parts = tasks / math.prod(map(ceil_div, sizes, self.chunks)), []
        for loop in self.order:
            if round(wanted) < 2:
                break
            parts.append(int(min(round(wanted), ceil_div(self.chunks[loop], tile.extents[loop]))))
            wanted /= parts[-1]
        return tuple(parts) if math.prod(parts) > 1 else ()


def plain_blocking(sweep: Sweep, tile: Tile) -> Blocking:
    """Follow the result. A transpose goes block by block, so that neither side is walked a line at a time."""
    order = sorted(sweep.main.parallel, key=lambda loop: -sweep.writes[-1].strides[loop])
    if sweep.main.reductions and tile.lanes and tile.lanes[0] in order:
        order.sort(key=lambda loop: loop == tile.lanes[0])
    chunks = list(sweep.sizes)
    if not sweep.main.reductions and sum(extent > 1 for extent in tile.extents) > len(tile.lanes):
        for loop in (loop for loop in order if tile.extents[loop] > 1):
            chunks[loop] = min(chunks[loop], max(1, _TRANSPOSE_BLOCK // tile.extents[loop]) * tile.extents[loop])
    return Blocking(order, order, order, chunks)


def contraction_blocking(sweep: Sweep, tile: Tile, rows: list[int], target: Target) -> Blocking:
    """A block of rows stays in L2 while each panel passes over it, or else all the panels stay in L1."""
    main, sizes, written = sweep.main, sweep.sizes, sweep.writes[-1]
    row_reads = [access for access in main.reads if any(map(access.depends_on, rows))]
    others = sorted((loop for loop in main.parallel if loop not in rows), key=lambda loop: -written.strides[loop])
    batch = [loop for loop in others if any(access.depends_on(loop) for access in row_reads)]
    columns = [loop for loop in others if loop not in batch]
    if not columns:  # Depthwise: nothing is reused enough to matter more than the order of the result.
        return plain_blocking(sweep, tile)
    one = [1 if loop in batch else size for loop, size in enumerate(sizes)]
    row_bytes, chunks = touched_bytes(row_reads, one), list(sizes)
    panel_bytes = touched_bytes([access for access in main.reads if access not in row_reads], one)
    steps = math.prod(sizes[loop] for loop in main.reductions)
    if panel_bytes <= target.l1_bytes // 2 or (panel_bytes <= target.l2_bytes // 2 and steps <= SHORT_STEPS):
        order = batch + rows + columns
        return Blocking(order, order, order, chunks)
    # Threads that share out the rows each read all the panels, which pays only if there are surely many rows.
    is_tall = row_bytes >= panel_bytes and not any(isinstance(sizes[loop], Typical) for loop in rows)
    is_cached = is_tall and panel_bytes <= target.l2_bytes // 2
    blocks = ceil_div(
        row_bytes + (touched_bytes([written], one) if is_cached else 0), int(target.l2_bytes * _ROW_BLOCK)
    )
    for loop in rows:
        chunks[loop] = _even_chunk(sizes[loop], tile.extents[loop], blocks)
        blocks = ceil_div(blocks, ceil_div(sizes[loop], chunks[loop]))
    by_columns, by_rows = batch + columns + rows, batch + rows + columns
    if is_cached:
        return Blocking(by_columns, by_rows, by_rows, chunks)
    return Blocking(by_columns, by_columns if chunks == list(sizes) else by_rows, by_columns, chunks, rows)
