"""What a name in a graph stands for while the graph is imported."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell import reference
from stepwell.builders.arrays import Array
from stepwell.dialects import func
from stepwell.ir import Block, Builder, Dense, Operation, Region, TensorType, Type, Value, constant_of, types

_LARGEST_IN_TEXT = 64


@dataclass(frozen=True, eq=False)
class Known:
    """A tensor that the importer holds: a constant, or else sizes, which are Python numbers in an object array."""

    data: NDArray[Any]
    element: Type

    @classmethod
    def of(cls, array: NDArray[Any]) -> Known:
        element = types.from_dtype(array.dtype)
        assert element is not None
        return cls(array, element)

    @classmethod
    def sizes(cls, numbers: Any, element: Type = types.i64) -> Known:
        return cls(np.array(numbers, object), element)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def to_array(self, b: Builder) -> Array:
        """This is the one place where sizes become a tensor."""
        dense = Dense(TensorType(self.shape, self.element), self.data, resource=self.data.size > _LARGEST_IN_TEXT)
        return Array(b, b.value("stablehlo.constant", value=dense))


@dataclass(frozen=True)
class Unbuilt:
    """A tensor that has no IR, because its shape is not yet given or an op before it was refused."""

    inputs: frozenset[str] = frozenset()
    """Inputs of the model whose values it certainly depends on."""


Tensor = Array | Known


def size_like(x: Array, size: int) -> Array:
    """A size as a scalar of the type of `x`."""
    return Known.sizes(size).to_array(x.b).astype(x.element)


def constant_data(x: Array) -> NDArray[Any] | None:
    dense = constant_of(x.value)
    return None if dense is None else np.asarray(dense.array)


def _read_from_outside(op: Operation) -> list[Value]:
    """Its operands, and the values that its regions capture."""
    ops = list(op.walk())
    inside = {result for each in ops for result in each.results}
    inside.update(x for each in ops for region in each.regions for block in region.blocks for x in block.arguments)
    return [x for each in ops for x in each.operands if x not in inside]


def ancestry(value: Value) -> tuple[list[Operation], list[Value]]:
    """The ops that a value is computed by, in an order that they can run in, and the block arguments they read."""
    order: list[Operation] = []
    arguments: list[Value] = []
    seen: set[Operation | Value] = set()
    pending: list[Value | Operation] = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, Operation):
            order.append(item)
        elif (source := item.owner or item) not in seen:
            seen.add(source)
            if isinstance(source, Operation):
                pending += [source, *_read_from_outside(source)]
            else:
                arguments.append(item)
    return order, arguments


def evaluate(x: Tensor) -> NDArray[Any] | None:
    """The elements, if they follow from constants alone. The reference interpreter computes them."""
    if isinstance(x, Known):
        return x.data
    if (data := constant_data(x)) is not None:
        return data
    ops, arguments = ancestry(x.value)
    if arguments:
        return None
    body, copies = x.b.at_end(Block()), dict[Value, Value]()
    for op in ops:
        body.clone(op, copies)
    body.op("func.return", [copies[x.value]], ())
    module = new_module(body, [x.value.type])
    return np.asarray(reference.run(module, [], "main")[0])


def new_module(body: Builder, results: list[Type]) -> Operation:
    """A module whose `main` is the builder's block."""
    top = body.at_end(Block())
    func.new_function(top, "main", body.block, results)
    return Operation("builtin.module", (), (), {}, [Region(top.block)], (), body.location)
