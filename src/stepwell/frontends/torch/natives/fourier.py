"""The three ops that `torch.fft` and `torch.stft` come down to, as `stablehlo.fft` along one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from stepwell.builders.arrays import Array, apply, concatenate
from stepwell.frontends.torch.natives.table import Call, native

aten = torch.ops.aten


def _along(x: Array, axis: int, kind: str, length: int | None = None) -> Array:
    lengths = (x.shape[axis] if length is None else length,)
    return apply("fft", x.swap_axes(axis, -1), fft_type=kind, fft_length=lengths).swap_axes(axis, -1)


def _scaled(x: Array, lengths: Sequence[int], normalization: int, is_inverse: bool) -> Array:
    """`normalization` 0, 1 and 2 divide by 1, √n and n. StableHLO's inverse has already divided by n."""
    exponent = is_inverse - normalization / 2
    if not exponent:
        return x
    factor = math.prod(lengths) ** exponent
    return apply("complex", x.real * factor, x.imag * factor) if x.element.is_complex else x * factor


@native(aten._fft_c2c.default)
def _complex_to_complex(call: Call, x: Array, axes: Sequence[int], normalization: int, is_forward: bool) -> Array:
    for axis in axes:
        x = _along(x, axis, "FFT" if is_forward else "IFFT")
    return _scaled(x, [x.shape[axis] for axis in axes], normalization, not is_forward)


@native(aten._fft_r2c.default)
def _real_to_complex(call: Call, x: Array, axes: Sequence[int], normalization: int, is_onesided: bool) -> Array:
    *others, last = axes
    y = _along(x, last, "RFFT")
    if not is_onesided and x.shape[last] > 2:
        y = concatenate([y, y.along(last, slice(1, (x.shape[last] + 1) // 2)).flip(last).conjugate()], last)
    for axis in others:
        y = _along(y, axis, "FFT")
    return _scaled(y, [x.shape[axis] for axis in axes], normalization, False)


@native(aten._fft_c2r.default)
def _complex_to_real(call: Call, x: Array, axes: Sequence[int], normalization: int, length: int) -> Array:
    *others, last = axes
    for axis in others:
        x = _along(x, axis, "IFFT")
    y = _along(x.along(last, slice(length // 2 + 1)), last, "IRFFT", length)
    return _scaled(y, [y.shape[axis] for axis in axes], normalization, True)
