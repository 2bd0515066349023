"""The pass `stablehlo-decompose`."""

from __future__ import annotations

from stepwell.ir import Builder, Context, Operation, apply_rewrites, register_pass
from stepwell.passes.general.inline import inline
from stepwell.passes.stablehlo.accuracy import BOUNDS, meet_accuracy
from stepwell.passes.stablehlo.decompositions import (
    batch_norm,
    bits,
    extremes,
    fft,
    linear_algebra,
    phases,
    random,
    shorthands,
)

_FAMILIES = batch_norm, bits, extremes, fft, linear_algebra, phases, random, shorthands
REWRITES = [rule for family in _FAMILIES for rule in family.REWRITES]


@register_pass("stablehlo-decompose")
def stablehlo_decompose(module: Operation, context: Context) -> None:
    """Write the ops that need no lowering of their own in terms of those that have one.

    %r = chlo.broadcast_add %x, %y : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>

    becomes

    %b = stablehlo.broadcast_in_dim %y, dims = [1] : (tensor<3xf32>) -> tensor<2x3xf32>
    %r = stablehlo.add %x, %b : tensor<2x3xf32>
    """
    for op in module.walk(*BOUNDS):
        meet_accuracy(op)
    ops = module.walk("stablehlo.composite", *(name for rule in REWRITES for name in rule.names))
    composites = [op for op in ops if op.name == "stablehlo.composite"]
    for op in composites:
        types = [result.type for result in op.results]
        op.replace(Builder.before(op).op("func.call", op.operands, types, callee=op["decomposition"]).results)
    if composites:
        inline(module, context)
    if ops:
        apply_rewrites(module, REWRITES, context)
