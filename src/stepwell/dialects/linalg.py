"""Structured ops: a nest of loops, a map from the loops to each operand's elements, and a scalar body.

This file holds what all of them share, and `linalg.generic`. The other ops are in `linalg_*.py`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stepwell.dialects import tensor
from stepwell.dialects.affine import range_of
from stepwell.dialects.constraints import check_compatible, check_indices, check_region, check_types, only_block
from stepwell.dialects.declarations import define_yield, verifies, with_attributes, with_directives, with_syntax
from stepwell.dialects.type_sets import FLOATS, SHAPED
from stepwell.ir import Affine, AffineMap, Block, Builder, Declined, DialectAttribute, Operation, Region, Value, kinds
from stepwell.ir.definition import SEGMENTS, AttributeKind, Directive
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import DYNAMIC, MemRefType, TensorType, Type, VectorType, index

PARALLEL, REDUCTION = "parallel", "reduction"
_MOST_POINTS_TRIED = 1 << 22

Maps = tuple[AffineMap, ...]


class Structure(NamedTuple):
    """What a named op leaves implicit. Its loops are parallel if they index the first output."""

    maps: Callable[[Operation], Maps]
    body: Callable[..., Value] | None = None
    """`(b, attributes, *arguments)` returns the value to yield."""


STRUCTURES: dict[str, Structure] = {}


def is_structured(op: Operation) -> bool:
    return "structured" in op.definition.traits


def inputs(op: Operation) -> list[Value]:
    return op.group(op.definition.operands.names[0])


def outputs(op: Operation) -> list[Value]:
    return op.group(op.definition.operands.names[1])


def indexing_maps(op: Operation) -> Maps:
    """A map from the loops to the indices of each operand."""
    maps: Maps | None = op.attributes.get("indexing_maps")
    return STRUCTURES[op.name].maps(op) if maps is None else maps


def iterator_types(op: Operation) -> tuple[str, ...]:
    if op.name == "linalg.generic":
        iterators: tuple[str, ...] = op["iterator_types"]
        return iterators
    written = indexing_maps(op)[-1]
    parallel = {result.dim for result in written.results}
    return tuple(PARALLEL if loop in parallel else REDUCTION for loop in range(written.dims))


def _loop_sources(maps: Maps, types: Sequence[Type]) -> list[tuple[int, int]]:
    """For each loop, an operand and a dimension of it that has the loop's size: a static one if there is one."""
    found: dict[int, tuple[int, int]] = {}
    for position, map_ in enumerate(maps):
        for axis, result in enumerate(map_.results):
            loop = result.dim
            if loop is not None and (loop not in found or types[found[loop][0]].shape[found[loop][1]] == DYNAMIC):
                found[loop] = position, axis
    return [source for _, source in sorted(found.items())]


def loop_sizes(op: Operation) -> tuple[int, ...]:
    """The size of each loop, or DYNAMIC."""
    return _loop_sizes(indexing_maps(op), tuple([operand.type for operand in op.operands]))


@functools.lru_cache(maxsize=4096)
def _loop_sizes(maps: Maps, types: tuple[Type, ...]) -> tuple[int, ...]:
    return tuple(types[position].shape[axis] for position, axis in _loop_sources(maps, types))


def loop_bounds(b: Builder, op: Operation) -> list[int | Value]:
    """The size of each loop, with a `dim` op for each dynamic one."""
    sources = _loop_sources(indexing_maps(op), [operand.type for operand in op.operands])
    return [tensor.size(b, op.operands[position], axis) for position, axis in sources]


def body_arguments(op: Operation) -> list[Value | None]:
    """The body's argument for each operand. The output of a `linalg.map` may have none."""
    arguments = op.body.arguments
    return [*arguments, *[None] * (len(op.operands) - len(arguments))]


def index_ops(op: Operation) -> list[Operation]:
    """The `linalg.index` ops that read this op's loops."""
    return [inner for inner in op.walk("linalg.index") if _enclosing(inner) is op]


def scalar_type(type_: Type) -> Type:
    """The type that a body sees for an operand."""
    return type_.element if isinstance(type_, TensorType | MemRefType) else type_


def generic(
    b: Builder,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    maps: Sequence[AffineMap],
    iterators: Sequence[str],
    fill: Callable[..., Sequence[Value]],
) -> Operation:
    """`fill(b, *arguments)` makes the body, and returns the values to yield."""
    body = b.region([scalar_type(value.type) for value in (*inputs, *outputs)], "linalg.yield", fill)
    return b.op(
        "linalg.generic", [inputs, outputs], regions=[body], indexing_maps=tuple(maps), iterator_types=tuple(iterators)
    )


