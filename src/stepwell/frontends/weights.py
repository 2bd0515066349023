"""Reads files of arrays."""

from __future__ import annotations

import json
import math
import os
import tokenize
import zipfile
import zlib
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from stepwell import files
from stepwell.dtypes import dtype_named
from stepwell.errors import ArgumentError
from stepwell.frontends.sources import identify

_SAFETENSORS_TYPES = {
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)},
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
}
_NUMPY_ERRORS = (
    EOFError, MemoryError, NotImplementedError, RuntimeError, SyntaxError, TypeError, ValueError,
    tokenize.TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def read_weights(path: files.AnyPath) -> dict[str, NDArray[Any]]:
    """The arrays of a .safetensors file, which are mapped, or of a .npz file. Nothing is unpickled."""
    with files.reporting("read", path), open(path, "rb") as file:
        name, start = os.fspath(path), file.read(256)
        if start[5:9] == b"\0\0\0{":
            return _read_safetensors(name)
        what, _ = identify(start) or ("of another kind", "")
        if what == "a .npz archive":
            file.seek(0)
            return _read_npz(name, file)
    raise ArgumentError(f"{name} is {what}, and weights must be in a .safetensors or .npz file: save them as one")


def _read_npz(name: str, file: Any) -> dict[str, NDArray[Any]]:
    try:
        with np.load(file, allow_pickle=False) as archive:
            return {key: np.asarray(array) for key, array in archive.items()}
    except _NUMPY_ERRORS as error:
        raise ArgumentError(f"{name} cannot be read as a .npz file: {error}") from None


def _read_safetensors(name: str) -> dict[str, NDArray[Any]]:
    """The library checks the file. It would copy the tensors, so they are found through the header."""
    import safetensors

    try:
        with safetensors.safe_open(name, "np") as checked:
            keys = checked.keys()
    except safetensors.SafetensorError as error:
        raise ArgumentError(f"{name} cannot be read as a .safetensors file: {error}") from None
    data = np.asarray(np.memmap(name, mode="r"))
    body = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:body].tobytes())
    arrays = {}
    for key in keys:
        kind, shape, (start, _) = (header[key][field] for field in ("dtype", "shape", "data_offsets"))
        if kind not in _SAFETENSORS_TYPES or len(shape) > 64 or math.prod(filter(None, shape)) >> 48:
            raise ArgumentError(f"{name} holds {key!r} as {kind} of shape {shape}, which no NumPy array can be")
        arrays[key] = np.ndarray(shape, dtype_named(_SAFETENSORS_TYPES[kind]), data, body + start)
    return arrays


def read_arrays(path: files.AnyPath) -> list[NDArray[Any]]:
    """The arrays of a .npy file. Most have one, but more can be appended."""
    found: list[NDArray[Any]] = []
    with files.reporting("read", path), open(path, "rb") as file:
        stream = file if file.seekable() else SimpleNamespace(read=file.read)  # NumPy seeks in any real file.
        try:
            while not found or file.peek(1):
                found.append(np.lib.format.read_array(stream, allow_pickle=False))
        except _NUMPY_ERRORS as error:
            raise ArgumentError(f"{os.fspath(path)} cannot be read as a .npy file: {error}") from None
    return found


def write_array(file: BinaryIO, array: NDArray[Any]) -> None:
    """Write in the .npy format. It has no names for ml_dtypes' types, so those are kept as bytes of their size."""
    is_named = array.dtype.type.__module__ == "numpy"
    np.save(SimpleNamespace(write=file.write), array if is_named else array.view(f"V{array.itemsize}"))
