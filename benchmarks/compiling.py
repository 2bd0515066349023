"""python -m benchmarks.compiling [NAME...]: how long a compile takes, beside XLA's."""

import contextlib
import dataclasses
import functools
import gc
import json
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from typing import TextIO
from unittest import mock

import click
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import engines, machine, table
from benchmarks.isolate import fresh, memory
from benchmarks.workload import Program, integers, normal
from benchmarks.workloads import WORKLOADS, networks
from examples.models import minilm
from stepwell import cache
from stepwell.runtime import memory as runtime_memory
from stepwell.runtime import sharing

MODELS = ("minilm", "resnet18")
MODEL_GOAL, OTHER_GOAL, CHANGED_GOAL = 1.25, 2.0, 0.5
"""The longest that a compile may take, over XLA's time."""
QUICK_SECONDS = 0.3
"""A program other than the two models meets its goal in this time, however quick XLA is."""


def transformer_step() -> Program:
    """One step of gradient descent on four of MiniLM's layers, for 8 sentences of 32 tokens."""
    weights = {name: x for name, x in minilm.load().items() if not re.match(r"encoder\.layer\.[45]\.", name)}

    def step(_, weights, tokens, mask, wanted):
        slopes = jax.grad(lambda weights: jnp.mean((minilm.encode(weights, tokens, mask) - wanted) ** 2))(weights)
        return jax.tree.map(lambda weight, slope: weight - 0.01 * slope, weights, slopes)

    tokens = integers(8, 32, dtype=np.int32, low=1000, high=30000)
    return Program(step, (), (weights, tokens, np.ones((8, 32), np.float32), normal(8, 32, 384)))


PROGRAMS: dict[str, Callable[[], Program]] = {
    **{name: workload.make for name, workload in WORKLOADS.items()},
    "transformer-step": transformer_step,
    "fft-2d": lambda: Program(lambda _, x: jnp.fft.irfft2(jnp.fft.rfft2(x)), (), (normal(128, 128),)),
    "minilm-60-layers": lambda: networks.minilm_program(10),
}


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


@contextlib.contextmanager
def timed_packing() -> Iterator[dict]:
    """Counts the time and the bytes of copying weights into their packed layout."""
    found, lay_out = {"packing": 0.0, "packed": 0}, runtime_memory.lay_out

    def counted(segment):
        start = time.perf_counter()
        block = lay_out(segment)
        found["packing"] += time.perf_counter() - start
        found["packed"] += len(block)
        return block

    with mock.patch.object(runtime_memory, "lay_out", counted), mock.patch.object(sharing, "lay_out", counted):
        yield found


def forget() -> None:
    """Empty the kernel cache and every memo of the passes. Caches without a bound hold no part of a program."""
    cache.recent_objects.clear()
    memos = [x for x in gc.get_objects() if isinstance(x, functools._lru_cache_wrapper)]
    for memo in memos:
        if getattr(memo, "__module__", "").startswith("stepwell.") and memo.cache_info().maxsize:
            memo.cache_clear()
    gc.collect()


def with_stepwell(program: Program, source: str, **options) -> dict:
    with timed_packing() as found:
        seconds = seconds_of(lambda: engines.compile_stepwell(program, source, **options))
    return found | {"stepwell": seconds - found["packing"]}


def with_xla(program: Program) -> dict:
    """The weights are arguments, which is its quickest. JAX would hand back what it compiled before."""
    jax.clear_caches()
    return {"xla": seconds_of(dataclasses.replace(program).lowered.compile)}


def medians(rounds: list[dict]) -> dict:
    return {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}


def race(names: list[str], rounds: int) -> dict[str, dict]:
    """Both compilers have compiled another program, so their own start is not counted. They then take turns."""
    other = Program(lambda _, x: jax.nn.softmax(jnp.tanh(x @ x.T)), (), (normal(40, 24),))
    engines.compile_stepwell(other, cache=False)
    other.lowered.compile()
    found = {}
    for name in names:
        program, turns = PROGRAMS[name](), []
        source = program.source
        for _ in range(rounds):
            forget()
            turns.append(with_stepwell(program, source, cache=False) | with_xla(program))
        found[name] = medians(turns)
        click.echo(f"{name}: {found[name]['stepwell']:.3f} s, XLA {found[name]['xla']:.3f} s", err=True)
    return found


