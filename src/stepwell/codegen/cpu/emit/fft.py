"""Writes `stepwell.fft` as loops over vectors. Each lane holds a transform of its own, so nothing is shuffled.

    for each block of transforms, in tasks:
      copy it to the stack, as [position][real or imaginary][lane]
      for each factor of the length: a pass of butterflies, from one half of the stack's buffer to the other
      copy it out

The passes are in Stockham's order, which leaves the frequencies sorted.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from stepwell.builders.complex_numbers import Complex
from stepwell.builders.formulas import Emitter, Scalar
from stepwell.builders.loops import LoopBuilder
from stepwell.codegen.cpu.choose.blocking import task_count
from stepwell.codegen.cpu.emit.butterflies import butterfly, turned
from stepwell.codegen.cpu.emit.loads import Address, Memory, broadcast, first_lanes, interleaved, transposed
from stepwell.dialects.fourier import prime_factors, roots
from stepwell.dialects.stepwell import KERNEL, SCHEDULE
from stepwell.ir import Builder, Context, Dense, MemRefType, Operation, TensorType, Value, register_pass, symbols
from stepwell.ir.types import ComplexType, row_major
from stepwell.sizes import ceil_div
from stepwell.target import Target

_RADIX = 8
"""The inputs of a butterfly of about this size just fit in the registers."""
_CYCLES_PER_STEP = 5
"""For one complex vector in one pass."""


def _radices(n: int) -> list[int]:
    """Factors of n that are near _RADIX, except for larger primes."""
    large = [prime for prime in prime_factors(n) if prime > _RADIX]
    small = [prime for prime in prime_factors(n) if prime <= _RADIX]
    groups = [1] * max(round(math.log(math.prod(small), _RADIX)), 1) if small or not large else []
    for prime in reversed(small):
        groups[groups.index(min(groups))] *= prime
    return sorted(large + groups)


class _Emitter:
    def __init__(self, op: Operation, table: Value, target: Target) -> None:
        b, source = Builder.before(op), op.operands[0]
        assert isinstance(source.type.element, ComplexType)
        self.op, self.lb, self.table, self.target = op, LoopBuilder(b), table, target
        self.input, self.output = (b.value("stepwell.complex_parts", [x]) for x in op.operands)
        self.part, self.sign = source.type.element.part, 1 if op["inverse"] else -1
        self.outer, self.length, self.batch = source.shape[0], source.shape[op["axis"]], source.shape[3 - op["axis"]]
        self.lanes = max(2, target.vector_bytes // self.part.item_bytes)
        self.radices = _radices(self.length)

    def emit(self) -> str:
        lb, blocks = self.lb, ceil_div(self.batch, self.lanes)
        steps = self.outer * blocks
        per_task = ceil_div(steps, task_count(steps * self.length * (len(self.radices) + 2) * _CYCLES_PER_STEP))
        tasks = ceil_div(steps, per_task)

        def task(number: Value) -> None:
            type_ = MemRefType([4 * self.length * self.lanes], self.part)
            (scratch,) = lb.here([lb.b.value("memref.alloca", [[], []], type_)])
            lb.share(number, per_task, steps, lambda step: self._block(scratch, step, blocks))

        lb.tasks(tasks, tasks > 1, task)
        radices = "x".join(map(str, self.radices))
        return f"{self.outer * self.batch} transforms of {radices}, {self.lanes} lanes, {tasks} tasks"

    def _block(self, scratch: Value, step: Value, blocks: int) -> None:
        lb = self.lb
        outer, block = (lb.value(name, [step, lb.constant(blocks)]) for name in ("arith.divui", "arith.remui"))
        here, there = Address(scratch, {}, 0), Address(scratch, {}, 2 * self.length * self.lanes)

        def copy(position: int, buffer: Address) -> None:
            """From operand 0, or to operand 1."""
            axis = self.op["result_axis" if position else "axis"]
            strides = row_major((*self.op.operands[position].shape, 2))
            terms = {outer: strides[0], block: strides[3 - axis] * self.lanes}
            array = Address(self.output if position else self.input, terms, 0)
            move = self._copy_rows if axis == 2 else self._copy_columns
            lb.piece(block, self.batch, self.lanes, functools.partial(move, array, buffer, bool(position)))

        copy(0, here)
        done = 1
        for radix in self.radices:
            self._pass(here, there, radix, done)
            here, there, done = there, here, done * radix
        copy(1, here)

    def _memory(self) -> Memory:
        return Memory(self.lb, self.lb.depth, object())

    def _copy_columns(self, array: Address, buffer: Address, is_outward: bool, count: int) -> None:
        """Neighbours in memory belong to different transforms. Spare lanes repeat the last of the `count`."""
        lb, every = self.lb, range(self.lanes)

        def copy(position: Value) -> None:
            memory, row, held = self._memory(), array.stepped(position, 2 * self.batch), self._slot(buffer, position)
            if is_outward:
                re, im = (memory.load(held + part * self.lanes, every) for part in (0, 1))
                memory.store(interleaved(lb, re, im, count), row, range(2 * count))
                return
            for part in (0, 1):
                value = memory.load(row + part, [2 * min(lane, count - 1) for lane in every])
                memory.store(value, held + part * self.lanes, every)

        lb.loop(lb.constant(0), lb.constant(self.length), 1, copy)

    def _copy_rows(self, array: Address, buffer: Address, is_outward: bool, count: int) -> None:
        """Each transform is a row, so squares of floats are transposed on the way."""
        lb, lanes, floats = self.lb, self.lanes, 2 * self.length

        def copy(start: Value, width: int = lanes) -> None:
            memory, held = self._memory(), buffer.stepped(start, lanes)
            rows = [array.stepped(start, 1) + min(lane, count - 1) * floats for lane in range(lanes)]
            slots = [held + min(column, width - 1) * lanes for column in range(lanes)]
            if is_outward:
                vectors = transposed(lb, [memory.load(slot, range(lanes)) for slot in slots])
                for vector, row in zip(vectors[:count], rows, strict=False):
                    memory.store(first_lanes(lb, vector, width), row, range(width))
                return
            offsets = [min(column, width - 1) for column in range(lanes)]
            vectors = transposed(lb, [memory.load(row, offsets) for row in rows])
            for vector, slot in zip(vectors[:width], slots, strict=False):
                memory.store(vector, slot, range(lanes))

        whole = floats - floats % lanes
        if whole:
            lb.loop(lb.constant(0), lb.constant(whole), lanes, copy)
        if whole < floats:
            copy(lb.constant(whole), floats - whole)

    def _slot(self, buffer: Address, position: Value, step: int = 1) -> Address:
        return buffer.stepped(position, 2 * self.lanes * step)

    def _pass(self, source: Address, destination: Address, radix: int, done: int) -> None:
        """y[p, k, q] = root^(p k done) * sum(j) x[j, p, q] exp(±2πi jk / radix), for p < rest and q < done."""
        lb, lanes, rest = self.lb, self.lanes, self.length // done // radix

        def step(p: Value, q: Value) -> None:
            memory, emitter = self._memory(), Emitter(lb.b, self.target.has_fma)

            def load(address: Address, spacing: int, offsets: range) -> Complex:
                vectors = (broadcast(lb, memory.load(address + part * spacing, offsets), lanes) for part in (0, 1))
                return Complex(*(Scalar(emitter, vector) for vector in vectors))

            first = self._slot(self._slot(source, q), p, done)
            inputs = [load(first + 2 * lanes * j * rest * done, lanes, range(lanes)) for j in range(radix)]
            for k, y in enumerate(butterfly(inputs, self.sign)):
                if k and rest > 1:
                    y = turned(y, load(Address(self.table, {p: 2 * k * done}, 0), 1, range(1)))
                if rest == 1 and self.op["scale"] != 1:
                    y = y.scaled(self.op["scale"])
                slot = self._slot(self._slot(destination, q), p, done * radix) + 2 * lanes * k * done
                memory.store(y.re.value, slot, range(lanes))
                memory.store(y.im.value, slot + lanes, range(lanes))

        def loop(count: int, fill: Callable[[Value], None]) -> None:
            lb.loop(lb.constant(0), lb.constant(count), 1, fill)

        loop(rest, lambda p: loop(done, lambda q: step(p, q)))


def _table_of_roots(op: Operation, module: Operation, taken: dict[str, Operation]) -> Value:
    """A new constant: all the roots of unity of the op's length, as pairs of floats."""
    length, element = op.operands[0].shape[op["axis"]], op.operands[0].type.element
    assert isinstance(element, ComplexType)
    pairs = roots(np.arange(length), length, 1 if op["inverse"] else -1).view(np.float64)
    name, type_ = f"roots{len(taken)}", MemRefType(pairs.shape, element.part)
    while name in taken:
        name += "_"
    value = Dense(TensorType(pairs.shape, element.part), pairs)
    taken[name] = Builder(module.body, module.body.first, op.location).op(
        "memref.global", sym_name=name, sym_visibility="private", type=type_, initial_value=value, constant=True
    )
    return Builder.before(op).value("memref.get_global", (), type_, name=name)


@register_pass("vectorize-fft")
def vectorize_fft(module: Operation, context: Context) -> None:
    """Write each batch of Fourier transforms as passes of butterflies on vectors.

    stepwell.fft %x, %y : 64 rows of 48    ->    scf.forall (8 blocks) { copy in; radix 6; radix 8; copy out }
    """
    taken = symbols(module)
    for op in module.walk("stepwell.fft"):
        if not op.results:
            description = _Emitter(op, _table_of_roots(op, module, taken), context.target).emit()
            if (function := op.parent_op) is not None and KERNEL in function.attributes:
                function.attributes[SCHEDULE] = description
            op.erase()
