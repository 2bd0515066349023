"""Computes StableHLO ops on splats and small constants, where NumPy gives exactly the specified result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.dialects.stablehlo import ELEMENTWISE
from stepwell.ir import Dense, Operation, Type, constant_of
from stepwell.ir.types import QuantizedType, bf16, f16, f32, f64, i1, integer_range
from stepwell.passes.general.arithmetic import COMPARISONS
from stepwell.sizes import is_symbolic, surely

Array = NDArray[Any]
Fold = Callable[..., Array | None]

MAX_ELEMENTS = 128
"""The size of the largest constant that is read or made. A splat may have any size."""

_KEEP_SPLATS = frozenset(
    f"stablehlo.{name}"
    for name in ("broadcast_in_dim", "dynamic_slice", "gather", "reshape", "reverse", "slice", "transpose")
)


def _is_native(type_: Type) -> bool:
    """Whether NumPy itself computes in the type."""
    element = type_.element
    return element in (f32, f64, i1) or (element.is_integer and element.width in (8, 16, 32, 64))


def _on(kinds: str, function: Callable[..., Array]) -> Fold:
    """An elementwise function, for NumPy's kinds of element: boolean, signed (i), unsigned and float."""
    return lambda op, *arrays: (
        function(*arrays) if _is_native(op.result.type) and arrays[0].dtype.kind in kinds else None
    )


def _remainder(op: Operation, x: Array, y: Array) -> Array | None:
    if not _is_native(op.result.type) or x.dtype.kind not in "iu" or not np.all(y > 0):
        return None
    return np.asarray(np.fmod(x, y))


def _divide(op: Operation, x: Array, y: Array) -> Array | None:
    if op.result.type.element in (f32, f64):
        return np.asarray(x / y)
    remainder = _remainder(op, x, y)
    return None if remainder is None else np.asarray((x - remainder) // y)


def _compare(op: Operation, x: Array, y: Array) -> Array | None:
    if not _is_native(op.operands[0].type) or op["compare_type"] == "TOTALORDER":
        return None
    return np.asarray(COMPARISONS[op["comparison_direction"].lower()](x, y))


def _convert(op: Operation, x: Array) -> Array | None:
    source, target = op.operands[0].type.element, op.result.type.element
    if target in (f16, bf16):  # NumPy may round twice, through f32, so the values must be exact there.
        is_exact = _is_native(source) and np.all(
            np.abs(x.astype(np.float64)) < 2**24 if source.is_integer else source is f32
        )
        return x.astype(np.float32).astype(target.dtype) if is_exact else None
    if not _is_native(target) or not (_is_native(source) or source in (f16, bf16)):
        return None
    if source.is_float and target.is_integer and target is not i1:
        least, greatest = integer_range(target)
        if not all(least <= item <= greatest for item in x.astype(np.float64).reshape(-1).tolist()):
            return None
    return x.astype(target.dtype)


def _broadcast_in_dim(op: Operation, x: Array) -> Array:
    axes = op["broadcast_dimensions"]
    shape = [x.shape[axes.index(axis)] if axis in axes else 1 for axis in range(op.result.type.rank)]
    return np.broadcast_to(x.transpose(sorted(range(x.ndim), key=axes.__getitem__)).reshape(shape), op.result.shape)


MOVEMENTS: dict[str, Fold] = {
    "stablehlo.broadcast_in_dim": _broadcast_in_dim,
    "stablehlo.concatenate": lambda op, *arrays: np.concatenate(arrays, op["dimension"]),
    "stablehlo.reshape": lambda op, x: x.reshape(op.result.shape),
    "stablehlo.reverse": lambda op, x: np.flip(x, op["dimensions"]),
    "stablehlo.slice": lambda op, x: x[tuple(map(slice, op["start_indices"], op["limit_indices"], op["strides"]))],
    "stablehlo.transpose": lambda op, x: x.transpose(op["permutation"]),
}
_FOLDS: dict[str, Fold] = {
    **MOVEMENTS,
    "stablehlo.abs": _on("if", np.abs),
    "stablehlo.add": _on("biuf", np.add),
    "stablehlo.and": _on("biu", np.bitwise_and),
    "stablehlo.clamp": _on("iu", lambda low, x, high: np.minimum(np.maximum(x, low), high)),
    "stablehlo.compare": _compare,
    "stablehlo.convert": _convert,
    "stablehlo.divide": _divide,
    "stablehlo.maximum": _on("biu", np.maximum),
    "stablehlo.minimum": _on("biu", np.minimum),
    "stablehlo.multiply": _on("biuf", np.multiply),
    "stablehlo.negate": _on("iuf", np.negative),
    "stablehlo.not": _on("biu", np.invert),
    "stablehlo.or": _on("biu", np.bitwise_or),
    "stablehlo.remainder": _remainder,
    "stablehlo.select": lambda op, *arrays: np.where(*arrays),
    "stablehlo.sign": _on("i", np.sign),
    "stablehlo.sqrt": _on("f", np.sqrt),
    "stablehlo.subtract": _on("iuf", np.subtract),
    "stablehlo.xor": _on("biu", np.bitwise_xor),
}

FOLDABLE = frozenset(_FOLDS) | _KEEP_SPLATS


def is_quantized(op: Operation) -> bool:
    return any(isinstance(value.type.element, QuantizedType) for value in (*op.operands, *op.results))


def fold(op: Operation) -> Dense | None:
    """The result of an op in `FOLDABLE`, if its operands are constants and it is cheap and exact to compute."""
    first = constant_of(op.operands[0])
    if not isinstance(first, Dense) or not (type_ := op.result.type).is_static or is_quantized(op):
        return None
    if first.is_splat and op.name in _KEEP_SPLATS and first.type.size:
        return Dense(type_, first.data)
    constants = [constant_of(operand) for operand in op.operands]
    if op.name not in _FOLDS or not all(isinstance(each, Dense) for each in constants):
        return None
    if op.name in ELEMENTWISE and all(each.is_splat for each in constants):
        arrays = [each.data for each in constants]
    elif all(
        surely(MAX_ELEMENTS, value.type.size) and not is_symbolic(value.type.size)
        for value in (*op.operands, op.result)
    ):
        arrays = [each.array for each in constants]
    else:
        return None
    with np.errstate(all="ignore"):
        result = _FOLDS[op.name](op, *arrays)
    if result is None:
        return None
    array = np.array(result, order="C")
    is_splat = array.size > 1 and array.tobytes() == array.reshape(-1)[:1].tobytes() * array.size
    return Dense(type_, array.reshape(-1)[:1] if is_splat else array)
