"""Writes named Linalg ops as `linalg.generic`."""

from __future__ import annotations

from stepwell.dialects import linalg
from stepwell.ir import Builder, Context, Declined, Operation, Outcome, apply_rewrites, register_pass, rewrite
from stepwell.ir.definition import SEGMENTS

_MEMOIZED = "linalg.memoized_indexing_maps"


def foreign_attributes(op: Operation) -> dict[str, object]:
    """The attributes that are not the op's own, which another spelling of it should keep."""
    own = {*op.definition.attributes, SEGMENTS, _MEMOIZED}
    return {name: value for name, value in op.attributes.items() if name not in own}


@rewrite(*linalg.STRUCTURES)
def generalize(op: Operation, b: Builder) -> Outcome:
    if op.name not in linalg.STRUCTURES:
        return Declined("it is not a named Linalg op")
    count = len(op.body.arguments)
    generic = linalg.generic(
        b,
        linalg.inputs(op),
        linalg.outputs(op),
        linalg.indexing_maps(op),
        linalg.iterator_types(op),
        lambda inner, *arguments: inner.inline(op.body, arguments[:count]),
    )
    generic.attributes |= foreign_attributes(op)
    return generic


@register_pass("linalg-generalize")
def linalg_generalize(module: Operation, context: Context) -> None:
    """Spell out the maps and the body of each named op.

    linalg.matmul    ->    linalg.generic {(m, k), (k, n), (m, n)} { out + a * b }
    """
    apply_rewrites(module, [generalize], context)
