"""Checks that the verifiers of MLIR's own dialects share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from stepwell.ir import DYNAMIC, Block, MemRefType, Operation, Region, TensorType, Type, Value, VectorType
from stepwell.ir.definition import define
from stepwell.ir.types import ComplexType, FloatType, IntegerType, i1, index


class Kind(NamedTuple):
    """A set of types."""

    description: str
    holds: Callable[[Type], bool]

    def check(self, op: Operation, type_: Type) -> None:
        if not self.holds(type_):
            raise op.error(f"expects {self.description}, found {type_}")


def _is_signless(type_: Type) -> bool:
    return isinstance(type_, IntegerType) and type_.prefix == "i"


def _like(description: str, holds: Callable[[Type], bool]) -> Kind:
    """Scalars, and vectors and tensors of them."""
    return Kind(description, lambda type_: not isinstance(type_, MemRefType) and holds(type_.element))


FLOATS = _like("floats", lambda element: isinstance(element, FloatType))
INTEGERS = _like("signless integers or indices", lambda element: element is index or _is_signless(element))
SIZED_INTEGERS = _like("signless integers", _is_signless)
NUMBERS = _like("signless integers or floats", lambda element: _is_signless(element) or element.is_float)
BOOLEANS = _like("i1 elements", lambda element: element is i1)
COMPLEX = Kind("a complex number", lambda type_: isinstance(type_, ComplexType))
TENSOR = Kind("a tensor", lambda type_: isinstance(type_, TensorType))
MEMREF = Kind("a memref", lambda type_: isinstance(type_, MemRefType))
SHAPED = Kind("a tensor or memref", lambda type_: isinstance(type_, TensorType | MemRefType))


def types_of(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]


def check_types(op: Operation, what: str, found: Iterable[Value], expected: Sequence[Type]) -> None:
    types = types_of(found)
    if types != list(expected):
        wanted, given = (", ".join(type_.text for type_ in each) for each in (expected, types))
        raise op.error(f"expects {what} to be ({wanted}), found ({given})")


def check_indices(op: Operation, what: str, values: Sequence[Value], count: int) -> None:
    check_types(op, what, values, [index] * count)


def check_same_element(op: Operation, first: Type, second: Type) -> None:
    if first.element is not second.element:
        raise op.error(f"expects one element type, found {first} and {second}")


def check_same_shape(op: Operation, first: Type, second: Type) -> None:
    """Both are scalars, or tensors or vectors that differ only in their elements."""
    is_shaped = isinstance(first, TensorType | VectorType) or isinstance(second, TensorType | VectorType)
    if is_shaped and first.with_element(second.element) is not second:
        raise op.error(f"expects one shape, found {first} and {second}")


def sizes_agree(first: int, second: int) -> bool:
    return first == second or DYNAMIC in (first, second)


def shapes_agree(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether the shapes are equal wherever both are static."""
    return first == second or (len(first) == len(second) and all(map(sizes_agree, first, second)))


def check_compatible(op: Operation, first: Type, second: Type) -> None:
    check_same_element(op, first, second)
    if not shapes_agree(first.shape, second.shape):
        raise op.error(f"expects compatible shapes, found {first} and {second}")


def only_block(op: Operation, region: Region, terminator: str) -> Block:
    """The region's block, which must be its only one and end in `terminator`."""
    if len(region.blocks) != 1:
        raise op.error(f"expects a region of one block, found {len(region.blocks)}")
    if region.entry.terminator.name != terminator:
        raise op.error(f"expects its region to end in '{terminator}', found '{region.entry.terminator.name}'")
    return region.entry


def check_region(
    op: Operation, region: Region, arguments: Sequence[Type], terminator: str, yielded: Sequence[Type]
) -> None:
    block = only_block(op, region, terminator)
    check_types(op, "the arguments of its region", block.arguments, arguments)
    check_types(block.terminator, "its operands", block.terminator.operands, yielded)


def inside(*parents: str) -> Callable[[Operation], None]:
    """A verifier of an op that belongs directly in one of the `parents`."""

    def verify(op: Operation) -> None:
        if op.parent_op is None or op.parent_op.name not in parents:
            raise op.error(f"must be directly inside {' or '.join(map(repr, parents))}")

    return verify


def define_yield(name: str, verify: Callable[[Operation], None]) -> None:
    """Declare a terminator that hands its operands to the op around it."""
    define(name, "operands*", traits="terminator", syntax="attr-dict {?$operands : type($operands)?}", verify=verify)


def global_named(op: Operation, name: str, kind: str) -> Operation:
    """The op of the `kind` that defines `name` in the nearest module."""
    found = op.lookup(name, kind)
    if found is None:
        raise op.error(f"refers to @{name}, which is not a '{kind}' of this module")
    return found
