"""Chooses how a stage runs: its tile, the order of its loops, its cache blocks and its split among threads."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

from stepwell.passes.kernels.stages import Stage
from stepwell.passes.linalg.access import Access, Jump
from stepwell.passes.linalg.registers import Tile, choose_tile, combiner, reduction_order
from stepwell.target import Target

_THREADED_CYCLES = 12_000
"""Below this, handing work to another core costs about what it saves."""
_TASK_CYCLES = 5_000
_MOST_TASKS = 64
_BYTES_PER_CYCLE = 16
_TRANSPOSE_BLOCK = 64
_UNROLLED_OPS = 160


@dataclass(frozen=True)
class Schedule:
    sizes: tuple[int, ...]
    tile: Tile
    order: tuple[int, ...]
    """The parallel loops within a task, outermost first."""
    reductions: tuple[int, ...]
    chunks: tuple[int, ...]
    """How many iterations of each loop one task does. A task is also the block that stays in the cache."""
    split: tuple[int, ...]
    """The loops that are cut into tasks, slowest first. Threads take runs of consecutive tasks."""
    threaded: bool
    cycles: float
    streamed: tuple[Access, ...] = ()
    """The inputs that are fetched ahead of their use."""

    @property
    def tasks(self) -> int:
        return math.prod(-(-self.sizes[loop] // self.chunks[loop]) for loop in self.split)

    def __str__(self) -> str:
        def listed(values: tuple[int, ...]) -> str:
            return "x".join(str(values[loop]) for loop in self.order + self.reductions) or "1"

        parts = [f"loops {listed(self.sizes)}", f"tile {listed(self.tile.extents)}"]
        lanes = self.tile.width * math.prod(self.sizes[loop] for loop in self.tile.lanes[1:])
        parts.append(f"{lanes} lanes" if self.tile.lanes else "scalar")
        if self.split:
            parts.append(f"{self.tasks} {'tasks' if self.threaded else 'blocks'} of {listed(self.chunks)}")
        return ", ".join(parts)


def task_count(cycles: float) -> int:
    """How many tasks work of this length is worth."""
    return 1 if cycles < _THREADED_CYCLES else min(_MOST_TASKS, 2 * int(cycles // (2 * _TASK_CYCLES)))


def _merge(stage: Stage, outer: int, inner: int) -> Stage:
    """Run two loops as one. An array that does not continue from one row to the next gets a jump."""
    period = stage.sizes[inner]
    kept = [loop for loop in range(len(stage.sizes)) if loop != outer]

    def merged(access: Access) -> Access:
        amount = access.strides[outer] - period * access.strides[inner]
        return replace(access, jumps=access.jumps + ((Jump(inner, period, amount),) if amount else ())).over(kept)

    return stage.remapped([stage.sizes[loop] * (stage.sizes[outer] if loop == inner else 1) for loop in kept], merged)


def _coalesce(stage: Stage) -> Stage:
    """Merge the loops that every array walks as one."""
    is_ordered = not all(combiner(stage.main, output) for output in stage.main.outputs)
    while True:
        accesses, reductions = stage.accesses, stage.main.reductions
        jumping = {jump.loop for access in accesses for jump in access.jumps}
        for outer, inner in itertools.permutations(set(range(len(stage.sizes))) - jumping, 2):
            if is_ordered and inner in reductions and [x for x in reductions if x > outer][:1] != [inner]:
                continue
            if all(access.strides[outer] == access.strides[inner] * stage.sizes[inner] for access in accesses):
                stage = _merge(stage, outer, inner)
                break
        else:
            return stage


def _row_loops(stage: Stage, tile: Tile) -> list[int]:
    """The parallel loops along which a contraction's vector operands are used again, outermost first."""
    main = stage.main
    if not tile.lanes or not main.is_contraction:
        return []
    reads = [access for access in main.reads if any(map(access.depends_on, main.reductions))]
    if tile.lanes[0] in main.reductions:
        reads = [max(reads, key=lambda access: access.footprint(main.sizes))]
    else:
        reads = [access for access in reads if access.depends_on(tile.lanes[0])]
    rows = [loop for loop in main.parallel if not any(access.depends_on(loop) for access in reads)]
    return sorted(rows, key=lambda loop: -main.outputs[0].access.strides[loop])


def _tiled(stage: Stage, target: Target) -> tuple[Stage, Tile]:
    """An image's rows and columns run as one loop when that wastes less of the tile."""
    stage = _coalesce(stage)
    tile = choose_tile(stage.nests, target)
    rows = _row_loops(stage, tile)[-2:]
    if len(rows) == 2 and not any(jump.loop in rows for access in stage.accesses for jump in access.jumps):
        merged = _merge(stage, *rows)
        other = choose_tile(merged.nests, target)
        steps = math.prod(stage.sizes[loop] for loop in stage.main.reductions)
        if other.cycles * (1 + 6 / steps) < tile.cycles:
            return merged, other
    return stage, tile