def named(b: Builder, name: str, inputs: Sequence[Value], output: Value, **attributes: Any) -> Operation:
    """A named op, with the body that it implies."""
    return b.op(name, [inputs, [output]], regions=[implied_body(b, name, [*inputs, output], attributes)], **attributes)


def implied_body(b: Builder, name: str, operands: Sequence[Value], attributes: dict[str, Any]) -> Region:
    body = STRUCTURES[name].body
    assert body is not None, name
    types = [scalar_type(value.type) for value in operands]
    return b.region(types, "linalg.yield", lambda inner, *arguments: [body(inner, attributes, *arguments)])


def fill(b: Builder, scalar: Value, destination: Value) -> Operation:
    return named(b, "linalg.fill", [scalar], destination)


def filled_with(op: Operation) -> Value | Declined:
    """The one value that a structured op writes to all of its output."""
    if len(outputs(op)) != 1:
        return Declined("it has several outputs")
    if any(iterator != PARALLEL for iterator in iterator_types(op)):
        return Declined("not all of its loops are parallel")
    if not indexing_maps(op)[-1].is_permutation:
        return Declined("it does not cover its output")
    *ops, end = op.body.ops
    (value,) = end.operands
    if not all(inner.has("constant") for inner in ops):
        return Declined("its body does more than yield a value")
    if value.block is not op.body:
        return value
    source = op.operands[value.position]
    if value.position == len(op.operands) - 1:
        return Declined("its body reads its output")
    return source if source.type is value.type else Declined("it yields the elements of an input")


def fill_value(op: Operation) -> Value | None:
    """The scalar that the op fills its output with, if that is all it does. A constant may be inside the body."""
    if not is_structured(op):
        return None
    value = filled_with(op)
    return value if isinstance(value, Value) else None


# Verification.


def result_types(op: Operation) -> list[Type]:
    return [value.type for value in outputs(op) if isinstance(value.type, TensorType)]


def _check_operands(op: Operation) -> None:
    if not outputs(op):
        raise op.error("expects at least one output")
    SHAPED.check(op, *(value.type for value in outputs(op)))
    containers = {type(value.type) for value in op.operands} & {TensorType, MemRefType, VectorType}
    if len(containers) > 1:
        raise op.error("expects its operands to be scalars, and either tensors or memrefs")
    check_types(op, "its results", op.results, result_types(op))


def _check_maps(op: Operation) -> None:
    maps = indexing_maps(op)
    if len(maps) != len(op.operands):
        raise op.error(f"expects a map for each of its {len(op.operands)} operands, found {len(maps)}")
    loops = len(iterator_types(op))
    for number, (operand, map_) in enumerate(zip(op.operands, maps, strict=True)):
        if map_.dims != loops or map_.symbols:
            raise op.error(f"expects the map of operand {number} to have {loops} dimensions and no symbols: {map_}")
        if len(map_.results) != operand.type.rank:
            raise op.error(f"expects operand {number} to have rank {len(map_.results)}, found {operand.type}")
    if missing := set(range(loops)) - {result.dim for map_ in indexing_maps(op) for result in map_.results}:
        raise op.error(f"cannot tell the size of loop d{min(missing)}: no operand is indexed by it alone")


def _check_bounds(op: Operation) -> None:
    sizes = loop_sizes(op)
    for number, (operand, map_) in enumerate(zip(op.operands, indexing_maps(op), strict=True)):
        for axis, (extent, result) in enumerate(zip(operand.shape, map_.results, strict=True)):
            if extent == DYNAMIC:
                continue
            if result.dim is not None:
                if extent != sizes[result.dim]:
                    wanted = f"dimension {axis} of operand {number} to be {sizes[result.dim]}"
                    raise op.error(f"expects {wanted}, found {operand.type}")
            elif 0 not in sizes and not _may_fit(result, sizes, extent):
                raise op.error(f"indexes dimension {axis} of operand {number} by {result}, which leaves {operand.type}")


def _may_fit(expression: Affine, sizes: Sequence[int], extent: int) -> bool:
    """Whether the expression stays below `extent`, or depends on a dynamic size."""
    used = expression.dims()
    if any(sizes[loop] == DYNAMIC for loop in used):
        return True
    found = range_of(expression, [(0, size - 1) for size in sizes])
    if found is None or (found[0] >= 0 and found[1] < extent):
        return found is not None
    if expression.is_linear or math.prod(sizes[loop] for loop in used) > _MOST_POINTS_TRIED or len(used) > 16:
        return False
    if max(map(abs, found)) >= 1 << 62:
        return False
    grids = dict(zip(used, np.ix_(*(np.arange(sizes[loop]) for loop in used)), strict=True))
    values = expression.evaluate([grids.get(loop, 0) for loop in range(len(sizes))])
    return bool(values.min() >= 0 and values.max() < extent)


