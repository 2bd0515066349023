"""A model of the processor, which says how far to unroll two loops around a reduction's step.

The processor starts two loads and two arithmetic instructions in a cycle, and at most four in all. A step takes as long
as the scarcest of these allows, or as the chain through an accumulator does. The small weights break ties, and were
fitted to timings on Zen 3.
"""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass

MOST_VECTORS = 8
MOST_ROWS = 7
"""More rows than an L1 set has ways would evict one another whenever their stride is a power of two."""
ON_NEITHER, ON_A, ON_B, ON_BOTH = range(4)
"""Which of the two loops a value changes with. Unrolling makes 1, a, b or a * b copies of it."""

_PIPES, _ISSUE_WIDTH = 2, 4
_OVERLAPPED_STEPS = 24
"""The processor overlaps one tile's reduction with the next one's when they are shorter than this."""
_STREAMED_LOAD_CYCLES, _LOAD_CYCLES = 0.08, 0.02
"""What a load costs even beside idle pipes. Those along loop a come from a panel in L2."""
_SHORT_RAGGED_LOOP = 16
"""A symbolic loop is often as short as this, whatever its hint."""
_TILE_CYCLES = 2
"""To enter and leave the loop."""
_CODE_SIZE_COST = 0.002
"""What each instruction of a tile adds to its cost, so that a large tile must earn its compile time."""


def _unrolled(table: tuple[float, ...], a: int, b: int) -> float:
    return table[ON_NEITHER] + table[ON_A] * a + table[ON_B] * b + table[ON_BOTH] * (a * b)


@dataclass(frozen=True)
class Step:
    """One step of a reduction, before loops a and b are unrolled. Tables are indexed by ON_NEITHER to ON_BOTH."""

    units: tuple[int, int]
    """How many vectors or iterations each loop has."""
    arithmetic: tuple[float, ...]
    loads: tuple[float, ...]
    stalls: tuple[float, ...]
    """Cycles spent waiting for distant cache lines."""
    live: tuple[int, ...]
    """Values that depend on one loop and are used by ops that depend on both."""
    held: int
    """Loads that change with loop a, and that several steps of the reduction use."""
    is_ragged: bool
    """Whether loop b has a symbolic size, so that on average half of its last tile is wasted."""
    accumulators: int
    latency: float
    count: float
    """Steps for one tile."""
    finish: float
    """Cycles to finish one accumulator."""
    registers: int
    period: int
    """Loop a meets a jump every so many vectors."""
    cached_rows: int
    """How many rows of operands L1 keeps from one tile to the next, where they are read along the sum."""

    def spills(self, a: int, b: int) -> int:
        """How many values do not fit in the registers. Those along b are used up one at a time."""
        live = (a * self.live[ON_A] if b > 1 else 0) + (self.live[ON_B] + self.live[ON_NEITHER] if a > 1 else 1)
        return max(0, a * b * self.accumulators + a * self.held + live - self.registers)

    def tile_cycles(self, a: int, b: int) -> float:
        arithmetic, loads, stalls = (
            _unrolled(self.arithmetic, a, b),
            _unrolled(self.loads, a, b),
            _unrolled(self.stalls, a, b),
        )
        loads += self.spills(a, b) * (1 + max(a, b))
        chain = self.latency * min(1, self.count * (1 if self.finish else self.units[0]) / _OVERLAPPED_STEPS)
        load_pipes = _PIPES if a + b <= self.cached_rows else 1
        step = max(arithmetic / _PIPES, loads / load_pipes, (arithmetic + loads + 1) / _ISSUE_WIDTH, chain)
        step = step + stalls + _STREAMED_LOAD_CYCLES * a * self.loads[ON_A] + _LOAD_CYCLES * loads
        return step * self.count + self.finish * a * b + _TILE_CYCLES

    def allows(self, a: int, b: int) -> bool:
        if self.spills(a, b) and a * b > 1 and 4 * a * b * self.accumulators > self.registers + 2:
            return False  # Only a small tile may spill, for a body so large that any tile would.
        if self.units[1] == 1 < a < self.units[0] and a % 2:
            return False  # An even count lets a product with one row share its panels with a product with many.
        return not (self.period % a and a % self.period and a < self.units[0])


@functools.lru_cache(maxsize=4096)
def best_unrolling(step: Step) -> tuple[float, int, int]:
    """The cycles for the whole of loops a and b, tails included, and how far to unroll each."""
    best, (units_a, units_b) = (math.inf, 1, 1), step.units
    tile_cycles = functools.cache(step.tile_cycles)
    for a, b in itertools.product(range(1, min(MOST_VECTORS, units_a) + 1), range(1, min(MOST_ROWS, units_b) + 1)):
        if not step.allows(a, b):
            continue
        total = 0.0
        for size_a, count_a in ((a, units_a // a), (units_a % a, 1)):
            for size_b, count_b in ((b, units_b // b), (units_b % b, 1)):
                total += count_a * count_b * tile_cycles(size_a, size_b) if size_a and size_b else 0
        if step.is_ragged:
            total = total * (1 + (b - 1) / 2 / min(units_b, _SHORT_RAGGED_LOOP))
        instructions = max(1, step.arithmetic[ON_A if b == 1 else ON_BOTH])
        best = min(best, (total * (1 + _CODE_SIZE_COST * a * b * instructions), a, b))
    return best
