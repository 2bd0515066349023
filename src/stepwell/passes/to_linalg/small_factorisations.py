"""LAPACK's routines for matrices of a few rows, unrolled and free of branches, so that each lane can hold one.

A matrix is a list of rows of values. The results follow LAPACK's conventions: its pivots, signs and `info`.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from stepwell.builders.formulas import Scalar, select
from stepwell.builders.scalar_loops import loop, when
from stepwell.ir import Value
from stepwell.ir.types import i1, i32

Matrix = list[list[Scalar]]

_MOST_SWEEPS = 30
"""Jacobi's method converges quadratically, and takes under ten."""


def transposed(a: Matrix) -> Matrix:
    return [list(column) for column in zip(*a, strict=True)]


def integer(like: Scalar, number: int) -> Scalar:
    return like.emitter.constant(number, like.type.with_element(i32))


def _dot(xs: Iterable[Scalar], ys: Iterable[Scalar]) -> Scalar:
    total: Scalar = reduce(operator.add, map(operator.mul, xs, ys))
    return total


def _minus_dot(start: Scalar, xs: Iterable[Scalar], ys: Iterable[Scalar]) -> Scalar:
    return reduce(operator.sub, map(operator.mul, xs, ys), start)


def _first(failures: Sequence[Scalar]) -> Scalar:
    """The number of the first that holds, from 1, or else 0."""
    info = integer(failures[0], 0)
    for number, failed in reversed(list(enumerate(failures, 1))):
        info = select(failed, number, info)
    return info


def _scale(xs: Sequence[Scalar]) -> Scalar:
    """A power of two near the largest size. Dividing by it is exact, and keeps squares from overflowing."""
    largest = reduce(Scalar.at_least, map(abs, xs))
    exponent = ((1 << largest.format.exponent_bits) - 1) << largest.format.mantissa_bits
    least_normal = 2.0 ** (2 - (1 << (largest.format.exponent_bits - 1)))
    return (largest.bits() & exponent).as_float(largest.format).at_least(least_normal)


def cholesky(a: Matrix) -> Scalar:
    """Overwrites the lower triangle with the factor. Returns `info`."""
    failures = []
    for j, pivot_row in enumerate(a):
        square = _minus_dot(pivot_row[j], pivot_row[:j], pivot_row[:j])
        failures.append(square.compare("ule", 0))
        pivot_row[j] = square.sqrt()
        for row in a[j + 1 :]:
            row[j] = _minus_dot(row[j], row[:j], pivot_row[:j]) / pivot_row[j]
    return _first(failures)


def lu(a: Matrix) -> tuple[list[Scalar], Scalar]:
    """Overwrites the matrix with both factors. Returns the pivots and `info`."""
    pivots, failures = [], []
    for k in range(min(len(a), len(a[0]))):
        best, largest = integer(a[k][k], k + 1), abs(a[k][k])
        for i in range(k + 1, len(a)):
            is_larger = abs(a[i][k]) > largest
            best, largest = select(is_larger, i + 1, best), select(is_larger, abs(a[i][k]), largest)
        for i in range(k + 1, len(a)):
            is_best, pairs = best.equals(i + 1), list(zip(a[k], a[i], strict=True))
            a[k], a[i] = [select(is_best, y, x) for x, y in pairs], [select(is_best, x, y) for x, y in pairs]
        pivots.append(best)
        failures.append(a[k][k].equals(0))
        divisor = select(failures[-1], 1, a[k][k])
        for row in a[k + 1 :]:
            row[k] /= divisor
            row[k + 1 :] = [x - row[k] * y for x, y in zip(row[k + 1 :], a[k][k + 1 :], strict=True)]
    return pivots, _first(failures)


def substitute(a: Matrix, side: Sequence[Scalar], is_lower: bool, is_unit: bool) -> list[Scalar]:
    """The x with a x = side, where `a` is triangular."""
    known: dict[int, Scalar] = {}
    for i in range(len(a)) if is_lower else reversed(range(len(a))):
        rest = _minus_dot(side[i], (a[i][j] for j in known), known.values())
        known[i] = rest if is_unit else rest / a[i][i]
    return [known[i] for i in range(len(a))]


def _reflect(column: list[Scalar], k: int, below: Sequence[Scalar], tau: Scalar) -> None:
    """Apply I - tau v vᵀ, where v is 1 at `k` and `below` after it."""
    step = tau * (column[k] + _dot(below, column[k + 1 :]) if below else column[k])
    column[k:] = [column[k] - step, *(x - step * v for x, v in zip(column[k + 1 :], below, strict=True))]


def qr(columns: Matrix) -> list[Scalar]:
    """Overwrites the columns with R and Householder's vectors. Returns each reflection's tau."""
    taus: list[Scalar] = []
    for k, column in enumerate(columns[: len(columns[0])]):
        if k + 1 == len(column):
            return [*taus, column[k].like(0)]
        scale = _scale(column[k:])
        inverse = 1 / scale
        first, *rest = scaled = [x * inverse for x in column[k:]]
        is_done = reduce(operator.and_, (x.equals(0) for x in column[k + 1 :]))
        beta = -_dot(scaled, scaled).sqrt().with_sign_of(first)
        taus.append(select(is_done, 0, (beta - first) / beta))
        factor = select(is_done, 0, 1 / (first - beta))
        column[k:] = [select(is_done, column[k], beta * scale), *(x * factor for x in rest)]
        for other in columns[k + 1 :]:
            _reflect(other, k, column[k + 1 :], taus[-1])
    return taus


