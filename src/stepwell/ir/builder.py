"""Makes ops at an insertion point."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from stepwell.errors import Location
from stepwell.ir.attributes import Dense, TypedFloat, TypedInt
from stepwell.ir.core import Block, Operation, Region, Value
from stepwell.ir.definition import SEGMENTS
from stepwell.ir.types import ComplexType, TensorType, Type, VectorType, i1, index, wrap_integer
from stepwell.sizes import Size

Operands = Sequence[Value | Sequence[Value]]
"""Operands in order. For an op with `operandSegmentSizes`, one item for each declared group."""


class Builder:
    __slots__ = ("block", "location", "point")

    def __init__(self, block: Block, point: Operation | None = None, location: Location | None = None) -> None:
        """Insert into `block` before `point`, or at its end."""
        self.block = block
        self.point = point
        self.location = location

    @classmethod
    def before(cls, op: Operation) -> Builder:
        assert op.parent is not None
        return cls(op.parent, op, op.location)

    @classmethod
    def after(cls, op: Operation) -> Builder:
        assert op.parent is not None
        return cls(op.parent, op.next, op.location)

    def at_end(self, block: Block) -> Builder:
        return Builder(block, None, self.location)

    @contextmanager
    def moved_to(self, other: Builder) -> Iterator[None]:
        """For code that holds on to one builder: meanwhile, it inserts where the other does."""
        outside = self.block, self.point
        self.block, self.point = other.block, other.point
        try:
            yield
        finally:
            self.block, self.point = outside

    def insert(self, op: Operation) -> Operation:
        return self.block.insert(op, self.point)

    def op(
        self,
        name: str,
        operands: Operands = (),
        types: Iterable[Type] | None = None,
        /,
        *,
        regions: Sequence[Region] = (),
        successors: Sequence[Block] = (),
        **attributes: Any,
    ) -> Operation:
        """Make an op. Without `types`, the definition infers them, or else the op has no results."""
        flat: list[Value] = []
        for item in operands:
            if isinstance(item, Value):
                flat.append(item)
            else:
                flat.extend(item)
        op = Operation(name, flat, types or (), attributes, regions, successors, self.location)
        definition = op.definition
        if definition.segmented and SEGMENTS not in attributes:
            sizes = [1 if isinstance(item, Value) else len(item) for item in operands]
            attributes[SEGMENTS] = (*sizes, *[0] * (len(definition.operands.names) - len(sizes)))
        if types is None and definition.infer is not None:
            op.results = [Value(type_, op) for type_ in definition.infer(op)]
        return self.block.insert(op, self.point)

    def value(self, name: str, operands: Operands = (), type_: Type | None = None, /, **attributes: Any) -> Value:
        """Make an op of one result, and return the result."""
        return self.op(name, operands, None if type_ is None else (type_,), **attributes).results[0]

    def clone(self, op: Operation, mapping: dict[Value, Value] | None = None) -> Operation:
        return self.insert(op.clone(mapping))

    def inline(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """Copy a block's ops here, and return what its terminator would return."""
        mapping = dict(zip(block.arguments, arguments, strict=True))
        *ops, terminator = block.ops
        for op in ops:
            self.insert(op.clone(mapping))
        return [mapping.get(value, value) for value in terminator.operands]

    def take(self, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        """As `inline`, but the ops are moved, and the block is left with its terminator alone."""
        for argument, value in zip(block.arguments, arguments, strict=True):
            argument.replace_uses(value)
        for op in block.ops[:-1]:
            self.insert(op.detach())
        return list(block.terminator.operands)

    def region(self, types: Iterable[Type], terminator: str, fill: Callable[..., Sequence[Value]]) -> Region:
        """A region of one block: `fill(builder, *arguments)` returns the terminator's operands."""
        inner = self.at_end(Block(types))
        inner.op(terminator, fill(inner, *inner.block.arguments), ())
        return Region(inner.block)

    def constant(self, value: Any, type_: Type = index) -> Value:
        """An `arith.constant` or `complex.constant`, wrapped or rounded to the type. A number makes a splat.

        A symbolic size makes a `stepwell.size`.
        """
        attribute: Any
        if type_ is index and type(value) is int and abs(value) < 1 << 63:  # By far the most common.
            attribute = TypedInt(value, index)
        elif isinstance(value, Size):
            size = self.value("stepwell.size", (), index, value=value)
            size = size if type_.element is index else self.value("arith.index_cast", [size], type_.element)
            return size if type_.element is type_ else self.value("tensor.splat", [size, []], type_)
        elif isinstance(type_, (TensorType, VectorType)):
            if isinstance(value, int) and type_.is_integer:
                value = wrap_integer(value, type_)
            attribute = value if isinstance(value, Dense) else Dense(type_, value)
        elif isinstance(type_, ComplexType):
            parts = tuple(_rounded(part, type_.part) for part in (complex(value).real, complex(value).imag))
            return self.value("complex.constant", (), type_, value=parts)
        elif type_.is_float:
            attribute = _rounded(value, type_)
        else:
            attribute = bool(int(value) & 1) if type_ is i1 else TypedInt(wrap_integer(int(value), type_), type_)
        op = Operation("arith.constant", (), (type_,), {"value": attribute}, (), (), self.location)
        return self.block.insert(op, self.point).results[0]


def _rounded(value: float, type_: Type) -> TypedFloat:
    with np.errstate(all="ignore"):
        return TypedFloat(float(np.float64(value).astype(type_.dtype)), type_)


def constant_of(value: Value) -> Any:
    """The `value` attribute of the constant op that defines `value`, or None."""
    owner = value.owner
    if owner is None or "constant" not in owner.definition.traits:
        return None
    attribute = owner.attributes["value"]
    return complex(*attribute) if isinstance(attribute, tuple) else attribute


def splat_of(value: Value) -> Any:
    """The Python number that a scalar or splat constant holds, or None."""
    attribute = constant_of(value)
    if isinstance(attribute, Dense):
        return attribute.data.item() if attribute.is_splat else None
    return attribute
