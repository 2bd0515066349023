"""The factorizations under `torch.linalg`. QR, eigenvalues and the SVD call LAPACK, and the others are loops."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import torch
from torch.fx import Node

from stepwell.builders.arrays import Array, apply, for_loop, iota, where, zeros
from stepwell.errors import CompileError
from stepwell.frontends.torch.natives.table import Call, has_static_sizes, native
from stepwell.frontends.torch.nodes import tensors, value
from stepwell.ir import TensorType
from stepwell.ir.types import f32, i32

aten = torch.ops.aten


def _is_real(node: Node) -> bool:
    """Whether it has static matrices of f32 or f64, with elements."""
    is_filled = has_static_sizes(node) and all(each.numel() for each in tensors(node.all_input_nodes))
    return is_filled and value(node.args[0]).dtype in (torch.float32, torch.float64)


def _rows_and_columns(a: Array) -> list[Array]:
    return [iota(a.b, a.shape, a.rank - 2), iota(a.b, a.shape, a.rank - 1)]


def _first(condition: Array, axis: int, otherwise: int) -> Array:
    """The first place along an axis at which the condition holds."""
    places = iota(condition.b, condition.shape, axis % condition.rank)
    return where(condition, places, otherwise).reduce("minimum", otherwise, axis)


def _info(is_bad: Array) -> Array:
    """LAPACK's status: the first bad element of the diagonal, counting from 1, or else 0."""
    (rows, columns), count = _rows_and_columns(is_bad), is_bad.shape[-1]
    first = _first((is_bad & rows.equals(columns)).reduce("or", False, -2), -1, count)
    return where(first < count, first + 1, 0)


def _with_unit_axes(x: Array, count: int) -> Array:
    return x.reshape(*x.shape, *[1] * count)


@native(aten.linalg_cholesky_ex.default, when=_is_real)
def _cholesky(call: Call, a: Array, is_upper: bool, checks: bool) -> list[Array]:
    """Column by column, so that the status names the first pivot that is not positive."""
    if checks:
        raise CompileError("cholesky_ex is compiled only with check_errors=False")
    a = a.swap_axes(-2, -1) if is_upper else a
    last = a.rank - 1
    rows = iota(call.b, (*a.shape[:-1], 1), last - 1)

    def step(k: Array, factor: Array) -> list[Array]:
        rest = a.take(last, k) - _with_unit_axes((factor * factor.take(last - 1, k)).sum(-1), 1)
        root = apply("sqrt", rest.take(last - 1, k))
        return [factor.put(last, k, where(rows.equals(k), root, where(rows > k, rest / root, 0)))]

    (factor,) = for_loop(call.b, a.shape[-1], [zeros(call.b, a.shape, a.element)], step)
    return [factor.swap_axes(-2, -1) if is_upper else factor, _info(apply("not", factor > 0))]


@native(aten.linalg_solve_triangular.default, when=_is_real)
def _solve_triangular(call: Call, a: Array, x: Array, is_upper: bool, is_left: bool, is_unit: bool) -> Array:
    shape = call.types[0].shape
    options = {"left_side": is_left, "lower": not is_upper, "unit_diagonal": is_unit, "transpose_a": "NO_TRANSPOSE"}
    return apply("triangular_solve", a.broadcast((*shape[:-2], *a.shape[-2:])), x.broadcast(shape), **options)


@native(aten.linalg_lu_factor_ex.default, when=_is_real)
def _lu(call: Call, a: Array, pivots: bool, checks: bool) -> list[Array]:
    """Gaussian elimination with partial pivoting, as LAPACK's getrf has it."""
    if checks or not pivots:
        raise CompileError("lu_factor_ex is compiled only with pivot=True and check_errors=False")
    (rows, columns), last, count = _rows_and_columns(a), a.rank - 1, min(a.shape[-2:])

    def step(k: Array, x: Array, swaps: Array) -> list[Array]:
        column = x.take(last, k)
        sizes = where(rows.along(-1, slice(1)) >= k, apply("abs", column), -1).along(-1, 0)
        best = _first(sizes.equals(_with_unit_axes(sizes.reduce("maximum", -1, -1), 1)), -1, a.shape[-2])
        best = where(best < a.shape[-2], best, k)  # A column with a NaN has no largest element.
        is_best = rows.equals(_with_unit_axes(best, 2))
        top = where(is_best, x, 0).sum(-2).reshape(*a.shape[:-2], 1, a.shape[-1])
        x = where(rows.equals(k), top, where(is_best, x.take(last - 1, k), x))
        pivot = top.take(last, k)
        factors = x.take(last, k) / where(pivot.equals(0), pivot.like(1), pivot)
        below = where(columns > k, x - factors * top, where(columns.equals(k), factors, x))
        return [where(rows > k, below, x), swaps.put(last - 1, k, _with_unit_axes(best + 1, 1))]

    packed, swaps = for_loop(call.b, count, [a, zeros(call.b, (*a.shape[:-2], count), i32)], step)
    return [packed, swaps, _info(packed.equals(0))]


