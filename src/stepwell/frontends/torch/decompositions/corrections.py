"""ATen ops that torch-mlir converts slowly, wrongly or not at all, in terms of those that it converts well.

A function that returns NotImplemented leaves the op as it is.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp import get_decompositions

aten = torch.ops.aten

_SCATTERS = (aten.scatter.src, aten.scatter.value, aten.scatter_add.default, aten.scatter_reduce.two)
_ALONG_AN_AXIS = (aten._softmax.default, aten.cumsum.default)
_LINSPACES = ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")


def widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _layer_norm(
    x: torch.Tensor, shape: Sequence[int], weight: torch.Tensor | None, bias: torch.Tensor | None, epsilon: float
) -> tuple[torch.Tensor, ...]:
    """torch-mlir's own takes the variance in f64, and the mean twice."""
    axes, wide = list(range(x.dim() - len(shape), x.dim())), widened(x)
    mean = wide.mean(axes, keepdim=True)
    centred = wide - mean
    scale = torch.rsqrt((centred * centred).mean(axes, keepdim=True) + epsilon)
    y = centred * scale if weight is None else centred * scale * weight
    return tuple(each.to(x.dtype) for each in (y if bias is None else y + bias, mean, scale))


def _assert_async(condition: torch.Tensor) -> None:
    """PyTorch takes the form without a message for dead code."""
    aten._assert_async.msg(condition, "an assertion on a tensor's value failed")


def _negative(x: torch.Tensor) -> Any:
    """torch-mlir negates an integer as a float."""
    return NotImplemented if x.is_floating_point() or x.is_complex() else x * -1


def _power(x: torch.Tensor, exponent: Any) -> Any:
    """torch-mlir has no powers of integers."""
    if x.is_floating_point() or x.is_complex() or not isinstance(exponent, int) or not 0 <= exponent <= 64:
        return NotImplemented
    return functools.reduce(operator.mul, [x] * exponent, torch.ones_like(x, dtype=torch.result_type(x, exponent)))


def _fmod(x: torch.Tensor, y: Any) -> torch.Tensor:
    """Exact, however large the quotient is."""
    if not (dtype := torch.result_type(x, y)).is_floating_point:
        return x - torch.div(x, y, rounding_mode="trunc") * y
    size = torch.remainder(x.to(dtype).abs(), abs(y))
    return torch.where(x < 0, -size, size)


def _rounded_quotient(x: torch.Tensor, y: Any, *, rounding_mode: str | None = None) -> Any:
    """torch-mlir takes the floor of a quotient that it has already rounded to a float."""
    if rounding_mode != "floor":
        return NotImplemented
    dtype = torch.result_type(x, y)
    if dtype == torch.uint8:
        return torch.div(x, y, rounding_mode="trunc")
    if dtype.is_floating_point:
        x, y = (
            each.to(torch.promote_types(dtype, torch.float32)) if torch.is_tensor(each) else each for each in (x, y)
        )
    rest = _fmod(x, y)
    is_above = ((rest != 0) & ((rest < 0) != (y < 0))).to(rest.dtype)
    if not dtype.is_floating_point:
        return torch.div(x, y, rounding_mode="trunc") - is_above
    is_undefined = torch.zeros_like(rest) == y
    return torch.where(is_undefined, x / y, ((x - rest) / y - is_above).round()).to(dtype)


def _extreme(is_better: Any, x: torch.Tensor, y: Any) -> Any:
    """`maximum` and `minimum`, which torch-mlir lets drop a NaN."""
    if not torch.result_type(x, y).is_floating_point:
        return NotImplemented
    return torch.where(is_better(x, y) | x.isnan(), x, y)


def _clamp(x: torch.Tensor, low: Any = None, high: Any = None) -> Any:
    """torch-mlir turns a NaN into a bound."""
    for bound, is_beyond, extreme in ((low, operator.lt, torch.maximum), (high, operator.gt, torch.minimum)):
        if torch.is_tensor(bound):
            x = extreme(x, bound)
        elif bound is not None:
            x = torch.where(is_beyond(x, bound), bound, x)
    return x


