"""Functions of a complex number, accurate in each part over the whole range, with the branch cuts of C.

All are computed in f64, so complex64 results are rounded once.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from stepwell.builders.complex_numbers import Complex, choose
from stepwell.builders.formulas import Scalar, first_of, select, split
from stepwell.ir.types import f64

_Operands = ParamSpec("_Operands")
_Result = TypeVar("_Result", Complex, Scalar)

_HUGE, _TINY = 2.0**400, 2.0**-400
"""Between these, squares neither overflow nor underflow."""
_RESCALE = 2.0**600
_EXP_LIMIT = 700


def _in_f64(formula: Callable[_Operands, _Result]) -> Callable[_Operands, _Result]:
    @functools.wraps(formula)
    def widened(*operands: Complex) -> _Result:
        wide = cast("Callable[..., _Result]", formula)(*(z.to(f64) for z in operands))
        return wide.to(operands[0].re.format)

    return cast("Callable[_Operands, _Result]", widened)


def _atan2(y: Scalar, x: Scalar) -> Scalar:
    return y.apply("math.atan2", x)


def _hypot(x: Scalar, y: Scalar) -> Scalar:
    """For values whose squares are in range."""
    return (x * x + y * y).sqrt()


def _safe_scale(z: Complex) -> Scalar:
    """A power of four that brings `z` to where it can be squared."""
    larger, _ = z.sizes()
    return first_of((larger > _HUGE, 1 / _RESCALE), (larger < _TINY, _RESCALE), otherwise=larger.like(1))


def _squared_size_plus(z: Complex, addend: Scalar) -> Scalar:
    """|z|^2 + addend, right even when they nearly cancel: the products are exact, and the sum keeps its errors."""
    (x, x_low), (y, y_low) = split(z.re), split(z.im)
    total, errors = addend, addend.like(0)
    for term in (x * x, y * y, 2 * x * x_low, 2 * y * y_low, x_low * x_low, y_low * y_low):
        previous, total = total, total + term
        taken = total - previous
        errors += (previous - (total - taken)) + (term - taken)
    return total + errors


def absolute(z: Complex) -> Scalar:
    if z.re.width < 64:  # Its squares are in range in f64.
        return select(z.is_inf(), math.inf, _hypot(z.re.to(f64), z.im.to(f64)).to(z.re.format))
    scale = _safe_scale(z)
    return select(z.is_inf(), math.inf, _hypot(z.re * scale, z.im * scale) / scale)


def angle(z: Complex) -> Scalar:
    return _atan2(z.im, z.re)


@_in_f64
def sign(z: Complex) -> Complex:
    safe = z.scaled(_safe_scale(z))
    size = _hypot(safe.re, safe.im)
    return choose(z.is_zero(), z, Complex(safe.re / size, safe.im / size))


def _smith(z: Complex, w: Complex) -> Complex:
    """Smith's method: divide through by the larger part of the divisor."""
    steep = abs(w.re) < abs(w.im)
    z, w = choose(steep, z.over_i(), z), choose(steep, w.over_i(), w)
    ratio = w.im / w.re
    divisor = w.re + w.im * ratio
    return Complex((z.re + z.im * ratio) / divisor, (z.im - z.re * ratio) / divisor)


def divide(above: Complex, below: Complex) -> Complex:
    """Zeros and infinities are as in C. Narrower floats are far from the limits of f64, and need no scaling."""
    if above.re.width < 64:
        above, below, narrow = above.to(f64), below.to(f64), above.re.format
        return _with_quotient_limits(above, below, _smith(above, below)).to(narrow)
    up, down = _safe_scale(above), _safe_scale(below)
    half_way = down.sqrt() / up.sqrt()
    quotient = _smith(above.scaled(up), below.scaled(down)).scaled(half_way).scaled(half_way)
    return _with_quotient_limits(above, below, quotient)


def _with_quotient_limits(above: Complex, below: Complex, quotient: Complex) -> Complex:
    lost = quotient.re.is_nan() & quotient.im.is_nan()
    for condition, limit in (
        (below.is_zero(), above.scaled(below.re.like(math.inf).with_sign_of(below.re))),
        (
            above.is_inf() & below.is_finite() & ~below.is_zero(),
            (above.direction() * below.conjugate()).scaled(math.inf),
        ),
        (above.is_finite() & below.is_inf(), (above.scaled(0.5) * below.direction().conjugate()).scaled(0)),
    ):
        quotient = choose(lost & condition, limit, quotient)
    return quotient


