"""Exponentials, logarithms, powers and error functions, free of branches, on f32 and f64.

Each reduces its argument to a short interval, evaluates a polynomial there, and undoes the reduction.
"""

from __future__ import annotations

import math
from fractions import Fraction

from stepwell.builders.formulas import Scalar, first_of, fma, polynomial, select, split
from stepwell.ir.types import f32, f64
from stepwell.passes.math import coefficients

_LN2 = Fraction("0.693147180559945309417232121458176568")
_LN10 = Fraction("2.302585092994045684017991454684364208")
_LARGEST_POWER_BY_PRODUCTS = 32


def _high_and_low(number: Fraction, x: Scalar) -> tuple[float, float]:
    """`number` as a sum of two positive terms. The first times any exponent of `x`'s type is exact."""
    scale = 1 << (x.format.mantissa_bits - x.format.exponent_bits)
    high = Fraction(math.floor(number * scale), scale)
    return float(high), float(number - high)


def _bias(x: Scalar) -> int:
    return (1 << (x.format.exponent_bits - 1)) - 1


def _nearest_and_power(x: Scalar, factor: float, offset: int = 0) -> tuple[Scalar, Scalar]:
    """The integer n nearest to x * factor, and 2^(n + offset), which is zero just below the normal range.

    Adding a large number rounds the product and leaves n in the lowest bits, to be shifted into an exponent.
    """
    magic = (3 << (x.format.mantissa_bits - 1)) + _bias(x) + offset
    shifted = fma(x, factor, magic)
    return shifted - magic, (shifted.bits() << x.format.mantissa_bits).as_float(x.format)


def _minus_multiple(x: Scalar, n: Scalar, step: Fraction) -> Scalar:
    high, low = _high_and_low(step, x)
    return fma(n, -low, fma(n, -high, x))


def exp(x: Scalar) -> Scalar:
    """exp(r) * 2^n * 2^n. Two equal factors reach both infinity and the subnormals with no special case.

    The lower clamp makes the factors exactly zero, so a masked softmax never meets a slow underflow.
    """
    ln2 = math.log(2)
    x = x.at_least(-2 * ln2 * _bias(x)).at_most(ln2 * (_bias(x) + 2))
    n, power = _nearest_and_power(x, 0.5 / ln2)
    return polynomial(_minus_multiple(x, n, 2 * _LN2), coefficients.EXP_WIDE) * power * power


def exp2(x: Scalar) -> Scalar:
    """Exact at the integers."""
    x = x.at_least(-2 * _bias(x)).at_most(_bias(x) + 2)
    half, first = _nearest_and_power(x, 0.5)
    rest = x - 2 * half
    n, second = _nearest_and_power(rest, 1)
    return polynomial(rest - n, coefficients.EXP2) * second * first * first


def expm1(x: Scalar) -> Scalar:
    """2^n * (exp(r) - 1) + (2^n - 1), halved until the end so that 2^n cannot overflow early."""
    clamped = x.at_least(-50).at_most(math.log(2) * (_bias(x) + 1.25))
    n, half_power = _nearest_and_power(clamped, 1 / math.log(2), -1)
    r = _minus_multiple(clamped, n, _LN2)
    near = fma(r * r, polynomial(r, coefficients.EXPM1), r)
    return select(abs(x) < 2.0**-60, x, fma(half_power, near, half_power - 0.5) * 2)


def tanh(x: Scalar) -> Scalar:
    """The addition formula, for x = a + r where exp(2a) = 2^n, so that tanh(a) = (2^n - 1) / (2^n + 1)."""
    limit = 10 if x.width == 32 else 20
    x = x.at_least(-limit).at_most(limit)
    n, power = _nearest_and_power(x, 2 / math.log(2))
    r = fma(n, -math.log(2) / 2, x) if x.emitter.has_fma else _minus_multiple(x, n, _LN2 / 2)
    near = r * polynomial(r * r, coefficients.TANH)
    minus, plus = -(1 - power), power + 1  # Written so that -0 comes out as -0.
    return fma(plus, near, minus) / fma(minus, near, plus)


def _logarithm_terms(x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """For a positive, finite x: n, f and a small t with log(x) = n log(2) + f + t."""
    mantissa_bits = x.format.mantissa_bits
    subnormal = x < 2.0 ** (1 - _bias(x))
    bits = select(subnormal, x * 2.0**mantissa_bits, x).bits()
    root_half = ((_bias(x) - 1) << mantissa_bits) + round((math.sqrt(2) - 1) * 2**mantissa_bits)
    moved = bits + ((_bias(x) << mantissa_bits) - root_half)
    f = ((moved & ((1 << mantissa_bits) - 1)) + root_half).as_float(x.format) - 1
    # The exponent becomes a float by being written into the low bits of a large one.
    large = ((moved >> mantissa_bits) | ((_bias(x) + mantissa_bits) << mantissa_bits)).as_float(x.format)
    offset = (1 << mantissa_bits) + _bias(x)
    n = large - select(subnormal, x.like(offset + mantissa_bits), offset)
    s = f / (f + 2)
    z = s * s
    return n, f, s * fma(z, polynomial(z, coefficients.LOG), -f)


def _with_logarithm_limits(x: Scalar, result: Scalar) -> Scalar:
    otherwise = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, otherwise)


