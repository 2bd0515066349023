"""The pass `emit-kernels`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell import abi
from stepwell.codegen.cpu.emit.fft import emit_fft
from stepwell.codegen.cpu.emit.loops import SweepEmitter
from stepwell.codegen.cpu.emit.matrices import MatrixEmitter
from stepwell.codegen.cpu.sweeps import legality
from stepwell.codegen.cpu.sweeps.dequantize import dequantized
from stepwell.codegen.cpu.sweeps.extremes import on_bits
from stepwell.codegen.cpu.sweeps.kernel import Kernel, kernel_fft, kernel_nests
from stepwell.codegen.cpu.sweeps.strips import shared_sizes, strip_elements, strip_sweeps
from stepwell.dialects.func import functions
from stepwell.dialects.schedule import Loops, Schedule, Strips
from stepwell.dialects.stepwell import SCHEDULE
from stepwell.ir import Context, MemRefType, Operation, Value, erase_dead, register_pass
from stepwell.nests.access import Access
from stepwell.nests.sweep import Sweep, shared_loops
from stepwell.sizes import ceil_div, greatest, is_symbolic, maximum, minimum, round_up, surely

_TASKS_WITH_SCRATCH = 128


def _emit_sweeps(
    kernel: Kernel, sweeps: Sequence[Sweep], schedules: Sequence[Loops], length: int | Value | None = None
) -> None:
    """In a strip or a panel, `length` is that of this piece. The last may be shorter, and has the same schedule."""
    kernel.require(len(sweeps) == len(schedules), f"it has {len(sweeps)} sweeps")
    for sweep, schedule in zip(sweeps, schedules, strict=True):
        kernel.require(length is None or not schedule.threaded, "a sweep inside a task can have no tasks")
        sweep = kernel.on_reals(sweep)
        sweep = legality.merged(kernel, on_bits(sweep, kernel) if schedule.on_bits else sweep, schedule)
        legality.check(kernel, sweep, schedule)
        if length is not None and not isinstance(length, Value) and sweep.cut is not None:
            sweep = sweep.resized(sweep.cut, length)
        emitter = MatrixEmitter if schedule.matrix_rows else SweepEmitter
        emitter(kernel, sweep, schedule, length if isinstance(length, Value) else None).emit()


def _padded(elements: int) -> int:
    """The size of a task's scratch buffer, rounded up so that no two tasks write one cache line."""
    return round_up(elements, abi.ALIGNMENT)


def _emit_strips(kernel: Kernel, strips: Strips, schedules: Sequence[Loops]) -> None:
    is_shared = strips.loops and len(set(strips.loops) & set(shared_loops(kernel.sweeps))) == len(strips.loops)
    kernel.require(is_shared, "the sweeps do not share the loops of 'strips'")
    lb, (*outer, rows) = kernel.lb, shared_sizes(kernel, strips)
    is_valid = strips.height and strips.per_task and (is_symbolic(rows) or strips.height <= rows)
    kernel.require(is_valid, f"a strip has 1 to {rows} rows, and a task some strips")
    counts, elements = [*outer, ceil_div(rows, strips.height)], strip_elements(kernel, strips)
    count, per_task, scratch = math.prod(counts), strips.per_task, dict[Value, Value]()
    if not surely(abi.MAX_STACK_BYTES, sum(size * x.type.item_bytes for x, size in elements.items())):
        kernel.require(any(map(is_symbolic, elements.values())), "a strip does not fit on the stack")
        per_task = maximum(per_task, ceil_div(count, _TASKS_WITH_SCRATCH))  # Each task has a part of the workspace.
        for x, size in elements.items():
            type_ = MemRefType([minimum(count, _TASKS_WITH_SCRATCH) * _padded(size)], x.type.element)
            scratch[x] = kernel.b.value("memref.alloc", [[], []], type_)

    def task(number: Value) -> None:
        buffers = {
            x: Access(scratch[x], 0, (), base=((number, _padded(size)),))
            if scratch
            else Access(lb.stack(greatest(size), x.type.element), 0, ())
            for x, size in elements.items()
        }

        def strip(step: Value) -> None:
            *indices, last = lb.digits(step, counts)
            indices.append(lb.index({last: strips.height}))

            def emit(height: int | Value) -> None:
                _emit_sweeps(kernel, strip_sweeps(kernel, strips, indices, buffers), schedules, height)

            lb.piece(last, rows, strips.height, emit)

        lb.share(number, per_task, count, strip)

    lb.tasks(ceil_div(count, per_task), True, task)


def _emit_dequantizing(kernel: Kernel, schedules: Sequence[Loops]) -> None:
    lb, product = kernel.lb, dequantized(kernel.sweeps[0]) if len(kernel.sweeps) == 1 else None
    kernel.require(product, "'dequantize' is for one product whose weights are computed from panels")
    assert product is not None

    def task(number: Value) -> None:
        buffer = lb.stack(product.elements, product.operand.type)

        def emit(width: int | Value) -> None:
            _emit_sweeps(kernel, product.sweeps(number, buffer), schedules, width)

        lb.piece(number, product.sweep.sizes[product.loop], product.width, emit)

    lb.tasks(product.count, True, task)


def emit_kernel(function: Operation, context: Context) -> None:
    """A kernel that has no schedule, or that is already emitted, stays as it is."""
    schedule: Schedule | None = function[SCHEDULE]
    if schedule is not None and schedule.fft and (fft := kernel_fft(function)):
        emit_fft(Kernel(function, []), fft, schedule.fft, context.target)
    elif schedule is not None and (nests := kernel_nests(function)):
        kernel = Kernel(function, nests)
        kernel.require(not schedule.pack and not schedule.widen, "'pack-operands' must run first")
        kernel.fuse(schedule.fuse)
        if schedule.strips:
            _emit_strips(kernel, schedule.strips, schedule.sweeps)
        elif schedule.dequantize:
            _emit_dequantizing(kernel, schedule.sweeps)
        else:
            _emit_sweeps(kernel, kernel.sweeps, schedule.sweeps)
        for nest in nests:
            nest.op.erase()
        erase_dead(function)


@register_pass("emit-kernels")
def emit_kernels(module: Operation, context: Context) -> None:
    """Write each kernel as the loops over vectors that its schedule describes.

    linalg.generic { x + 1 } on 1000 floats    ->    scf.for ... step 32 { 4 x (vector.load, addf, vector.store) }; tail
    """
    for function in functions(module):
        emit_kernel(function, context)
