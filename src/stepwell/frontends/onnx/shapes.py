"""ONNX's rules for axes and shapes.

A size may be symbolic. A comparison that its bounds do not decide raises `Undecided`, and the import starts again with
narrower symbols. So what needs no answer, such as a slice's clamping, uses `minimum` and `maximum`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from stepwell.builders.arrays import broadcast_shapes
from stepwell.dialects.constraints import sizes_agree
from stepwell.frontends.onnx.rules import Numbers, Refused, require
from stepwell.sizes import is_symbolic, likely, maximum, minimum, surely

Shape = Sequence[int]

_BEYOND_ANY_SIZE = 1 << 41


def same(first: Any, second: Any) -> bool:
    """Whether two sizes are equal, where they have to be. Symbols are narrowed until they are."""
    return bool(first == second) or (is_symbolic(first - second) and sizes_agree(first, second))


def is_equal(first: Any, second: Any) -> bool:
    """Whether two sizes are equal, where either answer will do. Symbols are narrowed to the likely one."""
    if first == second or surely(first, second + 1) or surely(second, first + 1):
        return bool(first == second)
    return same(first, second) if likely(first) == likely(second) else not (first < second or first > second)


def axis_of(axis: int, rank: int) -> int:
    """A negative axis counts from the end."""
    require(-rank <= axis < rank, f"it names the axis {axis} of a tensor of rank {rank}")
    return axis % rank


def axes_of(axes: Numbers, rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    require(len(set(found)) == len(found), f"it names an axis twice in {list(axes)}")
    return found


def replaced(shape: Shape, axis: int, *sizes: int) -> tuple[int, ...]:
    return *shape[:axis], *sizes, *shape[axis + 1 :]


def checked(shape: Numbers) -> list[int]:
    require(not any(isinstance(size, float) or size < 0 for size in shape), f"{list(shape)} is not a shape")
    return list(shape)


def broadcast(first: Shape, second: Shape) -> list[int]:
    return broadcast_shapes(first, checked(second))


def reshaped(shape: Shape, wanted: Numbers, allow_zero: int = 0) -> list[int]:
    """A 0 keeps the old size, and one -1 takes what is left."""
    sizes = [
        size if allow_zero or size in shape[axis : axis + 1] or not is_equal(size, 0) else shape[axis]
        for axis, size in enumerate(wanted)
    ]
    if sizes.count(-1) == 1 and (others := math.prod(size for size in sizes if size != -1)) != 0:
        sizes[sizes.index(-1)] = math.prod(shape) // others
    if -1 in sizes or not same(math.prod(sizes), math.prod(shape)):
        raise Refused(f"it cannot reshape {list(shape)} to {list(wanted)}")
    return checked(sizes)


def squeezed(shape: Shape, axes: Numbers | None) -> list[int]:
    if not axes:
        return [size for size in shape if not is_equal(size, 1)]
    dropped = axes_of(axes, len(shape))
    require(all(same(shape[axis], 1) for axis in dropped), f"it cannot drop the axes {dropped} of {list(shape)}")
    return [size for axis, size in enumerate(shape) if axis not in dropped]


def unsqueezed(shape: Shape, axes: Numbers) -> list[int]:
    sizes = list(shape)
    for axis in sorted(axes_of(axes, len(shape) + len(axes))):
        sizes.insert(axis, 1)
    return sizes


def _position(index: int, size: int, least: int, most: int) -> int:
    if isinstance(index, int) and abs(index) >= _BEYOND_ANY_SIZE:
        return most if index > 0 else least
    if index == least == 0:
        return 0
    return minimum(maximum(index + size if index < 0 else index, least), most)  # type: ignore[no-any-return]


def slices(shape: Shape, starts: Any, ends: Any, axes: Any, steps: Any) -> Iterator[tuple[int, int, int, int]]:
    """For each axis that a Slice cuts: the axis, the first position, the number of elements and the step."""
    axes = axes_of(range(len(starts)) if axes is None else axes, len(shape))
    for axis, start, end, step in zip(axes, starts, ends, [1] * len(axes) if steps is None else steps, strict=True):
        size = shape[axis]
        require(step != 0, "it has a step of 0")
        if size == 0:
            continue
        if step > 0:
            start = _position(start, size, 0, size)
            span = _position(end, size, 0, size) - start
        else:
            start = _position(start, size, 0, size - 1)
            span = start - _position(end, size, -1, size - 1)
        yield axis, start, (maximum(span, 0) + abs(step) - 1) // abs(step), step
