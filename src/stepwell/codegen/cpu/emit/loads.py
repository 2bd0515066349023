"""Loads and stores vectors whose lanes lie anywhere in a flat buffer."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from stepwell.builders.loops import LoopBuilder
from stepwell.codegen.cpu.sweeps.lanes import MOST_ROWS, SHUFFLED_SPAN
from stepwell.ir import Block, Type, Value, VectorType
from stepwell.ir.types import i32, index
from stepwell.sizes import is_symbolic

_INTERLEAVED_BYTES = 16
"""Every target interleaves the halves of two vectors of this size in one instruction."""
_FORWARDED_BYTES = 32
"""A load from the upper half of a longer store must wait for that to reach the cache."""


@dataclass(slots=True)
class Address:
    """The element `offset + sum(value * factor)` of a flat memref."""

    memref: Value
    terms: Mapping[Value, int]
    offset: int

    def __add__(self, offset: int) -> Address:
        return Address(self.memref, self.terms, self.offset + offset)

    def stepped(self, counter: Value, stride: int) -> Address:
        return Address(self.memref, {**self.terms, counter: self.terms.get(counter, 0) + stride}, self.offset)


@functools.lru_cache(maxsize=256)
def vector_of(lanes: int, element: Type) -> VectorType:
    return VectorType([lanes], element)


def shuffle(lb: LoopBuilder, left: Value, right: Value, mask: Sequence[int]) -> Value:
    return lb.value("vector.shuffle", [left, right], vector_of(len(mask), left.type.element), mask=tuple(mask))


def first_lanes(lb: LoopBuilder, vector: Value, count: int) -> Value:
    return vector if count == vector.type.size else shuffle(lb, vector, vector, range(count))


def interleaved(lb: LoopBuilder, left: Value, right: Value, count: int) -> Value:
    """The first `count` lanes of each, in turns."""
    return shuffle(lb, left, right, [at + side * left.type.size for at in range(count) for side in (0, 1)])


def woven(lb: LoopBuilder, rows: Sequence[Value]) -> Value:
    """The first lane of each row, then the second of each, and so on."""
    parts, length = list(rows), rows[0].type.size
    while len(parts) > 2:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [shuffle(lb, left, right, range(2 * left.type.size)) for left, right in pairs]
    return shuffle(lb, parts[0], parts[1], [row * length + at for at in range(length) for row in range(len(rows))])


def _interleaved_rows(offsets: Sequence[int]) -> int | None:
    """If the lanes take an element from each of several runs in turn, the number of runs."""
    rows = next((at for at, offset in enumerate(offsets) if offset == offsets[0] + 1), 0)
    if not 1 < rows <= MOST_ROWS or len(offsets) % rows or len(offsets) < 4 * rows:
        return None
    return rows if all(offset == offsets[at % rows] + at // rows for at, offset in enumerate(offsets)) else None


def transposed(lb: LoopBuilder, rows: Sequence[Value]) -> list[Value]:
    """The columns of a square whose side is a power of two."""
    rows, lanes = list(rows), len(rows)
    block = lanes // 2
    if rows[0].type.nbytes <= _INTERLEAVED_BYTES:
        halves = [[at + side * lanes for at in range(start, start + block) for side in (0, 1)] for start in (0, block)]
        for _ in range(block.bit_length()):
            rows = [shuffle(lb, rows[i], rows[i + block], half) for i in range(block) for half in halves]
        return rows
    while block:
        low = [i - block + lanes if i & block else i for i in range(lanes)]
        high = [i + lanes if i & block else i + block for i in range(lanes)]
        rows = [shuffle(lb, rows[i & ~block], rows[i | block], high if i & block else low) for i in range(lanes)]
        block //= 2
    return rows


def lane(lb: LoopBuilder, vector: Value, position: int) -> Value:
    if not isinstance(vector.type, VectorType):
        return vector
    return lb.value("vector.extract", [vector], vector.type.element, static_position=(position,))


def broadcast(lb: LoopBuilder, value: Value, lanes: int) -> Value:
    """The value as a vector of that many lanes. One lane is a scalar."""
    if lanes == 1 or isinstance(value.type, VectorType):
        return value
    type_ = vector_of(lanes, value.type)
    if (constant := value.made_by("arith.constant")) is not None:
        return lb.constant(constant["value"], type_)
    return lb.value("vector.broadcast", [value], type_)


class Memory:
    """Makes loads and stores.

    A load is hoisted out of loops, but not past the depth `floor`. Equal loads are merged only if they have the same
    `epoch`. With a `mask`, contiguous loads and stores touch only the lanes that it has on.
    """

    def __init__(self, lb: LoopBuilder, floor: int, epoch: Hashable, mask: Value | None = None) -> None:
        self.lb, self.floor, self.epoch, self.mask = lb, floor, epoch, mask
        self._indices: dict[tuple[Value, Block], list[Value]] = {}

    def read(self, memref: Value, indices: Sequence[Value], lanes: int = 1) -> Value:
        element = memref.type.element
        name, type_ = ("memref.load", element) if lanes == 1 else ("vector.load", vector_of(lanes, element))
        if self.mask and lanes > 1:
            name, indices = "vector.maskedload", [*indices, self.mask, self.lb.constant(0, type_)]
        return self.lb.op(name, [memref, *indices], [type_], floor=self.floor, epoch=self.epoch)[0]

    def indices(self, vector: Value) -> list[Value]:
        """The lanes of a vector of indices. Going through the stack takes fewer instructions than extracting each."""
        lb, key = self.lb, (vector, self.lb.b.block)
        if key not in self._indices:
            cast = vector.made_by("arith.index_castui")
            stored = cast.operands[0] if cast and cast.operands[0].type.element is i32 else vector
            slot = lb.stack(stored.type.size, stored.type.element)
            step = _FORWARDED_BYTES // stored.type.item_bytes
            for start in range(0, stored.type.size, step):
                part = shuffle(lb, stored, stored, range(stored.type.size)[start : start + step])
                lb.b.op("vector.store", [part, slot, [lb.constant(start)]])
            lanes = [
                lb.value("memref.load", [slot, lb.constant(at)], slot.type.element) for at in range(slot.type.size)
            ]
            self._indices[key] = [x if stored is vector else lb.value("arith.index_castui", [x], index) for x in lanes]
        return self._indices[key]

    def _run(self, address: Address, lanes: int = 1) -> Value:
        return self.read(address.memref, [self.lb.index(address.terms, address.offset)], lanes)

    def load(self, address: Address, offsets: Sequence[int]) -> Value:
        """Lane i is at `address + offsets[i]`. If they are all one element, the result is a scalar."""
        lb, lanes = self.lb, len(offsets)
        if lanes == 1 or tuple(offsets) == tuple(range(lanes)):
            return self._run(address, lanes)
        is_known = not any(map(is_symbolic, offsets))
        low, span = (min(offsets), max(offsets) - min(offsets) + 1) if is_known else (0, 1 + SHUFFLED_SPAN * lanes)
        if span == 1:
            return self._run(address)
        if span > lanes and (rows := _interleaved_rows(offsets)) is not None:
            return woven(lb, [self._run(address + start, lanes // rows) for start in offsets[:rows]])
        if span > SHUFFLED_SPAN * lanes:
            scalars = [self._run(address + offset) for offset in offsets]
            return lb.value("vector.from_elements", scalars, VectorType([lanes], scalars[0].type))
        length, result = min(lanes, span), None
        for start in range(low, low + span, length):
            start = min(start, low + span - length)  # The last run overlaps, so that nothing outside is read.
            run = self._run(address + start, length)
            inside = [offset - start if 0 <= offset - start < length else None for offset in offsets]
            if result is None:
                result = shuffle(lb, run, run, [position or 0 for position in inside])
            else:
                result = shuffle(lb, result, run, [i if at is None else lanes + at for i, at in enumerate(inside)])
        assert result is not None
        return result

    def load_column(self, address: Address, columns: int, lanes: int, column: int) -> Value:
        """One column of a narrow matrix. All of them share one long load, a form that LLVM knows as de-interleaving."""
        whole = self._run(address, columns * lanes)
        return shuffle(self.lb, whole, whole, range(column, columns * lanes, columns))

    def load_transposed(self, address: Address, stride: int, lanes: int) -> list[Value]:
        """The columns of a square whose rows are `stride` apart. `lanes` is a power of two."""
        return transposed(self.lb, [self._run(address + row * stride, lanes) for row in range(lanes)])

    def store(self, value: Value, address: Address, offsets: Sequence[int]) -> None:
        lb, lanes = self.lb, len(offsets)
        if lanes > 1 and list(offsets) == list(range(lanes)):
            position = lb.index(address.terms, address.offset)
            if self.mask:
                lb.b.op("vector.maskedstore", [address.memref, [position], self.mask, broadcast(lb, value, lanes)])
            else:
                lb.b.op("vector.store", [broadcast(lb, value, lanes), address.memref, [position]])
            return
        for number, offset in enumerate(offsets):
            position = lb.index(address.terms, address.offset + offset)
            lb.b.op("memref.store", [lane(lb, value, number), address.memref, [position]])
