"""Conversions to and from the floats narrower than f32, as integer arithmetic on their bits.

All of them go through f32, which holds each narrow value exactly. A wider source is first rounded to odd, which
remembers in the last bit that it was inexact, so that the second rounding gives what a single one would.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from stepwell.builders.formulas import Scalar, select
from stepwell.ir.types import FLOATS, FloatType, IntegerType, Type, f16, f32, f64, i32, i64

_POWERS_OF_TWO = FLOATS["f8E8M0FNU"]
_NARROW = frozenset(type_ for type_ in FLOATS.values() if type_.width < 32)
_QUIET_NAN = 0x7FC00000


class Encoding(NamedTuple):
    """What a float type's bits mean. The codes leave out the sign, unless they say otherwise."""

    bias: int
    sign: int
    """The sign bit."""
    infinity: int | None
    nan: int | None
    """With no negative zero, this is the sign bit alone."""
    overflow: int
    """What a value past the largest becomes."""

    @property
    def has_negative_zero(self) -> bool:
        return self.nan != self.sign


@functools.cache
def encoding(type_: FloatType) -> Encoding:
    bias = (1 << (type_.exponent_bits - 1)) - 1
    if type_ is _POWERS_OF_TWO:
        return Encoding(bias, 0, None, 0xFF, 0xFF)
    sign = 1 << (type_.width - 1)
    if type_.text.endswith("FNUZ"):
        return Encoding(11 if "B11" in type_.text else bias + 1, sign, None, sign, sign)
    if type_.text.endswith("FN"):
        return Encoding(bias, sign, None, sign - 1 if type_.width == 8 else None, sign - 1)
    infinity = sign - (1 << type_.mantissa_bits)
    return Encoding(bias, sign, infinity, infinity | 1 << (type_.mantissa_bits - 1), infinity)


def is_narrow(type_: Type) -> bool:
    return type_.element in _NARROW


def widen(x: Scalar) -> Scalar:
    """A narrow float as an f32."""
    type_ = x.format
    if x.known is not None:
        return x.emitter.constant(float(x.known), x.type.with_element(f32))
    if type_ is f16 and x.emitter.has_half:
        return x.to(f32)
    bits = x.bits().to(i32)
    if type_ is _POWERS_OF_TWO:
        return select(bits.equals(0xFF), math.nan, (bits << 23).at_least(1 << 22).as_float(f32))
    if type_.exponent_bits == 8:
        return (bits << (32 - type_.width)).as_float(f32)
    codes = encoding(type_)
    size = bits & (codes.sign - 1)
    normal = (size << (23 - type_.mantissa_bits)) + ((127 - codes.bias) << 23)
    subnormal = size.cast("arith.sitofp", f32) * 2.0 ** (1 - codes.bias - type_.mantissa_bits)
    wide = select(size < 1 << type_.mantissa_bits, subnormal.bits(), normal)
    if codes.infinity is not None:
        wide = select(size >= codes.infinity, wide | 0x7F800000, wide)
    elif codes.nan is not None:
        wide = select((size if codes.has_negative_zero else bits).equals(codes.nan), _QUIET_NAN, wide)
    return (wide | ((bits & codes.sign) << (32 - type_.width))).as_float(f32)


def plus_half_to_even(bits: Scalar, dropped: int) -> Scalar:
    """`bits` raised so that dropping the lowest `dropped` rounds to nearest, with ties to even."""
    return bits + ((bits >> dropped) & 1) + ((1 << (dropped - 1)) - 1)


def narrow(x: Scalar, type_: FloatType) -> Scalar:
    """An f32 or f64 rounded to a narrow float."""
    if x.format is f64:
        x = _to_f32_rounding_to_odd(x)
    if type_ is f16 and x.emitter.has_half:
        return x.to(f16)
    bits = x.bits()
    dropped = 23 - type_.mantissa_bits
    if type_ is _POWERS_OF_TWO:
        code = select((x > 0) & (x < math.inf), select(bits < 3 << 21, 0, (bits + (1 << 22)) >> 23), 0xFF)
    elif type_.exponent_bits == 8:
        code = select(x.is_nan(), bits | 1 << 22, plus_half_to_even(bits, dropped)) >> dropped
    else:
        code = _encode(x, type_)
    return code.to(IntegerType(type_.width)).as_float(type_)


def _encode(x: Scalar, type_: FloatType) -> Scalar:
    codes = encoding(type_)
    size = abs(x)
    dropped = 23 - type_.mantissa_bits
    normal = (plus_half_to_even(size.bits(), dropped) - ((127 - codes.bias) << 23)) >> dropped
    # At 2^exponent, one ULP of an f32 equals the narrow type's least subnormal, so adding it does the rounding.
    exponent = 1 - codes.bias + dropped
    subnormal = (size + 2.0**exponent).bits() - ((127 + exponent) << 23)
    code = select(size < 2.0 ** (1 - codes.bias), subnormal, normal.at_most(codes.overflow))
    sign = (x.bits() >> (32 - type_.width)) & codes.sign
    if not codes.has_negative_zero:
        return select(code.equals(0), code, code | sign)
    if codes.nan is None:
        return select(x.is_nan(), sign ^ codes.sign, code | sign)
    return select(x.is_nan(), codes.nan, code) | sign


def _to_f32_rounding_to_odd(x: Scalar) -> Scalar:
    nearest = x.to(f32)
    size, rounded = abs(x), abs(nearest.to(f64))
    too_large = rounded > size
    toward_zero = nearest.bits() - too_large.to(i32)
    return (toward_zero | (too_large | (rounded < size)).to(i32)).as_float(f32)


def from_integer(x: Scalar, signed: bool, type_: FloatType) -> Scalar:
    """An integer rounded to a narrow float."""
    name = "arith.sitofp" if signed else "arith.uitofp"
    if x.type.element is i64:
        spare = (1 << 11) - 1  # The bits that an f64 may lack room for.
        large = (((x + (1 << 53)) >> 54) if signed else x >> 53).differs(0)
        x = select(large, (x | ((x & spare) + spare)) & ~spare, x)
    return narrow(x.cast(name, f32 if x.width <= 24 else f64), type_)
