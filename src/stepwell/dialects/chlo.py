"""CHLO: special functions, and binary ops that broadcast as NumPy does. All decompose into StableHLO."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stepwell.dialects.constraints import shapes_agree, sizes_agree, types_of
from stepwell.dialects.declarations import with_attributes, with_directives, with_syntax
from stepwell.dialects.stablehlo import attributes as a
from stepwell.dialects.stablehlo import expect
from stepwell.dialects.stablehlo.constraints import Shape, all_compatible, require, resized
from stepwell.dialects.stablehlo.contractions import dot_shape, free_dimensions
from stepwell.dialects.stablehlo.declare import Infer, declare, infers, verifies
from stepwell.dialects.stablehlo.elementwise import BINARY, predicate_of, same_as_operands
from stepwell.dialects.stablehlo.syntax import PLAIN
from stepwell.ir import DYNAMIC, Dense, DialectAttribute, Operation, TensorType, Type, TypedFloat, Value, kinds
from stepwell.ir.definition import AttributeKind, Directive
from stepwell.ir.literals import number_from_text, number_text
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.types import FLOATS, ComplexType, i1, i32

_UNARY = {
    "fc": "_asin_acos_kernel acos acosh asin asinh atan atanh conj cosh sinh square tan",
    "f": "bessel_i1e digamma erf erf_inv erfc lgamma",
}
_BINARY = {"next_after": ("x y", "f"), "polygamma": ("n x", "f"), "zeta": ("x q", "f"), "mulhi": ("lhs rhs", "su")}
_BROADCASTING = BINARY | {"f": "next_after polygamma zeta complex"}
_UNARY_SYNTAX = "$operands attr-dict : type($operands) -> type($result)"
_COMPLEX_NUMBER = re.compile(r"#complex\.number<:\s*(f32|f64)\s+(\S+)\s*,\s*(\S+)>")
_BROADCAST_DIMENSIONS = {"broadcast_dimensions": a.AXES.optional()}


@dataclass(frozen=True)
class RaggedDotDimensions(a.DotDimensions):
    lhs_ragged_dimensions: a.Axes = ()
    rhs_group_dimensions: a.Axes = ()


def broadcast_axes(op: Operation, operand: Value) -> tuple[int, ...]:
    """Where the axes of an operand of a `chlo.broadcast_*` op go in the result."""
    rank, given = max(each.type.rank for each in op.operands), op.attributes.get("broadcast_dimensions")
    if given is not None and 0 < operand.type.rank < rank:
        return tuple(given)
    return tuple(range(rank - operand.type.rank, rank))


def _broadcast_shape(op: Operation) -> Shape:
    shape = [1] * max(operand.type.rank for operand in op.operands)
    for operand in op.operands:
        axes = broadcast_axes(op, operand)
        expect.length(op, "", "broadcast_dimensions", axes, operand.type.rank)
        expect.in_range(op, "", "broadcast_dimensions", axes, len(shape))
        expect.unique(op, "", "broadcast_dimensions", axes)
        for axis, size in zip(axes, operand.shape, strict=True):
            if size != 1:
                fits = shape[axis] == 1 or sizes_agree(shape[axis], size)
                require(op, "", fits, f"the size 1 or {shape[axis]} along axis {axis}", operand.type)
                shape[axis] = size if shape[axis] == 1 else max(shape[axis], size)
    return tuple(shape)


def _broadcasting(elements: str) -> Infer:
    def infer(op: Operation) -> Sequence[Type]:
        expect.of_kind(op, op.operands[-1], elements)
        expect.same_elements(op, "", op.operands[-2:])
        element = op.operands[-1].type.element
        results = {"chlo.broadcast_compare": i1, "chlo.broadcast_complex": ComplexType(element)}
        return [TensorType(_broadcast_shape(op), results.get(op.name, element))]

    return infer


def _decode_number(value: Any) -> Any:
    """A complex number becomes the pair of its parts."""
    if not isinstance(value, DialectAttribute):
        return kinds.instance_of(int, float, Dense)(value)
    found = _COMPLEX_NUMBER.fullmatch(str(value))
    if found is None:
        raise ValueError(value)
    part = FLOATS[found[1]]
    return tuple(TypedFloat(float(number_from_text(text, part)), part) for text in found.groups()[1:])


def _encode_number(value: Any) -> Any:
    if not isinstance(value, tuple):
        return value
    return DialectAttribute("complex.number", f":{value[0].type} {', '.join(number_text(x, x.type) for x in value)}")


def _count_results(p: Parser, state: ParseState, name: str) -> None:
    carries = len(state.operands["inits"])
    state.attributes[name] = len(state.types["results"]) - carries, carries


for _elements, _names in _UNARY.items():
    for _name in _names.split():
        declare(f"chlo.{_name}", "operand", infer=same_as_operands(_elements), syntax=_UNARY_SYNTAX)
for _name in ("is_inf", "is_neg_inf", "is_pos_inf"):
    declare(f"chlo.{_name}", "operand", infer=predicate_of("f"), syntax=_UNARY_SYNTAX)
for _name, (_operands, _elements) in _BINARY.items():
    declare(f"chlo.{_name}", _operands, infer=same_as_operands(_elements), syntax=_UNARY_SYNTAX)
for _elements, _names in _BROADCASTING.items():
    for _name in _names.split():
        declare(
            f"chlo.broadcast_{_name}",
            "lhs rhs",
            attributes=_BROADCAST_DIMENSIONS,
            infer=_broadcasting(_elements),
            syntax=PLAIN,
        )
declare(
    "chlo.broadcast_compare",
    "lhs rhs",
    attributes=_BROADCAST_DIMENSIONS | a.comparison("chlo"),
    infer=_broadcasting("bsufcq"),
    syntax=PLAIN,
)


@verifies("chlo.broadcast_select", "pred on_true on_false", infer=_broadcasting("bsufcq"))
@with_syntax(PLAIN)
def _verify_broadcast_select(op: Operation) -> None:
    expect.of_kind(op, op.operands[0], "b", "a predicate")


@verifies("chlo.constant_like", "operand")
@with_attributes(value=AttributeKind("a number", _decode_number, _encode_number))
def _verify_constant_like(op: Operation) -> None:
    operand, result = op.operands[0].type, op.result.type
    require(op, "", shapes_agree(operand.shape, result.shape), "one shape")
    value = op["value"]
    require(op, "", not isinstance(value, Dense) or value.is_splat, "one number as its value")
    require(op, "", result.is_complex or not isinstance(value, tuple), "a complex result for a complex value", result)


@infers("chlo.top_k", "operand", "values indices")
@with_attributes(k=kinds.I64)
@with_syntax(
    "~($operand, k = $k) attr-dict : type($operand) -> (type($values), type($indices))",
    result_name=lambda op: op.definition.results.names,
)
def _top_k(op: Operation) -> list[Type]:
    type_, k = op.operands[0].type, op["k"]
    require(op, "", type_.rank, "an operand of rank 1 or more", type_)
    require(op, "", k >= 0 and (type_.shape[-1] == DYNAMIC or k <= type_.shape[-1]), f"k to fit in {type_}", k)
    values = resized(type_, type_.rank - 1, k)
    return [values, values.with_element(i32)]


@infers("chlo.ragged_dot", "lhs rhs group_sizes", any_element=True)
@with_attributes(
    ragged_dot_dimension_numbers=a.structure("chlo.ragged_dot", RaggedDotDimensions),
    precision_config=a.precisions("chlo"),
)
def _ragged_dot(op: Operation) -> list[Type]:
    lhs, rhs, sizes = op.operands
    d: RaggedDotDimensions = op["ragged_dot_dimension_numbers"]
    expect.length(op, "", "lhs_ragged_dimensions", d.lhs_ragged_dimensions, 1)
    expect.in_range(op, "", "lhs_ragged_dimensions", d.lhs_ragged_dimensions, lhs.type.rank)
    expect.in_range(op, "", "rhs_group_dimensions", d.rhs_group_dimensions, rhs.type.rank)
    require(op, "", sizes.type.is_integer and sizes.type.rank, "integer group sizes", sizes.type)
    shape = dot_shape(op, d)
    free = free_dimensions(rhs.type.rank, d.rhs_batching_dimensions, d.rhs_contracting_dimensions)
    shape[len(shape) - len(free) :] = [rhs.shape[axis] for axis in free if axis not in d.rhs_group_dimensions]
    groups = sizes.shape[-1:] if d.lhs_ragged_dimensions[0] in d.lhs_contracting_dimensions else ()
    return [lhs.type.with_shape((*groups, *shape))]


@verifies("chlo.scan", "inputs* inits*", "results*", regions="body", segmented=True)
@with_attributes(
    dimension=kinds.I64,
    scan_dim_size=kinds.I64.optional(),
    is_reverse=kinds.BOOL.optional(False),
    resultSegmentSizes=kinds.I32_ARRAY.optional(),
    is_associative=kinds.BOOL.optional(),
)
@with_syntax(
    "~($inputs) inits ($inits) dimension=$dimension attr-dict-with-keyword $body : signature"
    "&count_results(resultSegmentSizes)",
    argument_names=lambda op, _: ["input"] * len(op.group("inputs")) + ["carry"] * len(op.group("inits")),
)
@with_directives(count_results=Directive(_count_results, lambda *_: None))
def _verify_scan(op: Operation) -> None:
    inputs, inits, axis = op.group("inputs"), op.group("inits"), op["dimension"]
    count = len(op.results) - len(inits)
    require(op, "", count >= 0 and (inputs or count), "inputs or outputs to scan along, and a result for each carry")
    scanned = types_of([*inputs, *op.results[:count]])
    has_axis = all(0 <= axis < type_.rank for type_ in scanned)
    require(op, "", has_axis, "a dimension that all inputs and outputs have", axis)
    lengths = tuple(type_.shape[axis] for type_ in scanned)
    require(op, "", len(set(lengths) - {DYNAMIC}) <= 1, "one length along the dimension", lengths)
    steps = [type_.with_shape((*type_.shape[:axis], *type_.shape[axis + 1 :])) for type_ in scanned]
    carries = types_of(inits)
    expect.block_type(op, "", "a body", op.body, steps[: len(inputs)] + carries, steps[len(inputs) :] + carries)
    require(op, "", all_compatible(types_of(op.results[count:]), carries), "final carries like the initial ones")
