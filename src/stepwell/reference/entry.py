"""Calls a function as its callers would, whatever passes have done to its signature."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stepwell.dialects import func
from stepwell.dialects.stablehlo.control import leaf_types
from stepwell.dialects.stepwell import ENCODING, OUTPUT, RESULT
from stepwell.errors import ArgumentError, RunError
from stepwell.ir import DYNAMIC, MemRefType, Operation, Type
from stepwell.ir.types import TupleType, token
from stepwell.reference.machine import Machine
from stepwell.reference.memref import View, elements
from stepwell.reference.numbers import Array


def find_function(module: Operation, name: str | None) -> Operation:
    """The function of that name, or else `main`, or the only public one."""
    functions = {function["sym_name"]: function for function in func.functions(module)}
    public = [key for key, function in functions.items() if func.is_public(function)]
    wanted = name if name is not None else public[0] if len(public) == 1 else "main"
    if wanted not in functions:
        raise ArgumentError(f"there is no function '{wanted}': the public ones are {', '.join(public) or 'none'}")
    return functions[wanted]


def _flattened(x: Any, type_: Type) -> list[Any]:
    """Callers pass and get the members of a tuple one by one, and no tokens."""
    if isinstance(type_, TupleType):
        return [leaf for pair in zip(x, type_.members, strict=True) for leaf in _flattened(*pair)]
    return [] if type_ is token else [x]


def _checked(m: Machine, position: int, given: Any, type_: Type) -> Array:
    x, shape = np.asarray(given), m.shape(type_)
    if isinstance(given, int | float | complex) and not isinstance(given, np.generic):
        x = x.astype(type_.dtype) if np.can_cast(x.dtype, type_.dtype, "same_kind") else x
    x = x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))
    names = {type_.dtype.name, f"u{type_.dtype.name}" if type_.element.text.startswith("i") else None}
    fits = x.ndim == len(shape) and all(size in (DYNAMIC, found) for size, found in zip(shape, x.shape, strict=True))
    if x.dtype.name not in names or not fits:
        raise ArgumentError(f"argument {position}: expected {type_}, but got {x.dtype.name} of shape {list(x.shape)}")
    return x


def _reinterpreted(x: Array, type_: Type, shape: Sequence[int]) -> Array:
    """The same bytes as another type."""
    if x.dtype == type_.dtype and DYNAMIC in shape:
        return x
    flat = np.ascontiguousarray(x).reshape(-1).view(type_.dtype)
    return flat.reshape(x.shape if DYNAMIC in shape else shape)


def _argument(m: Machine, type_: Type, seen_as: Type, given: Iterator[tuple[int, Any]]) -> Any:
    if isinstance(type_, TupleType):
        return tuple(_argument(m, member, member, given) for member in type_.members)
    if type_ is token:
        return np.zeros(0, bool)
    x = _reinterpreted(_checked(m, *next(given), seen_as), type_, m.shape(type_))
    if not isinstance(type_, MemRefType):
        return m.rounding.hold(x, type_)
    view = View.allocate(x.shape, type_)
    view.array[...] = x
    return view


def _result(m: Machine, x: Any, type_: Type, seen_as: Type) -> Array:
    x = np.array(elements(x))
    return x if seen_as is type_ else _reinterpreted(x.astype(type_.dtype), seen_as, m.shape(seen_as))


def call(m: Machine, function: Operation, arrays: Sequence[Any]) -> list[Array]:
    """The results. A memref argument that the function changes is changed in the caller's array too."""
    signature = function["function_type"]
    parameters = list(zip(signature.inputs, func.argument_attributes(function), strict=True))
    count = sum(len(leaf_types(type_)) for type_, attributes in parameters if RESULT not in attributes)
    if len(arrays) != count:
        raise ArgumentError(f"@{function['sym_name']} takes {count} arguments, but got {len(arrays)}")
    given = enumerate(arrays)
    arguments = [
        View.allocate(type_.shape, type_) if RESULT in each else _argument(m, type_, each.get(ENCODING, type_), given)
        for type_, each in parameters
    ]
    try:
        with np.errstate(all="ignore"):
            returned = m.call(function["sym_name"], arguments)
    except RecursionError:
        raise function.error("calls functions more deeply than the reference interpreter can", RunError) from None

    results = [
        _result(m, leaf, leaf_type, each.get(ENCODING, leaf_type))
        for x, type_, each in zip(returned, signature.results, func.result_attributes(function), strict=True)
        for leaf, leaf_type in zip(_flattened(x, type_), leaf_types(type_), strict=True)
    ]
    placed, position = {}, 0
    for x, (type_, each) in zip(arguments, parameters, strict=True):
        if isinstance(x, View):
            value = _result(m, x, type_, each.get(ENCODING, type_))
            if RESULT in each or OUTPUT in each:
                placed[int(each[RESULT] if RESULT in each else each[OUTPUT])] = value
            else:
                _write_back(position, arrays[position], value)
        position += len(leaf_types(type_))
    for number in sorted(placed):
        results.insert(number, placed[number])
    return results


def _write_back(position: int, given: Any, value: Array) -> None:
    if isinstance(given, np.ndarray) and given.astype(given.dtype.newbyteorder("=")).tobytes() != value.tobytes():
        if not given.flags.writeable:
            raise ArgumentError(f"argument {position} is written by the function, but its array is read-only")
        given[...] = value.view(given.dtype.newbyteorder("="))
