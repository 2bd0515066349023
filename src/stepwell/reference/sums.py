"""Sums of products, shared by the contractions of every dialect."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from stepwell.ir import Type
from stepwell.reference import numbers
from stepwell.reference.machine import Factors, Machine
from stepwell.reference.numbers import Array


def contract(x: Array, x_axes: Sequence[int], y: Array, y_axes: Sequence[int], axes: Sequence[int]) -> Array:
    """`einsum` of two wide arrays with numbered axes, as one batched matrix product."""
    size = dict(zip((*x_axes, *y_axes), (*x.shape, *y.shape), strict=True))
    batch = [a for a in axes if a in x_axes and a in y_axes]
    rows, columns = [a for a in axes if a not in y_axes], [a for a in axes if a not in x_axes]
    inner = [a for a in x_axes if a not in axes]

    def matrices(z: Array, z_axes: Sequence[int], *groups: list[int]) -> Array:
        order = [list(z_axes).index(a) for group in groups for a in group]
        return z.transpose(order).reshape([math.prod(size[a] for a in group) for group in groups])

    product = matrices(x, x_axes, batch, rows, inner) @ matrices(y, y_axes, batch, inner, columns)
    found = [*batch, *rows, *columns]
    return product.reshape([size[a] for a in found]).transpose([found.index(a) for a in axes])


def sum_of_products(
    m: Machine, bilinear: Callable[[Array, Array], Array], x: Array, y: Array, type_: Type, terms: int
) -> Array:
    """`bilinear(x, y)` for wide operands, rounded once to the type."""
    if type_.is_integer:
        x, y = (numbers.widen(numbers.cast(z, type_), type_) for z in (x, y))
        return numbers.narrow(bilinear(x, y), type_)
    x, y = (z if z.dtype.kind == "c" else z.astype(np.float64) for z in (x, y))
    return m.rounding.total(
        bilinear(x, y), type_, lambda: bilinear(*map(numbers.finite_size, (x, y))), terms, Factors(bilinear, x, y)
    )
