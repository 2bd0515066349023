"""Prefix scans such as cumsum, in linear time. JAX spells them as a reduce_window as wide as the axis."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from stepwell.builders.formulas import Scalar
from stepwell.builders.scalar_loops import independent, labelled, load, loop, nest, offsets, store
from stepwell.dialects import linalg, tensor
from stepwell.dialects.stablehlo import window
from stepwell.ir import Builder, Operation, Value, splat_of
from stepwell.ir.types import f32, f64
from stepwell.passes.to_linalg import scalars
from stepwell.passes.to_linalg.reducer import Reducer
from stepwell.passes.to_linalg.tensors import filled, identity
from stepwell.sizes import ceil_div, is_symbolic, likely, surely

_VECTOR_LENGTH = 16
"""With at least this many scans adjacent in memory, each step updates all of them in one `linalg.generic`."""
_LONG = 256
"""A longer sum of f32 runs in f64, as its rounding errors would otherwise grow with its length."""
_CYCLES_PER_STEP, _CYCLES_PER_ROW = 4, 20
_MANY_BANDS, _NARROWEST_BAND = 128, 512
"""The hardware's prefetcher would lose track of narrower bands."""
_IDENTITIES = {"stablehlo.add": 0, "stablehlo.multiply": 1}


class Direction(NamedTuple):
    axis: int
    backward: bool


def direction_of(op: Operation) -> Direction | None:
    """Whether each window of a reduce_window holds a prefix, or each a suffix, of one axis."""
    frame, shape = window(op), op.operands[0].shape
    axes = [axis for axis, size in enumerate(frame.dimensions) if size != 1]
    if len(axes) != 1 or {*frame.strides, *frame.base_dilations, *frame.window_dilations} != {1}:
        return None
    axis, reach = axes[0], shape[axes[0]] - 1
    if frame.dimensions[axis] != shape[axis] or any(any(pair) for a, pair in enumerate(frame.padding) if a != axis):
        return None
    return {(reach, 0): Direction(axis, False), (0, reach): Direction(axis, True)}.get(frame.padding[axis])


def padding_is_harmless(b: Builder, reducer: Reducer) -> bool | Value:
    """Whether the initial value combined with itself is itself. If unknown here, a run-time test of it."""
    known = splat_of(reducer.inits[0])
    if reducer.name and (reducer.name not in _IDENTITIES or known == _IDENTITIES[reducer.name]):
        return True
    start = reducer.start(b)
    triples = zip(reducer.types, start, reducer.combine(b, start, start), strict=True)
    return reduce(operator.and_, (Scalar.of(b, scalars.compare(b, "EQ", *each, total=True)) for each in triples)).value


def scan(b: Builder, reducer: Reducer, direction: Direction) -> list[Value]:
    whole, axis = reducer.inputs[0].shape, direction.axis
    shape = (math.prod(whole[:axis]), whole[axis], math.prod(whole[axis + 1 :]))
    inputs = [tensor.reshape(b, x, shape) for x in reducer.inputs]
    outputs = [tensor.empty(b, shape, scalars.signless(result.type.element)) for result in reducer.op.results]
    if reducer.name == "stablehlo.add" and reducer.types == [f32] and not surely(_LONG, shape[1]):
        reducer.types = [f64]
    by = _by_rows if likely(shape[2]) >= _VECTOR_LENGTH else _by_elements
    with labelled(b, "scan"):
        outputs = by(b, reducer, direction.backward, inputs, outputs)
    return [tensor.reshape(b, x, whole) for x in outputs]


def _step(
    b: Builder, reducer: Reducer, backward: bool, totals: Sequence[Value], elements: Sequence[Value]
) -> list[Value]:
    wide = reducer.widen(b, elements)
    return reducer.combine(b, wide, totals) if backward else reducer.combine(b, totals, wide)


def _by_elements(
    b: Builder, reducer: Reducer, backward: bool, inputs: list[Value], outputs: list[Value]
) -> list[Value]:
    (outer, length, inner), count = inputs[0].shape, len(inputs)

    def line(place: list[Scalar], *outputs: Value) -> list[Value]:
        def step(i: Scalar, *carried: Value) -> list[Value]:
            position = (place[0], length - 1 - i if backward else i, place[1])
            totals = _step(b, reducer, backward, carried[:count], [load(b, x, *position) for x in inputs])
            triples = zip(totals, reducer.types, reducer.op.results, strict=True)
            narrow = [scalars.convert(b, total, type_, result.type.element) for total, type_, result in triples]
            return [*totals, *(store(b, x, y, *position) for x, y in zip(narrow, carried[count:], strict=True))]

        return loop(b, 0, length, [*reducer.start(b), *outputs], step)[count:]

    def plane(place: list[Scalar], *outputs: Value) -> list[Value]:
        return nest(b, [(0, inner)], outputs, lambda rest, *carried: line(place + rest, *carried))

    return independent(b, [outer], length * inner * _CYCLES_PER_STEP, outputs, plane)


def _band_width(outer: int, inner: int) -> int:
    """Where the planes are too few for many cores, they are cut into bands of columns."""
    if is_symbolic(inner):
        return inner
    wanted = ceil_div(_MANY_BANDS, int(likely(outer)))
    return inner // max(n for n in range(1, wanted + 1) if n == 1 or (inner % n == 0 and inner // n >= _NARROWEST_BAND))


def _by_rows(b: Builder, reducer: Reducer, backward: bool, inputs: list[Value], outputs: list[Value]) -> list[Value]:
    (outer, length, inner), count = inputs[0].shape, len(inputs)
    width = _band_width(outer, inner)
    row = (1, 1, width)

    def combine(body: Builder, *arguments: Value) -> list[Value]:
        return _step(body, reducer, backward, arguments[count:], arguments[:count])

    def band(place: list[Scalar], *outputs: Value) -> list[Value]:
        def step(i: Scalar, *carried: Value) -> list[Value]:
            position = offsets(place[0], length - 1 - i if backward else i, place[1] * width)
            rows = [tensor.extract_slice(b, x, position, row) for x in inputs]
            maps = [identity(3)] * (2 * count)
            totals = linalg.generic(b, rows, carried[:count], maps, ["parallel"] * 3, combine).results
            pairs = zip(reducer.finish(b, totals), carried[count:], strict=True)
            return [*totals, *(tensor.insert_slice(b, x, y, position, row) for x, y in pairs)]

        return loop(b, 0, length, [*(filled(b, row, start) for start in reducer.start(b)), *outputs], step)[count:]

    return independent(b, [outer, inner // width], length * (_CYCLES_PER_ROW + width // 4), outputs, band)
