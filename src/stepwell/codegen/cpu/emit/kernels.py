"""The pass `emit-kernels`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell import abi
from stepwell.codegen.cpu.emit.fft import emit_fft
from stepwell.codegen.cpu.emit.loops import SweepEmitter
from stepwell.codegen.cpu.sweeps import legality
from stepwell.codegen.cpu.sweeps.dequantize import dequantized
from stepwell.codegen.cpu.sweeps.extremes import on_bits
from stepwell.codegen.cpu.sweeps.kernel import Kernel, kernel_fft, kernel_nests
from stepwell.codegen.cpu.sweeps.strips import shared_sizes, strip_buffers, strip_sweeps
from stepwell.dialects.func import functions
from stepwell.dialects.schedule import Loops, Schedule, Strips
from stepwell.dialects.stepwell import SCHEDULE
from stepwell.ir import Context, Operation, Value, erase_dead, register_pass
from stepwell.nests.sweep import Sweep, shared_loops
from stepwell.sizes import ceil_div


def _emit_sweeps(
    kernel: Kernel, sweeps: Sequence[Sweep], schedules: Sequence[Loops], length: int | None = None
) -> None:
    """In a strip or a panel, `length` is that of this piece. The last may be shorter, and has the same schedule."""
    kernel.require(len(sweeps) == len(schedules), f"it has {len(sweeps)} sweeps")
    for sweep, schedule in zip(sweeps, schedules, strict=True):
        kernel.require(length is None or not schedule.threaded, "a sweep inside a task can have no tasks")
        sweep = kernel.on_reals(sweep)
        sweep = legality.merged(kernel, on_bits(sweep, kernel) if schedule.on_bits else sweep, schedule)
        legality.check(kernel, sweep, schedule)
        SweepEmitter(
            kernel, sweep if sweep.cut is None or not length else sweep.resized(sweep.cut, length), schedule
        ).emit()


def _emit_strips(kernel: Kernel, strips: Strips, schedules: Sequence[Loops]) -> None:
    is_shared = strips.loops and len(set(strips.loops) & set(shared_loops(kernel.sweeps))) == len(strips.loops)
    kernel.require(is_shared, "the sweeps do not share the loops of 'strips'")
    lb, (*outer, rows) = kernel.lb, shared_sizes(kernel, strips)
    kernel.require(
        0 < strips.height <= rows and strips.per_task, f"a strip has 1 to {rows} rows, and a task some strips"
    )
    counts = [*outer, ceil_div(rows, strips.height)]

    def task(number: Value) -> None:
        buffers = strip_buffers(kernel, strips)
        fits = sum(buffer.type.nbytes for buffer in buffers.values()) <= abi.MAX_STACK_BYTES
        kernel.require(fits, "a strip does not fit on the stack")

        def strip(step: Value) -> None:
            *indices, last = lb.digits(step, counts)
            indices.append(lb.index({last: strips.height}))

            def emit(height: int) -> None:
                _emit_sweeps(kernel, strip_sweeps(kernel, strips, indices, buffers), schedules, height)

            lb.piece(last, rows, strips.height, emit)

        lb.share(number, strips.per_task, math.prod(counts), strip)

    lb.tasks(ceil_div(math.prod(counts), strips.per_task), True, task)


def _emit_dequantizing(kernel: Kernel, schedules: Sequence[Loops]) -> None:
    lb, product = kernel.lb, dequantized(kernel.sweeps[0]) if len(kernel.sweeps) == 1 else None
    kernel.require(product, "'dequantize' is for one product whose weights are computed from panels")
    assert product is not None

    def task(number: Value) -> None:
        buffer = lb.stack(product.elements, product.operand.type)

        def emit(width: int) -> None:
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
