"""Pooling and resizing in terms of ATen's gathers, where torch-mlir or PyTorch's own decomposition differs from eager.

A function that returns NotImplemented leaves the op as it is.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp.decompositions import upsample_compute_output_size
from torch.fx.experimental.proxy_tensor import decompose

aten = torch.ops.aten

_MAX_POOLS = {2: aten.max_pool2d_with_indices.default, 3: aten.max_pool3d_with_indices.default}
_LINEAR_MODES = {"linear": 1, "bilinear": 2, "trilinear": 3}

_Taps = tuple[torch.Tensor, torch.Tensor]
"""Along one axis, for each window and each of its taps: the place that it reads, and whether that counts."""


def _for_each_axis(rank: int, *options: int | Sequence[int]) -> list[list[int]]:
    lists = [[option] if isinstance(option, int) else list(option) for option in options]
    return [each * (rank // len(each)) for each in lists]


def _largest(x: torch.Tensor, axes: Sequence[_Taps], best: torch.Tensor | None = None) -> tuple[torch.Tensor, ...]:
    """Each window's maximum, and the place of its last NaN or else of its first maximum."""
    rank, places, masks = len(axes), [], []
    flat: Any = 0
    for axis, ((place, counts), size) in enumerate(zip(axes, x.shape[-rank:], strict=True)):
        spread = tuple(slice(None) if each % rank == axis else None for each in range(2 * rank))
        places.append(place.where(counts, 0)[spread])
        masks.append(counts[spread])
        flat = flat * size + places[-1]
    windows, taps = aten._unsafe_index(x, [None] * (x.dim() - rank) + places), list(range(-rank, 0))
    counts = functools.reduce(operator.and_, masks)
    if best is None:
        best = windows.where(counts, -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min).amax(taps)
    is_nan = windows.isnan()
    is_best = counts & (is_nan | (windows == best[(..., *[None] * rank)]))
    first = torch.where(is_nan, -1 - flat, flat).where(is_best, torch.iinfo(torch.int64).max).amin(taps)
    return best, first.where(first >= 0, -1 - first)


def _max_pool(
    rank: int,
    x: torch.Tensor,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
) -> tuple[torch.Tensor, ...]:
    """torch-mlir is right only for the maxima of a batch of floats. It crashes on integers, and misplaces a NaN."""
    options = _for_each_axis(rank, kernel, stride or kernel, padding, dilation)
    if x.dim() == rank + 1:
        return tuple(each[0] for each in _MAX_POOLS[rank](x[None], *options, ceil_mode))
    with decompose({}):
        best = _MAX_POOLS[rank](x, *options, ceil_mode)[0]
    axes = []
    for size, count, taps, step, before, gap in zip(x.shape[2:], best.shape[2:], *options, strict=True):
        place = torch.arange(count)[:, None] * step + torch.arange(taps) * gap - before
        axes.append((place, (place >= 0) & (place < size)))
    return _largest(x, axes, best if x.is_floating_point() else None)


