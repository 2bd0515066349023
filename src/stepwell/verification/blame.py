"""Explains a mismatch: the pass, the line, and a small program that shows it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from stepwell import files, pipeline
from stepwell.errors import Location, RunError, StepwellError
from stepwell.frontends.weights import write_array
from stepwell.ir import Context, Operation, Pass, symbols, to_text, verify
from stepwell.reference.numbers import Array
from stepwell.runtime.arrays import dense_copy
from stepwell.runtime.function import Program
from stepwell.verification.expectation import Call, Difference, Expectation
from stepwell.verification.reduce import reduce_call

BACK_END = "the back end"
Runner = Callable[[Call, Context], list[Array]]


class MismatchError(RunError):
    """Compiled code disagrees with the reference."""

    def __init__(self, message: str, location: Location | None, culprit: str, reproducer: Path) -> None:
        super().__init__(message, location)
        self.culprit = culprit
        """The first pass after which the values differ."""
        self.reproducer = reproducer


def outputs_of(outcome: Array, arguments: Sequence[Array], in_place: Sequence[int]) -> list[Array]:
    """What a call of compiled code returned and changed, listed as `Call.interpret` lists it."""
    results = outcome if isinstance(outcome, tuple) else () if outcome is None else (outcome,)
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
            difference = expectation.difference(expectation.call.interpret(module))
        except StepwellError as error:
            raise _Found(finished.name, error.message) from None
        if difference is not None:
            raise _Found(finished.name, difference.description)

    try:
        pipeline.build(expectation.call.module.clone(), context, after=after)
    except _Found as found:
        return found.args[0], found.args[1]
    return BACK_END, ""


def explain(call: Call, difference: Difference, context: Context, run: Runner = run_natively) -> MismatchError:
    def mismatch(trial: Call) -> Difference | None:
        try:
            return Expectation(trial, context.quantize_activations).difference(run(trial, context))
        except StepwellError:
            return None

    small = call if call.state else reduce_call(call, lambda trial: mismatch(trial) is not None)
    culprit, _ = first_faulty_pass(Expectation(small, context.quantize_activations), context)
    path = write_reproducer(small, context)
    where = "every pass keeps the values, so the fault is in the back end or the runtime"
    message = (
        f"output {difference.output} of @{call.function} differs from the reference: {difference.description}\n"
        f"{where if culprit == BACK_END else f'the values first differ after the pass {culprit!r}'}\n"
        f"a program that shows it is in {path}"
    )
    return MismatchError(message, _place(small, difference.output if small is call else 0), culprit, path)


def _place(call: Call, output: int) -> Location | None:
    """Where the op is that makes an output."""
    function = symbols(call.module)[call.function]
    returned = function.regions[0].blocks[-1].terminator.operands
    owner = returned[output].owner if output < len(returned) else None
    return (owner or function).location


def write_reproducer(call: Call, context: Context) -> Path:
    """The program, headed by the command that runs it, and its inputs, in a new folder."""
    parent = os.environ.get("STEPWELL_REPRODUCERS") or tempfile.gettempdir()
    with files.reporting("write", parent):
        os.makedirs(parent, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="stepwell-mismatch-", dir=parent))
        command = f"stepwell run reproducer.mlir --verify --function {call.function}"
        if context.quantize_activations:
            command += f" --quantize-activations {context.quantize_activations}"
        for number, x in enumerate(call.arguments):
            write_array(str(folder / f"input{number}.npy"), np.asarray(x))
            command += f" --input @input{number}.npy"
        (folder / "reproducer.mlir").write_text(f"// {' '.join(command.splitlines())}\n{to_text(call.module)}", "utf-8")
    return folder / "reproducer.mlir"
