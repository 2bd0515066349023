"""Custom calls: those that JAX emits, and C functions, which are simply called."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell.dialects.stablehlo import Window
from stepwell.dialects.stablehlo.control import extern_symbol, unmet_convention
from stepwell.errors import RunError
from stepwell.ir import Operation, Region
from stepwell.ir.types import token
from stepwell.reference import numbers
from stepwell.reference.lapack import call_lapack
from stepwell.reference.machine import MEANINGS, Machine, Meaning, meaning
from stepwell.reference.memref import View
from stepwell.reference.numbers import Array
from stepwell.reference.stablehlo_movement import top_k
from stepwell.reference.stablehlo_random import random_bits
from stepwell.reference.stablehlo_regions import reduce_window, sort


def _annotation(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    return list(operands)


def _shape_assertion(m: Machine, op: Operation, *operands: Array) -> None:
    holds, *sizes = operands
    if not holds:
        message = re.sub(r"\{(\d+)\}", lambda match: str(sizes[int(match[1])]), op.attributes["error_message"])
        raise RunError(message, op.location)


def _approximate_top_k(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    """An exact answer is always a valid one."""
    axis = op.attributes["mhlo.backend_config"]["reduction_dim"]
    k = int(operands[-1]) if len(operands) % 2 else op.result.shape[axis]
    return [np.take(x, np.arange(k), axis) for x in sort(m, _called(m, op), operands[: len(op.results)], axis)]


def _called(m: Machine, op: Operation) -> Region:
    return m.symbols[op["called_computations"][0]].regions[0]


def _dynamic_reduce_window(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    sizes, strides, base_dilations, dilations, padding = (tuple(x.tolist()) for x in operands[-5:])
    return reduce_window(m, op, _called(m, op), Window(sizes, strides, padding, base_dilations, dilations, ()))


def _dynamic_random_bits(m: Machine, op: Operation, state: Array, shape: Array) -> list[Array]:
    return random_bits(op, state, tuple(shape.tolist()))


def _dynamic_top_k(m: Machine, op: Operation, x: Array, k: Array) -> list[Array]:
    return top_k(op, x, int(k))


def _same_as(name: str) -> Meaning:
    return lambda *arguments: MEANINGS[name](*arguments)


CUSTOM_CALLS: dict[str, Meaning] = {
    "Sharding": _annotation,
    "LayoutConstraint": _annotation,
    "annotate_device_placement": _annotation,
    "shape_assertion": _shape_assertion,
    "cpu_lgamma_ffi": _same_as("chlo.lgamma"),
    "cpu_digamma_ffi": _same_as("chlo.digamma"),
    "ApproxTopK": _approximate_top_k,
    "stablehlo.dynamic_approx_top_k": _approximate_top_k,
    "stablehlo.dynamic_reduce_window": _dynamic_reduce_window,
    "stablehlo.dynamic_rng_bit_generator": _dynamic_random_bits,
    "stablehlo.dynamic_top_k": _dynamic_top_k,
}


@meaning("stablehlo.custom_call")
def _custom_call(m: Machine, op: Operation, *operands: Any) -> Any:
    target = op["call_target_name"]
    return CUSTOM_CALLS.get(target, call_lapack if target.startswith("lapack_") else _bound_call)(m, op, *operands)


def _call_c(m: Machine, op: Operation, symbol: str, arguments: Sequence[Any], packed: bool, checked: bool) -> None:
    if m.externs is None:
        raise op.error(f"calls '{symbol}', which the reference interpreter does not know", RunError)
    arguments = [(ctypes.c_void_p * len(arguments))(*arguments)] if packed else arguments
    status = ctypes.CFUNCTYPE(ctypes.c_int32, *map(type, arguments))(m.externs(symbol))(*arguments)
    if checked and status:
        raise op.error(f"called '{symbol}', which returned {status}", RunError)


def _bound_call(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    def laid_out(x: Array, layout: Any) -> Array:
        order = range(x.ndim) if layout is None else layout.array.ravel()[::-1]
        return np.array(x.transpose(order), order="C").transpose(np.argsort(order))

    if reason := unmet_convention(op):
        raise op.error(reason, RunError)
    values = [*op.operands, *op.results]
    arrays = [
        np.zeros(()) if v.type is token else np.asarray(x, v.type.dtype)
        for x, v in zip(operands, op.operands, strict=True)
    ]
    results = [np.zeros(()) if v.type is token else numbers.undefined(v.shape, v.type) for v in op.results]
    for alias in map(str, op["output_operand_aliases"]):
        found = (re.search(rf"{key}\s*=\s*\[?\s*(\d+)", alias) for key in ("output_tuple_indices", "operand_index"))
        result, operand = (int(match[1]) if match else 0 for match in found)
        results[result] = arrays[operand]
    layouts = [*(op["operand_layouts"] or [None] * len(arrays)), *(op["result_layouts"] or [None] * len(results))]
    buffers = list(map(laid_out, [*arrays, *results], layouts))
    pointers = [x.ctypes.data for x, value in zip(buffers, values, strict=True) if value.type is not token]
    _call_c(m, op, extern_symbol(op), pointers, packed=True, checked=True)
    return buffers[len(arrays) :]


@meaning("stepwell.extern_call")
def _extern_call(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    arrays = [x.array if isinstance(x, View) else np.array(x, order="C") for x in operands]
    arguments = [
        np.ctypeslib.as_ctypes(x) if value.type.element is value.type else ctypes.c_void_p(x.ctypes.data)
        for x, value in zip(arrays, op.operands, strict=True)
    ]
    arguments = arguments if op["order"] is None else [arguments[position] for position in op["order"]]
    _call_c(m, op, op["symbol"], arguments, op["packed"], op["checked"])
    return arrays[len(arrays) - len(op.results) :]
