"""The StableHLO ops that apply a region to elements: reductions, windows, scatter and sort."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from stepwell.dialects.stablehlo import Window, single_op, window
from stepwell.ir import Operation, Region, Value
from stepwell.reference import numbers
from stepwell.reference.machine import Machine, meaning
from stepwell.reference.numbers import Array, finite_size, widen
from stepwell.reference.stablehlo_movement import index_vectors, pad, window_elements, window_starts

_LONGEST_SEQUENTIAL_FOLD = 256


def _promoted(m: Machine, values: Sequence[Value], region: Region) -> list[Array]:
    """Operands in the element types of the region's arguments, which may be wider."""
    pairs = zip(values, region.entry.arguments, strict=False)
    return [
        m.values[x] if x.type.element is to.type.element else numbers.convert(m.values[x], x.type, to.type)
        for x, to in pairs
    ]


def _fold(m: Machine, region: Region, arrays: Sequence[Array], initial: Sequence[Array], rank: int) -> list[Array]:
    """Reduce all axes but the first `rank`, keeping the order of the elements."""
    shape, count = arrays[0].shape[:rank], math.prod(arrays[0].shape[rank:])
    type_ = region.entry.arguments[0].type
    if _is_float_sum(region) and count > m.rounding.longest_ordered_sum:
        x, start, axes = arrays[0], widen(initial[0], type_), tuple(range(rank, arrays[0].ndim))
        exact = np.sum(x, axes, start.dtype, initial=-0.0) + start
        return [
            m.rounding.total(exact, type_, lambda: finite_size(x).sum(axes, np.float64) + finite_size(start), count + 1)
        ]
    rows = [x.reshape(*shape, count) for x in arrays]
    while count > _LONGEST_SEQUENTIAL_FOLD:
        even = count - count % 2
        pairs = m.lanes(region, [*(x[..., 0:even:2] for x in rows), *(x[..., 1:even:2] for x in rows)])
        rows = [np.concatenate([pair, x[..., even:]], -1) for pair, x in zip(pairs, rows, strict=True)]
        count = rows[0].shape[-1]
    results = [np.broadcast_to(x, shape) for x in initial]
    for i in range(count):
        results = m.lanes(region, [*results, *(x[..., i] for x in rows)])
    return results


def _is_float_sum(region: Region) -> bool:
    type_ = region.entry.arguments[0].type
    return single_op(region) == "stablehlo.add" and (type_.is_float or type_.is_complex)


