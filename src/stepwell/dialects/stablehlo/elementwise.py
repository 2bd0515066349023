"""The ops that act on each element apart."""

from __future__ import annotations

from collections.abc import Callable

from stepwell.dialects.constraints import shapes_agree
from stepwell.dialects.declarations import with_attributes, with_syntax
from stepwell.dialects.stablehlo import attributes as a
from stepwell.dialects.stablehlo import expect
from stepwell.dialects.stablehlo.constraints import kind_of, real_part, require
from stepwell.dialects.stablehlo.declare import Infer, declare, infers, verifies
from stepwell.dialects.stablehlo.syntax import PLAIN, SAME_TYPE
from stepwell.ir import Operation, TensorType, Type, kinds
from stepwell.ir.definition import AttributeKind
from stepwell.ir.types import ComplexType, QuantizedType, f32, f64, i1

# The elements that each op takes: boolean, signed, unsigned, float, complex, quantized.
_UNARY = {
    "bsu": "not",
    "su": "count_leading_zeros popcnt",
    "sufcq": "negate",
    "sfcq": "sign",
    "fq": "ceil floor round_nearest_afz round_nearest_even",
}
_APPROXIMATE = """cbrt cosine exp2 exponential exponential_minus_one log log2 log_plus_one logistic rsqrt sine sqrt tan
    tanh"""
BINARY = {
    "bsufcq": "add maximum minimum multiply",
    "sufcq": "divide power remainder subtract",
    "bsu": "and or xor",
    "su": "shift_left shift_right_arithmetic shift_right_logical",
    "fcq": "atan2",
}
_COMMUTATIVE = ("add", "and", "maximum", "minimum", "multiply", "or", "xor")
_OTHERS = "abs clamp compare complex convert fma imag is_finite real reduce_precision select"
_COMPARISON_TYPES = {"b": ("UNSIGNED",), "u": ("UNSIGNED",), "s": ("SIGNED",), "f": ("FLOAT", "TOTALORDER")}

ELEMENTWISE = frozenset(
    f"stablehlo.{name}" for name in " ".join([*_UNARY.values(), _APPROXIMATE, *BINARY.values(), _OTHERS]).split()
)
"""Their results have the shape of their operands, but for the scalars that `select` and `clamp` allow."""


def same_as_operands(elements: str) -> Infer:
    def infer(op: Operation) -> list[Type]:
        expect.of_kind(op, op.operands[0], elements)
        return [expect.common_type(op, "C1", op.operands)]

    return infer


def predicate_of(elements: str) -> Infer:
    return _with_element(elements, lambda _: i1)


def _with_element(elements: str, result_element: Callable[[Type], Type]) -> Infer:
    def infer(op: Operation) -> list[Type]:
        expect.of_kind(op, op.operands[0], elements)
        type_ = op.operands[0].type
        return [type_.with_element(result_element(type_.element))]

    return infer


def _clamp(op: Operation) -> list[Type]:
    low, operand, high = op.operands
    for label, bound in (("C1", low), ("C2", high)):
        fits = not bound.shape or shapes_agree(bound.shape, operand.shape)
        require(op, label, fits, f"a bound that is a scalar or has the shape of {operand.type}", bound.type)
    expect.same_elements(op, "C3", op.operands)
    return [operand.type]


def _dequantize(op: Operation) -> list[Type]:
    expect.of_kind(op, op.operands[0], "q")
    type_ = op.operands[0].type
    _verify_parameters(op, type_)
    return [type_.with_element(_expressed(type_))]


def _expressed(type_: Type) -> Type:
    return type_.element.expressed if isinstance(type_.element, QuantizedType) else type_.element


def _verify_parameters(op: Operation, type_: Type) -> None:
    element = type_.element
    if isinstance(element, QuantizedType) and element.axis is not None:
        fits = 0 <= element.axis < type_.rank and shapes_agree([type_.shape[element.axis]], [len(element.scales)])
        require(op, "", fits, "one scale for each position along the quantized axis", type_)


def _declare_plain(name: str, operands: str, infer: Infer, result: str = "C1", **attributes: AttributeKind) -> None:
    traits = "pure commutative" if name in _COMMUTATIVE else "pure"
    declare(name, operands, infer=infer, result=result, traits=traits, attributes=attributes, syntax=SAME_TYPE)


