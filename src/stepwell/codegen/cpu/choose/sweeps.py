"""Chooses how a sweep runs: its tile, the order of its loops, its cache blocks and its split among threads."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

from stepwell.codegen.cpu.choose.blocking import contraction_blocking, plain_blocking, task_count, touched_bytes
from stepwell.codegen.cpu.choose.costs import Tile
from stepwell.codegen.cpu.choose.reduction_tile import choose_tile
from stepwell.codegen.cpu.emit import prefetch
from stepwell.codegen.cpu.emit.prefetch import Prefetch
from stepwell.nests.access import Access, Jump
from stepwell.nests.nest import op_cost
from stepwell.nests.reductions import combiner, reduction_order
from stepwell.nests.sweep import Sweep
from stepwell.sizes import ceil_div
from stepwell.target import Target

_BYTES_PER_CYCLE = 16
"""What a core moves to and from the outer caches."""
_JUMP_STEPS = 6
"""Finding a tile's rows across a jump takes about as long as this many steps of its reduction."""
_SHORT_LOOP = 8
_UNROLLED_OPS, _UNROLLED_SHIFT_OPS = 160, 1280
"""The largest body made by unrolling a short loop whole. It pays more when that makes shifts constant."""
_STEP_OPS, _SMALL_STEP_OPS = 48, 8
"""The largest body made by unrolling a long loop; the second is for a nest with less than _SMALL_WORK."""
_SMALL_WORK = 1 << 16
_FUNCTION_COST = 8
"""A maths op that costs more than this is a polynomial, and so a long chain."""
_ONE_FUNCTION, _MANY_FUNCTIONS = 24, 50
"""Costs of bodies. The larger a body, the fewer copies of it fit in the registers."""


@dataclass(frozen=True)
class Schedule:
    sizes: tuple[int, ...]
    tile: Tile
    order: tuple[int, ...]
    """The parallel loops within a task, outermost first."""
    reductions: tuple[int, ...]
    chunks: tuple[int, ...]
    """How many iterations of each loop one task does. A task is also the block that stays in the cache."""
    split: tuple[int, ...] = ()
    """The loops that are cut into tasks, slowest first. Threads take runs of consecutive tasks."""
    threaded: bool = False
    prefetches: tuple[Prefetch, ...] = ()
    """What each step of the reduction asks the memory system for."""
    awaited: tuple[Prefetch, ...] = ()
    """What a tile asks for as it starts, to have it when its reduction is done, or for a later sweep."""

    @property
    def tasks(self) -> int:
        return math.prod(ceil_div(self.sizes[loop], self.chunks[loop]) for loop in self.split)

    def __str__(self) -> str:
        def listed(values: tuple[int, ...]) -> str:
            return "x".join(str(values[loop]) for loop in self.order + self.reductions) or "1"

        parts = [f"loops {listed(self.sizes)}", f"tile {listed(self.tile.extents)}"]
        lanes = self.tile.width * math.prod(self.sizes[loop] for loop in self.tile.lanes[1:])
        parts.append(f"{lanes} lanes" if self.tile.lanes else "scalar")
        if self.split:
            parts.append(f"{self.tasks} {'tasks' if self.threaded else 'blocks'} of {listed(self.chunks)}")
        return ", ".join(parts)


def _merge(sweep: Sweep, outer: int, inner: int) -> Sweep:
    """Run two loops as one. An array that does not continue from one row to the next gets a jump."""
    period = sweep.sizes[inner]
    kept = [loop for loop in range(len(sweep.sizes)) if loop != outer]

    def merged(access: Access) -> Access:
        amount = access.strides[outer] - period * access.strides[inner]
        return access._replace(jumps=access.jumps + ((Jump(inner, period, amount),) if amount else ())).over(kept)

    return sweep.remapped([sweep.sizes[loop] * (sweep.sizes[outer] if loop == inner else 1) for loop in kept], merged)


def _coalesce(sweep: Sweep) -> Sweep:
    """Merge the loops that every array walks as one."""
    is_ordered = not all(combiner(sweep.main, output) for output in sweep.main.outputs)
    while True:
        accesses, reductions = [*sweep.accesses, *sweep.ahead], sweep.main.reductions
        jumping = {jump.loop for access in accesses for jump in access.jumps}
        for outer, inner in itertools.permutations(set(range(len(sweep.sizes))) - jumping, 2):
            if is_ordered and inner in reductions and [x for x in reductions if x > outer][:1] != [inner]:
                continue
            if all(access.strides[outer] == access.strides[inner] * sweep.sizes[inner] for access in accesses):
                sweep = _merge(sweep, outer, inner)
                break
        else:
            return sweep


def _row_loops(sweep: Sweep, tile: Tile) -> list[int]:
    """The parallel loops along which a contraction's vector operands are used again, outermost first."""
    main = sweep.main
    if not tile.lanes or not main.is_contraction:
        return []
    reads = [access for access in main.reads if any(map(access.depends_on, main.reductions))]
    if tile.lanes[0] in main.reductions:
        reads = [max(reads, key=lambda access: access.footprint(main.sizes))]
    else:
        reads = [access for access in reads if access.depends_on(tile.lanes[0])]
    rows = [loop for loop in main.parallel if not any(access.depends_on(loop) for access in reads)]
    return sorted(rows, key=lambda loop: -main.outputs[0].access.strides[loop])


