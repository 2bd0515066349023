"""PyTorch's own decompositions of ops that torch-mlir lacks, and short ones in their manner."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch._decomp import get_decompositions

aten = torch.ops.aten

_FROM_PYTORCH = (
    *(aten.stft, aten.istft, aten.addmv, aten.addr, aten.block_diag, aten.dist, aten.logspace, aten.narrow_copy),
    *(aten.std_mean, aten.multi_margin_loss, aten.multilabel_margin_loss_forward, aten.all.dims),
    aten._batch_norm_with_update_functional,
)


def _angle(x: torch.Tensor) -> torch.Tensor:
    if x.is_complex():
        return torch.atan2(x.imag, x.real)
    return torch.where(x.isnan(), x, (x < 0) * math.pi)


def _polar(radius: torch.Tensor, angle: torch.Tensor) -> torch.Tensor:
    return torch.complex(radius * angle.cos(), radius * angle.sin())


def _ignoring_nan(is_better: Any, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return torch.where(is_better(x, y) | y.isnan(), x, y)


def _sign_bit(x: torch.Tensor) -> torch.Tensor:
    """It is read from the bits, so that of -0 and of a NaN counts."""
    return (x.double().view(torch.int64) if x.is_floating_point() else x) < 0


def _copysign(x: torch.Tensor, y: Any) -> Any:
    dtype = torch.result_type(x, y)
    y = y if torch.is_tensor(y) else torch.full((), y, dtype=torch.float64)
    size = x.to(dtype if dtype.is_floating_point else torch.get_default_dtype()).abs()
    return torch.where(_sign_bit(y), -size, size)


def _hypot(x: torch.Tensor, y: torch.Tensor) -> Any:
    """No square of a narrower float overflows an f64."""
    if (dtype := torch.result_type(x, y)) == torch.float64:
        return NotImplemented
    length = (x.double().square() + y.double().square()).sqrt()
    return length.masked_fill((x.abs() == math.inf) | (y.abs() == math.inf), math.inf).to(dtype)


def _bessel_i1(x: torch.Tensor) -> torch.Tensor:
    return torch.special.i1e(x) * x.abs().exp()


def _spherical_bessel_j0(x: torch.Tensor) -> torch.Tensor:
    return (x.sin() / x).masked_fill(x == 0, 1).masked_fill(x.abs() == math.inf, 0)


def _scatter_combining(x: torch.Tensor, axis: int, places: torch.Tensor, source: Any, *, reduce: str) -> Any:
    source = source if torch.is_tensor(source) else x.new_full(places.shape, source)
    return x.scatter_reduce(axis, places, source, "sum" if reduce == "add" else "prod")


def _sum_of_products(x: torch.Tensor, left: torch.Tensor, right: torch.Tensor, **scales: Any) -> Any:
    return torch.addmm(x, left.transpose(0, 1).flatten(1), right.flatten(0, 1), **scales)


def _diagonal_scatter(x: torch.Tensor, source: torch.Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Any:
    if not source.numel():
        return x.clone()
    matrices = x.movedim((first, second), (-2, -1))
    rows, columns = torch.arange(matrices.shape[-2])[:, None], torch.arange(matrices.shape[-1])
    placed = source.to(x.dtype)[..., torch.minimum(rows, columns).clamp(max=source.shape[-1] - 1)]
    return torch.where(columns - rows == offset, placed, matrices).movedim((-2, -1), (first, second)).contiguous()


def _put(x: torch.Tensor, places: torch.Tensor, source: torch.Tensor, accumulate: bool = False) -> Any:
    return x.reshape(-1).index_put((places.reshape(-1),), source.reshape(-1), accumulate).reshape(x.shape)


def _index_reduce(
    x: torch.Tensor, axis: int, places: torch.Tensor, source: torch.Tensor, *how: Any, **named: Any
) -> Any:
    spread = places.long().reshape([-1 if each == axis % x.dim() else 1 for each in range(x.dim())])
    return x.scatter_reduce(axis, spread.expand_as(source), source, *how, **named)


def table() -> dict[Any, Any]:
    return {
        **get_decompositions(_FROM_PYTORCH),
        **dict.fromkeys((aten.__lshift__.Tensor, aten.__lshift__.Scalar), torch.bitwise_left_shift),
        **dict.fromkeys((aten.__rshift__.Tensor, aten.__rshift__.Scalar), torch.bitwise_right_shift),
        aten.addbmm.default: _sum_of_products,
        **dict.fromkeys((aten.copysign.Tensor, aten.copysign.Scalar), _copysign),
        aten.diagonal_scatter.default: _diagonal_scatter,
        aten.fmax.default: functools.partial(_ignoring_nan, torch.gt),
        aten.fmin.default: functools.partial(_ignoring_nan, torch.lt),
        aten.hypot.default: _hypot,
        aten.index_reduce.default: _index_reduce,
        aten.permute_copy.default: lambda x, order: x.permute(order).contiguous(),
        aten.put.default: _put,
        **dict.fromkeys((aten.scatter.reduce, aten.scatter.value_reduce), _scatter_combining),
        **dict.fromkeys((aten.special_i1.default, aten.special_modified_bessel_i1.default), _bessel_i1),
        aten.special_spherical_bessel_j0.default: _spherical_bessel_j0,
        aten.signbit.default: _sign_bit,
        aten.unbind_copy.int: lambda x, dim=0: [each.contiguous() for each in x.unbind(dim)],
        aten.view_copy.default: torch.reshape,
        aten.angle.default: _angle,
        aten.polar.default: _polar,
    }
