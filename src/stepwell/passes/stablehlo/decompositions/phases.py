"""A transposed convolution, without the zeros that its `lhs_dilation` puts between the input's elements.

Along a dilated axis, outputs a fixed period apart meet real elements with the same taps. Each such phase is a plain
convolution with a slice of the kernel, and the phases are interleaved.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepwell.builders.arrays import Array, constant, stack, where, zeros
from stepwell.dialects.stablehlo import Window, window
from stepwell.dialects.stablehlo.constraints import resized
from stepwell.ir import Builder, Declined, Dense, Operation, Outcome, TensorType, Value, constant_of, rewrite
from stepwell.ir.types import i1
from stepwell.passes.stablehlo.decompositions import decomposition
from stepwell.sizes import ceil_div, likely

_LEAST_PRODUCTS = 1 << 20
"""Below this, more kernels cost more than the zeros do."""
_MOST_PHASES = 16
REARRANGEMENTS = ("stablehlo.slice", "stablehlo.transpose", "stablehlo.reverse", "stablehlo.reshape")


class _Phase(NamedTuple):
    """Along one spatial axis."""

    taps: slice
    stride: int
    dilation: int
    padding: tuple[int, int]
    outputs: int


def _phases(frame: Window, i: int, inputs: int, outputs: int) -> list[_Phase]:
    spacing, stride, dilation = frame.base_dilations[i], frame.strides[i], frame.window_dilations[i]
    period, tap_step = spacing // math.gcd(stride, spacing), spacing // math.gcd(dilation, spacing)
    count = ceil_div(outputs, period)
    new_stride, new_dilation = period * stride // spacing, tap_step * dilation // spacing
    phases = []
    for phase in range(period):
        start, size = phase * stride - frame.padding[i][0], frame.dimensions[i]
        tap = next((tap for tap in range(size) if (start + tap * dilation) % spacing == 0), size)
        first = (start + tap * dilation) // spacing
        last = first + (count - 1) * new_stride + (len(range(tap, size, tap_step)) - 1) * new_dilation
        phases.append(_Phase(slice(tap, size, tap_step), new_stride, new_dilation, (-first, last + 1 - inputs), count))
    return phases


def _one_phase(op: Operation, x: Array, kernel: Array, phases: Sequence[_Phase]) -> Array:
    numbers, shape, element = op["dimension_numbers"], list(op.result.shape), op.result.type.element
    key = [slice(None)] * kernel.rank
    for phase, axis, out in zip(
        phases, numbers.kernel_spatial_dimensions, numbers.output_spatial_dimensions, strict=True
    ):
        key[axis], shape[out] = phase.taps, phase.outputs
    used = np.zeros(
        [size if a in numbers.kernel_spatial_dimensions else 1 for a, size in enumerate(kernel.shape)], bool
    )
    used[tuple(key)] = True
    if used.any():
        attributes = op.attributes | {
            "window_strides": tuple(phase.stride for phase in phases),
            "padding": tuple(phase.padding for phase in phases),
            "rhs_dilation": tuple(phase.dilation for phase in phases),
            "lhs_dilation": None,
            "window_reversal": None,
        }
        operands = [x.value, kernel[tuple(key)].value]
        result = Array(x.b, x.b.value(op.name, operands, TensorType(shape, element), **attributes))
    else:
        result = zeros(x.b, shape, element)
    if kernel.element.is_integer:
        return result
    # A tap that meets only zeros adds nothing, unless it is infinite or NaN.
    others = (axis for axis in range(kernel.rank) if axis != numbers.kernel_output_feature_dimension)
    skipped = (where(constant(x.b, ~used, i1), kernel, 0) * 0).sum(*others).astype(element)
    return result + skipped.broadcast(shape, [numbers.output_feature_dimension])


@decomposition("stablehlo.convolution")
def convolve_by_phases(op: Operation, x: Array, kernel: Array) -> Array | None:
    numbers, frame, shape = op["dimension_numbers"], window(op), op.result.shape
    products = op.result.type.size * kernel.size // shape[numbers.output_feature_dimension]
    if not 1 < math.prod(frame.base_dilations) <= _MOST_PHASES or likely(products) < _LEAST_PRODUCTS or not x.size:
        return None
    if any(frame.reversal):
        kernel = kernel.flip(*itertools.compress(numbers.kernel_spatial_dimensions, frame.reversal))
    axes = list(zip(numbers.input_spatial_dimensions, numbers.output_spatial_dimensions, strict=True))
    choices = [_phases(frame, i, x.shape[axis], shape[out]) for i, (axis, out) in enumerate(axes)]
    parts = [_one_phase(op, x, kernel, phases) for phases in itertools.product(*choices)]
    for (_, out), phases in reversed(list(zip(axes, choices, strict=True))):
        groups = [stack(parts[start : start + len(phases)], out + 1) for start in range(0, len(parts), len(phases))]
        parts = [y.reshape(*y.shape[:out], -1, *y.shape[out + 2 :]) for y in groups]
    return parts[0][tuple(slice(size) for size in shape)]


def _is_finite(kernel: Value) -> bool:
    while (move := kernel.made_by(*REARRANGEMENTS)) is not None:
        kernel = move.operands[0]
    return kernel.type.is_integer or (
        isinstance(dense := constant_of(kernel), Dense) and bool(np.isfinite(dense.data).all())
    )


@rewrite("stablehlo.convolution")
def split_transposed_convolution(op: Operation, b: Builder) -> Outcome:
    """One axis at a time, for those that `convolve_by_phases` leaves. `stablehlo-restructure` applies it."""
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
    count, phases = ceil_div(shape[axis], dilation), []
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


REWRITES = [convolve_by_phases]