def _tiled(sweep: Sweep, target: Target) -> tuple[Sweep, Tile]:
    """An image's rows and columns run as one loop when that wastes less of the tile."""
    sweep = _coalesce(sweep)
    tile = choose_tile(sweep.nests, target)
    rows = _row_loops(sweep, tile)[-2:]
    if len(rows) == 2 and not any(jump.loop in rows for access in sweep.accesses for jump in access.jumps):
        merged = _merge(sweep, *rows)
        other = choose_tile(merged.nests, target)
        steps = math.prod(sweep.sizes[loop] for loop in sweep.main.reductions)
        if other.cycles * (1 + _JUMP_STEPS / steps) < tile.cycles:
            return merged, other
    return sweep, tile


def _steps_until_reread(sweep: Sweep, tile: Tile, loop: int) -> int:
    """After how many steps of a loop it reads scalars that another row of the tile has read, as a window does.

    Unrolled further, each would be loaded once and kept, and the accumulators leave no registers for that.
    """
    scalars = [x for x in sweep.main.reads if x.strides[loop] and not x.depends_on(tile.lanes[0])]
    rows = [row for row in sweep.main.parallel if tile.extents[row] > 1]
    distances = (abs(x.strides[row] / x.strides[loop]) for x in scalars for row in rows)
    return min((int(steps) for steps in distances if steps and steps.is_integer()), default=sweep.sizes[loop])


def _unrolled(sweep: Sweep, tile: Tile, reductions: list[int]) -> Tile:
    """Unroll short reduction loops whole, and a long one a little if the tile alone is too little work."""
    extents = list(tile.extents)
    is_small = sweep.main.points * max(1, sweep.main.cost) < _SMALL_WORK
    work = ceil_div(math.prod(extents), tile.width) * max(1, sweep.main.cost)
    for loop in reversed(reductions if tile.lanes else ()):
        if loop in tile.lanes:
            break
        size, most_steps = sweep.sizes[loop], _steps_until_reread(sweep, tile, loop)
        is_shift = any(access.source is None and access.strides[loop] for access in sweep.main.inputs.values())
        if size <= min(_SHORT_LOOP, most_steps) and work * size <= (_UNROLLED_SHIFT_OPS if is_shift else _UNROLLED_OPS):
            extents[loop], work = size, work * size
            continue
        most_steps = min(most_steps, (_SMALL_STEP_OPS if is_small else _STEP_OPS) // work)
        extents[loop] = next((n for n in (4, 2) if size % n == 0 and n <= most_steps), 1)
        break
    return replace(tile, extents=tuple(extents))


def has_function(sweep: Sweep) -> bool:
    return any(op.name.startswith("math.") and op_cost(op) > _FUNCTION_COST for nest in sweep.nests for op in nest.ops)


def _interleaved(sweep: Sweep, tile: Tile) -> Tile:
    """Run a body with a transcendental function on vectors of several registers.

    Its steps then alternate between independent chains, which keeps the processor busier than one after another does.
    """
    cost, loop = sum(nest.cost for nest in sweep.nests), tile.lanes[0] if tile.lanes else 0
    if len(tile.lanes) != 1 or math.prod(tile.extents) > tile.extents[loop] or tile.width.bit_count() > 1:
        return tile
    if any(access.strides[loop] not in (0, 1) or access.jumps for access in sweep.accesses):
        return tile
    is_long = sweep.sizes[loop] >= 32 * tile.width
    width = tile.width * (2 if cost > _MANY_FUNCTIONS else 8 if cost <= _ONE_FUNCTION and is_long else 4)
    if not has_function(sweep) or sweep.sizes[loop] < width:
        return tile
    return replace(tile, width=width, extents=tuple(width if each == loop else 1 for each in range(len(sweep.sizes))))


def _cycles(sweep: Sweep, tile: Tile) -> float:
    """The arithmetic's time, or the memory's if that is longer."""
    cycles, written = tile.cycles, sweep.writes[-1]
    if sweep.main.reductions:
        cycles += sum(nest.cost for nest in sweep.nests[1:]) * written.footprint(sweep.sizes) / tile.width / 2
    return max(cycles, touched_bytes([*sweep.reads, written], sweep.sizes) / _BYTES_PER_CYCLE)


def schedule(sweep: Sweep, target: Target, alone: bool) -> tuple[Sweep, Schedule]:
    """The sweep with its loops simplified, and its schedule. Only a sweep that is `alone` in its kernel has tasks."""
    sweep, tile = _tiled(sweep, target)
    sizes, reductions = sweep.sizes, reduction_order(sweep.main, tile.lanes[0] if tile.lanes else None)
    tile = _unrolled(sweep, tile, reductions) if reductions else _interleaved(sweep, tile)
    rows = _row_loops(sweep, tile)
    blocking = contraction_blocking(sweep, tile, rows, target) if rows else plain_blocking(sweep, tile)
    whole = Schedule(sizes, tile, tuple(blocking.order), tuple(reductions), chunks=sizes)
    if not alone:
        return sweep, replace(whole, awaited=prefetch.for_another_sweep(sweep, tile))
    tasks = task_count(_cycles(sweep, tile))
    blocking.cut_into(tasks, sizes, tile)
    chunks = tuple(blocking.chunks)
    split = tuple(loop for loop in blocking.split if chunks[loop] < sizes[loop])
    chosen = replace(whole, chunks=chunks, split=split, threaded=tasks > 1 and bool(split))
    if not reductions or not tile.lanes:
        return sweep, chosen
    looped = [loop for loop in reductions if tile.extents[loop] < sizes[loop]] or reductions
    return sweep, replace(
        chosen,
        prefetches=prefetch.for_each_step(sweep, tile, looped[-1], rows, chunks, target),
        awaited=prefetch.for_each_tile(sweep, tile, target) if rows else (),
    )
