"""Buffers: allocation, access, globals and views."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from stepwell.dialects import views
from stepwell.dialects.constraints import (
    check_compatible,
    check_indices,
    check_same_element,
    check_types,
    global_named,
    inside,
)
from stepwell.dialects.declarations import (
    like_operand,
    operand_element,
    verifies,
    with_attributes,
    with_directives,
    with_syntax,
)
from stepwell.dialects.type_sets import INTEGERS, MEMREF
from stepwell.dialects.views import Mixed, Reassociation
from stepwell.ir import DYNAMIC, UNIT, Builder, Dense, MemRefType, Operation, TensorType, Type, Value, kinds
from stepwell.ir.attribute_parser import AttributeParser
from stepwell.ir.definition import AttributeKind, define
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import i8
from stepwell.sizes import surely

Stride = int | None


def type_of(value: Value) -> MemRefType:
    assert isinstance(value.type, MemRefType), value
    return value.type


def reinterpret_cast(b: Builder, source: Value, offset: int | Value, sizes: Mixed, strides: Mixed) -> Value:
    """A view of the source's allocation. The offset counts from the start of that, not from the source's own."""
    groups, attributes = views.slice_arguments([offset], sizes, strides)
    shape, element = views.shape_of(sizes), source.type.element
    type_ = MemRefType(shape, element, attributes["static_strides"], attributes["static_offsets"][0])
    return b.value("memref.reinterpret_cast", [source, *groups], _simplest(type_), **attributes)


def prefetch(b: Builder, source: Value, indices: Sequence[Value], locality: int) -> None:
    """Prefetch data for reading. A `locality` of 3 brings it into L1."""
    b.op("memref.prefetch", [source, indices], isWrite=False, localityHint=locality, isDataCache=True)


def sliced_type(source: MemRefType, attributes: Mapping[str, Any], shape: Sequence[int]) -> MemRefType:
    """The type of a `subview` that has these attributes."""
    kept = views.kept_dims(attributes["static_sizes"], shape)
    assert kept is not None, (attributes, shape)
    terms = [source.offset, *map(_times, attributes["static_offsets"], source.strides)]
    offset = None if None in terms else sum(term or 0 for term in terms)
    strides = [_times(source.strides[axis], attributes["static_strides"][axis]) for axis in kept]
    return MemRefType(shape, source.element, strides, offset)


def collapsed_type(source: MemRefType, groups: Reassociation) -> MemRefType:
    """The type of a `collapse_shape`, if each group is contiguous."""
    shape = views.collapsed_shape(source.shape, groups)
    if not source.has_layout:
        return MemRefType(shape, source.element)
    strides = []
    for group in groups:
        inner = next((axis for axis in reversed(group) if source.shape[axis] != 1), group[0])
        strides.append(None if source.shape[inner] == DYNAMIC and inner != group[0] else source.strides[inner])
    return MemRefType(shape, source.element, strides, source.offset)


def expanded_type(source: MemRefType, groups: Reassociation, shape: Sequence[int]) -> MemRefType:
    """The type of an `expand_shape`."""
    if not source.has_layout:
        return MemRefType(shape, source.element)
    strides: list[Stride] = [1] * len(shape)
    for group, stride in zip(groups, source.strides, strict=True):
        for axis in reversed(group):
            strides[axis] = stride
            stride = _times(stride, None if shape[axis] == DYNAMIC else shape[axis])
    return MemRefType(shape, source.element, strides, source.offset)


def _simplest(type_: MemRefType) -> MemRefType:
    dense = MemRefType(type_.shape, type_.element)
    return dense if type_.offset == 0 and None not in type_.strides and type_.strides == dense.strides else type_


def _times(left: Stride, right: Stride) -> Stride:
    if left == 0 or right == 0:
        return 0
    return None if left is None or right is None else left * right


def _layout_pairs(first: MemRefType, second: MemRefType) -> list[tuple[Stride, Stride]]:
    """The offsets, and the strides that matter, side by side."""
    if 0 in first.shape:
        return []
    strides = zip(first.strides, second.strides, first.shape, second.shape, strict=True)
    return [(first.offset, second.offset), *((a, b) for a, b, *extents in strides if 1 not in extents)]


def _check_result_layout(op: Operation, expected: MemRefType) -> None:
    """The result's offset and strides are those of `expected`, or dynamic."""
    if any(found not in (None, wanted) for wanted, found in _layout_pairs(expected, type_of(op.result))):
        raise op.error(f"expects the result type {expected}, found {op.result.type}")


def _check_contiguous(op: Operation, source: MemRefType) -> None:
    for group in op["reassociation"] if source.has_layout and 0 not in source.shape else ():
        for outer, inner in itertools.pairwise(axis for axis in group if source.shape[axis] != 1):
            span = _times(source.strides[inner], None if source.shape[inner] == DYNAMIC else source.shape[inner])
            if span is not None and source.strides[outer] not in (None, span):
                raise op.error(f"cannot collapse dimensions {outer} and {inner} of {source}, which are not contiguous")


