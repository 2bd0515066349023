"""StableHLO's and CHLO's elementwise ops and conversions."""

from __future__ import annotations

import numpy as np

from stepwell.ir import Operation
from stepwell.ir.types import FloatType
from stepwell.reference import functions as f
from stepwell.reference import numbers
from stepwell.reference.machine import MEANINGS, Machine, Meaning, elementwise, meaning
from stepwell.reference.numbers import Array, narrow, signed, unsigned, widen

_EXACT: dict[str, f.Function] = {
    "stablehlo.abs": np.abs,
    "stablehlo.add": np.add,
    "stablehlo.and": np.bitwise_and,
    "stablehlo.ceil": np.ceil,
    "stablehlo.clamp": lambda low, x, high: f.minimum(f.maximum(x, low), high),
    "stablehlo.complex": numbers.complex_from,
    "stablehlo.divide": f.divide,
    "stablehlo.floor": np.floor,
    "stablehlo.imag": np.imag,
    "stablehlo.is_finite": np.isfinite,
    "stablehlo.maximum": f.maximum,
    "stablehlo.minimum": f.minimum,
    "stablehlo.multiply": np.multiply,
    "stablehlo.negate": np.negative,
    "stablehlo.not": np.invert,
    "stablehlo.or": np.bitwise_or,
    "stablehlo.real": np.real,
    "stablehlo.remainder": f.remainder,
    "stablehlo.round_nearest_afz": f.round_away,
    "stablehlo.round_nearest_even": np.rint,
    "stablehlo.sign": f.sign,
    "stablehlo.sqrt": np.sqrt,
    "stablehlo.subtract": np.subtract,
    "stablehlo.xor": np.bitwise_xor,
    "chlo.conj": np.conj,
    "chlo.is_inf": np.isinf,
    "chlo.is_neg_inf": np.isneginf,
    "chlo.is_pos_inf": np.isposinf,
    "chlo.square": f.square,
}
_APPROXIMATE: dict[str, f.Function] = {
    "stablehlo.atan2": f.atan2,
    "stablehlo.cbrt": f.cbrt,
    "stablehlo.cosine": np.cos,
    "stablehlo.exp2": f.exp2,
    "stablehlo.exponential": f.exp,
    "stablehlo.exponential_minus_one": f.expm1,
    "stablehlo.log": np.log,
    "stablehlo.log2": f.log2,
    "stablehlo.log_plus_one": f.log1p,
    "stablehlo.logistic": f.logistic,
    "stablehlo.power": f.power,
    "stablehlo.rsqrt": f.rsqrt,
    "stablehlo.sine": np.sin,
    "stablehlo.tan": np.tan,
    "stablehlo.tanh": np.tanh,
    "chlo.acos": np.arccos,
    "chlo.acosh": np.arccosh,
    "chlo.asin": np.arcsin,
    "chlo.asinh": np.arcsinh,
    "chlo.atan": np.arctan,
    "chlo.atanh": np.arctanh,
    "chlo.bessel_i1e": f.special("i1e"),
    "chlo.cosh": np.cosh,
    "chlo.digamma": lambda x: np.where(x == 0, np.nan, f.special("digamma")(x)),
    "chlo.erf": f.special("erf"),
    "chlo.erf_inv": f.special("erfinv"),
    "chlo.erfc": f.special("erfc"),
    "chlo.lgamma": lambda x: np.where(np.isinf(x), np.inf, f.special("gammaln")(x)),
    "chlo.polygamma": lambda n, x: np.where(n == np.floor(n), f.special("polygamma")(n, x), np.nan),
    "chlo.sinh": np.sinh,
    "chlo.tan": np.tan,
    "chlo.zeta": f.special("zeta"),
}
_BITWISE: dict[str, f.Function] = {
    "stablehlo.count_leading_zeros": f.leading_zeros,
    "stablehlo.popcnt": lambda width, x: np.bitwise_count(x),
    "stablehlo.shift_left": f.shift_left,
    "stablehlo.shift_right_logical": f.shift_right,
}

for _name, _function in (_EXACT | _APPROXIMATE).items():
    elementwise(_name, _function, approximate=_name in _APPROXIMATE)


@meaning(" ".join(_BITWISE), lanewise=True)
def _bitwise(m: Machine, op: Operation, *operands: Array) -> Array:
    function, type_ = _BITWISE[op.name.replace("chlo.broadcast_", "stablehlo.")], op.result.type
    return narrow(function(type_.element.width, *(unsigned(x, type_) for x in operands)), type_)


@meaning("stablehlo.shift_right_arithmetic", lanewise=True)
def _shift_right_arithmetic(m: Machine, op: Operation, x: Array, amount: Array) -> Array:
    type_ = op.result.type
    return narrow(f.shift_right_signed(type_.element.width, signed(x, type_), signed(amount, type_)), type_)


