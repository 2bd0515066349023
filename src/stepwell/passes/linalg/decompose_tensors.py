"""Writes the rarer ops on tensors in terms of Linalg ops, slices and reshapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from stepwell.builders.indices import ravel, unravel
from stepwell.dialects import affine, linalg, scf, tensor, views
from stepwell.dialects.arith import as_value, convert
from stepwell.dialects.linalg import PARALLEL, REDUCTION
from stepwell.dialects.views import SLICE_LISTS, Mixed, mixed
from stepwell.ir import Affine, AffineMap, Block, Builder, Context, Operation, Value, register_pass, splat_of
from stepwell.ir.affine import dim
from stepwell.ir.types import DYNAMIC, TensorType, Type, index

Decomposition = Callable[[Operation, Builder], Sequence[Value] | None]


def _sum(b: Builder, *terms: int | Value) -> int | Value:
    return affine.apply(b, sum(map(dim, range(len(terms))), Affine()), terms)


def _parallel(
    b: Builder, inputs: Sequence[Value], sizes: Mixed, types: Sequence[Type], fill: Callable[..., Sequence[Value]]
) -> list[Value]:
    """Tensors of the `types`, computed element by element from tensors of their shape and from scalars."""
    rank = len(sizes)
    outputs = [tensor.cast(b, tensor.empty(b, sizes, type_.element), type_) for type_ in types]
    maps = [AffineMap.select(rank, range(value.type.rank)) for value in (*inputs, *outputs)]
    return linalg.generic(
        b, inputs, outputs, maps, [PARALLEL] * rank, lambda inner, *arguments: fill(inner, *arguments[: len(inputs)])
    ).results


def _generated(b: Builder, sizes: Mixed, type_: Type, element: Callable[[Builder, list[Value]], Value]) -> Value:
    """The tensor whose elements are a function of their indices."""

    def fill(inner: Builder) -> list[Value]:
        return [element(inner, [inner.value("linalg.index", dim=axis) for axis in range(len(sizes))])]

    return _parallel(b, (), sizes, [type_], fill)[0]


def _from_body(block: Block) -> Callable[[Builder, list[Value]], Value]:
    return lambda b, indices: b.inline(block, indices)[0]


def _generate(op: Operation, b: Builder) -> list[Value]:
    return [_generated(b, views.result_sizes(op, op.operands), op.result.type, _from_body(op.body))]


def _splat(op: Operation, b: Builder) -> list[Value]:
    scalar, *dynamic = op.operands
    return linalg.fill(b, scalar, tensor.empty(b, views.result_sizes(op, dynamic), scalar.type)).results


def _pad(op: Operation, b: Builder) -> list[Value]:
    source, low = op.operands[0], mixed(op, "low")
    sizes = tensor.sizes(b, source)
    padded = [_sum(b, *terms) for terms in zip(low, sizes, mixed(op, "high"), strict=True)]
    type_ = source.type.with_shape(views.shape_of(padded))
    if any(argument.uses for argument in op.body.arguments):
        background = _generated(b, padded, type_, _from_body(op.body))
    else:
        (scalar,) = b.inline(op.body, op.body.arguments)
        background = linalg.fill(b, scalar, tensor.empty(b, padded, type_.element)).result
    return [tensor.cast(b, tensor.insert_slice(b, source, background, low, sizes), op.result.type)]


def _concat(op: Operation, b: Builder) -> list[Value]:
    axis, parts = op["dim"], [tensor.sizes(b, value) for value in op.operands]
    sizes = list(parts[0])
    sizes[axis] = _sum(b, *(part[axis] for part in parts))
    result, offsets = tensor.empty(b, sizes, op.result.type.element), list[int | Value]([0] * len(sizes))
    for value, part in zip(op.operands, parts, strict=True):
        result = tensor.insert_slice(b, value, result, offsets, part)
        offsets[axis] = _sum(b, offsets[axis], part[axis])
    return [tensor.cast(b, result, op.result.type)]


def _bitcast(op: Operation, b: Builder) -> list[Value]:
    def fill(inner: Builder, x: Value) -> list[Value]:
        return [inner.value("arith.bitcast", [x], element)]

    source, element = op.operands[0], op.result.type.element
    if source.type.element is not element:
        (source,) = _parallel(b, [source], tensor.sizes(b, source), [source.type.with_element(element)], fill)
    return [tensor.cast(b, source, op.result.type)]


def _elementwise(op: Operation, b: Builder) -> list[Value]:
    def fill(inner: Builder, *arguments: Value) -> list[Value]:
        return inner.op(op.name, arguments, [value.type.element for value in op.results], **op.attributes).results

    return _parallel(b, op.operands, tensor.sizes(b, op.operands[-1]), [value.type for value in op.results], fill)


def _gathered(b: Builder, source: Value, sizes: Mixed, type_: Type) -> Value:
    """A reshape of dynamic sizes, as a read of each element from where it was."""
    before = [as_value(b, size) for size in tensor.sizes(b, source)]
    after = [as_value(b, size) for size in sizes]

    def element(inner: Builder, indices: list[Value]) -> Value:
        # Given every size, `unravel` puts what overflows the first axis in an index of its own, which is dropped.
        _, *place = unravel(inner, ravel(inner, indices, after[1:]), before)
        return inner.value("tensor.extract", [source, place])

    return _generated(b, sizes, type_, element)


def _reshape(op: Operation, b: Builder) -> list[Value]:
    source, shape, type_ = *op.operands, op.result.type
    if source.type.is_static and type_.is_static:
        return [tensor.reshape(b, source, type_.shape)]
    sizes = [
        convert(b, b.value("tensor.extract", [shape, b.constant(axis)]), index) if size == DYNAMIC else size
        for axis, size in enumerate(type_.shape)
    ]
    return [_gathered(b, source, sizes, type_)]


def _regroup(op: Operation, b: Builder) -> list[Value] | None:
    source, type_ = op.operands[0], op.result.type
    if type_.is_static:
        return None
    if op.name == "tensor.expand_shape":
        return [_gathered(b, source, mixed(op, "output_shape"), type_)]
    sizes = tensor.sizes(b, source)
    spans = (math.prod(map(dim, group), start=Affine() + 1) for group in op["reassociation"])
    return [_gathered(b, source, [affine.apply(b, span, sizes) for span in spans], type_)]


def _strided_slice(op: Operation, b: Builder) -> list[Value] | None:
    """A slice whose strides are dynamic."""
    if None not in op["static_strides"]:
        return None
    offsets, sizes, strides = (mixed(op, name) for name in SLICE_LISTS)
    is_read = op.name == "tensor.extract_slice"
    kept = views.kept_dims(sizes, (op.result if is_read else op.operands[0]).shape) or []

    def place(inner: Builder, indices: Sequence[Value]) -> list[Value]:
        steps = dict(zip(kept, indices, strict=True))
        rows = ((offsets[axis], steps.get(axis, 0), strides[axis]) for axis in range(len(sizes)))
        return [as_value(inner, affine.apply(inner, dim(0) + dim(1) * dim(2), row)) for row in rows]

    def read(inner: Builder, indices: list[Value]) -> Value:
        return inner.value("tensor.extract", [op.operands[0], place(inner, indices)])

    def write(inner: Builder, indices: list[Value], *carried: Value) -> list[Value]:
        element = inner.value("tensor.extract", [op.operands[0], indices])
        return [inner.value("tensor.insert", [element, *carried, place(inner, indices)])]

    if is_read:
        return [_generated(b, [sizes[axis] for axis in kept], op.result.type, read)]
    return scf.nest(b, [(0, sizes[axis], 1) for axis in kept], op.operands[1:2], write)


def _forall(op: Operation, b: Builder) -> list[Value] | None:
    """A parallel loop on tensors, or of unknown length, becomes loops that insert each slice in turn."""
    if not op.results and all(splat_of(bound) is not None for bound in op.operands):
        return None

    def fill(inner: Builder, counters: list[Value], *carried: Value) -> list[Value]:
        mapping = dict(zip(op.body.arguments, [*counters, *carried], strict=True))
        *ops, end = op.body.ops
        for each in ops:
            inner.clone(each, mapping)
        latest = dict(zip(op.body.arguments[len(counters) :], carried, strict=True))
        for insert in end.walk()[1:]:
            source, _, *rest = (mapping.get(value, value) for value in insert.operands)
            shared = insert.operands[1]
            latest[shared] = inner.value("tensor.insert_slice", [source, latest[shared], *rest], **insert.attributes)
        return list(latest.values())

    return scf.nest(b, list(zip(*scf.forall_bounds(op), strict=True)), op.group("outputs"), fill)


def _softmax(op: Operation, b: Builder) -> list[Value]:
    source, output = op.operands
    axis, rank, element = op["dimension"], source.type.rank, source.type.element
    whole, row = AffineMap.identity(rank), AffineMap.select(rank, (i for i in range(rank) if i != axis))
    sizes = [size for i, size in enumerate(tensor.sizes(b, source)) if i != axis]

    def run(inputs: list[Value], written: Value, maps: Sequence[AffineMap], body: Callable[..., Value]) -> Value:
        iterators = [REDUCTION if maps[-1] is row and i == axis else PARALLEL for i in range(rank)]
        made = linalg.generic(b, inputs, [written], maps, iterators, lambda inner, *values: [body(inner, *values)])
        return made.result if made.results else written

    def reduced(values: Value, name: str, start: float) -> Value:
        if op.results:
            init = linalg.fill(b, b.constant(start, element), tensor.empty(b, sizes, element)).result
        else:
            type_ = source.type.with_shape(views.shape_of(sizes))
            init = b.value("memref.alloc", [views.split_mixed(sizes)[1], []], type_)
            linalg.fill(b, b.constant(start, element), init)
        return run([values], init, [whole, row], lambda inner, x, total: inner.value(name, [total, x]))

    def exponential(inner: Builder, x: Value, largest: Value, _: Value) -> Value:
        return inner.value("math.exp", [inner.value("arith.subf", [x, largest])])

    maps = [whole, row, whole]
    powers = run([source, reduced(source, "arith.maximumf", -math.inf)], output, maps, exponential)
    totals = reduced(powers, "arith.addf", 0)
    result = run([powers, totals], output, maps, lambda inner, x, total, _: inner.value("arith.divf", [x, total]))
    return [result] if op.results else []


_DECOMPOSITIONS: dict[str, Decomposition] = {
    "tensor.pad": _pad,
    "tensor.concat": _concat,
    "tensor.generate": _generate,
    "tensor.splat": _splat,
    "tensor.bitcast": _bitcast,
    "tensor.reshape": _reshape,
    "tensor.collapse_shape": _regroup,
    "tensor.expand_shape": _regroup,
    "tensor.extract_slice": _strided_slice,
    "tensor.insert_slice": _strided_slice,
    "scf.forall": _forall,
    "linalg.softmax": _softmax,
}


@register_pass("tensor-decompose")
def tensor_decompose(module: Operation, context: Context) -> None:
    """Leave only Linalg ops, element accesses, slices and static reshapes on tensors.

    tensor.pad %x          ->    insert_slice %x into (linalg.fill)
    tensor.concat %x, %y   ->    insert_slice %y into (insert_slice %x into tensor.empty)
    arith.addf on tensors  ->    linalg.generic { arith.addf }
    """
    for op in reversed(module.walk()):
        decompose = _DECOMPOSITIONS.get(op.name)
        if op.name.startswith(("arith.", "math.")) and op.operands and isinstance(op.results[0].type, TensorType):
            decompose = _elementwise if op.has("elementwise") else None
        if decompose is not None and (values := decompose(op, Builder.before(op))) is not None:
            op.replace(values)
