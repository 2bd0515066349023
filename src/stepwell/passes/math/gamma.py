"""The gamma function's relatives, on f64. They leave `math` ops for `expand-math`, and have no loops or branches."""

from __future__ import annotations

import math
from fractions import Fraction

from stepwell.builders.formulas import Scalar, first_of, polynomial, select
from stepwell.passes.math import coefficients

_BERNOULLI = {
    2 * k: Fraction(text)
    for k, text in enumerate(
        ("1/6", "-1/30", "1/42", "-1/30", "5/66", "-691/2730", "7/6", "-3617/510", "43867/798", "-174611/330"), 1
    )
}
_SHIFT = 10
"""From here up, the asymptotic series in Bernoulli numbers are as exact as an f64."""


def _nearest(x: Scalar) -> Scalar:
    return x.apply("math.roundeven")


def _is_pole(x: Scalar) -> Scalar:
    return (x <= 0) & x.is_whole()


def lgamma(x: Scalar) -> Scalar:
    """Small arguments are stepped to 2, large ones take Stirling's series, and negative ones are reflected."""
    reflected = x < -0.5
    y = select(reflected, -x, x)
    n = _nearest(y)
    t = y - n
    steps = first_of((n < 1, abs(t * (1 + t))), (n < 2, y), otherwise=y.like(1))
    for k in range(2, _SHIFT):
        steps = select(n > k, steps * (t + k), steps)
    large = n > _SHIFT
    logarithm = select(large, y, steps).log()
    stepped = t * polynomial(t, coefficients.LGAMMA) + select(n < 2, -logarithm, logarithm)
    series = polynomial(1 / (y * y), [float(number / (k * (k - 1))) for k, number in _BERNOULLI.items()])
    stirling = (y - 0.5) * (logarithm - 1) + (series / y + (math.log(2 * math.pi) - 1) / 2)
    result = select(large, stirling, stepped)
    result = select(reflected, -abs(y * (math.pi * t).sin() / math.pi).log() - result, result)
    return select(x.is_inf(), math.inf, result)


def digamma(x: Scalar) -> Scalar:
    reflected = x < 0
    y = select(reflected, 1 - x, x)
    far = y + _SHIFT
    z = 1 / (far * far)
    steps = 0.5 / far + z * polynomial(z, [float(number / k) for k, number in _BERNOULLI.items()])
    for k in reversed(range(_SHIFT)):
        steps += 1 / (y + k)
    result = far.log() - steps
    angle = math.pi * (x - _nearest(x))
    result = select(reflected, result - math.pi * angle.cos() / angle.sin(), result)
    return select(_is_pole(x), math.nan, result)


def _zeta_of_positive(s: Scalar, q: Scalar) -> Scalar:
    """The first terms, and the Euler-Maclaurin formula for the rest."""
    far = q + _SHIFT
    z = 1 / (far * far)
    series = s.like(0)
    for k, number in reversed(_BERNOULLI.items()):
        series = series * ((s + (k - 1)) * (s + k) * z) + float(number / math.factorial(k))
    term = far.apply("math.powf", -s)
    total = far.apply("math.powf", 1 - s) / (s - 1) + select(term.equals(0), 0, term * (0.5 + series * s / far))
    for k in reversed(range(_SHIFT)):
        total += (q + k).apply("math.powf", -s)
    return total


def zeta(s: Scalar, q: Scalar) -> Scalar:
    """The sum of (q + k)^-s over k >= 0. For a negative q, the terms below zero are the difference of two sums."""
    negative = q < 0
    even = (s * 0.5).is_whole()
    above = _zeta_of_positive(s, select(negative, q - q.floor(), q))
    below = _zeta_of_positive(s, q.floor() + 1 - q) - _zeta_of_positive(s, 1 - q)
    return first_of(
        (s.equals(1), math.inf),
        ((s < 1) | ((q <= 0) & ~s.is_whole()), math.nan),
        (_is_pole(q), select(even, s.like(math.inf), math.nan)),
        (negative, select(even, above + below, above - below)),
        otherwise=above,
    )


def polygamma(n: Scalar, x: Scalar) -> Scalar:
    size = _nearest(lgamma(n + 1).exp()) * zeta(n + 1, x)
    return first_of(
        ((n < 0) | ~n.is_whole(), math.nan),
        (n.equals(0), digamma(x)),
        ((n * 0.5).is_whole(), -size),
        otherwise=size,
    )
