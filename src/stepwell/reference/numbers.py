"""Element types as NumPy arrays.

Arithmetic widens its operands to one of `bool`, `int64`, `uint64`, `float64` and `complex128`, computes there, and
narrows the result once. Integers of more than 64 bits are Python's own.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from stepwell import dtypes
from stepwell.ir.types import ComplexType, QuantizedType, Type, f32, f64, integer_range, tf32

Array = Any
"""A NumPy array or scalar."""

_TF32_SPARE_BITS = 13


def widen(x: Array, type_: Type) -> Array:
    """The values that an array of this type stands for."""
    element = type_.element
    if isinstance(element, QuantizedType):
        scale, zero = _quantization(element, x)
        steps = narrow(widen(x, element.storage).astype(np.float64) - zero, element.expressed)
        return narrow(steps.astype(np.float64) * scale, element.expressed).astype(np.float64)
    if element.is_float:
        return x.astype(np.float64)
    if element.is_complex:
        return x.astype(np.complex128)
    if element.width == 1:
        return x
    return unsigned(x, element) if element.is_unsigned else signed(x, element)


def signed(x: Array, type_: Type) -> Array:
    """Integers read as two's complement, so a true `i1` is -1."""
    width = type_.element.width
    if width > 64:
        return np.asarray(x, object)
    x = x.astype(np.int64)
    return x if width == 64 else (x << (64 - width)) >> (64 - width)


def unsigned(x: Array, type_: Type) -> Array:
    width = type_.element.width
    if width > 64:
        return np.asarray(x & ((1 << width) - 1), object)
    return x.astype(np.int64).astype(np.uint64) & np.uint64((1 << width) - 1)


def narrow(x: Array, type_: Type) -> Array:
    """Wide values in a type of their own kind: integers wrap, and floats round to the nearest."""
    element, x = type_.element, np.asarray(x)
    if element is f32 or element is f64 or element.is_complex:
        return x.astype(element.dtype)
    if isinstance(element, QuantizedType):
        return _quantize(x, element)
    if element is tf32:
        return _round_to_tf32(x)
    if element.is_float:
        return _to_odd_f32(x).astype(element.dtype)
    return _wrap(x, element)


def _wrap(x: Array, element: Type) -> Array:
    if x.dtype == object or element.width > 64:
        least, greatest = integer_range(element)
        x = np.asarray((x.astype(object) - least) % (greatest - least + 1) + least, object)
        return x if element.width > 64 else x.astype(np.int64 if least else np.uint64).astype(element.dtype)
    if element.width in (8, 16, 32, 64):
        return x.astype(element.dtype)
    return (unsigned if element.is_unsigned or element.width == 1 else signed)(x, element).astype(element.dtype)


def _to_odd_f32(x: Array) -> Array:
    """Round to f32 with a sticky last bit, after which rounding to a narrower float is as good as rounding once."""
    if x.dtype.kind in "iu":
        x = x.astype(np.longdouble)
    near = x.astype(np.float32)
    inexact = (near != x) & ~np.isnan(near)
    bits = near.view(np.uint32) - (inexact & (np.abs(near) > np.abs(x))).astype(np.uint32)
    return np.asarray(bits | inexact.astype(np.uint32)).view(np.float32)


def _round_to_tf32(x: Array) -> Array:
    x = x.astype(np.float64)
    step = np.ldexp(1.0, np.maximum(np.frexp(x)[1], -125) - tf32.mantissa_bits - 1)
    return np.asarray(np.rint(x / step) * step).astype(np.float32)


def _quantization(element: QuantizedType, x: Array) -> tuple[Array, Array]:
    """The scales, rounded to the expressed type, and the zero points, both shaped to broadcast against `x`."""
    shape = [] if element.axis is None else [-1, *[1] * (x.ndim - element.axis - 1)]
    scale = narrow(np.reshape(element.scales, shape), element.expressed).astype(np.float64)
    return scale, np.reshape(element.zero_points, shape)


def _quantize(x: Array, element: QuantizedType) -> Array:
    def expressed(value: Array) -> Array:
        return narrow(value, element.expressed).astype(np.float64)

    scale, zero = _quantization(element, x)
    steps = expressed(expressed(expressed(x) / scale) + zero)
    return saturate(np.rint(np.clip(steps, *element.limits)), element.storage, integer_range(element.storage))


