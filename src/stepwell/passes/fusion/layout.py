"""Chooses the order in which each tensor's axes are stored, by pushing transposes toward the results."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import linalg, tensor
from stepwell.dialects.func import functions
from stepwell.ir import AffineMap, Builder, Context, Operation, TensorType, Value, erase_dead, register_pass
from stepwell.nests.nest import is_static_view, scalar_of

Order = tuple[int, ...]
"""For each stored axis, outermost first, the axis of the tensor that it is."""


def _stored(value: Value) -> tuple[Value, Order] | None:
    """What a transposed tensor was transposed from."""
    op = value.made_by("linalg.generic", "linalg.transpose")
    if op is None or len(op.operands) != 2 or op.body.first is not op.body.last or not value.type.is_static:
        return None
    read, written = linalg.indexing_maps(op)
    if op.body.terminator.operands != op.body.arguments[:1] or not (read.is_permutation and written.is_permutation):
        return None
    assert read.positions is not None and written.positions is not None
    order = tuple(written.positions.index(loop) for loop in read.positions)
    return None if order == tuple(sorted(order)) else (op.operands[0], order)


def _permuted(b: Builder, value: Value, order: Order) -> Value:
    """The tensor whose axis i is axis `order[i]` of `value`."""
    shape, known = [value.shape[axis] for axis in order], _stored(value)
    if known is not None and known[1] == order:
        return known[0]
    empty = tensor.empty(b, shape, value.type.element)
    if value.made_by("tensor.empty"):
        return empty
    if (scalar := scalar_of(value)) is not None:
        return linalg.fill(b, scalar, empty).result
    maps = [AffineMap.identity(len(order)), AffineMap.select(len(order), order)]
    return linalg.generic(b, [value], [empty], maps, ["parallel"] * len(order), lambda _, x, __: [x]).result


def _restored(b: Builder, stored: Value, order: Order) -> Value:
    return _permuted(b, stored, tuple(order.index(axis) for axis in range(len(order))))


def _reordered(map_: AffineMap, order: Order) -> AffineMap:
    return AffineMap(map_.dims, tuple(map_.results[axis] for axis in order))


def _preferred_loops(op: Operation, inputs: list[tuple[Value, AffineMap]], moved: list[int]) -> list[int] | None:
    """The order of loops that the results should be stored in, or None to leave them."""
    sizes, iterators = linalg.loop_sizes(op), linalg.iterator_types(op)
    parallel = [loop for loop, kind in enumerate(iterators) if kind == "parallel"]
    used = [
        {loop for result in map_.results for loop in result.dims() if sizes[loop] != 1} if argument.uses else set()
        for (_, map_), argument in zip(inputs, op.body.arguments, strict=False)
    ]
    leader = max(moved, key=lambda position: len(used[position]), default=None)
    if "reduction" in iterators and len(inputs) == 2:
        windowed = [position for position, (_, map_) in enumerate(inputs) if map_.positions is None]
        own = [[loop for loop in parallel if loop in used[i] - used[1 - i]] for i in (0, 1)]
        if len(windowed) == 1 and (features := own[1 - windowed[0]]):  # A convolution: its features go innermost.
            written = linalg.indexing_maps(op)[-1].positions or ()
            groups = [loop for loop in written if loop in used[0] & used[1]]
            return [loop for loop in written if loop not in groups + features] + groups + features
        if all(own):
            return None
        leader = windowed[0] if len(windowed) == 1 else leader
    if leader is None or any(sizes[loop] != 1 and loop not in used[leader] for loop in parallel):
        return None
    return [loop for result in inputs[leader][1].results for loop in sorted(result.dims())]


def _propagate_structured(op: Operation) -> None:
    maps, count = list(linalg.indexing_maps(op)), len(op.operands) - len(op.results)
    inputs, moved = list(zip(op.operands[:count], maps, strict=False)), []
    for position, (value, map_) in enumerate(inputs):
        if (known := _stored(value)) is not None:
            inputs[position] = known[0], _reordered(map_, known[1])
            moved.append(position)
    if not moved and all(map_.positions is not None for map_ in maps):
        return
    is_copy = op.body.first is op.body.last and all(map_.is_permutation for map_ in maps)
    loops = None if is_copy else _preferred_loops(op, inputs, moved)
    b, outputs, orders = Builder.before(op), [], []
    for value, map_ in zip(op.operands[count:], maps[count:], strict=True):
        order = tuple(range(value.type.rank))
        if loops is not None and (written := map_.positions) is not None:
            order = tuple(sorted(order, key=lambda axis: loops.index(written[axis]) if written[axis] in loops else -1))
        orders.append(None if order == tuple(sorted(order)) else order)
        outputs.append((_permuted(b, value, order), _reordered(map_, order)) if orders[-1] else (value, map_))
    if not moved and not any(orders):
        return
    new = linalg.generic(
        b,
        [value for value, _ in inputs],
        [value for value, _ in outputs],
        [map_ for _, map_ in (*inputs, *outputs)],
        linalg.iterator_types(op),
        lambda inner, *arguments: inner.inline(op.body, arguments),
    )
    op.replace([_restored(b, x, order) if order else x for x, order in zip(new.results, orders, strict=True)])


def _propagate_slice(op: Operation) -> None:
    tensors = op.operands[: 2 if op.name == "tensor.insert_slice" else 1]
    known = next(filter(None, map(_stored, reversed(tensors))), None)
    if known is None or op.operands[0].type.rank != op.result.type.rank:
        return
    if len(tensors) == 2 and not _stored(tensors[1]) and not tensors[1].made_by("tensor.empty", "linalg.fill"):
        return
    b, order = Builder.before(op), known[1]
    window = [[tensor.mixed(op, name)[axis] for axis in order] for name in ("offsets", "sizes", "strides")]
    stored = [_permuted(b, value, order) for value in tensors]
    if len(stored) == 2:
        moved = tensor.insert_slice(b, stored[0], stored[1], *window)
    else:
        moved = tensor.extract_slice(b, stored[0], window[0], window[1], window[2])
    op.replace([_restored(b, moved, order)])


def _propagate_reshape(op: Operation) -> None:
    known, groups = _stored(op.operands[0]), op["reassociation"]
    if known is None or not groups:
        return
    stored, order = known
    if op.name == "tensor.expand_shape":
        new_order = tuple(axis for old in order for axis in groups[old])
    else:
        shape = op.operands[0].shape
        long: Sequence[Sequence[int]] = [[axis for axis in group if shape[axis] != 1] or group[:1] for group in groups]
        new_order = tuple(sorted(range(len(groups)), key=lambda new: order.index(long[new][0])))
        if [a for new in new_order for a in long[new] if shape[a] != 1] != [a for a in order if shape[a] != 1]:
            return
    b = Builder.before(op)
    op.replace([_restored(b, tensor.reshape(b, stored, [op.result.shape[axis] for axis in new_order]), new_order)])


@register_pass("linalg-propagate-layout")
def linalg_propagate_layout(module: Operation, context: Context) -> None:
    """Store each tensor in the order of the data it is made from, and a convolution's with its features innermost.

        %a = transpose %x;  %b = tanh %a    ->    %t = tanh %x;  %b = transpose %t

    A transpose that is pushed into its readers' maps is gone. So a net written channels-first runs channels-last.
    """
    for function in functions(module):
        for op in function.walk():
            if op.parent is None or not op.results or not isinstance(op.results[0].type, TensorType):
                continue
            if not all(value.type.is_static and value.type.size for value in (*op.operands, *op.results)):
                continue
            if linalg.is_structured(op):
                if len(op.body.arguments) == len(op.operands):
                    _propagate_structured(op)
            elif op.name in ("tensor.extract_slice", "tensor.insert_slice"):
                _propagate_slice(op)
            elif op.name != "tensor.cast" and is_static_view(op):
                _propagate_reshape(op)
        erase_dead(function)
