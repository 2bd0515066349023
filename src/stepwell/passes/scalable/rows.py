"""A scalable vector as a grid of rows, each a 1-D scalable vector. NumPy then moves rows as it would move lanes.

The grid of a `vector<2x[4]x3xf32>` has the shape (2, 1, 3), and holds values of `vector<[4]xf32>`. The grid of a fixed
vector holds its lanes as scalars, and that of a scalar has no dimensions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.dialects import vector
from stepwell.ir import Builder, Operation, Type, Value, VectorType
from stepwell.passes.vector.shuffles import concatenate, lane

Grid = NDArray[Any]


def scalable_axis(type_: Type) -> int:
    return [scalable for _, scalable in vector.dimensions(type_)].index(True)


def row_type(type_: Type) -> VectorType:
    return VectorType([type_.shape[scalable_axis(type_)]], type_.element, [True])


def grid_shape(type_: Type) -> tuple[int, ...]:
    return tuple(1 if scalable else size for size, scalable in vector.dimensions(type_))


def tabulate(shape: Sequence[int], make: Callable[[tuple[int, ...]], Any]) -> Grid:
    grid = np.empty(shape, object)
    for point in np.ndindex(*shape):
        grid[point] = make(point)
    return grid


def each(make: Callable[..., Any], *grids: Grid) -> Grid:
    """`make` of the items at each point of the grids, which broadcast."""
    spread = np.broadcast_arrays(*grids)
    return tabulate(spread[0].shape, lambda point: make(*(grid[point] for grid in spread)))


def lane_count(b: Builder, row: Type) -> Value:
    return b.value("arith.muli", [b.value("vector.vscale"), b.constant(row.size)])


class Rows:
    """What the rule for one op works with. `mask` is that of any `vector.mask` around the op."""

    def __init__(self, b: Builder, grids: dict[Value, Grid], mask: Value | None) -> None:
        self.b, self.mask, self._grids = b, mask, grids
        self._splats: dict[Value, Value] = {}

    def __getitem__(self, value: Value | None) -> Grid:
        if value is None or not isinstance(value.type, VectorType):
            return np.array(value, object)
        if vector.is_scalable(value.type):
            return self._grids[value]
        return each(lambda n: lane(self.b, value, int(n)), np.arange(value.type.size).reshape(value.shape))

    def as_rows(self, grid: Grid, row: Type) -> Grid:
        """Each scalar of the grid in all the lanes of a row as long as `row`."""

        def splat(item: Value) -> Value:
            if item not in self._splats:
                self._splats[item] = vector.broadcast(self.b, item, row.with_element(item.type.element))
            return self._splats[item]

        return each(splat, grid)

    def joined(self, grid: Grid, type_: Type) -> Value:
        """The scalar or fixed vector that a grid of scalars stands for."""
        items: list[Value] = list(grid.flat)
        return concatenate(self.b, items, type_.shape) if isinstance(type_, VectorType) else items[0]


Rule = Callable[[Operation, Rows], Sequence[Grid]]
"""Returns a grid for each result of the op, or one that broadcasts to it."""
