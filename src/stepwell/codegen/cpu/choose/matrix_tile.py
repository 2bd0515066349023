"""Tiles on matrix registers. Eight of them hold two by two accumulators, and two of each operand."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stepwell.codegen.cpu.choose.costs import KERNEL_CYCLES, TRANSPOSE_CYCLES, Matrices, Packable, Tile, store_cost
from stepwell.codegen.cpu.sweeps.matrices import WordProduct, word_product
from stepwell.dialects.matrix import SIDE
from stepwell.nests.nest import Nest
from stepwell.sizes import Typical, ceil_div, likely
from stepwell.target import Target

_LOAD_CYCLES = 1.3
"""For one row of a register, from L2. Loads take longer than the products do, which is a cycle for each row of lhs."""
_TILE_CYCLES, _CONFIGURE_CYCLES = 200, 200
"""To wait for a tile's last product and get it to the stack; to give the registers other shapes."""
_LONGEST_SUM = 4096
"""A float sum of more steps is taken in blocks, which matrices do not do."""


def _repacking(product: WordProduct, columns: int, target: Target, packable: Packable) -> tuple[bool, float] | None:
    """Whether rhs is to be stored in panels, and the cycles that takes. None if it cannot be read as matrices."""
    rhs, sizes = product.rhs, product.nest.sizes
    source, count = rhs.source, math.prod(size for size, step in zip(sizes, rhs.strides, strict=True) if step)
    if source is not None and source in packable and not rhs.jumps and count <= likely(source.type.size):
        if rhs.strides[columns] != 1:
            return True, 0 if packable[source] else KERNEL_CYCLES + count * TRANSPOSE_CYCLES
        return packable[source] and likely(source.type.nbytes) > target.l1_bytes, 0
    is_whole = all(jump.period % (2 * SIDE) == 0 for jump in rhs.jumps if jump.loop == columns)
    return (False, 0) if rhs.strides[columns] == 1 and is_whole else None


def _tile(product: WordProduct, last: Nest, columns: int, row: int, depth: int) -> Tile:
    """The rows are shared out evenly. If one register holds them all, the second takes the next of another loop."""
    nest, sizes = product.nest, product.nest.sizes
    extents, is_known = [1] * len(sizes), not isinstance(sizes[row], Typical)
    height = ceil_div(sizes[row], ceil_div(sizes[row], SIDE)) if is_known else SIDE
    extents[row] = min(sizes[row], 2 * height) if is_known else 2 * height
    others = [x for x in nest.parallel if x != row and not product.rhs.depends_on(x)]
    if extents[row] == height and others:
        extents[min(others, key=lambda loop: abs(product.lhs.strides[loop]))] = 2
    lefts, width = ceil_div(math.prod(extents), height), min(SIDE, sizes[columns])
    extents[columns] = min(sizes[columns], 2 * SIDE)
    extents[depth] = max(count for count in range(1, SIDE + 1) if sizes[depth] % count == 0)
    steps = math.prod(sizes[loop] // extents[loop] for loop in nest.reductions)
    rights, writes = ceil_div(extents[columns], width), [output.access for output in last.outputs]
    step = max(lefts * rights * SIDE, _LOAD_CYCLES * (lefts * height + rights * extents[depth]))
    each = _TILE_CYCLES + steps * step + lefts * rights * height * store_cost(writes[0], writes, columns, width)
    across = ceil_div(sizes[columns], extents[columns])
    down = math.prod(ceil_div(sizes[loop], extents[loop]) for loop in nest.parallel if loop != columns)
    cycles = down * (across * each + 2 * _CONFIGURE_CYCLES * bool(sizes[columns] % width))
    is_too_long = steps > _LONGEST_SUM and nest.outputs[0].value.type.is_float
    return Tile(
        tuple(extents),
        (columns,),
        extents[columns],
        math.inf if is_too_long else cycles,
        (),
        Matrices(height, row, depth),
    )


def matrix_tiles(nests: Sequence[Nest], target: Target, packable: Packable) -> Iterator[Tile]:
    """Each way of running a product on matrices. Only its rows may be symbolic."""
    nest = nests[0]
    for columns in nest.parallel:
        product = word_product(nest, columns)
        if product is None or any(isinstance(nest.sizes[x], Typical) for x in (columns, *nest.reductions)):
            continue
        if (repacking := _repacking(product, columns, target, packable)) is None:
            continue
        is_packed, cycles = repacking
        for row, depth in itertools.product(
            filter(product.is_row, nest.parallel), filter(product.is_depth, nest.reductions)
        ):
            tile = _tile(product, nests[-1], columns, row, depth)
            yield replace(tile, cycles=tile.cycles + cycles, repack=product.inputs[1:] if is_packed else ())
