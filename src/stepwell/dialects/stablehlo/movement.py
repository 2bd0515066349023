"""The ops that make tensors, or move their elements without computing on them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stepwell.dialects.constraints import shapes_agree, sizes_agree, types_of
from stepwell.dialects.declarations import with_attributes, with_syntax
from stepwell.dialects.stablehlo import expect
from stepwell.dialects.stablehlo.attributes import AXES
from stepwell.dialects.stablehlo.constraints import kind_of, listed, require, resized
from stepwell.dialects.stablehlo.declare import declare, infers, verifies
from stepwell.dialects.stablehlo.syntax import PLAIN, constant_name
from stepwell.ir import DYNAMIC, Builder, Dense, Operation, TensorType, Type, Value, kinds
from stepwell.ir.types import QuantizedType, i32
from stepwell.sizes import ceil_div

_SLICE = ("start_indices", "limit_indices", "strides")
_KNOWN = ("known_expanding_dimensions", "known_nonexpanding_dimensions")
_PAD = ("edge_padding_low", "edge_padding_high", "interior_padding")


def constant(b: Builder, value: Any, type_: Type) -> Value:
    """A `stablehlo.constant` of an array or, from a number, a splat."""
    return b.value("stablehlo.constant", (), type_, value=Dense(type_, value))


def _verify_constant(op: Operation) -> None:
    element, type_ = op.result.type.element, op["value"].type
    stored = element.storage if isinstance(element, QuantizedType) else element
    is_stored = stored is not element and type_.is_integer and type_.element.width == stored.width
    require(op, "C1", type_.element is stored or is_stored, f"a value of {stored}", type_)


def _require_result_shape(op: Operation, label: str) -> None:
    """The dynamic form of an op takes its result's shape as its last operand. The static form has none."""
    type_ = op.result.type
    if op.name.startswith("stablehlo.dynamic_"):
        expect.sizes_operand(op, label, op.definition.operands.names[-1], type_.rank)
    else:  # A dynamic size is allowed only with a bound.
        require(op, "", type_.is_static or getattr(type_, "encoding", None), "a result of static shape", type_)


def _require_element_kept(op: Operation) -> None:
    expect.same_elements(op, "C1", [op.operands[0], op.result], "an operand and a result")


def _require_quantized_axis(op: Operation, label: str, moved: Callable[[int], int]) -> None:
    """The scales of a tensor that is quantized along an axis stay with that axis."""
    before, after = (getattr(value.type.element, "axis", None) for value in (op.operands[0], op.result))
    if before is not None:
        require(op, label, after == moved(before), f"a result quantized along axis {moved(before)}", op.result.type)


def _require_start_indices(op: Operation, count_label: str, type_label: str) -> None:
    indices = op.group("start_indices")
    expect.length(op, count_label, "start_indices", indices, op.operands[0].type.rank)
    for index in indices:
        require(op, "", not index.shape and kind_of(index.type) in "su", "scalar integers as indices", index.type)
    expect.same_elements(op, type_label, indices, "start_indices")


def _require_padding_value(op: Operation) -> None:
    expect.same_elements(op, "C1", op.operands[:2], "an operand and a padding value")
    expect.of_rank(op, op.operands[1], 0, "a padding value", "I2")


for _name in ("stablehlo.constant", "chlo.constant", "sdy.constant"):
    declare(
        _name,
        results="output",
        traits="pure constant",
        attributes={"value": kinds.DENSE},
        infer=lambda op: [op["value"].type],
        result="C1",
        any_element=True,
        verify=_verify_constant,
        syntax="attr-dict &constant(value)",
        result_name=constant_name if _name == "stablehlo.constant" else None,
    )


@verifies("iota", results="output")
@with_attributes(iota_dimension=kinds.I64)
@with_syntax("dim = $iota_dimension attr-dict : type($output)")
@verifies("dynamic_iota", "output_shape")
@with_attributes(iota_dimension=kinds.I64)
@with_syntax("$output_shape, dim = $iota_dimension attr-dict : signature")
def _verify_iota(op: Operation) -> None:
    expect.of_kind(op, op.result, "sufcq", "a result")
    expect.axis_of(op, "C1", "iota_dimension", op.result.type.rank)
    _require_result_shape(op, "C2")