def changed(source: str) -> str:
    """The program with one addition of whole activations, from its middle, made a subtraction."""
    sums = list(re.finditer(r"stablehlo\.add(?= %\d+, %\d+ : tensor<1x\d+x\d\d+(x\d+)?xf32>)", source))
    start, end = sums[len(sums) // 2].span()
    return f"{source[:start]}stablehlo.subtract{source[end:]}"


def first_compile(name: str, folder: str, is_changed: bool) -> dict:
    """A process's first compile, which imports the compiler. The peak includes JAX, which traces the model."""
    os.environ["STEPWELL_CACHE_DIR"] = folder
    program = PROGRAMS[name]()
    found = with_stepwell(program, changed(program.source) if is_changed else program.source)
    return found | {"peak": memory("VmHWM"), "xla": seconds_of(program.lowered.compile)}


def new_processes(name: str) -> dict[str, dict]:
    """Three processes, one after another, that share a disk cache."""
    with tempfile.TemporaryDirectory() as folder:
        steps = {"empty cache": False, "one op changed": True, "unchanged": False}
        return {step: fresh(first_compile, name, folder, is_changed) for step, is_changed in steps.items()}


def _cells(found: dict, is_met: bool | None) -> list[str]:
    ratio = f"{found['stepwell'] / found['xla']:.2f}×{' missed' * (is_met is False)}"
    is_large = found["packed"] >= 1 << 20
    packing = (
        f"{table.duration(found['packing'])}, {found['packed'] / found['packing'] / 1e9:.1f} GB/s" if is_large else ""
    )
    return [table.duration(found["stepwell"]), table.duration(found["xla"]), ratio, packing]


def _meets_goal(name: str, found: dict) -> bool:
    limit = MODEL_GOAL * found["xla"] if name in MODELS else max(OTHER_GOAL * found["xla"], QUICK_SECONDS)
    return found["stepwell"] <= limit


def sections(results: dict) -> dict[str, str]:
    """Of the matmul shapes, only the slowest and those that miss their goal get a row."""
    header, cold, found = ["stepwell", "XLA", "Over XLA's", "Packing weights"], results["cold"], {}
    shapes = [name for name in cold if name in WORKLOADS and WORKLOADS[name].group == "matmul shapes"]
    slowest = max(shapes, key=lambda name: cold[name]["stepwell"], default=None)
    rows = [
        [f"{name}, the slowest of {len(shapes)} shapes" if name == slowest else name, *_cells(x, _meets_goal(name, x))]
        for name, x in cold.items()
        if name not in shapes or name == slowest or not _meets_goal(name, x)
    ]
    if rows:
        found["With every cache cold"] = table.markdown(["Program", *header], rows)
    rows = [
        [
            f"{name}, {step}",
            *_cells(x, x["stepwell"] <= CHANGED_GOAL * x["xla"] if step == "one op changed" else None),
            table.megabytes(x["peak"]),
        ]
        for name, steps in results["new"].items()
        for step, x in steps.items()
    ]
    if rows:
        found["In a new process"] = table.markdown(["Program", *header, "Peak memory"], rows)
    return found


@click.command(context_settings={"show_default": True})
@click.argument("patterns", nargs=-1)
@click.option("--part", "parts", type=click.Choice(["cold", "new"]), multiple=True, default=("cold", "new"))
@click.option("--rounds", type=click.IntRange(1), default=3, help="Each figure is the median of this many.")
@click.option("--json", "output", type=click.File("w", lazy=True), help="Also write the results here.")
def main(patterns: tuple[str, ...], parts: tuple[str, ...], rounds: int, output: TextIO | None) -> None:
    """Compile each program with stepwell and with XLA: with cold caches, and the two models also in new processes."""
    names = [name for name in PROGRAMS if any(fnmatch(name, pattern) for pattern in patterns or ["*"])]
    if not names:
        raise click.UsageError(f"no program has such a name: they are {', '.join(PROGRAMS)}")
    results = machine.describe("jax") | {"cold": fresh(race, names, rounds) if "cold" in parts else {}, "new": {}}
    for name in (name for name in names if name in MODELS and "new" in parts):
        turns = [new_processes(name) for _ in range(rounds)]
        results["new"][name] = {step: medians([turn[step] for turn in turns]) for step in turns[0]}
    if output:
        json.dump(results, output, indent=1)
    click.echo(table.hardware(results))
    for heading, text in sections(results).items():
        click.echo(f"\n{heading}\n\n{text}")


if __name__ == "__main__":
    main()