for _operands, _table in (("operand", _UNARY), ("lhs rhs", BINARY)):
    for _elements, _names in _table.items():
        for _name in _names.split():
            _declare_plain(_name, _operands, same_as_operands(_elements))
for _name in _APPROXIMATE.split():
    _declare_plain(_name, "operand", same_as_operands("fcq"), result_accuracy=a.ACCURACY)
_declare_plain("fma", "a b c", same_as_operands("f"))
_declare_plain("abs", "operand", _with_element("sfcq", real_part), "C1, C2")
_declare_plain("real", "operand", _with_element("fc", real_part), "C1, C2")
_declare_plain("imag", "operand", _with_element("fc", real_part), "C1, C2")
_declare_plain("clamp", "min operand max", _clamp, "C4")
_declare_plain("uniform_dequantize", "operand", _dequantize, "C1, C2")


@verifies("convert", "operand")
@with_syntax(SAME_TYPE)
def _verify_convert(op: Operation) -> None:
    expect.common_shape(op, "C1", [op.operands[0], op.result], "an operand and a result")


@verifies("uniform_quantize", "operand")
@with_syntax(SAME_TYPE)
def _verify_quantize(op: Operation) -> None:
    expect.of_kind(op, op.operands[0], "fq")
    expect.of_kind(op, op.result, "q", "a result")
    _verify_convert(op)
    source, target = _expressed(op.operands[0].type), _expressed(op.result.type)
    require(op, "C2", source is target, f"a result that expresses {source}", op.result.type)
    _verify_parameters(op, op.result.type)


@verifies("bitcast_convert", "operand")
@with_syntax(PLAIN)
def _verify_bitcast(op: Operation) -> None:
    source, target = op.operands[0].type, op.result.type
    require(op, "C2", source.is_complex == target.is_complex, "complex numbers on both sides or on neither")
    narrow, wide = sorted((source, target), key=lambda type_: type_.element.width)
    parts, rest = divmod(wide.element.width, narrow.element.width)
    fits = not rest and shapes_agree(narrow.shape, wide.shape if parts == 1 else (*wide.shape, parts))
    require(op, "C1", fits, "the same bits on both sides, a wider element being a last axis", f"{source} and {target}")


declare("is_finite", "x", "y", infer=predicate_of("fq"), result="C1", syntax=PLAIN)


@infers("complex", "lhs rhs", result="C2, C3")
@with_syntax("$operands attr-dict : &complex_type()")
def _complex(op: Operation) -> list[Type]:
    type_ = expect.common_type(op, "C1", op.operands)
    require(op, "I1", type_.element in (f32, f64), "parts of f32 or f64", type_)
    return [type_.with_element(ComplexType(type_.element))]


@infers("compare", "lhs rhs", result="C2")
@with_attributes(**a.comparison("stablehlo"))
@with_syntax("$comparison_direction, $lhs, $rhs{?, $compare_type?} attr-dict : signature")
def _compare(op: Operation) -> list[Type]:
    expect.same_elements(op, "C1", op.operands)
    allowed = _COMPARISON_TYPES.get(kind_of(op.operands[0].type))
    if allowed and op["compare_type"] not in (None, "NOTYPE", *allowed):
        require(op, "C3", False, f"the type {' or '.join(allowed)} for {op.operands[0].type}", op["compare_type"])
    return [TensorType(expect.common_shape(op, "C2", op.operands), i1)]


@infers("select", "pred on_true on_false", result="C2")
@with_syntax("$operands attr-dict : &select_type()")
def _select(op: Operation) -> list[Type]:
    predicate, *choices = op.operands
    expect.of_kind(op, predicate, "b", "a predicate")
    type_ = expect.common_type(op, "C2", choices, "choices")
    if predicate.shape in ((), type_.shape):
        return [type_]
    return [type_.with_shape(expect.common_shape(op, "C1", op.operands))]


@infers("reduce_precision", "operand", "output", result="C1")
@with_attributes(exponent_bits=kinds.I32, mantissa_bits=kinds.I32)
@with_syntax("$operand, format = &format(exponent_bits, mantissa_bits) attr-dict : &same_type()")
def _reduce_precision(op: Operation) -> list[Type]:
    require(op, "C2", op["exponent_bits"] >= 1, "1 or more exponent bits", op["exponent_bits"])
    require(op, "C3", op["mantissa_bits"] >= 0, "0 or more mantissa bits", op["mantissa_bits"])
    return list(same_as_operands("fq")(op))
