"""The pass `scf-parallel-to-for`."""

from __future__ import annotations

from stepwell.dialects import scf
from stepwell.dialects.scf_parallel import BOUNDS
from stepwell.ir import Block, Builder, Context, Operation, Value, register_pass


def _copy(b: Builder, block: Block, arguments: list[Value], mapping: dict[Value, Value]) -> list[Value]:
    """The block's ops on these arguments, and what it ends with."""
    mapping.update(zip(block.arguments, arguments, strict=True))
    for op in block.ops[:-1]:
        b.clone(op, mapping)
    return [mapping.get(value, value) for value in block.terminator.operands]


def _as_nest(op: Operation) -> list[Value]:
    def fill(b: Builder, counters: list[Value], *totals: Value) -> list[Value]:
        mapping: dict[Value, Value] = {}
        steps = zip(op.body.terminator.regions, totals, _copy(b, op.body, counters, mapping), strict=True)
        return [_copy(b, region.entry, [total, term], mapping)[0] for region, total, term in steps]

    return scf.nest(Builder.before(op), list(zip(*map(op.group, BOUNDS), strict=True)), op.group("initVals"), fill)


@register_pass("scf-parallel-to-for")
def scf_parallel_to_for(module: Operation, context: Context) -> None:
    """Run the iterations of each `scf.parallel` in order.

    scf.parallel (%i) ... init (%z) { scf.reduce(%x) { addf } }  ->  scf.for %i ... iter_args(%t = %z) { addf %t, %x }
    """
    for op in reversed(module.walk("scf.parallel")):
        op.replace(_as_nest(op))
