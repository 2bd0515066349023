"""Keeps sums of narrow floats, and what is computed inside them, in f32."""

from __future__ import annotations

from stepwell.dialects import linalg, tensor
from stepwell.dialects.func import functions
from stepwell.ir import (
    AffineMap,
    Builder,
    Context,
    MemRefType,
    Operation,
    Outcome,
    Value,
    apply_rewrites,
    register_pass,
    rewrite,
)
from stepwell.ir.types import bf16, f16, f32
from stepwell.nests.nest import scalar_of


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


def _narrow_sums(op: Operation) -> list[int]:
    """The outputs of a float narrower than f32 that the body only adds a term to."""
    yielded, maps, found = op.body.terminator.operands, linalg.indexing_maps(op), []
    for position, value in enumerate(yielded, len(op.operands) - len(yielded)):
        total, accumulator = value.made_by("arith.addf"), linalg.body_arguments(op)[position]
        if total is None or accumulator is None or value.type.width >= 32 or maps[position].positions is None:
            continue
        is_alone = list(accumulator.uses) == [total] and total.operands.count(accumulator) == 1
        if is_alone and len(value.uses) == yielded.count(value) == 1 and op.operands[position].type.is_static:
            found.append(position)
    return found


def _widen_accumulators(op: Operation, positions: list[int]) -> Operation:
    """Sum into new f32 arrays. Afterwards, add each to what its output held, and round once."""
    b, first, operands = Builder.before(op), len(linalg.inputs(op)), list(op.operands)
    for position in positions:
        shape = operands[position].shape
        empty = tensor.empty(b, shape, f32) if op.results else b.value("memref.alloc", [[], []], MemRefType(shape, f32))
        operands[position] = next(iter(linalg.fill(b, b.constant(-0.0, f32), empty).results), empty)

    def body(inner: Builder, *arguments: Value) -> list[Value]:
        mapping = dict(zip(op.body.arguments, arguments, strict=False))
        totals = {op.body.terminator.operands[position - first].owner: position for position in positions}
        for each in op.body.ops[:-1]:
            if each in totals:
                term = each.operands[each.operands[0] is op.body.arguments[totals[each]]]
                wide = inner.value("arith.extf", [mapping.get(term, term)], f32)
                mapping[each.result] = inner.value("arith.addf", [arguments[totals[each]], wide])
            else:
                inner.clone(each, mapping)
        return [mapping.get(value, value) for value in op.body.terminator.operands]

    def rounded(inner: Builder, total: Value, *held: Value) -> list[Value]:
        total = inner.value("arith.addf", [inner.value("arith.extf", [held[0]], f32), total])
        return [inner.value("arith.truncf", [total], held[0].type)]

    wide = linalg.generic(
        b, operands[:first], operands[first:], linalg.indexing_maps(op), linalg.iterator_types(op), body
    )
    results = list(wide.results)
    for position in positions:
        output, rank = op.operands[position], op.operands[position].type.rank
        inputs, maps = [operands[position]], [AffineMap.identity(rank)] * 2
        if results:
            start = scalar_of(output)
            inputs = [results[position - first], start or output]
            maps.insert(1, AffineMap(rank, ()) if start else maps[0])
            output = tensor.empty(b, output.shape, output.type.element)
        finish = linalg.generic(b, inputs, [output], maps, ["parallel"] * rank, rounded)
        results[position - first : position - first + 1] = finish.results
    op.replace(results)
    return wide


def _only_sums(op: Operation) -> bool:
    """Fusion may compute a value twice. Where it is compared or chosen, as in `x == max(x)`, both must round alike."""
    return not op.walk("arith.cmpf") and all(x.made_by("arith.addf") for x in op.body.terminator.operands)


@register_pass("linalg-widen-products")
def linalg_widen_products(module: Operation, context: Context) -> None:
    """Accumulate sums of narrow floats in f32, and compute their fused operands in f32 too.

    acc: f16 += (q - zero) * scale * x    ->    acc: f32 += (ext q - ext zero) * ext scale * ext x;  truncf acc
    """
    for function in functions(module):
        for op in function.walk():
            if not linalg.is_structured(op) or "reduction" not in linalg.iterator_types(op):
                continue
            if positions := _narrow_sums(op):
                op = _widen_accumulators(op, positions)
            if (
                any(argument.type in (f16, bf16) for argument in op.body.arguments)
                and len(op.operands) > 2
                and _only_sums(op)
            ):
                apply_rewrites(op, [skip_rounding], context)