@meaning("chlo.mulhi", lanewise=True)
def _mulhi(m: Machine, op: Operation, x: Array, y: Array) -> Array:
    type_ = op.result.type
    return narrow(f.high_product(type_.element.width, widen(x, type_), widen(y, type_)), type_)


@meaning("stablehlo.compare", lanewise=True)
def _compare(m: Machine, op: Operation, x: Array, y: Array) -> Array:
    left, right = (operand.type for operand in op.operands)
    read = numbers.ordinal if op["compare_type"] == "TOTALORDER" and left.is_float else widen
    return f.compare(op["comparison_direction"], read(x, left), read(y, right))


@meaning("stablehlo.select", lanewise=True)
def _select(m: Machine, op: Operation, condition: Array, x: Array, y: Array) -> Array:
    x, y = (
        z if value.type.element is op.result.type.element else numbers.convert(z, value.type, op.result.type)
        for z, value in zip((x, y), op.operands[1:], strict=True)
    )
    return np.where(condition, x, y)


@meaning("stablehlo.convert stablehlo.uniform_quantize stablehlo.uniform_dequantize", lanewise=True)
def _convert(m: Machine, op: Operation, x: Array) -> Array:
    return m.rounding.hold(numbers.convert(x, op.operands[0].type, op.result.type), op.result.type)


@meaning("stablehlo.bitcast_convert")
def _bitcast_convert(m: Machine, op: Operation, x: Array) -> Array:
    source, target = op.operands[0].type.element, op.result.type.element
    shape = x.shape[:-1] if source.width < target.width else x.shape
    shape += (source.width // target.width,) if source.width > target.width else ()
    return m.rounding.hold(numbers.regroup_bits(x, source, target).reshape(shape), target)


@meaning("stablehlo.reduce_precision", lanewise=True)
def _reduce_precision(m: Machine, op: Operation, operand: Array) -> Array:
    type_ = op.result.type.element
    assert isinstance(type_, FloatType)
    x = widen(narrow(widen(operand, type_), type_), type_)
    rounded = x
    if op["mantissa_bits"] < type_.mantissa_bits:
        least_exponent = 3 - (1 << (type_.exponent_bits - 1))
        exponent = np.maximum(np.frexp(x)[1], least_exponent)
        step = np.ldexp(1.0, exponent - op["mantissa_bits"] - 1)
        # With no mantissa bits, a tie goes to the even exponent.
        tie_down = (op["mantissa_bits"] == 0) & (np.abs(x / step) == 1.5) & (exponent % 2 == 0)
        rounded = np.where(tie_down, np.trunc(x / step), np.rint(x / step)) * step
        if op["mantissa_bits"] == 0:  # No bit is left to tell a NaN from an infinity.
            rounded = np.where(np.isnan(x), np.inf, rounded)
    if op["exponent_bits"] < type_.exponent_bits:
        bias = (1 << (op["exponent_bits"] - 1)) - 1
        rounded = np.where(np.abs(rounded) >= np.ldexp(2.0, bias), np.copysign(np.inf, x), rounded)
        rounded = np.where(np.abs(rounded) < np.ldexp(2.0, -bias), np.copysign(0.0, x), rounded)
    return m.rounding.hold(narrow(rounded, type_), type_)


@meaning("chlo.next_after", lanewise=True)
def _next_after(m: Machine, op: Operation, x: Array, y: Array) -> Array:
    dtype = op.result.type.dtype
    x, y = np.asarray(x, dtype), np.asarray(y, dtype)
    return m.rounding.hold(np.where(x == y, y, np.nextafter(x, y)), op.result.type)


def _broadcasting(evaluate: Meaning) -> Meaning:
    """The `chlo.broadcast_` form of a binary op."""

    def broadcast(m: Machine, op: Operation, *operands: Array) -> Array:
        rank, axes = max(x.ndim for x in operands), op.attributes.get("broadcast_dimensions")
        if axes:
            missing = tuple(axis for axis in range(rank) if axis not in axes)
            operands = tuple(
                np.expand_dims(x.transpose(np.argsort(axes)), missing) if 0 < x.ndim < rank else x for x in operands
            )
        return evaluate(m, op, *np.broadcast_arrays(*operands))

    return broadcast


_BROADCASTING = """add and atan2 compare complex divide maximum minimum multiply next_after or polygamma power remainder
select shift_left shift_right_arithmetic shift_right_logical subtract xor zeta"""

for _name in _BROADCASTING.split():
    meaning(f"chlo.broadcast_{_name}")(_broadcasting(MEANINGS.get(f"stablehlo.{_name}") or MEANINGS[f"chlo.{_name}"]))
