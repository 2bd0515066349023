"""Times a function's calls."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell import abi
from stepwell.dtypes import dtype_named
from stepwell.errors import ArgumentError
from stepwell.runtime import arrays

_FEWEST_CALLS, _MOST_CALLS = 3, 1_000_000


@dataclass(frozen=True)
class Timing:
    """Seconds for one call."""

    calls: int
    median: float
    mean: float
    fastest: float
    p10: float
    p90: float


def warm_up(call: Callable[[], object], seconds: float) -> None:
    """Call at least once, so that the pages are mapped, the caches filled and the threads awake."""
    end = time.perf_counter() + seconds
    call()
    while time.perf_counter() < end:
        call()


def time_calls(call: Callable[[], object], seconds: float) -> Timing:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < _FEWEST_CALLS or (len(times) < _MOST_CALLS and time.perf_counter() < end):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    fastest, p10, median, p90 = map(float, np.percentile(times, [0, 10, 50, 90]))
    return Timing(len(times), median, float(np.mean(times)), fastest, p10, p90)


def complete_inputs(name: str, buffers: Sequence[abi.Buffer], given: Sequence[Any]) -> list[NDArray[Any]]:
    """The `given` arguments, checked, and random ones for the rest."""
    if len(given) > len(buffers):
        arrays.check_count(name, buffers, given)
    random = np.random.default_rng(0)
    return [
        arrays.dense_copy(arrays.conform(given[i], buffer, i)) if i < len(given) else _random(buffer, i, random)
        for i, buffer in enumerate(buffers)
    ]


def _random(buffer: abi.Buffer, position: int, random: np.random.Generator) -> NDArray[Any]:
    """Floats are unit-normal. Integers are small and not negative, as they may be indices or counts."""
    what = f"{arrays.label(position, buffer.name)} is {arrays.type_text(buffer.shape, buffer.element)}"
    if arrays.DYNAMIC in buffer.shape:
        raise ArgumentError(f"{what}, whose size is dynamic: give it with --input")
    dtype = dtype_named(buffer.dtype)
    try:
        if dtype.kind == "b" or "int" in dtype.name:
            values = random.integers(0, 2 if dtype.name in ("bool", "int2", "uint2") else 8, buffer.shape, np.int8)
            return np.asarray(values).astype(dtype)
        if dtype.kind == "c":
            return np.asarray(random.standard_normal((*buffer.shape, 2)) @ [1, 1j]).astype(dtype)
        return np.asarray(random.standard_normal(buffer.shape, np.float32)).astype(dtype)
    except MemoryError:
        raise ArgumentError(f"{what}, which is too large for this machine") from None