def householder_product(vectors: Matrix, taus: Sequence[Scalar]) -> Matrix:
    """The columns of Q, from what `qr` leaves."""
    columns = [[x.like(int(i == j)) for i, x in enumerate(column)] for j, column in enumerate(vectors)]
    for k in reversed(range(len(taus))):
        for column in columns[k:]:
            _reflect(column, k, vectors[k][k + 1 :], taus[k])
    return columns


def _rotation(first: Scalar, second: Scalar, coupling: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """Whether a symmetric 2×2 matrix needs a rotation to be diagonal, and that rotation's tangent and cosine."""
    epsilon = 2.0**-first.format.mantissa_bits
    is_needed = coupling * coupling > (abs(first * second) * epsilon**2).at_least(epsilon**5)
    cotangent = (second - first) / (2 * coupling)
    tangent = select(is_needed, 1 / (cotangent + (cotangent * cotangent + 1).sqrt().with_sign_of(cotangent)), 0)
    return is_needed, tangent, 1 / (tangent * tangent + 1).sqrt()


def _until_settled(a: Matrix, rotate: Callable[[Matrix, int, int], Scalar]) -> Matrix:
    """Jacobi's method: rotate each pair of rows in turn, until no lane needs any rotation."""
    emitter, b, lengths = a[0][0].emitter, a[0][0].emitter.b, list(map(len, a))

    def rows(values: Iterable[Value]) -> Matrix:
        rest = (Scalar(emitter, value) for value in values)
        return [list(itertools.islice(rest, length)) for length in lengths]

    def sweep(_: Value, *values: Value) -> list[Value]:
        now = rows(values)
        moved = reduce(operator.or_, [rotate(now, p, q) for p, q in itertools.combinations(range(len(a)), 2)])
        return [b.value("vector.reduction", [moved.value], i1, kind="or"), *(x.value for row in now for x in row)]

    if len(a) == 1:
        return a
    start = [b.constant(True, i1), *(x.value for row in a for x in row)]
    return rows(loop(b, 0, _MOST_SWEEPS, start, lambda _, *state: when(b, Scalar(emitter, state[0]), state, sweep))[1:])


def _ascending(xs: Sequence[Scalar]) -> list[Scalar]:
    xs = list(xs)
    for end in range(len(xs), 1, -1):
        for i in range(1, end):
            xs[i - 1], xs[i] = xs[i - 1].at_most(xs[i]), xs[i].at_least(xs[i - 1])
    return xs


def _by_scaled(a: Matrix, find: Callable[[Matrix], list[Scalar]]) -> list[Scalar]:
    """Values that grow in proportion to the matrix, in ascending order. They are NaN if it is not finite."""
    elements = [x for row in a for x in row]
    scale, is_finite = _scale(elements), reduce(operator.and_, (x.is_finite() for x in elements))
    inverse = 1 / scale
    found = _ascending(find([[x * inverse for x in row] for row in a]))
    return [select(is_finite, x * scale, math.nan) for x in found]


def eigenvalues(a: Matrix) -> list[Scalar]:
    """Of the symmetric matrix that has this lower triangle, in ascending order."""

    def rotate(lower: Matrix, p: int, q: int) -> Scalar:
        is_needed, tangent, cosine = _rotation(lower[p][p], lower[q][q], lower[q][p])
        shift = tangent * lower[q][p]
        lower[p][p], lower[q][q], lower[q][p] = (
            lower[p][p] - shift,
            lower[q][q] + shift,
            select(is_needed, 0, lower[q][p]),
        )
        for k in (k for k in range(len(lower)) if k not in (p, q)):
            (i, j), (m, n) = (max(k, p), min(k, p)), (max(k, q), min(k, q))
            x, y = lower[i][j], lower[m][n]
            lower[i][j], lower[m][n] = cosine * (x - tangent * y), cosine * (y + tangent * x)
        return is_needed

    triangle = [row[: i + 1] for i, row in enumerate(a)]
    return _by_scaled(triangle, lambda scaled: [row[-1] for row in _until_settled(scaled, rotate)])


def singular_values(a: Matrix) -> list[Scalar]:
    """In descending order: the lengths of the rows, once rotations have made those orthogonal."""

    def rotate(rows: Matrix, p: int, q: int) -> Scalar:
        xs, ys = rows[p], rows[q]
        is_needed, tangent, cosine = _rotation(_dot(xs, xs), _dot(ys, ys), _dot(xs, ys))
        rows[p] = [cosine * (x - tangent * y) for x, y in zip(xs, ys, strict=True)]
        rows[q] = [cosine * (y + tangent * x) for x, y in zip(xs, ys, strict=True)]
        return is_needed

    wide = a if len(a) <= len(a[0]) else transposed(a)
    return _by_scaled(wide, lambda scaled: [_dot(row, row).sqrt() for row in _until_settled(scaled, rotate)])[::-1]
