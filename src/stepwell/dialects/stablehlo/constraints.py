"""`require`, which words a broken constraint, and the questions about types that StableHLO's verifiers ask."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from stepwell.dialects.constraints import shapes_agree, types_of
from stepwell.ir import Operation, Region, TensorType, Type
from stepwell.ir.types import ComplexType, FloatType, QuantizedType, TupleType, i1

Shape = tuple[int, ...]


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


def resized(type_: Type, axis: int, size: int) -> Type:
    return type_.with_shape((*type_.shape[:axis], size, *type_.shape[axis + 1 :]))


def returned(region: Region) -> list[Type]:
    return types_of(region.entry.terminator.operands)


def is_promotable(narrow: Type, wide: Type) -> bool:
    a, b = narrow.element, wide.element
    family = {kind_of(a), kind_of(b)}
    return (len(family) == 1 or family == {"s", "u"}) and a.width <= b.width
