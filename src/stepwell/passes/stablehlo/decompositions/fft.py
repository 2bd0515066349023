"""fft, as matrix products on real arrays.

A complex array is held as planes: an array whose first axis has the real and then the imaginary parts. A short axis is
multiplied by a table of cosines and a table of sines. A long one is split into factors, with a small product for each
(Cooley and Tukey, in Stockham's order). A length with a large prime factor becomes a convolution (Bluestein).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.ir import Operation
from stepwell.passes.stablehlo.decompositions.array import (
    Array,
    apply,
    concatenate,
    decomposition,
    einsum,
    stack,
    zeros,
)

_DIRECT_LENGTH = 128
"""The longest axis, and the largest prime factor, that is transformed by one table."""
_RADIX = 16
_FORWARD, _INVERSE = -1, 1


def _roots(numerators: NDArray[Any], n: int, sign: int) -> NDArray[Any]:
    """exp(sign * 2πi * numerators / n). Whole quarter turns are split off first, so that they come out exact."""
    quarters = (8 * (numerators % n) + n) // (2 * n)
    angles = (4 * (numerators % n) - quarters * n) * (np.pi / 2 / n)
    roots: NDArray[Any] = (np.cos(angles) + 1j * np.sin(angles)) * np.array([1, 1j, -1, -1j, 1])[quarters]
    return roots if sign > 0 else roots.conj()


def _table(rows: int, columns: int, n: int, sign: int) -> NDArray[Any]:
    return _roots(np.outer(np.arange(rows), np.arange(columns)), n, sign)


def _signs(planes: Array) -> Array:
    return planes.like(np.array([-1.0, 1.0])).broadcast(planes.shape, [0])


def _times(planes: Array, factors: NDArray[Any]) -> Array:
    """The complex product with a table, which is broadcast as NumPy would."""
    return planes * planes.like(factors.real) + planes.flip(0) * _signs(planes) * planes.like(factors.imag)


def _radices(n: int) -> list[int]:
    """Factors of n that are near _RADIX, except for larger primes."""
    primes, divisor = [], 2
    while n > 1:
        if divisor * divisor > n:
            divisor = n
        while n % divisor == 0:
            primes.append(divisor)
            n //= divisor
        divisor += 1
    radices = [prime for prime in primes if prime > _RADIX]
    small = [prime for prime in primes if prime <= _RADIX]
    groups = [1] * (max(round(math.log(math.prod(small), _RADIX)), 1) if small else 0)
    for prime in reversed(small):
        groups[groups.index(min(groups))] *= prime
    return sorted(radices + groups, reverse=True)


def _by_stages(planes: Array, sign: int) -> Array:
    """The layout is (inputs still to be combined, frequencies so far, batch), so a stage is one plain matmul."""
    _, batch, n = planes.shape
    planes, done = planes.swap_axes(1, 2), batch
    for radix in _radices(n):
        rest, table = n * batch // done // radix, _table(radix, radix, radix, sign)
        matrix = planes.like(np.block([[table.real, -table.imag], [table.imag, table.real]]))
        planes = einsum("kr,rm->km", matrix, planes.reshape(2 * radix, -1)).reshape(2, radix, rest, done)
        planes = planes.swap_axes(1, 2)
        if rest > 1:
            planes = _times(planes, _table(rest, radix, rest * radix, sign)[..., None])
        done *= radix
    return planes.reshape(2, n, batch).swap_axes(1, 2)


def _by_convolution(planes: Array, sign: int) -> Array:
    """jk = (j² + k² - (k - j)²) / 2, so the transform is a convolution with a chirp, which may be padded."""
    n = planes.shape[-1]
    size = min(odd << ((2 * n - 2) // odd).bit_length() for odd in (1, 3, 5))
    chirp = _roots(np.arange(n) ** 2, 2 * n, sign)
    kernel = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
    spectrum = _by_stages(_times(planes, chirp).pad_end(size - n), _FORWARD)
    return _times(_by_stages(_times(spectrum, np.fft.fft(kernel) / size), _INVERSE)[:, :, :n], chirp)


def _cosine_and_sine_sums(x: Array, count: int, sign: int) -> tuple[Array, Array]:
    """For the first `count` frequencies of the last axis.

    Elements j and n - j meet the same cosines and opposite sines. Pairing them first halves the work and the sums.
    """
    n, rows = x.shape[-1], x.reshape(-1, x.shape[-1])
    terms = np.arange(n // 2 + 1)
    table = _table(len(terms), count, n, sign) * np.where(2 * terms % n, 1, 0.5)[:, None]
    low, high = rows[:, : len(terms)], concatenate([rows[:, :1], rows[:, n - n // 2 :].flip(1)], 1)
    cosines = einsum("bj,jk->bk", low + high, x.like(table.real))
    sines = einsum("bj,jk->bk", low - high, x.like(table.imag))
    return cosines.reshape(*x.shape[:-1], count), sines.reshape(*x.shape[:-1], count)


def _transform(planes: Array, axis: int, sign: int) -> Array:
    """Along one axis, without scaling."""
    n, moved = planes.shape[axis], planes.swap_axes(axis, -1)
    rows = moved.reshape(2, -1, n)
    if n <= _DIRECT_LENGTH:
        cosines, sines = _cosine_and_sine_sums(rows, n, sign)
        rows = cosines + sines.flip(0) * _signs(sines)
    else:
        rows = (_by_stages if max(_radices(n)) <= _DIRECT_LENGTH else _by_convolution)(rows, sign)
    return rows.reshape(*moved.shape).swap_axes(axis, -1)


def _conjugate(planes: Array) -> Array:
    return planes * -_signs(planes)


def _from_real(rows: Array) -> Array:
    """The planes of the frequencies from 0 to n / 2."""
    n = rows.shape[1]
    half = n // 2
    if n <= _DIRECT_LENGTH:
        return stack(_cosine_and_sine_sums(rows, half + 1, _FORWARD), 0)
    if n % 2:
        return _transform(stack([rows, zeros(rows.b, rows.shape, rows.element)], 0), -1, _FORWARD)[:, :, : half + 1]
    # The even samples as real parts and the odd as imaginary parts take one transform of half the length.
    packed = _transform(rows.reshape(-1, half, 2).transpose(2, 0, 1), -1, _FORWARD)
    packed = concatenate([packed, packed[:, :, :1]], 2)
    mirrored = _conjugate(packed.flip(2))
    return (packed + mirrored + _times(packed - mirrored, -1j * _roots(np.arange(half + 1), n, _FORWARD))) * 0.5


def _to_real(planes: Array, n: int) -> Array:
    """The inverse of `_from_real`, times n. The imaginary parts of frequencies 0 and n / 2 are ignored."""
    count = planes.shape[2]
    paired = (2 * np.arange(count)) % n != 0
    if n <= _DIRECT_LENGTH:
        table = _table(count, n, n, _INVERSE) * (1 + paired)[:, None]
        cosines, sines = planes.like(table.real), planes.like(table.imag)
        return einsum("bk,kj->bj", planes[0], cosines) - einsum("bk,kj->bj", planes[1], sines)
    if n % 2:
        return _transform(concatenate([planes, _conjugate(planes[:, :, 1:].flip(2))], 2), -1, _INVERSE)[0]
    planes = planes * planes.like(np.array([np.ones(count), paired])[:, None])
    low, mirrored = planes[:, :, :-1], _conjugate(planes[:, :, 1:].flip(2))
    packed = low + mirrored + _times(low - mirrored, 1j * _roots(np.arange(count - 1), n, _INVERSE))
    return _transform(packed, -1, _INVERSE).transpose(1, 2, 0).reshape(-1, n)


@decomposition("stablehlo.fft")
def fft(op: Operation, x: Array) -> Array:
    kind, lengths, shape = op["fft_type"], op["fft_length"], op.result.shape
    if not x.size:
        return zeros(x.b, shape, op.result.type.element)
    planes = _from_real(x.reshape(-1, lengths[-1])).reshape(2, *shape) if kind == "RFFT" else stack([x.real, x.imag], 0)
    inverse = kind.startswith("I")
    for axis in range(-len(lengths), -1 if kind.endswith("RFFT") else 0):
        planes = _transform(planes, axis, _INVERSE if inverse else _FORWARD)
    if kind == "IRFFT":
        return _to_real(planes.reshape(2, -1, x.shape[-1]), lengths[-1]).reshape(*shape) / math.prod(lengths)
    if inverse:
        planes = planes / math.prod(lengths)
    return apply("complex", planes[0], planes[1])


REWRITES = [fft]
