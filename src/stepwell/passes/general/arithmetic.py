"""What the arith and math ops compute, in NumPy and as the generated code does, for folding constants."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.ir import Operation, Type
from stepwell.ir.types import FLOATS, f32, f64, i1, tf32

Array = NDArray[Any]
Function = Callable[..., Any]

_UNFOLDED_RESULTS = {tf32, *(FLOATS[name] for name in ("f8E8M0FNU", "f6E2M3FN", "f6E3M2FN", "f4E2M1FN"))}
"""NumPy does not round to these as the generated code does."""


def _signed(x: Array, type_: Type) -> Array:
    """The integers, sign-extended into the smallest NumPy type that holds them."""
    held = x.astype(f"i{type_.item_bytes}", copy=False)
    spare = 8 * type_.item_bytes - type_.width
    return (held << spare) >> spare if spare else held


def _unsigned(x: Array, type_: Type) -> Array:
    held = x.astype(f"i{type_.item_bytes}", copy=False).astype(f"u{type_.item_bytes}")
    return held & ((1 << type_.width) - 1) if type_.width != 8 * type_.item_bytes else held


def _widened(x: Array, type_: Type) -> Array:
    return x.astype(np.float64 if type_ is f64 else np.float32, copy=False)


def _double(x: Array, _: Type) -> Array:
    return x.astype(np.float64, copy=False)


def _stored(x: Array, type_: Type) -> Array:
    """A result, wrapped or rounded once to the type."""
    if type_.is_integer:
        return (_signed(x, type_) != 0 if type_ is i1 else _signed(x, type_)).astype(type_.dtype, copy=False)
    if type_ not in (f32, f64) and x.dtype != np.float32:
        x = _to_odd_single(x.astype(np.float64))
    return x.astype(type_.dtype, copy=False)


def _to_odd_single(x: Array) -> Array:
    """Round to odd: the f32's last bit is set if it is inexact, which avoids double rounding to a narrower type."""
    nearest = x.astype(np.float32)
    bits = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(x))
    odd: Array = np.asarray(bits | ((nearest != x) & ~np.isnan(x)), np.uint32).view(np.float32)
    return odd


def _divisor(y: Array) -> Array:
    """As in generated code, a divisor of 0 becomes 1. INT_MIN / -1 wraps, which equals dividing by 1."""
    return np.where(y == 0, np.ones_like(y), y)


def _quotient(x: Array, y: Array) -> Any:
    return (x - np.fmod(x, _divisor(y))) // _divisor(y)


def _extreme(pick: Function, prefers_negative: bool) -> Function:
    """`maximum` or `minimum`, with -0 below +0."""
    return lambda x, y: np.where(x == y, np.where(np.signbit(x) == prefers_negative, x, y), pick(x, y))


def _on_long_doubles(function: Function) -> Function:
    """NumPy's AVX-512 code for `exp2` and `log2` often misses the nearest double. It has none for long doubles."""
    return lambda x: function(x.astype(np.longdouble)).astype(np.float64)


def _round_half_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.copysign(whole + np.copysign(np.abs(x - whole) >= 0.5, x), x)


COMPARISONS: dict[str, Function] = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}

