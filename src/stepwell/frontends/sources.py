"""Turns each kind of source into MLIR text, or into an ONNX model."""

from __future__ import annotations

import codecs
import importlib.util
import io
import mmap
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from stepwell import files
from stepwell.errors import ArgumentError, ParseError
from stepwell.runtime.callbacks import Callback

if TYPE_CHECKING:
    from stepwell.frontends.onnx.model import Model

_ONNX = rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]"
_BYTECODE = b"ML\xefR"
_ZIP = b"PK\x03\x04"
_EXPORT = "export the model to StableHLO or Linalg, and give that"
_STABLEHLO = "give StableHLO, which is what JAX's `lowered.as_text()` returns"
_AS_WEIGHTS = "it holds weights and no program: give the program, and bind the weights to it"
_MISTAKES = (
    (rb"\x89SWM", "a saved module", "run it, or open it with stepwell.load"),
    (rb"\x93NUMPY", "a NumPy array", "give the program, and this as an input"),
    (rb"PK\x03\x04.{26}[^\0]{1,200}?\.npy", "a .npz archive", _AS_WEIGHTS),
    (rb"PK\x03\x04|\x80[\x02-\x05]", "a PyTorch checkpoint or another pickle or archive", _EXPORT),
    (rb".{5}\0\0\0\{", "a safetensors file", _AS_WEIGHTS),
    (rb"GGUF", "a GGUF checkpoint", _EXPORT),
    (rb"\x89HDF", "an HDF5 checkpoint", _EXPORT),
    (rb".{4}TFL3", "a TensorFlow Lite model", _EXPORT),
    (_ONNX, "an ONNX model", "give it as a Path or as bytes"),
    (rb"\s*(<\s*)?ir_version:", "an ONNX model as text", "save it as a .onnx file, or give its ModelProto"),
    (rb"\x7fELF", "machine code", "give the MLIR that it was compiled from"),
    (rb"\x1f\x8b", "a gzip file", "unpack it first"),
    (rb"version https://git-lfs", "a Git LFS pointer", "fetch the file with `git lfs pull`"),
    (rb"\s*(HloModule|ENTRY)\b", "HLO text", _STABLEHLO),
    (rb"\n.[\w.<>-]+\x12.[\w.<>-]+\x1a", "an HLO proto", _STABLEHLO),
    (rb'\s*\{\s*"', "JSON, such as a checkpoint's index or configuration", _EXPORT),
    (rb"\s*<(?i:!doctype|html)", "a web page", "download the raw file"),
    (rb"\s*\{\s*lambda\b", "a jaxpr", "give `jax.jit(f).lower(...)` or its `as_text()`"),
    (rb"\s*; ModuleID", "LLVM IR", "give the MLIR of an earlier stage"),
)
_FILE_NAME = re.compile(r"[^\n{}]{1,4000}\.(mlir|mlirbc|txt|stablehlo|swm|onnx|pt2|bc)|[\w~./\\-]{0,4000}[./]\w+")
SEPARATOR = "// -----"


@dataclass(frozen=True)
class Unused:
    """An argument of a JAX function that JAX left out of `main`."""

    position: int
    shape: tuple[int, ...]
    dtype: str
    name: str | None


@dataclass(frozen=True)
class Text:
    """A program."""

    name: str
    text: str
    unused: tuple[Unused, ...] = ()
    leading: tuple[Any, ...] = ()
    """Arrays for the arguments that JAX put before the user's: the platform's number, or constants."""
    paths: tuple[tuple[str, str], ...] = ()
    """For each leaf of an `Exported`'s arguments, its argument and its place in that: `("args[0]", "['w']")`."""
    callbacks: Mapping[str, Callback] = field(default_factory=dict, repr=False, compare=False)
    """The Python functions that it calls, by symbol. They are no part of its key in the cache."""
    weights: Mapping[int, Any] | None = field(default=None, repr=False, compare=False)
    """For a program of `torch.export`, its own tensors, by their positions among the arguments."""


Source: TypeAlias = "Text | Model"