@verifies("broadcast_in_dim", "operand")
@with_attributes(broadcast_dimensions=AXES)
@with_syntax("$operand, dims = $broadcast_dimensions attr-dict : signature")
@verifies("dynamic_broadcast_in_dim", "operand output_dimensions")
@with_attributes(broadcast_dimensions=AXES, **dict.fromkeys(_KNOWN, AXES.optional()))
@with_syntax("$operands, dims = $broadcast_dimensions attr-dict : signature")
def _verify_broadcast(op: Operation) -> None:
    source, target, axes = op.operands[0].type, op.result.type, op["broadcast_dimensions"]
    _require_element_kept(op)
    expect.length(op, "C2", "broadcast_dimensions", axes, source.rank)
    expect.in_range(op, "C3", "broadcast_dimensions", axes, target.rank)
    expect.unique(op, "C4", "broadcast_dimensions", axes)
    _require_quantized_axis(op, "C6", axes.__getitem__)
    for size, axis in zip(source.shape, axes, strict=True):
        if size != 1 and not sizes_agree(size, target.shape[axis]):
            require(op, "C5", False, f"the size 1 or {target.shape[axis]} for the result's axis {axis}", size)
    _require_result_shape(op, "C7")
    known = [axis for name in _KNOWN for axis in op.attributes.get(name) or ()]
    expect.unique(op, "C8", "the known dimensions", known)
    expect.in_range(op, "C9, C10", "the known dimensions", known, op.operands[0].type.rank)


@infers("broadcast", "operand")
@with_attributes(broadcast_sizes=AXES)
@with_syntax("$operand, sizes = $broadcast_sizes attr-dict : signature")
def _leading_broadcast(op: Operation) -> list[Type]:
    sizes, type_ = op["broadcast_sizes"], op.operands[0].type
    require(op, "", all(size >= 0 for size in sizes), "no negative broadcast_sizes", sizes)
    return [type_.with_shape((*sizes, *type_.shape))]


@verifies("reshape", "operand")
@with_syntax(PLAIN)
@verifies("dynamic_reshape", "operand output_shape")
@with_syntax(PLAIN)
def _verify_reshape(op: Operation) -> None:
    source, target = op.operands[0].type, op.result.type
    _require_element_kept(op)
    if source.is_static and target.is_static:
        require(op, "C2", sizes_agree(source.size, target.size), f"a result of {source.size} elements", target)
    _require_result_shape(op, "C4")


@infers(
    "transpose",
    "operand",
    result="C1, C3",
    verify=lambda op: _require_quantized_axis(op, "C4", op["permutation"].index),
)
@with_attributes(permutation=AXES)
@with_syntax("$operand, dims = $permutation attr-dict : signature")
def _transpose(op: Operation) -> list[Type]:
    type_, permutation = op.operands[0].type, op["permutation"]
    if sorted(permutation) != list(range(type_.rank)):
        require(op, "C2", False, f"a permutation of {type_.rank} axes", permutation)
    return [type_.with_shape(type_.shape[axis] for axis in permutation)]


@infers("reverse", "operand", result="C1")
@with_attributes(dimensions=AXES)
@with_syntax("$operand, dims = $dimensions attr-dict : &same_type()")
def _reverse(op: Operation) -> list[Type]:
    expect.unique(op, "C2", "dimensions", op["dimensions"])
    expect.in_range(op, "C3", "dimensions", op["dimensions"], op.operands[0].type.rank)
    return [op.operands[0].type]


@infers("concatenate", "inputs*", result="C5, C6")
@with_attributes(dimension=kinds.I64)
@with_syntax("$inputs, dim = $dimension attr-dict : signature")
def _concatenate(op: Operation) -> list[Type]:
    require(op, "C3", op.operands, "one or more operands")
    expect.same_elements(op, "C1", op.operands)
    axis = expect.axis_of(op, "C4", "dimension", op.operands[0].type.rank)
    shape = resized(op.operands[0].type, axis, DYNAMIC).shape
    for operand in op.operands:
        if not shapes_agree(operand.shape, shape):
            require(op, "C2", False, f"operands that differ in axis {axis} alone", listed(types_of(op.operands)))
        shape = tuple(
            DYNAMIC if i == axis else max(pair) for i, pair in enumerate(zip(shape, operand.shape, strict=True))
        )
    sizes = [operand.shape[axis] for operand in op.operands]
    return [resized(op.operands[0].type.with_shape(shape), axis, DYNAMIC if DYNAMIC in sizes else sum(sizes))]


