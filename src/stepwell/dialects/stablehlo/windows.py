"""The window that slides in a convolution, a reduce_window or a select_and_scatter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from stepwell.dialects.stablehlo import expect
from stepwell.dialects.stablehlo.constraints import Shape
from stepwell.ir import DYNAMIC, Operation


class Window(NamedTuple):
    """One item in each field for each axis that the window slides along."""

    dimensions: Shape
    strides: Shape
    padding: tuple[tuple[int, int], ...]
    base_dilations: Shape
    window_dilations: Shape
    reversal: tuple[bool, ...]

    def positions(self, shape: Sequence[int]) -> Shape:
        """How many places the window takes along each axis."""
        return tuple(self._positions(axis, size) for axis, size in enumerate(shape))

    def _positions(self, axis: int, size: int) -> int:
        if DYNAMIC in (size, self.dimensions[axis]):
            return DYNAMIC
        padded = _dilated(size, self.base_dilations[axis]) + sum(self.padding[axis])
        extent = _dilated(self.dimensions[axis], self.window_dilations[axis])
        return 0 if padded <= 0 or extent > padded else (padded - extent) // self.strides[axis] + 1


def _dilated(size: int, dilation: int) -> int:
    return (size - 1) * dilation + 1 if size else 0


def window(op: Operation) -> Window:
    """The op's window, with a default in place of each attribute that is absent."""

    def given(name: str, default: Any = 1) -> tuple[Any, ...]:
        return tuple(op.attributes.get(name) or (default,) * rank)[:rank]

    if "dimension_numbers" in op.attributes:
        dimensions = tuple(op.operands[1].shape[axis] for axis in op["dimension_numbers"].kernel_spatial_dimensions)
        rank = len(dimensions)
        dilations = given("lhs_dilation"), given("rhs_dilation")
    else:
        rank = op.operands[0].type.rank
        dimensions, dilations = given("window_dimensions"), (given("base_dilations"), given("window_dilations"))
    return Window(
        dimensions, given("window_strides"), given("padding", (0, 0)), *dilations, given("window_reversal", False)
    )


def require_window(op: Operation, rank: int, **numbers: int) -> None:
    """`name=n` checks that the attribute has `rank` items (constraint Cn), and that they are positive (Cn+1)."""
    for name, number in numbers.items():
        if items := op.attributes.get(name):
            expect.length(op, f"C{number}", name, items, rank)
            if name not in ("padding", "window_reversal"):
                expect.positive(op, f"C{number + 1}", name, items)