def _check_layout(op: Operation) -> None:
    source, result = type_of(op.operands[0]), type_of(op.result)
    if op.name == "memref.cast":
        if any(a != b and None not in (a, b) for a, b in _layout_pairs(source, result)):
            raise op.error(f"expects compatible layouts, found {source} and {result}")
    elif op.name == "memref.collapse_shape":
        _check_contiguous(op, source)
        _check_result_layout(op, collapsed_type(source, op["reassociation"]))
    else:
        _check_result_layout(op, expanded_type(source, op["reassociation"], result.shape))


def _check_memrefs(op: Operation, *values: Value) -> None:
    for value in values:
        MEMREF.check(op, value.type)


def _check_dense(op: Operation, type_: Type) -> None:
    if not isinstance(type_, MemRefType) or _simplest(type_).has_layout:
        raise op.error(f"expects a memref without a layout, found {type_}")


def _check_alignment(op: Operation) -> None:
    alignment = op["alignment"]
    if alignment is not None and not (0 < alignment <= 1 << 30 and alignment.bit_count() == 1):
        raise op.error(f"expects an alignment that is a power of two, found {alignment}")


def _verify_alloc(op: Operation) -> None:
    _check_dense(op, op.result.type)
    views.check_dynamic_sizes(op, op.group("dynamicSizes"))
    check_indices(op, "its symbols", op.group("symbolOperands"), 0)
    _check_alignment(op)


def _parse_global(p: Parser, state: ParseState) -> None:
    if p.peek('"'):
        p.named_attribute(state, "sym_visibility")
    if p.accept("constant"):
        state.attributes["constant"] = True
    state.attributes["sym_name"] = str(p.symbol())
    p.expect(":")
    state.attributes["type"] = type_ = p.type()
    if p.accept("="):
        state.attributes["initial_value"] = UNIT if p.accept("uninitialized") else _parse_elements(p, type_)
    if p.accept("alignment"):
        p.expect("=")
        state.attributes["alignment"] = p.integer()
    p.attribute_dict(state)


def _parse_elements(p: AttributeParser, type_: Type) -> Dense:
    if not isinstance(type_, MemRefType) or not type_.is_static or not type_.element.width:
        raise p.error(f"an initial value needs a static memref of numbers, not {type_}")
    return p.untyped_dense(TensorType(type_.shape, type_.element))


def _print_global(p: Printer, op: Operation) -> None:
    p.write(f" {p.attribute(op['sym_visibility'])}" if op["sym_visibility"] else "")
    p.write(f"{' constant' if op['constant'] else ''} {p.attribute(kinds.SYMBOL.encode(op['sym_name']))}")
    p.write(f" : {op['type']}")
    value = op["initial_value"]
    if value is not None:
        p.write(f" = {'uninitialized' if value is UNIT else p.attribute(value).rpartition(' : ')[0]}")
    p.write(f" alignment = {op['alignment']}" if op["alignment"] else "")
    p.attribute_dict(op, op.definition.attributes)


def _choice(yes: str, no: str) -> AttributeKind:
    """A boolean that custom syntax spells as one of two words."""
    words = (no, yes)
    return AttributeKind("true or false", kinds.BOOL.decode, bool, lambda p: p.one_of(words) == yes, words.__getitem__)


_ALIGNMENT = {"alignment": kinds.I64.optional()}
_ACCESS = _ALIGNMENT | {"nontemporal": _choice("true", "false").optional(False)}
_ACCESS_SYNTAX = "$memref[$indices] {?alignment($alignment)?} {?nontemporal($nontemporal)?} attr-dict : type($memref)"

views.define_shared_ops("memref", MEMREF, ("cast", "collapse_shape", "expand_shape"), _check_layout)
for _name in ("alloc", "alloca"):
    define(
        f"memref.{_name}",
        "dynamicSizes* symbolOperands*",
        "memref",
        traits="reads",
        attributes=_ALIGNMENT,
        syntax="~($dynamicSizes){?[$symbolOperands]?} {?alignment = $alignment?} attr-dict : type($memref)",
        verify=_verify_alloc,
        result_name=_name,
    )


@verifies("memref.dealloc", "memref")
@with_syntax("$memref attr-dict : type($memref)")
def _verify_dealloc(op: Operation) -> None:
    _check_memrefs(op, *op.operands)


@verifies("memref.load", "memref indices*", "result", traits="reads", infer=operand_element)
@with_attributes(**_ACCESS)
@with_syntax(_ACCESS_SYNTAX)
@verifies("memref.store", "value memref indices*")
@with_attributes(**_ACCESS)
@with_syntax(f"$value, {_ACCESS_SYNTAX}")
def _verify_access(op: Operation) -> None:
    views.check_access(op, MEMREF, op.operand("memref"), op.result if op.results else op.operands[0])
    _check_alignment(op)


@verifies("memref.prefetch", "memref indices*")
@with_attributes(isWrite=_choice("write", "read"), localityHint=kinds.I32, isDataCache=_choice("data", "instr"))
@with_syntax("$memref[$indices], $isWrite, locality<$localityHint>, $isDataCache attr-dict : type($memref)")
def _verify_prefetch(op: Operation) -> None:
    _check_memrefs(op, op.operands[0])
    check_indices(op, "its indices", op.operands[1:], op.operands[0].type.rank)
    if not 0 <= op["localityHint"] <= 3:
        raise op.error(f"expects a locality from 0 to 3, found {op['localityHint']}")


