"""Structured control flow."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import views
from stepwell.dialects.arith import as_value
from stepwell.dialects.constraints import check_indices, check_region, check_types, inside, only_block, types_of
from stepwell.dialects.declarations import define_yield, verifies, with_attributes, with_directives, with_syntax
from stepwell.dialects.type_sets import INTEGERS, TENSOR
from stepwell.ir import Block, Builder, Operation, Region, Type, Value, kinds, splat_of
from stepwell.ir.definition import Directive, define
from stepwell.ir.parser import Argument, Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import FunctionType, i1, index

Fill = Callable[..., Sequence[Value] | None]
"""Given a builder and a block's arguments, it makes the block's ops and returns the values to yield."""

FORALL_BOUNDS = tuple((f"dynamic{name}", f"static{name}") for name in ("LowerBound", "UpperBound", "Step"))


def _yielding(b: Builder, types: Sequence[Type], fill: Fill) -> Region:
    return b.region(types, "scf.yield", lambda inner, *arguments: fill(inner, *arguments) or ())


def for_(
    b: Builder, lower: int | Value, upper: int | Value, step: int | Value, inits: Sequence[Value], fill: Fill
) -> list[Value]:
    """A counted loop. `fill(b, i, *carried)` returns the next values."""
    type_ = next((bound.type for bound in (lower, upper, step) if isinstance(bound, Value)), index)
    bounds = [as_value(b, bound, type_) for bound in (lower, upper, step)]
    types = types_of(inits)
    return b.op("scf.for", [*bounds, *inits], types, regions=[_yielding(b, [type_, *types], fill)]).results


def nest(b: Builder, bounds: Sequence[views.Mixed], inits: Sequence[Value], fill: Fill) -> list[Value]:
    """A loop for each (lower, upper, step). `fill(b, counters, *carried)` returns the next values."""

    def loops(outer: Builder, counters: list[Value], carried: Sequence[Value]) -> list[Value]:
        if len(counters) == len(bounds):
            return list(fill(outer, counters, *carried) or ())
        lower, upper, step = bounds[len(counters)]
        return for_(outer, lower, upper, step, carried, lambda inner, i, *values: loops(inner, [*counters, i], values))

    return loops(b, [], inits)


def if_(b: Builder, condition: Value, types: Sequence[Type], then: Fill, otherwise: Fill | None = None) -> list[Value]:
    """`then(b)` and `otherwise(b)` return values of the `types`."""
    regions = [_yielding(b, (), then), Region() if otherwise is None else _yielding(b, (), otherwise)]
    return b.op("scf.if", [condition], types, regions=regions).results


def forall(b: Builder, count: int | Value, fill: Callable[[Builder, Value], object]) -> Operation:
    """Iterations that may run at the same time. `fill(b, i)` makes the body."""
    inner = b.at_end(Block([index]))
    fill(inner, inner.block.arguments[0])
    inner.op("scf.forall.in_parallel", regions=[Region(Block())])
    static, dynamic = views.split_mixed([count])
    return b.op(
        "scf.forall",
        [[], dynamic, [], []],
        (),
        regions=[Region(inner.block)],
        staticLowerBound=(0,),
        staticUpperBound=static,
        staticStep=(1,),
    )


def forall_bounds(op: Operation) -> list[list[int | Value]]:
    """The lower bounds, upper bounds and steps of an `scf.forall`."""
    return [views.merge_mixed(op[static], op.group(dynamic)) for dynamic, static in FORALL_BOUNDS]


def taken_region(op: Operation) -> Region | None:
    """The region that an `scf.if` or `scf.index_switch` runs, if that is known."""
    known = splat_of(op.operands[0])
    if known is None:
        return None
    if op.name == "scf.if":
        return op.regions[0 if known else 1]
    return op.regions[op["cases"].index(known) + 1 if known in op["cases"] else 0]


def parse_carried(p: Parser, state: ParseState, keyword: str) -> tuple[list[Argument], list[Value]]:
    """`keyword(%argument = %initial, ...) -> (types)`, or nothing."""
    if not p.accept(keyword):
        return [], []
    arguments, inits = p.assignments()
    start = p.position
    p.arrow(state)
    _type_arguments(p, arguments, inits, state.types["results"], start)
    return arguments, inits


def _type_arguments(
    p: Parser, arguments: Sequence[Argument], inits: Sequence[Value], types: Sequence[Type], position: int
) -> None:
    p.check_types(inits, types, position)
    for argument, type_ in zip(arguments, types, strict=True):
        argument.type = type_


def print_carried(p: Printer, op: Operation, keyword: str, inits: Sequence[Value]) -> None:
    if inits:
        p.write(f" {keyword}{p.assignments(op.body.arguments[-len(inits) :], inits)} -> ({p.types(inits)})")


def print_region(p: Printer, region: Region, prefix: str = "") -> None:
    p.write(prefix)
    p.space()
    p.region(region, arguments=False)


def _parse_for(p: Parser, state: ParseState) -> None:
    counter = p.argument(index)
    bounds = []
    for keyword in ("=", "to", "step"):
        p.expect(keyword)
        bounds.append(p.operand())
    arguments, inits = parse_carried(p, state, "iter_args")
    counter.type = p.type() if p.accept(":") else index
    state.operands["operands"] = [*bounds, *inits]
    p.region(state, [counter, *arguments])
    p.attribute_dict(state)


def _print_for(p: Printer, op: Operation) -> None:
    counter = op.body.arguments[0]
    lower, upper, step = map(p.value, op.operands[:3])
    p.write(f" {p.value(counter)} = {lower} to {upper} step {step}")
    print_carried(p, op, "iter_args", op.operands[3:])
    print_region(p, op.regions[0], "" if counter.type is index else f"  : {counter.type}")
    p.attribute_dict(op)


def check_step(op: Operation, step: int | Value) -> None:
    known = splat_of(step) if isinstance(step, Value) else step
    if isinstance(known, int) and known <= 0:
        raise op.error(f"expects a positive step, found {known}")


def _parse_branches(p: Parser, state: ParseState) -> None:
    """`-> (types) {...} else {...} attr-dict`"""
    p.arrow(state)
    p.region(state)
    if p.accept("else"):
        p.region(state)
    else:
        state.regions.append(Region())
    p.attribute_dict(state)


def _print_branches(p: Printer, op: Operation) -> None:
    print_region(p, op.regions[0], f" -> ({p.types(op.results)})" if op.results else "")
    if op.regions[1].blocks:
        print_region(p, op.regions[1], " else")
    p.attribute_dict(op, op.definition.attributes)


BRANCHES = {"branches": Directive(_parse_branches, _print_branches)}


def check_branches(op: Operation, terminator: str) -> None:
    if op.results and not op.regions[1].blocks:
        raise op.error("has results, so it needs an 'else' region")
    for region in op.regions if op.regions[1].blocks else op.regions[:1]:
        check_region(op, region, (), terminator, types_of(op.results))


def _parse_while(p: Parser, state: ParseState) -> None:
    arguments, state.operands["inits"] = p.assignments() if p.peek("(") else ([], [])
    p.expect(":")
    start = p.position
    type_ = p.function_type()
    _type_arguments(p, arguments, state.operands["inits"], type_.inputs, start)
    state.types["results"] = list(type_.results)
    p.region(state, arguments)
    p.expect("do")
    p.region(state)
    p.attribute_dict(state, keyword=True)


def _print_while(p: Printer, op: Operation) -> None:
    p.write(f" {p.assignments(op.body.arguments, op.operands)}" if op.operands else "")
    print_region(p, op.regions[0], f" : {FunctionType(types_of(op.operands), types_of(op.results))}")
    p.write(" do ")
    p.region(op.regions[1])
    p.attribute_dict(op, keyword=True)


def _parse_switch(p: Parser, state: ParseState) -> None:
    state.operands["arg"] = [p.operand()]
    p.attribute_dict(state)
    if p.accept("->"):
        state.types["results"] = p.types()
    cases = []
    while p.accept("case"):
        cases.append(p.integer())
        p.region(state)
    p.expect("default")
    p.region(state)
    state.regions.insert(0, state.regions.pop())
    state.attributes["cases"] = tuple(cases)


def _print_switch(p: Printer, op: Operation) -> None:
    p.write(f" {p.value(op.operands[0])}")
    p.attribute_dict(op, ["cases"])
    p.write(f" -> {p.types(op.results)}" if op.results else "")
    labels = [*(f"case {case}" for case in op["cases"]), "default"]
    for label, region in zip(labels, [*op.regions[1:], op.regions[0]], strict=True):
        p.newline()
        print_region(p, region, label)


def _parse_forall(p: Parser, state: ParseState) -> None:
    counters = p.list_of(lambda: p.argument(index), "()")
    if p.accept("in"):
        views.parse_mixed(p, state, *FORALL_BOUNDS[1], "()")
        state.attributes |= {"staticLowerBound": (0,) * len(counters), "staticStep": (1,) * len(counters)}
    else:
        for keyword, names in zip(("=", "to", "step"), FORALL_BOUNDS, strict=True):
            p.expect(keyword)
            views.parse_mixed(p, state, *names, "()")
    arguments, state.operands["outputs"] = parse_carried(p, state, "shared_outs")
    end = p.region(state, [*counters, *arguments]).blocks[-1].terminator
    if end.name == "scf.forall.in_parallel" and not end.regions:
        end.erase()
        Builder(state.regions[0].blocks[-1], None, end.location).op(end.name, regions=[Region(Block())])
    p.attribute_dict(state)


def _print_forall(p: Printer, op: Operation) -> None:
    bounds = forall_bounds(op)
    lower, upper, step = (views.mixed_text(p, items) for items in bounds)
    p.write(f" ({p.values(op.body.arguments[: len(bounds[0])])})")
    is_normal = all(start == 0 for start in bounds[0]) and all(stride == 1 for stride in bounds[2])
    p.write(f" in ({upper})" if is_normal else f" = ({lower}) to ({upper}) step ({step})")
    print_carried(p, op, "shared_outs", op.group("outputs"))
    print_region(p, op.regions[0])
    p.attribute_dict(op, [static for _, static in FORALL_BOUNDS])


@verifies("scf.for", "lowerBound upperBound step initArgs*", "results*", regions="region", traits="pure")
@with_syntax(parse=_parse_for, print=_print_for, implicit_terminator="scf.yield")
def _verify_for(op: Operation) -> None:
    counter, types = op.operands[0].type, types_of(op.operands[3:])
    INTEGERS.check(op, counter)
    check_types(op, "its bounds and step", op.operands[:3], [counter.element] * 3)
    check_types(op, "its results", op.results, types)
    check_region(op, op.regions[0], [counter, *types], "scf.yield", types)
    check_step(op, op.operands[2])
    if "unsignedCmp" in op.attributes:
        raise op.error("with unsigned bounds is not supported: extend them with 'arith.index_castui'")


@verifies("scf.if", "condition", "results*", regions="thenRegion elseRegion", traits="pure")
@with_syntax("$condition&branches()", implicit_terminator="scf.yield")
@with_directives(**BRANCHES)
def _verify_if(op: Operation) -> None:
    check_types(op, "its condition", op.operands, [i1])
    check_branches(op, "scf.yield")


@verifies("scf.while", "inits*", "results*", regions="before after", traits="pure")
@with_syntax(parse=_parse_while, print=_print_while)
def _verify_while(op: Operation) -> None:
    carried, passed = types_of(op.operands), types_of(op.results)
    check_region(op, op.regions[0], carried, "scf.condition", [i1, *passed])
    check_region(op, op.regions[1], passed, "scf.yield", carried)


@verifies("scf.index_switch", "arg", "results*", regions="defaultRegion caseRegions*", traits="pure")
@with_attributes(cases=kinds.I64_ARRAY)
@with_syntax(parse=_parse_switch, print=_print_switch, implicit_terminator="scf.yield")
def _verify_switch(op: Operation) -> None:
    check_indices(op, "its selector", op.operands, 1)
    if not len(set(op["cases"])) == len(op["cases"]) == len(op.regions) - 1:
        raise op.error("expects a different case for each region but the default")
    for region in op.regions:
        check_region(op, region, (), "scf.yield", types_of(op.results))


@verifies("scf.execute_region", results="results*", regions="region", traits="pure")
@with_attributes(no_inline=kinds.FLAG)
@with_syntax("&results() {?no_inline$no_inline?} $region attr-dict")
@with_directives(results=Directive(Parser.arrow, Printer.arrow))
def _verify_execute_region(op: Operation) -> None:
    if not op.regions[0].blocks or op.body.arguments:
        raise op.error("expects an entry block without arguments")
    for block in op.regions[0].blocks:
        end = block.terminator
        if not end.successors:
            if end.name != "scf.yield":
                raise end.error("cannot end a block of 'scf.execute_region'")
            check_types(end, "its operands", end.operands, types_of(op.results))


@verifies(
    "scf.forall",
    "dynamicLowerBound* dynamicUpperBound* dynamicStep* outputs*",
    "results*",
    regions="region",
    traits="pure",
)
@with_attributes(**{static: kinds.MIXED for _, static in FORALL_BOUNDS})
@with_syntax(parse=_parse_forall, print=_print_forall, implicit_terminator="scf.forall.in_parallel")
def _verify_forall(op: Operation) -> None:
    rank, types = len(op["staticUpperBound"]), types_of(op.group("outputs"))
    for names in FORALL_BOUNDS:
        views.check_mixed(op, *names, rank)
    for step in forall_bounds(op)[2]:
        check_step(op, step)
    TENSOR.check(op, *types)
    check_types(op, "its results", op.results, types)
    block = only_block(op, op.regions[0], "scf.forall.in_parallel")
    check_types(op, "the arguments of its region", block.arguments, [*[index] * rank, *types])


@verifies("scf.forall.in_parallel", regions="region", traits="terminator no_terminator")
@with_syntax("$region attr-dict")
def _verify_in_parallel(op: Operation) -> None:
    inside("scf.forall")(op)
    assert op.parent is not None
    for inner in op.walk()[1:]:
        if inner.name != "tensor.parallel_insert_slice" or inner.operands[1].block is not op.parent:
            raise op.error("may only hold 'tensor.parallel_insert_slice' ops, into the loop's shared outputs")


define_yield("scf.yield", inside("scf.for", "scf.if", "scf.while", "scf.index_switch", "scf.execute_region"))
define(
    "scf.condition",
    "condition args*",
    traits="terminator",
    syntax="~($condition) attr-dict {?$args : type($args)?}",
    verify=inside("scf.while"),
)
