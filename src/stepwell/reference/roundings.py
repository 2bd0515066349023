"""Other ways to round, each of which a correct compiler may take. Together they show how far results may move."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from stepwell.ir import Type
from stepwell.ir.types import ComplexType, f32, f64
from stepwell.reference.machine import Factors, Rounding
from stepwell.reference.numbers import Array, complex_from, finite_size, float_info, narrow, widen

_APPROXIMATION_ULPS = 2.0


def _is_inexact(type_: Type) -> bool:
    return type_.is_float or type_.is_complex


class Widened(Rounding):
    """Arithmetic keeps floats of fewer bits than `least` in that type. An explicit conversion still rounds."""

    longest_ordered_sum = 0

    def __init__(self, least: Type = f64) -> None:
        self.least = least

    def _kept_as(self, type_: Type) -> Type:
        if type_.is_float and type_.element.width < self.least.width:
            return self.least
        return ComplexType(f64) if type_.is_complex and self.least is f64 else type_

    def hold(self, x: Array, type_: Type) -> Array:
        return x.astype(self._kept_as(type_).dtype, copy=False)

    def result(self, exact: Array, type_: Type, operands: Sequence[Array] = (), approximate: bool = False) -> Array:
        return narrow(exact, self._kept_as(type_))

    def total(
        self, exact: Array, type_: Type, magnitude: Callable[[], Array], terms: int, factors: Factors | None = None
    ) -> Array:
        return narrow(exact, self._kept_as(type_))


class Noisy(Rounding):
    """Each result that has to be rounded first moves at random, by about the error that its op may have.

    With an `activation_step`, one factor of each sum's terms may also be rounded to that part of its largest element.
    """

    longest_ordered_sum = 0

    def __init__(self, seed: int, activation_step: float = 0.0, boldness: int = 1) -> None:
        self.random = np.random.default_rng(seed)
        self.activation_step, self.boldness = activation_step * boldness, boldness
        self.anything = (np.nan, 0.0, np.inf)[seed % 3]

    def _moved(self, exact: Array, error: Array, type_: Type) -> Array:
        """`exact`, give or take `error`. Where the error is not finite, the seed picks NaN, 0 or infinity."""

        def part(x: Array) -> Array:
            sign = self.random.choice([-1.0, 1.0], np.shape(exact))
            moved = np.where(error == 0, x, x + sign * self.random.uniform(0.5, 1.5, np.shape(exact)) * error)
            moved = np.where((np.abs(x) < error) & (self.anything == 0), 0.0, moved)  # It may cancel exactly.
            moved = np.where(np.isfinite(error), moved, self.anything)
            return np.where(np.isnan(moved) | ~np.isfinite(error), np.copysign(moved, sign), moved)

        return narrow(complex_from(part(exact.real), part(exact.imag)) if type_.is_complex else part(exact), type_)

    def result(self, exact: Array, type_: Type, operands: Sequence[Array] = (), approximate: bool = False) -> Array:
        if not _is_inexact(type_):
            return narrow(exact, type_)
        exact, info = np.asarray(exact), float_info(type_)
        error = np.maximum(np.abs(exact) * float(info.eps), float(info.smallest_subnormal))
        on_complex = any(x.dtype.kind == "c" for x in operands)
        if approximate or on_complex:
            error = np.where(exact == 0, 0, error * (_APPROXIMATION_ULPS if type_.element.width >= 32 else 1))
        else:
            error = np.where(_is_exact(exact, type_, operands), 0, error / 2)
        error = np.where(np.isfinite(exact), error, 0)
        if type_.element is f64 and operands and self.anything == 0:  # A fused multiply-add may survive an overflow.
            exact = np.where(np.isinf(exact) & np.isfinite(operands[0]) & np.isfinite(operands[-1]), info.max, exact)
        if on_complex:  # The specification leaves open what complex arithmetic makes of infinities.
            for x in (exact, *operands):
                error = np.where(np.abs(x) < float(info.max), error, np.inf)
        return self._moved(exact, error, type_)

    def total(
        self, exact: Array, type_: Type, magnitude: Callable[[], Array], terms: int, factors: Factors | None = None
    ) -> Array:
        if not _is_inexact(type_):
            return narrow(exact, type_)
        exact, size = np.asarray(exact), np.broadcast_to(magnitude(), np.shape(exact))
        info, summed_in = float_info(type_), np.finfo(type_.dtype if type_.element.width >= 32 else "f4")
        underflow = (
            float(info.smallest_subnormal) + terms * float(summed_in.smallest_subnormal) / 8
        )  # Products may underflow.
        repeats = min(terms, _run_length(factors.x), _run_length(factors.y)) if factors else 1
        error = (size + math.sqrt(terms * repeats) * np.abs(exact)) * float(summed_in.eps) / 2
        error += np.abs(exact) * float(info.eps) / 2 + np.where(size > 0, underflow, 0)
        small_integers = (size == np.rint(size)) & (exact == np.rint(exact)) & (size * float(summed_in.eps) < 2.0**-8)
        if factors and not all((z == np.rint(z)).all() for z in map(finite_size, (factors.x, factors.y))):
            small_integers &= size == 0  # Fractional terms that sum to an integer may still have been rounded.
        error = np.where(small_integers & _is_exact(exact, type_, ()) & (not type_.is_complex), 0, error)
        if self.activation_step:
            error += self.activation_step * (_leverage(factors) if factors else 2 * size / math.sqrt(max(terms, 1)))
        error = np.where(np.isfinite(exact), error, np.inf if type_.is_complex else 0)
        error = np.where(size < float(summed_in.max), error, np.inf)  # In some order, the sum may overflow.
        if type_.is_complex:
            return self._moved(exact, error, type_)
        exact = np.where(exact == 0, self.random.choice([-0.0, 0.0], exact.shape), exact)  # It depends on the order.
        return self._moved(exact, error, type_)


class Snapping(Noisy):
    """Adds no noise, but a result within its error of zero, or else of an integer, becomes that number."""

    def __init__(self) -> None:
        super().__init__(0)

    def _moved(self, exact: Array, error: Array, type_: Type) -> Array:
        whole = np.where(np.abs(exact) < error, 0, np.rint(exact))
        return narrow(np.where((np.abs(exact - whole) < error) & np.isfinite(error), whole, exact), type_)


def _run_length(x: Array) -> float:
    """The mean length of a run of equal elements. Equal terms round the same way, so their errors add up."""
    changes = (
        np.count_nonzero(np.diff(x, axis=axis)) + x.size // length for axis, length in enumerate(x.shape) if length
    )
    return float(x.size / max(1, min(changes, default=1)))


def _leverage(factors: Factors) -> Array:
    """The standard deviation of a sum's error, if either factor were rounded in steps of its largest element.

    The steps do not shrink with the terms, so one outlier coarsens a sum whose other terms are small.
    """
    bilinear, x, y = factors.bilinear, finite_size(factors.x), finite_size(factors.y)

    def norms(power: int) -> list[Array]:
        pairs = (x**power, np.ones_like(y)), (np.ones_like(x), y**power)
        return [bilinear(*pair) ** (1 / power) for pair in pairs]

    (x_length, y_length), (x_largest, y_largest) = norms(2), norms(8)  # A high norm is close to the largest element.
    return np.asarray(np.maximum(x_largest * y_length, y_largest * x_length) / math.sqrt(12))


def _is_exact(exact: Array, type_: Type, operands: Sequence[Array]) -> Array:
    """Whether a result needed no rounding. For f64 nothing wider tells, so the test is that f32 would have held it."""
    if type_.element is f64:
        return (narrow(exact, f32) == exact) | np.any([np.abs(x) == np.abs(exact) for x in operands], axis=0)
    return widen(narrow(exact, type_), type_) == exact
