"""Memrefs: where they live, views of them, loads and stores."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from stepwell import abi
from stepwell.backend.arithmetic import Index, from_stored, stored_type, to_stored
from stepwell.backend.function import Function, intrinsic_suffix, lanes_suffix, llvm_type, translates, vector_like
from stepwell.dialects.tensor import mixed
from stepwell.errors import CompileError
from stepwell.ir import DYNAMIC, MemRefType, Operation, Type, Value, splat_of
from stepwell.ir.types import ComplexType, row_major
from stepwell.sizes import round_up

_LOOPS = ("scf.for", "scf.while")


@dataclass
class Descriptor:
    """Element (i, j, ...) is at `pointer[offset + i * strides[0] + j * strides[1] + ...]`."""

    pointer: str
    offset: Index
    sizes: list[Index]
    strides: list[Index]

    def parts(self, type_: Type) -> list[str]:
        assert isinstance(type_, MemRefType)
        static = [type_.offset, *(None if size == DYNAMIC else size for size in type_.shape), *type_.strides]
        fields = zip(static, [self.offset, *self.sizes, *self.strides], strict=True)
        return [self.pointer, *(field.text for known, field in fields if known is None)]


def descriptor(f: Function, memref: Value) -> Descriptor:
    type_ = memref.type
    assert isinstance(type_, MemRefType)
    pointer, *dynamic = f.parts[memref]

    def field(known: int | None) -> Index:
        return Index(f, dynamic.pop(0) if known is None else f.size(known))

    offset = field(type_.offset)
    sizes = [field(None if size == DYNAMIC else size) for size in type_.shape]
    return Descriptor(pointer, offset, sizes, [field(stride) for stride in type_.strides])


def _dense(f: Function, pointer: str, sizes: list[Index]) -> Descriptor:
    strides = itertools.accumulate(reversed(sizes[1:]), Index.__mul__, initial=Index(f, "1"))
    return Descriptor(pointer, Index(f, "0"), sizes, list(strides)[::-1][: len(sizes)])


def element_at(f: Function, view: Descriptor, indices: Sequence[Index], type_: Type) -> str:
    offset = sum((index * stride for index, stride in zip(indices, view.strides, strict=False)), view.offset)
    if offset.text == "0":
        return view.pointer
    return f.emit(f"getelementptr [{type_.item_bytes} x i8], ptr {view.pointer}, i64 {offset.text}")


def _flat_address(f: Function, memref: Value, index: Value) -> str:
    """A pointer for the sum of an index's outer terms, plus its innermost term, plus its constant.

    That is the CPU's own addressing mode. The first two are frozen, which hides their many uses in a tile from LLVM's
    loop strength reduction. It would take longer over them than all the rest of code generation does.
    """
    item, outer, inner, offset = f"[{memref.type.item_bytes} x i8]", None, index, 0
    if (op := inner.made_by("arith.addi")) and (known := splat_of(op.operands[1])) is not None:
        inner, offset = op.operands[0], known
    if (op := inner.made_by("arith.addi")) and op.operands[0].home is not op.parent:
        outer, inner = op.operands
    pointer = f[memref]
    if outer is not None:
        pointer = f.once(f"freeze ptr {f.once(f'getelementptr {item}, ptr {pointer}, i64 {f[outer]}')}")
    position = f.once(f"freeze i64 {f[inner]}") if f[inner].startswith("%") else f[inner]
    pointer = f.once(f"getelementptr {item}, ptr {pointer}, i64 {position}")
    return f.emit(f"getelementptr {item}, ptr {pointer}, i64 {offset}") if offset else pointer


@functools.lru_cache(maxsize=256)
def _is_flat(type_: MemRefType) -> bool:
    return type_.offset == 0 and None not in type_.strides and is_contiguous(type_)


def address(f: Function, memref: Value, indices: Sequence[Value] = ()) -> str:
    if f.is_kernel and len(indices) == 1 and _is_flat(memref.type):
        return _flat_address(f, memref, indices[0])
    return element_at(f, descriptor(f, memref), [Index(f, f[index]) for index in indices], memref.type)


def _indices(f: Function, items: Sequence[int | Value]) -> list[Index]:
    return [Index(f, f[item] if isinstance(item, Value) else f.size(item)) for item in items]


def _at_byte(f: Function, pointer: str, offset: int | str) -> str:
    return f.emit(f"getelementptr i8, ptr {pointer}, i64 {offset if isinstance(offset, str) else f.size(offset)}")


def _alignment(type_: Type) -> int:
    return min(type_.item_bytes // (2 if type_.is_complex else 1), 8)


def load(f: Function, pointer: str, type_: Type) -> list[str]:
    if isinstance(type_, ComplexType):
        return load(f, pointer, type_.part) + load(f, _at_byte(f, pointer, type_.part.item_bytes), type_.part)
    stored = f.emit(f"load {llvm_type(stored_type(type_))}, ptr {pointer}, align {_alignment(type_)}")
    return [from_stored(f, stored, type_)]


def _store(f: Function, pointer: str, parts: Sequence[str], type_: Type) -> None:
    if isinstance(type_, ComplexType):
        _store(f, pointer, parts[:1], type_.part)
        _store(f, _at_byte(f, pointer, type_.part.item_bytes), parts[1:], type_.part)
        return
    stored = to_stored(f, parts[0], type_)
    f.do(f"store {llvm_type(stored_type(type_))} {stored}, ptr {pointer}, align {_alignment(type_)}")


@translates("memref.load", "vector.load")
def _load_op(f: Function, op: Operation) -> Sequence[str]:
    return load(f, address(f, op.operands[0], op.operands[1:]), op.result.type)


@translates("memref.store", "vector.store")
def _store_op(f: Function, op: Operation) -> None:
    value, memref, *indices = op.operands
    _store(f, address(f, memref, indices), f.parts[value], value.type)


@translates("vector.maskedload", "vector.gather")
def _masked_load(f: Function, op: Operation) -> str:
    memref, *indices, mask, fallback = op.operands
    type_, stored = op.result.type, stored_type(op.result.type)
    suffix = intrinsic_suffix(stored)
    if op.name == "vector.gather":
        lanes = indices.pop()
        start = address(f, memref, indices)
        pointers = f.emit(f"getelementptr [{type_.item_bytes} x i8], ptr {start}, {f.typed(lanes)}")
        name, source = f"llvm.masked.gather.{suffix}.{lanes_suffix(type_)}p0", f"{vector_like(type_, 'ptr')} {pointers}"
    else:
        name, source = f"llvm.masked.load.{suffix}.p0", f"ptr {address(f, memref, indices)}"
    arguments = [source, f.typed(mask), f"{llvm_type(stored)} {to_stored(f, f[fallback], type_)}"]
    return from_stored(f, f.call(name, llvm_type(stored), arguments), type_)


@translates("vector.maskedstore")
def _masked_store(f: Function, op: Operation) -> None:
    memref, *indices, mask, value = op.operands
    stored = stored_type(value.type)
    arguments = [f"{llvm_type(stored)} {to_stored(f, f[value], value.type)}", f"ptr {address(f, memref, indices)}"]
    f.call(f"llvm.masked.store.{intrinsic_suffix(stored)}.p0", "void", [*arguments, f.typed(mask)])


def prefetch(f: Function, pointer: str, locality: int) -> None:
    f.call("llvm.prefetch.p0", "void", [f"ptr {pointer}", "i32 0", f"i32 {locality}", "i32 1"])


@translates("memref.prefetch")
def _prefetch(f: Function, op: Operation) -> None:
    prefetch(f, address(f, op.operands[0], op.operands[1:]), op["localityHint"])


def _carried_around(op: Operation) -> list[Value]:
    """The values that could take something that an op makes to its next run."""
    if op.parent is None or (region := op.parent.parent) is None or region.parent is None:
        return []
    if region.parent.name in _LOOPS:
        return [value for each in region.parent.regions for value in each.entry.arguments]
    return [] if op.parent is region.entry else [value for block in region.blocks[1:] for value in block.arguments]


def _escapes(memref: Value) -> bool:
    """Whether control flow passes it on, or a view of it."""
    pending, seen = [memref], set[Operation]()
    while pending:
        for user in pending.pop().uses.keys() - seen:
            if user.has("terminator") or user.regions:
                return True
            seen.add(user)
            pending += [result for result in user.results if isinstance(result.type, MemRefType)]
    return False


@translates("memref.alloc", "memref.alloca")
def _allocate(f: Function, op: Operation) -> Sequence[str]:
    """Each allocation in the text has one place: on the stack in a kernel, and otherwise in the workspace.

    There each task has its own.
    """
    type_ = op.result.type
    assert isinstance(type_, MemRefType)
    known = [splat_of(size) for size in op.operands]
    if None in known or type_.has_layout:
        raise op.error("needs sizes that are known when the program is compiled, and no layout", CompileError)
    carried = [value for outer in (op, *op.ancestors()) for value in _carried_around(outer)]
    if any(isinstance(value.type, MemRefType) for value in carried) and _escapes(op.result):
        raise op.error("cannot be compiled inside a loop that carries a memref", CompileError)
    shape = [max(0, known.pop(0)) if size == DYNAMIC else size for size in type_.shape]
    size = type_.with_shape(shape).nbytes
    if op.name == "memref.alloca" and f.is_kernel:
        pointer = f.stack(f"[{int(size)} x i8]", abi.ALIGNMENT)
    elif f.task and not f.is_kernel:
        (number, count), size = f.task, round_up(size, abi.ALIGNMENT)
        pointer = _at_byte(f, f.field("workspace"), f.program.reserve_workspace(size * count))
        pointer = f.emit(f"getelementptr i8, ptr {pointer}, i64 {f.emit(f'mul i64 {number}, {f.size(size)}')}")
    else:
        pointer = _at_byte(f, f.field("workspace"), f.program.reserve_workspace(size))
    return _dense(f, pointer, _indices(f, shape)).parts(type_) if op.operands else [pointer]


@translates("stepwell.size")
def _size(f: Function, op: Operation) -> str:
    return f.size(op["value"])


@translates("memref.dealloc")
def _deallocate(f: Function, op: Operation) -> None:
    """The workspace outlives the call."""


@translates("memref.get_global")
def _global(f: Function, op: Operation) -> str:
    segment, offset, is_linked = f.program.place_global(op["name"])
    place = _at_byte(f, f.field(segment), offset)
    return _at_byte(f, f.field(segment), f.emit(f"load i64, ptr {place}")) if is_linked else place


@translates("memref.view")
def _view(f: Function, op: Operation) -> Sequence[str]:
    source, shift, *dynamic = op.operands
    sizes = _indices(f, [dynamic.pop(0) if size == DYNAMIC else size for size in op.result.shape])
    pointer = _at_byte(f, f[source], f[shift])
    return [pointer] if op.result.type.is_static else _dense(f, pointer, sizes).parts(op.result.type)


@translates("stepwell.complex_parts", "stepwell.words")
def _retyped(f: Function, op: Operation) -> str:
    return f[op.operands[0]]


@translates("memref.cast")
def _cast(f: Function, op: Operation) -> Sequence[str]:
    return descriptor(f, op.operands[0]).parts(op.result.type)


@translates("memref.reinterpret_cast")
def _reinterpret(f: Function, op: Operation) -> Sequence[str]:
    offsets, sizes, strides = (_indices(f, mixed(op, name)) for name in ("offsets", "sizes", "strides"))
    return Descriptor(f[op.operands[0]], offsets[0], sizes, strides).parts(op.result.type)


@translates("memref.subview")
def _subview(f: Function, op: Operation) -> Sequence[str]:
    source, type_ = descriptor(f, op.operands[0]), op.result.type
    offsets, sizes, steps = (_indices(f, mixed(op, name)) for name in ("offsets", "sizes", "strides"))
    offset = sum((index * stride for index, stride in zip(offsets, source.strides, strict=True)), source.offset)
    kept: list[int] = []
    for axis, size in enumerate(op["static_sizes"]):
        if len(kept) < type_.rank and type_.shape[len(kept)] == (DYNAMIC if size is None else size):
            kept.append(axis)
    strides = [source.strides[axis] * steps[axis] for axis in kept]
    return Descriptor(source.pointer, offset, [sizes[axis] for axis in kept], strides).parts(type_)


@translates("memref.collapse_shape")
def _collapse(f: Function, op: Operation) -> Sequence[str]:
    source, shape = descriptor(f, op.operands[0]), op.operands[0].shape
    sizes, strides = [], []
    for group in op["reassociation"]:
        size = math.prod((source.sizes[axis] for axis in group), start=Index(f, "1"))
        sizes.append(size)
        outer, *inner = [axis for axis in group if shape[axis] != 1] or group[-1:]
        strides.append(source.strides[outer])
        for axis in inner:  # The last axis that is longer than 1 sets the stride.
            chosen = source.strides[axis].text
            if shape[axis] == DYNAMIC:
                is_unit = f.emit(f"icmp eq i64 {source.sizes[axis].text}, 1")
                chosen = f.emit(f"select i1 {is_unit}, i64 {strides[-1].text}, i64 {chosen}")
            strides[-1] = Index(f, chosen)
    return Descriptor(source.pointer, source.offset, sizes, strides).parts(op.result.type)


@translates("memref.expand_shape")
def _expand(f: Function, op: Operation) -> Sequence[str]:
    source, dynamic = descriptor(f, op.operands[0]), op.operands[1:]
    sizes = _indices(f, [dynamic.pop(0) if size == DYNAMIC else size for size in op.result.shape])
    strides = [
        inner * stride
        for group, stride in zip(op["reassociation"], source.strides, strict=False)
        for inner in _dense(f, "", [sizes[axis] for axis in group]).strides
    ]
    return Descriptor(source.pointer, source.offset, sizes, strides or sizes).parts(op.result.type)


@translates("memref.dim")
def _dimension(f: Function, op: Operation) -> str:
    memref, axis = op.operands
    result = "0"
    for position, size in enumerate(descriptor(f, memref).sizes):
        result = f.emit(f"select i1 {f.emit(f'icmp eq i64 {f[axis]}, {position}')}, i64 {size.text}, i64 {result}")
    return result


def is_contiguous(type_: Type) -> bool:
    assert isinstance(type_, MemRefType)
    strides = zip(type_.shape, type_.strides, row_major(type_.shape), strict=True)
    return type_.is_static and all(size == 1 or stride == dense for size, stride, dense in strides)


@translates("memref.copy")
def _copy(f: Function, op: Operation) -> None:
    source, target = op.operands
    if is_contiguous(source.type) and is_contiguous(target.type):
        arguments = [
            f"ptr {address(f, target)}",
            f"ptr {address(f, source)}",
            f"i64 {f.size(source.type.nbytes)}",
            "i1 false",
        ]
        f.call("llvm.memmove.p0.p0.i64", "void", arguments)
        return
    read, written, element = descriptor(f, source), descriptor(f, target), source.type.element

    def copy(indices: list[Index]) -> None:
        if len(indices) == len(read.sizes):
            parts = load(f, element_at(f, read, indices, element), element)
            _store(f, element_at(f, written, indices, element), parts, element)
            return
        sizes = [f"i64 {view.sizes[len(indices)].text}" for view in (read, written)]
        with f.loop("0", f.call("llvm.smin.i64", "i64", sizes)) as index:
            copy([*indices, Index(f, index)])

    copy([])
