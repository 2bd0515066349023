"""The loops, branches, loads and stores of the affine dialect, whose bounds and indices are affine maps."""

from __future__ import annotations

import re

from stepwell.dialects import scf
from stepwell.dialects.affine import arguments_text, operands_of, parse_arguments
from stepwell.dialects.constraints import check_indices, check_region, check_types, inside, types_of
from stepwell.dialects.declarations import (
    define_yield,
    operand_element,
    verifies,
    with_attributes,
    with_directives,
    with_syntax,
)
from stepwell.dialects.type_sets import MEMREF
from stepwell.ir import Affine, AffineMap, Operation, Value, affine, kinds
from stepwell.ir.affine import IntegerSet
from stepwell.ir.affine_parser import parse_expression
from stepwell.ir.definition import AttributeKind, Directive
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import index

BOUNDS = (("lowerBound", "max"), ("upperBound", "min"))
"""Each bound of a loop is the greatest or the least result of its map."""

_VARIABLE = re.compile(r"\b([ds])([0-9]+)")


def _parse_bound(p: Parser, state: ParseState, name: str, extreme: str) -> None:
    """A number, a value, or a map with its operands."""
    p.accept(extreme)
    if p.peek("%"):
        map_, operands = AffineMap(0, (affine.symbol(0),), 1), [p.operand()]
    elif p.peek("#") or p.peek("affine_map"):
        p.named_attribute(state, f"{name}Map")
        map_ = state.attributes[f"{name}Map"]
        operands = parse_arguments(p, map_)
    else:
        map_, operands = AffineMap(0, (affine.constant(p.integer()),)), []
    state.attributes[f"{name}Map"], state.operands[f"{name}Operands"] = map_, operands


def _bound_text(p: Printer, op: Operation, name: str, extreme: str) -> str:
    map_, operands = op[f"{name}Map"], op.group(f"{name}Operands")
    if len(map_.results) > 1:
        return f"{extreme} {p.attribute(map_)}{arguments_text(p, map_, operands)}"
    if not operands and not map_.results[0].terms:
        return str(map_.results[0].constant)
    if map_ == AffineMap(0, (affine.symbol(0),), 1):
        return p.values(operands)
    return f"{p.attribute(map_)}{arguments_text(p, map_, operands)}"


def _parse_for(p: Parser, state: ParseState) -> None:
    counter = p.argument(index)
    for keyword, bound in zip(("=", "to"), BOUNDS, strict=True):
        p.expect(keyword)
        _parse_bound(p, state, *bound)
    state.attributes["step"] = p.integer() if p.accept("step") else 1
    arguments, state.operands["inits"] = scf.parse_carried(p, state, "iter_args")
    p.region(state, [counter, *arguments])
    p.attribute_dict(state)


def _print_for(p: Printer, op: Operation) -> None:
    lower, upper = (_bound_text(p, op, *bound) for bound in BOUNDS)
    p.write(f" {p.value(op.body.arguments[0])} = {lower} to {upper}")
    p.write(f" step {op['step']}" if op["step"] != 1 else "")
    scf.print_carried(p, op, "iter_args", op.group("inits"))
    scf.print_region(p, op.regions[0])
    p.attribute_dict(op, op.definition.attributes)


def _parse_subscripts(p: Parser, state: ParseState, name: str) -> None:
    """`[%i + 1, symbol(%n) - %j]`: the results of a map, with its operands in place of its variables."""
    dims: dict[Value, int] = {}
    symbols: dict[Value, int] = {}

    def variable() -> Affine:
        if not p.accept("symbol"):
            return affine.dim(dims.setdefault(p.operand(), len(dims)))
        p.expect("(")
        position = symbols.setdefault(p.operand(), len(symbols))
        p.expect(")")
        return affine.symbol(position)

    results = p.list_of(lambda: parse_expression(p, variable))
    state.attributes[name] = AffineMap(len(dims), tuple(results), len(symbols))
    state.operands["indices"] = [*dims, *symbols]


def _print_subscripts(p: Printer, op: Operation, name: str) -> None:
    def operand(variable: re.Match[str]) -> str:
        position = int(variable[2])
        return names[position] if variable[1] == "d" else f"symbol({names[op[name].dims + position]})"

    names = [p.value(value) for value in op.group("indices")]
    p.write(f"[{_VARIABLE.sub(operand, ', '.join(map(str, op[name].results)))}]")


def _check_arguments(op: Operation, map_: AffineMap, values: list[Value]) -> None:
    check_indices(op, f"the operands of {map_}", values, map_.dims + map_.symbols)


@verifies("affine.for", "lowerBoundOperands* upperBoundOperands* inits*", "results*", regions="region", traits="pure")
@with_attributes(lowerBoundMap=kinds.MAP, upperBoundMap=kinds.MAP, step=kinds.integer(index))
@with_syntax(parse=_parse_for, print=_print_for, implicit_terminator="affine.yield")
def _verify_for(op: Operation) -> None:
    for name, _ in BOUNDS:
        _check_arguments(op, op[f"{name}Map"], op.group(f"{name}Operands"))
        if not op[f"{name}Map"].results:
            raise op.error(f"expects its {name}Map to have a result")
    scf.check_step(op, op["step"])
    types = types_of(op.group("inits"))
    check_types(op, "its results", op.results, types)
    check_region(op, op.regions[0], [index, *types], "affine.yield", types)


@verifies("affine.if", "operands*", "results*", regions="thenRegion elseRegion", traits="pure")
@with_attributes(condition=AttributeKind("an affine set", kinds.instance_of(IntegerSet)))
@with_syntax("$condition&operands()&branches()", implicit_terminator="affine.yield")
@with_directives(operands=operands_of("condition", lambda set_: set_.constraints), **scf.BRANCHES)
def _verify_if(op: Operation) -> None:
    _check_arguments(op, op["condition"].constraints, op.operands)
    scf.check_branches(op, "affine.yield")


define_yield("affine.yield", inside("affine.for", "affine.if"))

_SUBSCRIPTS = {"subscripts": Directive(_parse_subscripts, _print_subscripts)}


@verifies("affine.load", "memref indices*", "result", traits="reads", infer=operand_element)
@with_attributes(map=kinds.MAP)
@with_syntax("$memref&subscripts(map) attr-dict : type($memref)")
@with_directives(**_SUBSCRIPTS)
@verifies("affine.store", "value memref indices*")
@with_attributes(map=kinds.MAP)
@with_syntax("$value, $memref&subscripts(map) attr-dict : type($memref)")
@with_directives(**_SUBSCRIPTS)
def _verify_access(op: Operation) -> None:
    type_ = op.operand("memref").type
    MEMREF.check(op, type_)
    _check_arguments(op, op["map"], op.group("indices"))
    if len(op["map"].results) != type_.rank:
        raise op.error(f"expects {type_.rank} subscripts for {type_}, found {len(op['map'].results)}")
    check_types(op, "the element", op.results or op.operands[:1], [type_.element])
