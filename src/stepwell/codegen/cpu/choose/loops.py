"""Chooses how a sweep runs: its tile, the order of its loops, its cache blocks and its split among threads."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

from stepwell.codegen.cpu.choose.blocking import (
    SHORT_STEPS,
    THREADED_CYCLES,
    contraction_blocking,
    plain_blocking,
    task_count,
    touched_bytes,
)
from stepwell.codegen.cpu.choose.costs import Tile
from stepwell.codegen.cpu.choose.flat_tile import flat_tile
from stepwell.codegen.cpu.choose.reduction_tile import choose_tile
from stepwell.codegen.cpu.sweeps.extremes import float_extreme, on_bits
from stepwell.codegen.cpu.sweeps.kernel import Kernel
from stepwell.codegen.cpu.sweeps.legality import may_roll, may_shift
from stepwell.dialects.schedule import Loops
from stepwell.ir import Context, reason_of
from stepwell.nests.access import Access
from stepwell.nests.nest import op_cost
from stepwell.nests.reductions import is_associative, reduction_order
from stepwell.nests.sweep import Sweep
from stepwell.sizes import ceil_div, greatest, is_symbolic, likely, round_up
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
"""A maths op that costs more than this is a polynomial: a long chain of dependent instructions."""
_ONE_FUNCTION, _MANY_FUNCTIONS = 24, 50
"""The cost of a body with one transcendental function, and with several. Fewer copies of a large one fit."""
_RAGGED_ROWS = 1.15
"""How much slower tiles are, on average, when rows have an unknown length and so may end in a partial tile."""
_SHORT_EPILOGUE, _LONG_EPILOGUE = 2, 20
_STEPS_TO_ROLL = 512
"""After this many steps, storing each accumulator and loading it again adds under 1%."""
_MANY_LANES = 8
_LONG_EXTREME = 256
"""Fewer steps would not repay finishing three integer accumulators in place of one float."""
_SHIFT_WASTE = 1 / 80
"""The share of a loop's work that may be done twice to spare the code for its remainder."""
_LONG_SUM, _LONG_PRODUCT = (128, 64), (4096, 512)
"""A sum of more steps than the first number is taken in blocks of the second. A product's accumulators fill the
registers, so its totals live on the stack, and its blocks are longer."""


Merges = tuple[tuple[int, ...], ...]


def _coalesce(sweep: Sweep) -> tuple[Sweep, Merges]:
    """Merge the loops that every array walks as one."""
    accesses = [*sweep.accesses, *sweep.ahead]
    for outer, inner in itertools.permutations(range(len(sweep.sizes)), 2):
        is_dense = all(access.strides[outer] == access.strides[inner] * sweep.sizes[inner] for access in accesses)
        if is_dense and sweep.may_merge(outer, inner):
            sweep, later = _coalesce(sweep.merged(outer, inner))
            return sweep, ((outer, inner), *later)
    return sweep, ()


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


def _tiled(sweep: Sweep, target: Target) -> tuple[Sweep, Merges, Tile]:
    """An image's rows and columns run as one loop when that wastes less of the tile, as it may if they are symbolic."""
    typical = sweep.likely()
    tile = choose_tile(typical.nests, target)
    rows = _row_loops(typical, tile)[-2:]
    if len(rows) == 2 and sweep.may_merge(*rows):
        merged = sweep.merged(*rows)
        other = choose_tile(merged.likely().nests, target)
        steps = math.prod(typical.sizes[loop] for loop in sweep.main.reductions)
        is_unknown = is_symbolic(sweep.sizes[rows[1]]) and other.lanes != (rows[1] - (rows[0] < rows[1]),)
        if other.cycles * (1 + _JUMP_STEPS / steps) < tile.cycles * (_RAGGED_ROWS if is_unknown else 1):
            return merged, (tuple(rows),), other
    return sweep, (), tile


def _for_any_size(sweep: Sweep, tile: Tile) -> Tile:
    """A symbolic loop cannot be unrolled whole, and each way of unrolling it costs code for a remainder."""
    extents, lanes = list(tile.extents), tile.lanes
    if any(is_symbolic(sweep.sizes[loop]) for loop in lanes[1:]):
        extents[lanes[0]], lanes = 1, lanes[1:]
        return Tile(tuple(extents), lanes, extents[lanes[0]], tile.cycles)
    for loop in sweep.main.reductions:
        extents[loop] = 1 if is_symbolic(sweep.sizes[loop]) and loop not in lanes else extents[loop]
    if lanes and is_symbolic(sweep.sizes[lanes[0]]):
        extents[lanes[0]] = round_up(extents[lanes[0]], tile.width)
    return replace(tile, extents=tuple(extents))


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


def _is_extreme_on_bits(sweep: Sweep, target: Target) -> bool:
    steps = likely(math.prod(sweep.sizes[loop] for loop in sweep.main.reductions))
    return target.architecture == "x86_64" and steps >= _LONG_EXTREME and float_extreme(sweep.main) is not None


