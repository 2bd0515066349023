"""Finds the layers of an unrolled network: runs of ops that repeat, and can be cut apart at no cost.

Only the *spine* is compared: the products and reductions, and the ops that depend on one. A cut must not part two ops
that would have been fused, so every value that crosses it must be one that is stored anyway.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator

from stepwell.ir import Block, Operation, Value

LEAST_REPEATS = 3
_LEAST_OPS = 8
_PERIODS_TRIED = 12
_NEIGHBOURS = 12
"""How many later products of the same shape each one is paired with, to find the length of a layer."""
_STARTS = ("stablehlo.dot_general", "stablehlo.convolution", "stablehlo.reduce")
_STORED = ("stablehlo.dynamic_update_slice", "stablehlo.scatter")
_ARITHMETIC = {f"stablehlo.{name}" for name in ("add", "subtract", "multiply", "divide", "maximum", "tanh", "logistic")}
_CHOOSES_A_LAYOUT = ("stablehlo.convolution", "stablehlo.reduce_window")
"""Ops that keep a layer inline: the layout that they choose must spread to their neighbours, and a call stops it."""


def find_spine(block: Block) -> dict[Operation, int]:
    spine: dict[Operation, int] = {}
    for op in block:
        operands = (*op.operands, *op.captures()) if op.regions else op.operands
        if op.name in _STARTS or any(operand.owner in spine for operand in operands):
            spine[op] = len(spine)
    return spine


def readers(value: Value) -> list[Operation]:
    """The ops beside its own that use a value, or hold an op that does."""
    return [next(op for op in (user, *user.ancestors()) if op.parent is value.home) for user in value.uses]


def is_movable(op: Operation) -> bool:
    names = (inner.name for inner in op.walk())
    is_plain = all(name.startswith(("stablehlo.", "chlo.")) and name not in _CHOOSES_A_LAYOUT for name in names)
    return is_plain and op.is_pure and all(x.type.is_static and x.type.size for x in op.results)


def _is_stored(op: Operation, spine: dict[Operation, int]) -> bool:
    """Whether fusion will leave the result in memory: an update, a product's operand, or a residual sum.

    So is an array that is quantized by its own range, which is found from its bits before the array is read again.
    """
    if op.name in _STORED:
        return True
    if op.name not in _ARITHMETIC:
        return False
    whole = {x for x in op.operands if x.owner in spine and not x.made_by("stablehlo.broadcast_in_dim")}
    users = op.result.uses
    is_measured = any(user.name == "stablehlo.bitcast_convert" for user in users)
    return ((len(whole) > 1 or is_measured) and len(users) > 1) or any(
        user.name == "stablehlo.dot_general" for user in users
    )


def _free_cuts(spine: dict[Operation, int]) -> list[bool]:
    """For each position, whether the spine may be cut before it."""
    free, blocked_until = [], -1
    for op, position in spine.items():
        free.append(position > blocked_until)
        if not _is_stored(op, spine):
            users = (user for result in op.results for user in readers(result) if not user.has("terminator"))
            blocked_until = max([blocked_until, *(spine.get(user, len(spine)) for user in users)])
    return [*free, True]


def _likely_periods(spine: dict[Operation, int], outlines: list[Hashable]) -> list[int]:
    """The most common distances between products that are alike."""
    places: dict[Hashable, list[int]] = {}
    for op, position in spine.items():
        if op.name == "stablehlo.dot_general":
            places.setdefault(outlines[position], []).append(position)
    distances = Counter(
        later - first
        for each in places.values()
        for n, first in enumerate(each)
        for later in each[n + 1 : n + 1 + _NEIGHBOURS]
    )
    return sorted(period for period, _ in distances.most_common(_PERIODS_TRIED) if period >= _LEAST_OPS)


def find_repeats(block: Block) -> Iterator[list[list[Operation]]]:
    """For each run, the spine of each repeat. The repeats look alike, but have yet to be compared in full."""
    spine = find_spine(block)
    if len(spine) < LEAST_REPEATS * _LEAST_OPS:
        return
    ops, free = list(spine), _free_cuts(spine)
    outlines: list[Hashable] = [(op.name, *[x.type for x in op.results]) if is_movable(op) else op for op in ops]
    for period in _likely_periods(spine, outlines):
        end = 0
        for is_same, run in itertools.groupby([x == y for x, y in zip(outlines, outlines[period:], strict=False)]):
            start, end = end, end + len(list(run))
            firsts = [at for at in range(start, min(start + 2 * period, end)) if free[at]] if is_same else []
            choices = (
                list(itertools.takewhile(free.__getitem__, range(at, end + period + 1, period))) for at in firsts
            )
            cuts = max(
                choices, key=lambda cuts: (len(cuts), cuts), default=[]
            )  # The first layer's start often differs.
            if len(cuts) > LEAST_REPEATS:
                first = cuts[0]
                outlines[first : cuts[-1]] = ops[first : cuts[-1]]  # No longer period may take them again.
                free[first + 1 : cuts[-1]] = [False] * (cuts[-1] - first - 1)
                yield [ops[at : at + period] for at in cuts[:-1]]
