"""`linalg.map` and `linalg.reduce`: their maps follow from their names, but their bodies are written out."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from stepwell.dialects import linalg
from stepwell.dialects.constraints import types_of
from stepwell.dialects.declarations import verifies, with_attributes, with_syntax
from stepwell.dialects.linalg import STRUCTURES, Maps, Structure
from stepwell.dialects.linalg_named import check_dimensions, identity_maps, without
from stepwell.ir import AffineMap, Block, Builder, Operation, Value, kinds
from stepwell.ir.definition import DEFINITIONS
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer


def _reduce_maps(op: Operation) -> Maps:
    rank, count = op.operands[0].type.rank, len(op.operands) // 2
    return (AffineMap.identity(rank),) * count + (without(rank, op["dimensions"]),) * count


def _payload_operands(name: str, arguments: Sequence[Value], count: int) -> list[Value]:
    """What the one op of a short-form `linalg.map` or `linalg.reduce` takes, from `count` inputs."""
    return [*arguments[count:], *arguments[:count]] if name == "linalg.reduce" else list(arguments[:count])


def _parse_with_body(p: Parser, state: ParseState) -> None:
    """`linalg.map` and `linalg.reduce`: the body is `{ op }` at the start, or a region at the end."""
    b, name = Builder(Block(), None, p.location()), state.definition.name
    payload = None
    if p.accept("{"):
        start = p.position
        definition = DEFINITIONS.get(p.word())
        if definition is None or "elementwise" not in definition.traits:
            raise p.error("expected the name of an elementwise op", start)
        payload = ParseState(definition)
        p.attribute_dict(payload)
        p.expect("}")
    linalg.parse_operands(p, state)
    if name == "linalg.reduce":
        p.expect("dimensions", "=")
        state.attributes["dimensions"] = tuple(p.list_of(p.integer))
    p.attribute_dict(state)
    types, count = [linalg.scalar_type(t) for t in types_of(state.all_operands())], len(state.operands["inputs"])
    if len(types) == count or (name == "linalg.reduce" and len(types) != 2 * count):
        raise p.error(f"'{name}' has {count} inputs and {len(types) - count} outputs")
    if payload is None:
        block = p.region(state, p.list_of(p.argument, "()")).entry
        if name == "linalg.map" and len(block.arguments) == count:
            block.add_argument(types[-1])
        return

    def fill(inner: Builder, *arguments: Value) -> list[Value]:
        operands = _payload_operands(name, arguments, count)
        return inner.op(payload.definition.name, operands, types[-1:], **payload.attributes).results

    state.regions.append(b.region(types, "linalg.yield", fill))


def _print_with_body(p: Printer, op: Operation) -> None:
    *ops, end = op.body.ops
    taken = _payload_operands(op.name, op.body.arguments, len(linalg.inputs(op)))
    is_short = len(ops) == 1 and ops[0].has("elementwise") and ops[0].operands == taken
    is_short = is_short and end.operands == ops[0].results and len(end.operands) == 1
    if is_short:
        p.write(f" {{ {ops[0].name}")
        p.attribute_dict(ops[0])
        p.write(" }")
    linalg.print_operands(p, op)
    p.write(f" dimensions = {kinds.show_list(op['dimensions'])}" if op.name == "linalg.reduce" else "")
    p.attribute_dict(op, ["dimensions"])
    if not is_short:
        p.newline()
        p.write(f"  ({p.arguments(op.body.arguments)}) ")
        p.region(op.regions[0], arguments=False)


STRUCTURES["linalg.map"], STRUCTURES["linalg.reduce"] = Structure(identity_maps), Structure(_reduce_maps)
_BOTH: dict[str, Any] = {"traits": "structured", "infer": linalg.result_types, "segmented": False}
_syntax = functools.partial(
    with_syntax, parse=_parse_with_body, print=_print_with_body, argument_names=linalg.argument_names("init")
)


@verifies("linalg.map", "inputs* init", "result*", regions="mapper", **_BOTH)
@_syntax(result_name="mapped")
def _verify_map(op: Operation) -> None:
    linalg.verify_structured(op)


@verifies("linalg.reduce", "inputs* inits*", "results*", regions="combiner", **_BOTH)
@with_attributes(dimensions=kinds.I64_ARRAY)
@_syntax(result_name="reduced")
def _verify_reduce(op: Operation) -> None:
    if not op.operands:
        raise op.error("expects at least one input")
    check_dimensions(op, op.operands[0])
    linalg.verify_structured(op)
