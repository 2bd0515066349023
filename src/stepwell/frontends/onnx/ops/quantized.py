"""ONNX's own quantized ops."""

from __future__ import annotations

from typing import Any

from stepwell.builders.arrays import Array, apply, constant, where
from stepwell.dialects.constraints import shapes_agree
from stepwell.frontends.onnx import tensors
from stepwell.frontends.onnx.arrays import clip, cut, on_axis, repeat, widened
from stepwell.frontends.onnx.ops import integers
from stepwell.frontends.onnx.ops.casts import convert
from stepwell.frontends.onnx.ops.convolutions import conv_integer
from stepwell.frontends.onnx.ops.integers import Quantized
from stepwell.frontends.onnx.ops.products import integer_matmul
from stepwell.frontends.onnx.rules import MICROSOFT, Node, Numbers, op, require
from stepwell.frontends.onnx.shapes import axis_of, replaced
from stepwell.frontends.onnx.values import only_number
from stepwell.ir import Builder, Value
from stepwell.ir.types import IntegerType, f32, f64, i32, integer_range

BYTE = IntegerType(8, "ui")
_ROUNDER = 1.5 * 2**23
"""An f32 this large has no fraction. So adding it rounds a small number, and leaves that in the sum's low bits."""


def _spread(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or a zero point, shaped to broadcast against `x`."""
    if parameter.size == 1:
        return parameter.reshape()
    axis = axis_of(axis, x.rank)
    if not block_size:
        require(
            shapes_agree(parameter.shape, [x.shape[axis]]),
            f"{parameter.value.type} does not fit axis {axis} of {x.value.type}",
        )
        return on_axis(parameter, axis, x.rank)
    blocks = replaced(x.shape, axis, (x.shape[axis] + block_size - 1) // block_size)
    fits = shapes_agree(parameter.shape, blocks)
    require(fits, f"expected parameters for {list(blocks)} blocks, found {parameter.value.type}")
    return cut(repeat(parameter, axis, block_size), axis, 0, x.shape[axis])


def to_integers(steps: Array, zero: Array) -> Array:
    """Round to the nearest even, add the zero point, and saturate to its type."""
    steps = widened(steps)
    if steps.element is f32 and zero.element.width in (8, 16):
        least, most = (bound - zero.astype(f32) for bound in integer_range(zero.element))
        steps = where(steps > least, steps, least)
        steps = where(steps < most, steps, most)
        return ((steps + _ROUNDER).bitcast(i32) + zero.astype(i32)).astype(zero.element)
    shifted = apply("round_nearest_even", steps) + zero.astype(steps.element)
    return clip(shifted, *integer_range(zero.element)).astype(zero.element)


def quantize(x: Array, scale: Array, zero: Array | None) -> Array:
    """With one scale for the whole tensor."""
    return to_integers(
        x / scale.reshape().astype(x.element), constant(x.b, 0, BYTE) if zero is None else zero.reshape()
    )


def dequantize(x: Quantized) -> Array:
    if x.values.element.is_float:
        centred = x.values.astype(f32)
        centred = centred if integers.is_zero(x.zero) else centred - x.zero.astype(f32)
    elif integers.is_zero(x.zero):
        centred = x.values.astype(f32)
    else:
        centred = (x.values.astype(i32) - x.zero.astype(i32)).astype(f32)
    return centred * x.scale.astype(f32)


def dequantized(source: Quantized, node: Node) -> Array:
    """The numbers, remembered with their integers for the ops that can work on those."""
    y = dequantize(source).astype(source.scale.element)
    node.dequantized[y.value] = source
    return y


def _undoes(source: Quantized, scale: Array, zero: Array) -> bool:
    """Whether quantizing with these gives back the bytes that were dequantized."""
    if not (source.is_rising() and integers.are_bytes(zero) and zero.element is source.values.element):
        return False
    pairs = [(only_number(x), only_number(y)) for x, y in ((scale, source.scale), (zero, source.zero))]
    return scale.element is source.scale.element is f32 and all(x is not None and x == y for x, y in pairs)


def whole(values: Array, scale: Array, zero: Array | None) -> Quantized:
    """A tensor with one scale and zero point."""
    return Quantized(values, integers.zero_point(values, zero).reshape(), scale.reshape())


@op("QuantizeLinear")
@op("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    node: Node,
) -> Array:
    if zero is None:
        zero = constant(x.b, 0, tensors.element_type(output_dtype) if output_dtype else BYTE)
    if not precision and (source := node.dequantized.get(x.value)) and _undoes(source, scale, zero):
        return source.values
    working = tensors.element_type(precision) if precision else scale.element
    if not working.is_float or working.width < 16:
        working = f32 if working.is_float else f64
    scale, point = (_spread(each, x, axis, block_size) for each in (scale, zero))
    steps = (widened(x.astype(working)) / widened(scale.astype(working))).astype(working)
    if zero.element.is_integer:
        return to_integers(steps, point)
    steps = widened(steps)
    return convert(
        where(point.astype(f32).equals(0), steps, steps + point.astype(steps.element)), zero.element, saturate
    )


@op("DequantizeLinear")
@op("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    node: Node,
) -> Array:
    element = tensors.element_type(output_dtype) if output_dtype else scale.element
    zero = integers.zero_point(x, zero)
    point = x.like(0) if integers.is_zero(zero) else _spread(zero, x, axis, block_size)
    return dequantized(Quantized(x, point, _spread(scale.astype(element), x, axis, block_size)), node)


def _range_with_zero(x: Array) -> tuple[Array, Array]:
    """The least and the greatest of 0 and the elements, in one pass.

    The bits of floats of one sign are ordered as their magnitudes. Read as signed, the greatest bits are those of the
    largest positive number, and read as unsigned, those of the largest negative one. Each row is reduced first, which
    the kernel that makes the row can do.
    """
    words = [IntegerType(x.element.width, "ui"), IntegerType(x.element.width)]
    zeros = [x.like(zero).bitcast(word).value for zero, word in zip((-0.0, 0.0), words, strict=True)]
    found, scalars = [x.bitcast(word).value for word in words], [zero.type for zero in zeros]

    def greater(b: Builder, *pairs: Value) -> list[Value]:
        return [b.value("stablehlo.maximum", pairs[i::2]) for i in range(2)]

    for axes in (range(x.rank)[-1:], range(x.rank - 1)):
        body = x.b.region(scalars * 2, "stablehlo.return", greater)
        found = x.b.op("stablehlo.reduce", [*found, *zeros], regions=[body], dimensions=tuple(axes)).results
    least, most = (Array(x.b, each).bitcast(x.element) for each in found)
    return least, most


@op("DynamicQuantizeLinear")
def dynamic_quantize(x: Array) -> list[Array]:
    """The range is widened to include 0. If it is empty, the scale is 1."""
    least, most = _range_with_zero(x)
    scale = where(most.equals(least), x.like(1), (most - least) / 255)
    zero = to_integers(-least / scale, constant(x.b, 0, BYTE))
    return [to_integers(x / scale, zero), scale, zero]


def per_row(parameter: Array) -> Array:
    """A parameter of a product's left operand. A vector has an item for each row."""
    return on_axis(parameter, 0, 2) if parameter.rank == 1 else parameter


@op("MatMulInteger")
def matmul_integer(x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None) -> Array:
    return integer_matmul(x, per_row(integers.zero_point(x, x_zero)), w, integers.zero_point(w, w_zero))


def requantize(sums: Array, scale: Array, y_scale: Array, y_zero: Array) -> Array:
    return to_integers(sums.astype(f32) * (scale / y_scale.astype(f32)), y_zero)


@op("QLinearMatMul")
def linear_matmul(
    x: Array, x_scale: Array, x_zero: Array, w: Array, w_scale: Array, w_zero: Array, y_scale: Array, y_zero: Array
) -> Array:
    require(all(each.element.is_integer for each in (x, w, y_zero)), "8-bit floats are not supported")
    scale = per_row(x_scale).astype(f32) * (w_scale.reshape() if w_scale.size == 1 else w_scale).astype(f32)
    return requantize(matmul_integer(x, w, x_zero, w_zero), scale, per_row(y_scale), per_row(y_zero))


@op("QLinearConv")
def linear_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    *,
    kernel_shape: Numbers = (),
    strides: Numbers = (),
    dilations: Numbers = (),
    pads: Numbers = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Array:
    geometry: dict[str, Any] = {"strides": strides, "dilations": dilations, "pads": pads, "auto_pad": auto_pad}
    sums = conv_integer(x, w, x_zero, w_zero, kernel_shape=kernel_shape, group=group, **geometry)
    sums = sums if bias is None else sums + on_axis(bias, 1, x.rank)
    return requantize(sums, x_scale.reshape() * on_axis(w_scale, 1, x.rank), y_scale.reshape(), y_zero.reshape())
