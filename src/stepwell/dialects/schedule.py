"""The attribute `stepwell.schedule`: every choice about how a kernel runs.

It prints as a dictionary of the fields below, less those at their defaults, and may be edited in the text.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from stepwell.ir.definition import AttributeKind
from stepwell.records import from_plain, to_plain
from stepwell.sizes import ceil_div, round_up


@dataclass(frozen=True)
class Loops:
    """How one sweep's loops run. Other fields name a loop by its position in `sizes`."""

    sizes: tuple[int, ...]
    """Of the loops that are left after `merge`. They follow from the ops. For a symbolic size, this is its hint."""
    tile: tuple[int, ...]
    """How many iterations of each loop are unrolled into one step.

    In a reduction this is the register tile. A larger one uses each load more often, until its accumulators spill.
    """
    order: tuple[int, ...]
    """The loops, outermost first. Reductions run inside the others, and in order unless they are associative."""
    merge: tuple[tuple[int, ...], ...] = ()
    """Pairs of an outer and an inner loop that run as one, which wastes less of a tile. Each pair renumbers them."""
    lanes: tuple[int, ...] = ()
    """The loops along a vector: `width` iterations of the first, and all of the second if there is one."""
    width: int = 1
    block: tuple[int, ...] = ()
    """How many iterations of each loop in `split` make a cache block. It is rounded up to whole tiles."""
    split: tuple[int, ...] = ()
    """The parallel loops that are cut into blocks, slowest first."""
    threaded: bool = False
    """Whether each block, or each part of one, is a task for the thread pool."""
    parts: tuple[int, ...] = ()
    """For the first loops of `order`, into how many runs of tiles a block is cut, to make tasks for many cores.

    A thread that takes all the parts of a block goes through it as if it were whole.
    """
    shift: tuple[int, ...] = ()
    """Parallel loops whose last tile is moved back over its neighbour, so that they need no code for a remainder.

    Some results are then computed twice, so the sweep must not read what it writes.
    """
    sum_block: int = 0
    """No float sum takes more steps than this before it is added to a total of such blocks. 0 sets no limit."""
    rolled: int | None = None
    """A loop of the register tile that the epilogue runs as a loop, from the stack. That makes less code."""
    prefetch: tuple[int, ...] = ()
    """The arrays that are asked for ahead of time, counting those that it reads and then its result."""
    matrix_rows: int = 0
    """If not 0, a product runs on matrix registers, which each hold this many iterations of the loop `rolled`.

    Their columns are along the lanes, and each step takes a tile of the last loop in `order`.
    """
    on_bits: bool = False
    """Whether a float maximum or minimum is taken on integers, which x86 does in one instruction rather than five."""

    def block_of(self, loop: int) -> int:
        if loop not in self.split:
            return self.sizes[loop]
        return round_up(self.block[self.split.index(loop)], self.tile[loop])

    def __str__(self) -> str:
        def listed(values: Any) -> str:
            return "x".join(str(values(loop)) for loop in self.order) or "1"

        lanes = self.width * math.prod(self.sizes[loop] for loop in self.lanes[1:])
        parts = [f"loops {listed(self.sizes.__getitem__)}", f"tile {listed(self.tile.__getitem__)}"]
        parts.append(f"{lanes} lanes{' over two loops' * (len(self.lanes) > 1)}" if self.lanes else "scalar")
        parts += [f"matrices of {self.matrix_rows} rows"] * bool(self.matrix_rows)
        if self.split:
            count = math.prod(ceil_div(self.sizes[loop], self.block_of(loop)) for loop in self.split)
            parts.append(f"{count} blocks of {listed(self.block_of)}")
            parts += [f"{count * math.prod(self.parts)} tasks"] * self.threaded
        return ", ".join(parts)


@dataclass(frozen=True)
class Strips:
    """All the sweeps run on a few rows before any goes on to the next, so what they pass on stays in the cache.

    This makes one kernel of a softmax or a layer norm, and of attention as FlashAttention does.
    """

    loops: tuple[tuple[int, ...], ...]
    """For each parallel loop that the sweeps share, outermost first, its number in each sweep."""
    height: int
    """How many iterations of the last shared loop make a strip. The others run one at a time."""
    per_task: int
    """How many strips one task does."""
    overlap: tuple[int, ...] = ()
    """The elementwise sweeps that run inside the reduction that follows them, which saves reading their result."""
    prefetch: tuple[int, ...] = ()
    """The sweeps, counted after `overlap`, that ask for what the first will read in the next strip."""


@dataclass(frozen=True)
class Panels:
    """Inputs of a contraction are stored in the order that its register tile reads them, as BLIS packs its operands.

    For weights this is free. Any other array is copied on each call.
    """

    sweep: int
    inputs: tuple[int, ...]
    """Several must walk one array in step, at evenly spaced offsets."""
    loop: int
    """As the op numbers it, before any merge."""
    width: int
    """0 makes one panel of the whole loop, which is a transpose."""


@dataclass(frozen=True)
class Widening:
    """A narrow input is converted once, ahead, rather than again for each panel that it meets."""

    sweep: int
    input: int


@dataclass(frozen=True)
class Fft:
    radices: tuple[int, ...]
    """The factors of the length, with a pass of butterflies for each."""
    width: int
    """How many transforms share a vector."""
    per_task: int
    """How many such vectors of transforms one task does."""


@dataclass(frozen=True)
class Schedule:
    fuse: tuple[int, ...] = ()
    """How many ops each sweep has. All but its first are its epilogue. A fill that starts a sum is not counted."""
    widen: tuple[Widening, ...] = ()
    pack: tuple[Panels, ...] = ()
    """`pack-operands` carries out these two and removes them, as the ops then say it themselves."""
    strips: Strips | None = None
    dequantize: bool = False
    """Whether each task first writes one panel of dequantized weights to the stack, in a sweep of its own."""
    sweeps: tuple[Loops, ...] = ()
    fft: Fft | None = None

    def __str__(self) -> str:
        if self.fft:
            return f"radices {'x'.join(map(str, self.fft.radices))}, {self.fft.width} lanes"
        parts = [f"strips of {self.strips.height} rows, {self.strips.per_task} to a task"] if self.strips else []
        parts += ["tasks, each dequantizing a panel"] if self.dequantize else []
        return "; ".join([*parts, *map(str, self.sweeps)])


def _decode(value: Any) -> Schedule | None:
    """A string is a description, which says nothing that could be obeyed."""
    schedule: Schedule | None = None if isinstance(value, str) else from_plain(value, Schedule)
    return schedule


KIND = AttributeKind("a dictionary of a schedule's fields", _decode, to_plain, default=None)
