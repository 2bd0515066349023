"""`scf.parallel`, a loop nest whose iterations are independent, and the reductions that end it."""

from __future__ import annotations

from stepwell.dialects.constraints import check_indices, check_region, check_types, inside, only_block, types_of
from stepwell.dialects.declarations import define_return, verifies, with_syntax
from stepwell.dialects.scf import check_step
from stepwell.ir import Operation
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import index

BOUNDS = ("lowerBound", "upperBound", "step")
_KEYWORDS = ("=", "to", "step")


def _parse_parallel(p: Parser, state: ParseState) -> None:
    counters = p.list_of(lambda: p.argument(index), "()")
    for keyword, name in zip(_KEYWORDS, BOUNDS, strict=True):
        p.expect(keyword)
        state.operands[name] = p.list_of(p.operand, "()")
    state.operands["initVals"] = p.list_of(p.operand, "()") if p.accept("init") else []
    p.arrow(state)
    p.region(state, counters)
    p.attribute_dict(state)


def _print_parallel(p: Printer, op: Operation) -> None:
    p.write(f" ({p.values(op.body.arguments)})")
    for keyword, name in zip(_KEYWORDS, BOUNDS, strict=True):
        p.write(f" {keyword} ({p.values(op.group(name))})")
    p.write(f" init ({p.values(op.group('initVals'))})" if op.results else "")
    p.arrow(op)
    p.space()
    p.region(op.regions[0], arguments=False)
    p.attribute_dict(op)


def _parse_reduce(p: Parser, state: ParseState) -> None:
    state.operands["operands"] = []
    if p.accept("("):
        state.operands["operands"] = p.separated(p.operand)
        p.expect(":")
        state.types["operands"] = p.types()
        p.expect(")")
        p.separated(lambda: p.region(state))
    p.attribute_dict(state)


def _print_reduce(p: Printer, op: Operation) -> None:
    p.write(f"({p.values(op.operands)} : {p.types(op.operands)})" if op.operands else "")
    for number, region in enumerate(op.regions):
        p.write(", " if number else " ")
        p.region(region)
    p.attribute_dict(op)


@verifies("scf.parallel", "lowerBound* upperBound* step* initVals*", "results*", regions="region", traits="pure")
@with_syntax(parse=_parse_parallel, print=_print_parallel, implicit_terminator="scf.reduce")
def _verify_parallel(op: Operation) -> None:
    block, types = only_block(op, op.regions[0], "scf.reduce"), types_of(op.group("initVals"))
    for name in BOUNDS:
        check_indices(op, f"its {name}", op.group(name), len(block.arguments))
    for step in op.group("step"):
        check_step(op, step)
    check_indices(op, "the arguments of its region", block.arguments, len(block.arguments) or 1)
    check_types(op, "its results", op.results, types)
    check_types(block.terminator, "its operands", block.terminator.operands, types)


@verifies("scf.reduce", "operands*", regions="reductions*", traits="terminator")
@with_syntax(parse=_parse_reduce, print=_print_reduce)
def _verify_reduce(op: Operation) -> None:
    inside("scf.parallel")(op)
    if len(op.regions) != len(op.operands):
        raise op.error("expects a region for each operand")
    for operand, region in zip(op.operands, op.regions, strict=True):
        check_region(op, region, [operand.type] * 2, "scf.reduce.return", [operand.type])


define_return("scf.reduce.return", "result", "scf.reduce")
