"""What each elementwise op does to one element, in `arith`, `math` and `complex`.

The new values are signless, so every function here is also told the element type that StableHLO gave them.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from stepwell.builders.formulas import Scalar, select
from stepwell.ir import Builder, Operation, Type, Value
from stepwell.ir.types import ComplexType, IntegerType, f32, f64, i64, index
from stepwell.passes.math.special import SPECIAL, reduce_precision

_KINDS = ("bool", "signed", "unsigned", "float", "complex")
Emit = Callable[..., Value]


def signless(type_: Type) -> Type:
    element = type_.element
    if isinstance(element, IntegerType) and element.prefix != "i":
        return type_.with_element(IntegerType(element.width))
    return type_


def kind_of(element: Type) -> str:
    if element.is_integer:
        return "bool" if element.width == 1 else "unsigned" if element.is_unsigned else "signed"
    return "complex" if element.is_complex else "float"


def is_narrow_float(element: Type) -> bool:
    return element.is_float and element.width < 32


def _select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.value("arith.select", [condition, x, y])


def _formula(function: Callable[..., Scalar]) -> Emit:
    return lambda b, *operands: function(*(Scalar.of(b, x) for x in operands)).value


def _parts(b: Builder, z: Value) -> tuple[Value, Value]:
    return b.value("complex.re", [z]), b.value("complex.im", [z])


def _widened(b: Builder, x: Value) -> Value:
    return b.value("arith.extf", [x], f32) if is_narrow_float(x.type) else x


def convert(b: Builder, x: Value, source: Type, target: Type) -> Value:
    """`stablehlo.convert`. Floats saturate on their way to integers, and NaN becomes 0."""
    if source is target:
        return x
    if source is index:
        return convert(b, b.value("arith.index_cast", [x], i64), i64, target)
    if target is index:
        return b.value("arith.index_cast", [convert(b, x, source, i64)], index)
    if isinstance(target, ComplexType):
        if isinstance(source, ComplexType):
            parts = [convert(b, part, source.part, target.part) for part in _parts(b, x)]
        else:
            parts = [convert(b, x, source, target.part), b.constant(0, target.part)]
        return b.value("complex.create", parts, target)
    if isinstance(source, ComplexType):
        return convert(b, b.value("complex.re", [x]), source.part, target)
    if kind_of(target) == "bool":
        return Scalar.of(b, _widened(b, x)).differs(0).value
    if source.is_float:
        x = _widened(b, x)
        if target.is_integer:
            return b.value("arith.fptoui" if target.is_unsigned else "arith.fptosi", [x], signless(target))
        return x if x.type is target else b.value("arith.extf" if target is f64 else "arith.truncf", [x], target)
    signed = kind_of(source) == "signed"
    if target.is_float:
        return b.value("arith.sitofp" if signed else "arith.uitofp", [x], target)
    if source.width == target.width:
        return x
    name = "arith.trunci" if target.width < source.width else "arith.extsi" if signed else "arith.extui"
    return b.value(name, [x], signless(target))


def order_key(b: Builder, x: Value) -> Value:
    """A signed integer that orders floats as -NaN < -inf < ... < -0 < +0 < ... < +inf < +NaN."""
    if x.type.width not in (16, 32, 64):
        x = _widened(b, x)
    bits = Scalar.of(b, x).bits()
    return (bits ^ (bits.apply("arith.shrsi", bits.width - 1) >> 1)).value


def compare(b: Builder, direction: str, element: Type, x: Value, y: Value, total: bool = False) -> Value:
    """`stablehlo.compare`. Complex numbers go by their real parts first."""
    kind, relation = kind_of(element), direction.lower()
    if isinstance(element, ComplexType):
        (x_real, x_imag), (y_real, y_imag) = _parts(b, x), _parts(b, y)
        by_real = compare(b, direction, element.part, x_real, y_real, total)
        by_imag = compare(b, direction, element.part, x_imag, y_imag, total)
        return _select(b, compare(b, "EQ", element.part, x_real, y_real, total), by_imag, by_real)
    if kind == "float":
        if not total:
            return b.value("arith.cmpf", [x, y], predicate="une" if relation == "ne" else "o" + relation)
        kind, x, y = "signed", order_key(b, x), order_key(b, y)
    sign = "" if relation in ("eq", "ne") else "s" if kind == "signed" else "u"
    return b.value("arith.cmpi", [x, y], predicate=sign + relation)


def _division(name: str) -> Emit:
    """x / 0 is all ones and x % 0 is x; the least integer divided by -1 is itself, and leaves 0."""

    def divide(x: Scalar, y: Scalar) -> Scalar:
        if y.known not in (None, 0, -1):
            return x.apply(name, y)
        by_zero = traps = y.equals(0)
        if name.endswith("si"):
            traps = by_zero | (x.equals(1 << (x.width - 1)) & y.equals(-1))
        result = x.apply(name, select(traps, 1, y))
        return select(by_zero, -1 if "div" in name else x, result)

    return _formula(divide)


def _shift(name: str) -> Emit:
    """A shift by the width or more gives 0 or, if it is arithmetic, the sign in every bit."""

    def shift(x: Scalar, y: Scalar) -> Scalar:
        if y.known is not None and 0 <= y.known < x.width:
            return x.apply(name, y)
        shifted = x.apply(name, y.apply("arith.minui", x.width - 1))
        return shifted if name == "arith.shrsi" else select(y.compare("ult", x.width), shifted, 0)

    return _formula(shift)


def _unsigned_power(base: Scalar, exponent: Scalar) -> Scalar:
    """Square and multiply, once for each bit that the exponent may have."""
    known, result = exponent.known, base.like(1)
    for bit in range(base.width if known is None else (known % (1 << base.width)).bit_length()):
        if known is None:
            result = select((exponent & 1 << bit).differs(0), result * base, result)
        elif known >> bit & 1:
            result *= base
        base *= base
    return result


def _signed_power(base: Scalar, exponent: Scalar) -> Scalar:
    """A negative power is 0, unless the base is 1 or -1."""
    not_unit = base.apply("math.absi").differs(1)
    return select((exponent < 0) & not_unit, 0, _unsigned_power(base, exponent))


def _complex_extreme(direction: str) -> Emit:
    return lambda b, x, y: _select(b, compare(b, direction, x.type, x, y), x, y)


def _same(b: Builder, x: Value) -> Value:
    return x


def _high_product(name: str) -> Emit:
    return lambda b, x, y: b.op(name, [x, y], [x.type, x.type]).results[1]


def _bits(emit: str | Emit) -> tuple[str | Emit | None, ...]:
    return emit, emit, emit, None, None


def _scaled(b: Builder, z: Value, factor: float) -> Value:
    """Part by part, as a complex product would make NaN of an infinite part."""
    return b.value("complex.create", [b.value("arith.mulf", [x, b.constant(factor, x.type)]) for x in _parts(b, z)])


def _complex_exp2(b: Builder, z: Value) -> Value:
    return b.value("complex.exp", [_scaled(b, z, math.log(2))])


def _complex_log2(b: Builder, z: Value) -> Value:
    return _scaled(b, b.value("complex.log", [z]), 1 / math.log(2))


def _function(name: str, takes_complex: bool = True) -> tuple[str | None, ...]:
    return None, None, None, f"math.{name}", f"complex.{name}" if takes_complex else None


# An op's name or a function, for each of _KINDS. Where there is None, the op is looked up in SPECIAL.
_TABLE: dict[str, tuple[str | Emit | None, ...]] = {
    "stablehlo.add": ("arith.ori", "arith.addi", "arith.addi", "arith.addf", "complex.add"),
    "stablehlo.subtract": ("arith.xori", "arith.subi", "arith.subi", "arith.subf", "complex.sub"),
    "stablehlo.multiply": ("arith.andi", "arith.muli", "arith.muli", "arith.mulf", "complex.mul"),
    "stablehlo.divide": (None, _division("arith.divsi"), _division("arith.divui"), "arith.divf", "complex.div"),
    "stablehlo.remainder": (None, _division("arith.remsi"), _division("arith.remui"), None, None),
    "stablehlo.maximum": ("arith.ori", "arith.maxsi", "arith.maxui", "arith.maximumf", _complex_extreme("GT")),
    "stablehlo.minimum": ("arith.andi", "arith.minsi", "arith.minui", "arith.minimumf", _complex_extreme("LT")),
    "stablehlo.power": (None, _formula(_signed_power), _formula(_unsigned_power), None, None),
    "stablehlo.negate": (_same, _formula(operator.neg), _formula(operator.neg), "arith.negf", "complex.neg"),
    "stablehlo.abs": (_same, "math.absi", _same, "math.absf", "complex.abs"),
    "stablehlo.sign": (_same, _formula(lambda x: x.at_most(1).at_least(-1)), None, None, None),
    "stablehlo.real": (None, None, None, _same, "complex.re"),
    "stablehlo.imag": (None, None, None, _formula(lambda x: x.like(0)), "complex.im"),
    "stablehlo.is_finite": (None, None, None, lambda b, x: Scalar.of(b, _widened(b, x)).is_finite().value, None),
    "stablehlo.and": _bits("arith.andi"),
    "stablehlo.or": _bits("arith.ori"),
    "stablehlo.xor": _bits("arith.xori"),
    "stablehlo.not": _bits(_formula(operator.invert)),
    "stablehlo.popcnt": _bits("math.ctpop"),
    "stablehlo.count_leading_zeros": _bits("math.ctlz"),
    "stablehlo.shift_left": _bits(_shift("arith.shli")),
    "stablehlo.shift_right_logical": _bits(_shift("arith.shrui")),
    "stablehlo.shift_right_arithmetic": _bits(_shift("arith.shrsi")),
    "stablehlo.ceil": _function("ceil", takes_complex=False),
    "stablehlo.floor": _function("floor", takes_complex=False),
    "stablehlo.round_nearest_afz": _function("round", takes_complex=False),
    "stablehlo.round_nearest_even": _function("roundeven", takes_complex=False),
    "stablehlo.cosine": _function("cos"),
    "stablehlo.sine": _function("sin"),
    "stablehlo.tan": _function("tan"),
    "stablehlo.tanh": _function("tanh"),
    "stablehlo.exponential": _function("exp"),
    "stablehlo.exponential_minus_one": _function("expm1"),
    "stablehlo.log": _function("log"),
    "stablehlo.log_plus_one": _function("log1p"),
    "stablehlo.exp2": (None, None, None, "math.exp2", _complex_exp2),
    "stablehlo.log2": (None, None, None, "math.log2", _complex_log2),
    "stablehlo.fma": _function("fma", takes_complex=False),
    "stablehlo.sqrt": _function("sqrt"),
    "stablehlo.rsqrt": _function("rsqrt"),
    "chlo.mulhi": (None, _high_product("arith.mulsi_extended"), _high_product("arith.mului_extended"), None, None),
}


def _entry(name: str, element: Type) -> str | Emit | None:
    return _TABLE[name][_KINDS.index(kind_of(element))] if name in _TABLE else None


def apply(b: Builder, name: str, element: Type, *operands: Value) -> Value:
    """An op that has no attributes, and whose operands all have the type `element`."""
    entry = _entry(name, element)
    if entry is None:
        return SPECIAL[name](b, operands)
    return b.value(entry, operands) if isinstance(entry, str) else entry(b, *operands)


def _element(op: Operation) -> Type:
    return op.operands[-1].type.element


def _clamp(b: Builder, op: Operation, least: Value, x: Value, greatest: Value) -> Value:
    return apply(b, "stablehlo.minimum", _element(op), apply(b, "stablehlo.maximum", _element(op), x, least), greatest)


def _bitcast(b: Builder, op: Operation, x: Value) -> Value:
    type_ = signless(op.result.type.element)
    x, plain = convert(b, x, index, i64) if x.type is index else x, i64 if type_ is index else type_
    return convert(b, x if x.type is plain else b.value("arith.bitcast", [x], plain), plain, type_)


def _compare(b: Builder, op: Operation, x: Value, y: Value) -> Value:
    return compare(b, op["comparison_direction"], _element(op), x, y, op["compare_type"] == "TOTALORDER")


_WITH_OP: dict[str, Callable[..., Any]] = {
    "stablehlo.bitcast_convert": _bitcast,
    "stablehlo.clamp": _clamp,
    "stablehlo.compare": _compare,
    "stablehlo.complex": lambda b, op, *parts: b.value("complex.create", parts, op.result.type.element),
    "stablehlo.convert": lambda b, op, x: convert(b, x, _element(op), op.result.type.element),
    "stablehlo.reduce_precision": lambda b, op, x: reduce_precision(b, x, op["exponent_bits"], op["mantissa_bits"]),
    "stablehlo.select": lambda b, op, *operands: _select(b, *operands),
}

NAMES = frozenset((*_TABLE, *_WITH_OP, *SPECIAL))


def supports(op: Operation) -> bool:
    """Whether `emit` knows this op on these types."""
    return op.name in _WITH_OP or op.name in SPECIAL or (op.name in _TABLE and bool(_entry(op.name, _element(op))))


def emit(b: Builder, op: Operation, operands: Sequence[Value]) -> Value:
    """One element of an elementwise op's result."""
    if op.name in _WITH_OP:
        result: Value = _WITH_OP[op.name](b, op, *operands)
        return result
    return apply(b, op.name, _element(op), *operands)
