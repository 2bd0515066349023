"""Checks that the verifiers of MLIR's own dialects share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from stepwell.ir import DYNAMIC, Block, Operation, Region, TensorType, Type, Value, VectorType
from stepwell.ir.types import index
from stepwell.sizes import Undecided, is_symbolic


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
    if first == second or DYNAMIC in (first, second):
        return True
    if is_symbolic(first - second):
        raise Undecided(f"whether {first} == {second}", first - second, is_equality=True)
    return False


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


def global_named(op: Operation, name: str, kind: str) -> Operation:
    """The op of the `kind` that defines `name` in the nearest module."""
    found = op.lookup(name, kind)
    if found is None:
        raise op.error(f"refers to @{name}, which is not a '{kind}' of this module")
    return found
