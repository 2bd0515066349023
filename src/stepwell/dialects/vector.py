"""The vector ops that make values and move their lanes about, and what all vector ops share.

`vector_memory.py` has the loads, stores and transfers, and `vector_reduce.py` the ops that combine lanes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from stepwell.dialects import views
from stepwell.dialects.declarations import declaring, like_operand, with_attributes, with_directives, with_syntax
from stepwell.ir import Builder, Operation, Type, Value, VectorType, kinds
from stepwell.ir.definition import Directive, define
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.syntax import parse_attribute
from stepwell.ir.types import i1, index

Dimension = tuple[int, bool]
"""A size, and whether it is scalable."""

UNIT_DIMENSION: Dimension = (1, False)
POISON = -1
"""As a position or in a shuffle's mask: a lane whose value does not matter."""


def dimensions(type_: Type) -> list[Dimension]:
    """The dimensions of a vector. A scalar has none."""
    return list(zip(type_.shape, type_.scalable, strict=True)) if isinstance(type_, VectorType) else []


def vector_of(sizes: Iterable[Dimension], element: Type) -> VectorType:
    pairs = list(sizes)
    return VectorType((size for size, _ in pairs), element, (scalable for _, scalable in pairs))


def vector_or_scalar(sizes: Sequence[Dimension], element: Type) -> Type:
    return vector_of(sizes, element) if sizes else element


def is_scalable(type_: Type) -> bool:
    return isinstance(type_, VectorType) and any(type_.scalable)


def touches_scalable(op: Operation) -> bool:
    return any(is_scalable(value.type) for value in (*op.operands, *op.results))


def position(op: Operation) -> list[int | Value]:
    """Where a `vector.extract` or `vector.insert` points."""
    return views.merge_mixed(op["static_position"], op.group("dynamic_position"))


# Builders. Each returns its operand when the op would do nothing.


def shape_cast(b: Builder, value: Value, type_: Type) -> Value:
    return value if value.type is type_ else b.value("vector.shape_cast", [value], type_)


def broadcast(b: Builder, value: Value, type_: Type) -> Value:
    return value if value.type is type_ else b.value("vector.broadcast", [value], type_)


def transpose(b: Builder, value: Value, permutation: Sequence[int]) -> Value:
    if list(permutation) == sorted(permutation):
        return value
    return b.value("vector.transpose", [value], permutation=tuple(permutation))


def extract(b: Builder, source: Value, where: Sequence[int | Value]) -> Value:
    static, dynamic = views.split_mixed(where)
    return b.value("vector.extract", [source, dynamic], static_position=static)


def insert(b: Builder, value: Value, dest: Value, where: Sequence[int | Value]) -> Value:
    static, dynamic = views.split_mixed(where)
    return b.value("vector.insert", [value, dest, dynamic], static_position=static)


def extract_slice(b: Builder, source: Value, offsets: Sequence[int], sizes: Sequence[int]) -> Value:
    if tuple(sizes) == source.shape:
        return source
    units = (1,) * len(sizes)
    return b.value("vector.extract_strided_slice", [source], offsets=tuple(offsets), sizes=tuple(sizes), strides=units)


def insert_slice(b: Builder, value: Value, dest: Value, offsets: Sequence[int]) -> Value:
    if value.type is dest.type:
        return value
    return b.value("vector.insert_strided_slice", [value, dest], offsets=tuple(offsets), strides=(1,) * value.type.rank)


# Syntax.


def _parse_properties(p: Parser, state: ParseState, *names: str) -> None:
    def next_name() -> str | None:
        return next((name for name in names if p.accept(name)), None)

    while name := next_name():
        if state.definition.attributes[name] is not kinds.FLAG:
            p.expect("=")
        parse_attribute(p, state, name)
        p.accept(",")


def property_texts(p: Printer, op: Operation, names: Sequence[str]) -> list[str]:
    """`name = value`, or a flag's name, for each of these attributes that is not at its default."""
    encoded = p.encoded(op)
    return [
        name if op.definition.attributes[name] is kinds.FLAG else f"{name} = {p.attribute(encoded[name], in_list=True)}"
        for name in names
        if name in encoded
    ]


PROPERTIES = {
    "properties": Directive(_parse_properties, lambda p, op, *names: p.write(", ".join(property_texts(p, op, names)))),
    "words": Directive(_parse_properties, lambda p, op, *names: p.write(" ".join(property_texts(p, op, names)))),
}
"""Attributes as `a = 1, b = 2` or `a = 1 b = 2`. Older MLIR has them in the dictionary, which parses too."""


# Constraints.


