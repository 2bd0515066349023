"""Softmax and the normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell.builders.arrays import Array, apply, where
from stepwell.frontends.onnx import tensors
from stepwell.frontends.onnx.arrays import (
    binary,
    exp,
    greatest,
    log_of_sum,
    mean,
    on_axis,
    positions,
    softmax,
    total,
    widened,
)
from stepwell.frontends.onnx.ops.reductions import position_of
from stepwell.frontends.onnx.ops.windows import Window
from stepwell.frontends.onnx.rules import Node, one_of, op
from stepwell.frontends.onnx.shapes import axis_of


def softmax_axes(x: Array, axis: int | None, version: int) -> list[int]:
    """Before opset 13, all the axes from `axis` on count as one."""
    if version < 13:
        return list(range(axis_of(1 if axis is None else axis, x.rank), x.rank))
    return [axis_of(-1 if axis is None else axis, x.rank)]


@op("Softmax")
def soft_max(x: Array, *, axis: int | None = None, node: Node) -> Array:
    return softmax(x, softmax_axes(x, axis, node.version))


@op("LogSoftmax")
def log_softmax(x: Array, *, axis: int | None = None, node: Node) -> Array:
    axes, wide = softmax_axes(x, axis, node.version), widened(x)
    shifted = wide - greatest(wide, axes)
    return (shifted - log_of_sum(exp(shifted), axes)).astype(x.element)


@op("Hardmax")
def hard_max(x: Array, *, axis: int | None = None, node: Node) -> Array:
    axes = softmax_axes(x, axis, node.version)
    first, end = axes[0], axes[-1] + 1
    rows = x.reshape(*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:])
    chosen = position_of(rows, greatest(rows, [first]), first)
    return positions(rows, first).equals(chosen).astype(x.element).reshape(*x.shape)


def _moments(x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    centre = mean(x, axes)
    deviation = x - centre
    return centre, mean(deviation * deviation, axes)


def _stashed(x: Array, stash_type: int) -> Array:
    """In the type that the statistics are asked for in, or its own if that is wider."""
    element = tensors.element_type(stash_type)
    return widened(x if x.element.width > element.width else x.astype(element))


@op("LayerNormalization")
def layer_norm(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Array]:
    wide = _stashed(x, stash_type)
    centre, variance = _moments(wide, range(axis_of(axis, x.rank), x.rank))
    inverse = apply("rsqrt", variance + epsilon)
    y = ((wide - centre) * inverse).astype(x.element) * scale
    stash = tensors.element_type(stash_type)
    return [y if bias is None else y + bias, centre.astype(stash), inverse.astype(stash)]


@op("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> list[Array]:
    wide = _stashed(x, stash_type)
    inverse = apply("rsqrt", mean(wide * wide, range(axis_of(axis, x.rank), x.rank)) + epsilon)
    return [(wide * inverse).astype(scale.element) * scale, inverse.astype(tensors.element_type(stash_type))]


def _per_channel(x: Array, *vectors: Array) -> list[Array]:
    return [on_axis(each.astype(x.element), min(1, x.rank - 1), x.rank) for each in vectors]


@op("BatchNormalization")
def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    old_mean: Array,
    old_variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Array]:
    one_of("spatial", spatial, 1)
    wide = widened(x)
    gain, offset, centre, variance = _per_channel(wide, scale, bias, old_mean, old_variance)
    running = []
    if training_mode:
        centre, variance = _moments(wide, [axis for axis in range(x.rank) if axis != 1])
        for old, new in ((old_mean, centre), (old_variance, variance)):
            running.append(old * momentum + new.reshape(*old.shape).astype(old.element) * (1 - momentum))
    y = (wide - centre) * (gain / apply("sqrt", variance + epsilon)) + offset
    return [y.astype(x.element), *running]


@op("InstanceNormalization")
def instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    wide = widened(x)
    gain, offset = _per_channel(wide, scale, bias)
    centre, variance = _moments(wide, range(2, x.rank))
    return ((wide - centre) * apply("rsqrt", variance + epsilon) * gain + offset).astype(x.element)


@op("LpNormalization")
def lp_norm(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    one_of("p", p, 1, 2)
    wide, axes = widened(x), [axis_of(axis, x.rank)]
    norm = total(apply("abs", wide), axes) if p == 1 else apply("sqrt", total(wide * wide, axes))
    return where(norm.equals(0), wide.like(0), wide / norm).astype(x.element)


@op("LRN")
def local_response(x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Array:
    wide, rest = widened(x), x.rank - 2
    ones = [1] * (rest + 1)
    window = Window([size, *[1] * rest], ones, ones, [((size - 1) // 2, size // 2), *[(0, 0)] * rest])
    return (wide / binary("power", window.sum(wide * wide) * (alpha / size) + bias, beta)).astype(x.element)
