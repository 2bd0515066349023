"""Keeps the compiled language model between runs. Once it is there, neither JAX nor the compiler is imported."""

import contextlib
import hashlib
import json
import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

import llvmlite.binding as llvm
import xxhash

import stepwell

from . import hub

Loaded = tuple[stepwell.Module, list[list[int]]]
"""A module, and the shapes of its key-value cache."""


def load(model: str, cache: bool = True, **settings) -> Loaded:
    """`settings` are the arguments of `build.save`. The module is compiled unless an earlier run has kept it."""
    folder = _folder() if cache else None
    if folder is None:
        with tempfile.TemporaryDirectory() as temporary:
            return _compile(Path(temporary) / "model.swm", model, settings)
    choice = xxhash.xxh3_64_hexdigest(ascii((model, sorted(settings.items()))).encode())
    path = folder / f"{choice}-{_inputs(model)}.swm"
    with contextlib.suppress(stepwell.StepwellError, OSError, ValueError):  # It is missing or damaged.
        return _open(path)
    for outdated in folder.glob(f"{choice}-*"):
        if outdated.stem != path.stem:
            outdated.unlink(missing_ok=True)
    return _compile(path, model, settings)


def _folder() -> Path | None:
    """A folder inside stepwell's own cache, unless that is turned off or cannot be written."""
    if os.environ.get("STEPWELL_CACHE_BYTES") == "0":
        return None
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "stepwell"
    folder = Path(os.environ.get("STEPWELL_CACHE_DIR") or default).expanduser() / "chat"
    with contextlib.suppress(OSError):
        for each in (folder.parent, folder):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder if folder.is_dir() and os.access(folder, os.W_OK) else None


def _inputs(model: str) -> str:
    """A hash of what the module is made from, besides the settings: checkpoint, this code, the compilers, the CPU."""
    files = [hub.path(model, "config.json"), hub.path(model, "model.safetensors")]
    files += sorted(Path(__file__).parent.glob("*.py"))
    files += sorted(path for path in Path(stepwell.__file__).parent.rglob("*") if path.suffix in (".py", ".ll"))
    files.append(Path(find_spec("jax").origin).with_name("version.py"))
    cpu = llvm.get_process_triple(), llvm.get_host_cpu_name(), sorted(llvm.get_host_cpu_features().items())
    digest = xxhash.xxh3_128(ascii((stepwell.__version__, llvm.llvm_version_info, cpu)).encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, xxhash.xxh3_128).digest())
    return digest.hexdigest()


def _open(path: Path) -> Loaded:
    return stepwell.load(path), json.loads(path.with_suffix(".json").read_text())


def _compile(path: Path, model: str, settings: dict) -> Loaded:
    """Another process compiles, so that this one holds neither JAX, the compiler nor the unpacked weights."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    with ProcessPoolExecutor(1, get_context("spawn")) as compiler:
        compiler.submit(_save, path, model, settings).result()
    return _open(path)


def _save(path: Path, model: str, settings: dict) -> None:
    from .build import save

    save(path, model, **settings)
