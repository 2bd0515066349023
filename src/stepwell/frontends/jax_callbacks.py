"""Pairs the callbacks in a program of JAX's with the Python functions that they stand for.

    stablehlo.custom_call @xla_ffi_python_cpu_callback(%token, %x) {mhlo.backend_config = {index = 2 : ui64}}

calls the third of the functions that JAX collected while it lowered the program. The types are read from the text, as a
program that is found in the cache is never parsed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from stepwell import abi
from stepwell.dtypes import dtype_named
from stepwell.runtime.callbacks import Callback, Kind

_CALL = re.compile(
    rf"custom_call @(?:{'|'.join(abi.JAX_CALLBACKS)})\(.*\{{index = (\d+) : ui64\}}.* : \((.*)\) -> (.*)"
)
_TENSOR = re.compile(r"tensor<((?:\d+x)*)(complex<\w+>|\w+)>")
_TOKEN = "!stablehlo.token"
_NAMES = {"i1": "bool", "bf16": "bfloat16", "complex<f32>": "complex64", "complex<f64>": "complex128"}
_FAMILIES = {"i": "int", "ui": "uint", "f": "float"}


def bind_callbacks(text: str, functions: Sequence[Callable[..., Any]]) -> dict[str, Callback]:
    """Each callback under the symbol that generated code knows it by."""
    bound = {}
    for index, operands, results in _CALL.findall(text) if functions else ():
        function = functions[int(index)]
        plain = _without_token(function) if operands.startswith(_TOKEN) else function
        bound[f"{abi.CALLBACK_PREFIX}{index}"] = Callback(plain, _kinds(operands), _kinds(results))
    return bound


def _without_token(function: Callable[..., Any]) -> Callable[..., Any]:
    """An ordered callback takes a token and gives it back. Generated code has none: it keeps every order."""
    return lambda *arrays: function(None, *arrays)[1:]


def _kinds(types: str) -> list[Kind]:
    return [
        Kind(tuple(map(int, sizes.split("x")[:-1])), dtype_named(_dtype_name(element)))
        for sizes, element in _TENSOR.findall(types)
    ]


def _dtype_name(element: str) -> str:
    """NumPy's name for an MLIR type: `uint8` for `ui8`, and `float8_e5m2` for `f8E5M2`."""
    if element in _NAMES:
        return _NAMES[element]
    family, width, variant = re.split(r"(\d+)", element, maxsplit=1)
    return f"{_FAMILIES[family]}{width}_{variant.lower()}".rstrip("_")
