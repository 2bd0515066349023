"""The vector ops that read and write memrefs and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell.dialects.declarations import declaring, with_syntax
from stepwell.dialects.vector import PROPERTIES, dimensions, expect_indices, expect_type, expect_vector, vector_of
from stepwell.ir import Affine, AffineMap, Builder, MemRefType, Operation, TensorType, Type, Value, VectorType, kinds
from stepwell.ir.builder import Operands
from stepwell.ir.definition import Directive, define
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import i1

TRANSFERS = ("vector.transfer_read", "vector.transfer_write")


def minor_identity(rank: int, count: int) -> AffineMap:
    """The map onto the last `count` of `rank` dimensions: what a transfer has unless it says otherwise."""
    return AffineMap.select(rank, range(rank - count, rank))


def accessed(op: Operation) -> Value:
    """The vector that an op of this file reads or writes."""
    return op.operand("valueToStore") if "valueToStore" in op.definition.operands.names else op.result


def transfer_axes(op: Operation) -> list[int | None]:
    """For each dimension of a transfer's vector, the one of its base that it runs along. None is a broadcast."""
    return [result.dim for result in op["permutation_map"].results]


def has_minor_identity(op: Operation) -> bool:
    rank, count = op.operand("base").type.rank, accessed(op).type.rank
    return transfer_axes(op) == list(range(rank - count, rank))


def transfer_mask_type(op: Operation) -> VectorType:
    """A transfer's mask has the dimensions that are not broadcast, in the order of the base."""
    pairs = zip(transfer_axes(op), dimensions(accessed(op).type), strict=True)
    sizes = [size for _, size in sorted((axis, size) for axis, size in pairs if axis is not None)]
    return vector_of(sizes or [(1, False)], i1)


def _transfer_attributes(base: Value, type_: Type, map_: AffineMap | None, in_bounds: Sequence[bool] | None) -> Any:
    return {
        "permutation_map": map_ or minor_identity(base.type.rank, type_.rank),
        "in_bounds": (True,) * type_.rank if in_bounds is None else tuple(in_bounds),
    }


def transfer_read(
    b: Builder,
    base: Value,
    indices: Sequence[Value],
    type_: Type,
    *,
    padding: Value | None = None,
    mask: Value | None = None,
    map_: AffineMap | None = None,
    in_bounds: Sequence[bool] | None = None,
) -> Value:
    """A read that is in bounds, unless `in_bounds` says otherwise."""
    operands: Operands = [base, indices, padding or b.constant(0, type_.element), [mask] if mask else []]
    return b.value("vector.transfer_read", operands, type_, **_transfer_attributes(base, type_, map_, in_bounds))


def transfer_write(
    b: Builder,
    value: Value,
    base: Value,
    indices: Sequence[Value],
    *,
    mask: Value | None = None,
    map_: AffineMap | None = None,
    in_bounds: Sequence[bool] | None = None,
) -> Operation:
    """A write that is in bounds, unless `in_bounds` says otherwise."""
    attributes = _transfer_attributes(base, value.type, map_, in_bounds)
    return b.op("vector.transfer_write", [value, base, indices, [mask] if mask else []], **attributes)


# Syntax.


def _parse_transfer_types(p: Parser, state: ParseState) -> None:
    p.attribute_dict(state)
    p.expect(":")
    start = p.position
    first = p.type()
    p.expect(",")
    second = p.type()
    if "valueToStore" in state.operands:
        vector, base = first, second
        p.check_types(state.operands["valueToStore"], [vector], start)
    else:
        base, vector = first, second
        state.types["result"] = [vector]
    p.check_types(state.operands["base"], [base], start)
    if vector.rank > base.rank and "permutation_map" not in state.attributes:
        raise p.error(f"a transfer between {base} and {vector}, of a higher rank, needs a permutation_map", start)
    state.attributes.setdefault("permutation_map", minor_identity(base.rank, min(vector.rank, base.rank)))
    state.attributes.setdefault("in_bounds", (False,) * vector.rank)


def _print_transfer_types(p: Printer, op: Operation) -> None:
    usual = {"permutation_map": has_minor_identity(op), "in_bounds": not any(op["in_bounds"])}
    p.attribute_dict(op, [name for name, is_usual in usual.items() if is_usual])
    p.write(f" : {p.types(op.operands[:2] if op.name == 'vector.transfer_write' else [op.operands[0], op.result])}")


# Constraints.


def _written_types(op: Operation) -> list[Type]:
    """A write to a tensor returns the new tensor."""
    base = op.operand("base").type
    return [base] if isinstance(base, TensorType) else []


def _verify_base(op: Operation, indices: str, tensors: bool) -> VectorType:
    base, vector = op.operand("base").type, expect_vector(op, accessed(op), "vector")
    if not isinstance(base, MemRefType) and not (tensors and isinstance(base, TensorType)):
        raise op.error(f"expects a memref{' or a tensor' if tensors else ''}, found {base}")
    if vector.element is not base.element:
        raise op.error(f"expects a vector of {base.element}, found {vector}")
    expect_indices(op, op.group(indices), base.rank)
    names = op.definition.operands.names
    if "valueToStore" in names and [result.type for result in op.results] != _written_types(op):
        raise op.error("returns the tensor that it writes, and nothing for a memref")
    if "pass_thru" in names:
        expect_type(op, op.operand("pass_thru"), "pass_thru", vector)
    if "mask" in names and op.name not in TRANSFERS:
        expect_type(op, op.operand("mask"), "mask", vector.with_element(i1))
    return vector


