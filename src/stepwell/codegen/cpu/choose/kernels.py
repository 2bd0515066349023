"""The pass `schedule-kernels`."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

from stepwell.codegen.cpu.choose.blocking import task_count
from stepwell.codegen.cpu.choose.fft import choose_fft
from stepwell.codegen.cpu.choose.loops import choose_loops, has_function
from stepwell.codegen.cpu.choose.packing import choose_packing, has_many_rows
from stepwell.codegen.cpu.choose.reduction_tile import choose_tile
from stepwell.codegen.cpu.choose.strips import Strip, plan_strip
from stepwell.codegen.cpu.sweeps.dequantize import dequantized
from stepwell.codegen.cpu.sweeps.kernel import Kernel, kernel_fft, kernel_nests
from stepwell.codegen.cpu.sweeps.overlap import overlapped
from stepwell.codegen.cpu.sweeps.strips import streamed, strip_elements, strip_sweeps
from stepwell.dialects.func import functions
from stepwell.dialects.schedule import Schedule, Strips
from stepwell.dialects.stepwell import KERNEL, SCHEDULE
from stepwell.ir import Context, MemRefType, Operation, Value, register_pass
from stepwell.ir.types import index
from stepwell.nests.access import Access
from stepwell.nests.sweep import Sweep, into_sweeps
from stepwell.sizes import likely
from stepwell.target import Target

_CHEAP_EPILOGUE = 8
_MANY_RESULTS = 64
_SCALAR_SLOWDOWN = 32
"""An instruction on a scalar starts to matter when a sum has fewer products than this for it."""
_POINTS_PER_CYCLE = 16
"""About how many instructions' worth of points a core does in a cycle, with two vector pipes."""


def _starves_epilogue(sweep: Sweep, target: Target) -> bool:
    """A product whose lanes run along its sum finishes one element at a time, which suits only a cheap epilogue."""
    main, cost = sweep.main, sum(nest.cost for nest in sweep.nests[1:])
    results = math.prod(main.sizes[loop] for loop in main.parallel)
    if not main.is_contraction or results < _MANY_RESULTS or cost * results * _SCALAR_SLOWDOWN < main.points:
        return False
    return cost > _CHEAP_EPILOGUE and any(loop in main.reductions for loop in choose_tile([main], target).lanes)


def _choose_strips(kernel: Kernel, strip: Strip, target: Target) -> tuple[Strips, list[Sweep]]:
    """A sweep with a transcendental function does not overlap with a reduction, as it runs faster on wider vectors.

    It leaves the memory idle, so it fetches what the first sweep will read next.
    """
    work = sum(sweep.main.work * (1 + sweep.main.cost) for sweep in kernel.sweeps)
    work += sum(x.writes[0].footprint(x.sizes) * nest.cost for x in kernel.sweeps for nest in x.nests[1:])
    tasks = task_count(work / _POINTS_PER_CYCLE, not any(sweep.main.is_contraction for sweep in kernel.sweeps))
    strips = Strips(strip.loops, strip.height, max(1, round(strip.count / tasks)))
    indices, buffers = (
        [Value(index) for _ in strip.loops],
        {
            x: Access(Value(MemRefType([size], x.type.element)), 0, ())
            for x, size in strip_elements(kernel, strips).items()
        },
    )
    pairs = enumerate(itertools.pairwise(strip_sweeps(kernel, strips, indices, buffers)))
    overlap = tuple(number for number, (x, y) in pairs if not has_function(x) and overlapped(x, y, kernel.flat))
    strips = replace(strips, overlap=overlap)
    first, *others = sweeps = strip_sweeps(kernel, strips, indices, buffers)
    is_large = any(x.source and likely(x.source.type.nbytes) > target.l2_bytes for x, _ in streamed(first, indices[-1]))
    for number, sweep in enumerate(others if is_large else (), 1):
        if has_function(sweep) and not sweep.main.reductions and sweep.sizes == first.sizes:
            strips = replace(strips, prefetch=(number,))
            return strips, strip_sweeps(kernel, strips, indices, buffers)
    return strips, sweeps


def _choose(kernel: Kernel, context: Context) -> Schedule:
    target = context.target
    chosen = Schedule(fuse=tuple(len(sweep.nests) for sweep in into_sweeps(kernel.nests)))
    kernel.fuse(chosen.fuse)
    strip = plan_strip(kernel.sweeps, target) if len(kernel.sweeps) > 1 else None
    for number in range(len(kernel.sweeps)):
        shared = [loops[number] for loops in strip.loops] if isinstance(strip, Strip) else []
        widenings, panels = choose_packing(kernel, number, shared, target)
        chosen = replace(chosen, widen=(*chosen.widen, *widenings), pack=(*chosen.pack, *panels))
    if isinstance(strip, Strip):
        strips, sweeps = _choose_strips(kernel, strip, target)
        return replace(chosen, strips=strips, sweeps=tuple(choose_loops(kernel, x, context, False) for x in sweeps))
    if strip is None and (product := dequantized(kernel.sweeps[0])) and has_many_rows(product.sweep.main, product.loop):
        sweeps = product.sweeps(Value(index), kernel.lb.stack(product.elements, product.operand.type))
        return replace(chosen, dequantize=True, sweeps=tuple(choose_loops(kernel, x, context, False) for x in sweeps))
    if strip is None and _starves_epilogue(kernel.sweeps[0].likely(), target):
        chosen = replace(chosen, fuse=(1, *(len(sweep.nests) for sweep in into_sweeps(kernel.nests[1:]))))
        kernel.fuse(chosen.fuse)
    return replace(chosen, sweeps=tuple(choose_loops(kernel, sweep, context, True) for sweep in kernel.sweeps))


@register_pass("schedule-kernels")
def schedule_kernels(module: Operation, context: Context) -> None:
    """Choose how each kernel runs, and write that in its `stepwell.schedule`. A kernel that has one keeps it.

    func @contraction_0(...)    ->    ... attributes {stepwell.schedule = {pack = [...], sweeps = [{tile = [6, 16, 2]...
    """
    for function in functions(module):
        if KERNEL not in function.attributes or function[SCHEDULE] is not None:
            continue
        if (fft := kernel_fft(function)) is not None:
            function.attributes[SCHEDULE] = Schedule(fft=choose_fft(fft, context.target))
        elif nests := kernel_nests(trial := function.clone()):
            function.attributes[SCHEDULE] = _choose(Kernel(trial, nests), context)
