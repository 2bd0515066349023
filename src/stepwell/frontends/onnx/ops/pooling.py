"""Pooling, and its inverse."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from stepwell.builders.arrays import Array, apply, iota, where, zeros
from stepwell.frontends.onnx import shapes
from stepwell.frontends.onnx.arrays import binary, differs, extremes, greatest, mean, total, widened
from stepwell.frontends.onnx.ops import windows
from stepwell.frontends.onnx.ops.indexing import scatter
from stepwell.frontends.onnx.ops.quantized import dequantized
from stepwell.frontends.onnx.ops.windows import Window
from stepwell.frontends.onnx.rules import Node, Numbers, op, require
from stepwell.ir.types import i64
from stepwell.sizes import is_symbolic, surely


def _rounded_up(x: Array, window: Window, ceil_mode: int, auto_pad: str) -> Window:
    """With `ceil_mode`, a last window may hang over the end, as long as it starts before the end's padding."""
    if not ceil_mode or auto_pad != "NOTSET":
        return window
    padding = []
    for size, (low, high), extent, stride in zip(
        x.shape[2:], window.padding, window.extents, window.strides, strict=True
    ):
        most = max(min(high + stride - 1, extent - 1), high - 1)
        unread = 0 if is_symbolic(size) else (size + low + most - extent) % stride
        padding.append((low, max(most - unread, min(high, most))))
    return window.padded(padding)


def _never_all_padding(window: Window) -> bool:
    pairs = zip(window.padding, window.sizes, strict=True)
    return max(window.dilations) == 1 and all(surely(size - 1, amount) for ends, size in pairs for amount in ends)


@op("MaxPool")
def max_pool(
    x: Array,
    *,
    kernel_shape: Numbers,
    strides: Numbers = (),
    dilations: Numbers = (),
    pads: Numbers = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,
    node: Node,
) -> list[Array]:
    window = _rounded_up(x, windows.sliding(x, kernel_shape, strides, dilations, pads, auto_pad), ceil_mode, auto_pad)
    source = node.dequantized.get(x.value)
    if source and source.is_rising() and not node.wants(1) and _never_all_padding(window):
        values = window.reduce(source.values, "maximum", extremes(source.values.element)[0])
        return [dequantized(replace(source, values=values), node)]
    least = extremes(x.element)[0]
    y = window.reduce(x, "maximum", least)
    if not node.wants(1):
        return [y]
    order = [0, 1, *(range(x.rank - 1, 1, -1) if storage_order else range(2, x.rank))]
    places = iota(x.b, [x.size], 0, i64).reshape(*(x.shape[axis] for axis in order)).transpose(*order)
    found = places.like(-1)
    for value, place in zip(window.taps(x, least), window.taps(places, -1), strict=True):
        found = where((found < 0) & (value.equals(y) | differs(value, value)), place, found)
    return [y, found]


@op("AveragePool")
def average_pool(
    x: Array,
    *,
    kernel_shape: Numbers,
    strides: Numbers = (),
    dilations: Numbers = (),
    pads: Numbers = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Array:
    given = windows.sliding(x, kernel_shape, strides, dilations, pads, auto_pad)
    window, wide = _rounded_up(x, given, ceil_mode, auto_pad), widened(x)
    counted = given.padding if count_include_pad else [(0, 0)] * len(kernel_shape)
    uncounted = [(a - c, b - d) for (a, b), (c, d) in zip(window.padding, counted, strict=True)]
    # PyTorch and ONNX Runtime do not count what hangs over the padding, and ONNX's reference does. The files that
    # PyTorch exports settle the matter for plain windows, and nothing does for dilated ones.
    is_open = count_include_pad and max(window.dilations) > 1 and any(high > 0 for _, high in uncounted)
    require(not is_open, "ONNX does not say what count_include_pad counts where a dilated window hangs over the end")
    counts = wide.like(math.prod(kernel_shape))
    if any(pair != (0, 0) for pair in uncounted):
        shape = [size + low + high for size, (low, high) in zip(x.shape[2:], counted, strict=True)]
        counts = window.padded(uncounted).sum(wide.like(1).broadcast(shape))
    return (window.sum(wide) / counts).astype(x.element)


def _p_norm(x: Array, p: int, add_up: Callable[[Array], Array]) -> Array:
    powers = binary("power", apply("abs", widened(x)), p)
    return binary("power", add_up(powers), 1 / p).astype(x.element)


@op("LpPool")
def lp_pool(
    x: Array,
    *,
    kernel_shape: Numbers,
    strides: Numbers = (),
    dilations: Numbers = (),
    pads: Numbers = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    p: int = 2,
) -> Array:
    window = _rounded_up(x, windows.sliding(x, kernel_shape, strides, dilations, pads, auto_pad), ceil_mode, auto_pad)
    return _p_norm(x, p, window.sum)


@op("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return mean(x, range(2, x.rank))


@op("GlobalMaxPool")
def global_max_pool(x: Array) -> Array:
    return greatest(x, range(2, x.rank))


@op("GlobalLpPool")
def global_lp_pool(x: Array, *, p: int = 2) -> Array:
    return _p_norm(x, p, lambda powers: total(powers, range(2, x.rank)))


@op("MaxUnpool")
def max_unpool(
    x: Array,
    indices: Array,
    output_shape: Numbers | None = None,
    *,
    kernel_shape: Numbers,
    strides: Numbers = (),
    pads: Numbers = (),
) -> Array:
    window = windows.explicit(kernel_shape, strides, (), pads)
    axes = zip(x.shape[2:], window.strides, window.sizes, window.padding, strict=True)
    inferred = [*x.shape[:2], *((count - 1) * stride + size - sum(pair) for count, stride, size, pair in axes)]
    shape = shapes.checked(output_shape or inferred)
    flat = zeros(x.b, [math.prod(shape)], x.element)
    return scatter(flat, indices.reshape(x.size, 1), x.reshape(x.size)).reshape(*shape)
