"""Chooses which operands of a contraction are packed into panels, or widened, before it runs."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from stepwell import abi
from stepwell.codegen.cpu.choose.costs import Packable, Tile, is_scattered, is_transposed_row
from stepwell.codegen.cpu.choose.reduction_tile import choose_tile
from stepwell.codegen.cpu.sweeps.dequantize import decoded_operand
from stepwell.codegen.cpu.sweeps.kernel import Kernel
from stepwell.codegen.cpu.sweeps.panels import array_inputs, in_step, pack, widen, widening_cast
from stepwell.dialects.schedule import Panels, Widening
from stepwell.ir import Value
from stepwell.nests.nest import Nest
from stepwell.nests.sweep import Sweep
from stepwell.sizes import likely
from stepwell.target import Target

_DECODED_ROWS = 20
"""From this many rows on, storing a dequantized panel is cheaper than computing it again for each tile of them."""
_MOST_PADDING = 1 / 8
"""The most that filling an operand's last panel may add to its size. Otherwise panels are one vector wide."""
_WIDENED_PANELS = 4
"""How many panels must meet a narrow operand for its conversion to be worth a pass of its own."""


def has_many_rows(nest: Nest, loop: int) -> bool:
    return likely(math.prod(nest.sizes[row] for row in nest.parallel if row != loop)) >= _DECODED_ROWS


def _worth_widening(nest: Nest, tile: Tile, packable: Packable) -> list[int]:
    """The narrow inputs that are read a scalar at a time, and are most of an array that is not constant."""
    loop = tile.lanes[0]
    if loop not in nest.parallel or nest.sizes[loop] < _WIDENED_PANELS * tile.extents[loop]:
        return []
    return [
        number
        for number, (value, access) in enumerate(zip(array_inputs(nest), nest.reads, strict=True))
        if access.source and packable.get(access.source) is False and not access.depends_on(loop)
        if widening_cast(nest, value) and likely(access.source.type.size) <= 2 * access.footprint(nest.sizes)
    ]


def _panel_width(nest: Nest, tile: Tile, target: Target, is_large_weight: bool) -> int:
    """How many columns a panel has.

    For a large weight this does not depend on the number of rows, so builds for different rows can share one copy.
    """
    loop = tile.lanes[0]
    if loop not in nest.parallel:
        return 0
    if tile.matrices:
        return tile.extents[loop]
    if is_large_weight and not decoded_operand(nest, loop):
        widths = (tile.width * vectors for vectors in (target.registers // 8, 2))
        return next((x for x in widths if -nest.sizes[loop] % x <= _MOST_PADDING * nest.sizes[loop]), tile.width)
    if has_many_rows(nest, loop) and decoded_operand(nest, loop):
        return min(nest.sizes[loop], tile.width * target.registers // 8)
    if math.prod(tile.extents) == tile.extents[loop] and tile.extents[loop] % (2 * tile.width) == 0:
        return 2 * tile.width  # With one row, several streams keep more of the memory system busy.
    padding = -nest.sizes[loop] % tile.extents[loop]
    return tile.width if padding > _MOST_PADDING * nest.sizes[loop] else tile.extents[loop]


def choose_packing(
    kernel: Kernel, number: int, shared: Collection[int], target: Target
) -> tuple[list[Widening], list[Panels]]:
    """The choices for one sweep, which is left reading the new arrays. No panel lies along a loop in `shared`."""
    nest, packable = kernel.sweeps[number].main, kernel.packable()
    if not nest.reductions or len(nest.reads) < 2 or nest.has_jumps:
        return [], []
    real, nest = nest, Sweep([nest]).likely().main
    tile = choose_tile([nest], target, packable)
    if len(tile.lanes) != 1:
        return [], []
    widenings, panels = [Widening(number, each) for each in _worth_widening(nest, tile, packable)], list[Panels]()
    if widenings:
        packable |= {widen(kernel, each).array: False for each in widenings}
        nest = Sweep([real]).likely().main
        tile = choose_tile([nest], target, packable)

    def choose(values: Sequence[Value], loop: int, width: int) -> None:
        if loop not in shared:
            panels.append(Panels(number, tuple(map(array_inputs(nest).index, values)), loop, int(width)))
            pack(kernel, panels[-1])

    for values in in_step(real, tile.repack):
        access = nest.inputs[values[0]]
        names = {op.name for op in nest.ops}  # The scales of an integer product must follow its own panels.
        is_float = (values[0].type.is_float and "stepwell.dot" not in names) or "stepwell.dot_bf16" in names
        is_weight = bool(access.source and packable[access.source]) and is_float
        is_large = access.footprint(nest.sizes) * values[0].type.item_bytes >= abi.LINKED_BYTES
        choose(values, tile.lanes[0], _panel_width(nest, tile, target, is_weight and is_large))
    for value in array_inputs(nest):  # An operand that is read a scalar at a time, and is stored transposed.
        for row in nest.parallel:
            access = real.inputs[value].likely()
            is_transposed = tile.extents[row] > 1 and is_transposed_row(nest, access, tile.lanes[0], row)
            if access.source in packable and is_transposed and is_scattered(nest, access, nest.reductions[0], target):
                choose([value], row, tile.extents[row])
    return widenings, panels