def expect_vector(op: Operation, value: Value, what: str, rank: int | None = None) -> VectorType:
    if not isinstance(value.type, VectorType) or rank not in (None, value.type.rank):
        raise op.error(f"expects its {what} to be a {'' if rank is None else f'{rank}-D '}vector, found {value.type}")
    return value.type


def expect_type(op: Operation, value: Value, what: str, expected: Type) -> None:
    if value.type is not expected:
        raise op.error(f"expects its {what} to be {expected}, found {value.type}")


def expect_indices(op: Operation, values: Sequence[Value], count: int) -> None:
    if len(values) != count:
        raise op.error(f"expects {count} indices, found {len(values)}")
    for value in values:
        expect_type(op, value, "indices", index)


def verify_inferred(op: Operation) -> None:
    assert op.definition.infer is not None
    for result, expected in zip(op.results, op.definition.infer(op), strict=True):
        expect_type(op, result, "result", expected)


def is_broadcastable(source: Type, result: Type) -> bool:
    pairs = zip(reversed(dimensions(source)), reversed(dimensions(result)), strict=False)
    return (
        (isinstance(source, VectorType) or source.element is source)
        and source.element is result.element
        and source.rank <= result.rank
        and all(old in (new, UNIT_DIMENSION) for old, new in pairs)
    )


def _part_type(op: Operation, whole: Value) -> Type:
    """The type of what an extract or insert points at."""
    type_, static = expect_vector(op, whole, "vector"), op["static_position"]
    expect_indices(op, op.group("dynamic_position"), static.count(None))
    if len(static) > type_.rank:
        raise op.error(f"has a position of {len(static)} indices in {type_}")
    for item, size in zip(static, type_.shape, strict=False):
        if item is not None and not POISON <= item < size:
            raise op.error(f"has the position {item}, outside a dimension of {size}")
    return vector_or_scalar(dimensions(type_)[len(static) :], type_.element)


def _check_slice(op: Operation, whole: VectorType, offsets: Sequence[int], sizes: Sequence[Dimension]) -> None:
    if any(stride != 1 for stride in op["strides"]):
        raise op.error(f"expects strides of 1, found {list(op['strides'])}")
    for offset, (size, scalable), full in zip(offsets, sizes, dimensions(whole), strict=False):
        if offset < 0 or size < 1 or offset + size > full[0]:
            raise op.error(f"has a slice of {size} at {offset}, outside a dimension of {full[0]}")
        if (scalable or full[1]) and (size, scalable) != full:
            raise op.error("must take the whole of a scalable dimension")


def _parse_deinterleave(p: Parser, state: ParseState) -> None:
    state.operands["source"] = [p.operand()]
    p.attribute_dict(state)
    p.expect(":")
    p.check_types(state.operands["source"], [p.type()])
    p.expect("->")
    state.types["results"] = [p.type()] * 2


def _verify_elements(op: Operation, whole: Value, parts: Sequence[Value]) -> None:
    type_ = expect_vector(op, whole, "vector")
    if is_scalable(type_) or len(parts) != type_.size:
        raise op.error(f"has {len(parts)} elements for {type_}")
    for part in parts:
        expect_type(op, part, "elements", type_.element)


def _element_types(op: Operation) -> list[Type]:
    type_ = expect_vector(op, op.operands[0], "source")
    return [type_.element] * type_.size


def _verify_mask_type(op: Operation) -> VectorType:
    type_ = expect_vector(op, op.result, "result")
    expect_type(op, op.result, "result", type_.with_element(i1))
    return type_


def _verify_scalable_part(op: Operation, part: Value, whole: Value) -> None:
    small, large = expect_vector(op, part, "part", rank=1), expect_vector(op, whole, "whole", rank=1)
    if not is_scalable(large) or small.element is not large.element:
        raise op.error(f"expects a scalable vector of {small.element}, found {large}")
    if op["pos"] < 0 or op["pos"] % small.size:
        raise op.error(f"expects its position to be a multiple of {small.size}, found {op['pos']}")


def _define(name: str, operands: str, results: str = "result", **details: Any) -> None:
    if "infer" in details:
        details.setdefault("verify", verify_inferred)
    define(f"vector.{name}", operands, results, traits="pure", **details)


_infers, _verifies = declaring(_define, "infer"), declaring(_define, "verify")

_CAST = "$source attr-dict : type($source) to type($result)"
_SLICE = {"offsets": kinds.I64_LIST, "strides": kinds.I64_LIST}


