"""Finds the C functions that a program calls."""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Iterable, Mapping
from typing import Any

from stepwell.abi import CALLBACK_PREFIX
from stepwell.errors import ArgumentError, RunError
from stepwell.runtime.callbacks import Callback
from stepwell.runtime.native import capsule_address

_PROVIDERS = ("lapack", "mpi")
"""Modules of this package with a function `address(symbol) -> int | None`, which is None for another's symbol."""

_CALLS_BACK = "the program calls back into Python, as jax.debug.print does"

_registered: dict[str, tuple[int, object]] = {}


class UnboundCallError(RunError):
    """No C function stands behind a custom call."""

    symbol = ""


def register_custom_call(name: str, function: Any) -> None:
    """Make `stablehlo.custom_call @name` call a C function, in the modules that have not been called yet.

    `function` is a ctypes function, a PyCapsule or an address.
    """
    if type(function).__name__ == "PyCapsule":
        address = capsule_address(function)
    elif isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        address = ctypes.cast(function, ctypes.c_void_p).value or 0
    else:
        address = function if type(function) is int else 0
    if not isinstance(name, str) or not 0 < address < 1 << 64:
        raise ArgumentError(
            f"expected a name and a ctypes function, a PyCapsule or an address, found {name!r} and {function!r}"
        )
    _registered[name] = address, function


def refuse_callbacks(symbols: Iterable[str]) -> None:
    """A file cannot hold the Python functions of this process."""
    if any(symbol.startswith(CALLBACK_PREFIX) for symbol in symbols):
        raise ArgumentError(f"{_CALLS_BACK}, so it cannot be saved: take the callbacks out, and compile it again")


def resolve(symbol: str, callbacks: Mapping[str, Callback] | None = None) -> tuple[int, object]:
    """The address of a function, and what must be kept for it to stay valid. `callbacks` are the program's own."""
    if callbacks and symbol in callbacks:
        return callbacks[symbol].address, callbacks[symbol]
    if symbol in _registered:
        return _registered[symbol]
    for provider in _PROVIDERS:
        if address := importlib.import_module(f"stepwell.runtime.{provider}").address(symbol):
            return address, None
    error = UnboundCallError(
        f"{_CALLS_BACK}, and its text does not hold the function: give JAX's Lowered, or use stepwell.jit"
        if symbol.startswith(CALLBACK_PREFIX)
        else f"the program makes the custom call {symbol!r}, which no C function is bound to: "
        "bind one with stepwell.register_custom_call"
    )
    error.symbol = symbol
    raise error
