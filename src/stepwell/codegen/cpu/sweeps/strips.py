"""The sweeps of a kernel for one strip of its rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from stepwell.codegen.cpu.sweeps.kernel import Kernel
from stepwell.codegen.cpu.sweeps.overlap import overlapped
from stepwell.dialects.schedule import Strips
from stepwell.ir import Value
from stepwell.nests.access import Access, dense_access
from stepwell.nests.sweep import Sweep


def shared_sizes(kernel: Kernel, strips: Strips) -> list[int]:
    return [kernel.sweeps[0].sizes[shared[0]] for shared in strips.loops]


def strip_elements(kernel: Kernel, strips: Strips) -> dict[Value, int]:
    """How much of each temporary one strip has."""
    rows = math.prod(shared_sizes(kernel, strips))
    return {x: x.type.size // rows * strips.height for x in kernel.passed}


def _restricted(kernel: Kernel, strips: Strips, indices: Sequence[Value], buffers: dict[Value, Access]) -> list[Sweep]:
    sweeps, layouts = [], dict[Value | None, tuple[Sweep, Access]]()
    for number, sweep in enumerate(kernel.sweeps):
        loops = [shared[number] for shared in strips.loops]
        sizes = [1 if loop in loops else size for loop, size in enumerate(sweep.sizes)]
        sizes[loops[-1]] = strips.height
        for written in sweep.writes:
            if written.source is not None and written.source in buffers:
                order = sorted(sweep.main.parallel, key=written.likely().strides.__getitem__, reverse=True)
                buffer = buffers[written.source]
                layouts[written.source] = sweep, buffer._replace(strides=dense_access(None, sizes, order).strides)

        def restrict(access: Access, sweep: Sweep = sweep, loops: list[int] = loops) -> Access:
            if access.source in layouts:
                writer, layout = layouts[access.source]
                return layout.at(writer.indices(access, sweep.sizes) or (), len(sweep.sizes))
            moved = [(index, access.strides[loop]) for index, loop in zip(indices, loops, strict=True)]
            return access._replace(base=access.base + tuple(term for term in moved if term[1]))

        cut = loops[-1] if sweep.sizes[loops[-1]] % strips.height else None
        strip = replace(sweep.remapped(sizes, restrict), cut=cut)
        sweeps.append(strip.over([loop for loop, size in enumerate(sizes) if size != 1]))
    return sweeps


def streamed(sweep: Sweep, first_row: Value) -> list[tuple[Access, int]]:
    """The arrays that a strip reads once each, and the distance from one of their rows to the next."""
    return [
        (access, stride)
        for access in sweep.reads
        for value, stride in access.base
        if value is first_row and access.source and not access.source.type.is_complex
        if access.footprint(sweep.sizes) == sweep.main.work and not access.jumps
    ]


def strip_sweeps(kernel: Kernel, strips: Strips, indices: Sequence[Value], buffers: dict[Value, Access]) -> list[Sweep]:
    """The sweeps for the strip that starts at these indices of the shared loops. `buffers` hold the temporaries."""
    sweeps: list[Sweep] = []
    for number, sweep in enumerate(_restricted(kernel, strips, indices, buffers)):
        joined = overlapped(sweeps.pop(), sweep, kernel.flat) if sweeps and number - 1 in strips.overlap else sweep
        kernel.require(joined, f"sweep {number - 1} cannot run inside the next")
        sweeps.append(joined or sweep)
    for number in strips.prefetch:
        is_alike = number < len(sweeps) and sweeps[number].sizes == sweeps[0].sizes
        kernel.require(is_alike, "a sweep that prefetches the next strip must have the loops of the first")
        ahead = tuple(access.moved(strips.height * stride) for access, stride in streamed(sweeps[0], indices[-1]))
        sweeps[number] = replace(sweeps[number], ahead=ahead)
    return sweeps
