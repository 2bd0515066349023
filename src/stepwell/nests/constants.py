"""The constants that nests read. In a layer that repeats, a weight is a `stepwell.choose` of one for each repeat."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.ir import Builder, Dense, Value, constant_of
from stepwell.nests.access import Access


def constants_of(value: Value) -> list[Dense]:
    """Each constant array that a value may be, or none if it is not known."""
    choice = value.made_by("stepwell.choose")
    found = [constant_of(option) for option in (choice.operands[1:] if choice else [value])]
    return found if all(isinstance(each, Dense) for each in found) else []


def array_of(value: Value, repeat: int) -> NDArray[Any]:
    """The elements of a constant, in one repeat of its layer."""
    choice = value.made_by("stepwell.choose")
    known = constant_of(choice.operands[1 + repeat] if choice else value)
    return known.array if isinstance(known, Dense) else np.asarray(known, value.type.dtype)


def for_each_repeat(
    sources: Iterable[Value], compute: Callable[[int], Dense | None]
) -> Callable[[Builder], Value] | None:
    """Compute a constant from others, for each repeat if they differ. Returns what puts it in the IR, or None."""
    choice = next(filter(None, (source.made_by("stepwell.choose") for source in sources)), None)
    number, count = (choice.operands[0], len(choice.operands) - 1) if choice else (None, 1)
    found = [dense for repeat in range(count) if (dense := compute(repeat)) is not None]

    def build(b: Builder) -> Value:
        options = [b.constant(dense, dense.type) for dense in found]
        return b.value("stepwell.choose", [number, options], options[0].type) if number else options[0]

    return build if len(found) == count else None


def elements(array: NDArray[Any], access: Access, sizes: Sequence[int]) -> NDArray[Any]:
    """What an access without jumps reads of an array: a view, with one axis of the loop's size or of 1 for each."""
    flat = np.ascontiguousarray(array).reshape(-1)
    shape = [size if stride else 1 for size, stride in zip(sizes, access.strides, strict=True)]
    strides = [stride * flat.itemsize for stride in access.strides]
    raw = flat.view(f"V{flat.itemsize}")[access.offset :]
    return np.lib.stride_tricks.as_strided(raw, shape, strides, writeable=False).view(array.dtype)
