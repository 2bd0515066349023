"""Inlines the branches and loops whose outcome is known, and drops the unused values of loops and Linalg ops."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

from stepwell.dialects import linalg, scf
from stepwell.ir import Block, Builder, Operation, Outcome, Value, rewrite, splat_of
from stepwell.ir.definition import SEGMENTS
from stepwell.ir.types import i1
from stepwell.passes.rules import rewrites_in

T = TypeVar("T")


def _without(items: Sequence[T], positions: Collection[int], first: int = 0) -> list[T]:
    return [item for position, item in enumerate(items, -first) if position not in positions]


@rewrite("scf.if", "scf.index_switch", "scf.execute_region")
def inline_taken_region(op: Operation, b: Builder) -> Outcome:
    """if true { x } else { y } -> x"""
    if op.name == "scf.execute_region":
        return b.take(op.body) if len(op.regions[0].blocks) == 1 and not op["no_inline"] else None
    region = scf.taken_region(op)
    if region is None:
        return None
    return b.take(region.entry) if region.blocks else []


@rewrite("stepwell.choose")
def take_chosen_option(op: Operation, b: Builder) -> Outcome:
    """choose(1, x, y) -> y"""
    number, options = splat_of(op.operands[0]), op.operands[1:]
    return None if number is None else options[min(max(int(number), 0), len(options) - 1)]


@rewrite("scf.if", "scf.index_switch")
def drop_branch_results(op: Operation, b: Builder) -> Outcome:
    """A result that is unused, or the same value on every path, is not yielded."""
    ends = [region.entry.terminator for region in op.regions if region.blocks]
    dropped = set()
    for position, result in enumerate(op.results):
        if len(ends) > 1 and len({end.operands[position] for end in ends}) == 1:  # Defined outside the regions.
            result.replace_uses(ends[0].operands[position])
        if not result.uses:
            dropped.add(position)
    for end in ends if dropped else ():
        end.set_operands(_without(end.operands, dropped))
    op.results = _without(op.results, dropped)
    return op if dropped else None


@rewrite("scf.for")
def unroll_trivial_loop(op: Operation, b: Builder) -> Outcome:
    """A loop of no iterations gives its initial values, and a loop of one is its body."""
    lower, upper, step = (splat_of(bound) for bound in op.operands[:3])
    if op.operands[0] is op.operands[1]:
        return op.operands[3:]
    if lower is None or upper is None or op.operands[0].type is i1:
        return None
    if lower >= upper:
        return op.operands[3:]
    is_once = step is not None and lower + step >= upper
    return b.take(op.body, [op.operands[0], *op.operands[3:]]) if is_once else None


def _prune(
    block: Block, carried: Sequence[Value], wanted: Iterable[int]
) -> tuple[set[int], set[Value], list[Operation]]:
    """For a body that yields the next value of each of `carried`: the positions, values and ops that are needed."""
    *ops, end = block.ops
    positions = {argument: position for position, argument in enumerate(carried)}
    kept, live = set(wanted), {op for op in ops if not op.is_pure}
    pending = [end.operands[position] for position in kept]
    pending += [value for op in live for inner in op.walk() for value in inner.operands]
    needed: set[Value] = set()
    while pending:
        value = pending.pop()
        if value in needed:
            continue
        needed.add(value)
        if value in positions:
            kept.add(positions[value])
            pending.append(end.operands[positions[value]])
        elif (owner := value.owner) is not None and owner.parent is block and owner not in live:
            live.add(owner)
            pending += [operand for inner in owner.walk() for operand in inner.operands]
    return kept, needed, [op for op in ops if op not in live]


@rewrite("scf.for")
def drop_loop_carries(op: Operation, b: Builder) -> Outcome:
    """A carried value that never changes, or that nothing needs, is not carried."""
    carried, end = op.body.arguments[1:], op.body.terminator
    for position, (argument, init) in enumerate(zip(carried, op.operands[3:], strict=True)):
        if end.operands[position] in (argument, init):
            argument.replace_uses(init)
            op.results[position].replace_uses(init)
    if all(result.uses for result in op.results):
        return None
    kept, _, dead = _prune(op.body, carried, (i for i, result in enumerate(op.results) if result.uses))
    dropped = set(range(len(carried))) - kept
    if not dropped:
        return None
    end.set_operands(_without(end.operands, dropped))
    for inner in reversed(dead):
        inner.erase()
    op.set_operands(_without(op.operands, dropped, 3))
    op.body.arguments, op.results = _without(op.body.arguments, dropped, 1), _without(op.results, dropped)
    return op


@rewrite("linalg.generic")
def drop_unused_operands(op: Operation, b: Builder) -> Outcome:
    """Drop repeated or unread inputs and unused outputs, except an operand that gives a loop its size."""
    count, maps, arguments = len(linalg.inputs(op)), op["indexing_maps"], op.body.arguments
    if len(set(op.operands[:count])) < count:
        first: dict[object, Value] = {}
        for operand, map_, argument in zip(op.operands[:count], maps, arguments, strict=False):
            argument.replace_uses(first.setdefault((operand, map_), argument))
    if all(value.uses for value in (*arguments[:count], *op.results)):
        return None
    wanted = [i for i in range(len(arguments) - count) if not op.results or op.results[i].uses]
    kept, needed, dead = _prune(op.body, arguments[count:], wanted or [0])
    unused = [i for i in range(len(arguments)) if (arguments[i] not in needed if i < count else i - count not in kept)]
    dropped: set[int] = set()
    for position in unused:
        sized = {result.dim for map_ in _without(maps, dropped | {position}) for result in map_.results}
        if sized.issuperset(range(maps[0].dims)):
            dropped.add(position)
        elif position >= count:
            return None
    if not dropped:
        return None
    outputs = {position - count for position in dropped}
    op.body.terminator.set_operands(_without(op.body.terminator.operands, outputs))
    for inner in reversed(dead):
        inner.erase()
    op.set_operands(_without(op.operands, dropped))
    op.body.arguments, op.results = _without(arguments, dropped), _without(op.results, outputs)
    inputs = len(_without(range(count), dropped))
    op.attributes |= {"indexing_maps": tuple(_without(maps, dropped)), SEGMENTS: (inputs, len(op.operands) - inputs)}
    return op


@rewrite("cf.assert")
def drop_true_assertion(op: Operation, b: Builder) -> Outcome:
    return [] if splat_of(op.operands[0]) else None


REWRITES = rewrites_in(globals())
