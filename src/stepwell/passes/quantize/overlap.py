"""Finds how to pack an array into words once, when a product reads it through windows that overlap."""

from __future__ import annotations

import math

from stepwell.nests.access import Access
from stepwell.nests.nest import Nest
from stepwell.sizes import likely, long_division, surely


def without_overlap(
    nest: Nest, access: Access, loop: int, count: int
) -> tuple[tuple[int, int], Access, list[Access]] | None:
    """For windows that overlap, as a convolution's do: two loops that visit each element of the array once.

    The first goes along `loop` and all the axes outside it, and the second along those inside. Returns their sizes,
    their walk, and the index of each at every iteration of the nest. There, `loop` and the first count words of
    `count` elements.
    """
    step, source = access.strides[loop], access.source
    if source is None or access.base or not all(surely(x, 0) for x in (step - 1, access.offset, *access.strides)):
        return None
    read = math.prod(size for size, stride in zip(nest.sizes, access.strides, strict=True) if stride)
    if likely(read) <= likely(source.type.size) or source.type.size % (count * step) != 0:
        return None
    strides = [count * step if each == loop else stride for each, stride in enumerate(access.strides)]
    parts = [long_division(number, count * step) for number in (access.offset, *strides)]
    outer, inner = (Access(None, offset, tuple(steps)) for offset, *steps in zip(*parts, strict=True))
    last = inner.offset + sum(stride * (size - 1) for stride, size in zip(inner.strides, nest.sizes, strict=True))
    if not surely(step - 1, last) or not all(surely(x, 0) for x in (inner.offset, *inner.strides)):
        return None
    return (source.type.size // step, step), Access(source, 0, (step, 1)), [outer, inner]
