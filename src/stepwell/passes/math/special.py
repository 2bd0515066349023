"""The elementwise functions of CHLO and StableHLO that no single `arith`, `math` or `complex` op computes.

Each is straight-line code for the body of a `linalg.generic`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from stepwell.builders.complex_numbers import Complex, apply_complex
from stepwell.builders.formulas import Emitter, Scalar, first_of, polynomial, select
from stepwell.ir.builder import Builder
from stepwell.ir.core import Value
from stepwell.ir.types import Type, f32, f64
from stepwell.passes.math import coefficients, complex_functions, gamma, narrow

_Real = Callable[..., Scalar]


def _op(name: str) -> _Real:
    return lambda x, *others: x.apply(name, *others)


def _in(least: Type, formula: _Real) -> _Real:
    """The formula, computed in a type at least as wide as `least` and rounded once at the end."""

    def widened(*operands: Scalar) -> Scalar:
        type_ = operands[0].format
        return formula(*(x.to(least) if x.width < least.width else x for x in operands)).to(type_)

    return widened


def _logistic(x: Scalar) -> Scalar:
    small = (-abs(x)).exp()
    leading = select(x < 0, small, 1)
    return leading - leading * (small / (1 + small))


def _sign(x: Scalar) -> Scalar:
    return select(abs(x) > 0, x.like(1).with_sign_of(x), x)


def _erf_inv(x: Scalar) -> Scalar:
    """erfinv(x) / x is smooth in w = -log(1 - x^2), and nearly linear in sqrt(w) toward the ends."""
    w = -((1 - x) * (1 + x)).log()
    root = w.sqrt()
    excess = polynomial(root - 3, coefficients.ERFINV_TAIL)
    if x.format is f64:
        excess = select(w < 16, excess, polynomial(root - 5, coefficients.ERFINV_FAR))
    excess = select(w < 5, polynomial(w - 2, coefficients.ERFINV_CENTRE), excess)
    return (x + x * select(abs(x).equals(1), math.inf, excess)).with_sign_of(x)


def _bessel_i1e(x: Scalar) -> Scalar:
    size = abs(x)
    near = size * polynomial(size * size, coefficients.BESSEL_NEAR) * (-size).exp()
    far = polynomial(1 / size, coefficients.BESSEL_FAR) / size.sqrt()
    return select(size <= 12, near, far).with_sign_of(x)


def _next_after(x: Scalar, toward: Scalar) -> Scalar:
    codes = narrow.encoding(x.format)
    bits = x.bits()
    stepped = select((x < toward) ^ (x < 0), bits + 1, bits - 1)
    if not codes.has_negative_zero:
        stepped = select(bits.equals(codes.sign | 1) & (x < toward), 0, stepped)
    stepped = select(x.equals(0), (toward.bits() & codes.sign) | 1, stepped) if codes.sign else stepped
    return first_of((x.is_nan(), x), (toward.is_nan() | x.equals(toward), toward), otherwise=stepped.as_float(x.format))


def _entry(real: _Real, complex_: Callable[..., Complex] | None = None) -> Callable[[Builder, Sequence[Value]], Value]:
    def build(b: Builder, operands: Sequence[Value]) -> Value:
        emitter = Emitter(b)
        if complex_ is not None and operands[0].type.is_complex:
            return apply_complex(emitter, complex_, operands)
        return real(*(Scalar(emitter, operand) for operand in operands)).value

    return build


SPECIAL: dict[str, Callable[[Builder, Sequence[Value]], Value]] = {
    "chlo.acos": _entry(_op("math.acos"), complex_functions.acos),
    "chlo.acosh": _entry(_op("math.acosh"), complex_functions.acosh),
    "chlo.asin": _entry(_op("math.asin"), complex_functions.asin),
    "chlo.asinh": _entry(_op("math.asinh"), complex_functions.asinh),
    "chlo.atan": _entry(_op("math.atan"), complex_functions.atan),
    "chlo.atanh": _entry(_op("math.atanh"), complex_functions.atanh),
    "chlo.sinh": _entry(_op("math.sinh"), complex_functions.sinh),
    "chlo.cosh": _entry(_op("math.cosh"), complex_functions.cosh),
    "chlo.tan": _entry(_op("math.tan"), complex_functions.tan),
    "chlo.erf": _entry(_op("math.erf")),
    "chlo.erfc": _entry(_op("math.erfc")),
    "chlo.erf_inv": _entry(_in(f32, _erf_inv)),
    "chlo.lgamma": _entry(_in(f64, gamma.lgamma)),
    "chlo.digamma": _entry(_in(f64, gamma.digamma)),
    "chlo.polygamma": _entry(_in(f64, gamma.polygamma)),
    "chlo.zeta": _entry(_in(f64, gamma.zeta)),
    "chlo.bessel_i1e": _entry(_in(f64, _bessel_i1e)),
    "chlo.next_after": _entry(_next_after),
    "chlo.square": _entry(lambda x: x * x, complex_functions.square),
    "chlo.conj": _entry(lambda x: x, Complex.conjugate),
    "chlo.is_inf": _entry(lambda x: _exact(x).is_inf()),
    "chlo.is_pos_inf": _entry(lambda x: _exact(x).equals(math.inf)),
    "chlo.is_neg_inf": _entry(lambda x: _exact(x).equals(-math.inf)),
    "stablehlo.logistic": _entry(_in(f32, _logistic), complex_functions.logistic),
    "stablehlo.cbrt": _entry(_op("math.cbrt"), complex_functions.cbrt),
    "stablehlo.sign": _entry(_in(f32, _sign), complex_functions.sign),
    "stablehlo.power": _entry(_op("math.powf"), complex_functions.power),
    "stablehlo.atan2": _entry(_op("math.atan2"), complex_functions.atan2),
    "stablehlo.remainder": _entry(_op("arith.remf"), complex_functions.remainder),
}


def _exact(x: Scalar) -> Scalar:
    """The same value, in a type that has infinities."""
    return x.to(f32) if narrow.is_narrow(x.type) else x


def reduce_precision(b: Builder, x: Value, exponent_bits: int, mantissa_bits: int) -> Value:
    """`x` rounded as a smaller format would hold it, with no subnormals if its exponent is shorter."""
    scalar = Scalar.of(b, x)
    if narrow.encoding(scalar.format).infinity is None:
        return _reduce_precision(scalar.to(f32), exponent_bits, mantissa_bits).to(scalar.format).value
    return _reduce_precision(scalar, exponent_bits, mantissa_bits).value


def _reduce_precision(x: Scalar, exponent_bits: int, mantissa_bits: int) -> Scalar:
    type_ = x.format
    codes = narrow.encoding(type_)
    bits = x.bits()
    dropped = type_.mantissa_bits - mantissa_bits
    if dropped > 0:
        bits = narrow.plus_half_to_even(bits, dropped) & (-1 << dropped)
    if exponent_bits < type_.exponent_bits:
        reach = (1 << (exponent_bits - 1)) - 1
        exponent = (bits & (codes.sign - 1)) >> type_.mantissa_bits
        sign = bits & codes.sign
        overflows, underflows = exponent > codes.bias + reach, exponent <= codes.bias - reach
        bits = first_of((overflows, sign | codes.overflow), (underflows, sign), otherwise=bits)
    return select(x.is_nan(), x if mantissa_bits else math.inf, bits.as_float(type_))
