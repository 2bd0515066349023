"""Reads files of arrays."""

from __future__ import annotations

import glob
import json
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, NoReturn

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
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_NUMPY_ERRORS = (
    EOFError, MemoryError, NotImplementedError, RuntimeError, SyntaxError, TypeError, ValueError,
    tokenize.TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip
_FOLDER_PATTERNS = ("*.safetensors.index.json", "*.safetensors", "*.npz")


@dataclass(frozen=True)
class Unusable:
    """An entry that gives no array. That is an error only if the program needs it."""

    reason: str

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise ArgumentError(self.reason)


Weights = dict[str, NDArray[Any] | Unusable]


def read_weights(paths: Iterable[str]) -> Weights:
    """The entries of files, of the shards that indexes list, and of folders of either."""
    weights: Weights = {}
    origins: dict[str, str] = {}
    for path, listed in weight_files(paths).items():
        entries = _read_file(path)
        for key in entries if listed is None else listed:
            weights[key] = entries.get(key, Unusable(f"{path} lacks {key!r}, which its index says that it holds"))
            if origins.setdefault(key, path) != path:
                weights[key] = Unusable(f"{key!r} is in both {origins[key]} and {path}: bind only one of them")
    return weights


def weight_files(paths: Iterable[str]) -> dict[str, list[str] | None]:
    """The files that the paths stand for. A shard comes with the keys that its index gives it."""
    found: dict[str, list[str] | None] = {}
    for path in paths:
        for name in _in_folder(path) if os.path.isdir(path) else [path]:
            found |= _read_index(name) if name.lower().endswith(".json") else {name: None}
    return found


def _in_folder(folder: str) -> list[str]:
    for pattern in _FOLDER_PATTERNS:
        if names := glob.glob(pattern, root_dir=folder):
            return [os.path.join(folder, name) for name in sorted(names)]
    raise ArgumentError(f"the folder {folder} holds no weights: expected {' or '.join(_FOLDER_PATTERNS)}")


def _read_index(path: str) -> dict[str, list[str]]:
    """The keys of each shard. Hugging Face writes `{"weight_map": {key: file}}`."""
    with files.reporting("read", path):
        data = Path(path).read_bytes()
    try:
        index = json.loads(data)
    except (RecursionError, ValueError) as error:
        raise ArgumentError(f"{path} cannot be read as JSON: {error}") from None
    places = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(places, dict) or not all(isinstance(shard, str) for shard in places.values()):
        raise ArgumentError(f"{path} is not a checkpoint's index: expected a 'weight_map' from names to files")
    shards: dict[str, list[str]] = {}
    for key, shard in places.items():
        shards.setdefault(str(Path(path).parent / shard), []).append(key)
    return shards


def _read_file(name: str) -> Weights:
    """The entries of a .safetensors file, which are mapped, or of a .npz file. Nothing is unpickled."""
    with files.reporting("read", name), open(name, "rb") as file:
        start = file.read(256)
        if start[5:9] == b"\0\0\0{":
            return _read_safetensors(name)
        what, _ = identify(start) or ("of another kind", "")
        if what == "a .npz archive":
            file.seek(0)
            return _read_npz(name, file)
    raise ArgumentError(f"{name} is {what}, and weights must be in a .safetensors or .npz file: save them as one")


def _read_npz(name: str, file: Any) -> Weights:
    def entry(key: str) -> NDArray[Any] | Unusable:
        try:
            return np.asarray(archive[key])
        except _NUMPY_ERRORS as error:
            return Unusable(f"{name} cannot be read as a .npz file, at {key!r}: {error}")

    try:
        with np.load(file, allow_pickle=False) as archive:
            return {key: entry(key) for key in archive}
    except _NUMPY_ERRORS as error:
        raise ArgumentError(f"{name} cannot be read as a .npz file: {error}") from None


def _read_safetensors(name: str) -> Weights:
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
    arrays: Weights = {}
    for key in keys:
        kind, shape, (start, _) = (header[key][field] for field in ("dtype", "shape", "data_offsets"))
        if kind not in _SAFETENSORS_TYPES or len(shape) > 64 or math.prod(filter(None, shape)) >> 48:
            arrays[key] = Unusable(f"{name} holds {key!r} as {kind} of shape {shape}, which no NumPy array can be")
        else:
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