def _sum_natural(n: Scalar, f: Scalar, small: Scalar) -> Scalar:
    high, low = _high_and_low(_LN2, n)
    return fma(n, high, f + fma(n, low, small))


def log(x: Scalar) -> Scalar:
    return _with_logarithm_limits(x, _sum_natural(*_logarithm_terms(x)))


def log1p(x: Scalar) -> Scalar:
    """log(1 + x), corrected to first order for what the sum rounds off."""
    total = x + 1
    n, f, small = _logarithm_terms(total)
    result = _sum_natural(n, f, small + (x - (total - 1)) / total)
    return select(x.equals(0), x, _with_logarithm_limits(total, result))


def _logarithm_in_base(x: Scalar, ln_base: Fraction) -> Scalar:
    n, f, small = _logarithm_terms(x)
    unit_high, unit_low = _high_and_low(1 / ln_base, x)
    two_high, two_low = _high_and_low(_LN2 / ln_base, x)
    rest = fma(small, float(1 / ln_base), fma(f, unit_low, n * two_low))
    return _with_logarithm_limits(x, fma(n, two_high, fma(f, unit_high, rest)))


def log2(x: Scalar) -> Scalar:
    return _logarithm_in_base(x, _LN2)


def log10(x: Scalar) -> Scalar:
    return _logarithm_in_base(x, _LN10)


def power(x: Scalar, y: Scalar) -> Scalar:
    """For f32, with the special cases of C's pow. In f64 the product with the logarithm has bits to spare."""
    size = abs(x)
    result = select(size.equals(1) | y.equals(0), 1, exp(y.to(f64) * log(size.to(f64))).to(f32))
    whole = y.is_whole()
    odd = whole & ~(y * 0.5).is_whole()
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return first_of((undefined, math.nan), (odd, result.with_sign_of(x)), otherwise=result)


def constant_power(x: Scalar, y: float) -> Scalar | None:
    """x^y by products or a square root, or None where that would not be accurate."""
    if abs(y) == 0.5:
        root = select(x.equals(-math.inf), math.inf, abs(x.sqrt()))
        return root if y > 0 else 1 / root
    if y in (0, 1, 2, 3, 4):
        return by_squaring(x, int(y))
    if y == -1:
        return 1 / x
    if x.width == 32 and abs(y) <= _LARGEST_POWER_BY_PRODUCTS and y == int(y):
        product = by_squaring(x.to(f64), abs(int(y)))
        return (product if y > 0 else 1 / product).to(f32)
    return None


def by_squaring(x: Scalar, exponent: int) -> Scalar:
    result = x if exponent else x.like(1)
    for digit in f"{exponent:b}"[1:]:
        result = result * result * x if digit == "1" else result * result
    return result


def cbrt(x: Scalar) -> Scalar:
    """For f32."""
    return exp(log(abs(x).to(f64)) * (1 / 3)).to(f32).with_sign_of(x)


def erf(x: Scalar) -> Scalar:
    """For f32: y / sqrt(k^2 + y^2) for an odd polynomial y. It flattens out by itself, and never passes 1.

    With k a little under 1, the root is rounded where floats lie closest together.
    """
    x = x.at_least(-4).at_most(4)
    y = fma(x, polynomial(x * x, coefficients.ERF), x)
    return y / fma(y, y, (57 / 64) ** 2).sqrt()


def erfc(x: Scalar) -> Scalar:
    """For f32: exp(-x^2) / (sqrt(pi) |x| + h), where h falls from 1 to 0, and the square is carried exactly."""
    offset = 32  # Keeps the power of two normal while the result is subnormal. The polynomial undoes it.
    size = abs(x).at_most(math.sqrt((_bias(x) + offset) * math.log(2)))
    square = size * size
    n, power = _nearest_and_power(square, -1 / math.log(2), offset)
    high, low = _high_and_low(_LN2, x)
    if x.emitter.has_fma:
        square_low = fma(size, size, -square)
    else:
        top, bottom = split(size)
        square, square_low = top * top, bottom * (size + top)
    r = fma(n, -high, -square) - fma(n, low, square_low)
    near = polynomial(r, [c * 2.0**-offset for c in coefficients.EXP[32]])
    ratio = polynomial(size, coefficients.ERFC) / polynomial(size, coefficients.ERFC_DENOMINATOR)
    result = near / fma(size, math.sqrt(math.pi), fma(-size, ratio, 1)) * power
    return select(x < 0, 2 - result, result)


def sinh(x: Scalar) -> Scalar:
    """This and the four below are for f32 values widened to f64: in f32 they would overflow too early."""
    grown = expm1(abs(x).at_most(100))
    return (0.5 * (grown + grown / (grown + 1))).with_sign_of(x)


def cosh(x: Scalar) -> Scalar:
    grown = exp(abs(x))
    return 0.5 * grown + 0.5 / grown


def asinh(x: Scalar) -> Scalar:
    size = abs(x)
    square = size * size
    return select(x.is_inf(), x, log1p(size + square / (1 + (square + 1).sqrt())).with_sign_of(x))


def acosh(x: Scalar) -> Scalar:
    above = x - 1
    return log1p(above + above.sqrt() * (x + 1).sqrt())


def atanh(x: Scalar) -> Scalar:
    size = abs(x)
    return (0.5 * log1p(2 * size / (1 - size))).with_sign_of(x)
