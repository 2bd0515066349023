"""The ops that apply a region to elements: reductions, sort and map."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects.constraints import shapes_agree, types_of
from stepwell.dialects.stablehlo.attributes import AXES, PAIRS
from stepwell.dialects.stablehlo.constraints import (
    Shape,
    accumulators,
    common_shape,
    require,
    require_axes,
    require_block,
    require_rank,
    require_same_elements,
    require_size,
    require_unique,
    returned,
    scalar,
)
from stepwell.dialects.stablehlo.declare import declare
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
    """The inputs, of which there are some, and the shape that they share. Each has a scalar of its type to start."""
    inputs = op.group("inputs")
    require(op, labels[0], inputs, "one or more inputs")
    for pair in zip(inputs, op.group("init_values"), strict=True):
        require_same_elements(op, labels[1], pair, "an input and its initial value")
        require_rank(op, pair[1], 0, "an initial value", "I2")
    return inputs, common_shape(op, labels[2], inputs, "inputs")


def _reduce(op: Operation) -> list[Type]:
    inputs, shape = _require_inits(op, ("C3", "C2", "C1"))
    axes = op["dimensions"]
    require_axes(op, "C4", "dimensions", axes, len(shape))
    require_unique(op, "C5", "dimensions", axes)
    kept = [size for axis, size in enumerate(shape) if axis not in axes]
    return [TensorType(kept, element) for element in accumulators(op, "C6", op.regions[0], inputs)]


def _reduce_window(op: Operation) -> list[Type]:
    inputs, shape = _require_inits(op, ("C1", "C3", "C2"))
    require_size(op, "C4", "window_dimensions", op["window_dimensions"], len(shape))
    require_window(
        op, len(shape), window_dimensions=4, window_strides=6, base_dilations=8, window_dilations=10, padding=12
    )
    positions = window(op).positions(shape)
    return [TensorType(positions, element) for element in accumulators(op, "C13", op.regions[0], inputs)]


def _select_and_scatter(op: Operation) -> list[Type]:
    operand, source, init = op.operands
    require_same_elements(op, "C1", [operand, source], "an operand and a source")
    require_same_elements(op, "C3", [operand, init], "an operand and an initial value")
    require_rank(op, init, 0, "an initial value", "I3")
    require_window(op, operand.type.rank, window_dimensions=4, window_strides=6, padding=8)
    positions = window(op).positions(operand.shape)
    require(op, "C2", shapes_agree(positions, source.shape), f"a source of shape {list(positions)}", source.type)
    require_block(op, "C9", "a select", op.body, [scalar(operand.type)] * 2, _PREDICATE)
    return [operand.type.with_element(*accumulators(op, "C10", op.regions[1], [operand]))]


def _sort(op: Operation) -> list[Type]:
    require(op, "C1", op.operands, "one or more inputs")
    shape = common_shape(op, "C3", op.operands, "inputs")
    rank = len(shape)
    require(op, "C4", -rank <= op["dimension"] < rank, f"dimension in [{-rank}, {rank})", op["dimension"])
    require_block(op, "C5", "a comparator", op.body, [scalar(x.type) for x in op.operands for _ in "lr"], _PREDICATE)
    return [operand.type.with_shape(shape) for operand in op.operands]


def _map(op: Operation) -> list[Type]:
    require(op, "C2", op.operands, "one or more inputs")
    shape = common_shape(op, "C1", op.operands, "inputs")
    require(op, "C3", op["dimensions"] == tuple(range(len(shape))), "dimensions to be all axes", op["dimensions"])
    result = scalar([*returned(op.regions[0]), op.operands[0].type][0])
    require_block(op, "C4", "a computation", op.body, [scalar(x.type) for x in op.operands], [result])
    return [TensorType(shape, result.element)]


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


declare(
    "reduce",
    "inputs* init_values*",
    "results*",
    regions="body",
    attributes={"dimensions": AXES},
    infer=_reduce,
    result="C7, C8",
    parse=_parse_reduce,
    print=_print_reduce,
)
declare(
    "reduce_window",
    "inputs* init_values*",
    "results*",
    regions="body",
    attributes={
        "window_dimensions": AXES,
        "window_strides": AXES.optional(),
        "base_dilations": AXES.optional(),
        "window_dilations": AXES.optional(),
        "padding": PAIRS.optional(),
    },
    infer=_reduce_window,
    result="C15, C16",
)
declare(
    "select_and_scatter",
    "operand source init_value",
    regions="select scatter",
    attributes={"window_dimensions": AXES.optional(), "window_strides": AXES.optional(), "padding": PAIRS.optional()},
    infer=_select_and_scatter,
    result="C11, C12",
)
declare(
    "sort",
    "inputs*",
    "results*",
    regions="comparator",
    attributes={"dimension": kinds.I64.optional(-1), "is_stable": kinds.BOOL.optional(False)},
    infer=_sort,
    result="C2",
)
declare("map", "inputs*", regions="computation", attributes={"dimensions": AXES}, infer=_map, result="C1, C4")
