"""The spelling of strings, numbers and dense constants, in both directions."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.ir.attributes import Dense
from stepwell.ir.types import ComplexType, QuantizedType, Type, i1, tf32, wrap_integer

BARE_NAME = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)
_ESCAPE = re.compile(rb"\\(?:([0-9A-Fa-f]{2})|(.))", re.DOTALL)
_NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t"}
_TF32_SHIFT = 13  # A tf32 is held as the f32 of the same value.
_MOST_LISTED_ELEMENTS = 100


def quote(text: str) -> str:
    data = text.encode("utf-8", "surrogateescape")
    parts = (
        "\\\\" if byte == 92 else chr(byte) if 32 <= byte < 127 and byte != 34 else f"\\{byte:02X}" for byte in data
    )
    return f'"{"".join(parts)}"'


def unquote(literal: str) -> str:
    if "\\" not in literal:
        return literal[1:-1]
    data = _ESCAPE.sub(
        lambda m: bytes([int(m[1], 16)]) if m[1] else _NAMED_ESCAPES.get(m[2], m[2]),
        literal[1:-1].encode("utf-8", "surrogateescape"),
    )
    return data.decode("utf-8", "surrogateescape")


def name_text(name: str) -> str:
    return name if BARE_NAME.fullmatch(name) else quote(name)


def symbol_text(name: str) -> str:
    return f"@{name_text(name)}"


def _bits_dtype(type_: Type) -> np.dtype[Any]:
    return np.dtype(f"u{type_.item_bytes}")


def number_from_text(text: str, type_: Type) -> Any:
    """The scalar that a literal spells. For a float, hex gives the bits. Raises ValueError if it does not fit."""
    if type_.is_float:
        if "x" not in text:
            with np.errstate(all="ignore"):
                return np.float64(text).astype(type_.dtype)
        bits = int(text, 16)
        if bits < 0 or bits >> type_.width:
            raise ValueError(text)
        return np.array(bits << _TF32_SHIFT if type_ is tf32 else bits, _bits_dtype(type_)).view(type_.dtype)[()]
    value = int(text == "true") if text in ("true", "false") else int(text, 16 if "x" in text else 10)
    least = 0 if type_.is_unsigned else -(1 << (type_.width - 1))
    if not type_.is_integer or not least <= value < 1 << type_.width:
        raise ValueError(text)
    return wrap_integer(value, type_)


def number_text(value: Any, type_: Type) -> str:
    """A literal that reads back to the same bits, in MLIR's style."""
    if isinstance(type_, ComplexType):
        return f"({number_text(value.real, type_.part)},{number_text(value.imag, type_.part)})"
    if type_ is i1:
        return "true" if value else "false"
    if not type_.is_float:
        return str(int(value))
    scalar = np.asarray(value).astype(type_.dtype)
    with np.errstate(all="ignore"):
        number = float(scalar)
    if not math.isfinite(number):
        bits = int(scalar.view(_bits_dtype(type_)))
        return f"0x{bits >> _TF32_SHIFT if type_ is tf32 else bits:X}"
    short = f"{number:.5e}".replace("e", "0e")
    if float(number_from_text(short, type_)) == number:
        return short
    text = f"{number:.{17 if type_.width == 64 else 9}G}"
    return text if "." in text else text.replace("E", ".0E") if "E" in text else f"{text}.0"


def _stored_element(type_: Type) -> Type:
    return type_.element.storage if isinstance(type_.element, QuantizedType) else type_.element


def elements_from_texts(texts: list[str], type_: Type) -> NDArray[Any]:
    """The flat array that a list of literals spells. A complex element takes two."""
    element = _stored_element(type_)
    scalar = element.part if isinstance(element, ComplexType) else element
    if scalar.is_float and not any("x" in text for text in texts):
        with np.errstate(all="ignore"):
            array = np.array(texts, np.float64).astype(scalar.dtype)
    else:
        array = np.array([number_from_text(text, scalar) for text in texts], scalar.dtype)
    if isinstance(element, ComplexType) and scalar.width < 32:
        array = array.astype(np.float32)
    return array.view(element.dtype) if isinstance(element, ComplexType) else array


def elements_from_bytes(data: bytes | memoryview, type_: Type) -> NDArray[Any]:
    """The flat array, or the one element of a splat, in a hex string or a blob."""
    element = _stored_element(type_)
    if element is i1 and len(data) != type_.size:  # Older MLIR packs booleans eight to a byte.
        bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").astype(bool)
        return bits[:1] if len(data) == 1 and type_.size > 8 else bits[: type_.size]
    if element is tf32:
        rows = np.frombuffer(data, np.uint8).reshape(-1, 3).astype(np.uint32)
        words: NDArray[Any] = (rows[:, 0] | rows[:, 1] << 8 | rows[:, 2] << 16) << _TF32_SHIFT
        return words.view(np.float32)
    if element is i1:
        return np.frombuffer(data, np.uint8).astype(bool)
    return np.frombuffer(data, element.dtype)


def elements_bytes(dense: Dense) -> bytes:
    array = np.ascontiguousarray(dense.array)
    if dense.type.element is tf32:
        return (array.reshape(-1, 1).view(np.uint32) >> _TF32_SHIFT).view(np.uint8)[:, :3].tobytes()
    return array.tobytes()


def elements_text(dense: Dense) -> str:
    """What stands between `dense<` and `>`."""
    element = _stored_element(dense.type)

    def nested(array: NDArray[Any]) -> str:
        if array.ndim == 0:
            return number_text(array[()], element)
        return f"[{', '.join(nested(array[i, ...]) for i in range(len(array)))}]"

    if dense.data.size == 0:
        return ""
    if dense.data.size > _MOST_LISTED_ELEMENTS and element.width % 8 == 0 and element.width == 8 * element.item_bytes:
        return f'"0x{elements_bytes(dense).hex().upper()}"'
    flat = dense.data.reshape(-1)
    return nested(flat[0, ...] if flat.tobytes() == flat[:1].tobytes() * flat.size else dense.data)
