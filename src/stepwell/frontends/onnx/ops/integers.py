"""Products of quantized tensors, summed in 32-bit integers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from stepwell.builders.arrays import Array
from stepwell.frontends.onnx.arrays import total
from stepwell.frontends.onnx.rules import require
from stepwell.frontends.onnx.values import Known, constant_data, only_number
from stepwell.ir.types import IntegerType, i8, i32

_BYTE = IntegerType(8, "ui")
_LONGEST_SUM = (2**31 - 1) // 255**2


@dataclass(frozen=True)
class Quantized:
    """The numbers `(values - zero) * scale`. The zero point and the scale broadcast against the values."""

    values: Array
    zero: Array
    scale: Array

    def is_uniform_but_on(self, *axes: int) -> bool:
        """Whether the scale and zero point vary along no other axes than these, which count from the end."""
        return all(size == 1 or -1 - i in axes for x in (self.zero, self.scale) for i, size in enumerate(x.shape[::-1]))

    def is_rising(self) -> bool:
        """Whether the values are integers, in the order of their numbers. No number overflows or underflows in f32."""
        scale = only_number(self.scale)
        return self.values.element.is_integer and self.zero.size == 1 and scale is not None and 1e-30 < scale < 1e30


def are_bytes(*xs: Array) -> bool:
    return all(x.element in (i8, _BYTE) for x in xs)


def can_multiply(x: Quantized, w: Quantized, length: int) -> bool:
    """Whether both are bytes, and a sum of so many of their products fits 32 bits."""
    return are_bytes(x.values, w.values) and isinstance(length, int) and length <= _LONGEST_SUM


def zero_point(values: Array, zero: Array | None) -> Array:
    if zero is None:
        return values.like(0)
    require(zero.element is values.element, f"expected a zero point of {values.element}, found {zero.element}")
    return zero.reshape() if zero.size == 1 else zero


def is_zero(x: Array) -> bool:
    data = constant_data(x)
    return data is not None and not data.astype(np.float64).any()


def signed(x: Array, zero: Array) -> tuple[Array, Array | None]:
    """Bytes as signed ones, which is what dot-product instructions take, and their zero point in i32 unless it is 0."""
    if x.element is i8:
        return x, None if is_zero(zero) else zero.astype(i32)
    data = constant_data(x)
    shifted = (x ^ 128).bitcast(i8) if data is None else Known.of((data ^ 128).view(np.int8)).to_array(x.b)
    return shifted, zero.astype(i32) - 128


def centred(w: Array, zero: Array) -> tuple[Array, Array | None]:
    """As `signed`, but constant weights have their zero point subtracted if they then still fit a byte."""
    weights, points = constant_data(w), constant_data(zero)
    if w.element is i8 and is_zero(zero):
        return w, None
    if weights is not None and points is not None and weights.size:
        difference = weights.astype(np.int16) - points
        if difference.min() >= -128 and difference.max() <= 127:
            return Known.of(difference.astype(np.int8)).to_array(w.b), None
    return signed(w, zero)


def sum_of(x: Array, *axes: int) -> Array:
    """A sum in i32 that keeps its axes. That of a constant is a constant."""
    data = constant_data(x)
    if data is None:
        return total(x.astype(i32), axes)
    return Known.of(data.sum(axes, np.int32, keepdims=True)).to_array(x.b)
