"""Writes a nest back as a `linalg.generic`, with whatever views its accesses need."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

from stepwell.builders.indices import index_value
from stepwell.dialects import linalg, memref, tensor
from stepwell.ir import Affine, AffineMap, Builder, MemRefType, Operation, Value, affine
from stepwell.ir.types import i1, index, row_major
from stepwell.nests.access import Access, decompose, without_jumps
from stepwell.nests.nest import Nest, is_array
from stepwell.sizes import likely

Operand = tuple[Value, AffineMap]


def _loop_expressions(access: Access) -> list[Affine]:
    """What each loop of `without_jumps(access)` is, in terms of the access's own."""
    loops = [affine.dim(loop) for loop in range(len(access.strides))]
    for loop, period, _ in access.jumps:
        loops.append(affine.dim(loop) // period)
        loops[loop] %= period
    return loops


def _expression(number: Access, loops: Sequence[Affine]) -> Affine:
    if (loop := number.bare_loop) is not None:
        return loops[loop]
    terms = (loop * stride for loop, stride in zip(loops, number.strides, strict=True) if stride)
    return sum(terms, affine.constant(number.offset))


def _shape_from_strides(access: Access, size: int) -> list[int]:
    shape = []
    for stride in sorted({1, *map(abs, access.strides)} - {0}, key=likely, reverse=True):
        if size % stride == 0 and size != stride:
            shape.append(size // stride)
            size = stride
    return shape


@functools.lru_cache(maxsize=4096)
def _tensor_view(
    access: Access, sizes: tuple[int, ...], whole: tuple[int, ...]
) -> tuple[Sequence[int], list[int], AffineMap]:
    """A shape that gives each loop an axis if there is one, the part of it that is read, and the map into that."""
    plain, plain_sizes = without_jumps(access, sizes)
    choices, size = [], math.prod(whole)
    for shape in (whole, _shape_from_strides(plain, size)):
        indices = decompose(plain, plain_sizes, shape, row_major(shape))
        if isinstance(indices, list):
            choices.append((sum(sum(map(bool, number.strides)) > 1 for number in indices), shape, indices))
    _, shape, indices = min(choices, key=lambda choice: choice[0], default=(0, (size,), [plain]))
    results = tuple(_expression(number, _loop_expressions(access)) for number in indices)
    window = [size if result.dim is None else sizes[result.dim] for size, result in zip(shape, results, strict=True)]
    return shape, window, AffineMap(len(sizes), results)


def _tensor_operand(b: Builder, access: Access, sizes: tuple[int, ...]) -> Operand:
    assert access.source is not None
    shape, window, map_ = _tensor_view(access.on(None), sizes, access.source.shape)
    view = tensor.reshape(b, access.source, shape)
    return (view if window == list(shape) else tensor.extract_slice(b, view, [0] * len(shape), window)), map_


def _memref_operand(b: Builder, access: Access, sizes: tuple[int, ...]) -> Operand:
    assert access.source is not None
    loops = _loop_expressions(access)
    plain, plain_sizes = without_jumps(access, sizes)
    axes = sorted(
        (loop for loop, stride in enumerate(plain.strides) if stride), key=lambda x: -abs(likely(plain.strides[x]))
    )
    shape, strides = tuple(plain_sizes[loop] for loop in axes), tuple(plain.strides[loop] for loop in axes)
    view = access.source
    if access.base or access.offset or shape != view.shape or strides != row_major(shape):
        offset = index_value(b, access.base, access.offset) if access.base else access.offset
        view = memref.reinterpret_cast(b, view, offset, shape, strides)
    return view, AffineMap(len(sizes), tuple(loops[loop] for loop in axes))


def _tensor_destination(b: Builder, nest: Nest, number: int) -> Operand:
    output = nest.outputs[number]
    axes = sorted(nest.parallel, key=lambda loop: -likely(output.access.strides[loop]))
    shape, map_ = [nest.sizes[loop] for loop in axes], AffineMap.select(len(nest.sizes), axes)
    if output.start is not None and is_array(output.start):
        return tensor.reshape(b, output.start, shape), map_
    empty = tensor.empty(b, shape, output.value.type)
    return (empty if output.start is None else linalg.fill(b, output.start, empty).result), map_


def clone_body(b: Builder, nest: Nest, mapping: dict[Value, Value]) -> list[Value]:
    """Copy the body, and return what it yields. `mapping` says what its inputs and accumulators are."""
    for op in nest.ops:
        b.clone(op, mapping)
    return [mapping.get(output.value, output.value) for output in nest.outputs]


def write(b: Builder, nest: Nest, captures: Mapping[Value, Value] | None = None) -> Operation:
    """The op for a nest. On tensors, its results hold the outputs in the shape of the parallel loops."""
    sizes, reductions = nest.sizes, nest.reductions
    first = nest.outputs[0].access.source
    on_memrefs = first is not None and isinstance(first.type, MemRefType)
    operand = _memref_operand if on_memrefs else _tensor_operand
    arrays = {value: access for value, access in nest.inputs.items() if access.source and is_array(access.source)}
    inputs = [operand(b, access, sizes) for access in arrays.values()]
    outputs = [
        operand(b, output.access, sizes) if on_memrefs else _tensor_destination(b, nest, number)
        for number, output in enumerate(nest.outputs)
    ]
    if not arrays and not nest.ops and len(outputs) == 1 and not reductions and all(a.source for a in nest.accesses):
        scalar = nest.outputs[0].value
        scalar = scalar if scalar not in nest.inputs else nest.inputs[scalar].source or scalar
        return linalg.fill(b, (captures or {}).get(scalar, scalar), outputs[0][0])
    # A loop's size comes from an axis that it alone indexes. If there is none, an unread operand gives it.
    sized = {result.dim for _, map_ in (*inputs, *outputs) for result in map_.results}
    if missing := [loop for loop in reductions if loop not in sized]:
        shape = [sizes[loop] for loop in missing]
        if on_memrefs:
            window = memref.reinterpret_cast(b, outputs[0][0], 0, shape, [0] * len(shape))
        else:
            window = tensor.empty(b, shape, i1)
        inputs.append((window, AffineMap.select(len(sizes), missing)))

    def body(inner: Builder, *arguments: Value) -> list[Value]:
        mapping = {**(captures or {}), **dict(zip(arrays, arguments, strict=False))}
        for output, argument in zip(nest.outputs, arguments[len(inputs) :], strict=True):
            mapping.update({output.accumulator: argument} if output.accumulator else {})
        for value, access in nest.inputs.items():
            if access.source is None:
                steps = [(loop, stride) for loop, stride in enumerate(access.strides) if stride]
                terms = [(inner.value("linalg.index", (), index, dim=loop), stride) for loop, stride in steps]
                mapping[value] = index_value(inner, terms, access.offset)
            elif value not in arrays:
                mapping[value] = mapping.get(access.source, access.source)
        return clone_body(inner, nest, mapping)

    iterators = ["reduction" if loop in reductions else "parallel" for loop in range(len(sizes))]
    maps = [map_ for _, map_ in (*inputs, *outputs)]
    return linalg.generic(b, [value for value, _ in inputs], [value for value, _ in outputs], maps, iterators, body)


def rewrite_as(nest: Nest) -> Operation:
    """Put a nest on tensors in the place of the op that it was read from."""
    b = Builder.before(nest.op)
    op = write(b, nest)
    nest.op.replace([tensor.reshape(b, new, old.shape) for new, old in zip(op.results, nest.op.results, strict=True)])
    return op
