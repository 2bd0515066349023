"""Memory for weights, workspaces and large results."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import mmap
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.abi import ALIGNMENT, Segment
from stepwell.errors import RunError

Bytes = NDArray[np.uint8]
Spare = deque[tuple[Bytes, int]]
"""Memory that results were in, and its address."""

HUGE_PAGE = 2 << 20
_MAPPED_FROM = 512 << 10
"""A block this large gets huge pages, although most of one may go unused."""
_SPARE_RESULTS = 2


def address_of(array: NDArray[Any]) -> int:
    return array.ctypes.data


def allocate(size: int, *, frugal: bool = False) -> Bytes:
    """Zeroed bytes, aligned to ALIGNMENT. A large block asks for huge pages; if `frugal`, only for those it fills."""
    if size < (HUGE_PAGE if frugal else _MAPPED_FROM):
        block = np.zeros(size + ALIGNMENT, np.uint8)
        return block[-address_of(block) % ALIGNMENT :][:size]
    try:
        mapping = mmap.mmap(-1, size + 2 * HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise RunError(f"there is not enough memory for {size:,} bytes") from None
    block = np.frombuffer(mapping, np.uint8)
    start = -address_of(block) % HUGE_PAGE
    with contextlib.suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE, start, size if frugal else size + -size % HUGE_PAGE)
    return block[start : start + size]


def lay_out(segment: Segment) -> Bytes:
    """A new block that holds a segment's arrays."""
    block = allocate(segment.size)
    for offset, array in segment.arrays:
        np.ndarray(array.shape, array.dtype, block, offset)[...] = array
    return block


class Block(Segment):
    """A segment that is laid out already, in aligned memory that no user holds, so it need not be copied again."""

    @classmethod
    def holding(cls, data: Bytes) -> Block:
        return cls(len(data), ((0, data),))

    @classmethod
    def of(cls, segment: Segment) -> Block:
        return segment if isinstance(segment, Block) else cls.holding(lay_out(segment))

    @property
    def data(self) -> Bytes:
        return self.arrays[0][1]


class Workspaces:
    """A list of free workspaces, from which call.ll takes one for each call. It grows to one for each caller."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._blocks: list[Bytes] = []
        self._head = ctypes.c_uint64()
        self.address = ctypes.addressof(self._head)

    def add(self) -> None:
        block = allocate(ALIGNMENT + self._size)
        self._blocks.append(block)
        workspace = address_of(block) + ALIGNMENT
        link, head = ctypes.c_uint64.from_address(workspace - 8), self._head
        link.value, head.value = head.value, workspace  # No call comes between, so the GIL makes this one step.


class Recycler:
    """Makes large results, in the memory of those that were dropped: fresh pages cost more than many a kernel."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], shared: dict[int, Spare] | None = None) -> None:
        """With `shared`, results of about the same size take one another's memory."""
        self._shape, self._dtype = shape, dtype
        self._size = math.prod(shape) * dtype.itemsize
        self._spare: Spare = deque(maxlen=_SPARE_RESULTS)
        if shared is not None:
            self._size = 1 << (self._size - 1).bit_length()
            self._spare = shared.setdefault(self._size, self._spare)

    def __call__(self) -> NDArray[Any]:
        try:
            memory = self._spare.pop()
        except IndexError:
            block = allocate(self._size, frugal=True)
            memory = block, address_of(block)
        interface = {"version": 3, "shape": (self._size,), "typestr": "|u1", "data": (memory[1], False)}
        return np.ndarray(self._shape, self._dtype, np.asarray(_Loan(interface, memory, self._spare)))


class _Loan:
    """The base of a result and so of all its views. When the last of them goes, its memory is spare.

    Its finaliser is not written in Python: a signal's handler could run inside one, and what it raised would be lost.
    """

    __slots__ = ("__array_interface__", "__del__")

    def __init__(self, interface: dict[str, Any], memory: tuple[Bytes, int], spare: Spare) -> None:
        self.__array_interface__, self.__del__ = interface, functools.partial(spare.append, memory)
