"""The pass `expand-math`: what the back end has no instruction for becomes arithmetic that it has."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from stepwell.builders.formulas import Emitter, Scalar, first_of, select, with_emitters
from stepwell.dialects import scf
from stepwell.dialects.stepwell import PRECISION
from stepwell.ir.builder import Builder
from stepwell.ir.core import Operation, Value
from stepwell.ir.passes import Context, register_pass
from stepwell.ir.types import FloatType, TensorType, Type, VectorType, bf16, f16, f32, f64
from stepwell.passes.math import exponential, narrow, trigonometric
from stepwell.target import Target

Formula = Callable[..., Scalar | None]
"""Makes an op's result from its operands. None leaves the op to the back end, which calls libm."""


def _f32_only(formula: Formula) -> Formula:
    return lambda *operands: formula(*operands) if operands[0].width == 32 else None


def _f32_in_f64(formula: Callable[[Scalar], Scalar]) -> Formula:
    return _f32_only(lambda x: formula(x.to(f64)).to(f32))


def _power(x: Scalar, y: Scalar) -> Scalar | None:
    simple = None if y.known is None else exponential.constant_power(x, y.known)
    return exponential.power(x, y) if simple is None and x.width == 32 else simple


def _float_to_integer_power(x: Scalar, n: Scalar) -> Scalar:
    simple = None if n.known is None else exponential.constant_power(x, n.known)
    if simple is not None:
        return simple
    size = abs(x).to(f64).apply("math.powf", n.cast("arith.sitofp", f64)).to(x.format)
    return select((n & 1).equals(0), size, size.with_sign_of(x))


def _integer_power(x: Scalar, n: Scalar) -> Scalar:
    """Wraps on overflow. A negative power is zero, unless `x` is 1 or -1."""
    if n.known is not None and n.known >= 0:
        return exponential.by_squaring(x, int(n.known))

    def square_and_multiply(b: Builder, _: Value, *carried: Value) -> list[Value]:
        emitter = x.emitter.inside(b)
        product, base, rest = (Scalar(emitter, value) for value in carried)
        return [select((rest & 1).equals(0), product, product * base).value, (base * base).value, (rest >> 1).value]

    if x.width == 1:
        return x | ~n
    product = scf.for_(x.emitter.b, 0, x.width - 1, 1, [x.like(1).value, x.value, n.value], square_and_multiply)[0]
    return first_of(((n >= 0) | x.equals(1) | x.equals(-1), Scalar(x.emitter, product)), otherwise=x.like(0))


def _is_normal(x: Scalar, type_: FloatType) -> Scalar:
    least = 2.0 ** (min(type_.mantissa_bits, 1) - narrow.encoding(type_).bias)
    return (abs(x) >= least) & (abs(x) < math.inf)


_FORMULAS: dict[str, Formula] = {
    "math.exp": exponential.exp,
    "math.exp2": _f32_only(exponential.exp2),
    "math.expm1": exponential.expm1,
    "math.log": exponential.log,
    "math.log2": exponential.log2,
    "math.log10": exponential.log10,
    "math.log1p": exponential.log1p,
    "math.tanh": exponential.tanh,
    "math.erf": _f32_only(exponential.erf),
    "math.erfc": _f32_only(exponential.erfc),
    "math.cbrt": _f32_only(exponential.cbrt),
    "math.sinh": _f32_in_f64(exponential.sinh),
    "math.cosh": _f32_in_f64(exponential.cosh),
    "math.asinh": _f32_in_f64(exponential.asinh),
    "math.acosh": _f32_in_f64(exponential.acosh),
    "math.atanh": _f32_in_f64(exponential.atanh),
    "math.sin": trigonometric.sin,
    "math.cos": trigonometric.cos,
    "math.tan": _f32_only(trigonometric.tan),
    "math.atan": _f32_only(trigonometric.atan),
    "math.atan2": _f32_only(trigonometric.atan2),
    "math.asin": _f32_in_f64(trigonometric.asin),
    "math.acos": _f32_in_f64(trigonometric.acos),
    "math.powf": _power,
    "math.fpowi": _float_to_integer_power,
    "math.ipowi": _integer_power,
    "math.rsqrt": lambda x: 1 / x.sqrt(),
    "math.clampf": lambda x, low, high: x.apply("arith.minimumf", high).apply("arith.maximumf", low),
    "math.isnan": Scalar.is_nan,
    "math.isinf": Scalar.is_inf,
    "math.isfinite": Scalar.is_finite,
}
_MOVES_DATA = ("arith.constant", "arith.select", "arith.bitcast")