def _extreme_and_place(reduce: Any, x: torch.Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The place is that of the first NaN if there is one, which torch-mlir passes over."""
    if dim is None or not x.dim():
        shape = [1] * x.dim() if keepdim else []
        return tuple(each.reshape(shape) for each in _extreme_and_place(reduce, x.reshape(-1), 0))
    best, length = reduce(x, dim, keepdim=True), x.shape[dim]
    places = torch.arange(length).reshape(-1, *[1] * (x.dim() - 1 - dim % x.dim()))
    place = torch.where((x == best) | x.isnan(), places, torch.iinfo(torch.int64).max).amin(dim, keepdim=keepdim)
    return best if keepdim else best.squeeze(dim), place


def _place(reduce: Any, x: torch.Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _extreme_and_place(reduce, x, dim, keepdim)[1]


def _logcumsumexp(x: torch.Tensor, dim: int) -> Any:
    """By doubling. torch-mlir sums the exponentials, which overflow."""
    length, wide, shift = x.shape[dim] if x.dim() else 1, widened(x), 1
    if not isinstance(length, int):
        return NotImplemented
    while shift < length:
        early, late = wide.narrow(dim, 0, length - shift), wide.narrow(dim, shift, length - shift)
        larger, gap = torch.maximum(early, late), torch.where(early == late, 0.0, -(early - late).abs())
        wide, shift = torch.cat([wide.narrow(dim, 0, shift), larger + gap.exp().log1p()], dim), 2 * shift
    return wide.to(x.dtype, copy=True)


def _roll(x: torch.Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> torch.Tensor:
    """torch-mlir is wrong for a shift of more than one turn."""
    if not dims or not x.numel():
        return _roll(x.reshape(-1), shifts, [0]).reshape(x.shape) if x.numel() else x.clone()
    for shift, dim in zip(shifts, dims, strict=True):
        length = x.shape[dim]
        if isinstance(length, int):
            x = torch.cat([aten.slice(x, dim, -shift % length), aten.slice(x, dim, 0, -shift % length)], dim)
        else:  # It has no remainder of a size that is dynamic.
            x = x.index_select(dim, (torch.arange(length) - shift) % length)
    return x


def _pad(x: torch.Tensor, amounts: Sequence[int], value: float = 0) -> Any:
    """A negative amount crops, which `tensor.pad` does not."""
    if not any(isinstance(amount, int) and amount < 0 for amount in amounts):
        return NotImplemented
    x = aten.constant_pad_nd(x, [max(amount, 0) for amount in amounts], value)
    for back, (low, high) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        x = aten.slice(x, -back, -min(low, 0), x.shape[-back] + min(high, 0))
    return x.clone()


def _index_put(
    x: torch.Tensor, indices: Sequence[torch.Tensor | None], values: torch.Tensor, accumulate: bool = False
) -> Any:
    """`x[mask] = value` is done without the list of places, whose length is not known."""
    *skipped, mask = indices
    if any(index is not None and isinstance(count := index.numel(), int) and not count for index in indices):
        return x.clone()  # torch-mlir crashes on it.
    if accumulate and x.dtype == torch.bool:  # torch-mlir adds them modulo 2.
        return aten.index_put(x.int(), indices, values.int(), True).bool()
    if mask is None or mask.dtype != torch.bool or any(index is not None for index in skipped):
        return NotImplemented
    rest = x.dim() - len(skipped) - mask.dim()
    if any(size != 1 for size in values.shape[: max(values.dim() - rest, 0)]):
        return NotImplemented
    values = values.reshape(values.shape[max(values.dim() - rest, 0) :]).to(x.dtype)
    return torch.where(mask.reshape(*mask.shape, *[1] * rest), x + values if accumulate else values, x)


def _scatter(op: Any, x: torch.Tensor, dim: int, index: torch.Tensor, source: Any, *more: Any, **named: Any) -> Any:
    """torch-mlir crashes on a scatter of nothing, along a negative dimension, or with an operand of rank 0."""
    if isinstance(index.numel(), int) and not index.numel():
        return x.clone()
    if op is aten.scatter_add.default and x.dtype == torch.bool:  # It adds them modulo 2.
        return op(x.int(), dim, index, source.int()).bool()
    operands = x, index, source
    if any(torch.is_tensor(each) and not each.dim() for each in operands):
        flat = [each.reshape(-1) if torch.is_tensor(each) else each for each in operands]
        return op(flat[0], 0, *flat[1:], *more, **named).reshape(x.shape)
    return op(x, dim + x.dim(), index, source, *more, **named) if dim < 0 else NotImplemented


def _along_axis(op: Any, x: torch.Tensor, dim: int, *more: Any, **named: Any) -> Any:
    """For a tensor of rank 0, torch-mlir refuses these ops, or never returns."""
    return NotImplemented if x.dim() else op(x.reshape(1), 0, *more, **named).reshape(())


def _running_product(x: torch.Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    """torch-mlir takes no `dtype` here."""
    if dtype is None:
        return _along_axis(aten.cumprod.default, x, dim)
    return x.to(dtype).cumprod(dim).to(dtype)


def _bound(x: torch.Tensor, dim: Any = (), keepdim: bool = False) -> Any:
    """torch-mlir has no `amax` or `amin` along an axis of a tensor of rank 0."""
    return NotImplemented if x.dim() else x.clone()


def _kth_value(x: torch.Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[torch.Tensor, ...]:
    if not x.dim():
        return x.clone(), torch.zeros((), dtype=torch.int64)
    pair = [each.narrow(dim, k - 1, 1) for each in x.sort(dim)]
    return tuple(each if keepdim else each.squeeze(dim) for each in pair)


def _variance(x: torch.Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    """With no degrees of freedom it is a division by 0. torch-mlir gives 0, or an error."""
    axes = list(dim or range(x.dim())) if x.dim() else []
    count = math.prod(x.shape[axis] for axis in axes)
    correction = 1 if correction is None else correction
    if isinstance(count, int) and count > correction:
        return NotImplemented
    wide = x.to(torch.promote_types(x.dtype, torch.float64))
    squares = (wide - wide.mean(axes, keepdim=True)).abs().square().sum(axes, keepdim=keepdim)
    return (squares / (torch.ones_like(squares) * count - correction).clamp(min=0)).to(x.dtype.to_real())


def _variance_and_mean(x: torch.Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return x.var(dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim=keepdim)


def _linspace(start: Any, end: Any, steps: int, *, dtype: torch.dtype | None = None, **named: Any) -> Any:
    """For integers, eager PyTorch truncates the ends first, and steps in f64."""
    if dtype is None or dtype.is_floating_point or dtype.is_complex or steps < 2:
        return torch._refs.linspace(start, end, steps, dtype=dtype, **named)
    start, end = (x.to(dtype).double() if torch.is_tensor(x) else float(int(x)) for x in (start, end))
    step, places = (end - start) / (steps - 1), torch.arange(steps).double()
    return torch.where(places < steps // 2, start + step * places, end - step * (steps - 1 - places)).to(dtype)


def table() -> dict[Any, Any]:
    partial = functools.partial
    return {
        aten.native_layer_norm.default: _layer_norm,
        **get_decompositions([aten.gelu, aten.gelu_backward]),  # torch-mlir's tanh form has a constant of few digits.
        aten.sort.stable: lambda x, *, stable, dim=-1, descending=False: aten.sort.default(x, dim, descending),
        aten.eq.Tensor: lambda x, y: ~(x != y),  # torch-mlir takes x == x for true, NaN or not.
        aten.neg.default: _negative,
        aten._assert_async.default: _assert_async,
        aten.pow.Tensor_Scalar: _power,
        **dict.fromkeys((aten.fmod.Tensor, aten.fmod.Scalar), _fmod),
        **dict.fromkeys((aten.div.Tensor_mode, aten.div.Scalar_mode), _rounded_quotient),
        aten.maximum.default: partial(_extreme, operator.gt),
        aten.minimum.default: partial(_extreme, operator.lt),
        **dict.fromkeys((aten.clamp.default, aten.clamp.Tensor), lambda x, min=None, max=None: _clamp(x, min, max)),
        aten.hardtanh.default: lambda x, min_val=-1, max_val=1: _clamp(x, min_val, max_val).to(x.dtype),
        aten.reciprocal.default: lambda x: torch.ones_like(x) / x,  # torch-mlir makes 1 / 0 an error.
        aten.max.dim: partial(_extreme_and_place, torch.amax),
        aten.min.dim: partial(_extreme_and_place, torch.amin),
        aten.argmax.default: partial(_place, torch.amax),
        aten.argmin.default: partial(_place, torch.amin),
        aten.logcumsumexp.default: _logcumsumexp,
        aten.roll.default: _roll,
        aten.constant_pad_nd.default: _pad,
        **{op: partial(_scatter, op) for op in _SCATTERS},
        **{op: partial(_along_axis, op) for op in _ALONG_AN_AXIS},
        aten.cumprod.default: _running_product,
        **dict.fromkeys((aten.amax.default, aten.amin.default), _bound),
        aten.index_put.default: _index_put,
        aten.kthvalue.default: _kth_value,
        aten.var.correction: _variance,
        aten.var_mean.correction: _variance_and_mean,
        **{getattr(aten.linspace, name): _linspace for name in _LINSPACES},
    }
