"""Attribute values. Wherever Python has the value, it is used as it is:

| MLIR | Python |
|---|---|
| `true`, `3 : i64`, `1.0 : f64`, `"text"` | `bool`, `int`, `float`, `str` |
| `3 : i32`, `1.0 : f32` | `TypedInt`, `TypedFloat`, which are an `int` and a `float` |
| `[a, b]`, `{k = v}`, `unit` | `tuple`, `dict`, `UNIT` |
| `array<i64: 1, 2>` | `DenseArray`, which is a `tuple` |
| `dense<...>`, `dense_resource<...>` | `Dense` |
| `@name`, a type, `affine_map<...>`, `affine_set<...>` | `SymbolRef`, `Type`, `AffineMap`, `IntegerSet` |
| `#dialect.name<...>`, `#dialect<...>` | `DialectAttribute` |

An op may declare a plainer value for an attribute of its own: see `definition.AttributeKind`.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stepwell.ir.affine import AffineMap
from stepwell.ir.types import Type, f64, i1, i64

_SMALL_CONSTANT_BYTES = 1024
_PLAIN = frozenset((int, str, bool, type(None), AffineMap))
"""The classes of attribute that are their own key."""


class TypedInt(int):
    type: Type

    def __new__(cls, value: int, type_: Type) -> Self:
        self = super().__new__(cls, value)
        self.type = type_
        return self


class TypedFloat(float):
    type: Type

    def __new__(cls, value: float, type_: Type) -> Self:
        self = super().__new__(cls, value)
        self.type = type_
        return self


class DenseArray(tuple[Any, ...]):
    element: Type

    def __new__(cls, values: Iterable[Any], element: Type) -> Self:
        self = super().__new__(cls, values)
        self.element = element
        return self


class SymbolRef(str):
    __slots__ = ()


class _Unit:
    def __repr__(self) -> str:
        return "unit"


UNIT = _Unit()


@dataclass(frozen=True, slots=True)
class DialectAttribute:
    """`#name<body>`, with the body kept as text."""

    name: str
    body: str | None = None

    def __str__(self) -> str:
        return f"#{self.name}" if self.body is None else f"#{self.name}<{self.body}>"


class Dense:
    """The elements of a tensor or vector. A splat holds one element however large its type is.

    `data` has the type's dtype, and the type's shape or, for a splat, the shape `()`. It is never written.
    A `resource` is printed as a `dense_resource` blob.
    """

    __slots__ = ("data", "resource", "type")

    def __init__(self, type_: Type, data: Any, resource: bool = False) -> None:
        array = np.asarray(data)
        if array.dtype != type_.dtype:
            with np.errstate(all="ignore"):
                array = array.astype(type_.dtype)
        self.type = type_
        self.data: NDArray[Any] = array.reshape(() if array.size == 1 else type_.shape)
        self.resource = resource

    @property
    def is_splat(self) -> bool:
        return self.data.ndim == 0

    @property
    def identity(self) -> Hashable:
        """Equal for constants that are views of the same memory, for as long as one of them lives."""
        return self.type, self.data.__array_interface__["data"][0], self.data.strides

    @property
    def array(self) -> NDArray[Any]:
        """The elements in the type's shape. A splat is broadcast, not copied."""
        return np.broadcast_to(self.data, self.type.shape) if self.is_splat else self.data


def type_of(value: int | float | Dense) -> Type:
    """The type of a number or a dense constant."""
    return i1 if isinstance(value, bool) else getattr(value, "type", i64 if isinstance(value, int) else f64)


def attribute_key(value: Any) -> Hashable:
    """A key that is equal for identical attributes. It tells -0.0 from 0.0; large constants go by identity."""
    key: Hashable = value
    if type(value) in _PLAIN or (type(value) is tuple and _PLAIN.issuperset(map(type, value))):
        return key
    if isinstance(value, dict):
        return tuple([(name, attribute_key(value[name])) for name in sorted(value)])
    if isinstance(value, float):
        return getattr(value, "type", None), struct.pack("d", value)
    if isinstance(value, TypedInt):
        return value.type, int(value)
    if isinstance(value, Dense):
        small = value.data.nbytes <= _SMALL_CONSTANT_BYTES and value.data.dtype != object
        return value.type, value.data.tobytes() if small else value
    if isinstance(value, (tuple, list)):
        return tuple(map(attribute_key, value))
    return key
