"""Whole modules in the disk cache, named by a hash of the program, its weights and its options."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import xxhash

from stepwell import abi
from stepwell.api.recipe import Recipe
from stepwell.cache import OBJECTS_SHARE, capacity, compiler, folder, touch, trim
from stepwell.errors import StepwellError
from stepwell.frontends.sources import Text
from stepwell.runtime import swm
from stepwell.runtime.sharing import held

MAX_ENTRIES = 1000


def key(recipe: Recipe) -> str:
    source, target = recipe.source, recipe.target
    digest = xxhash.xxh3_128(compiler())
    _add(digest, source.name, target.facts, recipe.quantize_activations, recipe.precision, recipe.weights_file is None)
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
    touch(path)
    return held(artifact)


def put(name: str, artifact: abi.Artifact) -> None:
    """Keep an artifact if there is room, dropping those that were used longest ago. No failure here is an error."""
    if artifact.weights.size + len(artifact.code) > capacity() // 2:
        return
    with contextlib.suppress(OSError, StepwellError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        swm.write(artifact, folder() / f"{name}.swm")
        trim(folder(), capacity() - capacity() // OBJECTS_SHARE, MAX_ENTRIES)
