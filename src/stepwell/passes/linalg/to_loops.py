"""The plain lowering of a structured op on memrefs: one scalar iteration at a time."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import affine, linalg, scf, views
from stepwell.dialects.arith import as_value
from stepwell.ir import Builder, Context, MemRefType, Operation, Value, register_pass


def _iteration(b: Builder, op: Operation, counters: Sequence[int | Value]) -> None:
    places = [
        [as_value(b, affine.apply(b, result, counters)) for result in map_.results] for map_ in linalg.indexing_maps(op)
    ]
    for operand, argument, place in zip(op.operands, linalg.body_arguments(op), places, strict=True):
        if argument is not None and argument.uses:
            is_buffer = isinstance(operand.type, MemRefType)
            argument.replace_uses(b.value("memref.load", [operand, place]) if is_buffer else operand)
    for index in linalg.index_ops(op):
        index.replace([as_value(b, counters[index["dim"]])])
    *ops, end = op.body.ops
    for inner in ops:
        b.insert(inner.detach())
    first = len(linalg.inputs(op))
    for value, output, place in zip(end.operands, op.operands[first:], places[first:], strict=True):
        b.op("memref.store", [value, output, place])


def _loops(b: Builder, op: Operation, sizes: Sequence[int | Value]) -> None:
    """A loop of one iteration is left out."""

    def body(inner: Builder, counters: list[Value]) -> None:
        _iteration(inner, op, views.merge_mixed([0 if size == 1 else None for size in sizes], counters))

    scf.nest(b, [(0, size, 1) for size in sizes if size != 1], (), body)


@register_pass("linalg-to-loops")
def linalg_to_loops(module: Operation, context: Context) -> None:
    """Write each structured op on memrefs as `scf.for` loops around its body.

    linalg.copy ins(%x) outs(%y)    ->    scf.for %i { memref.store (memref.load %x[%i]), %y[%i] }
    """
    for op in module.walk():
        if op.regions and not op.results and linalg.is_structured(op):
            b = Builder.before(op)
            if 0 not in (sizes := linalg.loop_bounds(b, op)):
                _loops(b, op, sizes)
            op.erase()
