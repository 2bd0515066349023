"""The `check` and `interpreter` ops of StableHLO's test files."""

from __future__ import annotations

from stepwell.dialects.declarations import operand_types, with_attributes, with_syntax
from stepwell.dialects.stablehlo import expect
from stepwell.dialects.stablehlo.constraints import require
from stepwell.dialects.stablehlo.declare import declare, verifies
from stepwell.ir import Operation, kinds
from stepwell.ir.definition import AttributeKind, Directive
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.types import IntegerType, f64

_TOLERANCE = AttributeKind(
    "a float", kinds.floating(f64).decode, float, lambda p: p.number(f64), lambda value: f"{value:.17e}", 1e-4
)
_ULPS = kinds.integer(IntegerType(64, "ui"))


def _parse_one_type(p: Parser, state: ParseState) -> None:
    start, operands = p.position, state.all_operands()
    p.check_types(operands, [p.type()] * len(operands), start)


_ONE_TYPE = {"one_type": Directive(_parse_one_type, lambda p, op: p.write(op.operands[0].type.text))}


@verifies("check.expect_eq", "lhs rhs", "", traits="", directives=_ONE_TYPE)
@with_syntax("$lhs, $rhs attr-dict : &one_type()")
@verifies("check.expect_almost_eq", "lhs rhs", "", traits="", directives=_ONE_TYPE)
@with_attributes(tolerance=_TOLERANCE)
@with_syntax("$lhs, $rhs{?, tolerance = $tolerance?} attr-dict : &one_type()")
@verifies("check.expect_close", "actual expected", "", traits="")
@with_attributes(max_ulp_difference=_ULPS.optional(1), min_ulp_difference=_ULPS.optional(0))
@with_syntax(
    "$operands{?, max_ulp_difference = $max_ulp_difference?}{?, min_ulp_difference = $min_ulp_difference?}"
    " attr-dict : type($operands)"
)
def _verify_pair(op: Operation) -> None:
    expect.common_type(op, "", op.operands)


@verifies("check.expect_eq_const", "lhs", "", traits="")
@with_attributes(value=kinds.DENSE)
@with_syntax("$lhs, $value attr-dict")
@verifies("check.expect_almost_eq_const", "lhs", "", traits="")
@with_attributes(value=kinds.DENSE, tolerance=_TOLERANCE)
@with_syntax("$lhs, $value{?, tolerance = $tolerance?} attr-dict")
def _verify_against_constant(op: Operation) -> None:
    found, expected = op.operands[0].type, op["value"].type
    require(op, "", found.shape == expected.shape or not found.is_static, f"an operand like {expected}", found)


declare(
    "check.expect_serialized_eq",
    "expected",
    "",
    traits="",
    attributes={"probe_id": kinds.STRING, "iteration": kinds.integer(IntegerType(32, "ui")).optional(0)},
    syntax="$expected, probe_id = $probe_id{?, iter = $iteration?} attr-dict : type($expected)",
)
declare("interpreter.print", "operand", "", traits="", syntax="$operand attr-dict : type($operand)")
declare(
    "interpreter.probe",
    "operand",
    traits="",
    attributes={"probe_id": kinds.STRING},
    infer=operand_types,
    syntax="$operand, probe_id = $probe_id attr-dict : &same_type()",
)


@verifies("interpreter.run_parallel", "inputs*", "results*", traits="", tensors=False)
@with_attributes(infeed=kinds.tuple_of(kinds.SYMBOL).optional(), programs=kinds.tuple_of(kinds.tuple_of(kinds.SYMBOL)))
def _verify_run_parallel(op: Operation) -> None:
    programs = op["programs"]
    require(op, "", programs and programs[0] and len(set(map(len, programs))) == 1, "a full grid of programs")
