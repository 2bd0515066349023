"""Races `stepwell.jax.enable()` against XLA, on unchanged programs of JAX's libraries and on a tiny function.

python -m benchmarks.under_jax [NAME...]
python -m benchmarks.under_jax --workloads [PATTERN...]    # against stepwell.jit, on the rows of the main benchmark

Each program runs in three new processes: on XLA, on stepwell with an empty cache, and on stepwell again. The whole
process counts from its start to its first results. Steady state is the same work done again. JAX's persistent cache is
off, as it is by default.
"""

import os
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import NamedTuple

import click
import jax
import numpy as np

from benchmarks.isolate import fresh
from benchmarks.libraries import PROGRAMS

REPEATS, ROUNDS = 2, 5
TWENTY = "JAX programs"
"""The group of rows that `--workloads` takes by default."""
TOLERANCE = 0.03
"""Of the largest result. Two chains of draws that round differently agree only to their Monte Carlo error."""


class Run(NamedTuple):
    whole: float
    steady: float
    results: np.ndarray


def run(name: str, cache: str | None, started: float) -> Run:
    """On stepwell if there is a folder for its cache."""
    if cache:
        os.environ["STEPWELL_CACHE_DIR"] = cache
        import stepwell.jax

        stepwell.jax.enable(strict=True)
    work = PROGRAMS[name]()
    results = work()
    whole = time.monotonic() - started
    return Run(whole, min(timeit.repeat(work, number=1, repeat=REPEATS)), results)


def race(name: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        xla, cold, warm = (fresh(run, name, cache, time.monotonic()) for cache in (None, folder, folder))
    error = max(np.abs(ours.results - xla.results).max() for ours in (cold, warm)) / np.abs(xla.results).max()
    if not error <= TOLERANCE:
        sys.exit(f"{name} differs from XLA by {error:.1e} of its largest result")
    steady = min(cold.steady, warm.steady)
    wholes = " | ".join(f"{ours.whole:.2f} s, {ours.whole / xla.whole:.2f}×" for ours in (cold, warm))
    steadies = f"{xla.steady * 1e3:.0f} ms | {steady * 1e3:.0f} ms | {xla.steady / steady:.2f}"
    return f"| {name} | {steadies} | {xla.whole:.2f} s | {wholes} | {error:.0e} |"


def interleaved(*calls: Callable[[], object]) -> list[float]:
    """The seconds that each takes."""
    from benchmarks.race import turn

    return list(map(statistics.median, zip(*([turn(call) for call in calls] for _ in range(ROUNDS)), strict=True)))


def tiny_call() -> str:
    import stepwell.jax

    function, x = jax.jit(lambda x: x * 2 + 1), jax.device_put(np.ones(8, np.float32))
    on_xla = function.lower(x).compile()
    with stepwell.jax.enable(strict=True):
        on_stepwell = function.lower(x).compile()
    xla, ours = interleaved(lambda: on_xla(x).block_until_ready(), lambda: on_stepwell(x).block_until_ready())
    return f"A tiny function's call: {xla * 1e6:.1f} µs on XLA, {ours * 1e6:.1f} µs on stepwell"


def against_jit(workload) -> str:
    import stepwell.jax

    program = workload.make()
    arguments = (program.weights, *program.inputs)
    on_device = jax.device_put(arguments)
    alone, jitted = stepwell.jit(program.function, **program.options), jax.jit(program.function)
    with stepwell.jax.enable(strict=True, **program.options):
        error = program.error(*(list(map(np.asarray, jax.tree.leaves(f(*arguments)))) for f in (jitted, alone)))
        if not error <= program.tolerance:
            sys.exit(f"{workload.name} differs from stepwell.jit by {error:.1e}")
        direct, enabled = interleaved(lambda: alone(*arguments), lambda: jax.block_until_ready(jitted(*on_device)))
    return f"| {workload.name} | {direct * 1e3:.3f} ms | {enabled * 1e3:.3f} ms | {direct / enabled:.2f} |"


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--workloads", is_flag=True, help="Compare with stepwell.jit, on the main benchmark's programs.")
def main(names: tuple[str, ...], workloads: bool) -> None:
    if workloads:
        from benchmarks.workloads import select

        print("| Program | stepwell.jit | enable() | Share of the speed |\n|---|---|---|---|")
        for workload in select(names or (TWENTY,)):
            print(against_jit(workload), flush=True)
        return
    if unknown := set(names) - PROGRAMS.keys():
        raise click.UsageError(f"there is no program {min(unknown)!r}: choose from {', '.join(PROGRAMS)}")
    print("| Program | Steady: XLA | stepwell | Speed-up | Whole process: XLA | Cold cache | Warm cache | Error |")
    print("|---" * 8 + "|")
    for name in names or PROGRAMS:
        print(race(name), flush=True)
    print(f"\n{fresh(tiny_call)}")


if __name__ == "__main__":
    main()
