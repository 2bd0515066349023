"""Solves, inverses and determinants, in terms of the LU and Cholesky factors and triangular solves."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.linalg import solve_triangular

aten = torch.ops.aten


def _identity(a: torch.Tensor) -> torch.Tensor:
    places = torch.arange(a.shape[-1])
    return (places[:, None] == places).to(a.dtype).expand_as(a)


def _diagonal(a: torch.Tensor) -> torch.Tensor:
    return a.where(_identity(a) != 0, 0).sum(-1)


def _lu_solve(
    packed: torch.Tensor, swaps: torch.Tensor, x: torch.Tensor, *, left: bool = True, adjoint: bool = False
) -> torch.Tensor:
    """With A = P L U. X A = B is solved as Aᵀ Xᵀ = Bᵀ."""
    if not left:
        return _lu_solve(packed, swaps, x.mT, adjoint=not adjoint).mT
    permutation = torch.lu_unpack(packed, swaps, unpack_data=False)[0]
    if adjoint:
        y = solve_triangular(packed.mT, x, upper=False)
        return permutation @ solve_triangular(packed.mT, y, upper=True, unitriangular=True)
    y = solve_triangular(packed, permutation.mT @ x, upper=False, unitriangular=True)
    return solve_triangular(packed, y, upper=True)


def _solve(a: torch.Tensor, x: torch.Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    packed, swaps, info = torch.linalg.lu_factor_ex(a, check_errors=check_errors)
    if x.dim() == 1 or x.shape == a.shape[:-1]:
        return _lu_solve(packed, swaps, x[..., None], left=left)[..., 0], packed, swaps, info
    return _lu_solve(packed, swaps, x, left=left), packed, swaps, info


def _inverse(a: torch.Tensor, *, check_errors: bool = False) -> Any:
    packed, swaps, info = torch.linalg.lu_factor_ex(a, check_errors=check_errors)
    return _lu_solve(packed, swaps, _identity(a)), info


def _parity(swaps: torch.Tensor) -> torch.Tensor:
    return 1 - 2 * ((swaps != torch.arange(1, swaps.shape[-1] + 1)).sum(-1) % 2)


def _determinant(a: torch.Tensor) -> Any:
    packed, swaps, _ = torch.linalg.lu_factor_ex(a)
    return _diagonal(packed).prod(-1) * _parity(swaps), packed, swaps


def _log_determinant(a: torch.Tensor) -> Any:
    packed, swaps, _ = torch.linalg.lu_factor_ex(a)
    diagonal = _diagonal(packed)
    return diagonal.sign().prod(-1) * _parity(swaps), diagonal.abs().log().sum(-1), packed, swaps


def _lu(a: torch.Tensor, *, pivot: bool = True) -> Any:
    return tuple(torch.lu_unpack(*torch.linalg.lu_factor_ex(a, pivot=pivot)[:2]))


def _cholesky_solve(x: torch.Tensor, factor: torch.Tensor, upper: bool = False) -> torch.Tensor:
    lower = factor.mT if upper else factor
    return solve_triangular(lower.mT, solve_triangular(lower, x, upper=False), upper=True)


def _triangular_solve(
    x: torch.Tensor, a: torch.Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    y = solve_triangular(a.mT if transpose else a, x, upper=upper != transpose, unitriangular=unitriangular)
    return y, a.expand(*y.shape[:-2], -1, -1).clone()


def _pseudo_inverse(a: torch.Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Any:
    """Singular values count as 0 up to the greater of the tolerances. Giving `atol` alone turns `rtol` off."""
    if hermitian:
        values, u = torch.linalg.eigh(a)
        vh = u.mT
    else:
        u, values, vh = torch.linalg.svd(a, full_matrices=False)
    atol = a.new_zeros(()) if atol is None else atol
    rtol = torch.where(atol > 0, 0, torch.finfo(a.dtype).eps * max(a.shape[-2:])) if rtol is None else rtol
    least = torch.maximum(atol, rtol * values.abs().amax(-1))[..., None]
    return (vh.mT * torch.where(values.abs() > least, 1 / values, 0)[..., None, :]) @ u.mT


def _lu_of_nothing(a: torch.Tensor, **_: Any) -> Any:
    if a.numel():
        return NotImplemented
    return a.clone(), a.new_zeros(*a.shape[:-2], min(a.shape[-2:]), dtype=torch.int32), _no_failure(a)


def _no_failure(a: torch.Tensor) -> torch.Tensor:
    return a.new_zeros(a.shape[:-2], dtype=torch.int32)


def _if_real(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The factorizations are built only for real matrices."""
    is_built = not any(x.is_complex() for x in args if torch.is_tensor(x))
    return function(*args, **kwargs) if is_built else NotImplemented


def table() -> dict[Any, Any]:
    functions: dict[Any, Callable[..., Any]] = {
        aten.linalg_lu_factor_ex.default: _lu_of_nothing,
        aten.linalg_cholesky_ex.default: lambda a, **_: NotImplemented if a.numel() else (a.clone(), _no_failure(a)),
        aten.linalg_lu_solve.default: _lu_solve,
        aten._linalg_solve_ex.default: _solve,
        aten.linalg_inv_ex.default: _inverse,
        aten._linalg_det.default: _determinant,
        aten._linalg_slogdet.default: _log_determinant,
        aten.linalg_lu.default: _lu,
        aten.linalg_pinv.atol_rtol_tensor: _pseudo_inverse,
        aten.cholesky.default: lambda a, upper=False: torch.linalg.cholesky(a, upper=upper),
        aten.cholesky_solve.default: _cholesky_solve,
        aten.cholesky_inverse.default: lambda factor, upper=False: _cholesky_solve(_identity(factor), factor, upper),
        aten.triangular_solve.default: _triangular_solve,
    }
    return {op: functools.partial(_if_real, function) for op, function in functions.items()}