def _enclosing(op: Operation) -> Operation | None:
    return next(filter(is_structured, op.ancestors()), None)


def _verify_yield(op: Operation) -> None:
    if op.parent_op is None or not is_structured(op.parent_op):
        raise op.error("must end the body of a Linalg op")


# Syntax.


def parse_operands(p: Parser, state: ParseState) -> None:
    """`ins(...) outs(...)`"""
    start = p.position
    groups = state.definition.operands
    for keyword, name, mark in zip(("ins", "outs"), groups.names, groups.marks, strict=True):
        state.operands[name] = []
        if p.accept(keyword):
            p.expect("(")
            state.operands[name] = p.typed_operands()
            p.expect(")")
        if not mark and len(state.operands[name]) != 1:
            raise p.error(f"expected one value in '{keyword}', found {len(state.operands[name])}", start)


def print_operands(p: Printer, op: Operation) -> None:
    for keyword, values in (("ins", inputs(op)), ("outs", outputs(op))):
        p.write(f" {keyword}({p.typed_values(values)})" if values else "")


def _parse_results(p: Parser, state: ParseState) -> None:
    if p.accept("->"):
        state.types["results"] = p.list_of(p.type, "()") if p.peek("(") else p.types()


DIRECTIVES = {
    "operands": Directive(parse_operands, print_operands),
    "results": Directive(_parse_results, Printer.arrow),
}


def _parse_generic(p: Parser, state: ParseState) -> None:
    p.leading_dictionary(state)
    parse_operands(p, state)
    if p.accept("attrs"):
        p.expect("=")
        p.attribute_dict(state)
    p.region(state)
    _parse_results(p, state)


def _print_generic(p: Printer, op: Operation) -> None:
    own = op.definition.attributes
    p.write(f" {p.dictionary({name: op[name] for name in own if op[name] is not None})}")
    print_operands(p, op)
    if extra := p.encoded(op, {SEGMENTS, *own}):
        p.write(f" attrs =  {p.dictionary(extra)}")
    p.space()
    p.region(op.regions[0])
    p.arrow(op)


def _iterator(value: Any) -> str:
    word = value.body if isinstance(value, DialectAttribute) else value
    if word not in (PARALLEL, REDUCTION):
        raise ValueError(value)
    return str(word)


def argument_names(output: str) -> Callable[[Operation, Block], list[str]]:
    return lambda op, _: ["in"] * len(inputs(op)) + [output] * len(outputs(op))


MAPS = kinds.tuple_of(kinds.MAP)
_ITERATOR = AttributeKind(
    '"parallel" or "reduction"', _iterator, lambda word: DialectAttribute("linalg.iterator_type", word)
)


@verifies(
    "linalg.generic", "inputs* outputs*", "result_tensors*", regions="region", traits="structured", infer=result_types
)
@with_attributes(
    indexing_maps=MAPS,
    iterator_types=kinds.tuple_of(_ITERATOR),
    doc=kinds.STRING.optional(),
    library_call=kinds.STRING.optional(),
)
@with_syntax(parse=_parse_generic, print=_print_generic, argument_names=argument_names("out"))
def verify_structured(op: Operation) -> None:
    _check_operands(op)
    block = only_block(op, op.regions[0], "linalg.yield")
    types = [scalar_type(value.type) for value in op.operands]
    if op.name == "linalg.map" and len(block.arguments) < len(types):
        types.pop()
    check_region(op, op.regions[0], types, "linalg.yield", [value.type.element for value in outputs(op)])
    _check_maps(op)
    _check_bounds(op)


define_yield("linalg.yield", _verify_yield)


@verifies("linalg.index", results="result", traits="pure", infer=lambda _: [index])
@with_attributes(dim=kinds.I64)
@with_syntax("$dim attr-dict : type($result)")
def _verify_index(op: Operation) -> None:
    owner = _enclosing(op)
    if owner is None or not 0 <= op["dim"] < len(iterator_types(owner)):
        raise op.error(f"must be inside a Linalg op that has a loop d{op['dim']}")
    check_indices(op, "its result", op.results, 1)


@verifies("linalg.softmax", "input output", "result*", infer=result_types)
@with_attributes(dimension=kinds.I64)
@with_syntax("attr-dict dimension($dimension)&operands()&results()")
@with_directives(**DIRECTIVES)
def _verify_softmax(op: Operation) -> None:
    source, destination = (value.type for value in op.operands)
    SHAPED.check(op, source)
    FLOATS.check(op, source.element)
    _check_operands(op)
    check_compatible(op, source, destination)
    if not 0 <= op["dimension"] < source.rank:
        raise op.error(f"expects a dimension of {source}, found {op['dimension']}")
