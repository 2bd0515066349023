"""StableHLO's contractions, Fourier transforms, factorisations and batch normalisation."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from stepwell.dialects.stablehlo import Window, window
from stepwell.dialects.stablehlo.contractions import algorithm_of
from stepwell.ir import Operation, Type
from stepwell.ir.types import f32
from stepwell.reference.machine import Machine, meaning
from stepwell.reference.memref import View
from stepwell.reference.numbers import Array, finite_size, float_info, narrow, widen
from stepwell.reference.stablehlo_regions import windows
from stepwell.reference.sums import contract, sum_of_products


def _wide(m: Machine, op: Operation) -> list[Array]:
    return [widen(m.values[x], x.type) for x in op.operands]


def _dot_axes(d: Any, left_rank: int, right_rank: int) -> tuple[list[int], list[int], list[int]]:
    """Numbers for the axes of the left operand, the right one and the result."""
    left = list(range(left_rank))
    shared = dict(zip(d.rhs_batching_dimensions, d.lhs_batching_dimensions, strict=True))
    shared.update(zip(d.rhs_contracting_dimensions, d.lhs_contracting_dimensions, strict=True))
    right = [shared.get(axis, left_rank + axis) for axis in range(right_rank)]
    return left, right, [*d.lhs_batching_dimensions, *(a for a in (*left, *right) if a not in shared.values())]


def _dot(m: Machine, op: Operation, pair: list[Array], left: list[int], right: list[int], axes: list[int]) -> Array:
    x, y = pair
    terms = math.prod(size for size, axis in zip(x.shape, left, strict=True) if axis not in axes)
    return sum_of_products(m, lambda a, b: contract(a, left, b, right, axes), x, y, op.result.type, terms)


@meaning("stablehlo.dot_general")
def _dot_general(m: Machine, op: Operation, x: Array, y: Array) -> Array:
    pair = _wide(m, op)
    if algorithm := algorithm_of(op):
        pair = [widen(narrow(z, type_), type_) for z, type_ in zip(pair, algorithm.operands, strict=True)]
    return _dot(m, op, pair, *_dot_axes(op["dot_dimension_numbers"], x.ndim, y.ndim))


@meaning("stablehlo.dot")
def _simple_dot(m: Machine, op: Operation, x: Array, y: Array) -> Array:
    left, right = [0, 1][-x.ndim :], [1, 2][: y.ndim]
    return _dot(m, op, _wide(m, op), left, right, [*left[:-1], *right[1:]])


@meaning("stablehlo.einsum stablehlo.unary_einsum")
def _einsum(m: Machine, op: Operation, *operands: Array) -> Array:
    x, y = [*_wide(m, op), np.ones((), np.int64)][:2]
    inputs, arrow, output = op["einsum_config"].partition("->")
    equation = inputs + "," * (len(operands) == 1) + arrow + output
    terms = max(x.size, y.size)
    return sum_of_products(m, functools.partial(np.einsum, equation), x, y, op.result.type, terms)


@meaning("chlo.ragged_dot")
def _ragged_dot(m: Machine, op: Operation, *operands: Array) -> Array:
    """A dot whose left operand has one more axis, for the group, and is zero outside each group's range."""
    x, y, group_sizes = _wide(m, op)
    d = op["ragged_dot_dimension_numbers"]
    left, right, axes = _dot_axes(d, x.ndim, y.ndim)
    (ragged,) = d.lhs_ragged_dimensions
    if ragged in d.lhs_batching_dimensions:
        return _dot(m, op, [x, y], left, right, axes)
    if d.rhs_group_dimensions:
        group = right[d.rhs_group_dimensions[0]]
        axes.remove(group)
        before = axes[: axes.index(ragged)]
    else:
        group = x.ndim + y.ndim
        axes.insert(0, group)
        summed = d.lhs_contracting_dimensions
        before = [*d.lhs_batching_dimensions, *summed[: summed.index(ragged)]]
    ends, position = np.cumsum(group_sizes, -1)[..., None, :], np.arange(x.shape[ragged])[:, None]
    member = (position < ends) & (position >= ends - group_sizes[..., None, :])
    member_axes = [*before[: group_sizes.ndim - 1], ragged, group]
    member = member.transpose(np.argsort(member_axes))
    member = np.expand_dims(member, [axis for axis in left if axis not in member_axes])
    return _dot(m, op, [np.where(member, x[..., None], np.zeros((), x.dtype)), y], [*left, group], right, axes)


