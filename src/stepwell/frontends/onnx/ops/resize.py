"""Resize and Upsample. Axes are resized one at a time, with positions and weights that are worked out at import."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepwell.builders.arrays import Array, constant, where
from stepwell.frontends.onnx import shapes
from stepwell.frontends.onnx.arrays import cut, gather, on_axis, repeat, widened
from stepwell.frontends.onnx.rules import Node, Numbers, Refused, one_of, op, require
from stepwell.frontends.onnx.shapes import axes_of
from stepwell.frontends.onnx.values import Tensor
from stepwell.ir.types import f64, i1, i64

Floats = NDArray[np.float64]

_ROUNDINGS: dict[str, Callable[[Floats], Floats]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    axis: int
    old: int
    new: int
    scale: float
    region: tuple[float, float]

    def sources(self, mode: str) -> Floats:
        """Where in the input each element of the output lies."""
        places, last = np.arange(self.new, dtype=np.float64), self.old - 1
        centred = (places + 0.5) / self.scale - 0.5
        match mode:
            case "half_pixel":
                return centred
            case "half_pixel_symmetric":
                return centred + self.old / 2 * (1 - self.new / (self.old * self.scale))
            case "pytorch_half_pixel":
                return centred if self.new > 1 else places
            case "tf_half_pixel_for_nn":
                return centred + 0.5
            case "asymmetric":
                return places / self.scale
            case "align_corners":
                return places * last / max(self.new - 1, 1)
            case "tf_crop_and_resize":
                start, end = self.region
                share = (
                    places * (end - start) * last / (self.new - 1)
                    if self.new > 1
                    else (end - start) * last / 2 + places
                )
                return start * last + share
        raise Refused(f"its coordinate_transformation_mode {mode!r} is not supported")


def _cubic(distance: Floats, a: float) -> Floats:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _take(x: Array, axis: int, places: Floats) -> Array:
    size = x.shape[axis]
    chosen = np.clip(places, 0, size - 1).astype(np.int64)
    times = len(chosen) // size
    if times and np.array_equal(chosen, np.arange(size).repeat(times)):
        return repeat(x, axis, times)
    return gather(x, axis, constant(x.b, chosen, i64))


def _interpolate(x: Array, axis: int, sources: Floats, a: float | None, stretch: float, exclude_outside: int) -> Array:
    """A weighted sum of neighbours, by the cubic filter with the coefficient `a`, or else by the linear one."""
    reach = math.ceil((1 if a is None else 2) * stretch)
    places = np.floor(sources) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(places - sources) / stretch
    weights = np.maximum(1 - distance, 0) if a is None else _cubic(distance, a)
    if exclude_outside:
        weights *= (places >= 0) & (places < x.shape[axis])
    weights /= np.where(weights.sum(0) == 0, 1, weights.sum(0))
    terms = [
        _take(x, axis, np.where(weight == 0, np.round(sources), place)) * on_axis(x.like(weight), axis, x.rank)
        for place, weight in zip(places, weights, strict=True)
        if weight.any()
    ]
    return functools.reduce(operator.add, terms)


def _plan(x: Array, axes: Sequence[int], roi: Numbers, scales: Numbers, sizes: Numbers, policy: str) -> list[_Axis]:
    one_of("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    require(bool(scales) != bool(sizes), "expected either scales or sizes")
    old = [x.shape[axis] for axis in axes]
    regions = list(zip(roi[: len(axes)], roi[len(axes) :], strict=True)) if roi else [(0.0, 1.0)] * len(axes)
    if scales:
        require(all(scale > 0 for scale in scales), f"expected positive scales, found {scales}")
        # The product is rounded to f32, which is what a scale such as 0.7 was chosen for.
        sizes = [
            n if scale == 1 else math.floor(np.float32(scale * operator.index(n)))
            for n, scale in zip(old, scales, strict=True)
        ]
    else:
        scales = [
            1.0 if new == n else operator.index(new) / operator.index(n) for n, new in zip(old, sizes, strict=True)
        ]
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            sizes = [math.floor(scales[0] * operator.index(n) + 0.5) for n in old]
    return [_Axis(*fields) for fields in zip(axes, old, shapes.checked(sizes), scales, regions, strict=True)]


@op("Resize")
def resize(
    x: Array,
    roi: Tensor | None = None,
    scales: Numbers = (),
    sizes: Numbers = (),
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Numbers | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    node: Node,
) -> Array:
    one_of("mode", mode, "nearest", "linear", "cubic")
    one_of("nearest_mode", nearest_mode, *_ROUNDINGS)
    mapping, is_old = coordinate_transformation_mode, node.version < 11
    if is_old and roi is not None:  # Its second input was the scales.
        scales, mapping = node.numbers(roi, "scales"), "asymmetric"
    crops = mapping == "tf_crop_and_resize"
    region = node.numbers(roi, "roi") if crops and roi is not None else ()
    axes = axes_of(range(x.rank) if axes is None else axes, x.rank)
    y = x if mode == "nearest" else widened(x) if x.element.is_float else x.astype(f64)
    plan = _plan(x, axes, region, scales, sizes, keep_aspect_ratio_policy)
    if not crops and all(each.new == each.old for each in plan):
        return x
    plan = [each for each in plan if each.scale != 1 or each.region != (0, 1)]
    for each in plan:
        if each.new == 0 or each.old == 0:
            y = cut(y, each.axis, 0, each.new)
        elif mode == "nearest":
            rounding = ("ceil" if each.scale < 1 else "floor") if is_old else nearest_mode
            # Rounded to f32 first, a position that is meant to lie halfway does so.
            y = _take(y, each.axis, _ROUNDINGS[rounding](each.sources(mapping).astype(np.float32).astype(np.float64)))
        else:
            stretch = max(1 / each.scale, 1) if antialias else 1
            a = cubic_coeff_a if mode == "cubic" else None
            y = _interpolate(y, each.axis, each.sources(mapping), a, stretch, exclude_outside)
    for each in plan if crops else ():
        sources = each.sources(mapping)
        is_inside = constant(x.b, (sources >= 0) & (sources <= each.old - 1), i1)
        y = where(on_axis(is_inside, each.axis, x.rank), y, extrapolation_value)
    require(y.element is x.element or x.element.is_float, "ONNX does not say how interpolated integers are rounded")
    return y.astype(x.element)


@op("Upsample")
def upsample(x: Array, scales: Numbers, *, mode: str = "nearest", node: Node) -> Array:
    return resize(
        x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor", node=node
    )
