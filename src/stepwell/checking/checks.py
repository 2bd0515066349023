"""What each kind of check means."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.ir import Operation, Type
from stepwell.ir.types import ComplexType
from stepwell.reference.numbers import ordinal, widen

Array = NDArray[Any]
_UNRELATED = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class Criterion:
    """Floats are within an absolute `tolerance` or, if `ulps` is given, that many steps apart. Integers are equal."""

    tolerance: float = 0.0
    ulps: tuple[int, int] | None = None

    def misses(self, found: Array, expected: Array, type_: Type) -> Array:
        if not (type_.is_float or type_.is_complex):
            return np.asarray(widen(found, type_) != widen(expected, type_))
        if self.ulps is not None:
            distance = ulp_distance(found, expected, type_)
            return np.asarray((distance < np.uint64(self.ulps[0])) | (distance > np.uint64(self.ulps[1])))
        x, y = widen(found, type_), widen(expected, type_)
        return np.asarray(self._apart(x.real, y.real) | self._apart(x.imag, y.imag))

    def _apart(self, x: Array, y: Array) -> Array:
        return np.asarray(~((x == y) | (np.isnan(x) & np.isnan(y)) | (np.abs(x - y) <= self.tolerance)))

    def __str__(self) -> str:
        return (
            f"within {self.ulps[1]} ULP" if self.ulps else f"within {self.tolerance:g}" if self.tolerance else "equal"
        )


_CUSTOM_CALLS = {
    "check.expect_eq": Criterion(),
    "check.expect_close": Criterion(ulps=(0, 3)),
    "check.expect_almost_eq": Criterion(1e-3),
    "check.eq": Criterion(1e-4),
}


def criterion_of(op: Operation) -> Criterion | None:
    """What the op asks for, if it is a check."""
    if op.name == "stablehlo.custom_call":
        return _CUSTOM_CALLS.get(op["call_target_name"])
    if op.name == "check.expect_close":
        return Criterion(ulps=(int(op["min_ulp_difference"]), int(op["max_ulp_difference"])))
    if op.name.startswith("check.expect_almost_eq"):
        return Criterion(op["tolerance"])
    return Criterion() if op.name.startswith("check.expect_eq") else None


def ulp_distance(x: Array, y: Array, type_: Type) -> Array:
    """The distance in units in the last place. -0 and +0 count as equal, and so do all NaNs."""
    element = type_.element
    if isinstance(element, ComplexType):
        parts = ulp_distance(x.real, y.real, element.part), ulp_distance(x.imag, y.imag, element.part)
        return np.asarray(np.maximum(*parts))
    a, b = (place + (place < 0) for place in (ordinal(x, type_), ordinal(y, type_)))
    steps = np.asarray(np.maximum(a, b)).astype(np.uint64) - np.asarray(np.minimum(a, b)).astype(np.uint64)
    x, y = widen(x, type_), widen(y, type_)
    same = (x == y) | (np.isnan(x) & np.isnan(y))
    return np.where(same, np.uint64(0), np.where(np.isfinite(x) & np.isfinite(y), steps, _UNRELATED))
