"""Turns contiguous n-D transfers into 1-D ones, and moves the casts that this leaves until they cancel."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import affine, memref, vector, views
from stepwell.dialects.arith import as_value
from stepwell.dialects.vector_memory import TRANSFERS, accessed, has_minor_identity, transfer_read, transfer_write
from stepwell.dialects.vector_reduce import is_masked
from stepwell.ir import Builder, Context, Operation, Value, register_pass
from stepwell.ir.affine import Affine, dim
from stepwell.ir.definition import DEFINITIONS
from stepwell.ir.rewriter import Declined, Outcome, Rewrite, apply_rewrites, rewrite
from stepwell.ir.types import DYNAMIC, MemRefType, Type, VectorType, row_major
from stepwell.passes.general.cse import gather_constants
from stepwell.passes.vector.canonicalize import CAST_FOLDS, known_in_bounds


@register_pass("vector-flatten-transfers")
def vector_flatten_transfers(module: Operation, context: Context) -> None:
    """Make contiguous n-D transfers 1-D, and compute on vectors without their unit dimensions.

    %v = vector.transfer_read %m[%c0, %c0, %c0], %pad : memref<1x8x3xi8>, vector<1x8x3xi8>
    %w = vector.shape_cast %v : vector<1x8x3xi8> to vector<1x24xi8>
    %x = arith.muli %w, %w : vector<1x24xi8>
    %y = vector.shape_cast %x : vector<1x24xi8> to vector<24xi8>
    becomes
    %flat = memref.collapse_shape %m [[0, 1, 2]] : memref<1x8x3xi8> into memref<24xi8>
    %v = vector.transfer_read %flat[%c0], %pad {in_bounds = [true]} : memref<24xi8>, vector<24xi8>
    %y = arith.muli %v, %v : vector<24xi8>
    """
    if module.walk(*TRANSFERS, "vector.shape_cast"):
        apply_rewrites(module, [flatten_transfer, *unit_dimension_rewrites()], context)
        gather_constants(module)


def _dense_rank(type_: MemRefType) -> int:
    """How many of the last dimensions lie in memory without gaps. All but the first of them have static sizes."""
    expected = 1
    for count, (size, stride) in enumerate(zip(reversed(type_.shape), reversed(type_.strides), strict=True)):
        if stride != expected and (size != 1 or count == 0):
            return count
        if size == DYNAMIC:
            return count + 1
        expected *= size
    return type_.rank


def _obstacle(op: Operation) -> str | None:
    base, type_ = op.operand("base").type, accessed(op).type
    if not isinstance(base, MemRefType):
        return "a tensor has no layout in memory"
    if is_masked(op) or op.group("mask"):
        return "it is masked"
    if vector.is_scalable(type_):
        return "the vector is scalable"
    if not has_minor_identity(op):
        return "it transposes or broadcasts"
    if not all(known_in_bounds(op)):
        return "it may be out of bounds"
    spanned = next((type_.rank - axis for axis, size in enumerate(type_.shape) if size != 1), 1)
    if spanned > _dense_rank(base):
        return "the memref's strides leave gaps, so the elements are not contiguous"
    if type_.shape[type_.rank - spanned + 1 :] != base.shape[base.rank - spanned + 1 :]:
        return "it covers only part of each row, so the elements are not contiguous"
    return None


def _collapsed(b: Builder, base: Value, indices: Sequence[Value], count: int) -> tuple[Value, list[Value]]:
    """The memref with its last `count` dimensions as one, and the indices into that."""
    if count == 1:
        return base, list(indices)
    first = base.type.rank - count
    groups = (*((axis,) for axis in range(first)), tuple(range(first, base.type.rank)))
    position = sum((dim(axis) * stride for axis, stride in enumerate(row_major(base.shape[first:]))), Affine())
    offset = as_value(b, affine.apply(b, position, [views.folded(index) for index in indices[first:]]))
    type_ = memref.collapsed_type(memref.type_of(base), groups)
    return b.value("memref.collapse_shape", [base], type_, reassociation=groups), [*indices[:first], offset]


@rewrite(*TRANSFERS)
def flatten_transfer(op: Operation, b: Builder) -> Outcome:
    """An n-D transfer of contiguous elements -> a 1-D transfer on a `memref.collapse_shape`."""
    base, value = op.operand("base"), accessed(op)
    if value.type.rank < 2:
        return None
    if reason := _obstacle(op):
        return Declined(reason)
    flat = value.type.with_shape([value.type.size])
    base, indices = _collapsed(b, base, op.group("indices"), min(value.type.rank, _dense_rank(memref.type_of(base))))
    if op.name == "vector.transfer_write":
        return transfer_write(b, vector.shape_cast(b, value, flat), base, indices)
    return vector.shape_cast(b, transfer_read(b, base, indices, flat, padding=op.operand("padding")), value.type)


def _drops_only_unit_dimensions(source: Type, result: Type) -> bool:
    """A scalable `[1]` is not a unit dimension: it has `vscale` lanes."""
    before, after = ([size for size in vector.dimensions(t) if size != vector.UNIT_DIMENSION] for t in (source, result))
    return before == after and result.rank < source.rank


def hoist_unit_dim_cast(op: Operation, b: Builder) -> Outcome:
    """shape_cast(x + y) -> shape_cast(x) + shape_cast(y), so that the casts meet the transfers and fold.

    The op is replaced, never copied: any other user gets the new result cast back.
    """
    casts = [user.result.type for result in op.results for user in result.uses if user.name == "vector.shape_cast"]
    if not casts or op.regions:
        return None
    narrow = next((type_ for type_ in casts if _drops_only_unit_dimensions(op.result.type, type_)), None)
    if narrow is None:
        return Declined("the cast of its result does more than drop fixed unit dimensions")
    mapping = {
        operand: vector.shape_cast(b, operand, narrow.with_element(operand.type.element))
        for operand in dict.fromkeys(op.operands)
        if isinstance(operand.type, VectorType)
    }
    copy = b.clone(op, mapping)
    for result in copy.results:
        result.type = narrow.with_element(result.type.element)
    return [vector.shape_cast(b, new, old.type) for new, old in zip(copy.results, op.results, strict=True)]


def unit_dimension_rewrites() -> list[Rewrite]:
    elementwise = tuple(name for name, definition in DEFINITIONS.items() if "elementwise" in definition.traits)
    return [*CAST_FOLDS, Rewrite(elementwise, hoist_unit_dim_cast)]
