"""What an access reads of a constant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.nests.access import Access


def elements(array: NDArray[Any], access: Access, sizes: Sequence[int]) -> NDArray[Any]:
    """What an access without jumps reads of an array: a view, with one axis of the loop's size or of 1 for each."""
    flat = np.ascontiguousarray(array).reshape(-1)
    shape = [size if stride else 1 for size, stride in zip(sizes, access.strides, strict=True)]
    strides = [stride * flat.itemsize for stride in access.strides]
    raw = flat.view(f"V{flat.itemsize}")[access.offset :]
    return np.lib.stride_tricks.as_strided(raw, shape, strides, writeable=False).view(array.dtype)
