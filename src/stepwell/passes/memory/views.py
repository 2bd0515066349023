"""Buffers, and the strided views of them that hold tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from stepwell.builders.indices import index_value
from stepwell.dialects import linalg, memref
from stepwell.ir import AffineMap, Builder, Value
from stepwell.ir.types import row_major
from stepwell.sizes import likely

_MEMCPY_BYTES = 128 << 10
"""A larger copy is a kernel, so that threads share it."""


@dataclass(eq=False)
class Buffer:
    memref: Value
    """Dense. A slot of a tensor that is being assembled is a buffer of its own, with the whole's memref."""
    writable: bool = True
    tensors: list[Value] = field(default_factory=list)
    """The tensors that it holds, and that may still be needed."""
    reserved: bool = False


@dataclass(frozen=True)
class View:
    buffer: Buffer
    shape: tuple[int | Value, ...]
    strides: tuple[int, ...]
    bounds: tuple[int, ...]
    """The most that each size can be."""
    offset: int = 0
    base: Value | None = None
    """An offset that is known only at run time."""

    @staticmethod
    def whole(buffer: Buffer) -> View:
        shape = buffer.memref.shape
        return View(buffer, shape, row_major(shape), shape)

    @property
    def size(self) -> int:
        return math.prod(self.bounds)

    @property
    def is_static(self) -> bool:
        return self.shape == self.bounds

    @property
    def is_dense(self) -> bool:
        triples = zip(self.shape, self.strides, row_major(self.bounds), strict=True)
        return self.is_static and all(size == 1 or stride == dense for size, stride, dense in triples)

    @property
    def is_leading(self) -> bool:
        """Whether it is dense and starts its buffer, so that its memref has no layout."""
        return self.is_dense and not self.offset and self.base is None

    def is_same(self, other: View) -> bool:
        """Whether both hold the same elements in the same order."""
        same = other.reshaped(self.bounds) if self.is_static and other.is_static else other
        if same is None or (self.buffer.memref, self.offset, self.base) != (same.buffer.memref, same.offset, same.base):
            return False
        pairs = zip(self.shape, self.strides, same.strides, strict=False)
        return self.shape == same.shape and all(size == 1 or mine == theirs for size, mine, theirs in pairs)

    def reshaped(self, shape: Sequence[int]) -> View | None:
        """The same elements in another static shape, if strides can say it."""
        shape = tuple(shape)
        if shape == self.shape:
            return self
        if not self.is_static or math.prod(shape) != self.size:
            return None
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.bounds, self.strides, strict=True):
            if runs and runs[-1][1] == size * stride:
                runs[-1] = runs[-1][0] * size, stride
            elif size != 1:
                runs.append((size, stride))
        strides, (left, step) = [], (1, 1)
        for size in reversed(shape if self.size else ()):
            if left == 1 and size != 1:
                left, step = runs.pop()
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)) or row_major(shape), bounds=shape)

    def sliced(
        self, b: Builder, offsets: Sequence[int | Value], sizes: Sequence[int | Value], steps: Sequence[int]
    ) -> View:
        pairs = list(zip(offsets, self.strides, strict=True))
        terms = [(self.base, 1)] if self.base else []
        terms += [(start, stride) for start, stride in pairs if isinstance(start, Value) and stride]
        return View(
            self.buffer,
            tuple(sizes),
            tuple(stride * step for stride, step in zip(self.strides, steps, strict=True)),
            tuple(bound if isinstance(size, Value) else size for size, bound in zip(sizes, self.bounds, strict=True)),
            self.offset + sum(start * stride for start, stride in pairs if not isinstance(start, Value)),
            index_value(b, terms, 0) if terms else None,
        )

    def without_units(self, shape: Sequence[int]) -> View:
        """Drop axes of size 1, so as to match the shape of a type that may have dynamic sizes."""
        kept: list[int] = []
        for axis, size in enumerate(self.shape):
            if len(kept) < len(shape) and (size != 1 or shape[len(kept)] == 1 or len(self.shape) == len(shape)):
                kept.append(axis)
        sizes, strides = tuple(self.shape[axis] for axis in kept), tuple(self.strides[axis] for axis in kept)
        return replace(self, shape=sizes, strides=strides, bounds=tuple(self.bounds[axis] for axis in kept))

    def memref(self, b: Builder) -> Value:
        root = self.buffer.memref
        if self.shape == root.shape and self.is_leading:
            return root
        offset = self.offset if self.base is None else index_value(b, [(self.base, 1)], self.offset)
        strides = row_major(self.bounds) if self.is_dense else self.strides
        return memref.reinterpret_cast(b, root, offset, self.shape, strides)


def copy(b: Builder, source: View, target: View) -> None:
    """Copy between views of one shape that do not overlap."""
    if not source.size or source.is_same(target):
        return
    read, written = source.memref(b), target.memref(b)
    is_short_run = source.is_dense and target.is_dense and likely(read.type.nbytes) <= _MEMCPY_BYTES
    if is_short_run or not (source.is_static and target.is_static):
        b.op("memref.copy", [read, written])
        return
    rank = len(source.shape)
    linalg.generic(b, [read], [written], [AffineMap.identity(rank)] * 2, ["parallel"] * rank, lambda _, x, __: [x])