@meaning("stablehlo.reduce")
def _reduce(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    count, region, axes = len(operands) // 2, op.regions[0], sorted(op["dimensions"])
    promoted = _promoted(m, op.operands, region)
    arrays = [np.moveaxis(x, axes, range(-len(axes), 0)) for x in promoted[:count]]
    return _fold(m, region, arrays, promoted[count:], operands[0].ndim - len(axes))


def windows(x: Array, fill: Array, w: Window) -> Array:
    """A view of the padded and dilated operand, whose axes say which window, and then where in the window."""
    x = pad(x, fill, w.padding, [dilation - 1 for dilation in w.base_dilations])
    spans = [max((size - 1) * dilation + 1, 0) for size, dilation in zip(w.dimensions, w.window_dilations, strict=True)]
    counts = [
        (size - span) // stride + 1 if size and size >= span else 0
        for size, span, stride in zip(x.shape, spans, w.strides, strict=True)
    ]
    steps = [step * factor for step, factor in zip(x.strides * 2, (*w.strides, *w.window_dilations), strict=True)]
    raw = as_strided(x.view(f"V{x.itemsize}"), (*counts, *w.dimensions), steps, writeable=False)
    return raw.view(x.dtype)


@meaning("stablehlo.reduce_window")
def _reduce_window(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    return reduce_window(m, op, op.regions[0], window(op))


def reduce_window(m: Machine, op: Operation, region: Region, w: Window) -> list[Array]:
    count, promoted = len(op.results), _promoted(m, op.operands, region)
    arrays = [windows(x, fill, w) for x, fill in zip(promoted[:count], promoted[count:], strict=True)]
    size = math.prod(w.dimensions)
    if size > _LONGEST_SEQUENTIAL_FOLD and size in w.dimensions and arrays[0].size:
        axis = w.dimensions.index(size)
        if w.strides[axis] == w.window_dilations[axis] == 1:
            return _fold_sliding(m, region, arrays, promoted[count:], axis)
    return _fold(m, region, arrays, promoted[count:], promoted[0].ndim)


def _fold_sliding(
    m: Machine, region: Region, arrays: Sequence[Array], initial: Sequence[Array], axis: int
) -> list[Array]:
    """Long windows that slide along one axis, as JAX's cumulative sums do, from runs of 1, 2, 4... elements."""
    rank, type_ = arrays[0].ndim // 2, region.entry.arguments[0].type
    size, count = arrays[0].shape[rank + axis], arrays[0].shape[axis]
    views = [np.moveaxis(x.squeeze(tuple(rank + a for a in range(rank) if a != axis)), axis, -2) for x in arrays]
    lines = [np.concatenate([x[..., 0], x[..., -1, 1:]], -1) for x in views]

    def slide(
        combine: Callable[[list[Array]], list[Array]], runs: list[Array], results: Sequence[Array]
    ) -> list[Array]:
        for run in (1 << level for level in range(size.bit_length())):
            if size & run:
                results = combine([*results, *(x[..., size % run :][..., :count] for x in runs)])
            runs = combine([*(x[..., :-run] for x in runs), *(x[..., run:] for x in runs)])
        return [np.moveaxis(x, -1, axis) for x in results]

    if not _is_float_sum(region):
        return slide(functools.partial(m.lanes, region), lines, initial)

    def add_up(prepare: Callable[[Array], Array]) -> Array:
        line, start = (prepare(widen(x, type_)) for x in (lines[0], initial[0]))
        return slide(lambda pair: [pair[0] + pair[1]], [line], [start])[0]

    return [m.rounding.total(add_up(np.asarray), type_, lambda: add_up(finite_size), size)]


def _combine_at(
    m: Machine, region: Region, targets: Sequence[Array], places: Array, updates: Sequence[Array]
) -> list[Array]:
    """Fold each update into the element at its flat place. Updates of one element go in their order."""
    shape, type_ = targets[0].shape, region.entry.arguments[0].type
    most = int(np.bincount(places).max(initial=0))
    # Narrow floats are stored after each update, which may lose far more than a sum's usual error.
    if _is_float_sum(region) and type_.element.width >= 32 and most > m.rounding.longest_ordered_sum:
        start, terms = widen(targets[0], type_), widen(updates[0], type_)

        def accumulate(into: Array, what: Array) -> Array:
            into = np.array(into).ravel()
            np.add.at(into, places, what)
            return into.reshape(shape)

        return [
            m.rounding.total(
                accumulate(start, terms), type_, lambda: accumulate(*map(finite_size, (start, terms))), most
            )
        ]
    results = [np.array(x).ravel() for x in targets]
    waiting = np.arange(len(places))
    while len(waiting):
        firsts = np.unique(places[waiting], return_index=True)[1]
        now, waiting = waiting[firsts], np.delete(waiting, firsts)
        combined = m.lanes(region, [*(x[places[now]] for x in results), *(x[now] for x in updates)])
        for result, x in zip(results, combined, strict=True):
            result[places[now]] = x
    return [x.reshape(shape) for x in results]


@meaning("stablehlo.scatter")
def _scatter(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    count, region, d = len(operands) // 2, op.regions[0], op["scatter_dimension_numbers"]
    promoted = _promoted(m, [*op.operands[:count], *op.operands[count + 1 :]], region)
    shape = operands[0].shape
    vectors = index_vectors(operands[count], op.operands[count].type, d.index_vector_dim)
    batch = vectors.shape[:-1]
    updates = [np.moveaxis(x, d.update_window_dims, range(len(batch), x.ndim)) for x in promoted[count:]]
    given = iter(updates[0].shape[len(batch) :])
    dropped = {*d.inserted_window_dims, *d.input_batching_dims}
    extent = [1 if axis in dropped else next(given) for axis in range(len(shape))]
    batching = list(zip(d.input_batching_dims, d.scatter_indices_batching_dims, strict=True))
    starts = window_starts(vectors, len(shape), d.scatter_dims_to_operand_dims, batching, d.index_vector_dim)
    inside, places = np.ones((*batch, *extent), bool), np.zeros((*batch, *extent), np.int64)
    for index, limit in zip(window_elements(starts, extent), shape, strict=True):
        inside = inside & (index >= 0) & (index < limit)
        places = places * limit + index
    return _combine_at(m, region, promoted[:count], places[inside], [x.reshape(inside.shape)[inside] for x in updates])


@meaning("stablehlo.select_and_scatter")
def _select_and_scatter(m: Machine, op: Operation, x: Array, source: Array, initial: Array) -> list[Array]:
    """As in XLA, padding is never selected."""
    select, scatter = op.regions
    w = window(op)
    candidates = windows(np.arange(x.size).reshape(x.shape), -1, w).reshape(source.size, math.prod(w.dimensions))
    chosen, flat = np.full(source.size, -1), x.ravel()
    for candidate in candidates.T if x.size else ():
        (keep,) = m.lanes(select, [flat[chosen], flat[candidate]])
        chosen = np.where((candidate >= 0) & ((chosen < 0) | ~keep), candidate, chosen)
    source, initial = _promoted(m, op.operands[1:], scatter)
    target = np.broadcast_to(initial, x.shape)
    return _combine_at(m, scatter, [target], chosen[chosen >= 0], [source.ravel()[chosen >= 0]])


@meaning("stablehlo.map")
def _map(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    return m.lanes(op.regions[0], operands)


def _sorting_network(size: int) -> Iterator[tuple[Array, Array]]:
    """Batcher's odd-even merge sort, as rounds of disjoint pairs of positions."""
    positions = np.arange(size)
    for run in (1 << level for level in range(max(size - 1, 0).bit_length())):
        for gap in (run >> level for level in range(run.bit_length())):
            shifted = positions - gap % run
            low = positions[(shifted >= 0) & (shifted % (2 * gap) < gap) & (positions + gap < size)]
            low = low[low // (2 * run) == (low + gap) // (2 * run)]
            yield low, low + gap


@meaning("stablehlo.sort")
def _sort(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    return sort(m, op.regions[0], operands, op["dimension"])


def sort(m: Machine, comparator: Region, operands: Sequence[Array], axis: int) -> list[Array]:
    """Always stable: elements that the comparator does not tell apart go by their first positions."""
    rows = [np.moveaxis(x, axis, -1) for x in operands]
    take = functools.partial(np.take_along_axis, axis=-1)

    def before(left: Array, right: Array) -> Array:
        return m.lanes(comparator, [take(x, side) for x in rows for side in (left, right)])[0]

    order = np.array(np.broadcast_to(np.arange(rows[0].shape[-1]), rows[0].shape))
    for low, high in _sorting_network(order.shape[-1]):
        first, second = order[..., low], order[..., high]
        ahead, behind = before(first, second), before(second, first)
        swap = np.where(ahead == behind, second < first, behind)
        order[..., low], order[..., high] = np.where(swap, second, first), np.where(swap, first, second)
    return [np.moveaxis(take(x, order), -1, axis) for x in rows]


@meaning("chlo.scan")
def _scan(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    inputs, carried, axis = m.group(op, "inputs"), m.group(op, "inits"), op["dimension"]
    count = len(op.results) - len(carried)
    length = inputs[0].shape[axis] if inputs else op.results[0].shape[axis]
    steps: list[list[Array]] = [[]] * length
    for i in reversed(range(length)) if op["is_reverse"] else range(length):
        results = m.region(op.regions[0], [*(np.take(x, i, axis) for x in inputs), *carried])
        steps[i], carried = results[:count], results[count:]
    if not length:
        return [*(np.empty(result.shape, result.type.dtype) for result in op.results[:count]), *carried]
    return [*(np.stack(output, axis) for output in zip(*steps, strict=True)), *carried]
