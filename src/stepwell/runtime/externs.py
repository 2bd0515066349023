"""Finds the C functions that a program calls."""

from __future__ import annotations

import ctypes
import importlib
from typing import Any

from stepwell.errors import ArgumentError, RunError
from stepwell.runtime.native import capsule_address

_PROVIDERS = ("lapack", "mpi")
"""Modules of this package with a function `address(symbol) -> int | None`, which is None for another's symbol."""

_registered: dict[str, tuple[int, object]] = {}


def register_custom_call(name: str, function: Any) -> None:
    """Make `stablehlo.custom_call @name` call a C function, in the modules that are compiled or loaded afterwards.

    `function` is a ctypes function, a PyCapsule or an address.
    """
    if type(function).__name__ == "PyCapsule":
        address = capsule_address(function)
    elif isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        address = ctypes.cast(function, ctypes.c_void_p).value or 0
    else:
        address = function if type(function) is int else 0
    if not isinstance(name, str) or address <= 0:
        raise ArgumentError(
            f"expected a name and a ctypes function, a PyCapsule or an address, found {name!r} and {function!r}"
        )
    _registered[name] = address, function


def resolve(symbol: str) -> tuple[int, object]:
    """The address of a function, and what must be kept for it to stay valid."""
    if symbol in _registered:
        return _registered[symbol]
    for provider in _PROVIDERS:
        try:
            module = importlib.import_module(f"stepwell.runtime.{provider}")
        except ModuleNotFoundError:
            continue
        if address := module.address(symbol):
            return address, None
    if "python" in symbol and "callback" in symbol:
        raise RunError(
            f"the program calls back into Python ({symbol}), as jax.debug.print does, and native code cannot"
        )
    raise RunError(
        f"the program makes the custom call {symbol!r}, which no C function is bound to: "
        "bind one with stepwell.register_custom_call"
    )
