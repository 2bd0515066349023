"""Loops over scalars, written as Python: for the ops that no `linalg.generic` can express.

One builder serves a whole nest. It is moved into a body while that is written, and moved back afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepwell.dialects import scf
from stepwell.ir import Builder, Value, splat_of

Body = Callable[..., Sequence[Value]]


def _operator(name: str, **attributes: str) -> Callable[[Int, Number], Int]:
    def apply(x: Int, y: Number) -> Int:
        other = y.value if isinstance(y, Int) else y if isinstance(y, Value) else x.b.constant(y, x.value.type)
        return Int(x.b, x.b.value(name, [x.value, other], **attributes))

    return apply


@dataclass(frozen=True, eq=False)
class Int:
    """An index, integer or condition, with operators."""

    b: Builder
    value: Value

    __add__ = __radd__ = _operator("arith.addi")
    __sub__ = _operator("arith.subi")
    __mul__ = __rmul__ = _operator("arith.muli")
    __floordiv__ = _operator("arith.divsi")
    __and__ = _operator("arith.andi")
    __or__ = _operator("arith.ori")
    __xor__ = _operator("arith.xori")
    __lshift__ = _operator("arith.shli")
    __rshift__ = _operator("arith.shrui")
    __lt__ = _operator("arith.cmpi", predicate="slt")
    __le__ = _operator("arith.cmpi", predicate="sle")
    __gt__ = _operator("arith.cmpi", predicate="sgt")
    __ge__ = _operator("arith.cmpi", predicate="sge")
    equals = _operator("arith.cmpi", predicate="eq")
    at_most = _operator("arith.minsi")
    at_least = _operator("arith.maxsi")

    def __rsub__(self, other: int) -> Int:
        return Int(self.b, self.b.constant(other, self.value.type)) - self

    def choose(self, if_true: Number, if_false: Number) -> Int:
        return Int(self.b, self.b.value("arith.select", [self.value, *values(self.b, if_true, if_false)]))


Number = Int | Value | int


def values(b: Builder, *numbers: Number) -> list[Value]:
    """A Python integer becomes an index."""
    return [x.value if isinstance(x, Int) else x if isinstance(x, Value) else b.constant(x) for x in numbers]


def offsets(*numbers: Number) -> list[int | Value]:
    """The other way round: a constant becomes a Python integer."""
    plain = [x.value if isinstance(x, Int) else x for x in numbers]
    return [x if isinstance(x, int) or splat_of(x) is None else int(splat_of(x)) for x in plain]


def load(b: Builder, source: Value, *position: Number) -> Value:
    return b.value("tensor.extract", [source, values(b, *position)])


def store(b: Builder, element: Number, destination: Value, *position: Number) -> Value:
    return b.value("tensor.insert", [*values(b, element), destination, values(b, *position)])


def _within(b: Builder, inner: Builder, body: Body, *arguments: Int | Value) -> Sequence[Value]:
    with b.moved_to(inner):
        return body(*arguments)


def loop(b: Builder, start: Number, stop: Number, carried: Sequence[Number], body: Body) -> list[Value]:
    """`for i in range(start, stop): carried = body(i, *carried)`"""
    inits = values(b, *carried)
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= 1:
        return list(body(Int(b, b.constant(start)), *inits)) if stop > start else inits
    lower, upper = offsets(start, stop)
    return scf.for_(b, lower, upper, 1, inits, lambda inner, i, *rest: _within(b, inner, body, Int(b, i), *rest))


def nest(b: Builder, ranges: Sequence[tuple[Number, Number]], carried: Sequence[Number], body: Body) -> list[Value]:
    """A loop for each range, outermost first: `carried = body(list of indices, *carried)`."""

    def level(outer: list[Int], inits: Sequence[Number]) -> list[Value]:
        if len(outer) == len(ranges):
            return list(body(outer, *values(b, *inits)))
        return loop(b, *ranges[len(outer)], inits, lambda i, *rest: level([*outer, i], rest))

    return level([], carried)


def when(b: Builder, condition: Int, carried: Sequence[Value], body: Body) -> list[Value]:
    """`if condition: carried = body(*carried)`"""
    types = [value.type for value in carried]
    return scf.if_(b, condition.value, types, lambda inner: _within(b, inner, body, *carried), lambda _: carried)
