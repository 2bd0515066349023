"""The quantized ops that ONNX Runtime's tools write."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from stepwell.builders.arrays import Array, concatenate, dot
from stepwell.dialects.stablehlo import DotDimensions
from stepwell.frontends.onnx.arrays import (
    binary,
    cut,
    from_start,
    gather,
    mean,
    move_axis,
    pad,
    repeat,
    softmax,
    widened,
)
from stepwell.frontends.onnx.ops import activations
from stepwell.frontends.onnx.ops.fused import plus
from stepwell.frontends.onnx.ops.normalization import softmax_axes
from stepwell.frontends.onnx.ops.pooling import average_pool
from stepwell.frontends.onnx.ops.quantized import (
    BYTE,
    dequantize,
    dynamic_quantize,
    matmul_integer,
    quantize,
    requantize,
    whole,
)
from stepwell.frontends.onnx.rules import MICROSOFT, Numbers, Refused, one_of, op, require
from stepwell.frontends.onnx.shapes import axis_of
from stepwell.frontends.onnx.values import Known, constant_data
from stepwell.ir.types import f32


def _unpacked(x: Array, bits: int) -> Array:
    """The fields of the bytes along the last axis, lowest first, each in a byte of its own."""
    require(x.element is BYTE, f"expected bytes, found {x.element}")
    shifts, mask = np.arange(0, 8, bits, dtype=np.uint8), (1 << bits) - 1
    shape = *x.shape[:-1], x.shape[-1] * len(shifts)
    if (data := constant_data(x)) is not None:
        return Known.of(((data[..., None] >> shifts) & mask).reshape(shape)).to_array(x.b)
    return ((x.reshape(*x.shape, 1) >> x.like(shifts)) & mask).reshape(*shape)


@op("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    x: Array,
    w: Array,
    scales: Array,
    zero_points: Array | None = None,
    g_idx: None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Array:
    """`accuracy_level` allows narrower activations, which here is for `quantize_activations` to ask for."""
    one_of("bits", bits, 2, 4, 8)
    blocks = (K + block_size - 1) // block_size
    values = _unpacked(w, bits).reshape(N, blocks, block_size).astype(f32)
    if zero_points is None:
        zero = values.like(1 << (bits - 1))
    elif zero_points.element is BYTE:
        fields = _unpacked(zero_points, bits)
        zero = cut(fields.reshape(N, fields.size // N), 1, 0, blocks).reshape(N, blocks, 1).astype(f32)
    else:
        zero = zero_points.reshape(N, blocks, 1).astype(f32)
    weights = ((values - zero) * scales.reshape(N, blocks, 1).astype(f32)).reshape(N, blocks * block_size)
    rows = pad(x.astype(f32), [(0, blocks * block_size - K)])
    return plus(dot(rows, weights, DotDimensions((), (), (x.rank - 1,), (1,))).astype(x.element), bias)


@op("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    x: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    one_of("bits", bits, 2, 4, 8)
    rows, blocked = axis_of(gather_axis, x.rank), axis_of(quantize_axis, x.rank)
    require(rows == 0 and blocked == x.rank - 1 > 0, "only whole rows, with blocks along the last axis, are supported")
    is_packed, indices = x.element is BYTE, from_start(indices, x.shape[0])

    def chosen(table: Array) -> Array:
        found = gather(table, 0, indices)
        return (_unpacked(found, bits) if table.element is BYTE else found).astype(f32)

    values = chosen(x)

    def spread(parameter: Array) -> Array:
        return cut(repeat(chosen(parameter), values.rank - 1, block_size), -1, 0, values.shape[-1])

    zero = values.like(1 << (bits - 1) if is_packed else 0) if zero_points is None else spread(zero_points)
    return ((values - zero) * spread(scales)).astype(scales.element)


@op("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_to_float(
    x: Array,
    w: Array,
    x_scale: Array,
    w_scale: Array,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    bias: Array | None = None,
) -> Array:
    sums = matmul_integer(x, w, x_zero, w_zero).astype(f32)
    return plus((sums * (widened(x_scale) * widened(w_scale))).astype(x_scale.element), bias)


@op("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_matmul(x: Array, w: Array, w_scale: Array, w_zero: Array | None = None, bias: Array | None = None) -> Array:
    values, scale, zero = dynamic_quantize(x)
    return matmul_to_float(values, w, scale, w_scale, zero, w_zero, bias)


@op("QGemm", domain=MICROSOFT)
def quantized_gemm(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    w = w.transpose(1, 0) if transB else w
    sums = plus(matmul_integer(x.transpose(1, 0) if transA else x, w, x_zero, w_zero), c)
    scale = x_scale * alpha * w_scale
    if y_scale is None or y_zero is None:
        require(y_scale is None, "its result has a scale and no zero point")
        return sums.astype(f32) * scale
    return requantize(sums, scale, y_scale, y_zero)


def _real(x: Array, scale: Array, zero: Array | None) -> Array:
    return dequantize(whole(x, scale, zero))


def _like(y: Array, x: Array, scale: Array | None, zero: Array | None) -> Array:
    """`y`, quantized to the type of `x`."""
    if scale is None:
        raise Refused("its result has no scale")
    return quantize(y, scale, x.like(0) if zero is None else zero)


def _binary(
    name: str,
    x: Array,
    x_scale: Array,
    x_zero: Array | None = None,
    y: Array | None = None,
    y_scale: Array | None = None,
    y_zero: Array | None = None,
    scale: Array | None = None,
    zero: Array | None = None,
) -> Array:
    if y is None or y_scale is None:
        raise Refused("its second operand is missing")
    return _like(binary(name, _real(x, x_scale, x_zero), _real(y, y_scale, y_zero)), x, scale, zero)


op("QLinearAdd", domain=MICROSOFT)(functools.partial(_binary, "add"))
op("QLinearMul", domain=MICROSOFT)(functools.partial(_binary, "multiply"))


@op("QLinearSigmoid", domain=MICROSOFT)
def linear_sigmoid(
    x: Array, x_scale: Array, x_zero: Array | None = None, scale: Array | None = None, zero: Array | None = None
) -> Array:
    return _like(activations.sigmoid(_real(x, x_scale, x_zero)), x, scale, zero)


@op("QLinearLeakyRelu", domain=MICROSOFT)
def linear_leaky_relu(
    x: Array,
    x_scale: Array,
    x_zero: Array | None = None,
    scale: Array | None = None,
    zero: Array | None = None,
    *,
    alpha: float = 0.01,
) -> Array:
    return _like(activations.leaky_relu(_real(x, x_scale, x_zero), alpha=alpha), x, scale, zero)


@op("QLinearSoftmax", domain=MICROSOFT)
def linear_softmax(
    x: Array,
    x_scale: Array,
    x_zero: Array | None = None,
    scale: Array | None = None,
    zero: Array | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Array:
    return _like(softmax(_real(x, x_scale, x_zero), softmax_axes(x, axis, opset)), x, scale, zero)


@op("QLinearConcat", domain=MICROSOFT)
def linear_concat(scale: Array, zero: Array, *triples: Array, axis: int) -> Array:
    parts = [quantize(_real(*triples[i : i + 3]), scale, zero) for i in range(0, len(triples), 3)]
    return concatenate(parts, axis_of(axis, parts[0].rank))


@op("QLinearGlobalAveragePool", domain=MICROSOFT)
def linear_global_average_pool(
    x: Array, x_scale: Array, x_zero: Array, scale: Array, zero: Array, *, channels_last: int = 0
) -> Array:
    return quantize(
        mean(_real(x, x_scale, x_zero), range(1, x.rank - 1) if channels_last else range(2, x.rank)), scale, zero
    )


@op("QLinearAveragePool", domain=MICROSOFT)
def linear_average_pool(
    x: Array,
    x_scale: Array,
    x_zero: Array | None = None,
    scale: Array | None = None,
    zero: Array | None = None,
    *,
    kernel_shape: Numbers,
    strides: Numbers = (),
    pads: Numbers = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    channels_last: int = 0,
) -> Array:
    geometry: dict[str, Any] = {"strides": strides, "pads": pads, "auto_pad": auto_pad, "ceil_mode": ceil_mode}
    real = _real(move_axis(x, -1, 1) if channels_last else x, x_scale, x_zero)
    y = average_pool(real, kernel_shape=kernel_shape, count_include_pad=count_include_pad, **geometry)
    return _like(move_axis(y, 1, -1) if channels_last else y, x, scale, zero)