@_verifies("broadcast", "source")
@with_syntax(_CAST)
@_verifies("splat", "input")
@with_syntax("$input attr-dict : type($result)")
def _verify_broadcast(op: Operation) -> None:
    source, result = op.operands[0].type, expect_vector(op, op.result, "result")
    if not is_broadcastable(source, result) or (op.name == "vector.splat" and source is not source.element):
        raise op.error(f"cannot stretch {source} to {result}")


@_verifies("shape_cast", "source")
@with_syntax(_CAST)
def _verify_shape_cast(op: Operation) -> None:
    source, result = expect_vector(op, op.operands[0], "source"), expect_vector(op, op.result, "result")
    if (source.element, source.size, sum(source.scalable)) != (result.element, result.size, sum(result.scalable)):
        raise op.error(f"must keep the elements and the number of scalable dimensions, but casts {source} to {result}")


@_verifies("bitcast", "source")
@with_syntax(_CAST)
def _verify_bitcast(op: Operation) -> None:
    def rows(type_: VectorType) -> tuple[Any, ...]:
        return type_.scalable, type_.shape[:-1], math.prod(type_.shape[-1:]) * type_.element.width

    source, result = expect_vector(op, op.operands[0], "source"), expect_vector(op, op.result, "result")
    if rows(source) != rows(result) or index in (source.element, result.element):
        raise op.error(f"must keep the bits of each row, but casts {source} to {result}")


_define(
    "extract",
    "source dynamic_position*",
    syntax="$source&mixed(dynamic_position, static_position) attr-dict : type($result) from type($source)",
    attributes={"static_position": kinds.MIXED},
    directives=views.MIXED_DIRECTIVE,
    infer=lambda op: [_part_type(op, op.operands[0])],
)


@_verifies("insert", "valueToStore dest dynamic_position*", infer=like_operand(1))
@with_attributes(static_position=kinds.MIXED)
@with_syntax(
    "$valueToStore, $dest &mixed(dynamic_position, static_position) attr-dict : type($valueToStore) into type($dest)"
)
@with_directives(**views.MIXED_DIRECTIVE)
def _verify_insert(op: Operation) -> None:
    value, dest = op.operands[:2]
    expect_type(op, value, "value", _part_type(op, dest))
    expect_type(op, op.result, "result", dest.type)


@_infers("extract_strided_slice", "source")
@with_attributes(**_SLICE, sizes=kinds.I64_LIST)
@with_syntax("$source &properties(offsets, sizes, strides) attr-dict : type($source) to type($result)")
@with_directives(**PROPERTIES)
def _slice_type(op: Operation) -> list[Type]:
    source, sizes = expect_vector(op, op.operands[0], "source"), op["sizes"]
    if not len(op["offsets"]) == len(sizes) == len(op["strides"]) <= source.rank:
        raise op.error(f"expects as many offsets as sizes and strides, and at most {source.rank}")
    sliced = list(zip(sizes, source.scalable, strict=False))
    _check_slice(op, source, op["offsets"], sliced)
    return [vector_of([*sliced, *dimensions(source)[len(sizes) :]], source.element)]


@_verifies("insert_strided_slice", "valueToStore dest", infer=like_operand(1))
@with_attributes(**_SLICE)
@with_syntax("$valueToStore, $dest &properties(offsets, strides) attr-dict : type($valueToStore) into type($dest)")
@with_directives(**PROPERTIES)
def _verify_insert_slice(op: Operation) -> None:
    value, dest = expect_vector(op, op.operands[0], "value"), expect_vector(op, op.operands[1], "destination")
    if value.element is not dest.element or not 0 < value.rank <= dest.rank:
        raise op.error(f"cannot put {value} into {dest}")
    if len(op["offsets"]) != dest.rank or len(op["strides"]) != value.rank:
        raise op.error(f"expects {dest.rank} offsets and {value.rank} strides")
    leading = [(1, scalable) for scalable in dest.scalable[: dest.rank - value.rank]]
    _check_slice(op, dest, op["offsets"], [*leading, *dimensions(value)])
    expect_type(op, op.result, "result", dest)


@_infers("shuffle", "v1 v2")
@with_attributes(mask=kinds.I64_ARRAY)
@with_syntax("$v1, $v2 $mask attr-dict : type($v1), type($v2)")
def _shuffle_type(op: Operation) -> list[Type]:
    first, second = (expect_vector(op, operand, "operands") for operand in op.operands)
    if is_scalable(first) or is_scalable(second):
        raise op.error("cannot shuffle scalable vectors")
    if first.rank != second.rank or first.shape[1:] != second.shape[1:] or first.element is not second.element:
        raise op.error(f"expects operands that differ in their first size alone, found {first} and {second}")
    count = first.shape[0] + second.shape[0] if first.rank else 2
    if not op["mask"] or not POISON <= min(op["mask"]) <= max(op["mask"]) < count:
        raise op.error(f"expects a mask of one or more positions below {count}")
    return [first.with_shape((len(op["mask"]), *first.shape[1:]))]