def _convolve(op: Operation, w: Window, x: Array, kernel: Array) -> Array:
    d, feature_groups, batch_groups = op["dimension_numbers"], op["feature_group_count"], op["batch_group_count"]
    x = x.transpose(d.input_batch_dimension, d.input_feature_dimension, *d.input_spatial_dimensions)
    kernel = kernel.transpose(
        d.kernel_output_feature_dimension, d.kernel_input_feature_dimension, *d.kernel_spatial_dimensions
    )
    kernel = np.flip(kernel, tuple(2 + axis for axis, reverse in enumerate(w.reversal) if reverse))
    outputs, features, *taps = kernel.shape
    groups, batch = feature_groups * batch_groups, x.shape[0] // batch_groups
    kernel = kernel.reshape(groups, outputs // groups, features, *taps)
    x = x.reshape(batch_groups, batch, feature_groups, features, *x.shape[2:]).swapaxes(1, 2)
    x = x.reshape(groups, batch, features, *x.shape[4:])
    ones = (1, 1, 1)
    full = Window(
        (*ones, *taps),
        ones + w.strides,
        ((0, 0),) * 3 + w.padding,
        ones + w.base_dilations,
        ones + w.window_dilations,
        (),
    )
    patches = windows(x, 0, full).squeeze((x.ndim, x.ndim + 1, x.ndim + 2))
    g, n, c, o = range(4)
    places, offsets = range(4, 4 + len(taps)), range(4 + len(taps), 4 + 2 * len(taps))
    result = contract(patches, [g, n, c, *places, *offsets], kernel, [g, o, c, *offsets], [n, g, o, *places])
    result = result.reshape(batch, outputs, *result.shape[3:])
    return result.transpose(
        np.argsort([d.output_batch_dimension, d.output_feature_dimension, *d.output_spatial_dimensions])
    )


@meaning("stablehlo.convolution stablehlo.dynamic_conv")
def _convolution(m: Machine, op: Operation, *operands: Array) -> Array:
    x, kernel, *padding = _wide(m, op)
    w = window(op)
    if padding:
        w = w._replace(padding=tuple(map(tuple, padding[0].reshape(-1, 2).tolist())))
    terms = kernel.size // max(kernel.shape[op["dimension_numbers"].kernel_output_feature_dimension], 1)
    return sum_of_products(m, functools.partial(_convolve, op, w), x, kernel, op.result.type, terms)


_TRANSFORMS: dict[str, Any] = {"FFT": np.fft.fftn, "IFFT": np.fft.ifftn, "RFFT": np.fft.rfftn, "IRFFT": np.fft.irfftn}


def _fft_size(op: Operation, x: Array, axes: tuple[int, ...], scale: float) -> Array:
    """The sum of the terms' magnitudes. A transform may be scaled last, so it may overflow before that."""
    size = np.abs(x).sum(axes, keepdims=True)
    return np.where(2 * size < float_info(op.operands[0].type).max, size * scale, np.inf)


@meaning("stablehlo.fft")
def _fft(m: Machine, op: Operation, operand: Array) -> Array:
    (x,), lengths, kind = _wide(m, op), op["fft_length"], op["fft_type"]
    axes, terms = tuple(range(-len(lengths), 0)), math.prod(lengths)
    if not terms:
        return np.zeros((*x.shape[: -len(lengths)], *op.result.shape[-len(lengths) :]), op.result.type.dtype)
    scale = 2 / terms if kind.startswith("I") else 1
    exact = _TRANSFORMS[kind](x, lengths, axes)
    return m.rounding.total(exact, op.result.type, lambda: _fft_size(op, x, axes, scale), terms)


@meaning("stepwell.fft")
def _short_fft(m: Machine, op: Operation, source: Array | View, output: View | None = None) -> list[Array]:
    type_, axis = op.operands[0].type, op["axis"]
    x = widen(source.array if isinstance(source, View) else source, type_)
    exact = np.fft.ifft(x, axis=axis, norm="forward") if op["inverse"] else np.fft.fft(x, axis=axis)
    result = m.rounding.total(exact * op["scale"], type_, lambda: _fft_size(op, x, (axis,), op["scale"]), x.shape[axis])
    result = result.swapaxes(axis, op["result_axis"])
    if output is None:
        return [result]
    output.array[...] = result
    return []


def _adjoint(x: Array) -> Array:
    return np.conj(x.swapaxes(-1, -2))


def _matrix_result(m: Machine, op: Operation, x: Array) -> Array:
    """The error of each element of a solution is proportional to the largest element."""
    size = max(x.shape[-2:])
    return m.rounding.total(x, op.result.type, lambda: np.abs(x).max((-2, -1), keepdims=True, initial=0) * size, size)


@meaning("stablehlo.cholesky")
def _cholesky(m: Machine, op: Operation, operand: Array) -> Array:
    """As in XLA, the other triangle is zero, and a matrix that is not positive definite gives NaN."""
    (a,) = _wide(m, op)
    a = a if op["lower"] else _adjoint(a)
    factor = np.zeros_like(a)
    for j in range(a.shape[-1]):
        column = a[..., j:, j] - (factor[..., j:, :j] * np.conj(factor[..., j : j + 1, :j])).sum(-1)
        pivot = np.sqrt(column[..., :1].real)
        factor[..., j:, j] = column / pivot
    factor = np.tril(np.where(np.isnan(factor).any((-2, -1), keepdims=True), np.nan, factor))
    return _matrix_result(m, op, factor if op["lower"] else _adjoint(factor))


@meaning("stablehlo.triangular_solve")
def _triangular_solve(m: Machine, op: Operation, *operands: Array) -> Array:
    a, b = _wide(m, op)
    lower = op["lower"]
    a = np.conj(a) if op["transpose_a"] == "ADJOINT" else a
    if (op["transpose_a"] != "NO_TRANSPOSE") == op["left_side"]:
        a, lower = a.swapaxes(-1, -2), not lower
    x = np.array(b if op["left_side"] else b.swapaxes(-1, -2))
    size = a.shape[-1]
    for i in range(size) if lower else reversed(range(size)):
        known = slice(0, i) if lower else slice(i + 1, size)
        x[..., i, :] -= (a[..., i, known, None] * x[..., known, :]).sum(-2)
        if not op["unit_diagonal"]:
            x[..., i, :] /= a[..., i, i, None]
    return _matrix_result(m, op, x if op["left_side"] else x.swapaxes(-1, -2))


def _other_axes(op: Operation) -> tuple[int, ...]:
    return tuple(axis for axis in range(op.operands[0].type.rank) if axis != op["feature_index"])


def _batch_norm_operands(m: Machine, op: Operation) -> list[Array]:
    """Those with one element for each feature are shaped to broadcast against the others."""
    operands = _wide(m, op)
    return [x if x.ndim == operands[0].ndim else np.expand_dims(x, _other_axes(op)) for x in operands]


def _step_type(op: Operation) -> Type:
    """Intermediate results have the precision and the range of f32 or better."""
    return op.results[0].type if op.results[0].type.element.width >= 32 else f32


def _step(m: Machine, op: Operation, exact: Array) -> Array:
    type_ = _step_type(op)
    return widen(m.rounding.result(exact, type_, approximate=True), type_)


def _standardized(m: Machine, op: Operation, x: Array, mean: Array, variance: Array) -> Array:
    return _step(m, op, _step(m, op, x - mean) / np.sqrt(variance + op["epsilon"]))


def _normalized(
    m: Machine, op: Operation, x: Array, scale: Array, offset: Array, mean: Array, variance: Array
) -> Array:
    scaled = _step(m, op, _standardized(m, op, x, mean, variance) * scale)
    return m.rounding.total(scaled + offset, op.results[0].type, lambda: finite_size(scaled) + finite_size(offset), 2)


@meaning("stablehlo.batch_norm_inference")
def _batch_norm_inference(m: Machine, op: Operation, *operands: Array) -> Array:
    return _normalized(m, op, *_batch_norm_operands(m, op))


def _feature_sums(m: Machine, op: Operation, terms: Array, averaged: bool = False) -> Array:
    """A sum or a mean for each feature, rounded as a sum is, and then wide again."""
    axes, type_ = _other_axes(op), _step_type(op)
    count = math.prod(terms.shape[axis] for axis in axes)
    exact = terms.sum(axes, keepdims=True)
    total = widen(m.rounding.total(exact, type_, lambda: finite_size(terms).sum(axes, keepdims=True), count), type_)
    return _step(m, op, total / count) if averaged else total


@meaning("stablehlo.batch_norm_training")
def _batch_norm_training(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    x, scale, offset = _batch_norm_operands(m, op)
    mean = _feature_sums(m, op, x, averaged=True)
    variance = _feature_sums(m, op, _step(m, op, (x - mean) ** 2), averaged=True)
    statistics = [m.rounding.result(z.ravel(), op.results[0].type) for z in (mean, variance)]
    return [_normalized(m, op, x, scale, offset, mean, variance), *statistics]


@meaning("stablehlo.batch_norm_grad")
def _batch_norm_grad(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    x, scale, mean, variance, gradient = _batch_norm_operands(m, op)
    type_, deviation = op.results[0].type, np.sqrt(variance + op["epsilon"])
    normalized, count = _standardized(m, op, x, mean, variance), x.size // max(scale.size, 1)
    grad_scale, grad_offset = (_feature_sums(m, op, z) for z in (_step(m, op, gradient * normalized), gradient))
    centred = _step(m, op, gradient - _step(m, op, grad_offset / count))
    projected = _step(m, op, centred - _step(m, op, normalized * grad_scale / count))
    grad_operand = m.rounding.result(projected * _step(m, op, scale / deviation), type_)
    return [grad_operand, *(m.rounding.result(z.ravel(), type_) for z in (grad_scale, grad_offset))]
