"""The arith, math and complex dialects. Their integers are signless: each op says how it reads them."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from stepwell.ir import Dense, Operation, Type
from stepwell.ir.types import FLOATS, bf16
from stepwell.reference import functions as f
from stepwell.reference import numbers
from stepwell.reference.machine import MEANINGS, Machine, elementwise, meaning
from stepwell.reference.numbers import Array, narrow, signed, unsigned, widen

_EXACT: dict[str, f.Function] = {
    "arith.addf": np.add,
    "arith.divf": np.divide,
    "arith.maximumf": f.maximum,
    "arith.maximumnumf": f.ignoring_nan(f.maximum),
    "arith.maxnumf": f.ignoring_nan(f.maximum),
    "arith.minimumf": f.minimum,
    "arith.minimumnumf": f.ignoring_nan(f.minimum),
    "arith.minnumf": f.ignoring_nan(f.minimum),
    "arith.mulf": np.multiply,
    "arith.negf": np.negative,
    "arith.remf": np.fmod,
    "arith.subf": np.subtract,
    "math.absf": np.abs,
    "math.ceil": np.ceil,
    "math.clampf": lambda x, low, high: f.maximum(f.minimum(x, high), low),
    "math.copysign": np.copysign,
    "math.floor": np.floor,
    "math.isfinite": np.isfinite,
    "math.isinf": np.isinf,
    "math.isnan": np.isnan,
    "math.round": f.round_away,
    "math.roundeven": np.rint,
    "math.sqrt": np.sqrt,
    "math.trunc": np.trunc,
    "complex.add": np.add,
    "complex.conj": np.conj,
    "complex.create": numbers.complex_from,
    "complex.eq": np.equal,
    "complex.im": np.imag,
    "complex.neg": np.negative,
    "complex.neq": np.not_equal,
    "complex.re": np.real,
    "complex.sub": np.subtract,
}
_REAL_OR_COMPLEX: dict[str, f.Function] = {
    "atan2": f.atan2, "cos": np.cos, "exp": f.exp, "expm1": f.expm1, "log": np.log, "log1p": f.log1p,
    "rsqrt": f.rsqrt, "sin": np.sin, "tan": np.tan, "tanh": np.tanh,
}  # fmt: skip
_APPROXIMATE: dict[str, f.Function] = {
    **{f"{dialect}.{name}": function for name, function in _REAL_OR_COMPLEX.items() for dialect in ("math", "complex")},
    **{f"math.a{name}": getattr(np, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{f"math.{name}": getattr(np, name) for name in ("cbrt", "cosh", "log10", "sinh")},
    "math.exp2": f.exp2,
    "math.log2": f.log2,
    "math.erf": f.special("erf"),
    "math.erfc": f.special("erfc"),
    "math.fpowi": f.power,
    "math.powf": f.power,
    "complex.abs": np.abs,
    "complex.angle": np.angle,
    "complex.div": np.divide,
    "complex.mul": np.multiply,
    "complex.pow": f.power,
    "complex.powi": f.power,
    "complex.sign": f.sign,
    "complex.sqrt": np.sqrt,
}
for _name, _function in (_EXACT | _APPROXIMATE).items():
    elementwise(_name, _function, approximate=_name in _APPROXIMATE)


def _plain(function: f.Function) -> f.Function:
    return lambda width, *operands: function(*operands)


def _floor_divide(width: int, x: Array, y: Array) -> Array:
    return f.divide(x, y) - ((f.remainder(x, y) != 0) & ((x < 0) != (y < 0)) & (y != 0))


def _ceil_divide(width: int, x: Array, y: Array) -> Array:
    return f.divide(x, y) + ((f.remainder(x, y) != 0) & ((x < 0) == (y < 0)) & (y != 0))


Reading = Callable[[Array, Type], Array]
_INTEGER: dict[str, tuple[Reading, f.Function]] = {
    "arith.addi": (signed, _plain(np.add)),
    "arith.andi": (signed, _plain(np.bitwise_and)),
    "arith.ceildivsi": (signed, _ceil_divide),
    "arith.ceildivui": (unsigned, _ceil_divide),
    "arith.divsi": (signed, _plain(f.divide)),
    "arith.divui": (unsigned, _plain(f.divide)),
    "arith.floordivsi": (signed, _floor_divide),
    "arith.maxsi": (signed, _plain(np.maximum)),
    "arith.maxui": (unsigned, _plain(np.maximum)),
    "arith.minsi": (signed, _plain(np.minimum)),
    "arith.minui": (unsigned, _plain(np.minimum)),
    "arith.muli": (signed, _plain(np.multiply)),
    "arith.ori": (signed, _plain(np.bitwise_or)),
    "arith.remsi": (signed, _plain(f.remainder)),
    "arith.remui": (unsigned, _plain(f.remainder)),
    "arith.shli": (unsigned, f.shift_left),
    "arith.shrsi": (signed, f.shift_right_signed),
    "arith.shrui": (unsigned, f.shift_right),
    "arith.subi": (signed, _plain(np.subtract)),
    "arith.xori": (signed, _plain(np.bitwise_xor)),
    "math.absi": (signed, _plain(np.abs)),
    "math.ctlz": (unsigned, f.leading_zeros),
    "math.ctpop": (unsigned, _plain(np.bitwise_count)),
    "math.cttz": (unsigned, f.trailing_zeros),
    "math.ipowi": (signed, _plain(f.power)),
}
_INTEGER_CASTS: dict[str, Reading] = {
    "arith.extsi": signed,
    "arith.extui": unsigned,
    "arith.index_cast": signed,
    "arith.index_castui": unsigned,
    "arith.sitofp": signed,
    "arith.trunci": signed,
    "arith.uitofp": unsigned,
}


def binary(name: str, type_: Type, x: Array, y: Array) -> Array:
    """The arith op of this name, for the dialects that name their combiner."""
    if name in _EXACT:
        return narrow(_EXACT[name](widen(x, type_), widen(y, type_)), type_)
    read, function = _INTEGER[name]
    return narrow(function(type_.element.width, read(x, type_), read(y, type_)), type_)


@meaning(" ".join(_INTEGER), lanewise=True)
def _integer(m: Machine, op: Operation, *operands: Array) -> Array:
    (read, function), type_ = _INTEGER[op.name], op.results[0].type
    return narrow(function(type_.element.width, *[read(x, type_) for x in operands]), type_)


@meaning(" ".join(_INTEGER_CASTS), lanewise=True)
def _integer_cast(m: Machine, op: Operation, x: Array) -> Array:
    return narrow(_INTEGER_CASTS[op.name](x, op.operands[0].type), op.result.type)


@meaning("arith.extf arith.truncf arith.convertf", lanewise=True)
def _float_cast(m: Machine, op: Operation, x: Array) -> Array:
    return m.rounding.hold(numbers.convert(x, op.operands[0].type, op.result.type), op.result.type)


@meaning("arith.scaling_extf arith.scaling_truncf", lanewise=True)
def _scaling_cast(m: Machine, op: Operation, x: Array, scale: Array) -> Array:
    source, target, power = op.operands[0].type, op.result.type, FLOATS["f8E8M0FNU"]
    wide, apply = (target, np.multiply) if op.name == "arith.scaling_extf" else (source, np.divide)
    scale = numbers.convert(numbers.convert(scale, op.operands[1].type, power), power, wide)
    scaled = narrow(apply(widen(x, source), widen(scale, wide)), wide)
    return m.rounding.hold(numbers.convert(scaled, wide, target), target)


@meaning("arith.fptosi arith.fptoui", lanewise=True)
def _float_to_integer(m: Machine, op: Operation, x: Array) -> Array:
    count = 1 << op.result.type.element.width
    limits = (0, count - 1) if op.name == "arith.fptoui" else (-count // 2, count // 2 - 1)
    return numbers.saturate(widen(x, op.operands[0].type), op.result.type, limits)


@meaning("arith.bitcast complex.bitcast", lanewise=True)
def _bitcast(m: Machine, op: Operation, x: Array) -> Array:
    return numbers.regroup_bits(x, op.operands[0].type, op.result.type).reshape(np.shape(x))


@meaning("arith.constant complex.constant", lanewise=True)
def _constant(m: Machine, op: Operation) -> Array:
    value, type_ = op["value"], op.result.type
    if isinstance(value, Dense):
        return np.broadcast_to(value.data, m.shape(type_))
    if type_.is_integer:
        return narrow(np.asarray(int(value), None if abs(value) < 1 << 63 else object), type_)
    return narrow(complex(*value) if type_.is_complex else float(value), type_)


@meaning("ub.poison", lanewise=True)
def _poison(m: Machine, op: Operation) -> Array:
    return numbers.undefined(m.shape(op.result.type), op.result.type)


@meaning("arith.select", lanewise=True)
def _select(m: Machine, op: Operation, condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y) if np.ndim(condition) else x if condition else y


@meaning("arith.cmpi", lanewise=True)
def _compare_integers(m: Machine, op: Operation, x: Array, y: Array) -> Array:
    predicate, type_ = op["predicate"], op.operands[0].type
    read = unsigned if predicate.startswith("u") else signed
    return f.compare(predicate[-2:].upper(), read(x, type_), read(y, type_))


@meaning("arith.cmpf", lanewise=True)
def _compare_floats(m: Machine, op: Operation, *operands: Array) -> Array:
    predicate = op["predicate"]
    x, y = (widen(z, op.operands[0].type) for z in operands)
    unordered = np.isnan(x) | np.isnan(y)
    if predicate in ("true", "false", "ord", "uno"):
        return np.where(unordered, predicate in ("true", "uno"), predicate in ("true", "ord"))
    return np.where(unordered, predicate.startswith("u"), f.compare(predicate[1:].upper(), x, y))


@meaning("stablehlo.fma math.fma vector.fma", lanewise=True)
def _fma(m: Machine, op: Operation, *operands: Array) -> Array:
    type_ = op.result.type
    wide = [widen(x, type_) for x in operands]
    return m.rounding.result(f.fma(type_.element.width, *wide), type_, wide)


@meaning("math.isnormal", lanewise=True)
def _is_normal(m: Machine, op: Operation, x: Array) -> Array:
    size = np.abs(widen(x, op.operands[0].type))
    return np.isfinite(size) & (size >= float(numbers.float_info(op.operands[0].type).smallest_normal))


@meaning("arith.flush_denormals", lanewise=True)
def _flush_denormals(m: Machine, op: Operation, x: Array) -> Array:
    wide, least = widen(x, op.result.type), float(numbers.float_info(op.result.type).smallest_normal)
    return m.rounding.result(np.where(np.abs(wide) < least, wide * 0, wide), op.result.type, [wide])


@meaning("math.sincos", lanewise=True)
def _sincos(m: Machine, op: Operation, x: Array) -> list[Array]:
    return [MEANINGS[name](m, op, x) for name in ("math.sin", "math.cos")]


@meaning("arith.subui_extended", lanewise=True)
def _subtract_extended(m: Machine, op: Operation, x: Array, y: Array) -> list[Array]:
    type_ = op.operands[0].type
    return [binary("arith.subi", type_, x, y), unsigned(x, type_) < unsigned(y, type_)]


@meaning("arith.addui_extended", lanewise=True)
def _add_extended(m: Machine, op: Operation, x: Array, y: Array) -> list[Array]:
    type_ = op.operands[0].type
    total = binary("arith.addi", type_, x, y)
    return [total, unsigned(total, type_) < unsigned(x, type_)]


@meaning("arith.mulsi_extended arith.mului_extended", lanewise=True)
def _multiply_extended(m: Machine, op: Operation, x: Array, y: Array) -> list[Array]:
    type_ = op.operands[0].type
    read = functools.partial(signed if op.name == "arith.mulsi_extended" else unsigned, type_=type_)
    return [binary("arith.muli", type_, x, y), narrow(f.high_product(type_.element.width, read(x), read(y)), type_)]


@meaning("stepwell.dot_bf16", lanewise=True)
def _bf16_dot(m: Machine, op: Operation, *operands: Array) -> Array:
    x, y = (np.array(words, np.int32)[..., None].view(bf16.dtype).astype(np.float64) for words in operands)
    return narrow((x * y).sum(-1), op.result.type)


@meaning("stepwell.dot", lanewise=True)
def _packed_dot(m: Machine, op: Operation, *operands: Array) -> Array:
    def parts(words: Array, kind: str) -> Array:
        return np.array(words, np.int32)[..., None].view(f"{kind}{op['bits'] // 8}").astype(np.int64)

    left = [parts(x, "u" if op["lhs_unsigned"] else "i") for x in m.group(op, "lhs")]
    largest = max(np.abs(x).max() for x in left)
    if op["largest_lhs"] is not None and largest > op["largest_lhs"]:
        raise ValueError(f"a part of lhs is {largest}, and the op promises {op['largest_lhs']} at most")
    products = np.stack([x * parts(y, "i") for x, y in zip(left, m.group(op, "rhs"), strict=True)])
    return narrow(products.sum((0, -1)), op.result.type)
