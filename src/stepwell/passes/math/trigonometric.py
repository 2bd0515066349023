"""Trigonometric functions and their inverses, on f32 and f64."""

from __future__ import annotations

import math
from fractions import Fraction

from stepwell.builders.formulas import Scalar, first_of, fma, polynomial, select
from stepwell.dialects import scf
from stepwell.ir.attributes import UNIT
from stepwell.ir.builder import Builder
from stepwell.ir.core import Value
from stepwell.ir.types import IntegerType, f64, i1
from stepwell.passes.math import coefficients

LEFT_TO_LIBM = "stepwell.libm"
"""Marks an op that is not to be expanded again."""

_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")
_REDUCTION_BITS = 20
"""Arguments up to 2 to this power are reduced here. Larger ones go to libm."""


def _half_pi_in_parts(count: int) -> list[float]:
    """Terms that add up to pi / 2. All but the last are short enough that their multiples are exact."""
    parts, rest = [], _HALF_PI
    for position in range(1, count):
        scale = 1 << (position * (52 - _REDUCTION_BITS))
        parts.append(math.floor(rest * scale) / scale)
        rest -= Fraction(parts[-1])
    return [*parts, float(rest)]


_HALF_PI_PARTS = {32: _half_pi_in_parts(2), 64: _half_pi_in_parts(4)}


def _reduce(x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """x = n pi / 2 + r + tail: an integer with the low bits of n, and in f64 r and its rounding error."""
    magic = 3 << 51
    wide = x.to(f64)
    shifted = fma(wide, 2 / math.pi, magic)
    n = shifted - magic
    first, second, *others = _HALF_PI_PARTS[x.width]
    exact = fma(n, -first, wide)
    r = fma(n, -second, exact)
    tail = fma(n, -second, exact - r) if others else r.like(0)
    for part in others:
        previous, r = r, fma(n, -part, r)
        tail += fma(n, -part, previous - r)
    return shifted.bits().to(IntegerType(x.width)), r, tail


def _sine_and_cosine(r: Scalar, tail: Scalar) -> tuple[Scalar, Scalar]:
    """On [-pi / 4, pi / 4]."""
    z = r * r
    if tail.known == 0:
        return fma(r * z, polynomial(z, coefficients.SIN), r), polynomial(z, coefficients.COS)
    sine = r + fma(r * z, polynomial(z, coefficients.SIN), tail)
    return sine, 1 + fma(z, polynomial(z, coefficients.COS[r.width][1:]), -(r * tail))


def _turned_sine(x: Scalar, quarter_turns: int) -> Scalar:
    quadrant, r, tail = _reduce(x)
    if quarter_turns:
        quadrant += quarter_turns
    sine, cosine = _sine_and_cosine(r.to(x.format), tail)
    size = select((quadrant << (x.width - 1)) < 0, cosine, sine)
    return (size.bits() ^ ((quadrant & 2) << (x.width - 2))).as_float(x.format)


def _with_libm_for_huge(name: str, x: Scalar, result: Scalar) -> Scalar:
    """Recompute with libm the lanes of `result` whose argument is too large to reduce, in a rare branch."""
    huge = abs(x) > 1 << _REDUCTION_BITS
    any_huge = x.emitter.op("vector.reduction", [huge], i1, kind="or") if x.type.rank else huge

    def mend(b: Builder) -> list[Value]:
        inner = x.emitter.inside(b)
        slow = inner.op(name, [x], x.type, **{LEFT_TO_LIBM: UNIT})
        return [select(Scalar(inner, huge.value), slow, result).value]

    (mended,) = scf.if_(x.emitter.b, any_huge.value, [x.type], mend, lambda b: [result.value])
    return Scalar(x.emitter, mended)


def sin(x: Scalar) -> Scalar:
    return _with_libm_for_huge("math.sin", x, select(x.equals(0), x, _turned_sine(x, 0)))


def cos(x: Scalar) -> Scalar:
    return _with_libm_for_huge("math.cos", x, _turned_sine(x, 1))


def tan(x: Scalar) -> Scalar:
    """For f32. The quotient is taken in f64."""
    quadrant, r, tail = _reduce(x)
    sine, cosine = _sine_and_cosine(r, tail)
    odd = (quadrant << (x.width - 1)) < 0
    result = (select(odd, -cosine, sine) / select(odd, sine, cosine)).to(x.format)
    return _with_libm_for_huge("math.tan", x, select(x.equals(0), x, result))


def _small_atan(t: Scalar) -> Scalar:
    """On [0, 1]."""
    z = t * t
    return fma(t * z, polynomial(z, coefficients.ATAN), t)


def _subtracted_from(angle: Scalar, quarter_turns: int) -> Scalar:
    scale = 1 << (angle.format.mantissa_bits - 1)
    high = Fraction(round(quarter_turns * _HALF_PI * scale), scale)
    return float(high) - (angle - float(quarter_turns * _HALF_PI - high))


def atan(x: Scalar) -> Scalar:
    size = abs(x)
    steep = size > 1
    angle = _small_atan(select(steep, 1 / size, size))
    return select(steep, _subtracted_from(angle, 1), angle).with_sign_of(x)


def atan2(y: Scalar, x: Scalar) -> Scalar:
    height, run = abs(y), abs(x)
    steep = height > run
    ratio = select(steep, run, height) / select(steep, height, run)
    ratio = first_of(((height + run).equals(0), 0), (height.equals(run), 1), otherwise=ratio)
    angle = _small_atan(ratio)
    angle = select(steep, _subtracted_from(angle, 1), angle)
    return select(x.is_negative(), _subtracted_from(angle, 2), angle).with_sign_of(y)


def asin(x: Scalar) -> Scalar:
    return atan(x / ((1 - x) * (1 + x)).sqrt())


def acos(x: Scalar) -> Scalar:
    return 2 * atan(((1 - x) / (1 + x)).sqrt())
