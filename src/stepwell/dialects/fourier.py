"""The op `stepwell.fft`, and the numbers that Fourier transforms are made of."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.ir import MemRefType, Operation, TensorType, TypedFloat, kinds
from stepwell.ir.definition import AttributeKind, define
from stepwell.ir.types import ComplexType, f32, f64

LONGEST = 2048
"""Two copies of this many complex vectors fit on the stack, and in L2."""
LARGEST_PRIME = 31
"""A prime factor p is written out as about p² instructions."""

_COMPLEX = (ComplexType(f32), ComplexType(f64))
_SCALE = AttributeKind("a float", lambda value: float(kinds.instance_of(float)(value)), lambda x: TypedFloat(x, f64))


def prime_factors(n: int) -> list[int]:
    """In rising order, with repeats."""
    primes, divisor = [], 2
    while n > 1:
        if divisor * divisor > n:
            divisor = n
        while n % divisor == 0:
            primes.append(divisor)
            n //= divisor
        divisor += 1
    return primes


def roots(numerators: NDArray[Any], n: int, sign: int) -> NDArray[Any]:
    """exp(sign * 2πi * numerators / n). Whole quarter turns are split off first, so that they come out exact."""
    quarters = (8 * (numerators % n) + n) // (2 * n)
    angles = (4 * (numerators % n) - quarters * n) * (np.pi / 2 / n)
    found: NDArray[Any] = (np.cos(angles) + 1j * np.sin(angles)) * np.array([1, 1j, -1, -1j, 1])[quarters]
    return found if sign > 0 else found.conj()


def _verify(op: Operation) -> None:
    source, *written = (value.type for value in (*op.operands, *op.results))
    kind = TensorType if op.results else MemRefType
    if len(written) != 1 or not all(isinstance(type_, kind) for type_ in (source, *written)):
        raise op.error("expects a tensor and a result, or else two memrefs")
    if source.rank != 3 or not source.is_static or not source.size or source.element not in _COMPLEX:
        raise op.error(f"expects complex numbers in three static dimensions, found {source}")
    if any(isinstance(type_, MemRefType) and type_.has_layout for type_ in (source, *written)):
        raise op.error("expects dense memrefs")
    if not {op["axis"], op["result_axis"]} <= {1, 2}:
        raise op.error("expects its axes to be 1 or 2")
    outer, rows, columns = source.shape
    shape = source.shape if op["axis"] == op["result_axis"] else (outer, columns, rows)
    if (written[0].shape, written[0].element) != (shape, source.element):
        raise op.error(f"expects to write a {source.with_shape(shape)}, found {written[0]}")
    length = source.shape[op["axis"]]
    if length > LONGEST or max(prime_factors(length), default=1) > LARGEST_PRIME:
        raise op.error(f"takes lengths up to {LONGEST} with prime factors up to {LARGEST_PRIME}, found {length}")


# Fourier transforms along `axis` of a complex array of rank 3, times `scale`. The last two axes trade places if
# `result_axis` is the other one. On memrefs it writes `output`, which does not overlap `input`.
define(
    "stepwell.fft",
    "input output?",
    "result?",
    traits="writes",
    attributes={"inverse": kinds.FLAG, "scale": _SCALE, "axis": kinds.I64, "result_axis": kinds.I64},
    verify=_verify,
)
