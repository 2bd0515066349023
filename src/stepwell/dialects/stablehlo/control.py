"""Control flow, tuples, tokens and calls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from stepwell.abi import CALLBACK_PREFIX, JAX_CALLBACKS
from stepwell.dialects.constraints import types_of
from stepwell.dialects.declarations import operand_types, with_attributes, with_directives, with_syntax
from stepwell.dialects.stablehlo import expect
from stepwell.dialects.stablehlo.attributes import OPERAND_ALIAS
from stepwell.dialects.stablehlo.constraints import all_compatible, listed, require, returned
from stepwell.dialects.stablehlo.declare import declare, infers, verifies
from stepwell.dialects.stablehlo.syntax import SAME_TYPE
from stepwell.ir import DYNAMIC, Operation, TensorType, Type, kinds
from stepwell.ir.definition import Directive, define
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import TupleType, i1, i32, token

_PREDICATE = TensorType((), i1)
_XLA_CONVENTIONS = {
    2: "in which XLA passes a status",
    3: "in which XLA passes backend_config and a status",
    4: "XLA's typed FFI",
}


def leaf_types(type_: Type) -> list[Type]:
    """The tensors in a type, in order: several for a tuple, and none for a token."""
    if isinstance(type_, TupleType):
        return [leaf for member in type_.members for leaf in leaf_types(member)]
    return [] if type_ is token else [type_]


def _least_specific(types: Sequence[Type]) -> Type:
    if len(set(types)) == 1 or not isinstance(types[0], TensorType):
        return types[0]
    axes = zip(*(type_.shape for type_ in types), strict=True)
    return types[0].with_shape(sizes[0] if len(set(sizes)) == 1 else DYNAMIC for sizes in axes)


def _branches(op: Operation, selector: Type, no_arguments: str, agree: str) -> list[Type]:
    require(op, "I1", op.operands[0].type is selector, f"an operand of {selector}", op.operands[0].type)
    results = [returned(region) for region in op.regions]
    for region, types in zip(op.regions, results, strict=True):
        require(op, no_arguments, not region.entry.arguments, "branches without arguments")
        if not all_compatible(types, results[0]):
            require(op, agree, False, f"each branch to return {listed(results[0])}", listed(types))
    return [_least_specific(column) for column in zip(*results, strict=True)]


def _parse_while(p: Parser, state: ParseState) -> None:
    arguments, values = p.assignments()
    state.operands["operands"] = values
    if values:
        p.expect(":")
        start = p.position
        state.types["results"] = p.types()
        p.check_types(values, state.types["results"], start)
    p.attribute_dict(state, keyword=True)
    for keyword in ("cond", "do"):
        p.expect(keyword)
        p.region(state, [replace(each, type=value.type) for each, value in zip(arguments, values, strict=True)])


def _print_while(p: Printer, op: Operation) -> None:
    p.write(p.assignments(op.body.arguments, op.operands) + (f" : {p.types(op.operands)}" if op.operands else ""))
    p.attribute_dict(op, keyword=True)
    p.newline()
    p.write("cond ")
    p.region(op.regions[0], arguments=False)
    p.write(" do ")
    p.region(op.regions[1], arguments=False)


def _parse_bodies(p: Parser, state: ParseState) -> None:
    """A composite's regions are for a backend that knows it by name. Its decomposition alone says what it computes."""
    if p.peek("("):
        p.list_of(lambda: p.region(state), "()")


def _print_bodies(p: Printer, op: Operation) -> None:
    for number, region in enumerate(op.regions):
        p.write(", " if number else "(")
        p.region(region)
    if op.regions:
        p.write(")")


def _leaves_at(op: Operation, type_: Type, path: Sequence[int]) -> range:
    """Which of the tensors in a type make up the member that the indices lead to."""
    first = 0
    for position in path:
        members = type_.members if isinstance(type_, TupleType) else (type_,)
        require(op, "", 0 <= position < len(members), "output_operand_aliases of its results and operands", tuple(path))
        first, type_ = first + len(leaf_types(TupleType(members[:position]))), members[position]
    return range(first, first + len(leaf_types(type_)))


def aliased_tensors(op: Operation) -> dict[int, int]:
    """For each tensor of a custom call's results that starts as a copy of one of its operands' tensors, that one."""
    operands, results = TupleType(types_of(op.operands)), TupleType(types_of(op.results))
    found: dict[int, int] = {}
    for attribute in op["output_operand_aliases"]:
        try:
            alias = OPERAND_ALIAS.decode(attribute)
        except (TypeError, ValueError):
            raise op.error(f"expects {OPERAND_ALIAS.description}, found {attribute}") from None
        copies = _leaves_at(op, op.result.type if len(op.results) == 1 else results, alias.output_tuple_indices)
        sources = _leaves_at(op, operands, (alias.operand_index, *alias.operand_tuple_indices))
        require(op, "", len(copies) == len(sources), "an aliased result to have the type of its operand", attribute)
        found.update(zip(copies, sources, strict=True))
    return found


def extern_symbol(op: Operation) -> str:
    """The name of the function that a custom call calls. JAX's callbacks into Python are told apart by an index."""
    target, attributes = str(op["call_target_name"]), op.attributes.get("mhlo.backend_config", op["backend_config"])
    if target in JAX_CALLBACKS and isinstance(attributes, dict) and isinstance(attributes.get("index"), int):
        return f"{CALLBACK_PREFIX}{int(attributes['index'])}"
    return target


