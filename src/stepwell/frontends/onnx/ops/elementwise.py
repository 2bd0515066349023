"""Arithmetic, comparisons and logic, element by element."""

from __future__ import annotations

import functools
import math

import numpy as np

from stepwell.builders.arrays import Array, apply, constant, where
from stepwell.frontends.onnx.arrays import binary, chlo, differs, maximum, minimum, widened
from stepwell.frontends.onnx.rules import Node, one_of, op, require
from stepwell.frontends.onnx.values import Known, Tensor, constant_data, evaluate, only_number
from stepwell.ir.types import f32, f64, i1, i64

_UNARY = {
    "Abs": "abs", "BitwiseNot": "not", "Ceil": "ceil", "Cos": "cosine", "Exp": "exponential",
    "Expm1": "exponential_minus_one", "Floor": "floor", "Log1p": "log_plus_one", "Neg": "negate",
    "Not": "not", "Round": "round_nearest_even", "Sign": "sign", "Sin": "sine", "Sqrt": "sqrt", "Tan": "tan",
}  # fmt: skip
_CHLO = ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh")
_VARIADIC = {
    "Add": "add", "And": "and", "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor", "Div": "divide",
    "Max": "maximum", "Min": "minimum", "Mul": "multiply", "Or": "or", "Sub": "subtract", "Sum": "add", "Xor": "xor",
}  # fmt: skip
_COMPARISONS = {"Equal": "EQ", "Greater": "GT", "GreaterOrEqual": "GE", "Less": "LT", "LessOrEqual": "LE"}


def _unary(name: str, x: Array) -> Array:
    if x.element.is_unsigned and name in ("abs", "sign"):
        return x if name == "abs" else minimum(x, 1)
    return x if x.element.is_integer and name in ("ceil", "floor") else apply(name, x)


def _variadic(name: str, *xs: Array) -> Array:
    return functools.reduce(functools.partial(binary, name), xs)


def _compare(direction: str, x: Array, y: Array) -> Array:
    return binary("compare", x, y, comparison_direction=direction)


for _name, _target in _UNARY.items():
    op(_name)(functools.partial(_unary, _target))
for _name in _CHLO:
    op(_name)(functools.partial(chlo, _name.lower()))
for _name, _target in _VARIADIC.items():
    op(_name)(functools.partial(_variadic, _target))
for _name, _target in _COMPARISONS.items():
    op(_name)(functools.partial(_compare, _target))


@op("Mean")
def average(*xs: Array) -> Array:
    return (_variadic("add", *map(widened, xs)) / len(xs)).astype(xs[0].element)


@op("Erf")
def error_function(x: Array) -> Array:
    """Exporters write GELU with `Erf(x / sqrt(2))`. As in the op `Gelu`, that is a product, which is far cheaper."""
    if x.element is f32 and (division := x.value.made_by("stablehlo.divide")):
        dividend, divisor = division.operands
        spread = divisor.made_by("stablehlo.broadcast_in_dim")
        if spread and only_number(Array(x.b, spread.operands[0])) == float(np.float32(math.sqrt(2))):
            x = Array(x.b, dividend) * math.sqrt(0.5)
    return chlo("erf", x)


@op("Reciprocal")
def reciprocal(x: Array) -> Array:
    return x.like(1) / x


@op("Pow")
def power(x: Array, y: Array) -> Array:
    """The operands may differ in type. Then neither may lose digits before the power is taken."""
    if x.element.is_integer and y.element.is_integer:
        return binary("power", x.astype(i64), y.astype(i64)).astype(x.element)
    if x.element is y.element:
        return binary("power", x, y)
    exponents = constant_data(y)
    is_short = y.element.is_float and y.element.width <= 32
    fits = is_short or (exponents is not None and np.array_equal(exponents.astype(np.float32), exponents))
    common = f32 if fits and x.element.is_float and x.element.width <= 32 else f64
    return binary("power", x.astype(common), y.astype(common)).astype(x.element)


@op("Mod")
def modulo(x: Array, y: Array, *, fmod: int = 0) -> Array:
    rest = x % y
    if fmod or x.element.is_unsigned:
        return rest
    floored = where(differs(rest, 0) & ((rest < 0) ^ (y < 0)), rest + y, rest)
    return where(floored.equals(0), where(y < 0, y.like(-0.0), 0.0), floored) if x.element.is_float else floored


@op("BitShift")
def shift(x: Array, y: Array, *, direction: str) -> Array:
    one_of("direction", direction, "LEFT", "RIGHT")
    if direction == "LEFT":
        return x << y
    return x >> y if x.element.is_unsigned else binary("shift_right_arithmetic", x, y)


@op("Clip")
def clip_between(x: Array, min: Array | float | None = None, max: Array | float | None = None, *, node: Node) -> Array:
    if node.version < 11:
        most = float(np.finfo(np.float32).max)
        min, max = -most if min is None else min, most if max is None else max
    x = x if min is None else maximum(x, x.like(min).reshape())
    return x if max is None else minimum(x, x.like(max).reshape())


@op("Where")
def select(condition: Array, x: Array, y: Array) -> Array:
    return where(condition, x, y)


@op("IsNaN")
def is_nan(x: Array) -> Array:
    return differs(x, x)


@op("IsInf")
def is_infinite(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    wide = widened(x)
    return (wide.equals(math.inf) & bool(detect_positive)) | (wide.equals(-math.inf) & bool(detect_negative))


@op("Identity", "OptionalGetElement")
def identity(x: Tensor) -> Tensor:
    return x


@op("OptionalHasElement", reads=0)
def has_element(x: Tensor | None = None) -> Tensor:
    return Known.sizes(x is not None, i1)


@op("Dropout")
def dropout(
    x: Array, ratio: Tensor | float = 0.5, training_mode: Tensor | None = None, *, seed: int = 0, node: Node
) -> list[Array]:
    def is_zero(value: Tensor | float) -> bool:
        data = value if isinstance(value, float) else evaluate(value)
        return data is not None and not np.any(data)

    require(training_mode is None or is_zero(training_mode) or is_zero(ratio), "random numbers are not supported")
    return [x, constant(x.b, 1, i1 if node.version >= 10 else x.element).broadcast(x.shape)]
