"""Resize and Upsample. Axes are resized one at a time.

Positions and weights are array code in f64. They are worked out at import, unless the axis has a symbolic size.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from stepwell.builders.arrays import Array, apply, iota, where
from stepwell.frontends.onnx import shapes
from stepwell.frontends.onnx.arrays import clip, cut, gather, maximum, on_axis, pick, repeat, widened
from stepwell.frontends.onnx.rules import Node, Numbers, Refused, one_of, op, require
from stepwell.frontends.onnx.shapes import axes_of
from stepwell.frontends.onnx.values import Known, Tensor, constant_data, evaluate
from stepwell.ir import Builder
from stepwell.ir.types import f32, f64, i64
from stepwell.sizes import is_symbolic

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: apply("ceil", x - 0.5),
    "round_prefer_ceil": lambda x: apply("floor", x + 0.5),
    "floor": functools.partial(apply, "floor"),
    "ceil": functools.partial(apply, "ceil"),
}
_REPEATING = {("asymmetric", "floor")} | {
    (mapping, rounding)
    for mapping in ("half_pixel", "pytorch_half_pixel")
    for rounding in ("round_prefer_floor", "round_prefer_ceil")
}
"""With these, the nearest elements at a whole scale are each element so many times."""
_MOST_PARTS = 64
"""A scale that is a multiple of one over this gives a symbolic size exactly."""


@dataclass(frozen=True)
class _Axis:
    axis: int
    old: int
    new: int
    scale: float | None
    """None for the ratio of two sizes that is known only at run time."""
    region: tuple[float, float]

    def sources(self, b: Builder, mode: str) -> Array:
        """Where in the input each element of the output lies."""
        places = iota(b, [self.new], 0, f64)
        old, new = places.like(self.old), places.like(self.new)
        scale, last = new / old if self.scale is None else places.like(self.scale), old - 1
        centred = (places + 0.5) / scale - 0.5
        match mode:
            case "half_pixel":
                return centred
            case "half_pixel_symmetric":
                return centred + old / 2 * (1 - new / (old * scale))
            case "pytorch_half_pixel":
                return where(new > 1, centred, places)
            case "tf_half_pixel_for_nn":
                return where(scale.equals(1), places, centred + 0.5)
            case "asymmetric":
                return places / scale
            case "align_corners":
                return places * last / maximum(new - 1, 1)
            case "tf_crop_and_resize":
                start, end = self.region
                share = where(new > 1, places * (end - start) * last / (new - 1), last * (end - start) / 2)
                return start * last + share
        raise Refused(f"its coordinate_transformation_mode {mode!r} is not supported")

    def settled(self, x: Array) -> Array:
        """Positions or weights, as a constant if they are one."""
        data = None if is_symbolic(self.old) or is_symbolic(self.new) else evaluate(x)
        return x if data is None else Known.of(data).to_array(x.b)

    def take(self, x: Array, places: Array) -> Array:
        return gather(x, self.axis, self.settled(clip(places, 0, self.old - 1).astype(i64)))


def _cubic(distance: Array, a: float) -> Array:
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return where(distance <= 1, near, where(distance < 2, far, 0))


def _interpolate(
    x: Array, along: _Axis, sources: Array, a: float | None, stretch: float, exclude_outside: int
) -> Array:
    """A weighted sum of neighbours, by the cubic filter with the coefficient `a`, or else by the linear one."""
    reach = math.ceil((1 if a is None else 2) * stretch)
    places = apply("floor", sources) + (iota(x.b, [2 * reach, 1], 0, f64) + (1 - reach))
    distance = apply("abs", places - sources) / stretch
    weights = maximum(1 - distance, 0) if a is None else _cubic(distance, a)
    if exclude_outside:
        weights = where((places >= 0) & (places < along.old), weights, 0)
    sums = weights.sum(0)
    weights /= where(sums.differs(0), sums, 1)
    # A neighbour that has no weight may be infinite, so the nearest element stands in for it.
    places = along.settled(where(weights.equals(0), apply("round_nearest_even", sources), places))
    weights = along.settled(weights.astype(x.element))
    data = constant_data(weights)
    terms = [
        along.take(x, pick(places, 0, tap)) * on_axis(pick(weights, 0, tap), along.axis, x.rank)
        for tap in range(2 * reach)
        if data is None or data[tap].any()
    ]
    return functools.reduce(operator.add, terms)


def _scaled(size: int, scale: float) -> int:
    """The product is rounded to f32, which is what a scale such as 0.7 was chosen for."""
    numerator, denominator = scale.as_integer_ratio()
    if scale == 1 or (is_symbolic(size) and denominator <= _MOST_PARTS):
        return size * numerator // denominator
    return math.floor(np.float32(scale * operator.index(size)))


def _ratio(new: int, old: int) -> float | None:
    if not is_symbolic(new) and not is_symbolic(old):
        return 1.0 if new == old else new / old
    return float(new // old) if new % old == 0 and not is_symbolic(new // old) else None


def _plan(x: Array, axes: Sequence[int], roi: Numbers, scales: Numbers, sizes: Numbers, policy: str) -> list[_Axis]:
    one_of("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    require(bool(scales) != bool(sizes), "expected either scales or sizes")
    old = [x.shape[axis] for axis in axes]
    regions = list(zip(roi[: len(axes)], roi[len(axes) :], strict=True)) if roi else [(0.0, 1.0)] * len(axes)
    if scales:
        require(all(scale > 0 for scale in scales), f"expected positive scales, found {scales}")
        sizes = [_scaled(n, scale) for n, scale in zip(old, scales, strict=True)]
    elif policy == "stretch":
        scales = [_ratio(new, n) for n, new in zip(old, sizes, strict=True)]
    else:
        scales = [(min if policy == "not_larger" else max)(map(operator.truediv, sizes, old))] * len(axes)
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
    if not crops and all(each.scale is not None and shapes.is_equal(each.new, each.old) for each in plan):
        return x
    plan = [each for each in plan if each.scale != 1 or each.region != (0, 1)]
    for each in plan:
        if each.new == 0 or each.old == 0:
            y = cut(y, each.axis, 0, each.new)
        elif mode == "nearest":
            rounding = ("ceil" if each.scale and each.scale < 1 else "floor") if is_old else nearest_mode
            if each.scale and each.scale % 1 == 0 and (mapping, rounding) in _REPEATING:
                y = repeat(y, each.axis, int(each.scale))
            else:  # Rounded to f32 first, a position that is meant to lie halfway does so.
                y = each.take(y, _ROUNDINGS[rounding](each.sources(x.b, mapping).astype(f32).astype(f64)))
        else:
            stretch = max(1 / (each.scale or each.new / each.old), 1) if antialias else 1
            a = cubic_coeff_a if mode == "cubic" else None
            y = _interpolate(y, each, each.sources(x.b, mapping), a, stretch, exclude_outside)
    for each in plan if crops else ():
        sources = each.sources(x.b, mapping)
        is_inside = each.settled((sources >= 0) & (sources <= each.old - 1))
        y = where(on_axis(is_inside, each.axis, x.rank), y, extrapolation_value)
    require(y.element is x.element or x.element.is_float, "ONNX does not say how interpolated integers are rounded")
    return y.astype(x.element)


@op("Upsample")
def upsample(x: Array, scales: Numbers, *, mode: str = "nearest", node: Node) -> Array:
    return resize(
        x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor", node=node
    )