def unmet_convention(op: Operation) -> str | None:
    """Why a custom call cannot be a call of `int32_t f(void **buffers)`, if it cannot."""
    if extern_symbol(op).startswith(CALLBACK_PREFIX):
        return None
    ours = "stepwell calls `int32_t f(void **buffers)`"
    if op["api_version"] in _XLA_CONVENTIONS:
        asked = f"api_version = {op['api_version']}, {_XLA_CONVENTIONS[op['api_version']]}"
        return f"asks for {asked}, but {ours}: bind such a function, and give api_version = 1 or none"
    if isinstance(attributes := op.attributes.get("mhlo.backend_config", op["backend_config"]), dict) and attributes:
        return f"has attributes for XLA's typed FFI ({', '.join(attributes)}), but {ours}: pass them as operands"
    return None


define("stablehlo.return", "results*", traits="terminator", syntax="$operands attr-dict {?: type($operands)?}")


@infers("if", "pred", "results*", regions="true_branch false_branch", tensors=False, result="C3")
def _if(op: Operation) -> list[Type]:
    return _branches(op, _PREDICATE, "C1", "C2")


@infers("case", "index", "results*", regions="branches*", tensors=False, result="C4")
def _case(op: Operation) -> list[Type]:
    require(op, "C1", op.regions, "one or more branches")
    return _branches(op, TensorType((), i32), "C2", "C3")


@verifies("while", "operand*", "results*", regions="cond body", tensors=False, infer=operand_types, result="C3")
@with_syntax(
    parse=_parse_while, print=_print_while, argument_names=lambda op, block: ["iterArg"] * len(block.arguments)
)
def _verify_while(op: Operation) -> None:
    types = types_of(op.operands)
    expect.block_type(op, "C1", "a condition", op.regions[0].entry, types, [_PREDICATE])
    expect.block_type(op, "C2", "a body", op.regions[1].entry, types, types)


declare(
    "optimization_barrier",
    "operand*",
    "result*",
    traits="reads",
    tensors=False,
    infer=operand_types,
    result="C1",
    syntax="~attr-dict&pairwise()",
)
declare(
    "tuple",
    "val*",
    tensors=False,
    infer=lambda op: [TupleType(types_of(op.operands))],
    result="C1",
    syntax="$val attr-dict : &tuple_type()",
)


@infers("get_tuple_element", "operand", tensors=False, result="C2")
@with_attributes(index=kinds.I32)
@with_syntax("$operand[$index] attr-dict : signature")
def _get_tuple_element(op: Operation) -> list[Type]:
    type_ = op.operands[0].type
    if not isinstance(type_, TupleType):
        raise op.error(f"expects a tuple, found {type_}")
    require(op, "C1", 0 <= op["index"] < len(type_.members), f"an index in [0, {len(type_.members)})", op["index"])
    return [type_.members[op["index"]]]


@infers("after_all", "inputs*", tensors=False)
@with_syntax(SAME_TYPE)
@infers("create_token", results="output", tensors=False)
@with_syntax("attr-dict : type($output)")
def _after_all(op: Operation) -> list[Type]:
    require(op, "I1", all(operand.type is token for operand in op.operands), "tokens", listed(types_of(op.operands)))
    return [token]


@verifies("composite", "inputs*", "results*", regions="bodies*", traits="", tensors=False)
@with_attributes(
    name=kinds.STRING,
    composite_attributes=kinds.DICT.optional(),
    decomposition=kinds.SYMBOL,
    version=kinds.I32.optional(0),
)
@with_syntax("$name $inputs &bodies() attr-dict : signature")
@with_directives(bodies=Directive(_parse_bodies, _print_bodies))
def _verify_composite(op: Operation) -> None:
    require(op, "C1", "." in op["name"].strip("."), "a name with a namespace", repr(op["name"]))
    function = op.lookup(op["decomposition"], "func.func")
    if function is None:
        raise op.error(f"expects its decomposition @{op['decomposition']} to be a function of this module (C2)")
    type_ = function["function_type"]
    require(op, "C3", tuple(types_of(op.operands)) == type_.inputs, f"operands that suit {type_}")
    require(op, "C4", tuple(types_of(op.results)) == type_.results, f"results that suit {type_}")


@verifies("custom_call", "inputs*", "results*", traits="", tensors=False)
@with_attributes(
    call_target_name=kinds.NAME,
    has_side_effect=kinds.BOOL.optional(False),
    backend_config=kinds.ANY.optional(),
    api_version=kinds.I32.optional(1),
    called_computations=kinds.tuple_of(kinds.SYMBOL).optional(()),
    operand_layouts=kinds.tuple_of(kinds.DENSE).optional(),
    result_layouts=kinds.tuple_of(kinds.DENSE).optional(),
    output_operand_aliases=kinds.tuple_of(kinds.ANY).optional(()),
)
@with_syntax("$call_target_name($inputs) attr-dict : signature")
def _verify_custom_call(op: Operation) -> None:
    aliased_tensors(op)
    require(op, "", 0 <= op["api_version"] <= 4, "an api_version from 0 to 4", op["api_version"])
    config = op["backend_config"]
    require(op, "", isinstance(config, str | dict | None), "a string or a dictionary as backend_config")
    if op["operand_layouts"] is not None:
        count = len(op["operand_layouts"])
        require(op, "", count == len(op.operands), "a layout for each operand", count)
