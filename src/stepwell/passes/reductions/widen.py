"""Keeps sums of narrow floats, and what is computed inside them, in f32."""

from __future__ import annotations

from stepwell.dialects import arith, linalg, tensor
from stepwell.dialects.func import functions
from stepwell.ir import Builder, Context, Operation, Outcome, Value, apply_rewrites, register_pass, rewrite
from stepwell.ir.types import bf16, f16, f32
from stepwell.nests.dataflow import summed_term
from stepwell.nests.draft import Draft
from stepwell.nests.nest import is_array, read
from stepwell.nests.write import write


@rewrite("arith.extf")
def skip_rounding(op: Operation, b: Builder) -> Outcome:
    """extf(a * b) -> extf(a) * extf(b). An explicit conversion still rounds, unless it is exact."""
    producer = op.operands[0].owner
    if producer is None or producer.parent is not op.parent or op.result.type is not f32:
        return None
    if producer.name in ("arith.addf", "arith.subf", "arith.mulf") and producer.result.type in (f16, bf16):
        return b.value(producer.name, [b.value("arith.extf", [x], f32) for x in producer.operands])
    if producer.name in ("arith.sitofp", "arith.uitofp") and producer.result.type in (f16, bf16):
        integer = producer.operands[0]
        narrow = integer.made_by("arith.extui", *(["arith.extsi"] if producer.name == "arith.sitofp" else []))
        if (narrow.operands[0] if narrow else integer).type.width <= 8:
            return b.value(producer.name, [integer], f32)
    return None


def _widen_accumulator(op: Operation) -> Operation:
    nest = read(op)
    if nest is None or not nest.is_contraction or nest.has_jumps or (term := summed_term(nest)) is None:
        return op
    (output,), b, order = nest.outputs, Builder.before(op), nest.stored_order
    assert output.start is not None
    draft = Draft(op, nest.sizes)
    extended = draft.b.value("arith.extf", [draft.borrow(nest, term)], f32)
    wide = draft.nest(extended, order, "arith.addf", b.constant(-0.0, f32))
    if wide.sizes != nest.sizes:
        return op
    summed, draft = write(b, wide), Draft(op, nest.sizes)
    start = draft.read(output.access.on(output.start)) if is_array(output.start) else output.start
    terms = [arith.convert(draft.b, start, f32, False), draft.read(output.access.on(summed.result))]
    rounded = draft.finish(draft.b.value("arith.truncf", [draft.b.value("arith.addf", terms)], term.type), order).source
    assert isinstance(rounded, Value)
    op.replace([tensor.reshape(b, rounded, op.result.shape)])
    return summed


def _only_sums(op: Operation) -> bool:
    """Fusion may compute a value twice. Where it is compared or chosen, as in `x == max(x)`, both must round alike."""
    return not op.walk("arith.cmpf") and all(x.made_by("arith.addf") for x in op.body.terminator.operands)


@register_pass("linalg-widen-products")
def linalg_widen_products(module: Operation, context: Context) -> None:
    """Accumulate f16 and bf16 contractions in f32, and compute their fused operands in f32 too.

    acc: f16 += (q - zero) * scale * x    ->    acc: f32 += (ext q - ext zero) * ext scale * ext x;  truncf acc
    """
    for function in functions(module):
        for op in function.walk():
            if not op.results or not linalg.is_structured(op) or "reduction" not in linalg.iterator_types(op):
                continue
            if any(argument.type in (f16, bf16) for argument in op.body.arguments) and len(op.operands) > 2:
                op = _widen_accumulator(op) if op.results[0].type.element in (f16, bf16) else op
                if _only_sums(op):
                    apply_rewrites(op, [skip_rounding], context)