def remainder(z: Complex, w: Complex) -> Complex:
    quotient = divide(z, w)
    return z - w * Complex(quotient.re.apply("math.trunc"), quotient.im.apply("math.trunc"))


@_in_f64
def square(z: Complex) -> Complex:
    x, y = z.re, z.im
    return Complex(select(x.is_finite() & abs(x).equals(abs(y)), 0, (x - y) * (x + y)), 2 * (x * y))


@_in_f64
def sqrt(z: Complex) -> Complex:
    scale = _safe_scale(z)
    x, y = abs(z.re) * scale, z.im * scale
    larger = (0.5 * (x + _hypot(x, y))).sqrt() / scale.sqrt()
    smaller = select(z.is_zero(), 0, abs(z.im) / (2 * larger))
    root = choose(z.re < 0, Complex(smaller, larger), Complex(larger, smaller))
    root = choose(z.im.is_inf(), z.like(math.inf, math.inf), root)
    return Complex(root.re, root.im.with_sign_of(z.im))


@_in_f64
def rsqrt(z: Complex) -> Complex:
    return divide(z.like(1), sqrt(z))


def _times_exp(x: Scalar, re: Scalar, im: Scalar, scale: float = 1) -> Complex:
    """scale exp(x) (re + i im), in steps where exp(x) alone might overflow. A zero `im` stays zero."""
    product = Complex(re, im)
    for factor in (scale, 1):
        large = x > _EXP_LIMIT
        product = product.scaled(select(large, x.like(factor * math.exp(_EXP_LIMIT)), factor))
        x = select(large, x - _EXP_LIMIT, x)
    product = product.scaled(x.exp())
    return Complex(product.re, select(im.equals(0), im, product.im))


@_in_f64
def exp(z: Complex) -> Complex:
    return _times_exp(z.re, z.im.cos(), z.im.sin())


@_in_f64
def expm1(z: Complex) -> Complex:
    cosine, half_sine = z.im.cos(), (0.5 * z.im).sin()
    whole = _times_exp(z.re, cosine, z.im.sin())
    near = z.re.expm1() * cosine - 2 * (half_sine * half_sine)
    return Complex(select(abs(z.re) < 1, near, whole.re - 1), whole.im)


@_in_f64
def logistic(z: Complex) -> Complex:
    left = z.re < 0
    small = exp(choose(left, z, -z))
    return divide(choose(left, small, z.like(1)), Complex(1 + small.re, small.im))


def _log_size(z: Complex) -> Scalar:
    """log |z|, away from the unit circle."""
    larger, smaller = z.sizes()
    ratio = select(larger.equals(smaller), 1, smaller / larger)
    return select(z.is_inf(), math.inf, larger.log() + 0.5 * (ratio * ratio).log1p())


def _log_size_given(z: Complex, excess: Scalar) -> Scalar:
    """log |z|, given |z|^2 - 1, which serves near the unit circle."""
    return select((excess > -0.75) & (excess < 8), 0.5 * excess.log1p(), _log_size(z))


@_in_f64
def log(z: Complex) -> Complex:
    return Complex(_log_size_given(z, _squared_size_plus(z, z.re.like(-1))), angle(z))


@_in_f64
def log1p(z: Complex) -> Complex:
    moved = Complex(1 + z.re, z.im)
    return Complex(_log_size_given(moved, _squared_size_plus(z, 2 * z.re)), angle(moved))


@_in_f64
def power(z: Complex, w: Complex) -> Complex:
    result = choose(z.is_zero() & (w.re > 0), z.like(0), exp(w * log(z)))
    return choose(w.is_zero() | z.equals(z.like(1)), z.like(1), result)


@_in_f64
def cbrt(z: Complex) -> Complex:
    size, third = absolute(z).apply("math.cbrt"), angle(z) / 3
    return Complex(size * third.cos(), select(third.equals(0), third, size * third.sin()))


@_in_f64
def atan2(y: Complex, x: Complex) -> Complex:
    return log(divide(x + y.times_i(), sqrt(x * x + y * y))).over_i()


def _hyperbolic(z: Complex, odd: bool) -> Complex:
    x, cosine, sine = z.re, z.im.cos(), z.im.sin()
    grown = _times_exp(abs(x), cosine, sine, 0.5)
    unit, sinh_x, cosh_x = x.like(1).with_sign_of(x), x.apply("math.sinh"), x.apply("math.cosh")
    if odd:
        near, far = Complex(sinh_x * cosine, cosh_x * sine), Complex(unit * grown.re, grown.im)
    else:
        near, far = Complex(cosh_x * cosine, sinh_x * sine), Complex(grown.re, unit * grown.im)
    return choose(abs(x) <= _EXP_LIMIT, near, far)


