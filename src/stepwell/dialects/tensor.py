"""Making, slicing and reshaping tensors."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

from stepwell.dialects import views
from stepwell.dialects.arith import as_value
from stepwell.dialects.constraints import (
    check_compatible,
    check_region,
    check_types,
    inside,
    shapes_agree,
)
from stepwell.dialects.declarations import (
    define_return,
    like_operand,
    operand_element,
    verifies,
    with_attributes,
    with_directives,
    with_syntax,
)
from stepwell.dialects.memref import sliced_type
from stepwell.dialects.type_sets import INTEGERS, TENSOR
from stepwell.dialects.views import Mixed, Reassociation
from stepwell.dialects.views import mixed as mixed
from stepwell.ir import DYNAMIC, Builder, MemRefType, Operation, TensorType, Type, Value, kinds
from stepwell.ir.types import index
from stepwell.sizes import likely


def empty(b: Builder, shape: Mixed, element: Type) -> Value:
    return b.value("tensor.empty", views.split_mixed(shape)[1], TensorType(views.shape_of(shape), element))


def given_size(value: Value, axis: int) -> int | Value | None:
    """The size of one dimension of a tensor or memref, if its type or the op that set the size tells."""
    while value.shape[axis] == DYNAMIC:
        if maker := value.made_by("tensor.empty", "tensor.generate", "memref.alloc", "memref.alloca"):
            return maker.operands[value.shape[:axis].count(DYNAMIC)]
        if maker := value.made_by("tensor.extract_slice", "memref.subview"):
            sizes = mixed(maker, "sizes")
            return sizes[(views.kept_dims(sizes, value.shape) or [])[axis]]
        if maker := value.made_by("tensor.cast", "memref.cast", "tensor.insert", "tensor.insert_slice"):
            value = maker.operands[0 if maker.name.endswith("cast") else 1]
        elif value.owner is not None and value.owner.has("structured"):
            value = value.owner.operands[value.position - len(value.owner.results)]
        else:
            return None
    return value.shape[axis]


def size(b: Builder, value: Value, axis: int) -> int | Value:
    """The size of one dimension of a tensor or memref. It is an integer exactly when the type says it."""
    if (given := given_size(value, axis)) is not None:
        return given if value.shape[axis] != DYNAMIC else as_value(b, given)
    return b.value("memref.dim" if isinstance(value.type, MemRefType) else "tensor.dim", [value, b.constant(axis)])


def sizes(b: Builder, value: Value) -> list[int | Value]:
    return [size(b, value, axis) for axis in range(value.type.rank)]


def cast(b: Builder, value: Value, type_: Type) -> Value:
    """The tensor or memref under a type that is more or less static."""
    if value.type is type_:
        return value
    return b.value("memref.cast" if isinstance(type_, MemRefType) else "tensor.cast", [value], type_)


def extract_slice(
    b: Builder,
    source: Value,
    offsets: Mixed,
    sizes: Mixed,
    strides: Mixed | None = None,
    shape: Sequence[int] | None = None,
) -> Value:
    """A slice of a tensor or memref. Its `shape` is the sizes, from which dimensions of size 1 may be dropped."""
    groups, attributes = views.slice_arguments(offsets, sizes, strides)
    shape = views.shape_of(sizes) if shape is None else shape
    if isinstance(source.type, MemRefType):
        return b.value("memref.subview", [source, *groups], sliced_type(source.type, attributes, shape), **attributes)
    return b.value("tensor.extract_slice", [source, *groups], source.type.with_shape(shape), **attributes)


def insert_slice(
    b: Builder, source: Value, dest: Value, offsets: Mixed, sizes: Mixed, strides: Mixed | None = None
) -> Value:
    groups, attributes = views.slice_arguments(offsets, sizes, strides)
    return b.value("tensor.insert_slice", [source, dest, *groups], dest.type, **attributes)


def grouping(expanded: Sequence[int], collapsed: Sequence[int]) -> Reassociation | None:
    """The runs of dimensions of one static shape whose products are the other, if there are such."""
    groups: list[list[int]] = []
    axis = 0
    for wanted in collapsed:
        group: list[int] = []
        product = 1
        while axis < len(expanded) and (not group or product != wanted):
            group.append(axis)
            product *= expanded[axis]
            axis += 1
        if not group or product != wanted:
            return None
        groups.append(group)
    if any(extent != 1 for extent in expanded[axis:]):
        return None
    if groups:
        groups[-1].extend(range(axis, len(expanded)))
    return tuple(map(tuple, groups))


def _common_shape(first: Sequence[int], second: Sequence[int]) -> list[int]:
    """The finest shape that both collapse to."""
    ours, theirs = (set(itertools.accumulate(shape, operator.mul, initial=1)) for shape in (first, second))
    return [larger // smaller for smaller, larger in itertools.pairwise(sorted(ours & theirs, key=likely))]


def reshape(b: Builder, value: Value, shape: Sequence[int]) -> Value:
    """The same elements in another static shape: a collapse, an expansion, or one and then the other."""
    shape = tuple(shape)
    if value.shape == shape:
        return value
    type_ = value.type.with_shape(shape)
    if 0 in shape:
        return empty(b, shape, type_.element)
    if (groups := grouping(value.shape, shape)) is not None:
        return b.value("tensor.collapse_shape", [value], type_, reassociation=groups)
    if (groups := grouping(shape, value.shape)) is not None:
        return b.value("tensor.expand_shape", [value], type_, reassociation=groups, static_output_shape=shape)
    assert value.type.size == type_.size, (value.type, shape)
    return reshape(b, reshape(b, value, _common_shape(value.shape, shape)), shape)


def _verify_sized(op: Operation, dynamic: Sequence[Value]) -> None:
    TENSOR.check(op, op.result.type)
    views.check_dynamic_sizes(op, dynamic)


def _check_element_region(op: Operation) -> None:
    type_ = op.result.type
    check_region(op, op.regions[0], [index] * type_.rank, "tensor.yield", [type_.element])


def _verify_slice(op: Operation, whole: Value, part: Value) -> None:
    TENSOR.check(op, whole.type, part.type)
    views.check_slice(op, whole.type, part.type)


def _check_tensors(op: Operation, values: Sequence[Value]) -> None:
    for value in (*values, op.result):
        TENSOR.check(op, value.type)


views.define_shared_ops("tensor", TENSOR, ("cast", "collapsed", "expanded"), lambda _: None)


@verifies("tensor.empty", "dynamicSizes*", "result", traits="pure")
@with_syntax("~($dynamicSizes) attr-dict : type($result)")
def _verify_empty(op: Operation) -> None:
    _verify_sized(op, op.operands)


@verifies("tensor.splat", "input dynamicSizes*", "aggregate", traits="pure")
@with_syntax("$input{?[$dynamicSizes]?} attr-dict : type($aggregate)", result_name="splat")
def _verify_splat(op: Operation) -> None:
    _verify_sized(op, op.operands[1:])
    check_types(op, "its input", op.operands[:1], [op.result.type.element])


@verifies("tensor.generate", "dynamicExtents*", "result", regions="body", traits="pure")
@with_syntax("$dynamicExtents $body attr-dict : type($result)", result_name="generated")
def _verify_generate(op: Operation) -> None:
    _verify_sized(op, op.operands)
    _check_element_region(op)


define_return("tensor.yield", "value", "tensor.generate", "tensor.pad")


@verifies("tensor.from_elements", "elements*", "result", traits="pure")
@with_syntax("$elements attr-dict : type($result)", result_name="from_elements")
def _verify_from_elements(op: Operation) -> None:
    type_ = op.result.type
    _verify_sized(op, ())
    if len(op.operands) != type_.size:
        raise op.error(f"expects {type_.size} elements for {type_}, found {len(op.operands)}")
    check_types(op, "its operands", op.operands, [type_.element] * type_.size)


@verifies("tensor.extract", "tensor indices*", "result", traits="pure", infer=operand_element)
@with_syntax("$tensor[$indices] attr-dict : type($tensor)", result_name="extracted")
def _verify_extract(op: Operation) -> None:
    views.check_access(op, TENSOR, op.operands[0], op.result)


@verifies("tensor.insert", "scalar dest indices*", "result", traits="pure", infer=like_operand(1))
@with_syntax("$scalar into $dest[$indices] attr-dict : type($dest)", result_name="inserted")
def _verify_insert(op: Operation) -> None:
    views.check_access(op, TENSOR, op.operands[1], op.operands[0])
    check_types(op, "its result", op.results, [op.operands[1].type])


@verifies("tensor.extract_slice", "source offsets* sizes* strides*", "result", traits="pure")
@with_attributes(**views.SLICE_ATTRIBUTES)
@with_syntax(f"$source{views.SLICE_SYNTAX} attr-dict : type($source) to type($result)", result_name="extracted_slice")
@with_directives(**views.MIXED_DIRECTIVE)
def _verify_extract_slice(op: Operation) -> None:
    _verify_slice(op, op.operands[0], op.result)


_INSERT_SLICE_SYNTAX = f"$source into $dest{views.SLICE_SYNTAX} attr-dict : type($source) into type($dest)"


@verifies("tensor.insert_slice", "source dest offsets* sizes* strides*", "result", traits="pure", infer=like_operand(1))
@with_attributes(**views.SLICE_ATTRIBUTES)
@with_syntax(_INSERT_SLICE_SYNTAX, result_name="inserted_slice")
@with_directives(**views.MIXED_DIRECTIVE)
@verifies("tensor.parallel_insert_slice", "source dest offsets* sizes* strides*")
@with_attributes(**views.SLICE_ATTRIBUTES)
@with_syntax(_INSERT_SLICE_SYNTAX)
@with_directives(**views.MIXED_DIRECTIVE)
def _verify_insert_slice(op: Operation) -> None:
    _verify_slice(op, op.operands[1], op.operands[0])
    if op.results:
        check_types(op, "its result", op.results, [op.operands[1].type])
    else:
        inside("scf.forall.in_parallel")(op)


@verifies("tensor.pad", "source low* high*", "result", regions="region", traits="pure")
@with_attributes(static_low=kinds.MIXED, static_high=kinds.MIXED, nofold=kinds.FLAG)
@with_syntax(
    "$source {?nofold$nofold?} low&mixed(low, static_low) high&mixed(high, static_high) $region attr-dict"
    " : type($source) to type($result)",
    result_name="padded",
)
@with_directives(**views.MIXED_DIRECTIVE)
def _verify_pad(op: Operation) -> None:
    source = op.operands[0].type
    _check_tensors(op, op.operands[:1])
    views.check_mixed(op, "low", "static_low", source.rank)
    views.check_mixed(op, "high", "static_high", source.rank)
    if any((amount or 0) < 0 for amount in (*op["static_low"], *op["static_high"])):
        raise op.error("expects padding that is not negative")
    rows = zip(source.shape, op["static_low"], op["static_high"], strict=True)
    shape = [DYNAMIC if DYNAMIC in row or None in row else sum(row) for row in rows]
    check_compatible(op, source.with_shape(shape), op.result.type)
    _check_element_region(op)


@verifies("tensor.concat", "inputs*", "result", traits="pure")
@with_attributes(dim=kinds.I64)
@with_syntax("dim($dim) $inputs attr-dict : signature", result_name="concat")
def _verify_concat(op: Operation) -> None:
    axis, result = op["dim"], op.result.type
    _check_tensors(op, op.operands)
    if not op.operands or not 0 <= axis < result.rank:
        raise op.error(f"expects at least one input, and a dimension of {result}")
    shape = [DYNAMIC if i == axis else extent for i, extent in enumerate(result.shape)]
    for value in op.operands:
        check_compatible(op, result.with_shape(shape), value.type)
        shape = [DYNAMIC if i == axis else max(shape[i], extent) for i, extent in enumerate(value.shape)]
    extents = [value.shape[axis] for value in op.operands]
    if DYNAMIC not in extents and not shapes_agree([sum(extents)], [result.shape[axis]]):
        raise op.error(f"expects dimension {axis} of its result to be {sum(extents)}, found {result}")


@verifies("tensor.bitcast", "source", "dest", traits="pure")
@with_syntax("$source attr-dict : type($source) to type($dest)")
def _verify_bitcast(op: Operation) -> None:
    source, result = op.operands[0].type, op.result.type
    _check_tensors(op, op.operands)
    is_real = all(t.element is not index and (t.is_integer or t.is_float) for t in (source, result))
    if not is_real or source.element.width != result.element.width or not shapes_agree(source.shape, result.shape):
        raise op.error(f"expects integers or floats of one width and shape, found {source} and {result}")


@verifies("tensor.reshape", "source shape", "result", traits="pure")
@with_syntax("$source($shape) attr-dict : signature", result_name="reshape")
def _verify_reshape(op: Operation) -> None:
    _check_tensors(op, op.operands)
    INTEGERS.check(op, op.operands[1].type)
    views.check_reshape(op)
