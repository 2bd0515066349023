"""Turns a test function into a program that a compiler cannot fold, and checks to make on its results.

func.func @case() {                            func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %x = stablehlo.constant dense<[1.0, 4.0]>      %y = stablehlo.sqrt %x
  %y = stablehlo.sqrt %x                  ->     return %y
  check.expect_eq_const %y, dense<[1.0, 2.0]>  }
}
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from stepwell.checking.checks import Array, Criterion, criterion_of
from stepwell.dialects import func
from stepwell.errors import CompileError, Location
from stepwell.ir import Builder, Dense, Operation, Type, Value, constant_of, erase_dead, symbols

_FIRST_SHAPE_OPERAND = {
    "stablehlo.dynamic_broadcast_in_dim": 1,
    "stablehlo.dynamic_conv": 2,
    "stablehlo.dynamic_gather": 2,
    "stablehlo.dynamic_iota": 0,
    "stablehlo.dynamic_pad": 2,
    "stablehlo.dynamic_reshape": 1,
    "stablehlo.real_dynamic_slice": 1,
    "stablehlo.set_dimension_size": 1,
}
_CONTROL_FLOW = ("func.func", "stablehlo.while", "stablehlo.if", "stablehlo.case")


@dataclass(frozen=True)
class Check:
    """Each side is an array, or the number of a result."""

    criterion: Criterion
    found: int
    expected: int | Array
    type: Type
    location: Location | None


@dataclass
class Case:
    module: Operation
    function: str
    arguments: list[Array] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)


def case_names(module: Operation) -> list[str]:
    """`main` or, without one, each public function; but none that needs arguments."""
    public = {function["sym_name"]: function for function in func.functions(module) if func.is_public(function)}
    return [name for name in (["main"] if "main" in public else public) if not public[name].body.arguments]


def make_case(source: Operation, name: str) -> Case:
    case = Case(source.clone(), name)
    function = symbols(case.module)[name]
    inline_calls(case.module, function)
    _return_what_is_checked(case, function)
    erase_dead(function)
    case.arguments = make_constants_arguments(function)
    for other in func.functions(case.module):
        other.attributes["sym_visibility"] = "public" if other is function else "private"
    return case


def inline_calls(module: Operation, function: Operation) -> None:
    """Each round inlines one level of calls. Without recursion, calls nest no deeper than there are functions."""
    table = symbols(module)
    for _ in table:
        for call in function.walk("func.call"):
            if len(table[call["callee"]].regions[0].blocks) == 1:
                call.replace(Builder.before(call).inline(table[call["callee"]].body, call.operands))


def _return_what_is_checked(case: Case, function: Operation) -> None:
    end = function.body.terminator
    results: list[Value] = []

    def returned(value: Value) -> int:
        results.append(value)
        return len(results) - 1

    for op in function.walk():
        if (criterion := criterion_of(op)) is None:
            continue
        if op.parent_op is not function:
            raise op.error("is inside a region, so it cannot be made outside the program", CompileError)
        found, *other = sorted(op.operands, key=lambda value: constant_of(value) is not None)
        known = constant_of(other[0]) if other else op["value"]
        expected = known.array if isinstance(known, Dense) else returned(other[0])
        case.checks.append(Check(criterion, returned(found), expected, found.type, op.location))
        b = Builder.before(op)
        op.replace([b.value("stablehlo.constant", value=Dense(result.type, True)) for result in op.results])
    end.set_operands(results or end.operands)
    func.set_signature(function, [value.type for value in end.operands], res_attrs=[])


def make_constants_arguments(function: Operation) -> list[Array]:
    """Add an argument for each constant, apart from those that shapes come from, and return their values."""
    shaping = _shape_sources(function)
    arrays = []
    for op in function.walk("stablehlo.constant"):
        if op.result not in shaping and op.parent_op is not None and op.parent_op.name in _CONTROL_FLOW:
            arrays.append(np.array(op["value"].array).view(op.result.type.dtype))
            op.replace([function.body.add_argument(op.result.type)])
    func.set_signature(function)
    return arrays


def _shape_sources(function: Operation) -> set[Value]:
    found: set[Value] = set()
    for op in reversed(function.walk()):
        if op.name != "stablehlo.get_dimension_size" and found.intersection(op.results):
            found.update(op.operands)
        found.update(op.operands[_FIRST_SHAPE_OPERAND.get(op.name, len(op.operands)) :])
    return found
