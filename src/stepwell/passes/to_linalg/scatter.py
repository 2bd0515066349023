"""scatter and select_and_scatter: loops that update their result in place, one window after another."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

from stepwell.builders.formulas import Scalar, select
from stepwell.builders.scalar_loops import Number, independent, labelled, load, nest, offsets, store, when
from stepwell.dialects import linalg, tensor
from stepwell.dialects.stablehlo import window
from stepwell.ir import Builder, Operation, Value
from stepwell.ir.types import i1
from stepwell.passes.to_linalg import scalars
from stepwell.passes.to_linalg.indexing import as_index, clamped
from stepwell.passes.to_linalg.scope import Rule, Scope, only_element
from stepwell.passes.to_linalg.tensors import converted, filled, identity
from stepwell.sizes import likely

_VECTOR_WINDOW = 16
"""A window of this many elements is updated by a `linalg.generic`."""
_MANY_UPDATES = 1 << 13
_CYCLES_PER_WINDOW = 6

Combine = Callable[[Builder, Sequence[Value], Sequence[Value]], list[Value]]


class _Scatter:
    def __init__(self, op: Operation, b: Builder, scope: Scope) -> None:
        count = len(op.results)
        self.op, self.b, self.scope, self.numbers = op, b, scope, op["scatter_dimension_numbers"]
        self.indices = op.operands[count]
        self.inputs, self.updates = (
            [converted(b, scope[x], x.type.element, y.type.element) for x, y in zip(old, op.results, strict=True)]
            for old in (op.operands[:count], op.operands[count + 1 :])
        )
        self.shape, update_shape = op.result.shape, self.updates[0].shape
        dropped = (*self.numbers.inserted_window_dims, *self.numbers.input_batching_dims)
        kept = [axis for axis in range(len(self.shape)) if axis not in dropped]
        self.target_of = dict(zip(self.numbers.update_window_dims, kept, strict=True))
        """For each of the updates' window axes, the axis of the inputs."""
        first_indexed = min(self.numbers.scatter_dims_to_operand_dims, default=0)
        self.rows = {axis: target for axis, target in self.target_of.items() if target < first_indexed}
        """Window axes that are outside all the indexed ones, as in `x.at[:, i]`. Each row gets a scatter of its own."""
        if likely(self.updates[0].type.size) < _MANY_UPDATES:
            self.rows = {}
        self.target_of = {axis: target for axis, target in self.target_of.items() if axis not in self.rows}
        self.looped = [axis for axis in range(len(update_shape)) if axis not in self.target_of]
        """The updates' other axes. A `place` has an index for each."""
        self.extent = [1] * len(self.shape)
        """The window's size along each axis of the inputs."""
        for axis, target in self.target_of.items():
            self.extent[target] = update_shape[axis]

    def build(self) -> list[Value]:
        if not self.updates[0].type.size:
            return self.inputs
        b, shape, numbers = self.b, self.updates[0].shape, self.numbers
        scattered = [axis for axis in self.looped if axis not in self.rows]
        batch = [scattered[x - (x > numbers.index_vector_dim)] for x in numbers.scatter_indices_batching_dims]
        outer = sorted([*batch, *self.rows])
        inner = [axis for axis in self.looped if axis not in outer]

        def row(first: list[Scalar], *results: Value) -> list[Value]:
            def one_window(rest: list[Scalar], *results: Value) -> list[Value]:
                indices = dict(zip(outer + inner, first + rest, strict=True))
                return self._one_window([indices[axis] for axis in self.looped], *results)

            return nest(b, [(0, shape[axis]) for axis in inner], results, one_window)

        cycles = math.prod(shape[axis] for axis in inner) * (_CYCLES_PER_WINDOW + math.prod(self.extent) // 2)
        with labelled(b, "scatter"):
            return independent(b, [shape[axis] for axis in outer], cycles, self.inputs, row)

    def _start(self, place: list[Scalar]) -> list[Scalar]:
        b, numbers, at = self.b, self.numbers, self.numbers.index_vector_dim
        start = [Scalar.of(b, b.constant(0))] * len(self.shape)
        for axis, target in self.rows.items():
            start[target] = place[self.looped.index(axis)]
        place = [index for axis, index in zip(self.looped, place, strict=True) if axis not in self.rows]
        for component, axis in enumerate(numbers.scatter_dims_to_operand_dims):
            position: list[Number] = [*place[:at], component, *place[at:]]
            found = load(b, self.scope[self.indices], *position[: self.indices.type.rank])
            start[axis] = Scalar.of(b, as_index(b, found, self.indices.type.element))
        for axis, source in zip(numbers.input_batching_dims, numbers.scatter_indices_batching_dims, strict=True):
            start[axis] = place[source - (source > at)]
        return start

    def _one_window(self, place: list[Scalar], *results: Value) -> list[Value]:
        """To avoid a branch, a window that is out of range is clamped into range, and writes back the old values.

        If a window can be partly in range, a second loop then updates that part.
        """
        b, indexed = self.b, self.numbers.scatter_dims_to_operand_dims
        start = self._start(place)
        safe, inside = list(start), Scalar.of(b, b.constant(True, i1))
        for axis in indexed:
            safe[axis] = start[axis].apply("arith.minui", self.shape[axis] - self.extent[axis])
            inside &= safe[axis].equals(start[axis])

        def guarded(inner: Builder, old: Sequence[Value], new: Sequence[Value]) -> list[Value]:
            pairs = zip(self._combine(inner, old, new), old, strict=True)
            return [inner.value("arith.select", [inside.value, *pair]) for pair in pairs]

        ranges: list[tuple[Number, Number]] = [(0, size) for size in self.extent]
        if likely(math.prod(self.extent)) >= _VECTOR_WINDOW:
            updated = self._by_slices(place, safe, results, guarded)
        else:
            updated = self._by_elements(place, safe, results, guarded, ranges)
        if all(self.extent[axis] == 1 for axis in indexed):
            return updated
        for axis in indexed:
            size, extent = self.shape[axis], self.extent[axis]
            start[axis] = Scalar.of(b, clamped(b, start[axis].value, self.indices.type.element, -extent, size))
            ranges[axis] = (0 - start[axis]).at_least(0), (size - start[axis]).at_most(extent)
        return when(b, inside ^ 1, updated, lambda *rest: self._by_elements(place, start, rest, self._combine, ranges))

    def _combine(self, b: Builder, old: Sequence[Value], new: Sequence[Value]) -> list[Value]:
        return self.scope.call(b, self.op.regions[0], [*old, *new])

    def _update_position(self, place: Sequence[Number], within: Sequence[Number]) -> list[Number]:
        rest = iter(place)
        axes = range(self.updates[0].type.rank)
        return [within[self.target_of[axis]] if axis in self.target_of else next(rest) for axis in axes]

    def _by_elements(
        self,
        place: list[Scalar],
        start: list[Scalar],
        results: Sequence[Value],
        combine: Combine,
        ranges: Sequence[tuple[Number, Number]],
    ) -> list[Value]:
        b = self.b

        def update(within: list[Scalar], *carried: Value) -> list[Value]:
            target = [first + i for first, i in zip(start, within, strict=True)]
            source = self._update_position(place, within)
            combined = combine(b, [load(b, x, *target) for x in carried], [load(b, x, *source) for x in self.updates])
            return [store(b, x, result, *target) for x, result in zip(combined, carried, strict=True)]

        return nest(b, ranges, results, update)

    def _by_slices(
        self, place: list[Scalar], start: list[Scalar], results: Sequence[Value], combine: Combine
    ) -> list[Value]:
        b, count, rank = self.b, len(results), len(self.shape)
        source = offsets(*self._update_position(place, [0] * rank))
        sizes = [size if axis in self.target_of else 1 for axis, size in enumerate(self.updates[0].shape)]
        new = [tensor.reshape(b, tensor.extract_slice(b, x, source, sizes), self.extent) for x in self.updates]
        old = [tensor.extract_slice(b, x, offsets(*start), self.extent) for x in results]

        def body(inner: Builder, *elements: Value) -> list[Value]:
            return combine(inner, elements[count:], elements[:count])

        combined = linalg.generic(b, new, old, [identity(rank)] * (2 * count), ["parallel"] * rank, body).results
        pairs = zip(combined, results, strict=True)
        return [tensor.insert_slice(b, x, result, offsets(*start), self.extent) for x, result in pairs]


def select_and_scatter(op: Operation, b: Builder, scope: Scope) -> Value:
    """Each window starts with its first element that is not padding as the one selected."""
    (x, source, init), frame = scope.all(op.operands), window(op)
    narrow, wide = op.operands[0].type.element, op.result.type.element
    result = filled(b, x.shape, scalars.convert(b, only_element(b, init), narrow, wide))
    # The leading axes that no window spans, such as the batch, make independent rows.
    apart = len(list(itertools.takewhile(lambda size: size == 1, frame.dimensions[:-1])))

    def one_window(place: list[Scalar], result: Value) -> list[Value]:
        ranges: list[tuple[Scalar, Scalar]] = []
        for axis, i in enumerate(place):
            start = i * frame.strides[axis] - frame.padding[axis][0]
            ranges.append((start.at_least(0), (start + frame.dimensions[axis]).at_most(x.shape[axis])))
        fixed, first = ([start for start, _ in part] for part in (ranges[:apart], ranges[apart:]))

        def keep_better(position: list[Scalar], best: Value, *where: Value) -> list[Value]:
            element = load(b, x, *fixed, *position)
            keep = Scalar.of(b, scope.call(b, op.regions[0], [best, element])[0])
            pairs = zip((best, *where), (element, *(i.value for i in position)), strict=True)
            return [select(keep, old, new).value for old, new in pairs]

        def update(result: Value) -> list[Value]:
            _, *found = nest(b, ranges[apart:], [load(b, x, *fixed, *first), *first], keep_better)
            where: list[Number] = [*fixed, *found]
            addend = scalars.convert(b, load(b, source, *place), narrow, wide)
            return [store(b, scope.call(b, op.regions[1], [load(b, result, *where), addend])[0], result, *where)]

        if not any(map(any, frame.padding)):
            return update(result)
        return when(b, reduce(operator.and_, (start < stop for start, stop in ranges)), [result], update)

    def row(first: list[Scalar], result: Value) -> list[Value]:
        ranges = [(0, size) for size in source.shape[len(first) :]]
        return nest(b, ranges, [result], lambda rest, result: one_window(first + rest, result))

    cycles = math.prod(source.shape[apart:]) * (_CYCLES_PER_WINDOW + 3 * math.prod(frame.dimensions))
    with labelled(b, "select_and_scatter"):
        return independent(b, source.shape[:apart], cycles, [result], row)[0]


RULES: dict[str, Rule] = {
    "stablehlo.scatter": lambda op, b, scope: _Scatter(op, b, scope).build(),
    "stablehlo.select_and_scatter": select_and_scatter,
}
