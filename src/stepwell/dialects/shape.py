"""The shape dialect, in which TensorFlow's exports compute and check the shapes of tensors with `?` sizes.

A shape is a `!shape.shape` or a 1-D tensor of indices, and a size is a `!shape.size` or an index. A `cstr_` op stops
the call unless its constraint holds, and gives a witness, which orders the `assuming` regions after it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell.dialects.constraints import check_types, inside, only_block, types_of
from stepwell.dialects.declarations import define_yield
from stepwell.dialects.type_sets import SHAPED, TypeSet
from stepwell.ir import Dense, Operation, TensorType, Type, kinds
from stepwell.ir.definition import Directive, define
from stepwell.ir.parser import Parser, ParseState
from stepwell.ir.printer import Printer
from stepwell.ir.types import OpaqueType, i1, index

SHAPE, SIZE, WITNESS = (OpaqueType(f"!shape.{name}") for name in ("shape", "size", "witness"))


def _is_list(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.rank == 1 and type_.is_integer and not type_.is_unsigned


_SHAPES = TypeSet("a shape", lambda type_: type_ is SHAPE or (_is_list(type_) and type_.element is index))
_SIZES = TypeSet("a size or an index", lambda type_: type_ in (SIZE, index))
_EITHER = TypeSet("a shape or a size", lambda type_: _SHAPES.holds(type_) or _SIZES.holds(type_))
_LISTS = TypeSet("a 1-D tensor of integers", _is_list)
_WITNESSES = TypeSet("a witness", lambda type_: type_ is WITNESS)
_BITS = TypeSet("an i1", lambda type_: type_ is i1)

_TYPED = "$operands attr-dict : type($operands)"
_ARROW = f"{_TYPED} -> type($result)"
_ERROR = {"error": kinds.STRING.optional()}
_EXTENTS = kinds.integer_list(lambda values: Dense(TensorType([len(values)], index), values))


def _define(name: str, operands: str, takes: Sequence[TypeSet], gives: TypeSet | Type, **details: Any) -> None:
    """`takes` has what each operand may be, and its last serves for any more. One type for `gives` is not written."""

    def verify(op: Operation) -> None:
        if not op.operands and takes and name != "from_extents":
            raise op.error("expects at least one operand")
        for position, operand in enumerate(op.operands):
            takes[min(position, len(takes) - 1)].check(op, operand.type)
        if isinstance(gives, Type):
            check_types(op, "its result", op.results, [gives])
        else:
            gives.check(op, *types_of(op.results))
        if gives is _EITHER and len({_SIZES.holds(value.type) for value in (*op.operands, op.result)}) > 1:
            raise op.error("expects its operands and result to be all shapes or all sizes")

    defaults = {"results": "result", "traits": "" if "cstr_" in name else "pure", "syntax": _ARROW}
    if isinstance(gives, Type):
        defaults["syntax"], details["infer"] = _TYPED, lambda _: [gives]
    define(name if "." in name else f"shape.{name}", operands, verify=verify, **defaults | details)


for _name in ("add", "mul", "div"):
    _define(_name, "lhs rhs", [_SIZES], _SIZES)
for _name in ("max", "min"):
    _define(_name, "lhs rhs", [_EITHER], _EITHER)
for _name in ("rank", "num_elements"):
    _define(_name, "shape", [_SHAPES], _SIZES)
for _name in ("shape_eq", "is_broadcastable"):
    _define(_name, "shapes*", [_SHAPES], i1)
for _name in ("cstr_eq", "cstr_broadcastable"):
    _define(_name, "shapes*", [_SHAPES], WITNESS)
_define("any", "inputs*", [_SHAPES], _SHAPES)
_define("assuming_all", "inputs*", [_WITNESSES], WITNESS, syntax="$inputs attr-dict")
_define("broadcast", "shapes*", [_SHAPES], _SHAPES, attributes=_ERROR)
_define("concat", "lhs rhs", [_SHAPES], _SHAPES)
_define("const_shape", "", [], _SHAPES, attributes={"shape": _EXTENTS}, syntax="attr-dict $shape : type($result)")
_define("const_size", "", [], SIZE, attributes={"value": kinds.integer(index)}, syntax="$value attr-dict")
_define("const_witness", "", [], WITNESS, attributes={"passing": kinds.BOOL}, syntax="$passing attr-dict")
_define("cstr_require", "pred", [_BITS], WITNESS, attributes={"msg": kinds.STRING}, syntax="$pred, $msg attr-dict")
_define("dim", "value index", [SHAPED, _SIZES], _SIZES)
_define("from_extent_tensor", "input", [_SHAPES], SHAPE)
_define("from_extents", "extents*", [_SIZES], SHAPE)
_define("get_extent", "shape dim", [_SHAPES, _SIZES], _SIZES)
_define("index_to_size", "arg", [_SIZES], SIZE, syntax="$arg attr-dict")
_define(
    "meet",
    "arg0 arg1",
    [_EITHER],
    _EITHER,
    attributes=_ERROR,
    syntax="$arg0, $arg1{?, error = $error?} attr-dict : type($operands) -> type($result)",
)
_define("shape_of", "arg", [SHAPED], _SHAPES)
_define("size_to_index", "arg", [_SIZES], index)
_define("split_at", "operand index", [_SHAPES, _SIZES], _SHAPES, results="head tail", syntax=None)
_define("to_extent_tensor", "input", [_SHAPES], _SHAPES)
_define("value_as_shape", "arg", [_LISTS], _SHAPES)


# TensorFlow's reshape, whose shape may hold a -1. MHLO had these two ops, and StableHLO's first versions.


def _parse_reshape_types(p: Parser, state: ParseState) -> None:
    """A signature, or the older spelling without brackets, which leaves a witness out."""
    if p.peek("("):
        p.signature(state)
    else:
        p.check_types(state.all_operands(), p.types())
        state.types["results"] = [p.type() if p.accept("->") else WITNESS]


_RESHAPE: dict[str, Any] = {
    "syntax": "$operands attr-dict : &types()",
    "directives": {"types": Directive(_parse_reshape_types, lambda p, op: p.write(p.signature(op)))},
}
_define("stablehlo.compute_reshape_shape", "num_elements dynamic_shape", [_SIZES, _LISTS], _LISTS, **_RESHAPE)
_define("stablehlo.cstr_reshapable", "num_elements dynamic_shape", [_SIZES, _LISTS], WITNESS, **_RESHAPE)


# The ops with a region.


def _verify_assuming(op: Operation) -> None:
    _WITNESSES.check(op, op.operands[0].type)
    block = only_block(op, op.regions[0], "shape.assuming_yield")
    check_types(op, "its region's arguments", block.arguments, [])
    check_types(op, "what it yields", block.terminator.operands, types_of(op.results))


def _verify_reduce(op: Operation) -> None:
    shape, *inits = op.operands
    _SHAPES.check(op, shape.type)
    block, types = only_block(op, op.regions[0], "shape.yield"), types_of(inits)
    check_types(op, "its region's arguments", block.arguments, [index, SIZE if shape.type is SHAPE else index, *types])
    check_types(op, "what it yields", block.terminator.operands, types)
    check_types(op, "its results", op.results, types)


def _print_results(p: Printer, op: Operation) -> None:
    p.write(f" -> ({p.types(op.results)})" if op.results else "")


define(
    "shape.assuming",
    "witness",
    "results*",
    regions="doRegion",
    syntax="$witness&results() $doRegion attr-dict",
    directives={"results": Directive(Parser.arrow, _print_results)},
    implicit_terminator="shape.assuming_yield",
    verify=_verify_assuming,
)
define(
    "shape.reduce",
    "shape initVals*",
    "result*",
    regions="region",
    traits="pure",
    syntax="~($shape{?, $initVals?}) : type($shape)&results() $region attr-dict",
    directives={"results": Directive(Parser.arrow, Printer.arrow)},
    verify=_verify_reduce,
)
define_yield("shape.assuming_yield", inside("shape.assuming"))
define_yield("shape.yield", inside("shape.reduce"))
