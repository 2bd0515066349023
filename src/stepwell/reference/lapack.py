"""JAX's LAPACK custom calls, through SciPy's Python wrappers, one matrix at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stepwell.errors import RunError
from stepwell.ir import Operation
from stepwell.reference.machine import Machine
from stepwell.reference.numbers import Array, widen

Options = dict[str, Any]
"""Letters, but for the _NUMBERS."""
_NUMBERS = ("low", "high", "left", "transpose")


def _cholesky(routine: Any, options: Options, a: Array) -> Sequence[Array]:
    factor, info = routine(a, lower=options["uplo"] == "L", clean=False)
    spoiled = np.flatnonzero(np.isnan(factor.diagonal()))  # OpenBLAS does not report a pivot that is NaN.
    return factor, spoiled[0] + 1 if spoiled.size else info


def _lu(routine: Any, options: Options, a: Array) -> Sequence[Array]:
    factors, pivots, info = routine(a)
    for k in np.flatnonzero(np.isnan(factors.diagonal()))[:1]:  # OpenBLAS does not divide by a pivot that is NaN.
        factors[k + 1 :, k:] = factors[k, k]
    return factors, pivots + 1, info


def _triangular_solve(routine: Any, options: Options, a: Array, b: Array) -> Sequence[Array]:
    flags = {"side": options["side"] == "R", "lower": options["uplo"] == "L", "diag": options["diag"] == "U"}
    return [routine(1, a, b, trans_a="NTC".index(options["trans_x"]), **flags)]


def _tridiagonal_solve(routine: Any, options: Options, *operands: Array) -> Sequence[Array]:
    below, diagonal, above, b = operands
    below, diagonal, solved_above, x, info = routine(below[1:], diagonal, above[:-1], b)
    return np.insert(below, 0, 0), diagonal, np.append(solved_above, above[-1]), x, info


def _qr(routine: Any, options: Options, a: Array) -> Sequence[Array]:
    return list(routine(a)[:2])


def _pivoted_qr(routine: Any, options: Options, a: Array, fixed_columns: Array) -> Sequence[Array]:
    if fixed_columns.any():
        raise ValueError("SciPy's geqp3 cannot keep columns in place")
    return list(routine(a)[:3])


def _householder_product(routine: Any, options: Options, a: Array, scales: Array) -> Sequence[Array]:
    return [routine(a, scales)[0]]


def _householder_multiply(routine: Any, options: Options, a: Array, scales: Array, c: Array) -> Sequence[Array]:
    if not scales.size:
        return [c]
    transpose = "N" if not options["transpose"] else "C" if np.iscomplexobj(a) else "T"
    return [routine("L" if options["left"] else "R", transpose, a[:, : len(scales)], scales, c, max(c.shape))[0]]


def _hessenberg(routine: Any, options: Options, a: Array) -> Sequence[Array]:
    return list(routine(a, options["low"] - 1, options["high"] - 1)) if len(a) > 1 else (a, 0, 0)


def _tridiagonal(routine: Any, options: Options, a: Array) -> Sequence[Array]:
    return list(routine(a, lower=options["uplo"] == "L")) if len(a) > 1 else (a.real, a[0].real, 0, 0, 0)


def _schur(routine: Any, options: Options, a: Array) -> Sequence[Array]:
    if options["sort"] != "N":
        raise ValueError("the eigenvalues cannot be sorted")
    form, selected, *values, vectors, _, info = routine(lambda *_: None, a, compute_v=options["mode"] == "V")
    return form, vectors if options["mode"] == "V" else 0, *values, selected, info


def _eig(routine: Any, options: Options, a: Array) -> Sequence[Array]:
    is_finite = np.isfinite(a).all()  # LAPACK takes it for an illegal argument if it is not.
    wanted = options["compute_left"] == "V", options["compute_right"] == "V"
    *values, left, right, info = routine(a if is_finite else np.zeros_like(a), *wanted)

    def unpacked(packed: Array) -> Array:
        """A real routine gives the vectors of two conjugate eigenvalues as one's real part and imaginary part."""
        vectors = packed.astype(np.result_type(packed, np.complex64))
        for j in () if np.iscomplexobj(a) else np.flatnonzero(values[1] > 0):
            vectors[:, j] += 1j * packed[:, j + 1]
            vectors[:, j + 1] = vectors[:, j].conj()
        return vectors

    vectors = (unpacked(x) if is_wanted else 0 for x, is_wanted in zip((left, right), wanted, strict=True))
    return *values, *vectors, info if is_finite else -4


def _eigh(routine: Any, options: Options, a: Array) -> Sequence[Array]:
    values, vectors, info = routine(a, compute_v=options["mode"] == "V", lower=options["uplo"] == "L")
    return vectors, values, info


def _svd(routine: Any, options: Options, a: Array) -> Sequence[Array]:
    """The first result is what is left of the operand, which is of no use."""
    is_finite = np.isfinite(a).all()  # LAPACK can loop for ever if it is not.
    a = a if is_finite else np.zeros_like(a)
    u, values, v, info = routine(a, compute_uv=options["mode"] != "N", full_matrices=options["mode"] == "A")
    info = info if is_finite else -4
    return (0, values, 0, 0, info) if options["mode"] == "N" else (0, values, u, v, info)


_ROUTINES: dict[str, Callable[..., Sequence[Array]]] = {
    "potrf": _cholesky, "getrf": _lu, "trsm": _triangular_solve, "gtsv": _tridiagonal_solve, "geqrf": _qr,
    "geqp3": _pivoted_qr, "orgqr": _householder_product, "ungqr": _householder_product, "syevd": _eigh,
    "heevd": _eigh, "gesdd": _svd, "gesvd": _svd, "ormqr": _householder_multiply, "unmqr": _householder_multiply,
    "gehrd": _hessenberg, "sytrd": _tridiagonal, "hetrd": _tridiagonal, "gees": _schur, "geev": _eig,
}  # fmt: skip


def call_lapack(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    name = re.fullmatch(r"lapack_([sdcz](\w+))_ffi", op["call_target_name"])
    if name is None or name[2] not in _ROUTINES:
        raise op.error(f"calls '{op['call_target_name']}', which the reference interpreter does not know", RunError)
    try:
        from scipy.linalg import blas, lapack
    except ImportError:
        raise op.error("needs SciPy: pip install '.[lapack]' in stepwell's clone", RunError) from None
    routine = getattr(blas if name[2] == "trsm" else lapack, name[1])
    codes = op.attributes.get("mhlo.backend_config", op["backend_config"])
    codes = codes if isinstance(codes, dict) else {}
    options = {key: int(code) if key in _NUMBERS else chr(code) for key, code in codes.items()}
    batch = operands[0].shape[: -1 if name[2] == "gtsv" else -2]
    results = [np.zeros(result.shape, result.type.dtype) for result in op.results]
    for point in np.ndindex(batch) if operands[-1 if name[2].endswith("mqr") else 0].size else ():
        for result, x in zip(results, _ROUTINES[name[2]](routine, options, *(x[point] for x in operands)), strict=True):
            result[point] = x

    def with_its_error(x: Array, type_: Any) -> Array:
        size = max(operands[0].shape[-2:])
        return m.rounding.total(widen(x, type_), type_, lambda: np.abs(x).max(initial=0) * size, size)

    return [with_its_error(x, result.type) for x, result in zip(results, op.results, strict=True)]
