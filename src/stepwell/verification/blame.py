"""Explains a mismatch: the pass, the line, and a small program that shows it."""

from __future__ import annotations

import dataclasses
import os
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stepwell import files, pipeline
from stepwell.dialects import func
from stepwell.errors import Location, RunError, StepwellError
from stepwell.frontends.weights import write_array
from stepwell.ir import Block, Builder, Dense, Operation, TensorType, constant_of, symbols, to_text, verify
from stepwell.ir.passes import Context, Pass
from stepwell.reference.numbers import Array
from stepwell.runtime.arrays import dense_copy
from stepwell.runtime.function import Program
from stepwell.target import host
from stepwell.verification.chance import certain_difference
from stepwell.verification.expectation import Call, Difference, Expectation
from stepwell.verification.reduce import reduce_call

BACK_END = "the back end"
UNKNOWN = "unknown"


class MismatchError(RunError):
    """Compiled code disagrees with the reference."""

    def __init__(self, message: str, location: Location | None, culprit: str, reproducer: Path | None) -> None:
        super().__init__(message, location)
        self.culprit = culprit
        """The first pass after which the values differ."""
        self.reproducer = reproducer


def outputs_of(outcome: Array, arguments: Sequence[Array], in_place: Sequence[int]) -> list[Array]:
    """What a call of compiled code returned and changed, listed as `Call.interpret` lists it."""
    results = outcome if isinstance(outcome, tuple) else (outcome,)
    return [*results, *(dense_copy(arguments[i]) for i in in_place)]


def run_natively(call: Call, context: Context, threads: int | None = None) -> list[Array]:
    function = Program(pipeline.build(call.module.clone(), context), threads).function(call.function)
    arguments = [np.array(x) for x in call.arguments]
    return outputs_of(function(*arguments), arguments, call.in_place)


class _Found(Exception):
    pass


def first_faulty_pass(expectation: Expectation, context: Context) -> tuple[str, str]:
    """The first pass after which the reference gives other values, and how they differ."""

    def after(finished: Pass, module: Operation) -> None:
        try:
            verify(module)
            difference = certain_difference(expectation, expectation.call.interpret(module))
        except StepwellError as error:
            raise _Found(finished.name, error.message) from None
        if difference is not None:
            raise _Found(finished.name, difference.description)

    try:
        pipeline.lower(expectation.call.module.clone(), context, "vector", after)
    except _Found as found:
        return found.args[0], found.args[1]
    return BACK_END, ""


def explain(call: Call, difference: Difference, context: Context, threads: int | None = None) -> MismatchError:
    def mismatch(trial: Call) -> Difference | None:
        try:
            expectation = Expectation(trial, context.quantize_activations, context.precision)
            return certain_difference(expectation, run_natively(trial, context, threads))
        except StepwellError:
            return None

    small = reduce_call(_starting_from_its_state(call), lambda trial: mismatch(trial) is not None)
    if again := mismatch(small):
        culprit, _ = first_faulty_pass(Expectation(small, context.quantize_activations, context.precision), context)
        cause = f"the values first differ after the pass {culprit!r}"
        if culprit == BACK_END:
            cause = "every pass keeps the values, so the fault is in the back end or the runtime"
    else:
        culprit = UNKNOWN
        cause = "a fresh compile gives the right values, so the fault is in an earlier call's globals, or is a race"
    try:
        path = write_reproducer(small, context, threads)
        shown = f"a program that shows it is in {path}"
    except StepwellError as error:
        path, shown = None, f"a program that shows it was not kept: {error}"
    what = f"output {difference.output} of @{call.function} differs from the reference: {difference.description}"
    return MismatchError(f"{what}\n{cause}\n{shown}", _place(small, (again or difference).output), culprit, path)


def _starting_from_its_state(call: Call) -> Call:
    """The call as the first of a program whose globals begin as earlier calls left them, so that it can be repeated."""
    module = call.module.clone()
    for name, definition in symbols(module).items():
        if name in call.state:
            type_, value = definition["type"], call.state[name]
            definition.attributes["initial_value" if definition.name == "memref.global" else "value"] = (
                constant_of(Builder(Block()).constant(value.item(), type_))
                if type_.element is type_
                else Dense(TensorType(type_.shape, type_.element), value)
            )
    return dataclasses.replace(call, module=module, state={})


def _place(call: Call, output: int) -> Location | None:
    """Where the op is that makes an output: for a memref argument, the last that has no result."""
    function = symbols(call.module)[call.function]
    *ops, end = function.regions[0].blocks[-1].ops
    if output < len(end.operands):
        return (end.operands[output].owner or function).location
    return next((op for op in reversed(ops) if not op.results), function).location


def write_reproducer(call: Call, context: Context, threads: int | None = None) -> Path:
    """The program, headed by the command that runs it, and its inputs, in a new folder."""
    module = call.module.clone()
    for function in func.functions(module):  # So the command need not name it.
        if function["sym_name"] != call.function:
            function.attributes["sym_visibility"] = "private"
    options = {
        "cpu": context.target.cpu if context.target != host() else None,
        "threads": threads,
        "quantize-activations": context.quantize_activations,
        "precision": context.precision if context.precision != "highest" else None,
    }
    command = ["stepwell", "run", "reproducer.mlir", "--verify"]
    command += [f"--{name}={value}" for name, value in options.items() if value]
    parent = os.environ.get("STEPWELL_REPRODUCERS") or tempfile.gettempdir()
    with files.reporting("write", parent):
        os.makedirs(parent, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="stepwell-mismatch-", dir=parent))
        for number, x in enumerate(call.arguments):
            with (folder / f"input{number}.npy").open("wb") as file:
                write_array(file, np.asarray(x))
            command.append(f"--input=@input{number}.npy")
        (folder / "reproducer.mlir").write_text(f"// {shlex.join(command)}\n{to_text(module)}", "utf-8")
    return folder / "reproducer.mlir"
