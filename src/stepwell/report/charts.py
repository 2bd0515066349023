"""The roofline and the memory plan, as SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from stepwell.report import text
from stepwell.report.limits import Limits
from stepwell.report.markup import tag
from stepwell.report.profile import KernelTime
from stepwell.report.stages import Temporary

_WIDTH, _HEIGHT = 560, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 72, 548, 16, 296
_NUMBERED = 5
"""This many of the slowest kernels carry their number in the table."""


@dataclass(frozen=True)
class _Decades:
    """A logarithmic axis, from the pixel `start` to the pixel `end`."""

    low: int
    high: int
    start: float
    end: float

    @classmethod
    def around(cls, values: Sequence[float], start: float, end: float) -> _Decades:
        return cls(math.floor(math.log10(min(values) / 1.3)), math.ceil(math.log10(max(values) * 1.3)), start, end)

    def __call__(self, value: float) -> float:
        return self.start + (math.log10(value) - self.low) / (self.high - self.low) * (self.end - self.start)

    def ticks(self) -> list[tuple[float, str]]:
        return [(self(10.0**power), f"{10.0**power:g}") for power in range(self.low, self.high + 1)]


def _chart(
    titles: tuple[str, str], across: Sequence[tuple[float, str]], up: Sequence[tuple[float, str]], *marks: Element
) -> Element:
    return tag(
        "svg",
        *(tag("line", x1=x, x2=x, y1=_TOP, y2=_BOTTOM, class_="grid") for x, _ in across),
        *(tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, class_="grid") for y, _ in up),
        *(tag("text", label, x=x, y=_BOTTOM + 16, text_anchor="middle") for x, label in across),
        *(tag("text", label, x=_LEFT - 6, y=y + 4, text_anchor="end") for y, label in up),
        tag("text", titles[0], x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 8, text_anchor="middle"),
        tag("text", titles[1], transform=f"translate(12 {(_TOP + _BOTTOM) / 2}) rotate(-90)", text_anchor="middle"),
        *marks,
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=f"{titles[1]} against {titles[0]}",
    )


def roofline(kernels: Sequence[KernelTime], limits: Limits) -> Element:
    """Each kernel's rate against its arithmetic for each byte. A circle's area follows its share of the time."""
    points = [
        (number, each, each.kernel.flops / each.kernel.bytes, each.flop_rate / 1e9)
        for number, each in enumerate(kernels, 1)
        if each.kernel.flops and each.kernel.bytes
    ]
    peak = limits.flops / 1e9
    roofs = {"main memory": limits.bandwidth / 1e9, "L2 cache": limits.cache_bandwidth / 1e9}
    corners = [peak / bandwidth for bandwidth in roofs.values()]
    x = _Decades.around([min(corners) / 4, max(corners) * 4, *(point[2] for point in points)], _LEFT, _RIGHT)
    y = _Decades.around([peak, min(roofs.values()) * 10.0**x.low, *(point[3] for point in points)], _BOTTOM, _TOP)

    marks = [tag("text", f"f32 peak, {peak:.0f} GFLOP/s", x=_RIGHT - 4, y=y(peak) - 14, text_anchor="end")]
    for name, bandwidth in roofs.items():
        start, corner = y(bandwidth * 10.0**x.low), x(peak / bandwidth)
        path = f"M{_LEFT} {start:.1f}L{corner:.1f} {y(peak):.1f}H{_RIGHT}"
        slope = math.degrees(math.atan2(y(peak) - start, corner - _LEFT))
        place = f"translate({_LEFT} {start:.1f}) rotate({slope:.1f})"
        marks += [
            tag("path", d=path, class_="roof"),
            tag("text", f"{name}, {bandwidth:.0f} GB/s", x=8, y=-5, transform=place),
        ]
    for number, each, intensity, rate in points:
        hint = tag("title", f"{number}. {each.kernel.name}: {each.share:.1%} of the time, {rate:.1f} GFLOP/s")
        dot = [tag("circle", hint, cx=x(intensity), cy=y(rate), r=4 + 14 * math.sqrt(each.share), class_="mark")]
        if number <= _NUMBERED:
            dot.append(tag("text", str(number), x=x(intensity), y=y(rate) + 3.5, class_="number"))
        marks.append(tag("a", *dot, href=f"#kernel-{number}"))
    return _chart(("Operations for each byte", "GFLOP/s"), x.ticks(), y.ticks(), *marks)


def memory_plan(plan: Sequence[Temporary]) -> Element:
    """A rectangle for each temporary: where it is in the arena, and for which kernel calls it is in use."""
    steps = max((each.last for each in plan), default=0) + 1
    arena = max([1, *(each.offset + each.size for each in plan)])
    across, up = (_RIGHT - _LEFT) / steps, (_BOTTOM - _TOP) / arena
    marks = [
        tag(
            "rect",
            tag("title", f"{each.type}: {text.size(each.size)} at {each.offset:,}"),
            x=_LEFT + each.first * across,
            y=_BOTTOM - (each.offset + each.size) * up,
            width=(each.last - each.first + 1) * across,
            height=max(1, each.size * up),
            class_="mark",
        )
        for each in plan
    ]
    calls = [(_LEFT + (step + 0.5) * across, str(step + 1)) for step in range(0, steps, math.ceil(steps / 12))]
    offsets = [(_BOTTOM - arena * quarter / 4 * up, text.size(arena * quarter // 4)) for quarter in range(5)]
    return _chart(("Kernel calls, in order", "Place in the arena"), calls, offsets, *marks)
