"""Makes a contraction read an operand from a new array: one in panels, or one that is already widened."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.codegen.cpu.sweeps.kernel import Kernel
from stepwell.dialects.schedule import Panels, Widening
from stepwell.ir import MemRefType, Operation, Value
from stepwell.ir.types import row_major
from stepwell.nests.access import Access, Jump
from stepwell.nests.nest import Nest, is_array
from stepwell.nests.reductions import reduction_order
from stepwell.sizes import ceil_div, greatest, likely


@dataclass(frozen=True)
class Packed:
    """`array` is to hold what `walk` reads, with its last loop cut into panels, which are axis `position`."""

    array: Value
    walk: Access
    sizes: tuple[int, ...]
    position: int
    width: int


@dataclass(frozen=True)
class Widened:
    """`array` is to hold the `cast` of each element of `source`."""

    array: Value
    source: Value
    cast: Operation


def array_inputs(nest: Nest) -> list[Value]:
    """The body's values for the op's `ins`, as a schedule numbers them."""
    return [value for value, access in nest.inputs.items() if access.source and is_array(access.source)]


def widening_cast(nest: Nest, value: Value) -> Operation | None:
    """The op that widens an input, if that is its only use."""
    cast = next(iter(value.uses)) if len(value.uses) == 1 else None
    return cast if cast is not None and cast.name.startswith("arith.ext") and cast in nest.ops else None


def in_step(nest: Nest, values: Sequence[Value]) -> list[list[Value]]:
    """The inputs in groups that each walk one array in step, at evenly spaced offsets."""
    walks: dict[Access, list[Value]] = {}
    for value in sorted(values, key=lambda value: likely(nest.inputs[value].offset)):
        walks.setdefault(nest.inputs[value]._replace(offset=0), []).append(value)
    groups = []
    for group in walks.values():
        gaps = {nest.inputs[b].offset - nest.inputs[a].offset for a, b in itertools.pairwise(group)}
        groups += [group] if len(gaps) <= 1 else [[value] for value in group]
    return groups


def _chosen(kernel: Kernel, sweep: int, numbers: Sequence[int]) -> tuple[Nest, list[Value]]:
    kernel.require(sweep < len(kernel.sweeps), f"it has no sweep {sweep}")
    nest = kernel.sweeps[sweep].main
    inputs = array_inputs(nest)
    kernel.require(numbers and max(numbers) < len(inputs), f"sweep {sweep} has {len(inputs)} inputs")
    return nest, [inputs[number] for number in numbers]


def widen(kernel: Kernel, widening: Widening) -> Widened:
    nest, (value,) = _chosen(kernel, widening.sweep, [widening.input])
    cast, access = widening_cast(nest, value), nest.inputs[value]
    kernel.require(cast and access.source in kernel.packable(), "only an argument that is widened can be in 'widen'")
    assert cast is not None and access.source is not None
    array = Value(MemRefType([access.source.type.size], cast.result.type))
    nest.inputs = dict((cast.result, access.on(array)) if x is value else (x, a) for x, a in nest.inputs.items())
    nest.ops = [op for op in nest.ops if op is not cast]
    return Widened(array, access.source, cast)


def pack(kernel: Kernel, panels: Panels) -> Packed:
    """The layout is [other parallel loops, panel, reduction loops, input, position in the panel]."""
    (nest, values), loop, width = _chosen(kernel, panels.sweep, panels.inputs), panels.loop, panels.width
    access, written = nest.inputs[values[0]], {x.source for sweep in kernel.sweeps for x in sweep.writes}
    kernel.require(in_step(nest, values) == [values], "inputs that are packed together must walk one array in step")
    kernel.require(access.source not in written and not access.jumps, "only a plain, read-only array can be packed")
    is_followed = loop < len(nest.sizes) and access.strides[loop] and width <= greatest(nest.sizes[loop])
    kernel.require(is_followed, "panels must lie along a loop that the input follows, and be no wider")
    width = width or nest.sizes[loop]
    outer = [other for other in nest.parallel if other != loop and access.strides[other]]
    inner = [other for other in reduction_order(nest, loop) if other != loop and access.strides[other]]
    loops, spacing = [*outer, *inner, loop], nest.inputs[values[-1]].offset - access.offset
    walk, sizes = access.over(loops), [nest.sizes[each] for each in loops]
    if len(values) > 1:
        walk = walk._replace(strides=(*walk.strides[:-1], spacing // (len(values) - 1), walk.strides[-1]))
        sizes.insert(-1, len(values))
    shape = [
        *sizes[: len(outer)],
        1 if width == sizes[-1] else ceil_div(sizes[-1], width),
        *sizes[len(outer) : -1],
        width,
    ]
    array, strides = Value(MemRefType(shape, values[0].type)), list(row_major(shape))
    between = strides.pop(len(outer))
    steps = dict(zip(loops[:-1], strides, strict=False)) | {loop: 1}
    jumps = (Jump(loop, width, between - width),) if width != nest.sizes[loop] else ()
    for number, value in enumerate(values):
        nest.inputs[value] = Access(
            array, number * width, tuple(steps.get(x, 0) for x in range(len(nest.sizes))), jumps
        )
    return Packed(array, walk, tuple(sizes), len(outer), width)
