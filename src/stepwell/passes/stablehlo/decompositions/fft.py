"""fft, in terms of `stepwell.fft`: a batch of complex transforms that are short enough to run in the cache.

A longer transform is two batches of short ones (Cooley and Tukey). A length with a large prime factor becomes a
convolution (Bluestein). A real transform is a complex one of half the length.
"""

from __future__ import annotations

import math

import numpy as np

from stepwell.builders.arrays import Array, apply, concatenate, zeros
from stepwell.dialects.fourier import LARGEST_PRIME, LONGEST, prime_factors, roots
from stepwell.ir import Operation, TensorType
from stepwell.passes.stablehlo.decompositions import decomposition
from stepwell.sizes import is_symbolic, likely

_FORWARD, _INVERSE = -1, 1
_FULL_BATCH = 4
"""With fewer transforms than this, most lanes of a vector would be idle."""
_SHORT = 64
"""Up to this length, saving work is not worth another pass, or its rounding."""


def _in_cache(x: Array, sign: int, scale: float, axis: int, result_axis: int) -> Array:
    shape = x.shape if axis == result_axis else (x.shape[0], x.shape[2], x.shape[1])
    details = {"inverse": sign == _INVERSE, "scale": scale, "axis": axis, "result_axis": result_axis}
    return Array(x.b, x.b.value("stepwell.fft", [x.value], TensorType(shape, x.element), **details))


def _in_two_steps(x: Array, sign: int, scale: float) -> Array:
    """See the axis as a matrix. Transform its columns, turn each element by a root, and transform its rows."""
    outer, n, inner = x.shape
    columns = max(divisor for divisor in range(1, min(math.isqrt(n), LONGEST) + 1) if n % divisor == 0)
    rows = n // columns
    turns = roots(np.outer(np.arange(rows), np.arange(columns)), n, sign)[..., None]
    y = _along_middle(x.reshape(outer, rows, columns * inner), sign).reshape(outer, rows, columns, inner)
    y = y * y.like(turns)
    if inner == 1:
        return _in_cache(y.reshape(outer, rows, columns), sign, scale, 2, 1).reshape(*x.shape)
    return _along_middle(y.swap_axes(1, 2).reshape(outer, columns, rows * inner), sign, scale).reshape(*x.shape)


def _by_convolution(x: Array, sign: int, scale: float) -> Array:
    """jk = (j² + k² - (k - j)²) / 2, so the transform is a convolution with a chirp, which may be padded."""
    n = x.shape[1]
    size = min(odd << ((2 * n - 2) // odd).bit_length() for odd in (1, 3, 5))
    chirp = roots(np.arange(n) ** 2, 2 * n, sign)
    kernel = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
    rows = x.swap_axes(1, 2)
    spectrum = _transform((rows * x.like(chirp)).pad_end(size - n), -1, _FORWARD)
    convolved = _transform(spectrum * x.like(np.fft.fft(kernel) * (scale / size)), -1, _INVERSE)
    return (convolved[:, :, :n] * x.like(chirp)).swap_axes(1, 2)


def _along_middle(x: Array, sign: int, scale: float = 1.0) -> Array:
    outer, n, inner = x.shape
    if is_symbolic(inner):  # Neighbouring columns are loaded as one vector, so their number must be known.
        return _transform(x.swap_axes(1, 2), 2, sign, scale).swap_axes(1, 2)
    primes = prime_factors(n)
    if max(primes, default=1) > LARGEST_PRIME:
        return _by_convolution(x, sign, scale)
    if n > LONGEST or (n > _SHORT and (inner if inner > 1 else likely(outer)) < _FULL_BATCH):
        return _in_two_steps(x, sign, scale)
    if inner > 1:
        return _in_cache(x, sign, scale, 1, 1)
    return _in_cache(x.reshape(1, outer, n), sign, scale, 2, 2).reshape(*x.shape)


def _transform(x: Array, axis: int, sign: int, scale: float = 1.0) -> Array:
    """Along one axis."""
    axis %= x.rank
    return _along_middle(x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1), sign, scale).reshape(*x.shape)


def _without_imaginary_parts(x: Array) -> Array:
    return apply("complex", x.real, zeros(x.b, x.shape, x.real.element))


def _from_real(rows: Array) -> Array:
    """The frequencies from 0 to n / 2."""
    n = rows.shape[1]
    half = n // 2
    if n % 2 or n <= _SHORT:
        return _transform(_without_imaginary_parts(rows), 1, _FORWARD)[:, : half + 1]
    # The even samples as real parts and the odd as imaginary parts take one transform of half the length.
    packed = _transform(apply("complex", rows[:, 0::2], rows[:, 1::2]), 1, _FORWARD, 0.5)
    ahead, mirrored = packed[:, 1:], packed[:, 1:].flip(1).conjugate()
    between = ahead + mirrored + (ahead - mirrored) * packed.like(-1j * roots(np.arange(1, half), n, _FORWARD))
    even, odd = packed[:, :1].real * 2, packed[:, :1].imag * 2
    return concatenate([_without_imaginary_parts(even + odd), between, _without_imaginary_parts(even - odd)], 1)


def _to_real(rows: Array, n: int, scale: float) -> Array:
    """The inverse of `_from_real`. The imaginary parts of frequencies 0 and n / 2 are ignored."""
    first, ahead, last = rows[:, :1], rows[:, 1 : (n + 1) // 2], rows[:, (n + 1) // 2 :]
    mirrored = ahead.flip(1).conjugate()
    if n % 2 or n <= _SHORT:
        whole = concatenate([_without_imaginary_parts(first), ahead, _without_imaginary_parts(last), mirrored], 1)
        return _transform(whole, 1, _INVERSE, scale).real
    between = ahead + mirrored + (ahead - mirrored) * rows.like(1j * roots(np.arange(1, n // 2), n, _INVERSE))
    ends = apply("complex", first.real + last.real, first.real - last.real)
    packed = _transform(concatenate([ends, between], 1), 1, _INVERSE, scale).reshape(-1, 1)
    return concatenate([packed.real, packed.imag], 1)


@decomposition("stablehlo.fft")
def fft(op: Operation, x: Array) -> Array:
    kind, lengths, shape = op["fft_type"], op["fft_length"], op.result.shape
    if not x.size:
        return zeros(x.b, shape, op.result.type.element)
    sign, scale = (_INVERSE, 1 / math.prod(lengths)) if kind.startswith("I") else (_FORWARD, 1.0)
    if kind == "RFFT":
        x = _from_real(x.reshape(-1, lengths[-1])).reshape(*shape)
    for axis in range(-len(lengths), -1):
        x = _transform(x, axis, sign)
    if kind == "IRFFT":
        return _to_real(x.reshape(-1, x.shape[-1]), lengths[-1], scale).reshape(*shape)
    return x if kind == "RFFT" else _transform(x, -1, sign, scale)


REWRITES = [fft]