def read(source: Any) -> Source:
    """Anything that `stepwell.compile` takes."""
    if isinstance(source, Text):
        return source
    if hasattr(source, "opset_import") or hasattr(source, "proto"):
        return _from_onnx(source, "<onnx>")
    if hasattr(source, "graph_signature"):
        from stepwell.frontends import torch

        return torch.from_exported(source)
    if isinstance(source, str):
        if _FILE_NAME.fullmatch(source) and "//" not in source:
            raise ArgumentError(f"a str is taken as MLIR text: to read a file, give pathlib.Path({source!r})")
        return _from_text(source, "<text>")
    if isinstance(source, os.PathLike):
        with files.reporting("read", source), open(source, "rb") as file:
            start = file.read(256)
            if re.match(_ONNX, start) or (os.fspath(source).endswith(".onnx") and not identify(start)):
                if not (start and os.path.isfile(source)):
                    return _from_onnx(start + file.read(), os.fspath(source), Path(source))
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped, memoryview(mapped) as data:
                    return _from_onnx(data, os.fspath(source), Path(source))
            if start.startswith(_ZIP):
                archive = file if file.seekable() else io.BytesIO(start + file.read())
                if _is_pt2(archive):
                    return _from_pt2(archive, os.fspath(source))
            _refuse_mistake(start, os.fspath(source))  # Before gigabytes of a checkpoint are read.
            return from_bytes(start + file.read(), os.fspath(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return from_bytes(bytes(source), "<bytes>")
    if hasattr(source, "mlir_module_serialized") or hasattr(source, "compiler_ir"):
        from stepwell.frontends import jax

        return jax.from_exported(source) if hasattr(source, "mlir_module_serialized") else jax.from_lowered(source)
    advice = ": lower it first, with jax.jit(f).lower(*arguments), or use stepwell.jit" if callable(source) else ""
    if hasattr(source, "read"):
        advice = ": give its contents, or its Path"
    if hasattr(source, "operation"):
        advice = ": give its text, with str()"
    if hasattr(source, "state_dict"):
        advice = ": export it first, with torch.export.export(model, arguments), or use torch.compile"
    raise ArgumentError(
        f"expected MLIR text, a Path, bytecode, an ONNX model, or JAX's Lowered or Exported, "
        f"found {type(source).__name__}{advice}"
    )


def only_text(source: Source) -> Text:
    """For the commands that work on MLIR itself."""
    if not isinstance(source, Text):
        raise ArgumentError(f"{source.name} is an ONNX model: get its MLIR with `stepwell compile --emit stablehlo`")
    return source


def _from_onnx(source: Any, name: str, path: Path | None = None) -> Model:
    if importlib.util.find_spec("onnx") is None:
        raise ArgumentError(f"{name} is an ONNX model, which needs the extra of that name: `pip install '.[onnx]'`")
    from stepwell.frontends.onnx import model

    return model.read(source, name, path)


def _is_pt2(archive: IO[bytes]) -> bool:
    """Whether `torch.export.save` wrote it. A checkpoint of `torch.save` is a zip file too."""
    import zipfile

    try:
        with zipfile.ZipFile(archive) as opened:
            return any(name.rpartition("/")[2] == "archive_format" for name in opened.namelist())
    except zipfile.BadZipFile:
        return False


def _from_pt2(archive: IO[bytes], name: str) -> Text:
    if importlib.util.find_spec("torch") is None:
        raise ArgumentError(f"{name} is a program of torch.export, which needs the extra: `pip install '.[torch]'`")
    from stepwell.frontends import torch

    archive.seek(0)
    return torch.from_archive(archive, name)


def from_bytes(data: bytes, name: str) -> Source:
    """A file's contents: text in UTF-8 or UTF-16, MLIR bytecode, a serialised `Exported`, ONNX or a .pt2."""
    if re.match(_ONNX, data):
        return _from_onnx(data, name)
    if data.startswith(_ZIP) and _is_pt2(archive := io.BytesIO(data)):
        return _from_pt2(archive, name)
    if data.startswith(_BYTECODE):
        from stepwell.frontends import bytecode

        return Text(name, bytecode.to_text_apart(data, name))
    if _BYTECODE in data and b"\0" in data[:4] and not identify(data):
        from stepwell.frontends import jax

        return jax.from_serialized(data, name)
    _refuse_mistake(data[:256], name)
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8", errors="replace")
    if "\0" in text[:4096]:
        raise ParseError(f"{name} is neither MLIR bytecode nor text in UTF-8 or in UTF-16 with a byte order mark")
    return _from_text(text, name)


def _from_text(text: str, name: str) -> Text:
    text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")  # Files that were joined keep their marks.
    if not text or text.isspace():
        raise ParseError(f"{name} is empty")
    _refuse_mistake(text[:256].encode(errors="replace"), name)
    return Text(name, text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text)


def split(text: str) -> list[str]:
    """The parts between `// -----` lines. Each is padded so that its lines keep their numbers."""
    parts, lines = [], 0
    for part in re.split(rf"(?m)^[ \t]*{SEPARATOR}[ \t]*$", text):
        parts.append("\n" * lines + part)
        lines += part.count("\n")
    return parts


def identify(start: bytes) -> tuple[str, str] | None:
    """What a file that is not MLIR is, going by its first bytes, and what to do about it."""
    return next(((what, advice) for pattern, what, advice in _MISTAKES if re.match(pattern, start, re.DOTALL)), None)


def _refuse_mistake(start: bytes, name: str) -> None:
    if found := identify(start):
        raise ParseError(f"{name} is {found[0]}, not MLIR: {found[1]}")
