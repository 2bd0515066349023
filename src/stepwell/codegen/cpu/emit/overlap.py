"""Lets one pass over a row do two things: a sweep and the next reduction, or arithmetic and the next rows' fetch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from stepwell.codegen.cpu.choose.costs import is_vectorizable
from stepwell.codegen.cpu.choose.sweeps import has_function
from stepwell.ir import Operation, Value
from stepwell.ir.types import index
from stepwell.nests.nest import Nest
from stepwell.nests.reductions import combiner
from stepwell.nests.sweep import Sweep
from stepwell.target import Target


def _joined(first: Sweep, second: Sweep, flat: Callable[[Value], Value]) -> Sweep | None:
    """The reduction, with the first sweep's body and a store of its result at the head of its own."""
    producer, reduction = first.main, second.main
    if len(first.writes) != 1 or producer.reductions or has_function(first) or reduction.is_contraction:
        return None
    ((written,), (output,)) = first.writes, producer.outputs
    reads = [value for value, access in reduction.inputs.items() if access.source is written.source]
    if len(reads) != 1 or written.source is None or sum(x.source is written.source for x in second.accesses) != 1:
        return None
    if not all(combiner(reduction, each) for each in reduction.outputs) or not is_vectorizable(producer):
        return None
    access = reduction.inputs[reads[0]]
    loops = {reader: own for own, reader in first.matching_loops(access, second.sizes).items()}
    if not len(loops) == len(first.sizes) == len(second.sizes) or 1 not in (
        access.strides[x] for x in reduction.reductions
    ):
        return None
    sources = {x.source for x in producer.reads}
    if any(x.source in sources for x in (written, *second.writes)) or any(
        x.type.is_complex for x in (*producer.inputs, output.value)
    ):
        return None
    order, position = [loops[loop] for loop in range(len(loops))], Value(index)
    inputs = {value: each.over(order) for value, each in producer.inputs.items()} | {position: access.on(None)}
    inputs |= {value: each for value, each in reduction.inputs.items() if value is not reads[0]}
    store = Operation("memref.store", [output.value, flat(written.source), position], location=producer.op.location)
    mapping = {reads[0]: output.value}
    ops = [*producer.ops, store, *(op.clone(mapping) for op in reduction.ops)]
    outputs = [replace(each, value=mapping[each.value]) for each in reduction.outputs]
    return Sweep([Nest(reduction.op, reduction.sizes, inputs, ops, outputs), *second.nests[1:]])


def overlapped(sweeps: Sequence[Sweep], flat: Callable[[Value], Value]) -> list[Sweep]:
    """A sweep with a transcendental function stays apart, as it runs faster on wider vectors than a reduction has."""
    result: list[Sweep] = []
    for sweep in sweeps:
        if result and sweep.main.reductions and (joined := _joined(result[-1], sweep, flat)) is not None:
            result[-1] = joined
        else:
            result.append(sweep)
    return result


def with_next_rows(sweeps: Sequence[Sweep], first_row: Value, count: int, target: Target) -> list[Sweep]:
    """A sweep with a transcendental function leaves the memory idle, so it fetches what the first will read next."""
    first = sweeps[0]
    ahead = tuple(
        access.moved(count * stride)
        for access in first.reads
        for value, stride in access.base
        if value is first_row and access.source and access.source.type.nbytes > target.l2_bytes
        if access.footprint(first.sizes) == first.main.points and not (access.jumps or access.source.type.is_complex)
    )
    busy = next((x for x in sweeps[1:] if has_function(x) and not x.main.reductions and x.sizes == first.sizes), None)
    return [replace(sweep, ahead=ahead) if sweep is busy else sweep for sweep in sweeps]
