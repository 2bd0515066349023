"""Modules, functions and calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from stepwell.dialects import schedule
from stepwell.dialects.constraints import inside, types_of
from stepwell.dialects.declarations import define_yield
from stepwell.dialects.stepwell import KERNEL, SCHEDULE, verify_abi
from stepwell.ir import Block, Builder, Operation, Region, Type, kinds, symbols
from stepwell.ir.definition import AttributeKind, define
from stepwell.ir.literals import symbol_text
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import FunctionType

FUNCTION_ATTRIBUTES = {
    "sym_name": kinds.NAME,
    "function_type": AttributeKind("a function type", kinds.instance_of(FunctionType)),
    "sym_visibility": kinds.VISIBILITY,
    "arg_attrs": kinds.tuple_of(kinds.DICT).optional(),
    "res_attrs": kinds.tuple_of(kinds.DICT).optional(),
}


def functions(module: Operation) -> list[Operation]:
    """The module's functions that have a body."""
    return [op for op in module.body if op.name == "func.func" and op.regions[0].blocks]


def is_public(function: Operation) -> bool:
    return function["sym_visibility"] in (None, "public")


def argument_attributes(function: Operation) -> list[dict[str, Any]]:
    """A copy of each argument's attributes."""
    return [dict(each) for each in function["arg_attrs"] or [{}] * len(function["function_type"].inputs)]


def result_attributes(function: Operation) -> list[dict[str, Any]]:
    return [dict(each) for each in function["res_attrs"] or [{}] * len(function["function_type"].results)]


def _set_attributes(function: Operation, name: str, dictionaries: Sequence[dict[str, Any]]) -> None:
    function.attributes[name] = tuple(dictionaries) if any(dictionaries) else None


def edit_attributes(function: Operation, edit: Callable[[Type, dict[str, Any]], Sequence[dict[str, Any]]]) -> None:
    """`edit(type, attributes)` of an argument or result gives the attributes of each that is to take its place."""
    type_ = function["function_type"]
    for name, types, dictionaries in (
        ("arg_attrs", type_.inputs, argument_attributes(function)),
        ("res_attrs", type_.results, result_attributes(function)),
    ):
        _set_attributes(function, name, [new for old in zip(types, dictionaries, strict=True) for new in edit(*old)])


def set_signature(
    function: Operation,
    results: Sequence[Type] | None = None,
    arg_attrs: Sequence[dict[str, Any]] | None = None,
    res_attrs: Sequence[dict[str, Any]] | None = None,
) -> None:
    """Make the function's type follow its entry block, and replace whichever of the rest is given."""
    results = function["function_type"].results if results is None else results
    function.attributes["function_type"] = FunctionType(types_of(function.body.arguments), results)
    for name, dictionaries in (("arg_attrs", arg_attrs), ("res_attrs", res_attrs)):
        if dictionaries is not None:
            _set_attributes(function, name, dictionaries)


def new_function(b: Builder, name: str, body: Block, results: Sequence[Type] = (), **attributes: Any) -> Operation:
    type_ = FunctionType([argument.type for argument in body.arguments], results)
    return b.op("func.func", regions=[Region(body)], sym_name=name, function_type=type_, **attributes)


def parse_function(p: Parser, state: ParseState) -> None:
    def typed() -> tuple[Type, dict[str, Any]]:
        if p.peek("%"):
            arguments.append(p.argument())
            return arguments[-1].type, arguments[-1].attributes
        return p.type(), p.dictionary() if p.peek("{") else {}

    if not p.peek("@"):
        state.attributes["sym_visibility"] = p.one_of(("public", "private", "nested"))
    state.attributes["sym_name"] = str(p.symbol())
    arguments: list[Any] = []
    inputs, results = p.list_of(typed, "()"), []
    if p.accept("->"):
        results = p.list_of(typed, "()") if p.peek("(") else [(p.type(), {})]
    state.attributes["function_type"] = FunctionType((t for t, _ in inputs), (t for t, _ in results))
    for name, pairs in (("arg_attrs", inputs), ("res_attrs", results)):
        if any(attributes for _, attributes in pairs):
            state.attributes[name] = tuple(attributes for _, attributes in pairs)
    p.attribute_dict(state, keyword=True)
    if p.peek("{"):
        p.region(state, arguments)
    else:
        state.regions.append(Region())