def _adaptive_max_pool(x: torch.Tensor, counts: Sequence[int]) -> tuple[torch.Tensor, ...]:
    pairs = list(zip(x.shape[-len(counts) :], counts, strict=True))
    if all(isinstance(size, int) and size % count == 0 for size, count in pairs):
        return _max_pool(len(counts), x, [size // count for size, count in pairs])
    axes = []
    for size, count in pairs:
        window = torch.arange(count)[:, None]
        place = window * size // count + torch.arange(size // count + 2)
        axes.append((place, place * count < (window + 1) * size))
    return _largest(x, axes)


def _max_pool_backward(rank: int, gradient: torch.Tensor, x: torch.Tensor, *more: Any) -> torch.Tensor:
    """The last argument has the places of the maxima."""
    wide = gradient.to(torch.promote_types(x.dtype, torch.float32)).flatten(-rank)
    zeros = torch.zeros_like(x, dtype=wide.dtype).flatten(-rank)
    return zeros.scatter_add(-1, more[-1].flatten(-rank), wide).reshape(x.shape).to(x.dtype)


def _tiled_max_pool_backward(gradient: torch.Tensor, x: torch.Tensor, *options: Any) -> Any:
    """Where the windows tile the image, each place has one that it may be the maximum of, so nothing is scattered."""
    kernel, stride, padding, dilation = _for_each_axis(2, options[0], options[1] or options[0], *options[2:4])
    counts, sizes = gradient.shape[-2:], x.shape[-2:]
    is_static = all(type(size) is int for size in sizes)
    if (
        not is_static
        or kernel != stride
        or any(padding)
        or dilation != [1, 1]
        or sizes != tuple(map(operator.mul, counts, kernel))
    ):
        return _max_pool_backward(2, gradient, x, options[-1])
    places = torch.arange(sizes[0] * sizes[1]).view(counts[0], kernel[0], counts[1], kernel[1])
    spread = (..., slice(None), None, slice(None), None)
    return torch.where(options[-1][spread] == places, gradient[spread], 0).reshape(x.shape)


def _average_pool(x: torch.Tensor, *more: Any) -> Any:
    """torch-mlir needs a batch."""
    return aten.avg_pool2d(x[None], *more)[0] if x.dim() == 3 else NotImplemented


def _average_pool_backward(
    rank: int,
    gradient: torch.Tensor,
    x: torch.Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> torch.Tensor:
    """One axis at a time, each place sums its share of the windows that cover it."""
    y = gradient.to(torch.promote_types(x.dtype, torch.float32)) / (divisor or 1)
    options = _for_each_axis(rank, kernel, stride or kernel, padding)
    for axis, taps, step, before in zip(range(-rank, 0), *options, strict=True):
        size, count, rest = x.shape[axis], y.shape[axis], (..., *[None] * (-1 - axis))
        if not divisor:
            start, margin = torch.arange(count) * step - before, before if counts_padding else 0
            y = y / ((start + taps).clamp(max=size + margin) - start.clamp(min=-margin))[rest]
        place = torch.arange(size)[:, None] + before
        window = place // step - torch.arange(math.ceil(taps / step))
        covers = (window >= 0) & (window < count) & (place < window * step + taps)
        shares = aten._unsafe_index(y, [*[None] * (y.dim() + axis), window.where(covers, 0)])
        y = shares.where(covers[rest], 0).sum(axis)
    return y.to(x.dtype)


def _neighbours(size: int, count: int, aligns: bool, factor: float | None, dtype: torch.dtype) -> list[torch.Tensor]:
    """Along one axis, for each result: the two places that it lies between, and the weight of the second."""
    steps = torch.arange(count)
    if isinstance(size, int) and isinstance(count, int) and size == count:
        return [steps, steps, torch.zeros(count, dtype=dtype)]
    if aligns:
        place = steps.to(dtype) * ((size - 1) / torch.sym_max(count - 1, 1))
    else:
        place = ((steps.to(dtype) + 0.5) * (1 / factor if factor else size / count) - 0.5).clamp(min=0)
    low = place.long().clamp(max=size - 1)
    return [low, (low + 1).clamp(max=size - 1), (place - low).clamp(max=1)]


def _mix_bytes(low: torch.Tensor, high: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """In fixed point, with the most fractional bits that leave each weight within an i16."""
    one = torch.where(torch.maximum(weight, 1 - weight).amax() * 2**15 + 0.5 < 2**15, 2**15, 2**14).int()
    total = low * ((1 - weight) * one + 0.5).int() + high * (weight * one + 0.5).int()
    return (total + one // 2).div(one, rounding_mode="trunc").clamp(max=255)


def _resize(x: torch.Tensor, counts: Sequence[int] | None, aligns: bool, factors: Sequence[float] | None) -> Any:
    """Linear interpolation. PyTorch's decomposition makes NaN of infinities, and rounds bytes only once."""
    counts, rank = upsample_compute_output_size(x.shape, counts, factors), x.dim() - 2
    is_bytes = x.dtype == torch.uint8
    dtype = torch.float64 if is_bytes else torch.promote_types(x.dtype, torch.float32)
    scales: Sequence[float | None] = factors or (None,) * rank
    axes = [
        [each[(..., *[None] * (rank - 1 - axis))] for each in _neighbours(size, count, aligns, factor, dtype)]
        for axis, (size, count, factor) in enumerate(zip(x.shape[2:], counts, scales, strict=True))
    ]

    def mixed(*places: torch.Tensor) -> Any:
        if len(places) == rank:
            return aten._unsafe_index(x, [None, None, *places]).to(torch.int32 if is_bytes else dtype)
        *pair, weight = axes[len(places)]
        low, high = (mixed(*places, place) for place in pair)
        if is_bytes:
            return _mix_bytes(low, high, weight.where(pair[0] != pair[1], 0))
        return low * (1 - weight) + high * weight

    return mixed().to(x.dtype).contiguous(memory_format=torch._prims_common.suggest_memory_format(x))


def _interpolate(
    input: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    result = torch.nn.functional.interpolate(
        input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )
    if mode not in _LINEAR_MODES or antialias:
        return result
    if scale_factor is None or recompute_scale_factor:
        return _resize(input, result.shape[2:], bool(align_corners), None)
    factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * _LINEAR_MODES[mode]
    return _resize(input, None, bool(align_corners), factors)


def _upsample_bilinear(input: torch.Tensor, size: Any = None, scale_factor: Any = None) -> Any:
    return _interpolate(input, size, scale_factor, "bilinear", align_corners=True)


STAND_INS: dict[Any, Any] = {
    torch.nn.functional.interpolate: _interpolate,
    torch.nn.functional.upsample: _interpolate,
    torch.nn.functional.upsample_bilinear: _upsample_bilinear,
}
"""For the functions that `torch.compile` decomposes without asking a back end."""


def table() -> dict[Any, Any]:
    return {
        **{op: functools.partial(_max_pool, rank) for rank, op in _MAX_POOLS.items()},
        **dict.fromkeys((aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default), _adaptive_max_pool),
        aten.adaptive_max_pool2d_backward.default: functools.partial(_max_pool_backward, 2),
        aten.adaptive_max_pool3d_backward.default: functools.partial(_max_pool_backward, 3),
        aten.max_pool2d_with_indices_backward.default: _tiled_max_pool_backward,
        aten.max_pool3d_with_indices_backward.default: functools.partial(_max_pool_backward, 3),
        aten.avg_pool2d.default: _average_pool,
        aten.avg_pool2d_backward.default: functools.partial(_average_pool_backward, 2),
        aten.avg_pool3d_backward.default: functools.partial(_average_pool_backward, 3),
        **{op.vec: _resize for op in (aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d)},
    }
