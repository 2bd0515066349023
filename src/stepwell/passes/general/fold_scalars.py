"""Folds arithmetic on constants, and identities that hold exactly: for NaN, infinities and -0 too."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from stepwell.ir import AffineMap, Builder, Dense, Operation, Outcome, Value, affine, constant_of, rewrite, splat_of
from stepwell.ir.types import Type, i1, wrap_integer
from stepwell.passes.general import arithmetic
from stepwell.passes.rules import rewrites_in

SMALL_CONSTANT = 1024
"""The most elements that a fold computes. Larger constants are weights, which have a pass of their own."""

_NEUTRAL: dict[str, int | float] = {
    **dict.fromkeys(("arith.addi", "arith.subi", "arith.ori", "arith.xori", "arith.maxui"), 0),
    **dict.fromkeys(("arith.shli", "arith.shrsi", "arith.shrui"), 0),
    **dict.fromkeys(("arith.muli", "arith.divsi", "arith.divui"), 1),
    **dict.fromkeys(("arith.floordivsi", "arith.ceildivsi", "arith.ceildivui"), 1),
    **dict.fromkeys(("arith.andi", "arith.minui"), -1),
    **dict.fromkeys(("arith.mulf", "arith.divf"), 1.0),
    "arith.addf": -0.0,
    "arith.subf": 0.0,
}
_ABSORBING = {"arith.muli": 0, "arith.andi": 0, "arith.minui": 0, "arith.ori": -1, "arith.maxui": -1}
_IDEMPOTENT = tuple(f"arith.{name}" for name in "andi ori maxsi minsi maxui minui maximumf minimumf".split())  # noqa: SIM905
_UNDOES = {
    "arith.negf": ("arith.negf",),
    "arith.bitcast": ("arith.bitcast",),
    "arith.trunci": ("arith.extsi", "arith.extui"),
    "arith.truncf": ("arith.extf",),
    "arith.index_cast": ("arith.index_cast", "arith.index_castui"),
    "arith.index_castui": ("arith.index_cast", "arith.index_castui"),
}


def as_constant(b: Builder, array: Any, type_: Type) -> Value:
    """A constant of the type, from one element or from all of them."""
    array = np.asarray(array)
    if type_.element is not type_:
        return b.constant(Dense(type_, np.broadcast_to(array, type_.shape) if array.ndim else array), type_)
    return b.constant(array.item(), type_)


def survives_as_scalar(array: Any, type_: Type) -> bool:
    """A scalar constant is a Python float, which need not keep the payload of a NaN."""
    return type_.element is not type_ or type_.is_integer or not np.isnan(np.asarray(array).item())


def _is(value: Value, number: int | float) -> bool:
    known = splat_of(value)
    if known is None:
        return False
    if isinstance(number, float):
        return bool(known == number and math.copysign(1, known) == math.copysign(1, number))
    return bool(known == wrap_integer(number, value.type))


@rewrite(*arithmetic.NAMES)
def fold_arithmetic(op: Operation, b: Builder) -> Outcome:
    """2 + 3 -> 5"""
    arrays = []
    for operand in op.operands:
        known = constant_of(operand)
        if known is None or (isinstance(known, Dense) and known.data.size > SMALL_CONSTANT):
            return None
        arrays.append(known.data if isinstance(known, Dense) else known)
    result = arithmetic.evaluate(op, arrays)
    if result is None or (op.name == "arith.bitcast" and not survives_as_scalar(result, op.result.type)):
        return None
    return as_constant(b, result, op.result.type)


@rewrite(*_NEUTRAL)
def drop_neutral_scalar(op: Operation, b: Builder) -> Outcome:
    """x * 1 -> x, and x & 0 -> 0. x + 0.0 and x * 0.0 stay, because of -0.0 and NaN."""
    for x, y in (op.operands, op.operands[::-1]) if op.has("commutative") else (op.operands,):
        if _is(y, _NEUTRAL[op.name]):
            return x
        if op.name in _ABSORBING and _is(y, _ABSORBING[op.name]):
            return y
    return None


@rewrite(*_IDEMPOTENT, "arith.subi", "arith.xori", "arith.cmpi")
def fold_equal_operands(op: Operation, b: Builder) -> Outcome:
    """max(x, x) -> x, and for integers x - x -> 0"""
    if op.operands[0] is not op.operands[1]:
        return None
    if op.name in _IDEMPOTENT:
        return op.operands[0]
    if not op.result.type.is_static:
        return None
    return b.constant(int(op.name == "arith.cmpi" and op["predicate"][-2:] in ("eq", "le", "ge")), op.result.type)


@rewrite("arith.select")
def fold_select(op: Operation, b: Builder) -> Outcome:
    """select(true, x, y) -> x"""
    condition, chosen, otherwise = op.operands
    if (known := splat_of(condition)) is not None or chosen is otherwise:
        return chosen if known else otherwise
    is_condition = chosen.type is condition.type and chosen.type.element is i1 and _is(chosen, 1) and _is(otherwise, 0)
    return condition if is_condition else None


@rewrite(*_UNDOES)
def cancel_round_trip(op: Operation, b: Builder) -> Outcome:
    """trunc(ext(x)) -> x"""
    inner = op.operands[0].made_by(*_UNDOES[op.name])
    if inner is None or inner.operands[0].type is not op.result.type:
        return None
    return inner.operands[0] if inner.result.type.element.width >= op.result.type.element.width else None


@rewrite("arith.extsi", "arith.extui", "arith.trunci")
def merge_integer_casts(op: Operation, b: Builder) -> Outcome:
    """ext(ext(x)) -> ext(x)"""
    inner = op.operands[0].made_by(op.name, "arith.extui" if op.name == "arith.extsi" else op.name)
    return None if inner is None else b.value(inner.name, inner.operands, op.result.type)


@rewrite("complex.re", "complex.im")
def fold_complex_part(op: Operation, b: Builder) -> Outcome:
    """re(create(x, y)) -> x"""
    position = int(op.name == "complex.im")
    if created := op.operands[0].made_by("complex.create"):
        return created.operands[position]
    known = op.operands[0].made_by("complex.constant")
    return b.constant(known["value"][position], op.result.type) if known else None


@rewrite("affine.apply", "affine.min", "affine.max")
def fold_affine(op: Operation, b: Builder) -> Outcome:
    """apply (d0, d1) -> (d0 + d1) to (%i, 4)  ->  apply (d0) -> (d0 + 4) to (%i)"""
    map_, known = op["map"], [splat_of(operand) for operand in op.operands]
    terms, counts = [], [0, 0]
    for position, number in enumerate(known):
        is_symbol = position >= map_.dims
        terms.append((affine.symbol if is_symbol else affine.dim)(counts[is_symbol]) if number is None else number)
        counts[is_symbol] += number is None
    terms = [affine.Affine() + term for term in terms]
    results = tuple(result.substitute(terms[: map_.dims], terms[map_.dims :]) for result in map_.results)
    operands = [operand for operand, number in zip(op.operands, known, strict=True) if number is None]
    if not any(result.terms for result in results):
        return b.constant((max if op.name == "affine.max" else min)(result.constant for result in results))
    if len(results) == 1 and results[0].is_simple:
        atom = results[0].terms[0][0]
        return operands[int(atom.position) + (counts[0] if atom.kind == "s" else 0)]
    if len(operands) == len(known):
        return None
    return b.value(op.name, operands, map=AffineMap(counts[0], results, counts[1]))


REWRITES = rewrites_in(globals())
