"""The pass `stablehlo-to-linalg`."""

from __future__ import annotations

from stepwell.errors import CompileError
from stepwell.ir import Builder, Context, Operation, apply_rewrites, register_pass
from stepwell.passes.general.fold_regions import drop_unused_operands
from stepwell.passes.stablehlo import canonicalize
from stepwell.passes.stablehlo.collectives import stablehlo_collectives
from stepwell.passes.stablehlo.decompose import stablehlo_decompose
from stepwell.passes.stablehlo.flatten import stablehlo_flatten
from stepwell.passes.stablehlo.quantized import stablehlo_dequantize
from stepwell.passes.stablehlo.refine_shapes import stablehlo_refine_shapes
from stepwell.passes.to_linalg import (
    contractions,
    control,
    custom_calls,
    elementwise,
    indexing,
    movement,
    reductions,
    scalars,
    scatter,
    sort,
)
from stepwell.passes.to_linalg.bodies import unfold_tensor_bodies
from stepwell.passes.to_linalg.scalars import signless
from stepwell.passes.to_linalg.scope import Rule, Scope, is_source, signless_attribute
from stepwell.passes.to_linalg.signatures import record_signature, without_frontend

RULES: dict[str, Rule] = {
    name: rule
    for family in (contractions, control, custom_calls, elementwise, indexing, movement, reductions, scatter, sort)
    for name, rule in family.RULES.items()
}
_REPEATABLE = {*scalars.NAMES, *movement.RULES, *contractions.RULES, "stablehlo.reduce"}

_EARLIER = (stablehlo_flatten, stablehlo_refine_shapes, stablehlo_dequantize, stablehlo_collectives)
"""The pipeline has run these already. They run here too, if need be, so that the pass can be used alone."""


@register_pass("stablehlo-to-linalg")
def stablehlo_to_linalg(module: Operation, context: Context) -> None:
    """Turn StableHLO and CHLO into Linalg on signless tensors.

    %r = stablehlo.maximum %x, %y : tensor<4xui8>

    becomes

    %e = tensor.empty() : tensor<4xi8>
    %r = linalg.generic {...} ins(%x, %y : ...) outs(%e : tensor<4xi8>) {
    ^bb0(%a: i8, %b: i8, %out: i8):
      %m = arith.maxui %a, %b : i8
      linalg.yield %m : i8
    } -> tensor<4xi8>
    """
    scope = Scope(RULES, _REPEATABLE)
    if sources := list(filter(is_source, module.walk())):
        for earlier in _EARLIER if any(map(scope.obstacle, sources)) else ():
            earlier(module, context)
        apply_rewrites(module, canonicalize.REWRITES, context)
        stablehlo_decompose(module, context)
    for inner in module.walk("builtin.module", "func.func"):
        inner.attributes = without_frontend(inner.attributes)
        if inner.name == "func.func":
            record_signature(inner)
    for op in module.body:
        if any(map(_must_change, op.walk())):
            scope.convert(Builder.before(op), op)
            op.detach()
    if scope.failures:
        raise _failure(scope.failures)
    if not scope.all_scalar:
        unfold_tensor_bodies(module)
    apply_rewrites(module, [drop_unused_operands], context)


def _must_change(op: Operation) -> bool:
    if is_source(op) or op.name == "stepwell.sizes":
        return True
    if any(signless(result.type) is not result.type for result in op.results):
        return True
    return any(signless_attribute(attribute) is not attribute for attribute in op.attributes.values())


def _failure(reasons: dict[Operation, str]) -> CompileError:
    first = next(iter(reasons))
    if len(reasons) == 1:
        return CompileError(f"'{first.name}' {reasons[first]}", first.location)
    lines = [f"  {op.location or '<unknown>'}: '{op.name}' {reason}" for op, reason in reasons.items()]
    return CompileError("\n".join([f"{len(lines)} ops cannot be compiled:", *lines]), first.location)
