"""Convolutions, in floats and in integers."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from stepwell.builders.arrays import Array, apply, iota, stack, zeros
from stepwell.dialects.stablehlo import ConvDimensions
from stepwell.frontends.onnx import shapes
from stepwell.frontends.onnx.arrays import cut, move_axis, on_axis, pad, repeat, widened
from stepwell.frontends.onnx.ops import integers, windows
from stepwell.frontends.onnx.ops.indexing import scatter
from stepwell.frontends.onnx.ops.integers import Quantized
from stepwell.frontends.onnx.ops.windows import Window
from stepwell.frontends.onnx.rules import Node, Numbers, one_of, op, require
from stepwell.frontends.onnx.values import Known, constant_data
from stepwell.ir.types import i8, i32, i64

_BYTES_IN_A_WORD = 4


def _convolve(x: Array, w: Array, window: Window, groups: int, spread: Sequence[int] | None = None) -> Array:
    spatial = tuple(range(2, x.rank))
    return apply(
        "convolution",
        x,
        w,
        dimension_numbers=ConvDimensions(0, 1, spatial, 1, 0, spatial, 0, 1, spatial),
        window_strides=tuple(window.strides),
        padding=tuple(window.padding),
        lhs_dilation=spread and tuple(spread),
        rhs_dilation=tuple(window.dilations),
        feature_group_count=groups,
        batch_group_count=1,
    )


def _kernel(w: Array, kernel_shape: Numbers) -> Numbers:
    require(not kernel_shape or tuple(kernel_shape) == w.shape[2:], f"{w.value.type} has no kernel of {kernel_shape}")
    return w.shape[2:]


def _biased(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + bias.broadcast(y.shape, [1])


def _integer_conv(x: Array, x_zero: Array, w: Array, w_zero: Array, window: Window, groups: int) -> Array:
    """A convolution of bytes, with corrections for the zero points that are sums over the kernel and over each window.

    The input is padded with its zero point, so that one correction serves all windows. Dot-product instructions take
    whole words of channels, so an image's three get a fourth, whose weights are 0.
    """
    require(x_zero.size == 1, "its input has more than one zero point")
    require(integers.are_bytes(x, w), f"it cannot convolve {x.element} with {w.element}")
    (x, zero), (w, offset) = integers.signed(x, x_zero.reshape()), integers.centred(w, w_zero)
    data, channels = constant_data(w), w.shape[1]
    spare = -channels % _BYTES_IN_A_WORD if data is not None and groups == 1 else 0
    x = pad(x, [(0, spare), *window.padding], 0 if zero is None else zero.astype(i8))
    window = window.padded([(0, 0)] * (x.rank - 2))
    if data is not None and spare:
        w = Known.of(np.pad(data, [(0, spare * (axis == 1)) for axis in range(w.rank)])).to_array(w.b)
    y = _convolve(x.astype(i32), w.astype(i32), window, groups)
    if zero is not None:
        y -= on_axis(integers.sum_of(w, *range(1, w.rank)), 1, y.rank) * zero
    if offset is not None:
        pixels = cut(x, 1, 0, groups * channels).astype(i32).reshape(x.shape[0], groups, channels, *x.shape[2:])
        sums = window.sum(pixels.sum(2)) - (0 if zero is None else zero * (channels * math.prod(window.sizes)))
        y -= (sums if groups == 1 else repeat(sums, 1, w.shape[0] // groups)) * on_axis(offset, 1, y.rank)
    return y


def _scale_of_sums(x: Quantized, w: Quantized) -> Array:
    return widened(x.scale).reshape() * on_axis(widened(w.scale), 1, x.values.rank)


@op("Conv")
def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    kernel_shape: Numbers = (),
    strides: Numbers = (),
    dilations: Numbers = (),
    pads: Numbers = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    node: Node,
) -> Array:
    window = windows.sliding(x, _kernel(w, kernel_shape), strides, dilations, pads, auto_pad)
    left, right = node.dequantized.get(x.value), node.dequantized.get(w.value)
    if not (left and right and integers.can_multiply(left, right, math.prod(w.shape[1:]))):
        return _biased(_convolve(x, w, window, group), bias)
    if not (left.is_uniform_but_on() and right.is_uniform_but_on(-w.rank)):
        return _biased(_convolve(x, w, window, group), bias)
    sums, scale = (
        _integer_conv(left.values, left.zero, right.values, right.zero, window, group),
        _scale_of_sums(left, right),
    )
    return _biased((sums.astype(scale.element) * scale).astype(x.element), bias)


@op("ConvInteger")
def conv_integer(
    x: Array,
    w: Array,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    *,
    kernel_shape: Numbers = (),
    strides: Numbers = (),
    dilations: Numbers = (),
    pads: Numbers = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Array:
    window = windows.sliding(x, _kernel(w, kernel_shape), strides, dilations, pads, auto_pad)
    per_feature = on_axis(integers.zero_point(w, w_zero), 0, w.rank)
    return _integer_conv(x, integers.zero_point(x, x_zero), w, per_feature, window, group)


@op("ConvTranspose")
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    kernel_shape: Numbers = (),
    strides: Numbers = (),
    dilations: Numbers = (),
    pads: Numbers = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    output_padding: Numbers = (),
    output_shape: Numbers = (),
) -> Array:
    """A convolution of the input, spread out by the strides, with the kernel reversed."""
    one_of("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    rank = x.rank - 2
    window = windows.explicit(_kernel(w, kernel_shape), strides, dilations, pads if auto_pad == "NOTSET" else ())
    padding = []
    for i, (size, stride, extent) in enumerate(zip(x.shape[2:], window.strides, window.extents, strict=True)):
        extra, (low, high) = output_padding[i] if output_padding else 0, window.padding[i]
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[i - rank] if output_shape else size * stride
            excess = stride * (size - 1) + extra + extent - wanted
            low, high = windows.halves(excess, auto_pad) if excess >= 0 else (0, excess)
        padding.append((extent - 1 - low, extent - 1 - high + extra))
    inputs, outputs, *kernel = w.shape
    w = w.reshape(group, inputs // group, outputs, *kernel).swap_axes(1, 2)
    w = w.reshape(group * outputs, inputs // group, *kernel).flip(*range(2, x.rank))
    return _biased(_convolve(x, w, Window(kernel, [1] * rank, window.dilations, padding), group, window.strides), bias)


@op("Col2Im")
def columns_to_image(
    x: Array,
    image_shape: Numbers,
    block_shape: Numbers,
    *,
    strides: Numbers = (),
    dilations: Numbers = (),
    pads: Numbers = (),
) -> Array:
    """Each element is added to the pixel that it would have been read from."""
    window = windows.explicit(block_shape, strides, dilations, pads)
    pixels, block = math.prod(shapes.checked(image_shape)), math.prod(block_shape)
    places = stack(list(window.taps(iota(x.b, [pixels], 0, i64).reshape(*image_shape), -1)), 0)
    batch, channels = x.shape[0], x.shape[1] // block
    columns = move_axis(x.reshape(batch, channels, places.size), -1, 0)
    image = scatter(zeros(x.b, [pixels, batch, channels], x.element), places.reshape(places.size, 1), columns, "add")
    return move_axis(image, 0, -1).reshape(batch, channels, *image_shape)
