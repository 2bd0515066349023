"""Chooses how a batch of Fourier transforms runs."""

from __future__ import annotations

import math

from stepwell.codegen.cpu.choose.blocking import task_count
from stepwell.dialects.fourier import prime_factors
from stepwell.dialects.schedule import Fft
from stepwell.ir import Operation
from stepwell.sizes import ceil_div, likely
from stepwell.target import Target

_RADIX = 8
"""The inputs of a butterfly of about this size just fit in the registers."""
_CYCLES_PER_STEP = 5
"""For one complex vector in one pass."""


def _radices(n: int) -> list[int]:
    """Factors of n that are near _RADIX, except for larger primes."""
    large = [prime for prime in prime_factors(n) if prime > _RADIX]
    small = [prime for prime in prime_factors(n) if prime <= _RADIX]
    groups = [1] * max(round(math.log(math.prod(small), _RADIX)), 1) if small or not large else []
    for prime in reversed(small):
        groups[groups.index(min(groups))] *= prime
    return sorted(large + groups)


def choose_fft(op: Operation, target: Target) -> Fft:
    source = op.operands[0].type
    outer, length, batch = source.shape[0], source.shape[op["axis"]], source.shape[3 - op["axis"]]
    radices, width = _radices(length), max(2, 2 * target.vector_bytes // source.item_bytes)
    steps = likely(outer * ceil_div(batch, width))
    tasks = task_count(steps * length * (len(radices) + 2) * _CYCLES_PER_STEP)
    return Fft(tuple(radices), width, ceil_div(steps, tasks))