_ON_SIGNED: dict[str, Function] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shrsi": np.right_shift,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.divsi": _quotient,
    "arith.remsi": lambda x, y: np.fmod(x, _divisor(y)),
    "arith.floordivsi": lambda x, y: x // _divisor(y),
    "arith.ceildivsi": lambda x, y: x // _divisor(y) + (x % _divisor(y) != 0),
    "math.absi": np.abs,
    **dict.fromkeys(("arith.extsi", "arith.trunci", "arith.index_cast", "arith.sitofp"), np.asarray),
}
_ON_UNSIGNED: dict[str, Function] = {
    "arith.shli": np.left_shift,
    "arith.shrui": np.right_shift,
    "arith.maxui": np.maximum,
    "arith.minui": np.minimum,
    "arith.divui": lambda x, y: x // _divisor(y),
    "arith.remui": lambda x, y: x % _divisor(y),
    "arith.ceildivui": lambda x, y: x // _divisor(y) + (x % _divisor(y) != 0),
    "math.ctpop": np.bitwise_count,
    **dict.fromkeys(("arith.extui", "arith.index_castui", "arith.uitofp"), np.asarray),
}
_ON_FLOATS: dict[str, Function] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.negf": np.negative,
    "arith.maximumf": _extreme(np.maximum, prefers_negative=False),
    "arith.minimumf": _extreme(np.minimum, prefers_negative=True),
    "arith.maxnumf": _extreme(np.fmax, prefers_negative=False),
    "arith.minnumf": _extreme(np.fmin, prefers_negative=True),
    "arith.extf": np.asarray,
    "arith.truncf": np.asarray,
    "math.absf": np.abs,
    "math.round": _round_half_away,
    "math.roundeven": np.rint,
    **{f"math.{name}": getattr(np, name) for name in ("sqrt", "floor", "ceil", "trunc", "copysign")},
    **{f"math.{name}": getattr(np, name) for name in ("isnan", "isinf", "isfinite")},
}
_ON_DOUBLES: dict[str, Function] = {
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "math.powf": np.float_power,
    "math.exp2": _on_long_doubles(np.exp2),
    "math.log2": _on_long_doubles(np.log2),
    "math.erf": np.vectorize(math.erf, otypes=[np.float64]),
    "math.erfc": np.vectorize(math.erfc, otypes=[np.float64]),
    **{f"math.{name}": getattr(np, name) for name in ("exp", "expm1", "log", "log10", "log1p", "cbrt")},
    **{f"math.{name}": getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"math.a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
_PLAIN = {
    name: (read, function)
    for read, table in (
        (_signed, _ON_SIGNED),
        (_unsigned, _ON_UNSIGNED),
        (_widened, _ON_FLOATS),
        (_double, _ON_DOUBLES),
    )
    for name, function in table.items()
}


def _compare_integers(op: Operation, source: Type, x: Array, y: Array) -> Any:
    read = _unsigned if op["predicate"][0] == "u" else _signed
    return COMPARISONS[op["predicate"][-2:]](read(x, source), read(y, source))


def _compare_floats(op: Operation, source: Type, x: Array, y: Array) -> Any:
    x, y, predicate = _widened(x, source), _widened(y, source), op["predicate"]
    unordered = np.isnan(x) | np.isnan(y)
    holds = COMPARISONS[predicate[1:]](x, y) if predicate[1:] in COMPARISONS else predicate in ("true", "ord")
    return np.where(unordered, predicate[0] == "u" or predicate == "true", holds)


def _to_integer(op: Operation, source: Type, x: Array) -> Any:
    """Saturates, and NaN gives 0."""
    width, is_signed = op.result.type.element.width, op.name == "arith.fptosi"
    least, limit = (-(1 << (width - 1)), 1 << (width - 1)) if is_signed else (0, 1 << width)
    dtype, x = np.int64 if is_signed else np.uint64, _double(x, source)
    inside = np.where(np.isnan(x) | (x >= float(limit)), 0, np.maximum(x, float(least))).astype(dtype)
    return np.where(x >= float(limit), dtype(limit - 1), inside)


def _count_zeros(op: Operation, source: Type, x: Array) -> Any:
    bits = _unsigned(x, source)
    if op.name == "math.cttz":
        return np.minimum(np.bitwise_count(np.subtract(bits, 1) & ~bits), source.width)
    for power in range((source.width - 1).bit_length()):
        bits = bits | bits >> (1 << power)
    return source.width - np.bitwise_count(bits)


def _fused_multiply_add(_: Operation, source: Type, *operands: Array) -> Any:
    """The product is exact in f64. The sum is rounded to odd, so that a second rounding is still right."""
    if source is f64:
        return None
    x, y, z = (_double(operand, source) for operand in operands)
    product = x * y
    total = np.asarray(product + z)
    taken = total - product
    lost = (product - (total - taken)) + (z - taken)
    must_move = np.isfinite(total) & (lost != 0) & (total.view(np.uint64) % 2 == 0)
    return np.where(must_move, np.nextafter(total, np.copysign(np.inf, lost)), total)


_SPECIAL: dict[str, Function] = {
    "arith.cmpi": _compare_integers,
    "arith.cmpf": _compare_floats,
    "arith.fptosi": _to_integer,
    "arith.fptoui": _to_integer,
    "math.ctlz": _count_zeros,
    "math.cttz": _count_zeros,
    "math.fma": _fused_multiply_add,
}
NAMES = (*_PLAIN, *_SPECIAL, "arith.select", "arith.bitcast")
"""The ops that `evaluate` knows."""


def _bitcast(x: Array, source: Type, result: Type) -> Array:
    bits = _unsigned(x, source) if source.is_integer else x.view(f"u{source.item_bytes}")
    return _stored(bits, result) if result.is_integer else np.asarray(bits).view(result.dtype)


def evaluate(op: Operation, operands: Sequence[Array]) -> Array | None:
    """The result of an elementwise op on arrays that broadcast together, or None if it cannot be known here."""
    if op.name not in NAMES:
        return None
    arrays = [np.asarray(x, value.type.dtype) for x, value in zip(operands, op.operands, strict=True)]
    source, result = op.operands[-1].type.element, op.result.type.element
    if op.name == "arith.select":
        return np.asarray(np.where(*arrays), result.dtype)
    rounds_twice = source.is_integer and source.width > 53 and result.is_float and result not in (f32, f64)
    if max(source.width, result.width) > 64 or source is tf32 or result in _UNFOLDED_RESULTS or rounds_twice:
        return None
    with np.errstate(all="ignore"):
        if op.name == "arith.bitcast":
            return np.asarray(_bitcast(arrays[0], source, result))
        if op.name in _SPECIAL:
            value = _SPECIAL[op.name](op, source, *arrays)
        else:
            read, function = _PLAIN[op.name]
            value = function(*(read(x, source) for x in arrays))
        return None if value is None else np.asarray(_stored(np.asarray(value), result))
