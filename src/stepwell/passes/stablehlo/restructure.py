"""Rewrites that trade a larger program for less work: short loops are unrolled, and transposed convolutions split."""

from __future__ import annotations

import numpy as np

from stepwell.dialects import stablehlo
from stepwell.dialects.stablehlo import window
from stepwell.dialects.stablehlo.constraints import resized
from stepwell.ir import (
    Builder,
    Context,
    Declined,
    Dense,
    Operation,
    Outcome,
    Value,
    apply_rewrites,
    constant_of,
    register_pass,
    rewrite,
    splat_of,
)
from stepwell.ir.types import integer_range
from stepwell.passes.stablehlo import canonicalize
from stepwell.passes.stablehlo.decompositions.array import Array, stack

_MOST_TRIPS = 8
_MOST_UNROLLED_OPS = 1200
_MOVES = ("stablehlo.slice", "stablehlo.transpose", "stablehlo.reverse", "stablehlo.reshape")
_FUSIBLE = (*_MOVES, "stablehlo.broadcast_in_dim", "stablehlo.dynamic_slice", "stablehlo.concatenate")


def _trips(op: Operation) -> int | None:
    """For `i = first; while i < limit: i += step`, with all three known."""
    condition, body = op.body, op.regions[1].entry
    compare = condition.terminator.operands[0].made_by("stablehlo.compare")
    if compare is None or compare["comparison_direction"] != "LT" or compare.operands[0].block is not condition:
        return None
    counter = compare.operands[0]
    increment = body.terminator.operands[counter.position].made_by("stablehlo.add")
    if (
        increment is None
        or increment.operands[0] is not body.arguments[counter.position]
        or not counter.type.is_integer
    ):
        return None
    first, limit, step = map(splat_of, (op.operands[counter.position], compare.operands[1], increment.operands[1]))
    if first is None or limit is None or step is None or not 0 < step <= integer_range(counter.type)[1] - max(limit, 0):
        return None
    return max(0, -((int(first) - int(limit)) // int(step)))


@rewrite("stablehlo.while")
def unroll_short_loop(op: Operation, b: Builder) -> Outcome:
    """A few elementwise steps fuse into one kernel, rather than each passing over memory. Random bits are made so."""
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


def _is_finite(kernel: Value) -> bool:
    while (move := kernel.made_by(*_MOVES)) is not None:
        kernel = move.operands[0]
    return kernel.type.is_integer or (
        isinstance(dense := constant_of(kernel), Dense) and bool(np.isfinite(dense.data).all())
    )


@rewrite("stablehlo.convolution")
def split_transposed_convolution(op: Operation, b: Builder) -> Outcome:
    """Every d-th output of a convolution over an input dilated by d meets every d-th tap, and zeros for the rest."""
    (x, kernel), shape, numbers, w = op.operands, op.result.shape, op["dimension_numbers"], window(op)
    number = next((number for number, dilation in enumerate(w.base_dilations) if dilation > 1), None)
    if number is None or not all(value.type.is_static and value.type.size for value in (x, kernel, op.result)):
        return None
    dilation, taps, low = w.base_dilations[number], w.dimensions[number], w.padding[number][0]
    if w.strides[number] > 1 or w.window_dilations[number] > 1 or w.reversal[number] or not dilation <= min(taps, 4):
        return Declined("its window does not cover each phase once")
    if not _is_finite(kernel):
        return Declined("the kernel may hold an infinity, which the zeros between the inputs would turn into NaN")
    axis, length = numbers.output_spatial_dimensions[number], x.shape[numbers.input_spatial_dimensions[number]]
    count, phases = -(-shape[axis] // dilation), []
    for phase in range(dilation):
        first = (low - phase) % dilation
        before = (low - phase - first) // dilation
        padding = (before, count + len(range(first, taps, dilation)) - 1 - length - before)
        attributes = op.attributes | {
            "padding": (*w.padding[:number], padding, *w.padding[number + 1 :]),
            "lhs_dilation": (*w.base_dilations[:number], 1, *w.base_dilations[number + 1 :]),
        }
        part = Array(b, kernel).along(numbers.kernel_spatial_dimensions[number], slice(first, taps, dilation))
        phases.append(Array(b, b.value(op.name, [x, part.value], resized(op.result.type, axis, count), **attributes)))
    return stack(phases, axis + 1).reshape(*shape[:axis], -1, *shape[axis + 1 :]).along(axis, slice(shape[axis])).value


@register_pass("stablehlo-restructure")
def stablehlo_restructure(module: Operation, context: Context) -> None:
    """Unroll loops of a few elementwise steps, and split transposed convolutions into one for each phase.

    while (i < 2) { x = f(x) }              ->    f(f(x))
    convolution(x, w), lhs_dilate = [2]     ->    interleave(convolution(x, w[0::2]), convolution(x, w[1::2]))
    """
    is_short = any((_trips(op) or 0) in range(1, _MOST_TRIPS + 1) for op in module.walk("stablehlo.while"))
    if is_short or any(max(window(op).base_dilations, default=1) > 1 for op in module.walk("stablehlo.convolution")):
        apply_rewrites(module, [unroll_short_loop, split_transposed_convolution, *canonicalize.REWRITES], context)
