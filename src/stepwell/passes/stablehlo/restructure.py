"""The pass `stablehlo-restructure`, which trades a larger program for less work."""

from __future__ import annotations

from stepwell.dialects import stablehlo
from stepwell.dialects.stablehlo import window
from stepwell.ir import Builder, Context, Declined, Operation, Outcome, apply_rewrites, register_pass, rewrite, splat_of
from stepwell.ir.types import integer_range
from stepwell.passes.stablehlo import canonicalize
from stepwell.passes.stablehlo.decompositions import phases
from stepwell.sizes import ceil_div

_MOST_TRIPS = 8
_MOST_UNROLLED_OPS = 1200
_FUSIBLE = (*phases.REARRANGEMENTS, "stablehlo.broadcast_in_dim", "stablehlo.dynamic_slice", "stablehlo.concatenate")


def _trips(op: Operation) -> int | None:
    """For `i = first; while i < limit: i += step`, with all three known."""
    condition, body = op.body, op.regions[1].entry
    compare = condition.terminator.operands[0].made_by("stablehlo.compare")
    if compare is None or compare["comparison_direction"] != "LT" or compare.operands[0].block is not condition:
        return None
    counter = compare.operands[0]
    increment = body.terminator.operands[counter.position].made_by("stablehlo.add")
    if increment is None or increment.operands[0] is not body.arguments[counter.position]:
        return None
    if not counter.type.is_integer:
        return None
    first, limit, step = map(splat_of, (op.operands[counter.position], compare.operands[1], increment.operands[1]))
    if first is None or limit is None or step is None or not 0 < step <= integer_range(counter.type)[1] - max(limit, 0):
        return None
    return max(0, ceil_div(int(limit) - int(first), int(step)))


@rewrite("stablehlo.while")
def unroll_short_loop(op: Operation, b: Builder) -> Outcome:
    """Unrolled, a few elementwise iterations fuse into one kernel. JAX's random number generator is such a loop."""
    trips, body = _trips(op), op.regions[1].entry
    if trips is None or trips > _MOST_TRIPS or not op.is_pure:
        return None
    *ops, _ = body.ops
    if not all(inner.has("constant") or inner.name in stablehlo.ELEMENTWISE or inner.name in _FUSIBLE for inner in ops):
        return Declined("its steps would not fuse")
    if trips * len(ops) > _MOST_UNROLLED_OPS:
        return Declined("its body is too long")
    values = op.operands
    for _ in range(trips):
        values = b.inline(body, values)
    return values


@register_pass("stablehlo-restructure")
def stablehlo_restructure(module: Operation, context: Context) -> None:
    """Unroll loops of a few elementwise steps, and split transposed convolutions into one for each phase.

    while (i < 2) { x = f(x) }              ->    f(f(x))
    convolution(x, w), lhs_dilate = [2]     ->    interleave(convolution(x, w[0::2]), convolution(x, w[1::2]))
    """
    is_short = any((_trips(op) or 0) in range(1, _MOST_TRIPS + 1) for op in module.walk("stablehlo.while"))
    if is_short or any(max(window(op).base_dilations, default=1) > 1 for op in module.walk("stablehlo.convolution")):
        rewrites = [unroll_short_loop, phases.split_transposed_convolution, *canonicalize.REWRITES]
        apply_rewrites(module, rewrites, context)
