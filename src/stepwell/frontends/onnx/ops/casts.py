"""Conversions between element types."""

from __future__ import annotations

import math

from stepwell.builders.arrays import Array, apply, where
from stepwell.frontends.onnx import tensors
from stepwell.frontends.onnx.arrays import chlo, clip, differs, extremes, widened
from stepwell.frontends.onnx.rules import Node, one_of, op, require
from stepwell.frontends.onnx.values import Tensor
from stepwell.ir import Type
from stepwell.ir.types import FLOATS, IntegerType, f64, i1, i64, integer_range

_EXPONENT_ONLY = FLOATS["f8E8M0FNU"]
_BYTE = IntegerType(8, "ui")


def convert(x: Array, element: Type, saturate: int = 1) -> Array:
    """With `saturate`, a number that is too large for an 8-bit float becomes the largest one."""
    if element is x.element:
        return x
    if element is i1:
        return differs(widened(x), 0)
    if element.is_float and element.width == 8 and saturate:
        x = clip(widened(x) if x.element.is_float else x.astype(f64), *extremes(element))
    if x.element.is_float and element.is_integer and element.width < 8:
        least, most = integer_range(element)  # ONNX leaves the result open beyond these. In ml_dtypes it is 0.
        x = where((widened(x) > least - 1) & (widened(x) < most + 1), widened(x), 0)
    return x.astype(element)


def _to_exponent(x: Array, saturate: int, round_mode: str) -> Array:
    """Round to a power of two, by adding to the bits of an f64 what carries into its exponent when it should."""
    one_of("round_mode", round_mode, "up", "down", "nearest")
    wide = apply("abs", x.astype(f64))
    carry = {"up": (1 << 52) - 1, "nearest": 1 << 51, "down": 0}[round_mode]
    exponent = ((wide.bitcast(i64) + carry) >> 52) - (1023 - 127)
    is_nan = differs(wide, wide)
    if not saturate:
        is_nan |= (wide < 2.0**-127) | (wide > 2.0**127)
    return where(is_nan, exponent.like(255), clip(exponent, 0, 254)).astype(_BYTE).bitcast(_EXPONENT_ONLY)


def _cast(x: Tensor, element: Type, saturate: int, round_mode: str, node: Node) -> Tensor:
    if element is x.element:
        return x
    x = node.array(x)
    if element is _EXPONENT_ONLY:
        return _to_exponent(x, saturate, round_mode)
    if node.version < 24 and element.text.endswith("FNUZ") and x.element.is_float:
        x = where(chlo("is_inf", widened(x)), widened(x).like(math.nan), widened(x))  # It did not yet saturate.
    return convert(x, element, saturate)


@op("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up", node: Node) -> Tensor:
    return _cast(x, tensors.element_type(to), saturate, round_mode, node)


@op("CastLike", reads=1)
def cast_like(x: Tensor, other: Tensor, *, saturate: int = 1, round_mode: str = "up", node: Node) -> Tensor:
    return _cast(x, other.element, saturate, round_mode, node)


@op("BitCast")
def bit_cast(x: Array, *, to: int) -> Array:
    element = tensors.element_type(to)
    x = x.astype(_BYTE) if x.element is i1 else x
    if element is i1:
        return differs(x.bitcast(_BYTE), 0)
    require(element.width == x.element.width, f"{x.element} and {element} differ in width")
    return x.bitcast(element)
