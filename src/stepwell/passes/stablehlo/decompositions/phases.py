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

from stepwell.dialects.stablehlo import Window, window
from stepwell.ir import Operation, TensorType
from stepwell.ir.types import i1
from stepwell.passes.stablehlo.decompositions.array import Array, constant, decomposition, stack, where, zeros

_LEAST_PRODUCTS = 1 << 20
"""Below this, more kernels cost more than the zeros do."""
_MOST_PHASES = 16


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
    count, new_stride, new_dilation = -(-outputs // period), period * stride // spacing, tap_step * dilation // spacing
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
    if not 1 < math.prod(frame.base_dilations) <= _MOST_PHASES or products < _LEAST_PRODUCTS or not x.size:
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


REWRITES = [convolve_by_phases]
