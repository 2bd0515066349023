"""The checks that StableHLO's verifiers share. A `label` is the constraint's number in the specification."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell.dialects.constraints import shapes_agree, types_of
from stepwell.dialects.stablehlo import constraints
from stepwell.dialects.stablehlo.constraints import Shape, all_compatible, kind_of, listed, require, same_element
from stepwell.ir import DYNAMIC, Block, Operation, Region, TensorType, Type, Value

_KIND_NAMES = {
    "b": "booleans",
    "s": "signed integers",
    "u": "unsigned integers",
    "f": "floats",
    "c": "complex numbers",
    "q": "quantized numbers",
}


def common_shape(op: Operation, label: str, values: Sequence[Value], what: str = "operands") -> Shape:
    """The shape that the values share, with every size that any of them knows."""
    shape = values[0].type.shape
    for value in values[1:]:
        other = value.type.shape
        if other != shape:
            require(op, label, shapes_agree(shape, other), f"{what} of one shape", listed(types_of(values)))
            shape = tuple(map(max, shape, other))
    return shape


def common_type(op: Operation, label: str, values: Sequence[Value], what: str = "operands") -> Type:
    first = values[0].type
    if all(value.type is first for value in values):
        return first
    same_elements(op, label, values, what)
    return first.with_shape(common_shape(op, label, values, what))


def same_elements(op: Operation, label: str, values: Sequence[Value], what: str = "operands") -> None:
    if not all(same_element(value.type, values[0].type) for value in values):
        require(op, label, False, f"{what} of one element type", listed(types_of(values)))


def of_kind(op: Operation, value: Value, kinds: str, what: str = "operands") -> None:
    kind = kind_of(value.type)
    if not kind or kind not in kinds:
        require(op, "", False, f"{what} of {' or '.join(_KIND_NAMES[each] for each in kinds)}", value.type)


def of_rank(op: Operation, value: Value, rank: int, what: str, label: str = "") -> None:
    require(op, label, value.type.rank == rank, f"{what} of rank {rank}", value.type)


def length(op: Operation, label: str, name: str, items: Sequence[Any], size: int) -> None:
    require(op, label, len(items) == size, f"{size} items in {name}", len(items))


def in_range(op: Operation, label: str, name: str, axes: Sequence[int], rank: int) -> None:
    require(op, label, all(0 <= axis < rank for axis in axes), f"{name} in [0, {rank})", tuple(axes))


def unique(op: Operation, label: str, name: str, axes: Sequence[int]) -> None:
    require(op, label, len(set(axes)) == len(axes), f"no repeats in {name}", tuple(axes))


def ascending(op: Operation, label: str, name: str, axes: Sequence[int]) -> None:
    require(op, label, list(axes) == sorted(axes), f"{name} in increasing order", tuple(axes))


def positive(op: Operation, label: str, name: str, items: Sequence[int]) -> None:
    require(op, label, all(item > 0 for item in items), f"positive {name}", tuple(items))


def sizes_operand(op: Operation, label: str, name: str, size: int) -> None:
    """The operand `name` holds one integer for each of `size` dimensions."""
    type_ = op.operand(name).type
    require(op, label, type_.shape == (size,) and kind_of(type_) in "su", f"{size} integers in {name}", type_)


def slice_sizes(op: Operation, label: str, type_: Type) -> None:
    pairs = zip(op["slice_sizes"], type_.shape, strict=True)
    fits = all(size >= 0 and (whole == DYNAMIC or size <= whole) for size, whole in pairs)
    require(op, label, fits, f"slice_sizes that fit in {type_}", op["slice_sizes"])


def axis_of(op: Operation, label: str, name: str, rank: int) -> int:
    axis: int = op[name]
    require(op, label, 0 <= axis < rank, f"{name} in [0, {rank})", axis)
    return axis


def block_type(op: Operation, label: str, name: str, block: Block, inputs: list[Type], results: list[Type]) -> None:
    found = types_of(block.arguments), types_of(block.terminator.operands)
    if not (all_compatible(found[0], inputs) and all_compatible(found[1], results)):
        expected = f"{name} of type {listed(inputs)} -> {listed(results)}"
        require(op, label, False, expected, f"{listed(found[0])} -> {listed(found[1])}")


def accumulators(op: Operation, label: str, region: Region, inputs: Sequence[Value]) -> list[Type]:
    """The element types in which a reduction's body works: those of the inputs, or wider ones."""
    results = constraints.returned(region)
    holds = len(results) == len(inputs) and all(
        isinstance(type_, TensorType) and constraints.is_promotable(value.type, type_)
        for value, type_ in zip(inputs, results, strict=True)
    )
    expected = [constraints.scalar(type_) for type_ in (results if holds else types_of(inputs))]
    block_type(op, label, "a body", region.entry, expected * 2, expected)
    return [type_.element for type_ in expected]
