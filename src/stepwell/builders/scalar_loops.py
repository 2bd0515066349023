"""Loops over scalars, written as Python: for the ops that no `linalg.generic` can express.

One builder serves a whole nest. It is moved into a body while that is written, and moved back afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from stepwell.builders.formulas import Scalar
from stepwell.dialects import scf, views
from stepwell.dialects.stepwell import INDEPENDENT, LABEL
from stepwell.ir import Builder, Operation, Value
from stepwell.sizes import likely

Body = Callable[..., Sequence[Value]]
Number = Scalar | Value | int


def values(b: Builder, *numbers: Number) -> list[Value]:
    """A Python integer becomes an index."""
    return [x.value if isinstance(x, Scalar) else x if isinstance(x, Value) else b.constant(x) for x in numbers]


def offsets(*numbers: Number) -> list[int | Value]:
    """As the offsets of a slice, in which a constant is a Python integer."""
    return [views.folded(x.value if isinstance(x, Scalar) else x) for x in numbers]


def load(b: Builder, source: Value, *position: Number) -> Value:
    return b.value("tensor.extract", [source, values(b, *position)])


def store(b: Builder, element: Number, destination: Value, *position: Number) -> Value:
    return b.value("tensor.insert", [*values(b, element), destination, values(b, *position)])


def _within(b: Builder, inner: Builder, body: Body, *arguments: Scalar | Value) -> Sequence[Value]:
    with b.moved_to(inner):
        return body(*arguments)


def loop(b: Builder, start: Number, stop: Number, carried: Sequence[Number], body: Body) -> list[Value]:
    """`for i in range(start, stop): carried = body(i, *carried)`"""
    inits = values(b, *carried)
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= 1:
        return list(body(Scalar.of(b, b.constant(start)), *inits)) if stop > start else inits
    lower, upper = offsets(start, stop)
    return scf.for_(b, lower, upper, 1, inits, lambda inner, i, *rest: _within(b, inner, body, Scalar.of(b, i), *rest))


def nest(b: Builder, ranges: Sequence[tuple[Number, Number]], carried: Sequence[Number], body: Body) -> list[Value]:
    """A loop for each range, outermost first: `carried = body(list of indices, *carried)`."""

    def level(outer: list[Scalar], inits: Sequence[Number]) -> list[Value]:
        if len(outer) == len(ranges):
            return list(body(outer, *values(b, *inits)))
        return loop(b, *ranges[len(outer)], inits, lambda i, *rest: level([*outer, i], rest))

    return level([], carried)


def _last(b: Builder) -> Operation | None:
    return b.point.previous if b.point else b.block.last


def independent(b: Builder, sizes: Sequence[int], cycles: int, carried: Sequence[Number], body: Body) -> list[Value]:
    """As `nest`, where each iteration uses only its own part of what is carried, so that threads may share them.

    `cycles` is roughly what one takes.
    """

    def row(number: Scalar, *rest: Value) -> Sequence[Value]:
        indices: list[Scalar] = []
        for size in reversed(sizes[1:]):
            indices.insert(0, number.apply("arith.remui", size))
            number = number.apply("arith.divui", size)
        return body([number, *indices], *rest)

    if math.prod(sizes) in (0, 1):
        return nest(b, [(0, size) for size in sizes], carried, body)
    results = loop(b, 0, math.prod(sizes), carried, row)
    assert results[0].owner is not None
    results[0].owner.attributes[INDEPENDENT] = max(1, min(int(likely(cycles)), 1 << 40))
    return results


@contextmanager
def labelled(b: Builder, label: str) -> Iterator[None]:
    """Name the outermost loops that are made meanwhile."""
    before = _last(b)
    yield
    op = _last(b)
    while op is not None and op is not before:
        if op.name == "scf.for":
            op.attributes[LABEL] = label
        op = op.previous


def when(b: Builder, condition: Scalar, carried: Sequence[Value], body: Body) -> list[Value]:
    """`if condition: carried = body(*carried)`"""
    types = [value.type for value in carried]
    return scf.if_(b, condition.value, types, lambda inner: _within(b, inner, body, *carried), lambda _: carried)
