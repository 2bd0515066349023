"""The disk cache: saved modules, named by a hash of everything that went into them.

Entries are written atomically and carry a checksum, so processes need no lock, and a damaged one is a miss.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
import time
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
import xxhash

import stepwell
from stepwell import abi
from stepwell.api.recipe import Recipe
from stepwell.errors import ArgumentError, StepwellError
from stepwell.frontends.sources import Text
from stepwell.runtime import swm

DEFAULT_BYTES = 4 << 30
MAX_ENTRIES = 1000
_OURS = re.compile(r"[0-9a-f]{32}\.swm|\.[0-9a-f]{16}\.tmp")


def folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(os.environ.get("STEPWELL_CACHE_DIR") or os.path.join(base, "stepwell")))


def capacity() -> int:
    """The most bytes that the cache may hold. At 0 it is off."""
    setting = os.environ.get("STEPWELL_CACHE_BYTES") or str(DEFAULT_BYTES)
    if not setting.isdecimal():
        raise ArgumentError(f"STEPWELL_CACHE_BYTES must be a number of bytes, found {setting!r}")
    return int(setting)


@functools.cache
def _compiler() -> bytes:
    """A hash of the compiler itself, so that no change to it meets an entry from before."""
    digest = xxhash.xxh3_128(f"{llvmlite.__version__} {np.__version__}".encode())
    for path in sorted(Path(stepwell.__file__).parent.rglob("*.py")):
        with contextlib.suppress(OSError):
            digest.update(path.read_bytes())
    return digest.digest()


def key(recipe: Recipe) -> str:
    source, target = recipe.source, recipe.target
    digest = xxhash.xxh3_128(_compiler())
    options = source.name, dataclasses.replace(target, features=frozenset())
    _add(digest, options, sorted(target.features), recipe.quantize_activations, recipe.weights_file is None)
    if isinstance(source, Text):
        _add(digest, source.unused, xxhash.xxh3_128_digest(source.text.encode(errors="surrogatepass")))
    else:
        _add(digest, source.digest)
    leading = source.leading if isinstance(source, Text) else ()
    for name, value in (*recipe.weights().items(), *((None, array) for array in leading)):
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            order = sorted(range(value.ndim), key=lambda axis: -value.strides[axis])
            _add(digest, name, value.dtype.name, value.dtype.str, value.shape, order)
            digest.update(np.ascontiguousarray(value.transpose(order)).reshape(-1).view(np.uint8).data)
        else:
            _add(digest, name, value)
    return digest.hexdigest()


def variant_key(program: str, name: str, shapes: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii((program, name, shapes)).encode())


def _add(digest: Any, *facts: object) -> None:
    digest.update(ascii(facts).encode())


def get(name: str) -> abi.Artifact | None:
    path = folder() / f"{name}.swm"
    try:
        artifact = swm.read(path, mapped=False)
    except StepwellError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path, (time.time(),) * 2)  # The default is a coarser clock.
    return artifact


def put(name: str, artifact: abi.Artifact) -> None:
    """Keep an artifact if there is room, dropping those that were used longest ago. No failure here is an error."""
    if artifact.weights.size + len(artifact.code) > capacity() // 2:
        return
    with contextlib.suppress(OSError, StepwellError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        swm.write(artifact, folder() / f"{name}.swm")
        _trim()


def _trim() -> None:
    entries = []
    for entry in os.scandir(folder()):
        with contextlib.suppress(OSError):
            if _OURS.fullmatch(entry.name):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    room = capacity()
    for count, (_, size, path) in enumerate(sorted(entries, reverse=True)):
        room -= size
        if room < 0 or count >= MAX_ENTRIES:
            Path(path).unlink(missing_ok=True)
