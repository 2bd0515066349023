"""The transform dialect: scripts whose values are handles to the ops of a program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell.dialects.declarations import declaring, define_yield, verifies, with_attributes, with_syntax
from stepwell.dialects.func import FUNCTION_ATTRIBUTES, parse_function, print_function
from stepwell.dialects.vector import PROPERTIES, property_texts
from stepwell.ir import Operation, Type, TypedInt, Value, kinds
from stepwell.ir.definition import AttributeKind, Directive, define
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import i32

ENTRY_POINT = "__transform_main"
PATTERN_SETS = (
    "canonicalization",
    "vector.drop_unit_dims_with_shape_cast",
    "vector.flatten_vector_transfer_ops",
    "vector.lower_masked_transfers",
    "vector.reduction_to_contract",
    "vector.transfer_permutation_patterns",
)
"""What may follow `transform.apply_patterns.`"""


def required_name(type_: Type) -> str | None:
    """The name that the ops behind a `!transform.op<"name">` must have."""
    return type_.text.split('"')[1] if type_.text.startswith('!transform.op<"') else None


# Syntax.


def _numbered(*words: str, first: int = 0) -> AttributeKind:
    return kinds.enumeration(" ".join(words), lambda word: TypedInt(words.index(word) + first, i32))


def _parse_sizes(p: Parser, state: ParseState, static: str, scalable: str) -> None:
    def size() -> tuple[int, bool]:
        is_scalable = p.accept("[")
        value = p.integer()
        if is_scalable:
            p.expect("]")
        return value, is_scalable

    sizes = p.list_of(size)
    state.attributes[static] = tuple(value for value, _ in sizes)
    state.attributes[scalable] = tuple(is_scalable for _, is_scalable in sizes)


def _print_sizes(p: Printer, op: Operation, static: str, scalable: str) -> None:
    flags = op[scalable] or [False] * len(op[static])
    p.write(kinds.show_list([f"[{size}]" if flag else size for size, flag in zip(op[static], flags, strict=True)]))


def _parse_tile_sizes(p: Parser, state: ParseState, *names: str) -> None:
    p.accept("tile_sizes")  # Older scripts leave it out.
    _parse_sizes(p, state, *names)


def _print_tile_sizes(p: Printer, op: Operation, *names: str) -> None:
    p.write("tile_sizes ")
    _print_sizes(p, op, *names)


def _parse_angled(p: Parser, state: ParseState, *names: str) -> None:
    if p.accept("<"):
        PROPERTIES["properties"].parse(p, state, *names)
        p.expect(">")


def _print_angled(p: Printer, op: Operation, *names: str) -> None:
    if texts := property_texts(p, op, names):
        p.write(f"<{', '.join(texts)}>")


_DIRECTIVES = {
    **PROPERTIES,
    "sizes": Directive(_parse_sizes, _print_sizes),
    "tile_sizes": Directive(_parse_tile_sizes, _print_tile_sizes),
    "angled": Directive(_parse_angled, _print_angled),
}


# Constraints.


def _verify_handles(op: Operation, values: Sequence[Value] | None = None) -> None:
    for value in (*op.operands, *op.results) if values is None else values:
        if value.type.text != "!transform.any_op" and required_name(value.type) is None:
            raise op.error(f'expects handles of type !transform.any_op or !transform.op<"...">, found {value.type}')


def included(op: Operation) -> Operation:
    """The sequence that a `transform.include` runs."""
    sequence = op.lookup(op["target"], "transform.named_sequence")
    if sequence is None:
        raise op.error(f"names @{op['target']}, which is not a named sequence of this module")
    return sequence


def _verify_sizes(op: Operation, name: str, least: int) -> None:
    if len(op.operands) != 1:
        raise op.error("expects its sizes to be constants")
    if any(size < least for size in op[name]) or len(op["scalable_sizes"]) not in (0, len(op[name])):
        raise op.error(f"expects sizes of {least} or more, found {list(op[name])}")
    _verify_handles(op)


def _define(name: str, operands: str, results: str, syntax: str, **details: Any) -> None:
    details.setdefault("verify", _verify_handles)
    define(f"transform.{name}", operands, results, syntax=syntax, directives=_DIRECTIVES, **details)


_verifies = declaring(_define, "verify")


def _flags(*names: str) -> dict[str, AttributeKind]:
    return dict.fromkeys(names, kinds.FLAG)


_SIZES = kinds.I64_ARRAY.optional(())
_SCALABLE = kinds.BOOL_ARRAY.optional(())
_VECTORIZE_FLAGS = ("vectorize_nd_extract", "assume_dynamic_dims_match_vec_sizes", "create_named_contraction")
_CHILDREN_FLAGS = (
    "fold_type_extensions_into_contract",
    "vectorize_padding",
    "vectorize_nd_extract",
    "flatten_1d_depthwise_conv",
    "disable_multi_reduction_to_contract_patterns",
    "disable_transfer_permutation_map_lowering_patterns",
)


@verifies("transform.named_sequence", regions="body", traits="isolated", attributes=FUNCTION_ATTRIBUTES)
@with_syntax(parse=parse_function, print=print_function)
def _verify_sequence(op: Operation) -> None:
    type_, blocks = op["function_type"], op.regions[0].blocks
    if len(blocks) != 1 or tuple(argument.type for argument in op.body.arguments) != type_.inputs:
        raise op.error(f"expects one block, with the arguments of {type_}")
    end = op.body.terminator
    if end.name != "transform.yield" or tuple(operand.type for operand in end.operands) != type_.results:
        raise op.error(f"must end by yielding the results of {type_}")
    _verify_handles(op, op.body.arguments)


define_yield("transform.yield", _verify_handles)


@_verifies("include", "operands*", "results*")
@with_attributes(target=kinds.SYMBOL, failure_propagation_mode=_numbered("propagate", "suppress", first=1))
@with_syntax("$target failures($failure_propagation_mode) ($operands) attr-dict : signature")
def _verify_include(op: Operation) -> None:
    type_ = included(op)["function_type"]
    if (len(op.operands), len(op.results)) != (len(type_.inputs), len(type_.results)):
        raise op.error(f"does not have the type of @{op['target']}, which is {type_}")
    _verify_handles(op)


@_verifies("get_parent_op", "target", "parent")
@with_attributes(
    **_flags("isolated_from_above", "allow_empty_results", "deduplicate"),
    op_name=kinds.STRING.optional(),
    nth_parent=kinds.I64.optional(1),
)
@with_syntax(
    "$target &angled(isolated_from_above, allow_empty_results, op_name, deduplicate, nth_parent) attr-dict : signature"
)
def _verify_parent(op: Operation) -> None:
    if op["nth_parent"] < 1:
        raise op.error(f"expects a positive nth_parent, found {op['nth_parent']}")
    _verify_handles(op)


_define("split_handle", "handle", "results*", "$handle attr-dict : signature")
_define(
    "merge_handles",
    "handles*",
    "result",
    "{?deduplicate$deduplicate?} $handles attr-dict : type($result)",
    attributes=_flags("deduplicate"),
)
_define("cast", "input", "output", "$input attr-dict : type($input) to type($output)")
_define(
    "apply_registered_pass",
    "target",
    "result",
    "$pass_name {?with options = $options?} to $target attr-dict : signature",
    attributes={"pass_name": kinds.STRING, "options": kinds.DICT.optional({})},
)
_define("apply_cse", "target", "", "to $target attr-dict : type($target)")
_define("apply_dce", "target", "", "to $target attr-dict : type($target)")


@_verifies("apply_patterns", "target", "", regions="patterns", traits="no_terminator")
@with_attributes(apply_cse=kinds.FLAG)
@with_syntax("to $target $patterns &words(apply_cse) attr-dict : type($target)")
def _verify_patterns(op: Operation) -> None:
    for inner in op.walk()[1:]:
        if inner.name.removeprefix("transform.apply_patterns.") not in PATTERN_SETS:
            raise inner.error("is not a set of patterns")
    _verify_handles(op)


for _name in PATTERN_SETS:
    _define(f"apply_patterns.{_name}", "", "", "attr-dict")

_define(
    "structured.match",
    "target",
    "matched",
    "{?ops{$ops}?} {?interface{$interface}?} {?attributes $op_attrs?} {?filter_result_type = $filter_result_type?}"
    " in $target attr-dict : signature",
    attributes={
        "ops": kinds.tuple_of(kinds.STRING).optional(),
        "interface": _numbered("LinalgOp", "TilingInterface", "LoopLikeInterface").optional(),
        "op_attrs": kinds.DICT.optional(),
        "filter_result_type": kinds.TYPE.optional(),
    },
)
_define("structured.specialize", "target", "transformed", "$target attr-dict : signature")
_define("structured.generalize", "target", "transformed", "$target attr-dict : signature")


@_verifies(
    "structured.tile_using_for",
    "target dynamic_sizes* interchange* packed_tile_sizes? packed_interchange?",
    "tiled_linalg_op loops*",
)
@with_attributes(static_sizes=_SIZES, scalable_sizes=_SCALABLE, static_interchange=_SIZES)
@with_syntax(
    "$target &tile_sizes(static_sizes, scalable_sizes) {?interchange = $static_interchange?} attr-dict : signature"
)
def _verify_tile(op: Operation) -> None:
    _verify_sizes(op, "static_sizes", 0)
    loops, order = sum(size != 0 for size in op["static_sizes"]), op["static_interchange"]
    if len(op.results) != loops + 1:
        raise op.error(f"makes {loops} loops, so it has {loops + 1} results, but {len(op.results)} are written")
    if sorted(order) != list(range(len(order))):
        raise op.error(f"expects its interchange to be a permutation, found {list(order)}")


_define(
    "structured.vectorize",
    "target",
    "",
    f"$target {{?vector_sizes &sizes(static_vector_sizes, scalable_sizes)?}} &words({', '.join(_VECTORIZE_FLAGS)})"
    " attr-dict : type($target)",
    attributes={"static_vector_sizes": _SIZES, "scalable_sizes": _SCALABLE, **_flags(*_VECTORIZE_FLAGS)},
    verify=lambda op: _verify_sizes(op, "static_vector_sizes", 1),
)
_define(
    "structured.vectorize_children_and_apply_patterns",
    "target",
    "transformed",
    f"$target &angled({', '.join(_CHILDREN_FLAGS)}) attr-dict : signature",
    attributes=_flags(*_CHILDREN_FLAGS),
)
