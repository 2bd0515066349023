"""The vector ops that combine lanes, and `vector.mask`, which turns some of an op's lanes off."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell.dialects import vector
from stepwell.dialects.arith import FASTMATH
from stepwell.dialects.constraints import inside
from stepwell.dialects.declarations import (
    define_yield,
    like_operand,
    operand_element,
    operand_types,
    verifies,
    with_attributes,
    with_directives,
    with_syntax,
)
from stepwell.dialects.vector import Dimension, dimensions, expect_type, expect_vector, vector_of, verify_inferred
from stepwell.dialects.vector_memory import TRANSFERS, transfer_mask_type
from stepwell.dtypes import float_info
from stepwell.ir import Block, Builder, DialectAttribute, Operation, Region, Type, Value, VectorType, kinds, syntax
from stepwell.ir.definition import AttributeKind, Directive
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import i1

_FLOAT_KINDS = ("add", "mul", "minimumf", "maximumf", "minnumf", "maxnumf")
_INTEGER_KINDS = ("add", "mul", "minsi", "maxsi", "minui", "maxui", "and", "or", "xor")
_KINDS = (*_FLOAT_KINDS, *_INTEGER_KINDS[2:])
_ITERATORS = ("parallel", "reduction")


def combiner(kind: str, type_: Type) -> str:
    """The `arith` op that a kind of reduction applies."""
    if kind in ("add", "mul", "and", "or", "xor"):
        return f"arith.{kind}{'f' if type_.is_float else 'i'}"
    return f"arith.{kind}"


def kind_of(op: Operation) -> str | None:
    """The kind of reduction whose `combiner` the op is."""
    type_ = op.result.type
    allowed = _FLOAT_KINDS if type_.is_float else _INTEGER_KINDS
    return next((kind for kind in allowed if combiner(kind, type_) == op.name), None)


def neutral(kind: str, type_: Type) -> int | float:
    """The element that leaves a reduction of this kind as it is."""
    if not type_.is_float:
        sign = 1 << (type_.element.width - 1)
        return {"mul": 1, "and": -1, "minui": -1, "minsi": sign - 1, "maxsi": -sign}.get(kind, 0)
    has_infinity = "FN" not in type_.element.text
    greatest = math.inf if has_infinity else float(float_info(type_.dtype).max)
    return {"add": -0.0, "mul": 1.0, "minimumf": greatest, "maximumf": -greatest}.get(kind, math.nan)


def iteration_space(op: Operation) -> list[Dimension]:
    """The size of each loop of a `vector.contract`."""
    found: dict[int, Dimension] = {}
    for operand, map_ in zip(op.operands, op["indexing_maps"], strict=True):
        for loop, size in zip(map_.positions, dimensions(operand.type), strict=True):
            if found.setdefault(loop, size) != size:
                raise op.error(f"gives d{loop} the sizes {found[loop][0]} and {size[0]}")
    if len(found) != len(op["iterator_types"]):
        raise op.error("has a loop that no operand uses")
    return [found[loop] for loop in sorted(found)]


def mask_type(op: Operation) -> Type | None:
    """The type of the mask that `vector.mask` may put on the op, if it may."""
    if op.name in TRANSFERS:
        return transfer_mask_type(op)
    if op.name == "vector.contract":
        return vector_of(iteration_space(op), i1)
    if op.name in ("vector.reduction", "vector.multi_reduction"):
        return op.operands[0].type.with_element(i1)
    return op.result.type.with_element(i1) if op.name in ("vector.outerproduct", "vector.gather") else None


def masked_op(op: Operation) -> Operation | None:
    """The op inside a `vector.mask`."""
    return op.body.terminator.previous


def is_masked(op: Operation) -> bool:
    parent = op.parent_op
    return parent is not None and parent.name == "vector.mask"


def under_mask(op: Operation, mask: Value | None) -> Operation:
    """Put an op that has no uses yet inside a `vector.mask`, if there is a mask."""
    if mask is None:
        return op
    block = Block()
    outer = Builder.before(op).op("vector.mask", [mask], [x.type for x in op.results], regions=[Region(block)])
    block.insert(op.detach())
    Builder(block, None, op.location).op("vector.yield", op.results)
    return outer


# Syntax.


def _parse_kind(p: Parser) -> str:
    p.accept("#vector.kind")
    p.expect("<")
    kind = p.one_of(_KINDS)
    p.expect(">")
    return kind


def _enumeration(name: str, cases: Sequence[str]) -> AttributeKind:
    return kinds.enumeration(" ".join(cases), lambda word: DialectAttribute(f"vector.{name}", word))


_KIND = _enumeration("kind", _KINDS)._replace(parse=_parse_kind, show="<{}>".format)
_ITERATOR = _enumeration("iterator_type", _ITERATORS)
_ITERATOR_OR_STRING = _ITERATOR._replace(decode=lambda value: value if value in _ITERATORS else _ITERATOR.decode(value))


def _print_contraction(p: Printer, op: Operation, *names: str) -> None:
    p.write(p.dictionary({name: _KIND.encode(op[name]) if name == "kind" else op[name] for name in names}))


def _print_outer_attributes(p: Printer, op: Operation) -> None:
    """The kind shows whenever there is an accumulator, even at its default."""
    attributes = p.encoded(op) | ({"kind": _KIND.encode(op["kind"])} if op.group("acc") else {})
    p.write(f" {p.dictionary(attributes)}" if attributes else "")


def _parse_mask(p: Parser, state: ParseState) -> None:
    state.operands["operands"] = p.operands()
    region = p.region(state)
    if region.blocks and (inner := region.entry.terminator.previous) and not region.entry.terminator.operands:
        region.entry.terminator.set_operands(inner.results)
    p.attribute_dict(state)
    p.expect(":")
    p.check_types(state.operands["operands"][:1], [p.type()])
    p.arrow(state)


def _print_mask(p: Printer, op: Operation) -> None:
    p.write(f" {p.values(op.operands)} {{ ")
    inner = masked_op(op) or op.body.terminator
    custom = syntax.printer_for(inner.definition)
    assert custom is not None
    p.write(inner.name)
    custom(p, inner)
    p.write(" }")
    p.attribute_dict(op)
    p.write(f" : {op.operands[0].type}" + (f" -> {p.types(op.results)}" if op.results else ""))


# Constraints.


def _verify_kind(op: Operation, type_: Type) -> None:
    if op["kind"] not in (_FLOAT_KINDS if type_.is_float else _INTEGER_KINDS):
        raise op.error(f"cannot combine {type_.element} by '{op['kind']}'")


def _without(op: Operation, axes: Sequence[int]) -> list[Dimension]:
    source = expect_vector(op, op.operands[0], "source")
    if len(set(axes)) != len(axes) or not all(0 <= axis < source.rank for axis in axes):
        raise op.error(f"expects distinct dimensions of {source}, found {list(axes)}")
    _verify_kind(op, source)
    return [size for axis, size in enumerate(dimensions(source)) if axis not in axes]


def _outer_type(op: Operation) -> list[Type]:
    lhs, rhs = expect_vector(op, op.operands[0], "first operand", rank=1), op.operands[1].type
    if rhs is not lhs.element and (len(dimensions(rhs)) != 1 or rhs.element is not lhs.element):
        raise op.error(f"expects its second operand to be {lhs.element} or a 1-D vector of it, found {rhs}")
    return [vector_of([*dimensions(lhs), *dimensions(rhs)], lhs.element)]


@verifies("vector.reduction", "vector acc?", "dest", traits="pure", infer=operand_element)
@with_attributes(kind=_KIND, **FASTMATH)
@with_syntax("$kind, $vector{?, $acc?} {?fastmath$fastmath?} attr-dict : type($vector) into type($dest)")
def _verify_reduction(op: Operation) -> None:
    source = expect_vector(op, op.operands[0], "operand")
    if source.rank > 1:
        raise op.error(f"expects a vector of rank 0 or 1, found {source}")
    for value in (*op.group("acc"), op.result):
        expect_type(op, value, "accumulator and result", source.element)
    _verify_kind(op, source)


@verifies("vector.multi_reduction", "source acc", "dest", traits="pure", infer=like_operand(1))
@with_attributes(kind=_KIND, reduction_dims=kinds.I64_ARRAY, **FASTMATH)
@with_syntax("$kind, $source, $acc attr-dict $reduction_dims {?fastmath$fastmath?} : type($source) to type($dest)")
def _verify_multi_reduction(op: Operation) -> None:
    expected = vector.vector_or_scalar(_without(op, op["reduction_dims"]), op.operands[0].type.element)
    for value in (op.operand("acc"), op.result):
        expect_type(op, value, "accumulator and result", expected)


@verifies("vector.scan", "source initial_value", "dest accumulated_value", traits="pure", infer=operand_types)
@with_attributes(kind=_KIND, reduction_dim=kinds.I64, inclusive=kinds.BOOL)
@with_syntax(
    "$kind, $source, $initial_value &properties(reduction_dim, inclusive) attr-dict"
    " : type($source), type($initial_value)",
    result_name=lambda _: ("result", "accumulated_value"),
)
@with_directives(**vector.PROPERTIES)
def _verify_scan(op: Operation) -> None:
    expected = vector_of(_without(op, [op["reduction_dim"]]), op.operands[0].type.element)
    expect_type(op, op.operand("initial_value"), "initial value", expected)
    verify_inferred(op)


@verifies("vector.contract", "lhs rhs acc", "result", traits="pure", infer=like_operand(2))
@with_attributes(
    indexing_maps=kinds.tuple_of(kinds.MAP),
    iterator_types=kinds.tuple_of(_ITERATOR_OR_STRING),
    kind=_KIND.optional("add"),
    **FASTMATH,
)
@with_syntax(
    "&contraction(indexing_maps, iterator_types, kind) $lhs, $rhs, $acc attr-dict"
    " : type($lhs), type($rhs) into type($result)"
)
@with_directives(contraction=Directive(lambda p, state, *_: p.leading_dictionary(state), _print_contraction))
def _verify_contract(op: Operation) -> None:
    lhs, rhs, acc = op.operands
    maps, iterators = op["indexing_maps"], op["iterator_types"]
    if expect_vector(op, lhs, "operands").element is not expect_vector(op, rhs, "operands").element:
        raise op.error(f"expects operands of one element type, found {lhs.type} and {rhs.type}")
    if not isinstance(acc.type, VectorType) and not (acc.type.width and not acc.type.is_complex):
        raise op.error(f"expects its accumulator to be a vector or a number, found {acc.type}")
    if lhs.type.is_float != acc.type.is_float or lhs.type.element.width > acc.type.element.width:
        raise op.error(f"cannot accumulate products of {lhs.type.element} in {acc.type.element}")
    if len(maps) != 3:
        raise op.error(f"expects 3 indexing maps, found {len(maps)}")
    for operand, map_ in zip(op.operands, maps, strict=True):
        if map_.positions is None or (map_.dims, len(map_.results)) != (len(iterators), operand.type.rank):
            raise op.error(
                f"expects a projected permutation of {len(iterators)} loops for {operand.type}, found {map_}"
            )
    iteration_space(op)
    if set(maps[2].positions) != {loop for loop, kind in enumerate(iterators) if kind == "parallel"}:
        raise op.error("expects its accumulator to have the parallel loops and no others")
    if not (set(maps[0].positions) & set(maps[1].positions)) - set(maps[2].positions):
        raise op.error("expects a reduction loop that both operands have")
    _verify_kind(op, acc.type)
    verify_inferred(op)


@verifies("vector.outerproduct", "lhs rhs acc?", "result", traits="pure", infer=_outer_type)
@with_attributes(kind=_KIND.optional("add"))
@with_syntax("$lhs, $rhs{?, $acc?}&kind() : type($lhs), type($rhs)")
@with_directives(kind=Directive(lambda p, state: p.attribute_dict(state), _print_outer_attributes))
def _verify_outer(op: Operation) -> None:
    verify_inferred(op)
    for acc in op.group("acc"):
        expect_type(op, acc, "accumulator", op.result.type)
    _verify_kind(op, op.result.type)


@verifies("vector.fma", "lhs rhs acc", "result", traits="pure elementwise", infer=like_operand(0))
@with_syntax("$lhs, $rhs, $acc attr-dict : type($lhs)")
def _verify_fma(op: Operation) -> None:
    if not expect_vector(op, op.result, "result").is_float:
        raise op.error(f"expects floats, found {op.result.type}")
    for operand in op.operands:
        expect_type(op, operand, "operands", op.result.type)


# The mask changes what the op inside computes, so that op is never merged with another, moved or rewritten.
@verifies("vector.mask", "mask passthru?", "results*", regions="maskRegion", traits="pure")
@with_syntax(parse=_parse_mask, print=_print_mask, implicit_terminator="vector.yield")
def _verify_mask(op: Operation) -> None:
    if len(op.regions[0].blocks) != 1 or op.body.arguments or len(op.body.ops) > 2:
        raise op.error("expects one op to mask")
    inner, end = masked_op(op), op.body.terminator
    if end.name != "vector.yield" or [x.type for x in end.operands] != [x.type for x in op.results]:
        raise op.error("must yield values of its result types")
    mask = op.operands[0]
    expected = expect_vector(op, mask, "mask").with_element(i1)
    if inner is not None:
        if inner.definition.verify is not None:
            inner.definition.verify(inner)
        if (wanted := mask_type(inner)) is None or (inner.name in TRANSFERS and inner.group("mask")):
            raise op.error(f"cannot mask this '{inner.name}'")
        if end.operands != inner.results:
            raise op.error("must yield the results of the op that it masks")
        expected = wanted
    expect_type(op, mask, "mask", expected)
    for passthru in op.group("passthru"):
        if len(op.results) != 1 or dimensions(op.result.type) != dimensions(mask.type):
            raise op.error("takes a passthru only for one result in the shape of its mask")
        expect_type(op, passthru, "passthru", op.result.type)


define_yield("vector.yield", inside("vector.mask"))
