"""Runs an elementwise sweep inside the reduction that reads its result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from stepwell.codegen.cpu.sweeps.lanes import is_vectorizable
from stepwell.ir import Operation, Value
from stepwell.ir.types import index
from stepwell.nests.nest import Nest
from stepwell.nests.reductions import is_associative
from stepwell.nests.sweep import Sweep


def overlapped(first: Sweep, second: Sweep, flat: Callable[[Value], Value]) -> Sweep | None:
    """The reduction, with the first sweep's body and a store of its result at the head of its own."""
    producer, reduction = first.main, second.main
    if len(first.writes) != 1 or producer.reductions or not reduction.reductions or reduction.is_contraction:
        return None
    ((written,), (output,)) = first.writes, producer.outputs
    reads = [value for value, access in reduction.inputs.items() if access.source is written.source]
    if len(reads) != 1 or written.source is None or sum(x.source is written.source for x in second.accesses) != 1:
        return None
    if not is_associative(reduction) or not is_vectorizable(producer):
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
    return Sweep([Nest(reduction.op, reduction.sizes, inputs, ops, outputs), *second.nests[1:]], cut=second.cut)
