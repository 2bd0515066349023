"""Runs JAX's functions under `stepwell.jax.enable(strict=True)` and under XLA, and compares the results.

python -m tools.jax_sweep [--share 0.05] [--samples 1] [--seed 0] [--x64] [PATTERN...]

It needs `absl-py`. Each program is one call from jax_cases.py, with a dtype, a shape, and often `grad` or `vmap`.

    agrees   Integers are equal, and floats are close.
    refused  stepwell declined to compile it. Without `strict` it would run on XLA.
    error    stepwell failed in another way, or the process died.
    differs  A result is not XLA's.

All but the first are listed. The exit status is 1 if there is any of the last two.
"""

import collections
import concurrent.futures
import fnmatch
import os
import random
import signal
import sys
import warnings

import click
import jax
import jax.numpy as jnp
import numpy as np

import stepwell.jax
from benchmarks.isolate import fresh, worker
from tools import jax_cases

OUTCOMES = ("agrees", "refused", "error", "differs")
TRIES_FOR_A_SAMPLE = 25
SECONDS_FOR_A_SAMPLE = 300
TOLERANCES = {8: 0.25, 16: 0.04, 32: 2e-4, 64: 1e-9}
"""By the bits of the narrowest float that a program takes or gives. Relative to each element plus the largest."""
QUICK = {"xla_backend_optimization_level": 0}


def as_numbers(x) -> np.ndarray:
    return np.asarray(jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x)


def tolerance(arrays) -> float:
    floats = (jnp.finfo(x.dtype).bits for x in arrays if hasattr(x, "dtype") and jnp.issubdtype(x.dtype, np.inexact))
    return TOLERANCES[max(min(floats, default=64), 8)]


def difference(found: np.ndarray, expected: np.ndarray, tolerance: float) -> str | None:
    if jnp.issubdtype(expected.dtype, np.inexact):
        found, expected = (x.astype(np.complex128 if np.iscomplexobj(x) else np.float64) for x in (found, expected))
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        same = np.isclose(found, expected, tolerance, tolerance * largest, equal_nan=True)
    else:
        same = np.asarray(found == expected)
    if same.all():
        return None
    place = tuple(np.argwhere(~same)[0].tolist())
    return f"in {np.sum(~same)} of {same.size}: at {list(place)}, {found[place]} and not {expected[place]}"


def programs(name: str, samples: int, seed: int):
    """Different calls that XLA can run, each with its lowered form and XLA's results."""
    chance, seen = random.Random(f"{seed} {name}"), set()
    for _ in range(samples * TRIES_FOR_A_SAMPLE):
        try:
            call = jax_cases.draw(name, chance)
            if call.label not in seen:
                lowered = jax.jit(call.function).lower(*call.arrays)
                expected = [as_numbers(x) for x in jax.tree.leaves(lowered.compile(QUICK)(*call.arrays))]
                seen.add(call.label)
                yield call, lowered, expected
        except Exception:
            continue
        if len(seen) == samples:
            return


def compare(call: jax_cases.Call, lowered, expected: list[np.ndarray]) -> tuple[str, str]:
    try:
        found = [as_numbers(x) for x in jax.tree.leaves(lowered.compile()(*call.arrays))]
    except Exception as error:
        outcome = "refused" if isinstance(error, stepwell.StepwellError) else "error"
        return outcome, f"{type(error).__name__}: {' '.join(str(error).split())[:240]}"
    allowed = tolerance([*jax.tree.leaves(call.arrays), *expected])
    for number, pair in enumerate(zip(found, expected, strict=True)):
        if detail := difference(*pair, allowed):
            return "differs", f"result {number} {detail}"
    return "agrees", ""


def check(name: str, samples: int, seed: int) -> list[tuple[str, str]]:
    signal.alarm(SECONDS_FOR_A_SAMPLE * samples)
    with warnings.catch_warnings(action="ignore"):
        drawn = list(programs(name, samples, seed))
        with stepwell.jax.enable(strict=True, cache=False):
            outcomes = [(call.label, *compare(call, *rest)) for call, *rest in drawn]
    signal.alarm(0)
    return [(outcome, f"{label}: {detail}") for label, outcome, detail in outcomes]


def run_on_xla(name: str, samples: int, seed: int) -> None:
    signal.alarm(SECONDS_FOR_A_SAMPLE * samples)
    list(programs(name, samples, seed))


def after_a_death(name: str, samples: int, seed: int) -> list[tuple[str, str]]:
    """XLA has its own crashes, as in the mean of no integers. They leave nothing to compare with."""
    try:
        fresh(run_on_xla, name, samples, seed)
    except concurrent.futures.BrokenExecutor:
        return []
    return [("error", "the process died")]


def names_like(patterns: tuple[str, ...]) -> list[str]:
    return [name for name in jax_cases.sources() if any(fnmatch.fnmatch(name, pattern) for pattern in patterns)]


@click.command(help=__doc__)
@click.argument("patterns", nargs=-1)
@click.option("--share", default=1.0, help="The part of the functions to take.")
@click.option("--samples", default=1, help="How many programs to make of each.")
@click.option("--seed", default=0)
@click.option("--x64", is_flag=True, help="Use the types of 64 bits.")
def main(patterns: tuple[str, ...], share: float, samples: int, seed: int, x64: bool) -> None:
    os.environ["JAX_ENABLE_X64"] = str(int(x64))  # For the worker, which is replaced if it dies.
    pool, totals, functions = worker(), collections.Counter(), 0
    if not (names := pool.submit(names_like, patterns or ("*",)).result()):
        raise click.UsageError("no name matches: they are like numpy.linalg.solve and primitive.gather")
    for name in random.Random(seed).sample(names, round(share * len(names))):
        try:
            outcomes = pool.submit(check, name, samples, seed).result()
        except concurrent.futures.BrokenExecutor:
            pool, outcomes = worker(), after_a_death(name, samples, seed)
        functions += bool(outcomes)
        for outcome, detail in outcomes:
            totals[outcome] += 1
            if outcome != "agrees":
                print(f"{outcome:8} {name} {detail}", flush=True)
    pool.shutdown()
    print(", ".join(f"{totals[x]} {x}" for x in OUTCOMES), f"of {totals.total()} programs, from {functions} functions")
    sys.exit(totals["error"] + totals["differs"] > 0)


if __name__ == "__main__":
    main()
