"""The ops that apply a region to elements: reductions, sort and map."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects.constraints import shapes_agree, types_of
from stepwell.dialects.declarations import with_attributes, with_syntax
from stepwell.dialects.stablehlo import expect
from stepwell.dialects.stablehlo.attributes import AXES, PAIRS
from stepwell.dialects.stablehlo.constraints import Shape, require, returned, scalar
from stepwell.dialects.stablehlo.declare import infers
from stepwell.dialects.stablehlo.windows import require_window, window
from stepwell.ir import Block, Builder, Operation, Region, TensorType, Type, Value, kinds
from stepwell.ir.definition import DEFINITIONS
from stepwell.ir.mhlo import modern
from stepwell.ir.parser import Argument, Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import i1

_PREDICATE: list[Type] = [TensorType((), i1)]


def single_op(region: Region) -> str | None:
    """The name of the op, if the region only applies one op without attributes to its two arguments."""
    block = region.entry
    op, end = block.first, block.terminator
    if op is None or op.next is not end or len(block.arguments) != 2 or op.attributes or end.operands != op.results:
        return None
    in_order = op.operands == block.arguments or (op.has("commutative") and op.operands[::-1] == block.arguments)
    return op.name if in_order else None


def applying(b: Builder, name: str, element: Type) -> Region:
    """The region whose `single_op` has this name."""
    type_ = TensorType((), element)
    return b.region([type_] * 2, "stablehlo.return", lambda inner, *pair: [inner.value(name, pair, type_)])


def calling(b: Builder, function: Operation) -> Region:
    """A region that does what the function does."""
    types = types_of(function.body.arguments)
    return b.region(types, "stablehlo.return", lambda inner, *arguments: inner.inline(function.body, arguments))


def _require_inits(op: Operation, labels: Sequence[str]) -> tuple[list[Value], Shape]:
    """The inputs and their common shape. There must be at least one, each with a scalar initial value."""
    inputs = op.group("inputs")
    require(op, labels[0], inputs, "one or more inputs")
    for pair in zip(inputs, op.group("init_values"), strict=True):
        expect.same_elements(op, labels[1], pair, "an input and its initial value")
        expect.of_rank(op, pair[1], 0, "an initial value", "I2")
    return inputs, expect.common_shape(op, labels[2], inputs, "inputs")


def _parse_reduce(p: Parser, state: ParseState) -> None:
    def input_and_init() -> tuple[Value, Value]:
        p.expect("(")
        value = p.operand()
        p.expect("init", ":")
        init = p.operand()
        p.expect(")")
        return value, init

    pairs = p.separated(input_and_init)
    state.operands["operands"] = [value for value, _ in pairs] + [init for _, init in pairs]
    location = p.location()
    applied = modern(p.word()) if p.accept("applies") else None
    p.expect("across", "dimensions", "=")
    state.attributes["dimensions"] = tuple(p.list_of(p.integer))
    p.attribute_dict(state)
    p.expect(":")
    p.signature(state)
    if applied is None:
        p.expect("reducer")
        p.region(state, _parse_reducer_arguments(p))
        return
    if applied not in DEFINITIONS or len(pairs) != 1:
        raise p.error("'applies' takes a binary op, and one input", location.offset)
    state.regions.append(applying(Builder(Block(), None, location), applied, pairs[0][0].type.element))


def _parse_reducer_arguments(p: Parser) -> list[Argument]:
    pairs = []
    while p.accept("("):
        first = p.argument()
        p.expect(",")
        pairs.append((first, p.argument()))
        p.expect(")")
    return [first for first, _ in pairs] + [second for _, second in pairs]


def _print_reduce(p: Printer, op: Operation) -> None:
    inputs, arguments = op.group("inputs"), op.body.arguments
    pairs = zip(inputs, op.group("init_values"), strict=True)
    p.write(", ".join(f"({p.value(value)} init: {p.value(init)})" for value, init in pairs))
    applied, first = single_op(op.regions[0]), op.body.ops[0]
    is_short = (
        applied is not None
        and applied.startswith("stablehlo.")
        and first.has("commutative")
        and first.operands == arguments
        and set(types_of([*arguments, first.result])) == {scalar(inputs[0].type)}
    )
    p.write(f"{f' applies {applied}' if is_short else ''} across dimensions = {list(op['dimensions'])}")
    p.attribute_dict(op, ["dimensions"])
    p.write(f" : {p.signature(op)}")
    if not is_short:
        p.newline()
        halves = zip(arguments[: len(inputs)], arguments[len(inputs) :], strict=False)
        p.write(f" reducer{''.join(f'({p.arguments(pair)}) ' for pair in halves)} ")
        p.region(op.regions[0], arguments=False)


@infers("reduce", "inputs* init_values*", "results*", regions="body", result="C7, C8")
@with_attributes(dimensions=AXES)
@with_syntax(parse=_parse_reduce, print=_print_reduce)
def _reduce(op: Operation) -> list[Type]:
    inputs, shape = _require_inits(op, ("C3", "C2", "C1"))
    axes = op["dimensions"]
    expect.in_range(op, "C4", "dimensions", axes, len(shape))
    expect.unique(op, "C5", "dimensions", axes)
    kept = [size for axis, size in enumerate(shape) if axis not in axes]
    return [TensorType(kept, element) for element in expect.accumulators(op, "C6", op.regions[0], inputs)]


@infers("reduce_window", "inputs* init_values*", "results*", regions="body", result="C15, C16")
@with_attributes(
    window_dimensions=AXES,
    window_strides=AXES.optional(),
    base_dilations=AXES.optional(),
    window_dilations=AXES.optional(),
    padding=PAIRS.optional(),
)
def _reduce_window(op: Operation) -> list[Type]:
    inputs, shape = _require_inits(op, ("C1", "C3", "C2"))
    expect.length(op, "C4", "window_dimensions", op["window_dimensions"], len(shape))
    require_window(
        op, len(shape), window_dimensions=4, window_strides=6, base_dilations=8, window_dilations=10, padding=12
    )
    positions = window(op).positions(shape)
    return [TensorType(positions, element) for element in expect.accumulators(op, "C13", op.regions[0], inputs)]


@infers("select_and_scatter", "operand source init_value", regions="select scatter", result="C11, C12")
@with_attributes(window_dimensions=AXES.optional(), window_strides=AXES.optional(), padding=PAIRS.optional())
def _select_and_scatter(op: Operation) -> list[Type]:
    operand, source, init = op.operands
    expect.same_elements(op, "C1", [operand, source], "an operand and a source")
    expect.same_elements(op, "C3", [operand, init], "an operand and an initial value")
    expect.of_rank(op, init, 0, "an initial value", "I3")
    require_window(op, operand.type.rank, window_dimensions=4, window_strides=6, padding=8)
    positions = window(op).positions(operand.shape)
    require(op, "C2", shapes_agree(positions, source.shape), f"a source of shape {list(positions)}", source.type)
    expect.block_type(op, "C9", "a select", op.body, [scalar(operand.type)] * 2, _PREDICATE)
    return [operand.type.with_element(*expect.accumulators(op, "C10", op.regions[1], [operand]))]


@infers("sort", "inputs*", "results*", regions="comparator", result="C2")
@with_attributes(dimension=kinds.I64.optional(-1), is_stable=kinds.BOOL.optional(False))
def _sort(op: Operation) -> list[Type]:
    require(op, "C1", op.operands, "one or more inputs")
    shape = expect.common_shape(op, "C3", op.operands, "inputs")
    rank = len(shape)
    require(op, "C4", -rank <= op["dimension"] < rank, f"dimension in [{-rank}, {rank})", op["dimension"])
    expect.block_type(
        op, "C5", "a comparator", op.body, [scalar(x.type) for x in op.operands for _ in "lr"], _PREDICATE
    )
    return [operand.type.with_shape(shape) for operand in op.operands]


@infers("map", "inputs*", regions="computation", result="C1, C4", attributes={"dimensions": AXES})
def _map(op: Operation) -> list[Type]:
    require(op, "C2", op.operands, "one or more inputs")
    shape = expect.common_shape(op, "C1", op.operands, "inputs")
    require(op, "C3", op["dimensions"] == tuple(range(len(shape))), "dimensions to be all axes", op["dimensions"])
    result = scalar([*returned(op.regions[0]), op.operands[0].type][0])
    expect.block_type(op, "C4", "a computation", op.body, [scalar(x.type) for x in op.operands], [result])
    return [TensorType(shape, result.element)]
