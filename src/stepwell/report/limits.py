"""This machine's limits, measured with two small programs that stepwell compiles like any other."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

import stepwell
from stepwell.runtime.memory import allocate
from stepwell.target import host

_MAIN_MEMORY_BYTES = 512 << 20
_STREAMS = 8
_STEPS = 1 << 22
_TRIES = 5


@dataclass(frozen=True)
class Limits:
    """Each is a rate per second, summed over all the threads."""

    flops: float
    """In f32, where a multiply-add is two."""
    bandwidth: float
    """Bytes read from main memory."""
    cache_bandwidth: float
    """Bytes read from each core's second-level cache."""


def _program(size: int, lanes: int, count: int, end: int, step: int, rounds: int, body: Sequence[str]) -> str:
    """A loop over %i that carries `count` vectors %a0, %a1 ..., whose next values `body` makes as %b0, %b1 ..."""
    vector, memref = f"vector<{lanes}xf32>", f"memref<{size}xf32>"
    numbers, types = range(count), ", ".join([vector] * count)
    constants = {"zero": 0, "one": 1, "end": end, "step": step, "rounds": rounds}
    constants |= {f"place{n}": n * (size // count) for n in numbers}
    lines = [
        f"func.func @main(%data: {memref}) {{",
        *(f"%{name} = arith.constant {value} : index" for name, value in constants.items()),
        "scf.for %round = %zero to %rounds step %one {",
        *(f"%first{n} = vector.load %data[%place{n}] : {memref}, {vector}" for n in numbers),
        f"%last:{count} = scf.for %i = %zero to %end step %step",
        f"iter_args({', '.join(f'%a{n} = %first{n}' for n in numbers)}) -> ({types}) {{",
        *(line.format(n=n, vector=vector, memref=memref) for n in numbers for line in body),
        f"scf.yield {', '.join(f'%b{n}' for n in numbers)} : {types}",
        "}",
        *(f"vector.store %last#{n}, %data[%place{n}] : {memref}, {vector}" for n in numbers),
        "}",
        "return",
        "}",
    ]
    return "\n".join(lines)


def _rate(text: str, size: int, work: int, threads: int) -> float:
    """Each thread runs the program on `size` zeros of its own, which is `work` units. The best of a few tries."""
    module = stepwell.compile(text, threads=1, cache=False)
    calls: list[Callable[[], object]] = []
    for _ in range(threads):
        data = allocate(4 * size).view(np.float32)
        data[:] = 0  # Pages that were never written all map to the kernel's one page of zeros.
        calls.append(partial(module, data))
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_TRIES):
            start = time.perf_counter()
            for future in [pool.submit(call) for call in calls]:
                future.result()
            times.append(time.perf_counter() - start)
    return threads * work / min(times)


def _arithmetic(threads: int) -> float:
    """Enough independent chains of multiply-adds to hide their latency, in registers."""
    lanes, chains = host().vector_bytes // 4, host().registers * 3 // 4
    body = ["%b{n} = vector.fma %first0, %first1, %a{n} : {vector}"]
    if not host().has_fma:
        body = ["%p{n} = arith.mulf %a{n}, %first0 : {vector}", "%b{n} = arith.addf %p{n}, %first1 : {vector}"]
    text = _program(lanes * chains, lanes, chains, _STEPS, 1, 2, body)
    return _rate(text, lanes * chains, 2 * lanes * chains * _STEPS * 2, threads)


def _reading(threads: int, footprint: int, rounds: int) -> float:
    """Sums over several streams, as one alone does not keep the memory busy."""
    lanes = host().vector_bytes // 4
    length = footprint // 4 // _STREAMS // 1024 * 1024 + 144  # Streams a whole number of pages apart would collide.
    body = [
        "%at{n} = arith.addi %i, %place{n} : index",
        "%x{n} = vector.load %data[%at{n}] : {memref}, {vector}",
        "%b{n} = arith.addf %a{n}, %x{n} : {vector}",
    ]
    size = length * _STREAMS
    return _rate(_program(size, lanes, _STREAMS, length, lanes, rounds, body), size, 4 * size * rounds, threads)


def measure(threads: int) -> Limits:
    """It takes about a second."""
    in_cache = host().l2_bytes // 2
    return Limits(
        flops=_arithmetic(threads),
        bandwidth=_reading(threads, _MAIN_MEMORY_BYTES // threads, 1),
        cache_bandwidth=_reading(threads, in_cache, (1 << 30) // in_cache),
    )