def _define_access(name: str, operands: str, syntax: str, **details: Any) -> None:
    """`syntax` is the operands and the types, with `|` for the attributes between."""
    hints = {"alignment": kinds.I64.optional(), "nontemporal": kinds.BOOL.optional(False)}
    details.setdefault("attributes", hints)
    details.setdefault("directives", PROPERTIES)
    syntax = syntax.replace("|", "&words(alignment, nontemporal) attr-dict :")
    if "valueToStore" in operands:
        define(f"vector.{name}", operands, "result?", traits="writes", syntax=syntax, infer=_written_types, **details)
    else:
        define(f"vector.{name}", operands, "result", traits="reads", syntax=syntax, **details)


_verifies = declaring(_define_access, "verify")

_MASKED_LOAD = "$base[$indices], $mask, $pass_thru | type($base), type($mask), type($pass_thru) into type($result)"
_MASKED_STORE = "$base[$indices], $mask, $valueToStore | type($base), type($mask), type($valueToStore)"
_TRANSFER: dict[str, Any] = {
    "attributes": {"permutation_map": kinds.MAP, "in_bounds": kinds.tuple_of(kinds.BOOL)},
    "directives": {"types": Directive(_parse_transfer_types, _print_transfer_types)},
}


@_verifies("load", "base indices*", "$base[$indices] | type($base), type($result)")
@_verifies("store", "valueToStore base indices*", "$valueToStore, $base[$indices] | type($base), type($valueToStore)")
@_verifies("maskedload", "base indices* mask pass_thru", _MASKED_LOAD)
@_verifies("maskedstore", "base indices* mask valueToStore", _MASKED_STORE)
def _verify_contiguous(op: Operation) -> None:
    vector, base = _verify_base(op, "indices", tensors=False), op.operand("base").type
    assert isinstance(base, MemRefType)
    is_one_element = vector.size == 1 and not any(vector.scalable)
    if vector.rank > base.rank and not is_one_element:
        raise op.error(f"expects a memref of rank {vector.rank} or more, found {base}")
    if base.rank and base.strides[-1] != 1 and not is_one_element:
        raise op.error(f"expects a stride of 1 in the last dimension, found {base}")


@_verifies("expandload", "base indices* mask pass_thru", _MASKED_LOAD)
@_verifies("compressstore", "base indices* mask valueToStore", _MASKED_STORE)
def _verify_packed(op: Operation) -> None:
    expect_vector(op, accessed(op), "vector", rank=1)
    _verify_contiguous(op)


# Lane i is the element that lies `indices[i]` past `base[offsets]`, counting in row-major order.
@_verifies("gather", "base offsets* indices mask pass_thru")
@with_syntax(
    "$base[$offsets] [$indices], $mask, $pass_thru |"
    " type($base), type($indices), type($mask), type($pass_thru) into type($result)"
)
@_verifies("scatter", "base offsets* indices mask valueToStore")
@with_syntax(
    "$base[$offsets] [$indices], $mask, $valueToStore |"
    " type($base), type($indices), type($mask), type($valueToStore) {?-> type($result)?}"
)
def _verify_indexed(op: Operation) -> None:
    vector, indices = _verify_base(op, "offsets", tensors=True), op.operand("indices")
    if not vector.rank or dimensions(indices.type) != dimensions(vector) or not indices.type.is_integer:
        raise op.error(f"expects integer indices in the shape of {vector}, found {indices.type}")


@_verifies("transfer_read", "base indices* padding mask?", **_TRANSFER)
@with_syntax("$base[$indices], $padding{?, $mask?}&types()")
@_verifies("transfer_write", "valueToStore base indices* mask?", **_TRANSFER)
@with_syntax("$valueToStore, $base[$indices]{?, $mask?}&types()")
def _verify_transfer(op: Operation) -> None:
    vector, map_ = _verify_base(op, "indices", tensors=True), op["permutation_map"]
    rank = op.operand("base").type.rank
    if (map_.dims, map_.symbols, len(map_.results)) != (rank, 0, vector.rank):
        raise op.error(f"expects a permutation_map from {rank} dimensions to {vector.rank}, found {map_}")
    is_read = op.name == "vector.transfer_read"
    moving = tuple(result for result in map_.results if not (is_read and result == Affine()))
    if AffineMap(rank, moving).positions is None:
        allowed = "a dimension of its own" + (", or 0" if is_read else "")
        raise op.error(f"expects each result of its permutation_map to be {allowed}, found {map_}")
    if len(op["in_bounds"]) != vector.rank:
        raise op.error(f"expects {vector.rank} in_bounds flags, found {len(op['in_bounds'])}")
    if is_read:
        expect_type(op, op.operand("padding"), "padding", vector.element)
    for mask in op.group("mask"):
        expect_type(op, mask, "mask", transfer_mask_type(op))
