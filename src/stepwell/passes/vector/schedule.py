"""Chooses how a stage runs: its tile, the order of its loops, its cache blocks and its split among threads."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from stepwell.passes.kernels.stages import Stage
from stepwell.passes.linalg.access import Access, Jump
from stepwell.passes.linalg.nest import op_cost
from stepwell.passes.linalg.registers import Tile, choose_tile, combiner, reduction_order
from stepwell.target import Target

_THREADED_CYCLES = 12_000
"""Below this, handing work to another core costs about what it saves."""
_TASK_CYCLES = 5_000
_MOST_TASKS = 64
_BYTES_PER_CYCLE = 16
_TRANSPOSE_BLOCK = 64
_UNROLLED_OPS = 160
_SMALL_WORK = 1 << 16
_PREFETCH_BYTES = 2048
_SHORT_STEPS = 128
"""With a reduction this short, writing the result in order matters more than reusing a panel."""
_ROW_BLOCK = 0.4
"""The part of L2 that a block of rows takes."""


class Prefetch(NamedTuple):
    access: Access
    is_near: bool
    """Whether it is wanted in L1, for every vector of the tile; or else in L2, once for the tile."""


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
    prefetches: tuple[Prefetch, ...]
    """What each step of the reduction asks the memory system for."""
    awaited: tuple[Prefetch, ...]
    """What a tile asks for as it starts, to have it when the reduction is done."""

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
        return access._replace(jumps=access.jumps + ((Jump(inner, period, amount),) if amount else ())).over(kept)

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
    is_small = stage.main.points * max(1, stage.main.cost) < _SMALL_WORK
    work = -(-math.prod(extents) // tile.width) * max(1, stage.main.cost)
    for loop in reversed(reductions if tile.lanes else ()):
        size = stage.sizes[loop]
        if loop in tile.lanes:
            break
        is_shift = any(access.source is None and access.strides[loop] for access in stage.main.inputs.values())
        if size <= 8 and work * size <= _UNROLLED_OPS * (8 if is_shift else 1):
            extents[loop], work = size, work * size
            continue
        extents[loop] = next((n for n in (4, 2) if size % n == 0 and work * n <= (8 if is_small else 48)), 1)
        break
    return replace(tile, extents=tuple(extents))


def has_function(stage: Stage) -> bool:
    return any(op.name.startswith("math.") and op_cost(op) > 8 for nest in stage.nests for op in nest.ops)


def _interleaved(stage: Stage, tile: Tile) -> Tile:
    """Run a body with a transcendental function on vectors of several registers.

    Its steps then alternate between independent chains, which keeps the processor busier than one after another does.
    """
    cost, loop = sum(nest.cost for nest in stage.nests), tile.lanes[0] if tile.lanes else 0
    if len(tile.lanes) != 1 or math.prod(tile.extents) > tile.extents[loop] or tile.width.bit_count() > 1:
        return tile
    if any(access.strides[loop] not in (0, 1) or access.jumps for access in stage.accesses):
        return tile
    width = tile.width * (2 if cost > 50 else 8 if cost <= 24 and stage.sizes[loop] >= 32 * tile.width else 4)
    if not has_function(stage) or stage.sizes[loop] < width:
        return tile
    return replace(tile, width=width, extents=tuple(width if each == loop else 1 for each in range(len(stage.sizes))))


def _bytes(accesses: list[Access], sizes: list[int] | tuple[int, ...]) -> int:
    return sum(access.footprint(sizes) * access.source.type.item_bytes for access in accesses if access.source)


def _even_chunk(size: int, extent: int, count: int) -> int:
    """The whole number of tiles that cuts a loop into at most `count` nearly equal parts."""
    tiles = -(-size // extent)
    return min(size, -(-tiles // max(1, min(count, tiles))) * extent)


@dataclass
class _Blocking:
    """How the parallel loops are arranged, before the number of tasks is known."""

    order: list[int]
    split: list[int]
    cut: list[int]
    """The order in which loops are cut to make more tasks."""
    chunks: list[int]


def _plain_blocking(stage: Stage, tile: Tile) -> _Blocking:
    """Follow the result. A transpose goes block by block, so that neither side is walked a line at a time."""
    order = sorted(stage.main.parallel, key=lambda loop: -stage.writes[-1].strides[loop])
    if stage.main.reductions and tile.lanes and tile.lanes[0] in order:
        order.sort(key=lambda loop: loop == tile.lanes[0])
    chunks = list(stage.sizes)
    if not stage.main.reductions and sum(extent > 1 for extent in tile.extents) > len(tile.lanes):
        for loop in (loop for loop in order if tile.extents[loop] > 1):
            chunks[loop] = min(chunks[loop], max(1, _TRANSPOSE_BLOCK // tile.extents[loop]) * tile.extents[loop])
    return _Blocking(order, order, order, chunks)


def _contraction_blocking(stage: Stage, tile: Tile, rows: list[int], target: Target) -> _Blocking:
    """A block of rows stays in L2 while each panel passes over it, or else all the panels stay in L1."""
    main, sizes, written = stage.main, stage.sizes, stage.writes[-1]
    row_reads = [access for access in main.reads if any(map(access.depends_on, rows))]
    others = sorted((loop for loop in main.parallel if loop not in rows), key=lambda loop: -written.strides[loop])
    batch = [loop for loop in others if any(access.depends_on(loop) for access in row_reads)]
    columns = [loop for loop in others if loop not in batch]
    if not columns:  # Depthwise: nothing is reused enough to matter more than the order of the result.
        return _plain_blocking(stage, tile)
    one = [1 if loop in batch else size for loop, size in enumerate(sizes)]
    row_bytes, chunks = _bytes(row_reads, one), list(sizes)
    panel_bytes = _bytes([access for access in main.reads if access not in row_reads], one)
    steps = math.prod(sizes[loop] for loop in main.reductions)
    if panel_bytes <= target.l1_bytes // 2 or (panel_bytes <= target.l2_bytes // 2 and steps <= _SHORT_STEPS):
        order = batch + rows + columns
        return _Blocking(order, order, order, chunks)
    is_cached = panel_bytes <= target.l2_bytes // 2
    blocks = -(-(row_bytes + (_bytes([written], one) if is_cached else 0)) // int(target.l2_bytes * _ROW_BLOCK))
    for loop in rows:
        chunks[loop] = _even_chunk(sizes[loop], tile.extents[loop], blocks)
        blocks = -(-blocks // -(-sizes[loop] // chunks[loop]))
    by_columns, by_rows = batch + columns + rows, batch + rows + columns
    if is_cached:
        return _Blocking(by_columns, by_rows, by_rows, chunks)
    return _Blocking(by_columns, by_columns if chunks == list(sizes) else by_rows, by_columns, chunks)


def _prefetches(
    stage: Stage, tile: Tile, inner: int, rows: list[int], chunks: list[int], target: Target
) -> list[Prefetch]:
    """Panels of weights come from main memory, and the hardware alone does not ask for them early enough."""
    main, found = stage.main, []
    tiles = {loop: -(-chunks[loop] // tile.extents[loop]) for loop in rows}
    for access in main.reads:
        is_panels = [jump.loop for jump in access.jumps] == list(tile.lanes) and access.strides[inner] > 0
        if not is_panels or access.source is None or access.source.type.nbytes < target.l1_bytes:
            continue
        if math.prod(tiles.values()) == 1:
            found.append(Prefetch(access.moved(_PREFETCH_BYTES // access.source.type.item_bytes), is_near=True))
            continue
        # While this panel is used again and again, each tile of rows fetches its share of the next.
        loop, period, amount = access.jumps[0]
        length, parts = (
            period + amount,
            math.gcd(access.strides[inner], 1 << math.prod(tiles.values()).bit_length() - 1),
        )
        strides = [each // parts if at in main.reductions else each for at, each in enumerate(access.strides)]
        jumps, share = list(access.jumps), length // parts
        for row in reversed(rows):
            strides[row] = share // tile.extents[row]
            jumps += [Jump(row, chunks[row], -strides[row] * chunks[row])] if chunks[row] < stage.sizes[row] else []
            share *= tiles[row]
        following = access.moved(length * -(-tile.extents[loop] // period))
        found.append(Prefetch(following._replace(strides=tuple(strides), jumps=tuple(jumps)), is_near=False))
    return found


def schedule(stage: Stage, target: Target, alone: bool) -> tuple[Stage, Schedule]:
    """The stage with its loops simplified, and its schedule. Only a stage that is `alone` in its kernel has tasks."""
    stage, tile = _tiled(stage, target)
    sizes, written = stage.sizes, stage.writes[-1]
    reductions = reduction_order(stage.main, tile.lanes[0] if tile.lanes else None)
    tile = _unrolled(stage, tile, reductions) if reductions else _interleaved(stage, tile)
    rows = _row_loops(stage, tile)
    blocking = _contraction_blocking(stage, tile, rows, target) if rows else _plain_blocking(stage, tile)
    cycles = tile.cycles
    if reductions:
        cycles += sum(nest.cost for nest in stage.nests[1:]) * written.footprint(sizes) / tile.width / 2
    cycles = max(cycles, _bytes([*stage.reads, written], sizes) / _BYTES_PER_CYCLE)
    wanted, chunks = task_count(cycles) if alone else 1, blocking.chunks if alone else list(sizes)
    for loop in blocking.cut:
        others = math.prod(-(-sizes[each] // chunks[each]) for each in blocking.cut if each != loop)
        chunks[loop] = min(chunks[loop], _even_chunk(sizes[loop], tile.extents[loop], -(-wanted // others)))
        if 3 * others * -(-sizes[loop] // chunks[loop]) >= max(wanted, 6):
            break
    split = tuple(loop for loop in blocking.split if chunks[loop] < sizes[loop])
    looped = [loop for loop in reductions if tile.extents[loop] < sizes[loop]] or reductions
    prefetches = (
        _prefetches(stage, tile, looped[-1], rows, chunks, target) if reductions and tile.lanes and alone else []
    )
    is_short = math.prod(sizes[loop] for loop in reductions) <= _SHORT_STEPS
    finishing = [written, *(access for nest in stage.nests[1:] for access in nest.reads if access in stage.reads)]
    awaited = tuple(
        Prefetch(access, is_near=True)
        for access in (finishing if is_short and rows and alone and tile.lanes[0] not in reductions else ())
        if access.strides[tile.lanes[0]] == 1 and _bytes([access], sizes) > target.l2_bytes // 4
    )
    threaded = wanted > 1 and bool(split)
    order = tuple(blocking.order)
    return stage, Schedule(
        sizes, tile, order, tuple(reductions), tuple(chunks), split, threaded, tuple(prefetches), awaited
    )
