"""Short Fourier transforms as straight-line arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepwell.builders.complex_numbers import Complex
from stepwell.builders.formulas import fma
from stepwell.dialects.fourier import prime_factors, roots


def turned(z: Complex, root: Complex) -> Complex:
    """The product, with fused multiply-adds."""
    return Complex(fma(z.re, root.re, -(z.im * root.im)), fma(z.re, root.im, z.im * root.re))


def _turned_by_constant(z: Complex, root: complex) -> Complex:
    quarter_turns = {1: lambda: z, 1j: z.times_i, -1: z.__neg__, -1j: z.over_i}
    return quarter_turns[root]() if root in quarter_turns else turned(z, z.like(root.real, root.imag))


def _weighted_sum(start: Complex | None, terms: Sequence[Complex], weights: Sequence[float]) -> Complex:
    if (half := len(terms) // 2) > 2:  # Two chains are faster than a long one, and round less.
        return _weighted_sum(start, terms[:half], weights[:half]) + _weighted_sum(None, terms[half:], weights[half:])
    for z, weight in zip(terms, weights, strict=True):
        start = z.scaled(weight) if start is None else Complex(fma(z.re, weight, start.re), fma(z.im, weight, start.im))
    assert start is not None
    return start


def _total(terms: Sequence[Complex]) -> Complex:
    middle = len(terms) // 2
    return _total(terms[:middle]) + _total(terms[middle:]) if middle else terms[0]


def _of_odd_prime(x: Sequence[Complex], sign: int) -> list[Complex]:
    """Elements j and n - j meet the same cosines and opposite sines, and so do frequencies k and n - k."""
    n, pairs = len(x), range(1, len(x) // 2 + 1)
    sums, differences = [x[j] + x[n - j] for j in pairs], [x[j] - x[n - j] for j in pairs]
    result = [_total([x[0], *sums])] * n
    for k in pairs:
        table = roots(np.array(pairs) * k, n, sign)
        even = _weighted_sum(x[0], sums, table.real.tolist())
        odd = _weighted_sum(None, differences, table.imag.tolist()).times_i()
        result[k], result[n - k] = even + odd, even - odd
    return result


def butterfly(x: Sequence[Complex], sign: int) -> list[Complex]:
    """y[k] = sum(j) x[j] exp(sign * 2πi jk / n)"""
    n = len(x)
    if n <= 2:
        return [x[0] + x[1], x[0] - x[1]] if n == 2 else list(x)
    prime = prime_factors(n)[0]
    if prime == n:
        return _of_odd_prime(x, sign)
    rest = n // prime
    parts = [butterfly(x[start::prime], sign) for start in range(prime)]
    result = list(x)
    for k in range(rest):
        turns = roots(np.arange(prime) * k, n, sign).tolist()
        result[k::rest] = butterfly([_turned_by_constant(y[k], w) for y, w in zip(parts, turns, strict=True)], sign)
    return result
