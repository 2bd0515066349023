"""Globals that keep their values between calls."""

from __future__ import annotations

import re

from stepwell.dialects.constraints import check_types, global_named, inside
from stepwell.dialects.declarations import verifies, with_attributes, with_syntax
from stepwell.ir import Dense, DialectAttribute, Operation, kinds
from stepwell.ir.attributes import type_of
from stepwell.ir.definition import define
from stepwell.ir.literals import symbol_text
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer


def _parse_global(p: Parser, state: ParseState) -> None:
    if not p.peek("@") and not p.peek("mutable"):
        state.attributes["sym_visibility"] = p.one_of(("public", "private", "nested"))
    if p.accept("mutable"):
        state.attributes["is_mutable"] = True
    state.attributes["sym_name"] = str(p.symbol())
    if p.accept("("):
        state.attributes["value"] = p.attribute()
        if isinstance(state.attributes["value"], DialectAttribute) and p.accept(":"):
            p.type()
        p.expect(")")
    p.expect(":")
    state.attributes["type"] = p.type()
    p.attribute_dict(state)


def _print_global(p: Printer, op: Operation) -> None:
    p.write(f" {op['sym_visibility'] or 'public'}{' mutable' if op['is_mutable'] else ''}")
    p.write(f" {symbol_text(op['sym_name'])}")
    p.write("" if op["value"] is None else f"({p.attribute(op['value'])})")
    p.write(f" : {op['type']}")
    p.attribute_dict(op, op.definition.attributes)


def _result_name(op: Operation) -> str | None:
    return str(op["global"]) if re.fullmatch(r"[A-Za-z_]\w*", op["global"], re.ASCII) else None


@verifies("ml_program.global")
@with_attributes(
    sym_name=kinds.NAME,
    sym_visibility=kinds.VISIBILITY,
    type=kinds.TYPE,
    is_mutable=kinds.FLAG,
    value=kinds.ANY.optional(),
)
@with_syntax(parse=_parse_global, print=_print_global)
def _verify_global(op: Operation) -> None:
    inside("builtin.module")(op)
    type_, value = op["type"], op["value"]
    if value is None:
        if not op["is_mutable"]:
            raise op.error("is not mutable, so it needs an initial value")
    elif not isinstance(value, Dense | int | float):
        raise op.error(f"expects a number or a dense constant as its initial value, found {value}")
    elif type_of(value) is not type_:
        raise op.error(f"expects an initial value of type {type_}, found {type_of(value)}")


@verifies("ml_program.global_store", "value")
@with_attributes(**{"global": kinds.SYMBOL})
@with_syntax("$global = $value : type($value) attr-dict")
def _verify_access(op: Operation) -> None:
    definition = global_named(op, op["global"], "ml_program.global")
    check_types(op, "the value", [*op.operands, *op.results], [definition["type"]])
    if op.operands and not definition["is_mutable"]:
        raise op.error(f"stores to {symbol_text(op['global'])}, which is not mutable")
    if op.name == "ml_program.global_load_const" and definition["is_mutable"]:
        raise op.error(f"loads {symbol_text(op['global'])} as a constant, but it is mutable")


for _name, _trait in (("global_load", "reads"), ("global_load_const", "pure")):
    define(
        f"ml_program.{_name}",
        results="result",
        traits=_trait,
        attributes={"global": kinds.SYMBOL},
        syntax="$global : type($result) attr-dict",
        verify=_verify_access,
        result_name=_result_name,
    )
