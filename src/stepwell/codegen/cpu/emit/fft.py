"""Writes `stepwell.fft` as loops over vectors. Each lane holds a transform of its own, so nothing is shuffled.

    for each block of transforms, in tasks:
      copy it to the stack, as [position][real or imaginary][lane]
      for each factor of the length: a pass of butterflies, from one half of the stack's buffer to the other
      copy it out

The passes are in Stockham's order, which leaves the frequencies sorted.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from stepwell import abi
from stepwell.builders.complex_numbers import Complex
from stepwell.builders.formulas import Emitter, Scalar
from stepwell.codegen.cpu.emit.butterflies import butterfly, turned
from stepwell.codegen.cpu.emit.loads import Address, Memory, broadcast, first_lanes, interleaved, transposed
from stepwell.codegen.cpu.sweeps.kernel import Kernel
from stepwell.dialects.fourier import LARGEST_PRIME
from stepwell.dialects.schedule import Fft
from stepwell.ir import Operation, Value
from stepwell.ir.types import ComplexType, row_major
from stepwell.sizes import ceil_div, is_symbolic
from stepwell.target import Target


class _Emitter:
    def __init__(self, kernel: Kernel, op: Operation, schedule: Fft, target: Target) -> None:
        source = op.operands[0]
        assert isinstance(source.type.element, ComplexType)
        self.op, self.lb, self.table, self.target = op, kernel.lb, kernel.function.body.arguments[-1], target
        self.input, self.output = (kernel.b.value("stepwell.complex_parts", [x]) for x in op.operands)
        self.part, self.sign = source.type.element.part, 1 if op["inverse"] else -1
        self.outer, self.length, self.batch = source.shape[0], source.shape[op["axis"]], source.shape[3 - op["axis"]]
        self.lanes, self.radices, self.per_task = schedule.width, schedule.radices, schedule.per_task

    def emit(self) -> None:
        lb, counts = self.lb, [self.outer, ceil_div(self.batch, self.lanes)]

        def task(number: Value) -> None:
            scratch = lb.stack(4 * self.length * self.lanes, self.part)
            lb.share(number, self.per_task, math.prod(counts), lambda at: self._block(scratch, *lb.digits(at, counts)))

        lb.tasks(ceil_div(math.prod(counts), self.per_task), True, task)

    def _block(self, scratch: Value, outer: Value, block: Value) -> None:
        """The last block is shifted back over its neighbour, so that every block has as many transforms.

        A symbolic batch may be shorter than a block, so there the spare lanes repeat the last transform.
        """
        lb, first = self.lb, self.lb.index({block: self.lanes})
        if is_symbolic(self.batch):
            last = lb.constant(self.batch - 1)
            numbers = [(lb.value("arith.minui", [lb.index({first: 1}, lane), last]), 0) for lane in range(self.lanes)]
        else:
            count = min(self.batch, self.lanes)
            first = lb.value("arith.minui", [first, lb.constant(self.batch - count)])
            numbers = [(first, lane) for lane in range(count)]
        here, there = Address(scratch, {}, 0), Address(scratch, {}, 2 * self.length * self.lanes)

        def copy(position: int, buffer: Address) -> None:
            """From operand 0, or to operand 1."""
            axis, array = self.op["result_axis" if position else "axis"], self.output if position else self.input
            strides = row_major((*self.op.operands[position].shape, 2))
            step = strides[3 - axis]
            starts = [Address(array, {outer: strides[0], number: step}, lane * step) for number, lane in numbers]
            (self._copy_rows if axis == 2 else self._copy_columns)(starts, buffer, bool(position))

        copy(0, here)
        done = 1
        for radix in self.radices:
            self._pass(here, there, radix, done)
            here, there, done = there, here, done * radix
        copy(1, here)

    def _memory(self) -> Memory:
        return Memory(self.lb, self.lb.depth, object())

    def _copy_columns(self, starts: list[Address], buffer: Address, is_outward: bool) -> None:
        """Neighbours in memory belong to different transforms. Spare lanes repeat the last of them."""
        lb, every, array, count = self.lb, range(self.lanes), starts[0], len(starts)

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

    def _copy_rows(self, starts: list[Address], buffer: Address, is_outward: bool) -> None:
        """Each transform is a row, so squares of floats are transposed on the way."""
        lb, lanes, floats, count = self.lb, self.lanes, 2 * self.length, len(starts)

        def copy(start: Value, width: int = lanes) -> None:
            memory, held = self._memory(), buffer.stepped(start, lanes)
            rows = [starts[min(lane, count - 1)].stepped(start, 1) for lane in range(lanes)]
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


def emit_fft(kernel: Kernel, op: Operation, schedule: Fft, target: Target) -> None:
    length, radices = op.operands[0].shape[op["axis"]], schedule.radices
    is_factored = radices and math.prod(radices) == length and max(radices) <= 2 * LARGEST_PRIME
    kernel.require(is_factored, f"'radices' must be small factors of {length}")
    kernel.require(length == len(radices) == 1 or 1 not in radices, "1 cannot be among the 'radices'")
    fits = 2 * length * schedule.width * op.operands[0].type.item_bytes <= abi.MAX_STACK_BYTES
    kernel.require(schedule.width.bit_count() == 1 < schedule.width and fits, "'width' must be a small power of two")
    is_rows = op["axis"] == op["result_axis"] == 2
    kernel.require(is_rows or not is_symbolic(op.operands[0].shape[3 - op["axis"]]), "only rows can be of any number")
    kernel.require(schedule.per_task, "'per_task' must be positive")
    _Emitter(kernel, op, schedule, target).emit()
    op.erase()
