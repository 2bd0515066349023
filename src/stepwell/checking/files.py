"""Runs one test file."""

from __future__ import annotations

import enum
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import stepwell.dialects  # noqa: F401
from stepwell import reference
from stepwell.checking import parallel
from stepwell.checking.cases import Case, Check, case_names, make_case
from stepwell.checking.checks import Array, ulp_distance
from stepwell.errors import StepwellError, within_resources
from stepwell.frontends import limits, sources
from stepwell.ir import Context, Operation, parse, verify
from stepwell.reference.numbers import widen
from stepwell.reference.roundings import Widened
from stepwell.target import resolve

_SUMS_OF_PRODUCTS = tuple(f"stablehlo.{name}" for name in ("dot", "dot_general", "einsum", "convolution", "fft"))
_NEEDS_THE_UPSTREAM_INTERPRETER = (
    "interpreter.",
    "check.expect_serialized_eq",
    "stablehlo.infeed",
    "stablehlo.outfeed",
)


class Status(enum.IntEnum):
    """A file has the greatest status of its cases."""

    SKIPPED = 0
    PARSED = 1
    PASSED = 2
    APART = 3
    FAILED = 4
    CRASHED = 5


@dataclass(frozen=True)
class Outcome:
    status: Status
    detail: str = ""


@dataclass(frozen=True)
class Options:
    reference: bool = False
    """Run on the reference interpreter rather than on native code."""
    cpu: str | None = None
    execute: Callable[[Case], list[Array]] | None = None
    """What runs native code, if not this process: an emulator, say."""


def check_file(file: Path | sources.Text, options: Options) -> Outcome:
    try:
        source = sources.only_text(sources.read(file))
    except StepwellError as error:
        return Outcome(Status.FAILED, str(error))
    if "RUN-DISABLED(inaccurate)" in source.text:
        return Outcome(Status.SKIPPED, "its expected values are marked inaccurate")
    outcomes = [
        outcome for piece in sources.split(source.text) for outcome in _check_piece(piece, source.name, options)
    ]
    worst = max((outcome.status for outcome in outcomes), default=Status.SKIPPED)
    return Outcome(worst, "\n".join(dict.fromkeys(o.detail for o in outcomes if o.status is worst and o.detail)))


def _check_piece(text: str, name: str, options: Options) -> list[Outcome]:
    try:
        with within_resources():
            module = parse(text, name)
            limits.check_types(module)
            verify(module)
            outcomes = [_check_function(module, function, options) for function in case_names(module)]
        return outcomes or ([Outcome(Status.PARSED)] if module.body.ops else [])
    except StepwellError as error:
        return [Outcome(Status.FAILED, str(error))]
    except Exception:
        return [Outcome(Status.CRASHED, traceback.format_exc(-3))]


def _check_function(module: Operation, name: str, options: Options) -> Outcome:
    for op in module.walk():
        if op.name.startswith(_NEEDS_THE_UPSTREAM_INTERPRETER) and op.name != parallel.RUN_PARALLEL:
            return Outcome(Status.SKIPPED, f"it needs '{op.name}'")
    if module.walk(parallel.RUN_PARALLEL):
        if reason := "it needs native code" if options.reference else parallel.obstacle(module):
            return Outcome(Status.SKIPPED, reason)
        module = parallel.with_results(module, options.cpu)
    case = make_case(module, name)
    results = reference.run(case.module, case.arguments, name) if options.reference else _run_natively(case, options)
    with np.errstate(all="ignore"):
        outcomes = [_judge(case, check, results) for check in case.checks]
    return max(outcomes, key=lambda outcome: outcome.status, default=Outcome(Status.PASSED))


def _run_natively(case: Case, options: Options) -> list[Array]:
    if options.execute is not None:
        return options.execute(case)
    from stepwell import pipeline
    from stepwell.runtime.function import Program

    artifact = pipeline.build(case.module.clone(), Context(resolve(None, options.cpu)))
    results = Program(artifact).function(case.function)(*case.arguments)
    return list(results) if isinstance(results, tuple) else [results]


def _judge(case: Case, check: Check, results: list[Array]) -> Outcome:
    found, type_ = results[check.found], check.type
    expected = results[check.expected] if isinstance(check.expected, int) else check.expected
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        kinds = (f"{x.dtype} of shape {list(x.shape)}" for x in (found, expected))
        return Outcome(Status.FAILED, "{}: found {}, expected {}".format(check.location, *kinds))
    misses = check.criterion.misses(found, expected, type_)
    if not misses.any():
        return Outcome(Status.PASSED)
    place = tuple(int(i) for i in np.argwhere(misses)[0])
    detail = (
        f"{check.location}: {misses.sum()} of {misses.size} elements are not {check.criterion}; "
        f"at {list(place)}, found {found[place]!s} and expected {expected[place]!s}"
    )
    if not (type_.is_float or type_.is_complex):
        return Outcome(Status.FAILED, detail)
    if check.criterion.ulps:
        detail += f"; the worst is {ulp_distance(found, expected, type_).max()} ULP off"
    if case.module.walk(*_SUMS_OF_PRODUCTS):
        exact = reference.run(case.module, case.arguments, case.function, rounding=Widened())[check.found]
        ours, theirs = (np.abs(widen(x, type_) - exact).max() for x in (found, expected))
        closeness = f"the result is within {ours:.3g} of the f64 result, and the expected values within {theirs:.3g}"
        return Outcome(Status.APART, closeness) if ours <= theirs else Outcome(Status.FAILED, f"{detail}; {closeness}")
    return Outcome(Status.FAILED, detail)
