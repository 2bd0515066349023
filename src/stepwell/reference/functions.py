"""What the elementwise ops of every dialect compute, on wide values."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from stepwell.errors import RunError
from stepwell.reference.numbers import Array, complex_from

Function = Callable[..., Array]

_IN_LIBM = {"erf": "erf", "erfc": "erfc", "gammaln": "lgamma"}


def _kind(x: Array) -> str:
    return str(np.asarray(x).dtype.kind)


def special(name: str) -> Function:
    """A function of `scipy.special`, imported when it is first called. Without SciPy, the C library has a few."""

    def call(*arguments: Array) -> Array:
        try:
            import scipy.special
        except ImportError:
            if name in _IN_LIBM:
                return np.asarray(_libm(_IN_LIBM[name], len(arguments))(*arguments), np.float64)
            raise RunError(
                f"the reference needs SciPy for {name}: pip install '.[lapack]' in stepwell's clone"
            ) from None
        return getattr(scipy.special, name)(*arguments)

    return call


def divide(x: Array, y: Array) -> Array:
    """Integers round toward zero, and a zero divisor gives all ones."""
    if _kind(x) in "fc":
        return x / y
    divisor = np.where(y == 0, np.ones_like(y), y)
    quotient = x // divisor
    quotient = quotient + ((x % divisor != 0) & ((x < 0) != (divisor < 0))).astype(np.asarray(quotient).dtype)
    return np.where(y == 0, ~np.zeros_like(quotient), quotient)


def remainder(x: Array, y: Array) -> Array:
    """It has the sign of `x`. For integers, a zero divisor gives `x`."""
    return np.fmod(x, y) if _kind(x) == "f" else x - divide(x, y) * y


def power(x: Array, y: Array) -> Array:
    if _kind(x) in "fc":
        return np.float_power(x, y)  # np.power takes a root for 0.5, which is wrong at -0 and -infinity.
    result, square = np.ones_like(x * y), x
    for bit in range(64):
        result = np.where((y >> bit) & 1, result * square, result)
        square = square * square
    return np.where((y < 0) & (np.abs(x) != 1), np.zeros_like(result), result)


def maximum(x: Array, y: Array) -> Array:
    """NaN wins, +0 is above -0, and complex numbers go by their real and then their imaginary parts."""
    if _kind(x) == "c":
        return np.where(compare("GT", x, y), x, y)
    return np.where((x == 0) & (y == 0), x + y, np.maximum(x, y)) if _kind(x) == "f" else np.maximum(x, y)


def minimum(x: Array, y: Array) -> Array:
    if _kind(x) == "c":
        return np.where(compare("LT", x, y), x, y)
    return -maximum(-x, -y) if _kind(x) == "f" else np.minimum(x, y)


def ignoring_nan(choose: Function) -> Function:
    return lambda x, y: np.where(np.isnan(x), y, np.where(np.isnan(y), x, choose(x, y)))


_RELATIONS = {
    "EQ": np.equal, "NE": np.not_equal, "LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal,
}  # fmt: skip


def compare(direction: str, x: Array, y: Array) -> Array:
    relation = _RELATIONS[direction]
    if _kind(x) == "c" and direction not in ("EQ", "NE"):
        return np.where(x.real == y.real, relation(x.imag, y.imag), relation(x.real, y.real))
    return np.asarray(relation(x, y), bool)


def sign(x: Array) -> Array:
    if _kind(x) == "c":
        return np.where(x == 0, x, complex_from(x.real / np.abs(x), x.imag / np.abs(x)))
    return np.where(x == 0, x, np.sign(x))


def round_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x)


def cbrt(x: Array) -> Array:
    return np.power(x, 1 / 3) if _kind(x) == "c" else np.cbrt(x)


def logistic(x: Array) -> Array:
    if _kind(x) == "c":
        return 1 / (1 + np.exp(-x))
    return np.where(x < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))


def log1p(z: Array) -> Array:
    if _kind(z) != "c":
        return np.log1p(z)
    x, y = z.real.astype(np.longdouble), z.imag.astype(np.longdouble)
    near_zero = np.log1p(_fused(z.imag, z.imag, 2 * z.real) + x * x) / 2
    return complex_from(np.where(np.abs(z) < 0.5, near_zero, np.log(np.hypot(1 + x, y))), np.arctan2(y, 1 + x))


def exp(z: Array) -> Array:
    return np.where(np.isinf(z.imag), complex(np.nan, np.nan), np.exp(z)) if _kind(z) == "c" else np.exp(z)


def exp2(x: Array) -> Array:
    """NumPy's AVX-512 code is not exact at whole numbers. It has none for long doubles."""
    return np.exp2(x.astype(np.result_type(x, np.longdouble))).astype(x.dtype)


def log2(x: Array) -> Array:
    return np.log2(x.astype(np.result_type(x, np.longdouble))).astype(x.dtype)


def expm1(z: Array) -> Array:
    if _kind(z) != "c":
        return np.expm1(z)
    x, y = z.real.astype(np.longdouble), z.imag.astype(np.longdouble)
    return complex_from(np.expm1(x) * np.cos(y) - 2 * np.sin(y / 2) ** 2, np.where(y == 0, y, np.exp(x) * np.sin(y)))


def atan2(y: Array, x: Array) -> Array:
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)) if _kind(y) == "c" else np.arctan2(y, x)


def square(z: Array) -> Array:
    if _kind(z) != "c":
        return z * z
    x, y = z.real.astype(np.longdouble), z.imag.astype(np.longdouble)
    return complex_from((x - y) * (x + y), 2 * x * y)


@functools.cache
def _libm(name: str, arity: int) -> Any:
    function = ctypes.CDLL(None)[name]
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_double] * arity
    return np.frompyfunc(function, arity, 1)


def _fused(x: Array, y: Array, z: Array) -> Array:
    return np.asarray(_libm("fma", 3)(x, y, z), np.float64)


def fma(width: int, x: Array, y: Array, z: Array) -> Array:
    """The product of two narrower floats is exact in f64. The sum is rounded to odd, to avoid double rounding."""
    if width == 64:
        return _fused(x, y, z)
    product = x * y
    total = np.asarray(product + z)
    lost = (product - (total - (total - product))) + (z - (total - product))
    is_even = total.view(np.uint64) % 2 == 0
    return np.where(is_even & (np.abs(lost) > 0), np.nextafter(total, np.copysign(np.inf, lost)), total)


def shift_left(width: int, x: Array, amount: Array) -> Array:
    """This and the functions below take unsigned values, except where they say otherwise."""
    return np.where(amount < width, x << (amount % width), np.zeros_like(x))


def shift_right(width: int, x: Array, amount: Array) -> Array:
    return np.where(amount < width, x >> (amount % width), np.zeros_like(x))


def shift_right_signed(width: int, x: Array, amount: Array) -> Array:
    """Both operands are signed."""
    return x >> np.where((amount < 0) | (amount >= width), width - 1, amount)


def leading_zeros(width: int, x: Array) -> Array:
    return sum(((x >> bit) == 0).astype(np.int64) for bit in range(width))


def trailing_zeros(width: int, x: Array) -> Array:
    return np.where(x == 0, width, np.bitwise_count(~x & (x - np.uint64(1))))


def high_product(width: int, x: Array, y: Array) -> Array:
    """The upper half of the full product, for signed or unsigned operands."""
    return np.asarray((np.asarray(x).astype(object) * np.asarray(y).astype(object)) >> width, object)
