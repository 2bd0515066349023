"""Ops that read an image between its pixels, at positions that are known only at run time."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from stepwell.builders.arrays import Array, apply, einsum, iota, where
from stepwell.frontends.onnx.arrays import (
    clip,
    gather_tuples,
    index_tuples,
    maximum,
    minimum,
    move_axis,
    on_axis,
    pick,
    positions,
    widened,
)
from stepwell.frontends.onnx.ops import windows
from stepwell.frontends.onnx.rules import Node, Numbers, one_of, op, require
from stepwell.frontends.onnx.shapes import same

Taps = list[tuple[Array, Array]]
"""The pixels along one axis that a sample is made of, each with its weight."""


def _linear(place: Array) -> Taps:
    low = apply("floor", place)
    return [(low, 1 - (place - low)), (low + 1, place - low)]


def _cubic(place: Array) -> Taps:
    a, low = -0.75, apply("floor", place)

    def near(distance: Array) -> Array:
        return (distance * (a + 2) - (a + 3)) * distance * distance + 1

    def far(distance: Array) -> Array:
        return (((distance - 5) * distance + 8) * distance - 4) * a

    part = place - low
    return [(low - 1, far(part + 1)), (low, near(part)), (low + 1, near(1 - part)), (low + 2, far(2 - part))]


def _sample(x: Array, leading: Sequence[Array], taps: Sequence[Taps]) -> Array:
    """`x[*leading, *pixel, :]`, interpolated over the taps of each axis. Outside the image it is zero."""
    terms = []
    for corner in itertools.product(*taps):
        pixel, weights = zip(*corner, strict=True)
        inside = [(at >= 0) & (at < n) for at, n in zip(pixel, x.shape[len(leading) : -1], strict=True)]
        is_inside, weight = functools.reduce(operator.and_, inside), functools.reduce(operator.mul, weights)
        values = gather_tuples(x, index_tuples([*leading, *pixel]))
        terms.append(where(is_inside.reshape(*is_inside.shape, 1), values * weight.reshape(*weight.shape, 1), 0))
    return functools.reduce(operator.add, terms)


def _reflected(place: Array, low: float, span: Array) -> Array:
    """Folded back and forth into the range from `low` to `low + span`."""
    rest = apply("abs", place - low) % (span * 2)
    return where(span > 0, minimum(rest, span * 2 - rest) + low, 0)


def _axis_taps(grid: Array, size: int, mode: str, padding: str, align_corners: int) -> Taps:
    last = grid.like(size - 1)
    low, span = (0.0, last) if align_corners else (-0.5, last + 1)

    def confined(place: Array) -> Array:
        if padding == "zeros":
            return place
        return clip(_reflected(place, low, span) if padding == "reflection" else place, 0, last)

    place = (grid + 1) * 0.5 * span if align_corners else ((grid + 1) * span - 1) * 0.5
    if mode == "cubic":
        return [(confined(pixel), weight) for pixel, weight in _cubic(place)]
    place = confined(place)
    return _linear(place) if mode == "linear" else [(apply("round_nearest_even", place), place.like(1))]


@op("GridSample")
def grid_sample(
    x: Array, grid: Array, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Array:
    mode, rank = mode.removeprefix("bi"), x.rank - 2
    one_of("mode", mode, "linear", "nearest", "cubic")
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    require(x.element.is_float, f"it cannot interpolate {x.element}")
    fits = grid.rank == x.rank and same(grid.shape[-1], rank) and same(grid.shape[0], x.shape[0])
    require(fits, f"{grid.value.type} is no grid for {x.value.type}")
    wide = move_axis(widened(x), 1, -1)
    along = [pick(grid.astype(wide.element), -1, rank - 1 - i) for i in range(rank)]
    taps = [_axis_taps(each, n, mode, padding_mode, align_corners) for each, n in zip(along, x.shape[2:], strict=True)]
    return move_axis(_sample(wide, [positions(along[0], 0)], taps), -1, 1).astype(x.element)


@op("DeformConv")
def deformable_conv(
    x: Array,
    w: Array,
    offset: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    kernel_shape: Numbers = (),
    strides: Numbers = (),
    dilations: Numbers = (),
    pads: Numbers = (),
    group: int = 1,
    offset_group: int = 1,
) -> Array:
    """Samples every window, and multiplies the samples by the kernel as a matrix."""
    window = windows.sliding(x, w.shape[2:], strides, dilations, pads, "NOTSET")
    (batch, channels, *image), rank = x.shape, x.rank - 2
    counts, area = window.counts(image), math.prod(window.sizes)
    shifts = widened(offset).reshape(batch, offset_group, *window.sizes, rank, *counts)
    taps = []
    for i in range(rank):
        shift = pick(shifts, 2 + rank, i)
        within, start = (positions(shift, axis, shift.element) for axis in (2 + i, 2 + rank + i))
        taps.append(_linear(start * window.strides[i] + within * window.dilations[i] - window.padding[i][0] + shift))
    grouped = move_axis(widened(x).reshape(batch, offset_group, channels // offset_group, *image), 2, -1)
    samples = _sample(grouped, [positions(shift, 0), positions(shift, 1)], taps)
    if mask is not None:
        samples *= widened(mask).reshape(*shift.shape, 1)
    columns = move_axis(samples, -1, 2).reshape(batch, group, channels // group * area, math.prod(counts))
    kernel = widened(w).reshape(group, w.shape[0] // group, math.prod(w.shape[1:]))
    y = einsum("gfk,bgkp->bgfp", kernel, columns).reshape(batch, w.shape[0], *counts).astype(x.element)
    return y if bias is None else y + on_axis(bias, 1, y.rank)


@op("RoiAlign")
def roi_align(
    x: Array,
    regions: Array,
    images: Array,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
    node: Node,
) -> Array:
    one_of("mode", mode, "avg")
    one_of("coordinate_transformation_mode", coordinate_transformation_mode, "half_pixel", "output_half_pixel")
    require(sampling_ratio > 0, "without a sampling_ratio, its number of samples depends on values")
    is_centred = node.version >= 16 and coordinate_transformation_mode == "half_pixel"
    corners = widened(regions) * spatial_scale - (0.5 if is_centred else 0)
    shape = regions.shape[0], output_height, sampling_ratio, output_width, sampling_ratio
    taps = []
    for axis, column, size in ((1, 1, x.shape[2]), (3, 0, x.shape[3])):
        start, end = (on_axis(pick(corners, 1, column + i), 0, len(shape)) for i in (0, 2))
        step = (end - start if is_centred else maximum(end - start, 1)) / shape[axis]
        cell, sample = (iota(x.b, shape, a, corners.element) for a in (axis, axis + 1))
        place = start + cell * step + (sample + 0.5) * step / sampling_ratio
        is_near = (place >= -1) & (place <= size)
        taps.append([(at, where(is_near, weight, 0)) for at, weight in _linear(clip(place, 0, size - 1))])
    samples = _sample(move_axis(widened(x), 1, -1), [on_axis(images, 0, len(shape))], taps)
    return move_axis(samples.sum(2, 4) / sampling_ratio**2, -1, 1).astype(x.element)
