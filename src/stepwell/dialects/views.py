"""What tensor and memref ops share: lists of static and dynamic indices, slices, and regrouped dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from stepwell.dialects.constraints import check_compatible, check_indices, check_same_element, check_types, sizes_agree
from stepwell.dialects.declarations import verifies, with_attributes, with_directives, with_syntax
from stepwell.dialects.type_sets import TypeSet
from stepwell.ir import DYNAMIC, Operation, Type, Value, kinds, splat_of
from stepwell.ir.definition import Directive
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import index
from stepwell.sizes import exact

Mixed = Sequence[int | Value]
"""Offsets, sizes or strides: an integer for each static one, and a value for each dynamic one."""
Reassociation = tuple[tuple[int, ...], ...]

SLICE_LISTS = ("offsets", "sizes", "strides")
SLICE_ATTRIBUTES = {f"static_{name}": kinds.MIXED for name in SLICE_LISTS}
SLICE_SYNTAX = " ".join(f"&mixed({name}, static_{name})" for name in SLICE_LISTS)


def merge_mixed(static: Sequence[int | None], dynamic: Sequence[Value]) -> list[int | Value]:
    values = iter(dynamic)
    return [next(values) if item is None else item for item in static]


def split_mixed(items: Mixed) -> tuple[tuple[int | None, ...], list[Value]]:
    """The attribute and the operands that spell the list."""
    static = tuple(None if isinstance(item, Value) else exact(item) for item in items)
    return static, [item for item in items if isinstance(item, Value)]


def mixed(op: Operation, name: str) -> list[int | Value]:
    """The list that the operands `name` and the attribute `static_<name>` spell together."""
    return merge_mixed(op[f"static_{name}"], op.group(name))


def folded(item: int | Value) -> int | Value:
    """The integer that a scalar constant holds. Anything else stays as it is."""
    if isinstance(item, Value) and item.type.element is item.type and isinstance(number := splat_of(item), int):
        return int(number)
    return item


def result_sizes(op: Operation, dynamic: Sequence[Value]) -> list[int | Value]:
    """The sizes of an op's result, given the operands that stand for the dynamic ones."""
    return merge_mixed([None if size == DYNAMIC else size for size in op.result.shape], dynamic)


def shape_of(sizes: Sequence[int | Value | None]) -> tuple[int, ...]:
    return tuple(DYNAMIC if size is None or isinstance(size, Value) else size for size in sizes)


def slice_arguments(offsets: Mixed, sizes: Mixed, strides: Mixed | None) -> tuple[list[list[Value]], dict[str, Any]]:
    """The operand groups and attributes of a slice. Strides default to 1."""
    pairs = [split_mixed(items) for items in (offsets, sizes, [1] * len(sizes) if strides is None else strides)]
    return [values for _, values in pairs], dict(zip(SLICE_ATTRIBUTES, (static for static, _ in pairs), strict=True))


def kept_dims(sizes: Sequence[int | Value | None], shape: Sequence[int]) -> list[int] | None:
    """The dimensions of a slice that remain in `shape`, if dropping some of size 1 gives that shape."""
    kept: list[int] = []
    for axis, size in enumerate(shape_of(sizes)):
        if len(kept) < len(shape) and size == shape[len(kept)]:
            kept.append(axis)
        elif size != 1:
            return None
    return kept if len(kept) == len(shape) else None


def parse_mixed(p: Parser, state: ParseState, dynamic: str, static: str, brackets: str = "[]") -> None:
    items: list[int | Value] = p.list_of(lambda: p.operand() if p.peek("%") else p.integer(), brackets)
    state.attributes[static], state.operands[dynamic] = split_mixed(items)


def mixed_text(p: Printer, items: Mixed) -> str:
    return ", ".join(p.value(item) if isinstance(item, Value) else str(item) for item in items)


def _print_mixed(p: Printer, op: Operation, dynamic: str, static: str) -> None:
    p.write(f"[{mixed_text(p, merge_mixed(op[static], op.group(dynamic)))}]")


MIXED_DIRECTIVE = {"mixed": Directive(parse_mixed, _print_mixed)}


def check_mixed(op: Operation, dynamic: str, static: str, count: int) -> None:
    if len(op[static]) != count:
        raise op.error(f"expects {count} items in '{dynamic}', found {len(op[static])}")
    if any(isinstance(item, int) and abs(item) >= 1 << 63 for item in op[static]):
        raise op.error(f"has an item in '{dynamic}' that does not fit in an index")
    check_indices(op, f"the dynamic '{dynamic}'", op.group(dynamic), op[static].count(None))


def may_fit(extent: int, offset: int | None, size: int | None, stride: int | None) -> bool:
    """Whether a slice can lie inside a dimension, for some values of what is dynamic."""
    if (offset or 0) < 0 or (size or 0) < 0:
        return False
    if extent == DYNAMIC or not size:
        return True
    first, span = offset or 0, (size - 1) * (stride or 0)
    return all(x < extent for x in (first, first + span, abs(span))) and (offset is None or first + span >= 0)


def check_slice(op: Operation, whole: Type, part: Type) -> None:
    """Check that `part` is the op's slice of `whole`."""
    check_same_element(op, whole, part)
    for name in SLICE_LISTS:
        check_mixed(op, name, f"static_{name}", whole.rank)
    rows = zip(whole.shape, *(op[name] for name in SLICE_ATTRIBUTES), strict=True)
    for axis, (extent, offset, size, stride) in enumerate(rows):
        if not may_fit(extent, offset, size, stride):
            raise op.error(f"reaches outside dimension {axis} of {whole}")
    if kept_dims(op["static_sizes"], part.shape) is None:
        raise op.error(f"expects a slice of type {part.with_shape(shape_of(op['static_sizes']))}, found {part}")