@_in_f64
def sinh(z: Complex) -> Complex:
    return _hyperbolic(z, odd=True)


@_in_f64
def cosh(z: Complex) -> Complex:
    return _hyperbolic(z, odd=False)


@_in_f64
def tanh(z: Complex) -> Complex:
    """(sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), in which nothing cancels."""
    x, cosine = z.re, z.im.cos()
    product, sinh_x = z.im.sin() * cosine, x.apply("math.sinh")
    divisor = sinh_x * sinh_x + cosine * cosine
    near = Complex(sinh_x * x.apply("math.cosh") / divisor, product / divisor)
    far = Complex(x.like(1).with_sign_of(x), select(x.is_inf(), 0, 4 * product * (-2 * abs(x)).exp()))
    return choose(abs(x) > 20, far, near)


def sin(z: Complex) -> Complex:
    return sinh(z.times_i()).over_i()


def cos(z: Complex) -> Complex:
    return cosh(z.times_i())


def tan(z: Complex) -> Complex:
    return tanh(z.times_i()).over_i()


def _arcsine_parts(z: Complex) -> tuple[Scalar, Scalar]:
    """d and h with asin(z) = atan2(x, d) ± ih, after Hull, Fairgrieve and Tang.

    With a the mean distance from z to 1 and to -1, d = sqrt(a^2 - x^2) and h = acosh(a). The differences a - x and
    a - 1 are written as sums of positive terms.
    """
    x, y = abs(z.re), abs(z.im)
    inside, gap = x <= 1, abs(x - 1)
    far, near = _hypot(x + 1, y), absolute(Complex(gap, y))
    mean = 0.5 * (far + near)
    far_sum, near_sum = far + (x + 1), near + gap
    far_excess = y * y / far_sum
    half_sum = 0.5 * (mean + x)
    d = select(
        inside, (half_sum * (far_excess + near_sum)).sqrt(), y * (half_sum / far_sum + half_sum / near_sum).sqrt()
    )
    twice_excess = far_excess + select(x < 1, y * y / near_sum, near_sum)
    h = (0.5 * twice_excess + (twice_excess * (0.5 * (mean + 1))).sqrt()).log1p()
    huge = (x > _HUGE) | (y > _HUGE)
    flat = (x < 1) & (y < _TINY)
    h = first_of((huge, _log_size(z) + math.log(2)), (flat, y / (gap * (x + 1)).sqrt()), otherwise=h)
    return select(huge, y, d), h


@_in_f64
def asin(z: Complex) -> Complex:
    d, h = _arcsine_parts(z)
    return Complex(_atan2(z.re, d), h.with_sign_of(z.im))


@_in_f64
def acos(z: Complex) -> Complex:
    d, h = _arcsine_parts(z)
    return Complex(_atan2(d, z.re), -h.with_sign_of(z.im))


@_in_f64
def acosh(z: Complex) -> Complex:
    d, h = _arcsine_parts(z)
    return Complex(h, _atan2(d, z.re).with_sign_of(z.im))


def asinh(z: Complex) -> Complex:
    return asin(z.times_i()).over_i()


@_in_f64
def atanh(z: Complex) -> Complex:
    """log1p(4x / |1 - z|^2) / 4 + i atan2(2y, 1 - |z|^2) / 2. Far from zero, that is 1 / z ± i pi / 2."""
    x, y = abs(z.re), z.im
    re = 0.25 * (4 * x / ((1 - x) * (1 - x) + y * y)).log1p()
    re = select(x.equals(1) & (abs(y) < _TINY), 0.5 * (math.log(2) - abs(y).log()), re)
    near = Complex(re, 0.5 * _atan2(2 * y, 0 - _squared_size_plus(z, x.like(-1))))
    size = absolute(z.scaled(0.5))
    far = Complex(select(z.is_inf(), 0, 0.25 * x / size / size), x.like(math.pi / 2).with_sign_of(y))
    result = choose(size > _HUGE, far, near)
    return Complex(result.re.with_sign_of(z.re), result.im)


def atan(z: Complex) -> Complex:
    return atanh(z.times_i()).over_i()
