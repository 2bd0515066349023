"""Medians, searches and other ops on the order of elements, in terms of sorts, scans and gathers."""

from __future__ import annotations

import functools
from typing import Any

import torch

aten = torch.ops.aten


def _median_along(skips_nan: bool, x: torch.Tensor, dim: int, keepdim: bool = False) -> Any:
    """The lower of the two middle elements. A NaN sorts last, and wins unless it is skipped."""
    if not x.dim():
        return x.clone(), torch.zeros((), dtype=torch.int64)
    count = (~x.isnan()).sum(dim, keepdim=True)
    middle = (count - 1).clamp(min=0) // 2
    place = middle if skips_nan else torch.where(count < x.shape[dim], count, middle)
    pair = [each.gather(dim, place) for each in x.sort(dim=dim, stable=True)]
    return tuple(each if keepdim else each.squeeze(dim) for each in pair)


def _median(skips_nan: bool, x: torch.Tensor) -> Any:
    return _median_along(skips_nan, x.reshape(-1), 0)[0] if x.numel() else NotImplemented


def _search_sorted(
    bounds: torch.Tensor,
    x: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: torch.Tensor | None = None,
) -> Any:
    """A binary search, with as many steps as the length has bits. NaN is the greatest value."""
    length, dtype = bounds.shape[-1], torch.result_type(bounds, x)
    if not isinstance(length, int):
        return NotImplemented
    x = x.to(dtype) if torch.is_tensor(x) else torch.full((), x, dtype=dtype)
    bounds = (bounds if sorter is None else bounds.gather(-1, sorter)).to(dtype)
    values = x.reshape(-1) if bounds.dim() == 1 else x
    low = torch.zeros_like(values, dtype=torch.int64)
    high = low + length
    for _ in range(length.bit_length()):
        middle = (low + high).div(2, rounding_mode="trunc")
        bound = bounds.gather(-1, middle.clamp(max=length - 1))
        is_after = ~(bound > values if right or side == "right" else bound >= values) & (low < high)
        low, high = torch.where(is_after, middle + 1, low), torch.where(is_after, high, middle)
    return low.reshape(x.shape).to(torch.int32 if out_int32 else torch.int64)


def _masked_scatter(x: torch.Tensor, mask: torch.Tensor, source: torch.Tensor) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    if not x.numel():
        return x.clone()
    aten._assert_async.msg(mask.sum() <= source.numel(), "masked_scatter's source has too few elements for its mask")
    if not source.numel():
        return x.clone()
    places = (mask.reshape(-1).cumsum(0) - 1).clamp(0, source.numel() - 1)
    return torch.where(mask, source.reshape(-1).gather(0, places).reshape(x.shape), x).contiguous()


def _masked_scatter_backward(gradient: torch.Tensor, mask: torch.Tensor, shape: Any) -> torch.Tensor:
    """The gradient's elements under the mask, in order, and then zeros."""
    mask, source = mask.expand_as(gradient).reshape(-1), gradient.new_zeros(shape)
    places = (mask.cumsum(0) - 1).clamp(min=0)
    return source.reshape(-1).scatter_add(0, places, gradient.reshape(-1).where(mask, 0)).reshape(shape)


def _running_extreme(is_better: Any, x: torch.Tensor, dim: int) -> Any:
    """By doubling. Among equal values, and among NaNs, the last one counts."""
    length = x.shape[dim] if x.dim() else 1
    if not isinstance(length, int):
        return NotImplemented
    if not x.dim():
        return x.clone(), torch.zeros((), dtype=torch.int64)
    places, shift = torch.arange(length).reshape(-1, *[1] * (x.dim() - 1 - dim % x.dim())).expand_as(x), 1
    while shift < length:
        early, late = ([each.narrow(dim, start, length - shift) for each in (x, places)] for start in (0, shift))
        is_late = is_better(late[0], early[0]) | late[0].isnan()
        x, places = (
            torch.cat([whole.narrow(dim, 0, shift), torch.where(is_late, new, old)], dim)
            for whole, new, old in zip((x, places), late, early, strict=True)
        )
        shift *= 2
    return x.contiguous(), places.contiguous()


def table() -> dict[Any, Any]:
    partial = functools.partial
    return {
        aten.median.default: partial(_median, False),
        aten.median.dim: partial(_median_along, False),
        aten.nanmedian.default: partial(_median, True),
        aten.nanmedian.dim: partial(_median_along, True),
        **dict.fromkeys((aten.searchsorted.Tensor, aten.searchsorted.Scalar), _search_sorted),
        **dict.fromkeys(
            (aten.bucketize.Tensor, aten.bucketize.Scalar),
            lambda x, bounds, **options: _search_sorted(bounds, x, **options),
        ),
        aten.masked_scatter.default: _masked_scatter,
        aten.masked_scatter_backward.default: _masked_scatter_backward,
        aten.cummax.default: partial(_running_extreme, torch.ge),
        aten.cummin.default: partial(_running_extreme, torch.le),
    }