@_infers("interleave", "lhs rhs")
@with_syntax("$lhs, $rhs attr-dict : type($lhs) -> type($result)")
def _interleaved_type(op: Operation) -> list[Type]:
    source = expect_vector(op, op.operands[0], "operands")
    expect_type(op, op.operands[1], "second operand", source)
    *leading, (size, scalable) = dimensions(source) or [UNIT_DIMENSION]
    return [vector_of([*leading, (2 * size, scalable)], source.element)]


@_infers("deinterleave", "source", "resultEven resultOdd")
@with_syntax(
    "$source attr-dict : type($source) -> type($resultEven)",
    parse=_parse_deinterleave,
    result_name=lambda _: ("resultEven", "resultOdd"),
)
def _halves_type(op: Operation) -> list[Type]:
    source = expect_vector(op, op.operands[0], "source")
    if not source.rank or source.shape[-1] % 2:
        raise op.error(f"expects an even last dimension, found {source}")
    return [VectorType((*source.shape[:-1], source.shape[-1] // 2), source.element, source.scalable)] * 2


@_verifies("from_elements", "elements*")
@with_syntax("$elements attr-dict : type($result)")
def _verify_from_elements(op: Operation) -> None:
    _verify_elements(op, op.result, op.operands)


@_verifies("to_elements", "source", "elements*", infer=_element_types)
@with_syntax("$source attr-dict : type($source)")
def _verify_to_elements(op: Operation) -> None:
    _verify_elements(op, op.operands[0], op.results)


@_infers("transpose", "vector")
@with_attributes(permutation=kinds.I64_ARRAY)
@with_syntax("$vector, $permutation attr-dict : type($vector) to type($result)")
def _transposed_type(op: Operation) -> list[Type]:
    source = expect_vector(op, op.operands[0], "operand")
    if sorted(op["permutation"]) != list(range(source.rank)):
        raise op.error(f"expects a permutation of {source.rank} dimensions, found {list(op['permutation'])}")
    return [vector_of((dimensions(source)[axis] for axis in op["permutation"]), source.element)]


@_verifies("step", "")
@with_syntax("attr-dict : type($result)")
def _verify_step(op: Operation) -> None:
    if not expect_vector(op, op.result, "result", rank=1).is_integer:
        raise op.error(f"expects a vector of integers, found {op.result.type}")


_define("vscale", "", syntax="attr-dict", infer=lambda _: [index], result_name="vscale")


@_verifies("create_mask", "operands*")
@with_syntax("$operands attr-dict : type($result)")
def _verify_create_mask(op: Operation) -> None:
    expect_indices(op, op.operands, max(_verify_mask_type(op).rank, 1))


@_verifies("constant_mask", "")
@with_attributes(mask_dim_sizes=kinds.I64_ARRAY)
@with_syntax("$mask_dim_sizes attr-dict : type($result)")
def _verify_constant_mask(op: Operation) -> None:
    limits, sizes = dimensions(_verify_mask_type(op)) or [UNIT_DIMENSION], op["mask_dim_sizes"]
    if len(sizes) != len(limits):
        raise op.error(f"expects {len(limits)} sizes, found {len(sizes)}")
    for size, (limit, scalable) in zip(sizes, limits, strict=True):
        if not 0 <= size <= limit:
            raise op.error(f"has the size {size} for a dimension of {limit}")
        if scalable and size not in (0, limit):
            raise op.error("must set all of a scalable dimension, or none of it")
    if any(sizes) and not all(sizes):
        raise op.error("expects every size to be 0 if one is")


@_verifies("scalable.extract", "source")
@with_attributes(pos=kinds.I64)
@with_syntax("$source[$pos] attr-dict : type($result) from type($source)")
def _verify_scalable_extract(op: Operation) -> None:
    _verify_scalable_part(op, op.result, op.operands[0])


@_verifies("scalable.insert", "valueToStore dest", infer=like_operand(1))
@with_attributes(pos=kinds.I64)
@with_syntax("$valueToStore, $dest[$pos] attr-dict : type($valueToStore) into type($dest)")
def _verify_scalable_insert(op: Operation) -> None:
    _verify_scalable_part(op, *op.operands)
    expect_type(op, op.result, "result", op.operands[1].type)
