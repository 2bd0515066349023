"""Index arithmetic. `affine.apply` serves for an expression that must stay an affine map, or that divides."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from stepwell.dialects import tensor, views
from stepwell.dialects.arith import as_value
from stepwell.ir import Builder, Value


def index_value(b: Builder, terms: Iterable[tuple[int | Value, int]], constant: int = 0) -> Value:
    """`constant + sum(index * factor)` in `arith` ops, with all that is constant folded into one number."""
    values = []
    for item, factor in terms:
        if isinstance(known := views.folded(item), int):
            constant += known * factor
        elif factor:
            values.append(known if factor == 1 else b.value("arith.muli", [known, b.constant(factor)]))
    if constant or not values:
        values.append(b.constant(constant))
    return functools.reduce(lambda total, value: b.value("arith.addi", [total, value]), values)


def ravel(b: Builder, indices: Sequence[Value], inner_sizes: Sequence[Value]) -> Value:
    """The position of an element in row-major order, given the sizes of all axes but the first."""
    flat = indices[0] if indices else b.constant(0)
    for position, size in zip(indices[1:], inner_sizes, strict=True):
        flat = b.value("arith.addi", [b.value("arith.muli", [flat, size]), position])
    return flat


def unravel(b: Builder, flat: Value, inner_sizes: Sequence[Value]) -> list[Value]:
    """The inverse of `ravel`."""
    indices = [flat]
    for size in reversed(inner_sizes):
        indices[:1] = [b.value(name, [indices[0], size]) for name in ("arith.divui", "arith.remui")]
    return indices


def dimension(b: Builder, shaped: Value, axis: int) -> Value:
    return as_value(b, tensor.size(b, shaped, axis))