def check_access(op: Operation, kind: TypeSet, container: Value, element: Value) -> None:
    """Check a read or write of one element."""
    kind.check(op, container.type)
    check_indices(op, "its indices", op.group("indices"), container.type.rank)
    check_types(op, "the element", [element], [container.type.element])


def check_dynamic_sizes(op: Operation, sizes: Sequence[Value]) -> None:
    check_indices(op, "the dynamic sizes", sizes, op.result.shape.count(DYNAMIC))


def check_reshape(op: Operation) -> None:
    """Check the sizes of a `reshape`, whose second operand lists those of its result."""
    source, shape, result = (value.type for value in (*op.operands, op.result))
    check_same_element(op, source, result)
    if shape.shape != (result.rank,):
        raise op.error(f"expects a shape of {result.rank} sizes, found {shape}")
    if source.is_static and result.is_static and not sizes_agree(source.size, result.size):
        raise op.error(f"expects one number of elements, found {source} and {result}")


def collapsed_shape(shape: Sequence[int], groups: Reassociation) -> tuple[int, ...]:
    parts = ([shape[axis] for axis in group] for group in groups)
    return tuple(DYNAMIC if DYNAMIC in sizes else math.prod(sizes) for sizes in parts)


def _check_regrouping(op: Operation, kind: TypeSet, expanded: Type, collapsed: Type) -> None:
    kind.check(op, expanded, collapsed)
    check_same_element(op, expanded, collapsed)
    groups = op["reassociation"]
    if not groups:
        if collapsed.rank or any(size != 1 for size in expanded.shape):
            raise op.error(f"needs groups of dimensions to relate {expanded} and {collapsed}")
    elif not all(groups) or [axis for group in groups for axis in group] != list(range(expanded.rank)):
        raise op.error(f"expects its groups to list the {expanded.rank} dimensions of {expanded} in order")
    elif collapsed.shape != (shape := collapsed_shape(expanded.shape, groups)):
        raise op.error(f"expects the groups of {expanded} to give {collapsed.with_shape(shape)}, found {collapsed}")


def _check_output_shape(op: Operation) -> None:
    check_mixed(op, "output_shape", "static_output_shape", op.result.type.rank)
    for size, static in zip(op.result.shape, op["static_output_shape"], strict=True):
        if (static or 0) < 0 or size not in (DYNAMIC, static):
            raise op.error(f"has an 'output_shape' that is not that of {op.result.type}")


_REASSOCIATION = kinds.tuple_of(kinds.I64_LIST)._replace(description="a list of lists of integers")
_RESHAPE_TYPES = "attr-dict : type($src) into type($result)"


def define_shared_ops(
    dialect: str, kind: TypeSet, names: Sequence[str], check_layout: Callable[[Operation], None]
) -> None:
    """Declare cast, collapse_shape and expand_shape, whose results have the `names`, and dim and rank."""

    @verifies(f"{dialect}.cast", "source", "dest", traits="pure")
    @with_syntax("$source attr-dict : type($source) to type($dest)", result_name=names[0])
    def verify_cast(op: Operation) -> None:
        kind.check(op, op.operands[0].type, op.result.type)
        check_compatible(op, op.operands[0].type, op.result.type)
        check_layout(op)

    @verifies(f"{dialect}.collapse_shape", "src", "result", traits="pure")
    @with_attributes(reassociation=_REASSOCIATION)
    @with_syntax(f"$src $reassociation {_RESHAPE_TYPES}", result_name=names[1])
    def verify_collapse(op: Operation) -> None:
        _check_regrouping(op, kind, op.operands[0].type, op.result.type)
        check_layout(op)

    @verifies(f"{dialect}.expand_shape", "src output_shape*", "result", traits="pure")
    @with_attributes(reassociation=_REASSOCIATION, static_output_shape=kinds.MIXED)
    @with_syntax(
        f"$src $reassociation output_shape &mixed(output_shape, static_output_shape) {_RESHAPE_TYPES}",
        result_name=names[2],
    )
    @with_directives(**MIXED_DIRECTIVE)
    def verify_expand(op: Operation) -> None:
        _check_regrouping(op, kind, op.result.type, op.operands[0].type)
        _check_output_shape(op)
        check_layout(op)

    @verifies(f"{dialect}.dim", "source index", "result", traits="pure", infer=lambda _: [index])
    @with_syntax("attr-dict $source, $index : type($source)", result_name="dim")
    def verify_dim(op: Operation) -> None:
        source, axis = op.operands
        kind.check(op, source.type)
        check_indices(op, "the dimension and the result", [axis, op.result], 2)
        number = splat_of(axis)
        if not 0 <= (number if isinstance(number, int) else 0) < source.type.rank:
            raise op.error(f"asks for a dimension that {source.type} does not have")

    @verifies(f"{dialect}.rank", dialect, "result", traits="pure", infer=lambda _: [index])
    @with_syntax(f"${dialect} attr-dict : type(${dialect})", result_name="rank")
    def verify_rank(op: Operation) -> None:
        kind.check(op, op.operands[0].type)
        check_indices(op, "its result", op.results, 1)
