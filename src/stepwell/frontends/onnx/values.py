"""What a name in a graph stands for while the graph is imported."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell import reference
from stepwell.builders.arrays import Array
from stepwell.dialects import func
from stepwell.frontends.onnx import shapes
from stepwell.ir import Block, Builder, Dense, Operation, Region, TensorType, Type, Value, constant_of, types
from stepwell.passes.stablehlo.folding import MOVEMENTS
from stepwell.passes.stablehlo.size_arithmetic import fold_sizes, from_sizes, sizes_of
from stepwell.sizes import Undecided, is_symbolic

_LARGEST_IN_TEXT = 64
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "EQ": shapes.is_equal,
    "NE": lambda x, y: not shapes.is_equal(x, y),
    "GE": operator.ge,
    "GT": operator.gt,
    "LE": operator.le,
    "LT": operator.lt,
}


@dataclass(frozen=True, eq=False)
class Known:
    """A tensor that the importer holds: a constant, or else sizes, which are ints or symbolic, in an object array."""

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

    @property
    def is_symbolic(self) -> bool:
        return self.data.dtype == object and any(map(is_symbolic, self.data.flat))

    def to_array(self, b: Builder) -> Array:
        type_ = TensorType(self.shape, self.element)
        if self.is_symbolic:
            return Array(b, from_sizes(b, self.data, type_))
        dense = Dense(type_, self.data, resource=self.data.size > _LARGEST_IN_TEXT)
        return Array(b, b.value("stablehlo.constant", value=dense))


@dataclass(frozen=True)
class Unbuilt:
    """A tensor that has no IR, because its shape is not yet given or an op before it was refused."""

    inputs: frozenset[str] = frozenset()
    """Inputs of the model whose values it certainly depends on."""


Tensor = Array | Known


def constant_data(x: Array) -> NDArray[Any] | None:
    """The elements of a constant, which may have been reshaped or transposed."""
    if op := x.value.made_by("stablehlo.reshape", "stablehlo.transpose"):
        data = constant_data(Array(x.b, op.operands[0]))
        return None if data is None else MOVEMENTS[op.name](op, data)
    dense = constant_of(x.value)
    return None if dense is None else np.asarray(dense.array)


def only_number(x: Array) -> float | None:
    """The value of a constant that has one element."""
    data = constant_data(x)
    return None if data is None or data.size != 1 else float(data.item())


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
    """The elements, if they follow from constants and sizes alone. Raises `Undecided` if they need a size's value."""
    if isinstance(x, Known):
        return x.data
    if (data := constant_data(x)) is not None:
        return data
    ops, arguments = ancestry(x.value)
    if arguments:
        return None
    body, copies = x.b.at_end(Block()), dict[Value, Value]()
    for op in ops:
        copy = body.clone(op, copies)
        if any(value.made_by("stepwell.sizes") for value in copy.operands):
            copies[op.results[0]] = _follow_sizes(copy, body)
    result = copies[x.value]
    return sizes_of(result) if result.made_by("stepwell.sizes") else _interpret(body, result)


def _interpret(b: Builder, value: Value) -> NDArray[Any]:
    """A value that follows from constants, by the reference interpreter."""
    body, copies = b.at_end(Block()), dict[Value, Value]()
    for op in ancestry(value)[0]:
        if any(is_symbolic(type_.size) for type_ in op.types()) or op.walk("stepwell.sizes"):
            raise Undecided(f"the value of a {op.name} of symbolic sizes")
        body.clone(op, copies)
    body.op("func.return", [copies[value]], ())
    return np.asarray(reference.run(new_module(body, [value.type]), [], "main")[0])


def _follow_sizes(op: Operation, b: Builder) -> Value:
    """The result of an op that reads symbolic sizes, as such sizes or as a constant."""
    op.set_operands(
        [x if sizes_of(x) is not None else Known.of(_interpret(b, x)).to_array(b).value for x in op.operands]
    )
    if len(op.results) == 1 and (result := fold_sizes(op, b)) is not None:
        return result
    if op.name == "stablehlo.compare":
        compare = _COMPARISONS[op["comparison_direction"]]
        return Known.sizes(np.frompyfunc(compare, 2, 1)(*map(sizes_of, op.operands)), types.i1).to_array(b).value
    raise Undecided(f"the value of a {op.name} of symbolic sizes")


def new_module(body: Builder, results: list[Type]) -> Operation:
    """A module whose `main` is the builder's block."""
    top = body.at_end(Block())
    func.new_function(top, "main", body.block, results)
    return Operation("builtin.module", (), (), {}, [Region(top.block)], (), body.location)