@verifies("memref.copy", "source target")
@with_syntax("$source, $target attr-dict : type($source) to type($target)")
def _verify_copy(op: Operation) -> None:
    _check_memrefs(op, *op.operands)
    check_compatible(op, op.operands[0].type, op.operands[1].type)


@verifies("memref.subview", "source offsets* sizes* strides*", "result", traits="pure")
@with_attributes(**views.SLICE_ATTRIBUTES)
@with_syntax(f"$source{views.SLICE_SYNTAX} attr-dict : type($source) to type($result)", result_name="subview")
@with_directives(**views.MIXED_DIRECTIVE)
def _verify_subview(op: Operation) -> None:
    _check_memrefs(op, op.operands[0], op.result)
    source = type_of(op.operands[0])
    views.check_slice(op, source, op.result.type)
    _check_result_layout(op, sliced_type(source, op.attributes, op.result.shape))


@verifies("memref.reinterpret_cast", "source offsets* sizes* strides*", "result", traits="pure")
@with_attributes(**views.SLICE_ATTRIBUTES)
@with_syntax(
    "$source to offset: &mixed(offsets, static_offsets), sizes: &mixed(sizes, static_sizes),"
    " strides: &mixed(strides, static_strides) attr-dict : type($source) to type($result)",
    result_name="reinterpret_cast",
)
@with_directives(**views.MIXED_DIRECTIVE)
def _verify_reinterpret_cast(op: Operation) -> None:
    _check_memrefs(op, op.operands[0], op.result)
    result = type_of(op.result)
    check_same_element(op, op.operands[0].type, result)
    for name, count in zip(views.SLICE_LISTS, (1, result.rank, result.rank), strict=True):
        views.check_mixed(op, name, f"static_{name}", count)
    for extent, size in zip(result.shape, op["static_sizes"], strict=True):
        if (size or 0) < 0 or extent not in (DYNAMIC, size):
            raise op.error(f"has sizes that are not those of {result}")
    _check_result_layout(op, MemRefType(result.shape, result.element, op["static_strides"], op["static_offsets"][0]))


@verifies("memref.view", "source byte_shift sizes*", "result", traits="pure")
@with_syntax("$source[$byte_shift][$sizes] attr-dict : type($source) to type($result)", result_name="view")
def _verify_view(op: Operation) -> None:
    source = op.operands[0].type
    _check_dense(op, source)
    _check_dense(op, op.result.type)
    if source.rank != 1 or source.element is not i8:
        raise op.error(f"expects a flat buffer of i8, found {source}")
    check_indices(op, "its byte shift", op.operands[1:2], 1)
    views.check_dynamic_sizes(op, op.operands[2:])
    if source.is_static and op.result.type.is_static and surely(op.result.type.nbytes, source.size + 1):
        raise op.error(f"needs {op.result.type.nbytes} bytes, but {source} has {source.size}")


@verifies("memref.reshape", "source shape", "result", traits="reads")
@with_syntax("$source($shape) attr-dict : signature", result_name="reshape")
def _verify_reshape(op: Operation) -> None:
    source, shape = op.operands
    _check_dense(op, source.type)
    _check_dense(op, op.result.type)
    MEMREF.check(op, shape.type)
    INTEGERS.check(op, shape.type.element)
    views.check_reshape(op)


@verifies("memref.assume_alignment", "memref", "result", traits="pure", infer=like_operand(0))
@with_attributes(alignment=kinds.I32)
@with_syntax("$memref, $alignment attr-dict : type($memref)", result_name="assume_align")
def _verify_assumption(op: Operation) -> None:
    _check_memrefs(op, op.result)
    check_types(op, "its operand", op.operands, [op.result.type])
    _check_alignment(op)


@verifies("memref.global")
@with_attributes(
    sym_name=kinds.NAME,
    sym_visibility=kinds.VISIBILITY,
    type=kinds.TYPE,
    initial_value=AttributeKind("a dense constant or unit", kinds.instance_of(Dense, type(UNIT))).optional(),
    constant=kinds.FLAG,
    **_ALIGNMENT,
)
@with_syntax(parse=_parse_global, print=_print_global)
def _verify_global(op: Operation) -> None:
    inside("builtin.module")(op)
    type_, value = op["type"], op["initial_value"]
    _check_dense(op, type_)
    _check_alignment(op)
    if not type_.is_static:
        raise op.error(f"expects a static shape, found {type_}")
    if isinstance(value, Dense) and value.type is not TensorType(type_.shape, type_.element):
        raise op.error(f"expects an initial value that fits {type_}, found {value.type}")


@verifies("memref.get_global", results="result", traits="pure")
@with_attributes(name=kinds.SYMBOL)
@with_syntax("$name : type($result) attr-dict")
def _verify_get_global(op: Operation) -> None:
    check_types(op, "its result", op.results, [global_named(op, op["name"], "memref.global")["type"]])
