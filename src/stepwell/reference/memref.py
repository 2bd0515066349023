"""The memref dialect: views that really alias, with every access checked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stepwell.ir import DYNAMIC, Dense, MemRefType, Operation
from stepwell.ir.types import bf16, row_major
from stepwell.reference import numbers
from stepwell.reference.machine import Machine, meaning
from stepwell.reference.numbers import Array
from stepwell.reference.tensor import check_bounds, collapsed_shape, filled_shape, kept_axes, mixed, strided_box


@dataclass(frozen=True)
class View:
    """Element `i` is `storage[offset + sum(i * strides)]`. Nothing outside the flat `storage` may be touched."""

    storage: Array
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(array: Array) -> View:
        """A view of a dense array."""
        return View(array.reshape(-1), 0, array.shape, row_major(array.shape))

    @staticmethod
    def allocate(shape: tuple[int, ...], type_: MemRefType) -> View:
        """Fresh memory, laid out as the type says."""
        strides = tuple(dense if s is None else s for s, dense in zip(type_.strides, row_major(shape), strict=True))
        offset = type_.offset or 0
        count = 0 if 0 in shape else offset + 1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))
        return View(numbers.undefined((count,), type_), offset, shape, strides)

    def place(self, indices: Sequence[Array]) -> Array:
        return sum((index * stride for index, stride in zip(indices, self.strides, strict=True)), np.int64(self.offset))

    def checked(self, places: Array) -> Array:
        outside = np.asarray((places < 0) | (places >= self.storage.size))
        if outside.any():
            raise IndexError(f"element {np.asarray(places)[outside][0]} is outside a buffer of {self.storage.size}")
        return places

    @property
    def array(self) -> Array:
        """The elements, as a NumPy view of the same memory."""
        if 0 in self.shape:
            return np.empty(self.shape, self.storage.dtype)
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        self.checked(self.offset + np.array([sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)]))
        item = self.storage.itemsize
        strides = [stride * item for stride in self.strides]
        return np.ndarray(self.shape, self.storage.dtype, self.storage.view(np.uint8), self.offset * item, strides)

    def reshaped(self, shape: Sequence[int]) -> View:
        """The same elements in another shape, which their strides must allow."""
        if math.prod(shape) != math.prod(self.shape):
            raise ValueError(f"the shape {list(self.shape)} cannot become {list(shape)}")
        if 0 in shape:
            return View(self.storage, self.offset, tuple(shape), row_major(shape))
        old = [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size != 1]
        strides, run, step = [], 1, 1  # `run` elements, `step` apart, are not yet given to an axis.
        for size in reversed(shape):
            while run % size:
                old_size, old_stride = old.pop()
                if run > 1 and old_stride != run * step:
                    raise ValueError(f"the strides {list(self.strides)} do not allow the shape {list(shape)}")
                run, step = run * old_size, step if run > 1 else old_stride
            strides.append(step)
            run, step = run // size, step * size
        return View(self.storage, self.offset, tuple(shape), tuple(strides[::-1]))


def elements(x: View | Array) -> Array:
    """The elements of a memref or a tensor."""
    return x.array if isinstance(x, View) else x


@meaning("memref.alloc memref.alloca")
def _alloc(m: Machine, op: Operation, *sizes: Array) -> View:
    assert isinstance(op.result.type, MemRefType)
    return View.allocate(filled_shape(op.result.type, sizes), op.result.type)


@meaning("memref.dealloc memref.prefetch")
def _no_effect(m: Machine, op: Operation, *operands: Array) -> None:
    pass


@meaning("memref.get_global")
def _get_global(m: Machine, op: Operation) -> View:
    name, type_ = op["name"], op.result.type
    if name not in m.state:
        definition = m.symbols[name]
        initial = definition["initial_value"]
        array = initial.array if isinstance(initial, Dense) else np.zeros(type_.shape, type_.dtype)
        m.state[name] = np.array(array, order="C", copy=None if definition["constant"] else True).view()
        m.state[name].flags.writeable = not definition["constant"]
    return View.of(m.state[name])


@meaning("memref.load", lanewise=True)
def _load(m: Machine, op: Operation, view: View, *indices: Array) -> Array:
    check_bounds(indices, view.shape)
    return np.asarray(view.storage[view.checked(view.place(indices))], view.storage.dtype)


@meaning("memref.store")
def _store(m: Machine, op: Operation, x: Array, view: View, *indices: Array) -> None:
    check_bounds(indices, view.shape)
    view.storage[view.checked(view.place(indices))] = x


@meaning("memref.copy")
def _copy(m: Machine, op: Operation, source: View, target: View) -> None:
    if source.shape != target.shape:
        raise ValueError(f"it copies the shape {list(source.shape)} to {list(target.shape)}")
    target.array[...] = source.array


@meaning("memref.subview")
def _subview(m: Machine, op: Operation, view: View, *_: Array) -> View:
    box, kept = strided_box(m, op, view.shape), kept_axes(op)
    offset = int(view.place([offset for offset, _, _ in box]))
    return View(view.storage, offset, tuple(box[a][1] for a in kept), tuple(box[a][2] * view.strides[a] for a in kept))


@meaning("memref.reinterpret_cast")
def _reinterpret_cast(m: Machine, op: Operation, view: View, *_: Array) -> View:
    (offset,), sizes, strides = (mixed(m, op, f"static_{name}", name) for name in ("offsets", "sizes", "strides"))
    return View(view.storage, offset, tuple(sizes), tuple(strides))


@meaning("memref.view")
def _view(m: Machine, op: Operation, arena: View, shift: Array, *sizes: Array) -> View:
    shape, type_ = filled_shape(op.result.type, sizes), op.result.type
    start, count = int(shift), math.prod(shape) * type_.item_bytes
    if not 0 <= start <= start + count <= arena.shape[0]:
        raise IndexError(f"{count} bytes at {start} are outside a buffer of {arena.shape[0]}")
    return View.of(arena.array[start : start + count].view(type_.dtype).reshape(shape))


@meaning("memref.collapse_shape")
def _collapse_shape(m: Machine, op: Operation, view: View) -> View:
    return view.reshaped(collapsed_shape(op, view.shape))


@meaning("memref.expand_shape")
def _expand_shape(m: Machine, op: Operation, view: View, *_: Array) -> View:
    return view.reshaped(mixed(m, op, "static_output_shape", "output_shape"))


@meaning("memref.reshape")
def _reshape(m: Machine, op: Operation, view: View, shape: View) -> View:
    sizes = [int(given) if size == DYNAMIC else size for size, given in zip(op.result.shape, shape.array, strict=True)]
    if min(sizes, default=0) < 0:
        raise ValueError(f"the shape {sizes} has a negative size")
    return view.reshaped(sizes)


@meaning("memref.assume_alignment")
def _assume_alignment(m: Machine, op: Operation, view: View) -> View:
    return view


@meaning("stepwell.words")
def _words(m: Machine, op: Operation, source: View | Array) -> View | Array:
    if isinstance(source, View):
        return View.of(source.array.reshape(-1).view(np.int32))
    return np.ascontiguousarray(source, op.operands[0].type.dtype).reshape(-1).view(np.int32)


@meaning("stepwell.matrix_dot")
def _matrix_dot(m: Machine, op: Operation, lhs: View, rhs: View, *others: View) -> None:
    is_float = op.operands[-1].type.is_float

    def parts(words: View, is_unsigned: bool) -> Array:
        """With one axis for all the steps, and a last one for the parts of a word."""
        array = np.ascontiguousarray(words.array).reshape(words.shape[0], -1, *words.shape[-2:], 1)
        narrow = array.view(bf16.dtype if is_float else np.uint8 if is_unsigned else np.int8)
        return narrow.astype(np.float64 if is_float else np.int64)

    total = np.einsum("asmkp,bsknp->abmn", parts(lhs, op["lhs_unsigned"]), parts(rhs, op["rhs_unsigned"]))
    others[-1].array[...] = numbers.narrow(total, op.operands[-1].type)


@meaning("stepwell.complex_parts")
def _complex_parts(m: Machine, op: Operation, view: View) -> View:
    return View.of(view.array.reshape(-1).view(op.result.type.dtype))
