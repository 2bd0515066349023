"""Compiles programs with symbolic sizes once, and runs each at several sizes. From the tests folder:

python -m differential.fuzz_symbolic 0 5000          try these seeds
python -m differential.fuzz_symbolic 17 18 --show    print each program that has a fault, or falls back, and why
"""

import math
import random
import time
from collections import Counter
from dataclasses import dataclass, field

import click
from differential.symbolic import generate
from differential.trial import Fault, fault_from, wrong_values

from stepwell.api.compiling import compiling
from stepwell.api.recipe import Recipe
from stepwell.checking.workers import Lost, run_apart
from stepwell.ir import DYNAMIC
from stepwell.runtime import symbols
from stepwell.verification.expectation import Call, Expectation

SECONDS = 600


@dataclass
class Outcome:
    fault: Fault | None = None
    fallback: Fault | None = None
    """Why the program did not compile symbolically."""
    is_symbolic: bool = False
    calls: Counter = field(default_factory=Counter)


def _takes(artifact, shapes):
    return artifact is not None and min(symbols.solve(artifact.entries[0], shapes)[1], default=0) >= 0


def try_program(program):
    """As in a saved module, a size of 0 gets code of its own, in which the other sizes stay symbolic."""
    outcome, recipe = Outcome(), Recipe.of(program.text)

    def build(shapes):
        with compiling():
            return program.settings.build(recipe.prepare({"main": [shapes]}, static=False).module)

    def build_symbolic(shapes):
        try:
            return build(tuple(shapes)), None
        except Exception as error:
            return None, fault_from(error)

    written = [tuple(size if type(size) is int else DYNAMIC for size in x.shape) for x in program.draft.entry.arguments]
    once, outcome.fallback = build_symbolic(written)
    outcome.is_symbolic = once is not None
    for values in program.choose_sizes():
        if (static := program.at(values)) is None:
            outcome.calls["left out, as the program is not valid at 0"] += 1
            continue
        artifact, shapes = once, tuple(x.shape for x in static[1])
        way = "by the one compile"
        if once and not all(values.values()) and not _takes(once, shapes):
            zeroed = (tuple(n and m for n, m in zip(*pair, strict=True)) for pair in zip(shapes, written, strict=True))
            artifact, way = build_symbolic(zeroed)[0], "by code for a size of 0"
        try:
            if not _takes(artifact, shapes):
                way = "by code for their shape"
                artifact = build(shapes)
            fault = wrong_values(artifact, Expectation(Call(static[0], "main", static[1])))
        except Exception as error:
            fault = fault_from(error)
        outcome.calls[way] += 1
        if fault:
            outcome.fault = Fault(fault.kind, f"{fault.detail.rstrip()}, at {list(shapes)}, {way}")
            break
    return outcome


def _headline(fault):
    """A traceback's first line that is not indented, after its own."""
    return next(line for line in fault.detail.splitlines() if not line.startswith((" ", "Traceback")))[:300]


def try_seed(seed):
    return try_program(generate(random.Random(seed)))


@click.command()
@click.argument("first", type=int)
@click.argument("stop", type=int)
@click.option("--jobs", "-j", default=1)
@click.option("--show", is_flag=True)
@click.option("--seconds", default=math.inf, help="Stop after this long.")
def main(first, stop, jobs, show, seconds):
    count, faults, symbolic, calls, deadline = 0, 0, 0, Counter(), time.monotonic() + seconds
    for seed, outcome in run_apart(try_seed, range(first, stop), jobs, SECONDS):
        outcome = Outcome(Fault("lost", outcome.reason)) if isinstance(outcome, Lost) else outcome
        faults, symbolic, calls = faults + bool(outcome.fault), symbolic + outcome.is_symbolic, calls + outcome.calls
        for word, fault in (("fault", outcome.fault), ("fallback", outcome.fallback)):
            if fault:
                click.echo(f"seed {seed}: {word}: {fault.kind}: {_headline(fault)}")
            if fault and show:
                program = generate(random.Random(seed))
                lines = (line[:300] for line in program.text.split("{-#")[0].splitlines())
                click.echo("\n".join([*lines, str(program.settings), fault.detail]))
        count += 1
        if time.monotonic() > deadline:
            break
    click.echo(f"{count} programs, {symbolic} compiled symbolically, {faults} faults")
    click.echo("calls: " + "; ".join(f"{number} {way}" for way, number in calls.most_common()))
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
