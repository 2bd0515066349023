"""Lays a function's temporaries out in one arena, where those that are never live together share memory."""

from __future__ import annotations

import bisect
import functools
import heapq
import itertools

from stepwell import abi
from stepwell.dialects.func import functions, is_public
from stepwell.ir import Builder, Context, MemRefType, Operation, register_pass
from stepwell.ir.types import i8
from stepwell.passes.memory.liveness import FOREVER, Timeline
from stepwell.sizes import is_symbolic, likely, maximum, round_up


def _lifetime(alloc: Operation, timeline: Timeline) -> tuple[int, int] | None:
    """From the first use to the last, through every view.

    None if it escapes through control flow, or if each iteration of a parallel loop needs its own.
    """
    assert alloc.parent is not None
    if any(outer.name == "scf.forall" for outer in alloc.ancestors()):
        return None
    first, last, pending = FOREVER, 0, [alloc.result]
    while pending:
        for user in pending.pop().uses:
            views = [result for result in user.results if isinstance(result.type, MemRefType)]
            if user.has("terminator") or (views and user.regions):
                return None
            pending += views
            if not views:
                start, end = timeline.span(user, alloc.parent)
                first, last = min(first, start), max(last, end)
    return min(first, last), last


def assign_offsets(blocks: list[tuple[int, int, int]]) -> tuple[list[int], int]:
    """For each (first time, last time, size), an offset; and the total. The lowest gap that fits is reused."""
    offsets, total = [0] * len(blocks), 0
    gaps: list[tuple[int, int]] = []
    live: list[tuple[int, int, int]] = []
    for number in sorted(range(len(blocks)), key=lambda n: (blocks[n][0], -blocks[n][2])):
        first, last, size = blocks[number]
        while live and live[0][0] < first:
            _, start, end = heapq.heappop(live)
            at = bisect.bisect(gaps, (start, end))
            if at < len(gaps) and gaps[at][0] == end:
                end = gaps.pop(at)[1]
            if at and gaps[at - 1][1] == start:
                at -= 1
                start = gaps.pop(at)[0]
            gaps.insert(at, (start, end))
        fit = next((at for at, (start, end) in enumerate(gaps) if end - start >= size or end == total), None)
        start, end = (total, total) if fit is None else gaps.pop(fit)
        if fit is not None and start + size < end:
            gaps.insert(fit, (start + size, end))
        offsets[number], total = start, max(total, start + size)
        heapq.heappush(live, (last, start, start + size))
    return offsets, total


def assign_slots(blocks: list[tuple[int, int, int]]) -> tuple[list[int], int]:
    """The same for symbolic sizes.

    Blocks take turns in slots, each as large as its largest block for the call's sizes.
    """
    slots, chosen = list[dict[int, None]](), [0] * len(blocks)
    free: list[int] = []
    live: list[tuple[int, int]] = []
    for number in sorted(range(len(blocks)), key=lambda n: (blocks[n][0], -likely(blocks[n][2]))):
        first, last, size = blocks[number]
        while live and live[0][0] < first:
            free.append(heapq.heappop(live)[1])
        if not free:
            free.append(len(slots))
            slots.append({})
        misfits = [(size not in slots[x], abs(max(map(likely, slots[x]), default=0) - likely(size))) for x in free]
        chosen[number] = free.pop(misfits.index(min(misfits)))
        slots[chosen[number]][size] = None
        heapq.heappush(live, (last, chosen[number]))
    *starts, total = itertools.accumulate((functools.reduce(maximum, slot) for slot in slots), initial=0)
    return [starts[slot] for slot in chosen], total


@register_pass("plan-memory")
def plan_memory(module: Operation, context: Context) -> None:
    """Replace allocations with views of one arena.

    %a = memref.alloc(); ...; %b = memref.alloc()    ->    %a = memref.view %arena[0]; ...; %b = memref.view %arena[0]
    """
    for function in filter(is_public, functions(module)):
        timeline, allocs, blocks = Timeline(function), [], []
        for alloc in function.walk("memref.alloc"):
            type_ = alloc.result.type
            is_dense = isinstance(type_, MemRefType) and type_.is_static and not type_.has_layout
            if is_dense and alloc in timeline.start and (lifetime := _lifetime(alloc, timeline)) is not None:
                allocs.append(alloc)
                blocks.append((*lifetime, round_up(maximum(type_.nbytes, 1), abi.ALIGNMENT)))
        if len(allocs) < 2:
            continue
        offsets, total = (assign_slots if any(is_symbolic(size) for *_, size in blocks) else assign_offsets)(blocks)
        start = Builder(function.body, function.body.first, function.location)
        arena = start.value("memref.alloc", [[], []], MemRefType([total], i8))
        for alloc, offset in zip(allocs, offsets, strict=True):
            for user in [user for user in alloc.result.uses if user.name == "memref.dealloc"]:
                user.erase()
            b = Builder.before(alloc)
            alloc.replace([b.value("memref.view", [arena, b.constant(offset), []], alloc.result.type)])
