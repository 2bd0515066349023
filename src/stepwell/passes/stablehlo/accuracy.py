"""Meets the `result_accuracy` that an op asks for, by computing in f64 where the usual code is not enough."""

from __future__ import annotations

from typing import NamedTuple

import ml_dtypes

from stepwell.dialects.stablehlo.attributes import ResultAccuracy
from stepwell.dialects.stablehlo.constraints import real_part
from stepwell.errors import CompileError
from stepwell.ir import Builder, Operation, Type
from stepwell.ir.types import f32, f64


class Bounds(NamedTuple):
    """The most that a function is wrong by, in units of the last place (ULP), on any CPU."""

    single: float
    double: float
    complex: float | None = None
    """In complex128. None if no bound is known for the whole plane."""
    largest: float | None = None
    """No finite real result is larger, so that an absolute tolerance is a relative one too."""


BOUNDS = {
    "stablehlo.cbrt": Bounds(0.51, 4),
    "stablehlo.cosine": Bounds(2, 1.5, 6, largest=1),
    "stablehlo.exp2": Bounds(1.5, 1),
    "stablehlo.exponential": Bounds(2, 2, 6),
    "stablehlo.exponential_minus_one": Bounds(2.5, 2.5),
    "stablehlo.log": Bounds(1.5, 1.5, 6, largest=745),
    "stablehlo.log2": Bounds(2, 2, largest=1074),
    "stablehlo.log_plus_one": Bounds(1.5, 1.5, largest=710),
    "stablehlo.logistic": Bounds(3.5, 3, largest=1),
    "stablehlo.rsqrt": Bounds(1.5, 1.5),
    "stablehlo.sine": Bounds(2, 1.5, 6, largest=1),
    "stablehlo.sqrt": Bounds(0.5, 0.5, 6),
    "stablehlo.tan": Bounds(1.5, 1, 6),
    "stablehlo.tanh": Bounds(3, 3, 6, largest=1),
}
_ROUNDED = 0.51
"""The error of a result that is computed in a much wider type, and then rounded."""


def _allowed(accuracy: ResultAccuracy, element: Type, largest: float | None) -> float:
    """A tolerance in ULP. One ULP of a number is at most epsilon times that number."""
    epsilon = float(ml_dtypes.finfo(real_part(element).dtype).eps)  # type: ignore[no-untyped-call]
    absolute = accuracy.atol / largest if largest and not element.is_complex else 0
    return max(accuracy.ulps, accuracy.rtol / epsilon, absolute / epsilon)


def _least_error(bounds: Bounds, element: Type) -> float | None:
    if element.is_complex:  # These are always computed in f64.
        return bounds.complex and (bounds.complex if real_part(element) is f64 else _ROUNDED)
    return bounds.double if element is f64 else min(bounds.single, _ROUNDED)


def meet_accuracy(op: Operation) -> None:
    """exponential(x) {ulps = 1} -> convert(exponential(convert(x) : f64)) : f32"""
    accuracy, bounds, type_ = op["result_accuracy"], BOUNDS[op.name], op.result.type
    if accuracy is None or accuracy.mode == "DEFAULT":
        return
    allowed = 0.5  # HIGHEST takes anything that is better than the usual code.
    if accuracy.mode == "TOLERANCE":
        allowed, least = _allowed(accuracy, type_.element, bounds.largest), _least_error(bounds, type_.element)
        if least is None or least > allowed:
            asked = f"atol = {accuracy.atol:g}, rtol = {accuracy.rtol:g}, ulps = {accuracy.ulps}"
            best = f"it is within {least} ULP at best" if least else "no bound on its error is known"
            raise op.error(f"cannot meet its result_accuracy ({asked}): in {type_.element}, {best}", CompileError)
    op.attributes["result_accuracy"] = None
    if type_.element is f32 and bounds.single > max(allowed, _ROUNDED):
        b = Builder.before(op)
        wide = b.value("stablehlo.convert", op.operands, type_.with_element(f64))
        op.replace([b.value("stablehlo.convert", [b.value(op.name, [wide])], type_)])
