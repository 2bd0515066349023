"""Integer and float arithmetic on scalars, vectors and tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from stepwell.dialects.constraints import check_same_shape, check_types
from stepwell.dialects.declarations import like_operand, verifies, with_attributes, with_directives, with_syntax
from stepwell.dialects.type_sets import BOOLEANS, FLOATS, INTEGERS, NUMBERS, SIZED_INTEGERS, TypeSet
from stepwell.ir import Builder, DialectAttribute, Operation, Type, TypedInt, Value, VectorType, kinds
from stepwell.ir.attributes import Dense, type_of
from stepwell.ir.definition import AttributeKind, Directive, define
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import ComplexType, f32, i1, i32, i64, index

INTEGER_PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge"
FLOAT_PREDICATES = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"


def _flags(name: str) -> AttributeKind:
    """Promises such as `fastmath<fast>`. They are kept, and nothing relies on them."""
    return AttributeKind(
        f"#arith.{name}<...>",
        lambda value: kinds.instance_of(str)(kinds.instance_of(DialectAttribute)(value).body),
        lambda value: DialectAttribute(f"arith.{name}", value),
        lambda p: "none" if not p.peek("<") else p.bracketed_text(),
        lambda value: f"<{value}>",
        default="none",
    )


def _numbered(cases: str, type_: Type = i64) -> AttributeKind:
    return kinds.enumeration(cases, lambda word: TypedInt(cases.split().index(word), type_))


FASTMATH = {"fastmath": _flags("fastmath")}
_OVERFLOW = {"overflowFlags": _flags("overflow")}
_EXACT = {"isExact": kinds.FLAG}
_NON_NEGATIVE = {"nonNeg": kinds.FLAG}
_ROUNDING = {"roundingmode": _numbered("to_nearest_even", i32).optional()} | FASTMATH
_FLAG_SYNTAX = {
    "fastmath": "{?fastmath$fastmath?}",
    "overflowFlags": "{?overflow$overflowFlags?}",
    "isExact": "{?exact$isExact?}",
    "nonNeg": "{?nneg$nonNeg?}",
    "roundingmode": "&rounding(roundingmode)",
}


def _parse_rounding(p: Parser, state: ParseState, name: str) -> None:
    if p.accept("to_nearest_even"):
        state.attributes[name] = "to_nearest_even"


_DIRECTIVES = {"rounding": Directive(_parse_rounding, lambda p, op, name: p.write(op[name] or ""))}


def _flag_syntax(flags: dict[str, AttributeKind]) -> str:
    return " ".join([*(_FLAG_SYNTAX[name] for name in flags), "attr-dict"])


def _listed(operands: str) -> str:
    return ", ".join(f"${name}" for name in operands.split())


def _verify_uniform(kind: TypeSet, op: Operation) -> None:
    type_ = op.results[0].type
    kind.check(op, type_)
    check_types(op, "its operands", op.operands, [type_] * len(op.operands))


def define_uniform(
    dialect: str, names: str, operands: str, kind: TypeSet, flags: dict[str, AttributeKind], traits: str = ""
) -> None:
    """Declare elementwise ops whose operands and result have one type."""
    for name in names.split():
        define(
            f"{dialect}.{name}",
            operands,
            "result",
            traits=f"pure elementwise {traits}",
            attributes=flags,
            syntax=f"{_listed(operands)} {_flag_syntax(flags)} : type($result)",
            directives=_DIRECTIVES,
            infer=like_operand(0),
            verify=functools.partial(_verify_uniform, kind),
        )


def define_test(name: str, operands: str, kind: TypeSet, flags: dict[str, AttributeKind], predicates: str = "") -> None:
    """Declare an elementwise op that gives `i1` from operands of one type."""

    def infer(op: Operation) -> list[Type]:
        return [op.operands[0].type.with_element(i1)]

    def verify(op: Operation) -> None:
        kind.check(op, op.operands[0].type)
        check_types(op, "its operands", op.operands, [op.operands[0].type] * len(op.operands))
        check_types(op, "its result", op.results, infer(op))

    define(
        name,
        operands,
        "result",
        traits="pure elementwise",
        attributes=flags | ({"predicate": _numbered(predicates)} if predicates else {}),
        syntax=f"{'$predicate, ' if predicates else ''}{_listed(operands)} {_flag_syntax(flags)}"
        f" : type(${operands.split()[0]})",
        infer=infer,
        verify=verify,
    )


def _define_cast(
    names: str,
    source: TypeSet,
    target: TypeSet,
    flags: dict[str, AttributeKind],
    rule: tuple[str, Callable[[Type, Type], bool]] | None = None,
    operands: str = "in",
) -> None:
    def verify(op: Operation) -> None:
        before, after = op.operands[0].type, op.result.type
        target.check(op, after)
        for operand in op.operands:
            source.check(op, operand.type)
            check_same_shape(op, operand.type, after)
        if rule is not None and not rule[1](before.element, after.element):
            raise op.error(f"expects {rule[0]}, found {before} to {after}")

    for name in names.split():
        define(
            f"arith.{name}",
            operands,
            "out",
            traits="pure elementwise",
            attributes=flags,
            syntax=f"{_listed(operands)} {_flag_syntax(flags)} : type($operands) to type($out)",
            directives=_DIRECTIVES,
            verify=verify,
        )


def _widths(description: str, compare: Callable[[int, int], bool]) -> tuple[str, Callable[[Type, Type], bool]]:
    return description, lambda before, after: compare(before.width, after.width)


_WIDER = _widths("a wider result", operator.lt)
_NARROWER = _widths("a narrower result", operator.gt)
_SAME_WIDTH = "another type of one width", lambda before, after: before is not after and before.width == after.width
_ONE_INDEX = "index on exactly one side", lambda before, after: (before is index) != (after is index)

define_uniform("arith", "addi muli", "lhs rhs", INTEGERS, _OVERFLOW, "commutative")
define_uniform("arith", "subi shli", "lhs rhs", INTEGERS, _OVERFLOW)
define_uniform("arith", "andi ori xori maxsi maxui minsi minui", "lhs rhs", INTEGERS, {}, "commutative")
define_uniform("arith", "divsi divui shrsi shrui", "lhs rhs", INTEGERS, _EXACT)
define_uniform("arith", "ceildivsi ceildivui floordivsi remsi remui", "lhs rhs", INTEGERS, {})
define_uniform("arith", "addf mulf", "lhs rhs", FLOATS, _ROUNDING, "commutative")
define_uniform("arith", "subf divf", "lhs rhs", FLOATS, _ROUNDING)
define_uniform(
    "arith", "maximumf minimumf maxnumf minnumf maximumnumf minimumnumf", "lhs rhs", FLOATS, FASTMATH, "commutative"
)
define_uniform("arith", "remf", "lhs rhs", FLOATS, FASTMATH)
define_uniform("arith", "negf flush_denormals", "operand", FLOATS, FASTMATH)
define_test("arith.cmpi", "lhs rhs", INTEGERS, {}, INTEGER_PREDICATES)
define_test("arith.cmpf", "lhs rhs", FLOATS, FASTMATH, FLOAT_PREDICATES)
_define_cast("extsi", SIZED_INTEGERS, SIZED_INTEGERS, {}, _WIDER)
_define_cast("extui", SIZED_INTEGERS, SIZED_INTEGERS, _NON_NEGATIVE, _WIDER)
_define_cast("trunci", SIZED_INTEGERS, SIZED_INTEGERS, _OVERFLOW, _NARROWER)
_define_cast("extf", FLOATS, FLOATS, FASTMATH, _WIDER)
_define_cast("truncf", FLOATS, FLOATS, _ROUNDING, _NARROWER)
_define_cast("convertf", FLOATS, FLOATS, _ROUNDING, _SAME_WIDTH)
_define_cast("scaling_extf", FLOATS, FLOATS, FASTMATH, _WIDER, "in scale")
_define_cast("scaling_truncf", FLOATS, FLOATS, _ROUNDING, _NARROWER, "in scale")
_define_cast("sitofp", SIZED_INTEGERS, FLOATS, {})
_define_cast("uitofp", SIZED_INTEGERS, FLOATS, _NON_NEGATIVE)
_define_cast("fptosi fptoui", FLOATS, SIZED_INTEGERS, {})
_define_cast("index_cast", INTEGERS, INTEGERS, {}, _ONE_INDEX)
_define_cast("index_castui", INTEGERS, INTEGERS, _NON_NEGATIVE, _ONE_INDEX)
_define_cast("bitcast", NUMBERS, NUMBERS, {}, _widths("elements of one width", operator.eq))


def _define_extended(name: str, results: str, second: Callable[[Type], Type], types: str) -> None:
    def infer(op: Operation) -> list[Type]:
        return [op.operands[0].type, second(op.operands[0].type)]

    def verify(op: Operation) -> None:
        _verify_uniform(INTEGERS, op)
        check_types(op, "its results", op.results, infer(op))

    define(
        name,
        "lhs rhs",
        results,
        traits="pure elementwise" + " commutative" * ("subui" not in name),
        syntax=f"$lhs, $rhs attr-dict : {types}",
        infer=infer,
        verify=verify,
        result_name=lambda _: results.split(),
    )


_define_extended("arith.addui_extended", "sum overflow", lambda t: t.with_element(i1), "type($sum), type($overflow)")
_define_extended("arith.subui_extended", "diff borrow", lambda t: t.with_element(i1), "type($diff), type($borrow)")
_define_extended("arith.mulsi_extended", "low high", lambda t: t, "type($lhs)")
_define_extended("arith.mului_extended", "low high", lambda t: t, "type($lhs)")


def _parse_select_types(p: Parser, state: ParseState) -> None:
    state.types["result"] = p.types()[-1:]


def _print_select_types(p: Printer, op: Operation) -> None:
    p.write(p.types(op.results if op.operands[0].type is i1 else [op.operands[0], op.result]))


@verifies(
    "arith.select", "condition true_value false_value", "result", traits="pure elementwise", infer=like_operand(1)
)
@with_syntax("$condition, $true_value, $false_value attr-dict : &types()")
@with_directives(types=Directive(_parse_select_types, _print_select_types))
def _verify_select(op: Operation) -> None:
    condition = op.operands[0].type
    BOOLEANS.check(op, condition)
    check_types(op, "both choices", op.operands[1:], [op.result.type] * 2)
    if condition is not i1:
        check_same_shape(op, condition, op.result.type)


def _constant_name(op: Operation) -> str:
    value: Any = op["value"]
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return f"c{int(value)}" if op.result.type is index else f"c{int(value)}_{op.result.type}"
    return "cst"


@verifies("arith.constant", results="result", traits="pure constant", infer=lambda op: [type_of(op["value"])])
@with_attributes(value=AttributeKind("a number or a dense constant", kinds.instance_of(int, float, Dense)))
@with_syntax("attr-dict $value", result_name=_constant_name)
def _verify_constant(op: Operation) -> None:
    type_, value = op.result.type, op["value"]
    check_types(op, "its result", op.results, [type_of(value)])
    if isinstance(value, int):
        INTEGERS.check(op, type_)
    if isinstance(type_, VectorType) and any(type_.scalable) and not value.is_splat:
        raise op.error("can only fill a scalable vector with one value")


def convert(b: Builder, value: Value, element: Type, unsigned: bool = False) -> Value:
    """The value with another element type. With `unsigned`, integers on either side count as unsigned."""
    source = value.type.element
    if source is element:
        return value
    if isinstance(element, ComplexType):
        parts: Sequence[Value]
        if source.is_complex:
            parts = [b.value(name, [value]) for name in ("complex.re", "complex.im")]
        else:
            parts = [value, b.constant(0, element.part)]
        return b.value("complex.create", [convert(b, part, element.part, unsigned) for part in parts], element)
    sign = "ui" if unsigned else "si"
    if index in (source, element):
        if source.is_float or element.is_float:
            return convert(b, convert(b, value, i64, unsigned), element, unsigned)
        name = "index_castui" if unsigned else "index_cast"
    elif source.is_float and element.is_float:
        if source.width == element.width:
            return convert(b, convert(b, value, f32), element)
        name = "extf" if source.width < element.width else "truncf"
    elif source.is_float or element.is_float:
        name = f"fpto{sign}" if source.is_float else f"{sign}tofp"
    else:
        name = f"ext{sign}" if source.width < element.width else "trunci"
    return b.value(f"arith.{name}", [value], value.type.with_element(element))


def as_value(b: Builder, item: int | Value, type_: Type = index) -> Value:
    """The value itself, or a constant for an integer."""
    return item if isinstance(item, Value) else b.constant(item, type_)
