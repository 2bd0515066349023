"""Branches between the blocks of a region."""

from __future__ import annotations

import itertools

import numpy as np

from stepwell.dialects.constraints import check_types, inside, types_of
from stepwell.dialects.declarations import verifies, with_attributes, with_directives, with_syntax
from stepwell.dialects.type_sets import SIZED_INTEGERS
from stepwell.ir import Block, Dense, Operation, Value, VectorType, kinds
from stepwell.ir.definition import Directive
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import i1, wrap_integer


def edges(op: Operation) -> list[tuple[Block, list[Value]]]:
    """Each successor of a branch, with its arguments. A switch has its default first."""
    return list(zip(op.successors, _arguments(op), strict=True))


def case_values(op: Operation) -> list[int]:
    """The values of a switch's cases, as signed integers."""
    return [] if op["case_values"] is None else [int(value) for value in op["case_values"].array.reshape(-1)]


def _arguments(op: Operation) -> list[list[Value]]:
    if op.name == "cf.br":
        return [op.operands]
    if op.name == "cf.cond_br":
        return [op.group("trueDestOperands"), op.group("falseDestOperands")]
    values = iter(op.group("caseOperands"))
    return [op.group("defaultOperands"), *(list(itertools.islice(values, n)) for n in op["case_operand_segments"])]


def _parse_edge(p: Parser, state: ParseState, group: str) -> None:
    state.successors.append(p.successor())
    if p.accept("("):
        state.operands.setdefault(group, []).extend(p.typed_operands())
        p.expect(")")


def _edge_text(p: Printer, block: Block, arguments: list[Value]) -> str:
    return p.successor(block) + (f"({p.typed_values(arguments)})" if arguments else "")


def _print_edge(p: Printer, op: Operation, group: str) -> None:
    p.write(_edge_text(p, *edges(op)[group == "falseDestOperands"]))


def _parse_cases(p: Parser, state: ParseState, *_: str) -> None:
    p.expect("[", "default", ":")
    _parse_edge(p, state, "defaultOperands")
    type_ = state.operands["flag"][0].type
    values, counts = [], []
    while p.accept(","):
        if not SIZED_INTEGERS.holds(type_) or type_.element is not type_:
            raise p.error(f"a switch needs an integer, not {type_}")
        values.append(wrap_integer(p.integer(), type_))
        p.expect(":")
        before = len(state.operands.get("caseOperands", ()))
        _parse_edge(p, state, "caseOperands")
        counts.append(len(state.operands.get("caseOperands", ())) - before)
    p.expect("]")
    state.attributes["case_operand_segments"] = tuple(counts)
    if values:
        state.attributes["case_values"] = Dense(VectorType([len(values)], type_), np.array(values))


def _print_cases(p: Printer, op: Operation, *_: str) -> None:
    p.write("[")
    for number, (label, edge) in enumerate(zip(["default", *case_values(op)], edges(op), strict=True)):
        p.write("," if number else "")
        p.newline()
        p.write(f"  {label}: {_edge_text(p, *edge)}")
    p.newline()
    p.write("]")


_EDGE = {"edge": Directive(_parse_edge, _print_edge)}


@verifies("cf.br", "destOperands*", traits="terminator")
@with_syntax("&edge(destOperands) attr-dict")
@with_directives(**_EDGE)
def _verify_branch(op: Operation) -> None:
    inside("func.func", "scf.execute_region")(op)
    if len(op.successors) != len(_arguments(op)):
        raise op.error(f"expects {len(_arguments(op))} successors, found {len(op.successors)}")
    for block, arguments in edges(op):
        check_types(op, "the arguments of its successor", arguments, types_of(block.arguments))


@verifies("cf.cond_br", "condition trueDestOperands* falseDestOperands*", traits="terminator")
@with_syntax("$condition, &edge(trueDestOperands), &edge(falseDestOperands) attr-dict")
@with_directives(**_EDGE)
def _verify_conditional(op: Operation) -> None:
    check_types(op, "its condition", op.operands[:1], [i1])
    _verify_branch(op)


@verifies("cf.switch", "flag defaultOperands* caseOperands*", traits="terminator")
@with_attributes(case_values=kinds.DENSE.optional(), case_operand_segments=kinds.I32_ARRAY)
@with_syntax("$flag : type($flag), &cases(case_values, case_operand_segments) attr-dict")
@with_directives(cases=Directive(_parse_cases, _print_cases))
def _verify_switch(op: Operation) -> None:
    flag, counts = op.operands[0].type, op["case_operand_segments"]
    SIZED_INTEGERS.check(op, flag)
    check_types(op, "its flag", op.operands[:1], [flag.element])
    if op["case_values"] is not None and op["case_values"].type is not VectorType([len(counts)], flag):
        raise op.error(f"expects {len(counts)} case values of type {flag}, found {op['case_values'].type}")
    if len(set(case_values(op))) != len(counts):
        raise op.error("expects a different value for each case")
    if min(counts, default=0) < 0 or sum(counts) != len(op.group("caseOperands")):
        raise op.error("has 'case_operand_segments' that do not divide its case operands")
    _verify_branch(op)


@verifies("cf.assert", "arg")
@with_attributes(msg=kinds.STRING)
@with_syntax("$arg, $msg attr-dict")
def _verify_assert(op: Operation) -> None:
    check_types(op, "its condition", op.operands, [i1])
