"""Maths functions on scalars, vectors and tensors."""

from __future__ import annotations

from stepwell.dialects.arith import FASTMATH, define_test, define_uniform
from stepwell.dialects.constraints import check_same_shape, check_types
from stepwell.dialects.declarations import like_operand, verifies, with_attributes, with_syntax
from stepwell.dialects.type_sets import FLOATS, INTEGERS
from stepwell.ir import Operation
from stepwell.ir.definition import DEFINITIONS

define_uniform("math", "absf ceil floor round roundeven trunc sqrt rsqrt cbrt erf erfc", "operand", FLOATS, FASTMATH)
define_uniform("math", "exp exp2 expm1 log log2 log10 log1p", "operand", FLOATS, FASTMATH)
define_uniform("math", "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", "operand", FLOATS, FASTMATH)
define_uniform("math", "atan2 copysign powf", "lhs rhs", FLOATS, FASTMATH)
define_uniform("math", "fma", "a b c", FLOATS, FASTMATH)
define_uniform("math", "absi ctlz cttz ctpop", "operand", INTEGERS, {})
define_uniform("math", "ipowi", "lhs rhs", INTEGERS, {})
define_uniform("math", "clampf", "value min max", FLOATS, FASTMATH)
DEFINITIONS["math.clampf"].syntax = "$value to [$min, $max] {?fastmath$fastmath?} attr-dict : type($result)"
for _name in ("isnan", "isinf", "isfinite", "isnormal"):
    define_test(f"math.{_name}", "operand", FLOATS, FASTMATH)


@verifies("math.fpowi", "lhs rhs", "result", traits="pure elementwise", infer=like_operand(0))
@with_attributes(**FASTMATH)
@with_syntax("$lhs, $rhs {?fastmath$fastmath?} attr-dict : type($lhs), type($rhs)")
def _verify_integer_power(op: Operation) -> None:
    base, exponent = (operand.type for operand in op.operands)
    FLOATS.check(op, base)
    INTEGERS.check(op, exponent)
    check_same_shape(op, base, exponent)
    check_types(op, "its result", op.results, [base])


@verifies("math.sincos", "operand", "sin cos", traits="pure elementwise", infer=lambda op: [op.operands[0].type] * 2)
@with_attributes(**FASTMATH)
@with_syntax("$operand {?fastmath$fastmath?} attr-dict : type($operand)", result_name=lambda _: ["sin", "cos"])
def _verify_sincos(op: Operation) -> None:
    FLOATS.check(op, op.operands[0].type)
    check_types(op, "its results", op.results, [op.operands[0].type] * 2)