def _unrolled(stage: Stage, tile: Tile, reductions: list[int]) -> Tile:
    """Unroll short reduction loops whole, and a long one a little if the tile alone is too little work."""
    extents = list(tile.extents)
    work = -(-math.prod(extents) // tile.width) * max(1, stage.main.cost)
    for loop in reversed(reductions if tile.lanes else ()):
        size = stage.sizes[loop]
        if loop in tile.lanes:
            break
        is_shift = any(access.source is None and access.strides[loop] for access in stage.main.inputs.values())
        if size <= 8 and work * size <= _UNROLLED_OPS * (8 if is_shift else 1):
            extents[loop], work = size, work * size
            continue
        extents[loop] = next((n for n in (4, 2) if size % n == 0 and work * n <= 48), 1)
        break
    return replace(tile, extents=tuple(extents))


def _bytes(accesses: list[Access], sizes: list[int] | tuple[int, ...]) -> int:
    return sum(access.footprint(sizes) * access.source.type.item_bytes for access in accesses if access.source)


def _even_chunk(size: int, extent: int, count: int) -> int:
    """The whole number of tiles that cuts a loop into at most `count` nearly equal parts."""
    tiles = -(-size // extent)
    return min(size, -(-tiles // max(1, min(count, tiles))) * extent)


def schedule(stage: Stage, target: Target, alone: bool) -> tuple[Stage, Schedule]:
    """The stage with its loops simplified, and its schedule. Only a stage that is `alone` in its kernel has tasks."""
    stage, tile = _tiled(stage, target)
    main, sizes = stage.main, stage.sizes
    reductions = reduction_order(main, tile.lanes[0] if tile.lanes else None)
    tile = _unrolled(stage, tile, reductions)
    written = stage.writes[-1]
    rows = _row_loops(stage, tile)
    order = sorted(main.parallel, key=lambda loop: (loop in rows, -abs(written.strides[loop])))
    split, chunks, streamed = list(order), list(sizes), list[Access]()
    if rows:
        # A block of rows stays in the cache while every panel passes over it. Each panel is used for all of them.
        row_reads = [access for access in main.reads if any(map(access.depends_on, rows))]
        panels = [access for access in main.reads if access not in row_reads]
        batch = [loop for loop in order if loop not in rows and any(a.depends_on(loop) for a in row_reads)]
        columns = [loop for loop in order if loop not in rows + batch]
        order = batch + columns + rows
        one = [1 if loop in batch else size for loop, size in enumerate(sizes)]
        row_bytes, panel_bytes = _bytes(row_reads, one), _bytes(panels, one)
        blocks = -(
            -(row_bytes + (_bytes([written], one) if panel_bytes <= target.l2_bytes // 2 else 0))
            // (target.l2_bytes // 2)
        )
        for loop in rows:
            chunks[loop] = _even_chunk(sizes[loop], tile.extents[loop], blocks)
            blocks = -(-blocks // -(-sizes[loop] // chunks[loop]))
        split = batch + (
            columns + rows if panel_bytes > row_bytes > 0 and row_bytes <= target.l2_bytes // 2 else rows + columns
        )
        if panel_bytes > target.l2_bytes // 2:
            cut = batch + columns + rows
        else:
            cut = batch + rows + columns
    else:
        cut = order
        if not reductions and sum(extent > 1 for extent in tile.extents) > len(tile.lanes):
            for loop in (loop for loop in order if tile.extents[loop] > 1):
                chunks[loop] = min(sizes[loop], max(1, _TRANSPOSE_BLOCK // tile.extents[loop]) * tile.extents[loop])
    epilogue = (
        sum(nest.cost for nest in stage.nests[1:]) * written.footprint(sizes) / tile.width / 2 if reductions else 0
    )
    cycles = max(tile.cycles + epilogue, _bytes(stage.reads + [written], sizes) / _BYTES_PER_CYCLE)
    if not alone:
        return stage, Schedule(sizes, tile, tuple(order), tuple(reductions), sizes, (), False, cycles)
    wanted = task_count(cycles)
    for loop in cut:
        others = math.prod(-(-sizes[each] // chunks[each]) for each in cut if each != loop)
        chunks[loop] = min(chunks[loop], _even_chunk(sizes[loop], tile.extents[loop], -(-wanted // others)))
        if 3 * others * -(-sizes[loop] // chunks[loop]) >= wanted:
            break
    split = [loop for loop in split if chunks[loop] < sizes[loop]]
    threaded = wanted > 1 and bool(split)
    return stage, Schedule(
        sizes, tile, tuple(order), tuple(reductions), tuple(chunks), tuple(split), threaded, cycles, tuple(streamed)
    )
