"""Formulas as ordinary arithmetic: `(x * x + 1).sqrt()` makes three ops, on a scalar or on each lane of a vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from stepwell.ir.builder import Builder, splat_of
from stepwell.ir.core import Block, Operation, Value
from stepwell.ir.operators import Operators
from stepwell.ir.types import FloatType, IntegerType, Type, i1
from stepwell.sizes import likely

# The op or the predicate of each operator, on floats and on integers.
_OPS = {
    "+": ("arith.addf", "arith.addi"),
    "-": ("arith.subf", "arith.subi"),
    "*": ("arith.mulf", "arith.muli"),
    "/": ("arith.divf", "arith.divsi"),
}
_INTEGER_OPS = {"&": "arith.andi", "|": "arith.ori", "^": "arith.xori", "<<": "arith.shli", ">>": "arith.shrui"}
_PREDICATES = {
    "<": ("olt", "slt"), "<=": ("ole", "sle"), ">": ("ogt", "sgt"), ">=": ("oge", "sge"),
    "==": ("oeq", "eq"), "!=": ("une", "ne"),
}  # fmt: skip


class Emitter:
    """Makes ops, and each constant once in a block. Within a block, its builder may only move forward."""

    def __init__(self, b: Builder, has_fma: bool = False, has_half: bool = False) -> None:
        self.b = b
        self.has_fma = has_fma
        self.has_half = has_half
        """Whether the target converts between f16 and f32."""
        self._constants: dict[tuple[Block, Type, float, float], Scalar] = {}

    def inside(self, b: Builder) -> Emitter:
        return Emitter(b, self.has_fma, self.has_half)

    def op(self, name: str, operands: Sequence[Scalar], type_: Type, **attributes: Any) -> Scalar:
        op = Operation(name, [x.value for x in operands], (type_,), attributes, (), (), self.b.location)
        return Scalar(self, self.b.insert(op).results[0])

    def constant(self, number: float, type_: Type) -> Scalar:
        key = self.b.block, type_, number, math.copysign(1, likely(number))  # type: ignore[arg-type]
        if key not in self._constants:
            self._constants[key] = Scalar(self, self.b.constant(number, type_))
        return self._constants[key]


def with_emitters(ops: Iterable[Operation], **features: bool) -> Iterator[tuple[Operation, Emitter]]:
    """Each op, in program order, with an emitter that inserts before it. The ops of a block share their constants."""
    emitters: dict[Block, Emitter] = {}
    for op in ops:
        b = Builder.before(op)
        emitter = emitters.setdefault(b.block, Emitter(b, **features))
        emitter.b = b
        yield op, emitter


def _unary(name: str) -> Callable[[Scalar], Scalar]:
    return lambda self: self.apply(name)


class Scalar(Operators):
    """A value. A Python number beside it becomes a constant of its type. Integers are signed, but `>>` is logical."""

    __slots__ = ("emitter", "type", "value")

    def __init__(self, emitter: Emitter, value: Value) -> None:
        self.emitter = emitter
        self.value = value
        self.type = value.type

    @staticmethod
    def of(b: Builder, value: Value) -> Scalar:
        """For code that has a builder, and needs no feature of the target."""
        return Scalar(Emitter(b), value)

    def like(self, other: Scalar | Value | float) -> Scalar:
        if isinstance(other, Scalar):
            return other
        return Scalar(self.emitter, other) if isinstance(other, Value) else self.emitter.constant(other, self.type)

    def operate(self, symbol: str, other: Scalar) -> Scalar:
        column = 0 if self.type.is_float else 1
        if symbol in _PREDICATES:
            return self.compare(_PREDICATES[symbol][column], other)
        return self.emitter.op(_INTEGER_OPS.get(symbol) or _OPS[symbol][column], (self, other), self.type)

    def compare(self, predicate: str, other: Scalar | Value | float) -> Scalar:
        name = "arith.cmpf" if self.type.is_float else "arith.cmpi"
        return self.emitter.op(name, (self, self.like(other)), self.type.with_element(i1), predicate=predicate)

    def apply(self, name: str, *others: Scalar | Value | float) -> Scalar:
        return self.emitter.op(name, (self, *map(self.like, others)), self.type)

    def cast(self, name: str, element: Type) -> Scalar:
        return self.emitter.op(name, (self,), self.type.with_element(element))

    __abs__ = _unary("math.absf")
    sqrt = _unary("math.sqrt")
    floor = _unary("math.floor")
    exp = _unary("math.exp")
    expm1 = _unary("math.expm1")
    log = _unary("math.log")
    log1p = _unary("math.log1p")
    sin = _unary("math.sin")
    cos = _unary("math.cos")

    def __neg__(self) -> Scalar:
        return self.apply("arith.negf") if self.type.is_float else 0 - self

    def __invert__(self) -> Scalar:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the program runs: use `select`")

    @property
    def width(self) -> int:
        return self.type.element.width

    @property
    def format(self) -> FloatType:
        assert isinstance(self.type.element, FloatType)
        return self.type.element

    @property
    def known(self) -> Any:
        """The number in every lane, if it is a constant; else None."""
        broadcast = self.value.made_by("vector.broadcast")
        return splat_of(broadcast.operands[0] if broadcast else self.value)

    def bits(self) -> Scalar:
        return self.cast("arith.bitcast", IntegerType(self.width))

    def as_float(self, element: Type) -> Scalar:
        return self.cast("arith.bitcast", element)

    def to(self, element: Type) -> Scalar:
        """A float in a wider or narrower float type, or an unsigned integer in another width."""
        if element is self.type.element:
            return self
        wider, narrower = ("arith.extf", "arith.truncf") if self.type.is_float else ("arith.extui", "arith.trunci")
        return self.cast(wider if element.width > self.width else narrower, element)

    def with_sign_of(self, other: Scalar) -> Scalar:
        return self.apply("math.copysign", other)

    def is_negative(self) -> Scalar:
        """Whether the sign bit is set."""
        return self.bits() < 0

    def is_nan(self) -> Scalar:
        return self.differs(self)

    def is_inf(self) -> Scalar:
        return abs(self).equals(math.inf)

    def is_finite(self) -> Scalar:
        return abs(self) < math.inf

    def is_whole(self) -> Scalar:
        return self.floor().equals(self)

    def at_most(self, limit: Scalar | Value | float) -> Scalar:
        """NaN stays NaN. On x86 a float comparison and select are one instruction, and `arith.minimumf` is not."""
        return select(self > limit, limit, self) if self.type.is_float else self.apply("arith.minsi", limit)

    def at_least(self, limit: Scalar | Value | float) -> Scalar:
        return select(self < limit, limit, self) if self.type.is_float else self.apply("arith.maxsi", limit)


def select(condition: Scalar, then: Scalar | Value | float, otherwise: Scalar | Value | float) -> Scalar:
    model = condition.like(then if isinstance(then, Scalar | Value) else otherwise)
    assert isinstance(then, Scalar | Value) or isinstance(otherwise, Scalar | Value), "two numbers have no type"
    return condition.emitter.op("arith.select", (condition, model.like(then), model.like(otherwise)), model.type)


def first_of(*cases: tuple[Scalar, Scalar | float], otherwise: Scalar) -> Scalar:
    """The value of the first case whose condition holds."""
    for condition, value in reversed(cases):
        otherwise = select(condition, value, otherwise)
    return otherwise


def fma(x: Scalar, y: Scalar | float, z: Scalar | float) -> Scalar:
    """x * y + z, rounded once where the target can do so."""
    return x.apply("math.fma", y, z) if x.emitter.has_fma else x * y + z


def polynomial(x: Scalar, coefficients: dict[int, tuple[float, ...]] | Sequence[float]) -> Scalar:
    """By Horner's rule. The coefficients come lowest first."""
    *rest, second, highest = coefficients[x.width] if isinstance(coefficients, dict) else coefficients
    result = x + second if highest == 1 else fma(x, highest, second)
    for coefficient in reversed(rest):
        result = fma(result, x, coefficient)
    return result


def split(x: Scalar) -> tuple[Scalar, Scalar]:
    """Two halves that add up to `x`, short enough that a product with the high one is exact."""
    high = (x.bits() & (-1 << (x.format.mantissa_bits // 2 + 1))).as_float(x.format)
    return high, x - high
