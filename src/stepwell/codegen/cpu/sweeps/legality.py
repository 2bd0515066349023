"""The rules that the schedule of a sweep's loops must keep to. One that is edited by hand may not."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell.codegen.cpu.sweeps.kernel import Kernel
from stepwell.codegen.cpu.sweeps.lanes import is_vectorizable
from stepwell.codegen.cpu.sweeps.matrices import word_product
from stepwell.dialects.matrix import SIDE
from stepwell.dialects.schedule import Loops
from stepwell.nests.reductions import is_associative
from stepwell.nests.sweep import Sweep
from stepwell.sizes import is_symbolic, surely

_LARGEST_TILE = 1 << 16


def may_shift(sweep: Sweep, loop: int, extent: int) -> bool:
    """Whether a tile may start anywhere along a loop, and compute again what its neighbour did."""
    has_panels = any(
        jump.loop == loop and (access.strides[loop] == 1 or jump.period % extent == 0 or extent % jump.period == 0)
        for access in sweep.accesses
        for jump in access.jumps
    )
    stores = any(op.name == "memref.store" for op in sweep.main.ops)
    is_long = not is_symbolic(sweep.sizes[loop]) and sweep.sizes[loop] > extent
    return is_long and not (has_panels or stores or sweep.is_in_place)


def may_roll(sweep: Sweep, loop: int, lanes: Sequence[int]) -> bool:
    """Whether the epilogue can take one row of a register tile at a time."""
    is_row = loop in sweep.main.parallel and loop not in lanes and len(sweep.main.outputs) == 1
    return is_row and bool(sweep.main.reductions)


def merged(kernel: Kernel, sweep: Sweep, schedule: Loops) -> Sweep:
    """The sweep with the loops that the schedule speaks of."""
    for pair in schedule.merge:
        is_pair = len(pair) == 2 and max(pair) < len(sweep.sizes)
        kernel.require(is_pair and sweep.may_merge(*pair), f"the loops {list(pair)} cannot be merged")
        sweep = sweep.merged(*pair)
    kernel.require(sweep.likely().sizes == schedule.sizes, f"the sizes of a sweep are {list(sweep.likely().sizes)}")
    return sweep


def _check_matrices(kernel: Kernel, sweep: Sweep, schedule: Loops) -> None:
    require, main, tile, row, depth = kernel.require, sweep.main, schedule.tile, schedule.rolled, schedule.order[-1]
    product = word_product(main, schedule.lanes[0]) if len(schedule.lanes) == 1 else None
    require(product and row is not None, "'matrix_rows' is for a product of words, and needs 'lanes' and 'rolled'")
    assert product is not None and row is not None
    columns = schedule.lanes[0]
    require(product.is_row(row), "the rows of a matrix must be evenly spaced")
    require(product.is_depth(depth) and product.rhs.strides[columns] == 1, "each row of a matrix must be contiguous")
    require(max(schedule.matrix_rows, tile[depth]) <= SIDE, f"a matrix is {SIDE} by {SIDE} at most")
    require(tile[row] <= 2 * schedule.matrix_rows, "a tile may be two matrices high along 'rolled'")
    require(not any(is_symbolic(sweep.sizes[x]) for x in (columns, *main.reductions)), "only rows may be symbolic")
    is_stepped = sweep.sizes[depth] % tile[depth] == 0 and all(tile[x] == 1 for x in main.reductions if x != depth)
    require(is_stepped and not schedule.sum_block, "matrices take a sum in whole tiles of its last loop alone")
    others = [x for x in main.parallel if x != columns and tile[x] > 1]
    require(not any(map(product.rhs.depends_on, others)), "all the rows of a tile must meet the same columns")


def check(kernel: Kernel, sweep: Sweep, schedule: Loops) -> None:
    require, main, tile, lanes = kernel.require, sweep.main, schedule.tile, schedule.lanes
    loops, parallel = list(range(len(sweep.sizes))), set(main.parallel)
    require(len(tile) == len(loops) and 0 not in tile, "'tile' must have a positive size for each loop")
    require(math.prod(tile) <= _LARGEST_TILE, f"a tile may have {_LARGEST_TILE} points at most")
    require(sorted(schedule.order) == loops, "'order' must name each loop once")
    require(set(schedule.order[: len(parallel)]) == parallel, "'order' must end with the reductions")
    split, block = schedule.split, schedule.block
    require(len(parallel.intersection(split)) == len(split), "'split' must name parallel loops, once each")
    require(len(block) == len(split) and 0 not in block, "'block' must have a positive size for each split loop")
    is_cut_well = len(schedule.parts) <= len(parallel) * schedule.threaded and 0 not in schedule.parts
    require(is_cut_well, "'parts' is for a threaded sweep, and has positive numbers for its first parallel loops")
    require(all(x in parallel and may_shift(sweep, x, tile[x]) for x in schedule.shift), "a loop cannot be shifted")
    require(max(schedule.prefetch, default=0) <= len(sweep.reads), "'prefetch' names an array that it does not have")
    require(schedule.rolled is None or may_roll(sweep, schedule.rolled, lanes), "the epilogue cannot be rolled")
    require(schedule.sum_block != 1, "'sum_block' cannot be 1")
    if not is_associative(main):
        is_in_order = list(schedule.order[len(parallel) :]) == main.reductions and parallel.issuperset(lanes)
        is_in_order &= all(
            tile[loop] == 1
            for loop in main.reductions
            if any(not surely(tile[inner], main.sizes[inner]) for inner in main.reductions if inner > loop)
        )
        require(is_in_order and not schedule.sum_block, "this reduction must run in order")
    if schedule.matrix_rows:
        require(main.reductions and set(lanes) <= set(loops), "'matrix_rows' is for a product")
        _check_matrices(kernel, sweep, schedule)
    if not lanes:
        return
    require(all(map(is_vectorizable, sweep.nests)), "this body cannot be vectorised")
    require(len(lanes) == len(set(lanes) & set(loops)) <= 2, "'lanes' must name one or two loops")
    require(0 < schedule.width <= tile[lanes[0]], "'width' must be positive, and fit in the tile")
    is_whole = all(tile[x] == sweep.sizes[x] and parallel.issuperset(lanes) for x in lanes[1:])
    require(is_whole, "two loops along the lanes must be parallel, and the tile must hold all of the second")
    is_aligned = tile[lanes[0]] % schedule.width == 0 or surely(tile[lanes[0]], sweep.sizes[lanes[0]])
    for loop, period, _ in (jump for access in sweep.accesses for jump in access.jumps if jump.loop in lanes):
        fits = loop == lanes[0] and period % schedule.width == 0 and is_aligned and loop not in schedule.shift
        require(fits, f"no vector may straddle two panels, which are {period} wide")
