"""Where the windows of a convolution or a pooling lie."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stepwell.builders.arrays import Array, Operand, apply
from stepwell.dialects.stablehlo import applying
from stepwell.frontends.onnx.arrays import cut, pad
from stepwell.frontends.onnx.rules import Numbers, one_of, require
from stepwell.sizes import maximum

Pairs = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Window:
    """Each field has an item for each of the last axes."""

    sizes: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: Pairs

    @property
    def extents(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations, strict=True)]

    def padded(self, padding: Pairs) -> Window:
        return Window(self.sizes, self.strides, self.dilations, padding)

    def counts(self, shape: Sequence[int]) -> list[int]:
        """How many places it takes along each axis of an input with these spatial sizes."""
        axes = zip(shape, self.padding, self.extents, self.strides, strict=True)
        return [(size + low + high - extent) // stride + 1 for size, (low, high), extent, stride in axes]

    def reduce(self, x: Array, name: str, start: Operand) -> Array:
        ones = (1,) * (x.rank - len(self.sizes))
        return apply(
            "reduce_window",
            x,
            x.like(start),
            regions=[applying(x.b, f"stablehlo.{name}", x.element)],
            window_dimensions=(*ones, *self.sizes),
            window_strides=(*ones, *self.strides),
            window_dilations=(*ones, *self.dilations),
            padding=(*[(0, 0)] * len(ones), *self.padding),
        )

    def sum(self, x: Array) -> Array:
        return self.reduce(x, "add", 0)

    def taps(self, x: Array, fill: Operand) -> Iterator[Array]:
        """For each place within the window, in row-major order, the element that every window has there."""
        first = x.rank - len(self.sizes)
        counts, x = self.counts(x.shape[first:]), pad(x, self.padding, fill)
        for offsets in itertools.product(*map(range, self.sizes)):
            tap = x
            for i, offset in enumerate(offsets):
                tap = cut(tap, first + i, offset * self.dilations[i], counts[i], self.strides[i])
            yield tap


def halves(amount: int, auto_pad: str) -> tuple[int, int]:
    """Padding shared between the two ends. SAME_UPPER puts the odd element last."""
    half = amount // 2
    return (half, amount - half) if auto_pad == "SAME_UPPER" else (amount - half, half)


def explicit(sizes: Numbers, strides: Numbers, dilations: Numbers, pads: Numbers) -> Window:
    """A window from a node's attributes, of which an absent one is empty."""
    rank = len(sizes)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    require(len(strides) == len(dilations) == rank and len(pads) == 2 * rank, f"expected attributes for {rank} axes")
    require(all(n > 0 for n in (*sizes, *strides, *dilations)), "expected positive sizes, strides and dilations")
    return Window(sizes, strides, dilations, list(zip(pads[:rank], pads[rank:], strict=True)))


def sliding(x: Array, sizes: Numbers, strides: Numbers, dilations: Numbers, pads: Numbers, auto_pad: str) -> Window:
    one_of("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    require(x.rank == len(sizes) + 2, f"expected an input of rank {len(sizes) + 2}, found {x.value.type}")
    window = explicit(sizes, strides, dilations, pads if auto_pad == "NOTSET" else ())
    if auto_pad.startswith("SAME"):
        axes = zip(x.shape[2:], window.strides, window.extents, strict=True)
        amounts = [maximum((size - 1) // stride * stride + extent - size, 0) for size, stride, extent in axes]
        window = window.padded([halves(amount, auto_pad) for amount in amounts])
    return window
