"""python -m benchmarks.cores: a model of how busy many cores would be, from the time of each task on one.

It is no measurement of many cores. docs/threads.md lists what it assumes.
"""

import functools
import heapq
import time
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

from benchmarks.engines import THREADS
from benchmarks.workload import Program as Work
from benchmarks.workloads import WORKLOADS
from stepwell import abi, target
from stepwell.api.recipe import Recipe
from stepwell.report.timing import time_calls, warm_up
from stepwell.runtime.function import Program
from stepwell.runtime.loader import Library
from stepwell.runtime.memory import address_of
from stepwell.runtime.native import host_object

START, END, STEAL = 1e-6, 1e-6, 0.25e-6
"""Assumed: until workers see a job, until its caller sees that it is over, and to take a run from another's share."""
SERIAL = "one thread"
_LOG_WORDS = 1 << 24


@dataclass
class Trace:
    """One call."""

    jobs: list[tuple[str, np.ndarray]]
    """Each job's kernel, and the seconds of its tasks."""
    serial: float
    """The seconds between jobs."""


def critical_path(tasks: np.ndarray, cores: int) -> float:
    """The seconds that a job takes, where the cores claim and steal its tasks as pool.ll does."""
    users = min(cores, len(tasks))
    ends = [-(-len(tasks) * core // users) for core in range(users + 1)]
    shares = [range(*ends[core : core + 2]) for core in range(users)]
    free, last = [(START if core else 0.0, core) for core in range(users)], 0.0
    while free:
        now, core = heapq.heappop(free)
        last = max(last, now)
        victim = next((x % users for x in range(core, core + users) if shares[x % users]), None)
        if victim is not None:
            share = shares[victim]
            length = max(1, len(share) // 8)
            run, shares[victim] = (
                (share[:length], share[length:]) if victim == core else (share[-length:], share[:-length])
            )
            heapq.heappush(free, (now + STEAL * (victim != core) + tasks[run].sum(), core))
    return last + END


def _read(log: np.ndarray, timers: np.ndarray, names: list[str], seconds: float) -> Trace:
    """A job's kernel is the one whose timer next grows, or that grows most if short kernels follow it."""
    found, inside = [], 0
    while len(log):
        (count, entered, left), before, log = log[:3], log[3 : 3 + timers.size : 2], log[3 + timers.size :]
        found.append((before, log[:count] / 1e9))
        log, inside = log[count:], inside + left - entered
    jobs, after, name = [], timers[:, 0], ""
    for before, tasks in reversed(found):
        name = names[np.argmax(after - before)] if np.any(after - before) else name
        jobs.append((name, tasks))
        after = before
    return Trace(jobs[::-1], seconds - inside / 1e9)


def trace(artifact: abi.Artifact, inputs: tuple, cores: int, calls: int) -> Trace:
    """The median of each time over several calls of a profiling build. Each core's share starts with cold caches."""
    code = host_object(Path(__file__).with_name("recorder.ll").read_text())[1]
    library, program = Library(code, ["record"]), Program(artifact, 1)
    log, timers, recorder = np.zeros(_LOG_WORDS, np.int64), program.timers, np.zeros(6, np.int64)
    zeros = np.full(2 * target.host().l2_bytes * (cores > 1), 0, np.uint8)
    program.call_fields |= {"parallel": library.address("record"), "pool": address_of(recorder)}
    function, traces = program.function("main"), []
    for _ in range(1 + calls):
        recorder[:] = address_of(log), address_of(timers), timers.nbytes, address_of(zeros), zeros.nbytes, cores
        timers[:] = 0
        start = time.perf_counter()
        function(*inputs)
        seconds = time.perf_counter() - start
        names = [kernel.name for kernel in artifact.kernels]
        traces.append(_read(log[: (recorder[0] - address_of(log)) // 8], timers, names, seconds))
    traces = traces[1:]
    jobs = zip(*(each.jobs for each in traces), strict=True)
    medians = [(runs[0][0], np.median([tasks for _, tasks in runs], axis=0)) for runs in jobs]
    return Trace(medians, float(np.median([each.serial for each in traces])))


def by_kernel(found: Trace, cores: int) -> dict[str, np.ndarray]:
    """For each kernel, its jobs, its tasks, its work in seconds, and the seconds of its critical path."""
    totals = {SERIAL: np.array([0, 0, found.serial, found.serial])}
    for name, tasks in found.jobs:
        totals[name] = totals.get(name, 0) + np.array([1, len(tasks), tasks.sum(), critical_path(tasks, cores)])
    return totals


def _measured(artifact: abi.Artifact, inputs: tuple, threads: int) -> float:
    call = functools.partial(Program(artifact, threads).function("main"), *inputs)
    warm_up(call, 0.2)
    return time_calls(call, 1).median


def report(work: Work, cores: int, calls: int) -> str:
    inputs = work.inputs
    recipe = Recipe.of(work.source, dict(enumerate(work.bound)), **work.options)
    artifact = recipe.build(recipe.prepare(), profile=True)
    totals = by_kernel(trace(artifact, inputs, cores, calls), cores)
    schedules = {kernel.name: kernel.schedule for kernel in artifact.kernels}
    lines = [f"{'Kernel':20}  Jobs  Tasks each   Work ms   Path ms  Busy  Schedule"]
    for name, (jobs, tasks, seconds, path) in sorted(totals.items(), key=lambda item: -item[1][3]):
        figures = f"{jobs:4.0f}  {tasks / max(jobs, 1):10.0f}  {seconds * 1e3:8.3f}  {path * 1e3:8.3f}"
        lines.append(f"{name:20}  {figures}  {seconds / path / cores:4.0%}  {schedules.get(name, '')[:90]}".rstrip())
    *_, seconds, path = sum(totals.values())
    alone = _measured(artifact, inputs, 1)
    lines.append(
        f"Model of {cores} cores: {seconds / path / cores:.0%} busy, {path * 1e3:.2f} ms, "
        f"{alone / path:.1f} times as fast as the {alone * 1e3:.1f} ms measured on one"
    )
    if THREADS > 1:
        *_, here = sum(by_kernel(trace(artifact, inputs, THREADS, calls), THREADS).values())
        measured = _measured(artifact, inputs, THREADS)
        lines.append(
            f"Check on this machine's {THREADS} cores: model {here * 1e3:.1f} ms, measured {measured * 1e3:.1f} ms"
        )
    return "\n".join(lines)


def batched(work: Work, batch: int) -> Work:
    inputs = tuple(np.concatenate([x] * batch) for x in work.inputs)
    return Work(work.function, work.weights, inputs, options=work.options)


@click.command(context_settings={"show_default": True})
@click.option("--cores", type=click.IntRange(2, 1024), default=32)
@click.option("--calls", type=click.IntRange(1), default=5, help="Each time is the median of this many.")
@click.argument("rows", nargs=-1, metavar="[NAME[:BATCH]]...")
def main(cores: int, calls: int, rows: tuple[str, ...]) -> None:
    """Model the rows that `python -m benchmarks --list` names. By default, minilm:8 and resnet50."""
    for row in rows or ("minilm:8", "resnet50"):
        name, _, batch = row.partition(":")
        if name not in WORKLOADS or not (batch or "1").isdecimal() or not int(batch or 1):
            raise click.BadParameter(f"expected a row's name, and perhaps a colon and a batch size, found {row}")
        work = batched(WORKLOADS[name].make(), int(batch)) if batch else WORKLOADS[name].make()
        click.echo(f"{WORKLOADS[name].title}{f', batch {batch}' * bool(batch)}\n{report(work, cores, calls)}\n")


if __name__ == "__main__":
    main()
