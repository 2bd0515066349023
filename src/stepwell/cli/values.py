"""Arrays on the command line, spelled as iree-run-module spells them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell import files
from stepwell.errors import ArgumentError
from stepwell.frontends.weights import read_arrays
from stepwell.ir import types
from stepwell.runtime.arrays import type_text

MAX_PRINTED = 1024

_TYPED = re.compile(r"\s*(?:tensor<)?((?:[0-9]{1,18}x)*)(complex<f\d+>|[A-Za-z]\w*)>?\s*(?:=(.*))?", re.DOTALL)
_BOOLEANS = {"0": False, "1": True, "false": False, "true": True}
_ELEMENTS = {
    type_.text: type_
    for type_ in (
        *(types.IntegerType(width, prefix) for width in (1, 2, 4, 8, 16, 32, 64) for prefix in ("i", "si", "ui")),
        *types.FLOATS.values(),
        types.ComplexType(types.f32),
        types.ComplexType(types.f64),
        types.index,
    )
}


def parse_inputs(texts: Iterable[str]) -> list[Any]:
    """The arguments. Of a .npy file, `@x.npy` is the first array, `+x.npy` the next, and `*x.npy` all the rest."""
    found: list[Any] = []
    unread: dict[str, list[NDArray[Any]]] = {}
    for text in texts:
        mark, path = text[:1], text[1:]
        if mark not in ("@", "*") and not (mark == "+" and path.endswith(".npy")):
            found.append(parse_input(text))
            continue
        left = read_arrays(path) if mark == "@" or path not in unread else unread[path]
        if not left:
            raise ArgumentError(f"{path} has no more arrays for the input {text}")
        count = len(left) if mark == "*" else 1
        found += left[:count]
        unread[path] = left[count:]
    return found


def parse_input(text: str) -> Any:
    """An array, or a bare number, which will take the type of its argument."""
    for read in (int, float, {"false": False, "true": True}.__getitem__):
        try:
            return read(text)
        except (KeyError, ValueError):
            continue
    typed = _TYPED.fullmatch(text)
    if typed is None or typed[2] not in _ELEMENTS:
        raise ArgumentError(f"cannot read the input {text[:80]!r}: expected the like of 2x2xf32=1,2,3,4 or @x.npy")
    shape, dtype, body = tuple(map(int, typed[1].split("x")[:-1])), _ELEMENTS[typed[2]].dtype, (typed[3] or "0").strip()
    what = f"the input {typed[1]}{typed[2]}"
    elements = _raw(body[1:], dtype, what) if body.startswith("@") else _listed(body, typed[2], dtype, what)
    is_splat = elements.size == 1 and not body.startswith("@")
    if elements.size != math.prod(shape) and not is_splat:
        raise ArgumentError(f"{what} needs {math.prod(shape)} values, but has {elements.size}")
    try:
        return np.full(shape, elements[0], dtype) if is_splat else elements.reshape(shape)
    except (MemoryError, ValueError):
        raise ArgumentError(f"{what} is too large for this machine") from None


def _raw(path: str, dtype: np.dtype[Any], what: str) -> NDArray[Any]:
    with files.reporting("read", path):
        data = bytearray(Path(path).read_bytes())
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        raise ArgumentError(f"{what} takes raw elements, and {path} is a .npy file: give it as @{path} alone")
    if len(data) % dtype.itemsize:
        raise ArgumentError(f"{what} has elements of {dtype.itemsize} bytes, but {path} has {len(data)} bytes")
    return np.frombuffer(data, dtype)


def _listed(body: str, element: str, dtype: np.dtype[Any], what: str) -> NDArray[Any]:
    values = []
    for word in re.findall(r"[^\s,\[\]]+", body):
        try:
            values.append(_number(word, element, dtype))
        except (KeyError, ValueError):
            raise ArgumentError(f"{what} has the value {word[:40]!r}, which is not of the type {element}") from None
    with np.errstate(all="ignore"):
        return np.array(values, dtype)


def _number(word: str, element: str, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "b":
        return _BOOLEANS[word.lower()]
    if "int" not in dtype.name:
        number = complex(word) if dtype.kind == "c" else float(word)
        with np.errstate(all="ignore"):
            overflows = not np.isfinite(np.array(number, dtype)) and not re.search("(?i)inf|nan", word)
        if overflows:
            raise ValueError(word)
        return number
    value, bits = int(word, 16 if "0x" in word else 10), int(re.sub(r"\D", "", dtype.name))
    least = 0 if element.startswith("ui") else -(1 << (bits - 1))
    is_signless = element[0] == "i" and element != "index"
    if not least <= value < (1 << bits if is_signless else least + (1 << bits)):
        raise ValueError(word)
    return (value - least) % (1 << bits) + least


def show(array: NDArray[Any], limit: int = MAX_PRINTED) -> str:
    """`2x2xf32=[1 2][3 4]`, which `parse_input` reads. After `limit` elements, the rest are left out."""
    words = [_word(value) for value in array.reshape(-1)[:limit]]
    spans = [math.prod(array.shape[axis:]) for axis in range(1, array.ndim)]
    text = ""
    for i, word in enumerate(words):
        opened, closed = (sum(place % span == 0 for span in spans) for place in (i, i + 1))
        text += ("[" * opened or " " * (i > 0)) + word + "]" * closed
    return f"{type_text(array.shape, str(types.from_dtype(array.dtype)))}={text}{'...' * (array.size > limit)}"


def _word(value: Any) -> str:
    return str(int(value)) if value.dtype.kind == "b" else str(value).strip("()").removesuffix(".0")
