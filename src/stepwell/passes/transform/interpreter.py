"""Runs a module's transform script. A handle is a list of the program's ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stepwell.dialects.transform import ENTRY_POINT, included, required_name
from stepwell.errors import CompileError
from stepwell.ir import Block, Context, Operation, Region, Value, register_pass

if TYPE_CHECKING:
    from stepwell.passes.transform.steps import Handle


@register_pass("transform-interpreter")
def transform_interpreter(module: Operation, context: Context, *, entry_point: str = ENTRY_POINT) -> None:
    """Apply the module's `transform.named_sequence @__transform_main` to the module.

    transform.named_sequence @__transform_main(%root: !transform.any_op) {
      %0 = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
      %1 = transform.structured.generalize %0 : (!transform.any_op) -> !transform.any_op
      transform.yield
    }
    makes each `linalg.matmul` a `linalg.generic`. The script stays in the module.
    """
    script = _take_script(module)
    entry = _find(script, entry_point)
    try:
        if entry is None:
            raise module.error(f"has no 'transform.named_sequence @{entry_point}' to run", CompileError)
        _run_entry(entry, module, context)
    finally:
        for op in script.body:
            module.body.insert(op.detach())


@register_pass("transform-apply-and-drop")
def transform_apply_and_drop(module: Operation, context: Context) -> None:
    """Apply the module's transform script, if it has one, and remove the script."""
    entry = _find(_take_script(module), ENTRY_POINT)
    module.attributes.pop("transform.with_named_sequence", None)
    if entry is not None:
        _run_entry(entry, module, context)


def _take_script(module: Operation) -> Operation:
    """Move the sequences, and the modules that hold nothing else, out of reach of the passes that they run."""
    script = Operation("builtin.module", regions=[Region(Block())])
    for op in module.body:
        members = op.body.ops if op.name == "builtin.module" else [op]
        if members and all(member.name == "transform.named_sequence" for member in members):
            script.body.insert(op.detach())
    return script


def _find(script: Operation, name: str) -> Operation | None:
    return next((op for op in script.walk("transform.named_sequence") if op["sym_name"] == name), None)


def _run_entry(entry: Operation, module: Operation, context: Context) -> None:
    if len(entry.body.arguments) != 1:
        raise entry.error(f"takes the module as its one argument, but has {len(entry.body.arguments)}", CompileError)
    _Interpreter(module, context).run(entry, [[module]])


class _Interpreter:
    def __init__(self, module: Operation, context: Context) -> None:
        self.module, self.context = module, context
        self.running: list[Operation] = []

    def run(self, sequence: Operation, arguments: Sequence[Handle]) -> list[Handle]:
        handles: dict[Value, Handle] = {}
        _bind(sequence, handles, sequence.body.arguments, arguments)
        self.running.append(sequence)
        try:
            for step in sequence.body.ops[:-1]:
                _bind(step, handles, step.results, self._step(step, [handles[x] for x in step.operands]))
        finally:
            self.running.pop()
        return [handles[operand] for operand in sequence.body.terminator.operands]

    def _step(self, step: Operation, handles: Sequence[Handle]) -> Sequence[Handle]:
        from stepwell.passes.transform.steps import STEPS  # Few programs have a script, and importing takes time.

        for op in (op for handle in handles for op in handle):
            if op.parent is None and op is not self.module:
                raise step.error(f"uses a handle to a '{op.name}' that an earlier step replaced", CompileError)
        if step.name == "transform.include":
            return self._include(step, handles)
        if step.name not in STEPS:
            raise step.error("is not a step that a transform script can take", CompileError)
        return STEPS[step.name](step, handles, self.context)

    def _include(self, step: Operation, handles: Sequence[Handle]) -> Sequence[Handle]:
        sequence = included(step)
        if sequence in self.running:
            raise step.error(f"runs @{step['target']}, which is already running", CompileError)
        try:
            return self.run(sequence, handles)
        except CompileError as error:
            if step["failure_propagation_mode"] != "suppress":
                raise
            self.context.remark("transform_include", step, error.message)
            return [[] for _ in step.results]


def _bind(step: Operation, handles: dict[Value, Handle], values: Sequence[Value], given: Sequence[Handle]) -> None:
    for value, handle in zip(values, given, strict=True):
        for op in handle:
            if required_name(value.type) not in (None, op.name):
                raise step.error(f"has a handle of type {value.type}, but found a '{op.name}'", CompileError)
        handles[value] = handle
