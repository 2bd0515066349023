"""Folds casts, reshapes, slices and element accesses of tensors and memrefs."""

from __future__ import annotations

import numpy as np

from stepwell.dialects import tensor, views
from stepwell.dialects.arith import as_value
from stepwell.dialects.constraints import shapes_agree
from stepwell.dialects.views import SLICE_LISTS, mixed
from stepwell.ir import DYNAMIC, Builder, Dense, Operation, Outcome, Value, constant_of, rewrite, splat_of
from stepwell.passes.general.fold_scalars import as_constant, survives_as_scalar
from stepwell.passes.rules import rewrites_in

_RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape")
_MEMREF_RESHAPES = ("memref.collapse_shape", "memref.expand_shape")


def _window(op: Operation) -> list[list[int | Value]]:
    return [mixed(op, name) for name in SLICE_LISTS]


def _is_whole(op: Operation) -> bool:
    """Whether a slice whose type is that of the whole takes each element, in order."""
    return op.result.type.is_static and not any(op["static_offsets"]) and set(op["static_strides"]) <= {1}


@rewrite("tensor.cast", "memref.cast", *_RESHAPES, *_MEMREF_RESHAPES)
def drop_idle_view(op: Operation, b: Builder) -> Outcome:
    """Drop a cast or reshape that keeps the type, or that undoes the one before it."""
    source, type_ = op.operands[0], op.result.type
    if source.type is type_:
        return source
    inner = source.made_by(*((op.name,) if op.name.endswith("cast") else (*_RESHAPES, *_MEMREF_RESHAPES)))
    if inner is None or inner.operands[0].type is not type_:
        return None
    return inner.operands[0] if op.name.endswith("cast") or type_.shape.count(DYNAMIC) <= 1 else None


@rewrite("tensor.cast")
def merge_casts(op: Operation, b: Builder) -> Outcome:
    """cast(cast(x)) -> cast(x)"""
    inner = op.operands[0].made_by(op.name)
    if inner is None or not shapes_agree(inner.operands[0].shape, op.result.shape):
        return None
    return tensor.cast(b, inner.operands[0], op.result.type)


@rewrite(*_RESHAPES)
def merge_regroupings(op: Operation, b: Builder) -> Outcome:
    """A chain of static reshapes becomes one, or a collapse and an expansion."""
    source, length, shape = op.operands[0], 1, op.result.shape
    while length < 3 and (inner := source.made_by(*_RESHAPES)):
        source, length = inner.operands[0], length + 1
    if length == 1 or not (source.type.is_static and op.result.type.is_static):
        return None
    is_direct = tensor.grouping(source.shape, shape) is not None or tensor.grouping(shape, source.shape) is not None
    return tensor.reshape(b, source, shape) if is_direct or length == 3 else None


@rewrite(*_RESHAPES, "tensor.extract_slice")
def fold_view_of_uniform(op: Operation, b: Builder) -> Outcome:
    """reshape(splat) -> splat, and reshape(empty) -> empty. Likewise for a slice, if the result is static."""
    source, type_ = op.operands[0], op.result.type
    if not type_.is_static:
        return None
    if source.made_by("tensor.empty"):
        return tensor.empty(b, type_.shape, type_.element)
    known = constant_of(source)
    is_splat = isinstance(known, Dense) and known.is_splat and source.made_by("arith.constant")
    return as_constant(b, known.data, type_) if is_splat else None


@rewrite("tensor.extract_slice", "tensor.insert_slice", "memref.subview")
def make_slice_static(op: Operation, b: Builder) -> Outcome:
    """x[%c2] [%c4] [1] -> x[2] [4] [1]"""
    is_insert = op.name == "tensor.insert_slice"
    if len(op.operands) == 1 + is_insert:
        return None
    before = _window(op)
    offsets, sizes, strides = after = [list(map(views.folded, items)) for items in before]
    whole, part = (op.operands[1], op.operands[0]) if is_insert else (op.operands[0], op.result)
    static = [views.split_mixed(items)[0] for items in after]
    if after == before or not all(map(views.may_fit, whole.shape, *static)):
        return None
    shape = [views.shape_of(sizes)[axis] for axis in views.kept_dims(before[1], part.shape) or ()]
    if is_insert:
        return tensor.insert_slice(b, tensor.cast(b, part, part.type.with_shape(shape)), whole, offsets, sizes, strides)
    return tensor.cast(b, tensor.extract_slice(b, whole, offsets, sizes, strides, shape), part.type)


