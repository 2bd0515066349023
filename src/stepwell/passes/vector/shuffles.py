"""Moves lanes about with flat shuffles. NumPy works out each mask, by doing the same to an array of lane numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.dialects import vector
from stepwell.ir import Builder, Value, VectorType

LaneNumbers = NDArray[Any]


def lanes(value: Value, first: int = 0) -> LaneNumbers:
    """The number of each lane, in the value's shape."""
    return np.arange(first, first + value.type.size).reshape(value.shape)


def reshape(b: Builder, value: Value, shape: Sequence[int]) -> Value:
    return vector.shape_cast(b, value, VectorType(shape, value.type.element))


def flat(b: Builder, value: Value) -> Value:
    """The value as a 1-D vector. A scalar makes one lane."""
    if not isinstance(value.type, VectorType):
        return vector.broadcast(b, value, VectorType([1], value.type))
    return reshape(b, value, [value.type.size])


def _shuffle(b: Builder, first: Value, second: Value, mask: LaneNumbers) -> Value:
    if mask.size == first.type.size and (mask.reshape(-1) == np.arange(mask.size)).all():
        return first
    return b.value("vector.shuffle", [first, second], mask=tuple(mask.reshape(-1).tolist()))


def take(b: Builder, source: Value, chosen: LaneNumbers) -> Value:
    """The vector, in the shape of `chosen`, of those lanes of the source."""
    source = flat(b, source)
    return reshape(b, _shuffle(b, source, source, chosen), chosen.shape)


def take_from_two(b: Builder, first: Value, second: Value, chosen: LaneNumbers) -> Value:
    """Like `take`, where the second value's lanes are numbered after the first's."""
    return reshape(b, _shuffle(b, flat(b, first), flat(b, second), chosen), chosen.shape)


def lane(b: Builder, source: Value, number: int | Value) -> Value:
    """One lane, as a scalar."""
    return vector.extract(b, flat(b, source), [number])


def concatenate(b: Builder, parts: Sequence[Value], shape: Sequence[int]) -> Value:
    """Join scalars, or vectors, in order."""
    if not isinstance(parts[0].type, VectorType):
        return reshape(b, b.value("vector.from_elements", parts, VectorType([len(parts)], parts[0].type)), shape)
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        joined = [take_from_two(b, x, y, np.arange(x.type.size + y.type.size)) for x, y in pairs]
        parts = [*joined, *parts[2 * len(joined) :]]
    return reshape(b, parts[0], shape)
