"""Saved modules. docs/shipping.md describes the format."""

from __future__ import annotations

import dataclasses
import itertools
import json
import mmap
import os
import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import xxhash

from stepwell import abi, files
from stepwell.dtypes import dtype_named
from stepwell.errors import RunError
from stepwell.records import from_plain
from stepwell.runtime.externs import refuse_callbacks
from stepwell.runtime.memory import Block, Bytes, allocate
from stepwell.sizes import Undecided, is_symbolic, likely, symbols_in
from stepwell.target import Target

MAGIC = b"\x89SWM\r\n\x1a\n"
VERSION = 2
"""Version 1 has the same layout, and no symbolic sizes or links."""
_HEADER = struct.Struct("<8sQ4Q")
"""The magic, the version, and the sizes of the manifest, the code, the state and the weights. The checksum follows."""
_BODY_START = _HEADER.size + 16
_PIECE_BYTES = 4 << 20


@dataclasses.dataclass(frozen=True)
class _Manifest:
    target: Target
    entries: tuple[abi.Entry, ...]
    externs: tuple[str, ...]
    failures: tuple[str, ...]
    kernels: tuple[abi.Kernel, ...]
    links: tuple[abi.Link, ...] = ()


def save(artifact: abi.Artifact, path: files.AnyPath) -> None:
    """Write a module that can run by itself. One in the cache need not, as its source brings its callbacks."""
    refuse_callbacks(artifact.externs)
    write(artifact, path)


def write(artifact: abi.Artifact, path: files.AnyPath) -> None:
    manifest = _Manifest(*(getattr(artifact, field.name) for field in dataclasses.fields(_Manifest)))
    text = json.dumps(dataclasses.asdict(manifest), default=_to_json, separators=(",", ":")).encode()
    sections: list[list[Any]] = [[text], [artifact.code], _pieces(artifact.state), _pieces(artifact.weights)]
    sizes = [sum(map(len, pieces)) for pieces in sections]
    header = _HEADER.pack(MAGIC, VERSION, *sizes)
    body = [x for pieces, size in zip(sections, sizes, strict=True) for x in (*pieces, bytes(-size % abi.ALIGNMENT))]
    with files.replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines([header, _checksum([header], body), *body])


def _pieces(segment: abi.Segment) -> list[Any]:
    """Its bytes, in order. Arrays that are laid out already are not copied."""
    pieces, end = list[Any](), 0
    for offset, array in sorted(segment.arrays, key=lambda pair: (pair[0], pair[1].nbytes)):
        pieces += [bytes(offset - end), np.ascontiguousarray(array).reshape(-1).view(np.uint8)]
        end = offset + array.nbytes
    return [*pieces, bytes(segment.size - end)]


def _to_json(value: Any) -> Any:
    return sorted(value) if isinstance(value, frozenset) else repr(value) if is_symbolic(value) else int(value)


def _checksum(*parts: Iterable[Any]) -> bytes:
    digest = xxhash.xxh3_128()
    for piece in itertools.chain(*parts):
        digest.update(piece)
    return digest.digest()


def _passing(data: Bytes, start: int) -> Iterator[Bytes]:
    """The data in pieces. A mapped file's pages are let go after each, as calls may use few rows of a large table."""
    mapping = getattr(data.base, "obj", None)
    for first in range(0, len(data), _PIECE_BYTES):
        yield data[max(first, start) : first + _PIECE_BYTES]
        if isinstance(mapping, mmap.mmap) and not data.flags.writeable:
            mapping.madvise(mmap.MADV_DONTNEED, first, min(_PIECE_BYTES, len(data) - first))


def read(path: files.AnyPath, *, mapped: bool = True) -> abi.Artifact:
    """The artifact in a file. Its weights stay in the file's pages if `mapped`, or else are read into huge pages."""
    with files.reporting("read", path), open(path, "rb") as file:
        data = _contents(file, mapped)
    return decode(data, os.fspath(path))


def _contents(file: BinaryIO, mapped: bool) -> Bytes:
    size = os.fstat(file.fileno()).st_size
    if mapped and size:
        return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)
    data = allocate(size)
    return data[: file.readinto(data)]  # type: ignore[attr-defined]


def decode(data: Bytes, name: str) -> abi.Artifact:
    """The artifact in a file's bytes, which must be aligned."""
    start = data[:_BODY_START].tobytes()
    if not start.startswith(MAGIC):
        raise RunError(f"{name} is not a saved module: `stepwell compile -o` and `module.save` make those")
    if len(start) < _BODY_START:
        raise RunError(f"{name} is cut short: it has only {len(data)} bytes")
    _, version, *sizes = _HEADER.unpack_from(start)
    if not 1 <= version <= VERSION:
        raise RunError(
            f"{name} is a module of version {version}, and this stepwell reads up to {VERSION}: upgrade stepwell"
        )
    sections, end = [], _BODY_START
    for size in sizes:
        sections.append(data[min(end, len(data)) :][: min(size, len(data))])
        end += size + -size % abi.ALIGNMENT
    if end != len(data):
        raise RunError(f"{name} is cut short or damaged: it should have {end:,} bytes, but has {len(data):,}")
    if _checksum([start[: _HEADER.size]], _passing(data, _BODY_START)) != start[_HEADER.size :]:
        raise RunError(f"{name} is damaged: its checksum does not match")
    text, code, state, weights = sections
    try:
        manifest = from_plain(json.loads(text.tobytes()), _Manifest, symbolic=version > 1)
        _check(manifest)
    except (KeyError, MemoryError, RecursionError, Undecided, SyntaxError, TypeError, ValueError) as error:
        raise RunError(f"{name} is damaged: its manifest is not valid ({error})") from None
    return abi.Artifact(
        code=code.tobytes(), weights=Block.holding(weights), state=Block.holding(state), **vars(manifest)
    )


def _check(manifest: _Manifest) -> None:
    """Hold what the runtime relies on against the manifest."""
    _ = manifest.target.architecture
    for entry in manifest.entries:
        used = [entry.workspace_bytes, *entry.conditions, *(size for buffer in entry.results for size in buffer.shape)]
        is_numbered = [symbol.number for symbol in entry.symbols] == list(range(len(entry.symbols)))
        if not is_numbered or not set(symbols_in(used)) <= set(entry.symbols):
            raise ValueError("a size does not follow from those of the arguments")
        for buffer in (*entry.arguments, *entry.results):
            np.broadcast_to(np.empty((), dtype_named(buffer.dtype)), tuple(map(likely, buffer.shape)))
            if buffer.donated_to is not None and buffer.donated_to >= len(entry.results):
                raise ValueError("an argument is donated to no result")
