"""scatter and select_and_scatter: loops that update their result in place, one window after another."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

from stepwell.builders.formulas import Scalar, select
from stepwell.builders.scalar_loops import (
    Body,
    Number,
    independent,
    labelled,
    load,
    loop,
    nest,
    offsets,
    store,
    values,
    when,
)
from stepwell.dialects import linalg, tensor
from stepwell.dialects.stablehlo import single_op, window
from stepwell.dialects.vector_memory import transfer_read, transfer_write
from stepwell.ir import Builder, Operation, Value, VectorType
from stepwell.ir.types import f32, f64, i1, i32, i64
from stepwell.passes.to_linalg import scalars
from stepwell.passes.to_linalg.indexing import as_index, clamped
from stepwell.passes.to_linalg.scope import Rule, Scope, only_element
from stepwell.passes.to_linalg.tensors import converted, filled, identity
from stepwell.sizes import is_symbolic, likely, surely

_LONGEST_ROW = 64
"""A window that is a row of at most this many elements is updated as one vector."""
_VECTOR_WINDOW = 16
"""Any other window of this many elements is updated by a `linalg.generic`."""
_STREAMS = 4
_LONG_RUN = 1024
"""At least this many updates are taken from `_STREAMS` places in turn."""
_ON_VECTORS = {f"stablehlo.{name}" for name in ("add", "multiply", "maximum", "minimum")}
"""These are also commutative."""
_MANY_UPDATES = 1 << 13
_CYCLES_PER_WINDOW = 6

Combine = Callable[[Builder, Sequence[Value], Sequence[Value]], list[Value]]


def _as_view(b: Builder, scope: Scope, old: Value) -> Value:
    """JAX adds axes of size 1 with a broadcast, which would be a copy as nothing fuses into these loops."""
    if (op := old.made_by("stablehlo.broadcast_in_dim")) and op.operands[0].type.size == old.type.size:
        axes = op["broadcast_dimensions"]
        if list(axes) == sorted(axes):
            return tensor.reshape(b, scope[op.operands[0]], old.shape)
    return scope[old]


def _in_streams(b: Builder, count: int, results: Sequence[Value], update: Body) -> list[Value]:
    """Indices are often sorted, and neighbours that update one element each wait for the last.

    Updates from distant places fill that time. Each still reads and writes memory, so any indices give the right sums.
    """
    length = count // _STREAMS

    def step(i: Scalar, *results: Value) -> Sequence[Value]:
        for stream in range(_STREAMS):
            results = tuple(update([i + stream * length], *results))
        return results

    return nest(b, [(_STREAMS * length, count)], loop(b, 0, length, results, step), update)


class _Scatter:
    def __init__(self, op: Operation, b: Builder, scope: Scope) -> None:
        count = len(op.results)
        self.op, self.b, self.scope, self.numbers = op, b, scope, op["scatter_dimension_numbers"]
        self.indices, self.combiner = op.operands[count], single_op(op.regions[0])
        self.starts = _as_view(b, scope, self.indices)
        self.inputs, self.updates = (
            [
                converted(b, _as_view(b, scope, x), x.type.element, y.type.element)
                for x, y in zip(old, op.results, strict=True)
            ]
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
        may_reorder = self.combiner in _ON_VECTORS and not scalars.is_narrow_float(self.op.result.type.element)
        has_runs = may_reorder and not self.op["unique_indices"] and surely(_VECTOR_WINDOW - 1, math.prod(self.extent))

        def row(first: list[Scalar], *results: Value) -> list[Value]:
            def one_window(rest: list[Scalar], *results: Value) -> list[Value]:
                indices = dict(zip(outer + inner, first + rest, strict=True))
                return self._one_window([indices[axis] for axis in self.looped], *results)

            if has_runs and len(inner) == 1 and likely(shape[inner[0]]) >= _LONG_RUN:
                return _in_streams(b, shape[inner[0]], results, one_window)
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
            found = load(b, self.starts, *position[: self.indices.type.rank])
            start[axis] = Scalar.of(b, as_index(b, found, self.indices.type.element))
        for axis, source in zip(numbers.input_batching_dims, numbers.scatter_indices_batching_dims, strict=True):
            start[axis] = place[source - (source > at)]
        return start

    def _one_window(self, place: list[Scalar], *results: Value) -> list[Value]:
        """A window that is in range is updated whole. If one can be partly in range, other code updates that part."""
        b, indexed = self.b, self.numbers.scatter_dims_to_operand_dims
        start = self._start(place)
        tests = [start[axis].compare("ule", self.shape[axis] - self.extent[axis]) for axis in indexed]
        inside = reduce(operator.and_, tests) if tests else Scalar.of(b, b.constant(True, i1))
        if self.updates[0].type.size == math.prod(self.extent):
            updated = self._without_branch(place, start, inside, results)
        else:
            updated = when(b, inside, results, lambda *old: self._whole_window(place, start, old, self._combine))
        ranges: list[tuple[Number, Number]] = [(0, size) for size in self.extent]
        if all(self.extent[axis] == 1 for axis in indexed):
            return updated
        for axis in indexed:
            size, extent = self.shape[axis], self.extent[axis]
            start[axis] = Scalar.of(b, clamped(b, start[axis].value, self.indices.type.element, -extent, size))
            ranges[axis] = (0 - start[axis]).at_least(0), (size - start[axis]).at_most(extent)
        return when(b, inside ^ 1, updated, lambda *old: self._by_elements(place, start, old, self._combine, ranges))

    def _without_branch(
        self, place: list[Scalar], start: list[Scalar], inside: Scalar, results: Sequence[Value]
    ) -> list[Value]:
        """A window that is out of range is moved into range, and writes back the old values.

        Outside a branch, a lone update can wait for the reads of what it overwrites, and so happen in place.
        """

        def guarded(inner: Builder, old: Sequence[Value], new: Sequence[Value]) -> list[Value]:
            pairs = zip(self._combine(inner, old, new), old, strict=True)
            return [inner.value("arith.select", [inside.value, *pair]) for pair in pairs]

        safe = list(start)
        for axis in self.numbers.scatter_dims_to_operand_dims:
            safe[axis] = start[axis].apply("arith.minui", self.shape[axis] - self.extent[axis])
        return self._whole_window(place, safe, results, guarded)

    def _whole_window(
        self, place: list[Scalar], start: list[Scalar], results: Sequence[Value], combine: Combine
    ) -> list[Value]:
        if self._is_short_row():
            return [self._by_vector(place, start, results[0], combine)]
        if likely(math.prod(self.extent)) >= _VECTOR_WINDOW:
            return self._by_slices(place, start, results, combine)
        return self._by_elements(place, start, results, combine, [(0, size) for size in self.extent])

    def _combine(self, b: Builder, old: Sequence[Value], new: Sequence[Value]) -> list[Value]:
        if self.combiner and isinstance(old[0].type, VectorType):
            return [scalars.apply(b, self.combiner, self.op.result.type.element, *old, *new)]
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

    def _is_short_row(self) -> bool:
        """Whether a window is a few neighbours in both arrays, which are combined by an op that vectors have too."""
        length, update = math.prod(self.extent), self.updates[0]
        if is_symbolic(length) or not 1 < length <= _LONGEST_ROW or self.extent[-1] != length:
            return False
        is_last = self.target_of.get(update.type.rank - 1) == len(self.shape) - 1
        return (
            is_last
            and len(self.inputs) == 1
            and self.combiner in _ON_VECTORS
            and update.type.element in (f32, f64, i32, i64)
        )

    def _by_vector(self, place: list[Scalar], start: list[Scalar], result: Value, combine: Combine) -> Value:
        b, type_ = self.b, VectorType([self.extent[-1]], result.type.element)
        source, target = values(b, *self._update_position(place, [0] * len(start))), values(b, *start)
        old, new = transfer_read(b, result, target, type_), transfer_read(b, self.updates[0], source, type_)
        return transfer_write(b, combine(b, [old], [new])[0], result, target).result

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
