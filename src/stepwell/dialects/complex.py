"""Arithmetic on complex scalars."""

from __future__ import annotations

from typing import Any

from stepwell.dialects.arith import FASTMATH, define_test, define_uniform
from stepwell.dialects.constraints import check_same_shape, check_types
from stepwell.dialects.declarations import like_operand, verifies, with_attributes, with_syntax
from stepwell.dialects.type_sets import COMPLEX, NUMBERS, SIZED_INTEGERS
from stepwell.ir import Operation, Type, kinds
from stepwell.ir.attributes import type_of
from stepwell.ir.definition import AttributeKind, define
from stepwell.ir.types import ComplexType

define_uniform("complex", "add mul", "lhs rhs", COMPLEX, FASTMATH, "commutative")
define_uniform("complex", "sub div pow atan2", "lhs rhs", COMPLEX, FASTMATH)
define_uniform("complex", "neg conj sign sqrt rsqrt exp expm1 log log1p sin cos tan tanh", "complex", COMPLEX, FASTMATH)
define_test("complex.eq", "lhs rhs", COMPLEX, {})
define_test("complex.neq", "lhs rhs", COMPLEX, {})


def _part(op: Operation, type_: Type) -> Type:
    if not isinstance(type_, ComplexType):
        raise op.error(f"expects a complex number, found {type_}")
    return type_.part


def _part_of_operand(op: Operation) -> list[Type]:
    return [_part(op, op.operands[0].type)]


for _name in ("re", "im", "abs", "angle"):
    define(
        f"complex.{_name}",
        "complex",
        "result",
        traits="pure elementwise",
        attributes=FASTMATH,
        syntax="$complex {?fastmath$fastmath?} attr-dict : type($complex)",
        infer=_part_of_operand,
        verify=lambda op: check_types(op, "its result", op.results, _part_of_operand(op)),
    )


@verifies(
    "complex.create",
    "real imaginary",
    "complex",
    traits="pure elementwise",
    infer=lambda op: [ComplexType(op.operands[0].type)],
)
@with_syntax("$real, $imaginary attr-dict : type($complex)")
def _verify_create(op: Operation) -> None:
    check_types(op, "its operands", op.operands, [_part(op, op.result.type)] * 2)


@verifies("complex.powi", "lhs rhs", "result", traits="pure elementwise", infer=like_operand(0))
@with_attributes(**FASTMATH)
@with_syntax("$lhs, $rhs {?fastmath$fastmath?} attr-dict : type($result), type($rhs)")
def _verify_integer_power(op: Operation) -> None:
    base, exponent = (operand.type for operand in op.operands)
    COMPLEX.check(op, base)
    SIZED_INTEGERS.check(op, exponent)
    check_same_shape(op, base, exponent)
    check_types(op, "its result", op.results, [base])


@verifies("complex.bitcast", "operand", "result", traits="pure")
@with_syntax("$operand attr-dict : type($operand) to type($result)")
def _verify_bitcast(op: Operation) -> None:
    before, after = op.operands[0].type, op.result.type
    pair, plain = (before, after) if COMPLEX.holds(before) else (after, before)
    if before is not after:
        NUMBERS.check(op, plain)
        check_same_shape(op, before, after)
        if plain.width != 2 * _part(op, pair).width:
            raise op.error(f"expects types of one width, found {before} and {after}")


def _pair(value: Any) -> tuple[float, float]:
    real, imaginary = map(kinds.instance_of(float), kinds.instance_of(tuple)(value))
    return real, imaginary


@verifies("complex.constant", results="complex", traits="pure constant")
@with_attributes(value=AttributeKind("a list of two floats", _pair))
@with_syntax("$value attr-dict : type($complex)", result_name="cst")
def _verify_constant(op: Operation) -> None:
    part = _part(op, op.result.type)
    if any(type_of(number) is not part for number in op["value"]):
        raise op.error(f"expects two numbers of type {part}")
