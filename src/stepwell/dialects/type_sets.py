"""The sets of types that the ops of MLIR's own dialects take."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from stepwell.ir import MemRefType, Operation, TensorType, Type
from stepwell.ir.types import ComplexType, FloatType, IntegerType, i1, index


class TypeSet(NamedTuple):
    description: str
    holds: Callable[[Type], bool]

    def check(self, op: Operation, *types: Type) -> None:
        for type_ in types:
            if not self.holds(type_):
                raise op.error(f"expects {self.description}, found {type_}")


def _is_signless(type_: Type) -> bool:
    return isinstance(type_, IntegerType) and type_.prefix == "i"


def _like(description: str, holds: Callable[[Type], bool]) -> TypeSet:
    """Scalars, and vectors and tensors of them."""
    return TypeSet(description, lambda type_: not isinstance(type_, MemRefType) and holds(type_.element))


FLOATS = _like("floats", lambda element: isinstance(element, FloatType))
INTEGERS = _like("signless integers or indices", lambda element: element is index or _is_signless(element))
SIZED_INTEGERS = _like("signless integers", _is_signless)
NUMBERS = _like("signless integers or floats", lambda element: _is_signless(element) or element.is_float)
BOOLEANS = _like("i1 elements", lambda element: element is i1)
COMPLEX = TypeSet("a complex number", lambda type_: isinstance(type_, ComplexType))
TENSOR = TypeSet("a tensor", lambda type_: isinstance(type_, TensorType))
MEMREF = TypeSet("a memref", lambda type_: isinstance(type_, MemRefType))
SHAPED = TypeSet("a tensor or memref", lambda type_: isinstance(type_, TensorType | MemRefType))
