"""A complex number as two real values, and its arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepwell.builders.formulas import Emitter, Scalar, select
from stepwell.ir.builder import constant_of
from stepwell.ir.core import Value
from stepwell.ir.types import ComplexType, Type


@dataclass(frozen=True)
class Complex:
    re: Scalar
    im: Scalar

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def __neg__(self) -> Complex:
        return Complex(-self.re, -self.im)

    def conjugate(self) -> Complex:
        return Complex(self.re, -self.im)

    def times_i(self) -> Complex:
        return Complex(-self.im, self.re)

    def over_i(self) -> Complex:
        return Complex(self.im, -self.re)

    def scaled(self, factor: Scalar | float) -> Complex:
        return Complex(self.re * factor, self.im * factor)

    def like(self, re: Scalar | float, im: Scalar | float = 0) -> Complex:
        return Complex(self.re.like(re), self.im.like(im))

    def to(self, part: Type) -> Complex:
        return Complex(self.re.to(part), self.im.to(part))

    def equals(self, other: Complex) -> Scalar:
        return self.re.equals(other.re) & self.im.equals(other.im)

    def is_zero(self) -> Scalar:
        return self.re.equals(0) & self.im.equals(0)

    def is_inf(self) -> Scalar:
        return self.re.is_inf() | self.im.is_inf()

    def is_finite(self) -> Scalar:
        return self.re.is_finite() & self.im.is_finite()

    def sizes(self) -> tuple[Scalar, Scalar]:
        """The larger and the smaller part, without their signs."""
        x, y = abs(self.re), abs(self.im)
        return select(x < y, y, x), select(x < y, x, y)

    def direction(self) -> Complex:
        """For an infinite number: 1 for each infinite part and 0 for the other, with their signs."""
        re, im = (select(abs(x).equals(math.inf), x.like(1), 0).with_sign_of(x) for x in (self.re, self.im))
        return Complex(re, im)


def choose(condition: Scalar, then: Complex, otherwise: Complex) -> Complex:
    return Complex(select(condition, then.re, otherwise.re), select(condition, then.im, otherwise.im))


def take_apart(emitter: Emitter, value: Value) -> Complex:
    assert isinstance(value.type, ComplexType)
    part = value.type.part
    if (create := value.made_by("complex.create")) is not None:
        return Complex(*(Scalar(emitter, operand) for operand in create.operands))
    if (number := constant_of(value)) is not None:
        return Complex(emitter.constant(number.real, part), emitter.constant(number.imag, part))
    return Complex(*(emitter.op(name, [Scalar(emitter, value)], part) for name in ("complex.re", "complex.im")))


def apply_complex(emitter: Emitter, formula: Callable[..., Complex | Scalar], operands: Sequence[Value]) -> Value:
    """Take the complex operands apart, apply the formula, and put a complex result together."""
    result = formula(*(take_apart(emitter, x) if x.type.is_complex else Scalar(emitter, x) for x in operands))
    if isinstance(result, Complex):
        result = emitter.op("complex.create", [result.re, result.im], ComplexType(result.re.type))
    return result.value