def _computes_on_narrow_floats(op: Operation) -> bool:
    computes = op.name.startswith(("arith.", "math.")) or op.name in ("vector.fma", "vector.reduction")
    if not computes or op.name in _MOVES_DATA:
        return False
    return any(narrow.is_narrow(value.type) for value in (*op.operands, *op.results))


def _is_scalar_or_row(type_: Type) -> bool:
    if isinstance(type_, VectorType):
        return type_.rank == 1
    return not isinstance(type_, TensorType)


def _emit(emitter: Emitter, name: str, operands: list[Scalar], type_: Type, attributes: dict[str, Any]) -> Scalar:
    result = _FORMULAS[name](*operands) if name in _FORMULAS else None
    return emitter.op(name, operands, type_, **attributes) if result is None else result


def _through_f32(op: Operation, operands: list[Scalar]) -> Scalar:
    """An op with a narrow operand or result."""
    wanted = op.result.type
    if op.name in ("arith.sitofp", "arith.uitofp"):
        assert isinstance(wanted.element, FloatType)
        return narrow.from_integer(operands[0], op.name == "arith.sitofp", wanted.element)
    wide = [narrow.widen(x) if narrow.is_narrow(x.type) else x for x in operands]
    if op.name in ("arith.extf", "arith.truncf"):
        result = wide[0]
    else:
        type_ = wanted.with_element(f32) if narrow.is_narrow(wanted) else wanted
        result = _emit(wide[0].emitter, op.name, wide, type_, op.attributes)
    if not isinstance(wanted.element, FloatType):
        return result
    return narrow.narrow(result, wanted.element) if narrow.is_narrow(wanted) else result.to(wanted.element)


def _expand(op: Operation, emitter: Emitter) -> Scalar | None:
    operands = [Scalar(emitter, value) for value in op.operands]
    x = operands[0]
    if op.name == "math.isnormal":
        return _is_normal(narrow.widen(x) if narrow.is_narrow(x.type) else x, x.format)
    if not _computes_on_narrow_floats(op):
        return _FORMULAS[op.name](*operands)
    is_cast = op.name in ("arith.extf", "arith.truncf")
    if is_cast and emitter.has_half and {x.type.element, op.result.type.element} == {f16, f32}:
        return None
    return _through_f32(op, operands)


def _is_one_instruction(op: Operation, target: Target) -> bool:
    if op.name != "arith.truncf" or op.attributes.get(PRECISION) != "medium" or "avx512bf16" not in target.features:
        return False
    return (op.operands[0].type.element, op.result.type.element) == (f32, bf16) and op.result.type.size % 16 == 0


def _is_wanted(op: Operation) -> bool:
    if not (op.name in _FORMULAS or op.name == "math.isnormal" or _computes_on_narrow_floats(op)):
        return False
    return trigonometric.LEFT_TO_LIBM not in op.attributes and _is_scalar_or_row(op.operands[0].type)


@register_pass("expand-math")
def expand_math(module: Operation, context: Context) -> None:
    """Expand maths functions into polynomials, and arithmetic on narrow floats into f32 and integer ops.

    %y = math.rsqrt %x : vector<8xf32>          %r = math.sqrt %x : vector<8xf32>
                                          =>    %y = arith.divf %ones, %r : vector<8xf32>

    %y = arith.extf %x : bf16 to f32            %a = arith.bitcast %x : bf16 to i16
                                          =>    %b = arith.extui %a : i16 to i32
                                                %c = arith.shli %b, %sixteen : i32
                                                %y = arith.bitcast %c : i32 to f32
    """
    has_fma, has_half = context.target.has_fma, bool(context.target.features & {"f16c", "neon"})
    has_narrow = any(map(narrow.is_narrow, module.types()))
    ops = module.walk() if has_narrow else module.walk(*_FORMULAS, "math.isnormal")
    wanted = (op for op in ops if _is_wanted(op) and not _is_one_instruction(op, context.target))
    for op, emitter in with_emitters(wanted, has_fma=has_fma, has_half=has_half):
        if (result := _expand(op, emitter)) is not None:
            op.replace([result.value])
