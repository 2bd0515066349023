"""Rewrites, and the driver that applies them until none matches.

@rewrite("arith.subi")
def subtract_self(op: Operation, b: Builder) -> Outcome:
    if op.operands[0] is not op.operands[1]:
        return None
    return b.constant(0, op.result.type)
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from stepwell.ir.builder import Builder
from stepwell.ir.core import Operation, Value
from stepwell.ir.passes import Context


@dataclass(frozen=True)
class Declined:
    """The rewrite is about ops like this one, but does not apply. The reason becomes a remark."""

    reason: str


def reason_of(outcome: object) -> str | None:
    """For a remark: why a rewrite declined, or None if it did not."""
    return outcome.reason if isinstance(outcome, Declined) else None


Outcome = Value | Sequence[Value] | Operation | Declined | None
"""The values or op that replace the op; the op itself if it changed in place; or None if it is of no concern."""


@dataclass(frozen=True, eq=False)
class Rewrite:
    names: tuple[str, ...]
    function: Callable[[Operation, Builder], Outcome]

    def __call__(self, op: Operation, b: Builder) -> Outcome:
        return self.function(op, b)


def rewrite(*names: str) -> Callable[[Callable[[Operation, Builder], Outcome]], Rewrite]:
    """Declare a rewrite of the ops with these names. Its builder inserts before the op."""
    return lambda function: Rewrite(names, function)


def apply_rewrites(
    root: Operation, rewrites: Iterable[Rewrite], context: Context, skip: Iterable[Operation] = ()
) -> None:
    """Rewrite the ops inside `root` to a fixed point, in program order, and erase those that die. `skip` are left."""
    by_name: dict[str, list[Rewrite]] = {}
    for rule in rewrites:
        for name in rule.names:
            by_name.setdefault(name, []).append(rule)
    pending = dict.fromkeys(reversed(root.walk()[1:]))
    for op in (inner for outer in skip for inner in outer.walk()):
        pending.pop(op, None)
    declined: dict[tuple[Operation, Rewrite], str] = {}
    while pending:
        op, _ = pending.popitem()
        block, previous = op.parent, op.previous
        if block is None:
            continue
        if not (op.results and op.results[0].uses) and op.is_dead:  # The first test is quicker, and mostly enough.
            pending.update(dict.fromkeys(_producers(_used(op))))
            op.erase()
            continue
        if op.name not in by_name:
            continue
        b = Builder(block, op, op.location)
        used = _used(op) if op.regions else op.operands  # As they are now: a rule may change them.
        for rule in by_name[op.name]:
            outcome = rule.function(op, b)
            if outcome is None:
                continue
            if isinstance(outcome, Declined):
                declined[op, rule] = outcome.reason
                continue
            context.remark(rule.function.__name__, op)
            made = _ops_between(previous.next if previous and previous.parent else block.first, op)
            users = [user for result in op.results for user in result.uses]
            if outcome is op:
                made += op.walk()
            elif isinstance(outcome, Operation):
                op.replace(outcome.results)
            else:
                op.replace([outcome] if isinstance(outcome, Value) else outcome)
            pending.update(dict.fromkeys([*users, *reversed(made), *_producers(used)]))
            break
    for (op, rule), reason in declined.items():
        if op.parent is not None:
            context.remark(rule.function.__name__, op, reason)


def _used(op: Operation) -> list[Value]:
    return [value for inner in op.walk() for value in inner.operands]


def _producers(values: list[Value]) -> list[Operation]:
    return [value.owner for value in values if value.owner]


def _ops_between(first: Operation | None, end: Operation) -> list[Operation]:
    ops = []
    while first is not None and first is not end:
        ops += first.walk()
        first = first.next
    return ops


def erase_dead(root: Operation) -> None:
    """Erase the ops inside `root` whose results nothing needs."""
    for region in root.regions:
        for block in reversed(region.blocks):
            for op in reversed(block.ops):
                if not (op.results and op.results[0].uses) and op.is_dead:
                    op.erase()
                elif op.regions:
                    erase_dead(op)