@infers("slice", "operand", result="C1, C5")
@with_attributes(**dict.fromkeys(_SLICE, AXES))
@with_syntax("$operand &ranges(start_indices, limit_indices, strides) attr-dict : signature")
def _slice(op: Operation) -> list[Type]:
    type_ = op.operands[0].type
    for name in _SLICE:
        expect.length(op, "C2", name, op[name], type_.rank)
    expect.positive(op, "C4", "strides", op["strides"])
    shape = []
    for size, start, limit, stride in zip(type_.shape, *(op[name] for name in _SLICE), strict=True):
        if not 0 <= start <= limit or (size != DYNAMIC and limit > size):
            require(op, "C3", False, f"0 <= start <= limit <= size in {type_}", f"{start}:{limit}")
        shape.append(ceil_div(limit - start, stride))
    return [type_.with_shape(shape)]


@infers("dynamic_slice", "operand start_indices*", result="C1, C5")
@with_attributes(slice_sizes=AXES)
@with_syntax("$operands, sizes = $slice_sizes attr-dict : signature")
def _dynamic_slice(op: Operation) -> list[Type]:
    type_, sizes = op.operands[0].type, op["slice_sizes"]
    _require_start_indices(op, "C2", "C3")
    expect.length(op, "C2", "slice_sizes", sizes, type_.rank)
    expect.slice_sizes(op, "C4", type_)
    return [type_.with_shape(sizes)]


@infers("dynamic_update_slice", "operand update start_indices*", result="C1")
@with_syntax(PLAIN)
def _dynamic_update_slice(op: Operation) -> list[Type]:
    operand, update = op.operands[:2]
    expect.same_elements(op, "C2", [operand, update], "an operand and an update")
    expect.of_rank(op, update, operand.type.rank, "an update", "C3")
    _require_start_indices(op, "C4", "C5")
    fits = all(whole == DYNAMIC or size <= whole for size, whole in zip(update.shape, operand.shape, strict=True))
    require(op, "C6", fits, f"an update that fits in {operand.type}", update.type)
    return [operand.type]


@infers("real_dynamic_slice", f"operand {' '.join(_SLICE)}")
@with_syntax(PLAIN)
def _real_dynamic_slice(op: Operation) -> list[Type]:
    type_ = op.operands[0].type
    for name in _SLICE:
        expect.sizes_operand(op, "", name, type_.rank)
    return [type_.with_shape([DYNAMIC] * type_.rank)]


@infers("pad", "operand padding_value", result="C1, C4")
@with_attributes(**dict.fromkeys(_PAD, AXES))
@with_syntax(
    "$operands, low = $edge_padding_low, high = $edge_padding_high, interior = $interior_padding attr-dict : signature"
)
def _pad(op: Operation) -> list[Type]:
    type_ = op.operands[0].type
    _require_padding_value(op)
    for name in _PAD:
        expect.length(op, "C2", name, op[name], type_.rank)
    shape = []
    for size, low, high, interior in zip(type_.shape, *(op[name] for name in _PAD), strict=True):
        require(op, "C3", interior >= 0, "no negative interior padding", interior)
        padded = low + size + max(size - 1, 0) * interior + high
        require(op, "C4", size == DYNAMIC or padded >= 0, "padding that leaves no negative size", padded)
        shape.append(DYNAMIC if size == DYNAMIC else padded)
    return [type_.with_shape(shape)]


@infers("dynamic_pad", f"operand padding_value {' '.join(_PAD)}", result="C1, C4")
@with_syntax(PLAIN)
def _dynamic_pad(op: Operation) -> list[Type]:
    type_ = op.operands[0].type
    _require_padding_value(op)
    for name in _PAD:
        expect.sizes_operand(op, "C2", name, type_.rank)
    return [type_.with_shape([DYNAMIC] * type_.rank)]


@infers("get_dimension_size", "operand")
@with_attributes(dimension=kinds.I64)
@with_syntax("$operands, dim = $dimension attr-dict : signature")
def _get_dimension_size(op: Operation) -> list[Type]:
    expect.axis_of(op, "C1", "dimension", op.operands[0].type.rank)
    return [TensorType((), i32)]


@infers("set_dimension_size", "operand size")
@with_attributes(dimension=kinds.I64)
@with_syntax("$operands, dim = $dimension attr-dict : signature")
def _set_dimension_size(op: Operation) -> list[Type]:
    operand, size = op.operands
    require(op, "", size.type is TensorType((), i32), "a size of tensor<i32>", size.type)
    return [resized(operand.type, expect.axis_of(op, "", "dimension", operand.type.rank), DYNAMIC)]