def _shifted(sweep: Sweep, tile: Tile) -> tuple[int, ...]:
    """The loops whose remainder is not worth code of its own. Even one row takes about half of a tile's time.

    An elementwise remainder that has as many vectors as a whole tile costs no less than one.
    """
    free = tile.lanes if len(tile.lanes) == 1 and not sweep.main.reductions else ()
    return tuple(
        loop
        for loop in sweep.main.parallel
        if (extent := tile.extents[loop]) > 1
        and (rest := sweep.sizes[loop] % extent)
        and may_shift(sweep, loop, extent)
        if not (loop in tile.lanes and any(nest.has_jumps for nest in sweep.nests))
        if extent - max(rest, extent // 2) <= _SHIFT_WASTE * sweep.sizes[loop]
        or (loop in free and extent - rest < min(tile.width, extent // 2))
    )


def _rolled(sweep: Sweep, tile: Tile) -> int | None:
    """An epilogue on a whole register tile can be most of a kernel's code. As a loop, it costs a trip to the stack.

    That is little beside a transcendental function, beside storing lane by lane, or after a long sum.
    """
    rows = (loop for loop, extent in enumerate(tile.extents) if extent > 1 and may_roll(sweep, loop, tile.lanes))
    if not tile.lanes or (row := next(rows, None)) is None:
        return None
    lanes, cost = tile.lanes[0], sum(nest.cost for nest in sweep.nests[1:])
    if len(tile.lanes) == 1 and lanes in sweep.main.parallel and sweep.main.is_contraction:
        steps = math.prod(likely(sweep.sizes[loop]) for loop in sweep.main.reductions)
        is_scattered = tile.width >= _MANY_LANES and sweep.writes[-1].likely().strides[lanes] > 2
        if is_scattered or (steps >= _STEPS_TO_ROLL and cost >= _SHORT_EPILOGUE and tile.extents[row] > 2):
            return row
    return row if cost > _LONG_EPILOGUE and tile.extents[lanes] > tile.width else None


def _sum_block(sweep: Sweep, tile: Tile) -> int:
    """The error of a float sum grows with the number of steps that add to one accumulator."""
    main = sweep.main
    if not is_associative(main) or not any(output.value.made_by("arith.addf") for output in main.outputs):
        return 0
    steps = math.prod(
        ceil_div(greatest(main.sizes[x]), tile.extents[x] if x in tile.lanes else 1) for x in main.reductions
    )
    longest, block = _LONG_PRODUCT if main.is_contraction else _LONG_SUM
    return block if steps > longest else 0


def _prefetched(sweep: Sweep, tile: Tile, rows: list[int], target: Target) -> tuple[int, ...]:
    """Panels of weights come from main memory, and the hardware alone does not ask for them early enough.

    After a short reduction, the wait for a large result's lines, or an epilogue's, would be much of the time.
    """
    main, lanes = sweep.main, tile.lanes[0]
    is_short = rows and lanes in main.parallel and math.prod(main.sizes[x] for x in main.reductions) <= SHORT_STEPS

    def is_wanted(access: Access) -> bool:
        if access in main.reads:
            is_panels = [jump.loop for jump in access.jumps] == list(tile.lanes)
            return is_panels and access.source is not None and likely(access.source.type.nbytes) >= target.l1_bytes
        is_large = touched_bytes([access], sweep.sizes) > target.l2_bytes // 4
        return bool(is_short) and is_large and access.strides[lanes] == 1

    return tuple(number for number, access in enumerate([*sweep.reads, sweep.writes[-1]]) if is_wanted(access))


def choose_loops(kernel: Kernel, sweep: Sweep, context: Context, alone: bool) -> Loops:
    """Only a sweep that runs `alone`, rather than on a strip or a panel, has tasks of its own."""
    target, sweep = context.target, kernel.on_reals(sweep)
    if is_on_bits := _is_extreme_on_bits(sweep, target):
        sweep = on_bits(sweep, kernel)
    sweep, merges = _coalesce(sweep)
    if (flat := flat_tile(sweep.likely(), target)) is not None:
        context.remark("vectorize_narrow_depthwise", sweep.main.op, reason_of(flat))
    if isinstance(flat, Tile):
        typical, tile, reductions, rows = sweep.likely(), flat, sweep.main.reductions, []
    else:
        sweep, more, tile = _tiled(sweep, target)
        typical, merges = sweep.likely(), merges + more
        reductions = reduction_order(typical.main, tile.lanes[0] if tile.lanes else None)
        if tile.matrices:
            reductions.append(reductions.pop(reductions.index(tile.matrices.depth_loop)))
        else:
            tile = _unrolled(typical, tile, reductions) if reductions else _interleaved(typical, tile)
        rows = _row_loops(typical, tile)
    tile, unknown = _for_any_size(sweep, tile), [loop for loop in sweep.main.parallel if is_symbolic(sweep.sizes[loop])]
    blocking = contraction_blocking(typical, tile, rows, target) if rows else plain_blocking(typical, tile)
    whole = Loops(
        tuple(map(int, typical.sizes)),
        tuple(map(int, tile.extents)),
        (*blocking.order, *reductions),
        merges,
        tile.lanes,
        int(tile.width),
        shift=_shifted(sweep, tile),
        sum_block=_sum_block(sweep, tile),
        rolled=_rolled(sweep, tile),
        on_bits=is_on_bits,
    )
    if tile.matrices:
        whole = replace(whole, shift=(), sum_block=0, rolled=tile.matrices.row_loop, matrix_rows=tile.matrices.rows)
    if not alone:
        return whole
    cycles = _cycles(typical, tile)
    blocking.cut_into(task_count(cycles), typical.sizes, tile)
    split = [loop for loop in blocking.split if blocking.chunks[loop] < typical.sizes[loop]]
    for loop in (loop for loop in unknown if loop not in split and (loop in rows or not split)):
        # It may be far longer than its hint, so it is cut where it would outgrow the cache or be worth another thread.
        blocking.chunks[loop] *= 1 if split else math.ceil(THREADED_CYCLES / max(cycles, 1))
        split.insert(0, loop)
    return replace(
        whole,
        block=tuple(int(blocking.chunks[loop]) for loop in split),
        split=tuple(split),
        threaded=(task_count(cycles) > 1 or bool(unknown)) and bool(split),
        parts=blocking.parts(task_count(cycles, not rows), typical.sizes, tile) if split else (),
        prefetch=_prefetched(typical, tile, rows, target) if reductions and tile.lanes else (),
    )