@rewrite("tensor.extract_slice", "memref.subview")
def fold_extracted_slice(op: Operation, b: Builder) -> Outcome:
    """x[:] -> x, and insert_slice(y into x[window])[window] -> y"""
    source = op.operands[0]
    if source.type is op.result.type and _is_whole(op) and len(op.operands) == 1:
        return source
    inserted = source.made_by("tensor.insert_slice")
    if inserted and inserted.operands[0].type is op.result.type and _window(inserted) == _window(op):
        return inserted.operands[0]
    return None


@rewrite("tensor.insert_slice")
def fold_inserted_slice(op: Operation, b: Builder) -> Outcome:
    """Inserting over everything gives the slice. Inserting nothing, or what was there, gives the destination."""
    source, dest = op.operands[:2]
    if source.type is dest.type and _is_whole(op) and len(op.operands) == 2:
        return source
    taken = source.made_by("tensor.extract_slice")
    is_unchanged = taken and taken.operands[0] is dest and _window(taken) == _window(op)
    return dest if is_unchanged or 0 in source.shape else None


@rewrite("tensor.empty")
def make_empty_static(op: Operation, b: Builder) -> Outcome:
    """empty(%c4) : tensor<?xf32> -> cast(empty() : tensor<4xf32>)"""
    if not any(isinstance(known := splat_of(size), int) and known >= 0 for size in op.operands):
        return None
    given = tensor.sizes(b, op.result)
    sizes = [x if isinstance(y, int) and y < 0 else y for x, y in zip(given, map(views.folded, given), strict=True)]
    return tensor.cast(b, tensor.empty(b, sizes, op.result.type.element), op.result.type)


@rewrite("tensor.dim", "memref.dim")
def fold_dim(op: Operation, b: Builder) -> Outcome:
    """The size of a dimension is a constant, or what the op that made the value was given."""
    source, axis = op.operands[0], splat_of(op.operands[1])
    if axis is None or not 0 <= axis < source.type.rank:
        return None
    given = tensor.given_size(source, axis)
    return None if given is None else as_value(b, given)


@rewrite("tensor.rank", "memref.rank")
def fold_rank(op: Operation, b: Builder) -> Outcome:
    return b.constant(op.operands[0].type.rank)


@rewrite("tensor.extract")
def fold_extracted_element(op: Operation, b: Builder) -> Outcome:
    """An element of a constant, of a splat or of `from_elements`, or the one that was just inserted."""
    source, *indices = op.operands
    if splat := source.made_by("tensor.splat"):
        return splat.operands[0]
    if (inserted := source.made_by("tensor.insert")) and inserted.operands[2:] == indices:
        return inserted.operands[0]
    known = constant_of(source) if source.made_by("arith.constant") and not source.type.is_unsigned else None
    if known is not None and known.is_splat:
        element = known.data
    else:
        place = tuple(splat_of(index) for index in indices)
        if not all(i is not None and 0 <= i < size for i, size in zip(place, source.shape, strict=True)):
            return None
        if listed := source.made_by("tensor.from_elements"):
            return listed.operands[int(np.ravel_multi_index(place, source.shape)) if place else 0]
        if known is None:
            return None
        element = known.data[place]
    return as_constant(b, element, op.result.type) if survives_as_scalar(element, op.result.type) else None


@rewrite("tensor.from_elements", "tensor.splat")
def fold_constant_elements(op: Operation, b: Builder) -> Outcome:
    """from_elements(1, 2) -> dense<[1, 2]>"""
    type_, numbers = op.result.type, [constant_of(operand) for operand in op.operands]
    if not type_.is_static or not numbers or None in numbers:
        return None
    return b.constant(Dense(type_, np.array(numbers)), type_)


REWRITES = rewrites_in(globals())