def saturate(x: Array, type_: Type, limits: tuple[int, int]) -> Array:
    """Floats truncated to integers and held within `limits`. NaN gives 0."""
    least, greatest = limits
    wide = np.int64 if least else np.uint64
    inside = np.where((x > least) & (x < greatest), x, 0).astype(wide)
    return narrow(np.where(x >= greatest, wide(greatest), np.where(x <= least, wide(least), inside)), type_)


def convert(x: Array, source: Type, target: Type) -> Array:
    """StableHLO's conversion between any two element types."""
    return cast(widen(x, source), target)


def cast(x: Array, target: Type) -> Array:
    """Wide values of any kind, in the type."""
    x = np.asarray(x)
    if x.dtype.kind == "c" and not target.is_complex:
        x = x.real
    if target.is_integer and target.element.width == 1:
        return np.asarray(x != 0)
    if target.is_integer and x.dtype.kind == "f":
        return saturate(x, target, integer_range(target))
    return narrow(x, target)


def to_bits(x: Array, type_: Type) -> Array:
    """The bit pattern of each real element, as `uint64`."""
    element = type_.element
    bits = np.asarray(x, element.dtype).view(f"u{element.item_bytes}").astype(np.uint64)
    return bits >> np.uint64(_TF32_SPARE_BITS) if element is tf32 else bits & np.uint64((1 << element.width) - 1)


def from_bits(bits: Array, type_: Type) -> Array:
    element = type_.element
    if not element.is_float:
        return narrow(bits, element.storage if isinstance(element, QuantizedType) else element)
    bits = bits << np.uint64(_TF32_SPARE_BITS) if element is tf32 else bits
    return np.asarray(bits).astype(f"u{element.item_bytes}").view(element.dtype)


def regroup_bits(x: Array, source: Type, target: Type) -> Array:
    """The same little-endian string of bits, cut into a flat array of elements of another width."""
    source, target, x = source.element, target.element, np.ravel(x)
    if isinstance(source, ComplexType):
        return regroup_bits(x.astype(source.dtype).view(source.part.dtype), source.part, target)
    if isinstance(target, ComplexType):
        return regroup_bits(x, source, target.part).view(target.dtype)
    bits = to_bits(x, source)
    if source.width % target.width == 0:
        shifts = np.arange(0, source.width, target.width, dtype=np.uint64)
        return from_bits(((bits[:, None] >> shifts) & np.uint64((1 << target.width) - 1)).ravel(), target)
    single = (bits[:, None] >> np.arange(source.width, dtype=np.uint64)) & np.uint64(1)
    placed = single.reshape(-1, target.width) << np.arange(target.width, dtype=np.uint64)
    return from_bits(placed.sum(axis=1, dtype=np.uint64), target)


def ordinal(x: Array, type_: Type) -> Array:
    """Integers in IEEE's total order of the floats: -NaN, -infinity, ..., -0, +0, ..., +infinity, +NaN.

    The one NaN of a type without negative zero has that zero's bits, and so counts as -NaN.
    """
    bits = to_bits(x, type_)
    if type_.element.text == "f8E8M0FNU":  # It has no sign bit.
        return bits.astype(np.int64)
    sign = np.uint64(1 << (type_.element.width - 1))
    magnitude = (bits & (sign - np.uint64(1))).astype(np.int64)
    if type_.element.text.endswith("FNUZ"):
        magnitude = np.where(bits == sign, int(sign), magnitude)
    return np.where(bits & sign, ~magnitude, magnitude)


def finite_size(x: Array) -> Array:
    """The absolute values, with 0 for those that are not finite."""
    return np.where(np.isfinite(x), np.abs(x), 0)


def float_info(type_: Type) -> Any:
    return dtypes.float_info(type_.dtype)


def complex_from(real: Array, imaginary: Array) -> Array:
    """`real + i * imaginary`, without the arithmetic that would spread an infinity or a NaN to the other part."""
    result = np.empty(np.broadcast_shapes(np.shape(real), np.shape(imaginary)), np.complex128)
    result.real, result.imag = real, imaginary
    return result


def undefined(shape: tuple[int, ...], type_: Type) -> Array:
    """Memory that nothing has written. Its floats are NaN, so that a read of them is noticed."""
    element = type_.element
    return np.full(shape, np.nan if element.is_float or element.is_complex else -1).astype(element.dtype)
