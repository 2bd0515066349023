"""Checks and questions about types that the StableHLO verifiers share."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from stepwell.dialects.constraints import shapes_agree, types_of
from stepwell.ir import DYNAMIC, Block, Operation, Region, TensorType, Type, Value
from stepwell.ir.types import ComplexType, FloatType, QuantizedType, TupleType, i1

Shape = tuple[int, ...]

_KIND_NAMES = {
    "b": "booleans",
    "s": "signed integers",
    "u": "unsigned integers",
    "f": "floats",
    "c": "complex numbers",
    "q": "quantized numbers",
}


def require(op: Operation, label: str, holds: object, expected: str, found: object = None) -> None:
    if not holds:
        shown = list(found) if isinstance(found, tuple) else found
        suffix = ("" if found is None else f", found {shown}") + (f" ({label})" if label else "")
        raise op.error(f"expects {expected}{suffix}")


def listed(types: Sequence[Type]) -> str:
    return str(types[0]) if len(types) == 1 else f"({', '.join(map(str, types))})"


@functools.lru_cache(maxsize=4096)
def kind_of(type_: Type) -> str:
    """A letter for the elements: boolean, signed, unsigned, float, complex or quantized. Nothing for other types."""
    element = type_.element
    if element.is_integer:
        return "b" if element is i1 else "u" if element.is_unsigned else "s"
    return {FloatType: "f", ComplexType: "c", QuantizedType: "q"}.get(type(element), "")


def real_part(element: Type) -> Type:
    return element.part if isinstance(element, ComplexType) else element


def scalar(type_: Type) -> Type:
    return TensorType((), type_.element)


def same_element(a: Type, b: Type) -> bool:
    """Whether the elements are the same, apart from the scales and zero points of quantized ones."""
    a, b = a.element, b.element
    if isinstance(a, QuantizedType) and isinstance(b, QuantizedType):
        return a.storage is b.storage and a.expressed is b.expressed
    return a is b


def compatible(a: Type, b: Type) -> bool:
    """Whether the types can be the same once their dynamic sizes are known."""
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        return a.element is b.element and shapes_agree(a.shape, b.shape)
    if isinstance(a, TupleType) and isinstance(b, TupleType):
        return all_compatible(a.members, b.members)
    return a is b


def all_compatible(a: Sequence[Type], b: Sequence[Type]) -> bool:
    return len(a) == len(b) and all(map(compatible, a, b))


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
    require_same_elements(op, label, values, what)
    return first.with_shape(common_shape(op, label, values, what))


def require_same_elements(op: Operation, label: str, values: Sequence[Value], what: str = "operands") -> None:
    if not all(same_element(value.type, values[0].type) for value in values):
        require(op, label, False, f"{what} of one element type", listed(types_of(values)))


def require_kind(op: Operation, value: Value, kinds: str, what: str = "operands") -> None:
    kind = kind_of(value.type)
    if not kind or kind not in kinds:
        require(op, "", False, f"{what} of {' or '.join(_KIND_NAMES[each] for each in kinds)}", value.type)


def require_rank(op: Operation, value: Value, rank: int, what: str, label: str = "") -> None:
    require(op, label, value.type.rank == rank, f"{what} of rank {rank}", value.type)


def require_size(op: Operation, label: str, name: str, items: Sequence[Any], size: int) -> None:
    require(op, label, len(items) == size, f"{size} items in {name}", len(items))


def require_axes(op: Operation, label: str, name: str, axes: Sequence[int], rank: int) -> None:
    require(op, label, all(0 <= axis < rank for axis in axes), f"{name} in [0, {rank})", tuple(axes))


def require_unique(op: Operation, label: str, name: str, axes: Sequence[int]) -> None:
    require(op, label, len(set(axes)) == len(axes), f"no repeats in {name}", tuple(axes))


def require_sorted(op: Operation, label: str, name: str, axes: Sequence[int]) -> None:
    require(op, label, list(axes) == sorted(axes), f"{name} in increasing order", tuple(axes))


def require_positive(op: Operation, label: str, name: str, items: Sequence[int]) -> None:
    require(op, label, all(item > 0 for item in items), f"positive {name}", tuple(items))


def require_sizes_operand(op: Operation, label: str, name: str, size: int) -> None:
    """The operand `name` holds one integer for each of `size` dimensions."""
    type_ = op.operand(name).type
    require(op, label, type_.shape == (size,) and kind_of(type_) in "su", f"{size} integers in {name}", type_)


def require_slice_sizes(op: Operation, label: str, type_: Type) -> None:
    pairs = zip(op["slice_sizes"], type_.shape, strict=True)
    fits = all(size >= 0 and (whole == DYNAMIC or size <= whole) for size, whole in pairs)
    require(op, label, fits, f"slice_sizes that fit in {type_}", op["slice_sizes"])


def axis_of(op: Operation, label: str, name: str, rank: int) -> int:
    axis: int = op[name]
    require(op, label, 0 <= axis < rank, f"{name} in [0, {rank})", axis)
    return axis


def resized(type_: Type, axis: int, size: int) -> Type:
    return type_.with_shape((*type_.shape[:axis], size, *type_.shape[axis + 1 :]))


def returned(region: Region) -> list[Type]:
    return types_of(region.entry.terminator.operands)


def require_block(op: Operation, label: str, name: str, block: Block, inputs: list[Type], results: list[Type]) -> None:
    found = types_of(block.arguments), types_of(block.terminator.operands)
    if not (all_compatible(found[0], inputs) and all_compatible(found[1], results)):
        expected = f"{name} of type {listed(inputs)} -> {listed(results)}"
        require(op, label, False, expected, f"{listed(found[0])} -> {listed(found[1])}")


def is_promotable(narrow: Type, wide: Type) -> bool:
    a, b = narrow.element, wide.element
    family = {kind_of(a), kind_of(b)}
    return (len(family) == 1 or family == {"s", "u"}) and a.width <= b.width


def accumulators(op: Operation, label: str, region: Region, inputs: Sequence[Value]) -> list[Type]:
    """The element types in which a reduction's body works: those of the inputs, or wider ones."""
    results = returned(region)
    holds = len(results) == len(inputs) and all(
        isinstance(type_, TensorType) and is_promotable(value.type, type_)
        for value, type_ in zip(inputs, results, strict=True)
    )
    expected = [scalar(type_) for type_ in (results if holds else types_of(inputs))]
    require_block(op, label, "a body", region.entry, expected * 2, expected)
    return [type_.element for type_ in expected]