def print_function(p: Printer, op: Operation) -> None:
    def listed(texts: Sequence[Any], dictionaries: Sequence[dict[str, Any]]) -> str:
        pairs = zip(texts, dictionaries, strict=True)
        return ", ".join(f"{text} {p.dictionary(each)}" if each else str(text) for text, each in pairs)

    type_, has_body = op["function_type"], bool(op.regions[0].blocks)
    inputs = [p.arguments([argument]) for argument in op.body.arguments] if has_body else type_.inputs
    p.write(f" {op['sym_visibility']}" if op["sym_visibility"] else "")
    p.write(f" {symbol_text(op['sym_name'])}({listed(inputs, argument_attributes(op))})")
    if results := listed(type_.results, result_attributes(op)):
        p.write(f" -> ({results})" if len(type_.results) > 1 or op["res_attrs"] else f" -> {results}")
    p.attribute_dict(op, FUNCTION_ATTRIBUTES, keyword=True)
    if has_body:
        p.space()
        p.region(op.regions[0], arguments=False)


def _verify_module(op: Operation) -> None:
    if len(op.regions[0].blocks) != 1:
        raise op.error("must have one block")
    table = symbols(op)
    for inner in op.body:
        if "sym_name" in inner.attributes and table[inner["sym_name"]] is not inner:
            raise table[inner["sym_name"]].error(f"defines {symbol_text(inner['sym_name'])} a second time")
        for call in inner.walk("func.call") if inner.name != "builtin.module" else ():
            callee = table.get(call["callee"])
            if callee is None or callee.name != "func.func":
                raise call.error(f"calls {symbol_text(call['callee'])}, which is not a function of this module")
            found = FunctionType((x.type for x in call.operands), (x.type for x in call.results))
            if found is not callee["function_type"]:
                raise call.error(f"has the type {found}, but the function has {callee['function_type']}")


def _verify_function(op: Operation) -> None:
    type_ = op["function_type"]
    if len(argument_attributes(op)) != len(type_.inputs) or len(result_attributes(op)) != len(type_.results):
        raise op.error("needs one attribute dictionary for each argument and result")
    verify_abi(op, [*(op["arg_attrs"] or ()), *(op["res_attrs"] or ())])
    if KERNEL in op.attributes and type_.results:
        raise op.error("is marked as a kernel, so it must write its results to memrefs")
    if op.regions[0].blocks and tuple(argument.type for argument in op.body.arguments) != type_.inputs:
        raise op.error(f"has the type {type_}, which is not that of its arguments")
    for block in op.regions[0].blocks:
        end = block.terminator
        if not end.successors and tuple(operand.type for operand in end.operands) != type_.results:
            found = ", ".join(operand.type.text for operand in end.operands)
            raise end.error(f"returns ({found}), but the function has the type {type_}")


def _parse_module(p: Parser, state: ParseState) -> None:
    if p.peek("@"):
        state.attributes["sym_name"] = str(p.symbol())
    p.attribute_dict(state, keyword=True)
    p.region(state)


define(
    "builtin.module",
    regions="body",
    traits="isolated",
    attributes={"sym_name": kinds.NAME.optional()},
    syntax="{?$sym_name?} attr-dict-with-keyword $body",
    parse=_parse_module,
    verify=_verify_module,
    default_dialect="builtin",
)
define(
    "func.func",
    regions="body",
    traits="isolated",
    attributes={**FUNCTION_ATTRIBUTES, SCHEDULE: schedule.KIND},
    parse=parse_function,
    print=print_function,
    verify=_verify_function,
    default_dialect="func",
)
define_yield("func.return", inside("func.func"))
define(
    "func.call",
    "operands*",
    "results*",
    attributes={"callee": kinds.SYMBOL},
    syntax="$callee($operands) attr-dict : signature",
)