@native(aten.lu_unpack.default, when=_is_real)
def _unpack(call: Call, packed: Array, swaps: Array, wants_factors: bool, wants_permutation: bool) -> list[Array]:
    b, (rows, columns), count = call.b, _rows_and_columns(packed), min(packed.shape[-2:])
    results = [zeros(b, type_.shape, type_.element) for type_ in call.types]
    if wants_factors:
        results[1] = where(rows > columns, packed, rows.equals(columns).astype(packed.element)).along(-1, slice(count))
        results[2] = where(rows <= columns, packed, 0).along(-2, slice(count))
    if wants_permutation:
        places = iota(b, packed.shape[:-1], packed.rank - 2)

        def step(k: Array, goes_to: Array) -> list[Array]:
            other = swaps.take(swaps.rank - 1, k) - 1
            return [where(goes_to.equals(k), other, where(goes_to.equals(other), k, goes_to))]

        (goes_to,) = for_loop(b, count, [places], step)
        results[0] = _with_unit_axes(goes_to, 1).equals(_rows_and_columns(results[0])[1]).astype(packed.element)
    return results


def _lapack(routine: str, operands: Sequence[Array], shapes: Sequence[Sequence[int] | None], **options: str) -> Any:
    """A call as JAX makes it. `shapes` has each result's axes after the batch, or None for the status."""
    if find_spec("scipy") is None:
        raise CompileError("it calls LAPACK, which needs stepwell's `lapack` extra")
    a = operands[0]
    types = [TensorType((*a.shape[:-2], *(shape or ())), i32 if shape is None else a.element) for shape in shapes]
    attributes: dict[str, Any] = {
        "call_target_name": f"lapack_{'s' if a.element is f32 else 'd'}{routine}_ffi",
        "mhlo.backend_config": {name: ord(letter) for name, letter in options.items()},
    }
    op = a.b.op("stablehlo.custom_call", [x.value for x in operands], types, **attributes)
    results = [Array(a.b, result) for result in op.results]
    if shapes[-1] is None:
        converged = results.pop().equals(0).reshape(-1).reduce("and", True, 0)
        a.b.op("cf.assert", [a.b.value("tensor.extract", [converged.value])], msg=f"LAPACK's {routine} failed")
    return results


def _absent(call: Call, position: int) -> Array:
    """A result that was not asked for, which has no elements."""
    return zeros(call.b, call.types[position].shape, call.types[position].element)


@native(aten._linalg_eigh.default, when=_is_real)
def _eigh(call: Call, a: Array, triangle: str, wants_vectors: bool) -> list[Array]:
    shapes = [a.shape[-2:], a.shape[-1:], None]
    vectors, values = _lapack("syevd", [a], shapes, mode="V" if wants_vectors else "N", uplo=triangle.upper())
    return [values, vectors if wants_vectors else _absent(call, 1)]


@native(aten._linalg_svd.default, when=_is_real)
def _svd(call: Call, a: Array, is_full: bool, wants_vectors: bool, driver: str | None) -> list[Array]:
    (m, n), least = a.shape[-2:], min(a.shape[-2:])
    mode = "N" if not wants_vectors else "A" if is_full else "S"
    factors = [(m, least), (least, n)] if mode == "S" else [(m, m), (n, n)]
    _, values, u, vh = _lapack("gesdd", [a], [(m, n), (least,), *factors, None], mode=mode)
    return [u, values, vh] if wants_vectors else [_absent(call, 0), values, _absent(call, 2)]


@native(aten.geqrf.default, when=_is_real)
def _reflectors(call: Call, a: Array) -> list[Array]:
    return list(_lapack("geqrf", [a], [a.shape[-2:], (min(a.shape[-2:]),)]))


@native(aten.linalg_householder_product.default, when=_is_real)
def _householder_product(call: Call, reflectors: Array, scales: Array) -> list[Array]:
    return list(_lapack("orgqr", [reflectors, scales], [reflectors.shape[-2:]]))


@native(aten.linalg_qr.default, when=_is_real)
def _qr(call: Call, a: Array, mode: str) -> list[Array]:
    (packed, scales), (rows, columns) = _reflectors(call, a), _rows_and_columns(a)
    count = call.types[1].shape[-2]
    r = where(rows <= columns, packed, 0).along(-2, slice(count))
    if mode == "r":
        return [_absent(call, 0), r]
    return [*_householder_product(call, packed.pad_end(count - a.shape[-1]), scales), r]
