"""Reads and writes the files that users name. A write either completes or leaves the old file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from stepwell.errors import ArgumentError

AnyPath = str | os.PathLike[str]


@contextlib.contextmanager
def reporting(verb: str, path: AnyPath) -> Iterator[None]:
    """Turn the system's errors into ours."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise ArgumentError(f"expected a path to {verb}, found {type(path).__name__}")
    try:
        yield
    except OSError as error:
        raise ArgumentError(f"cannot {verb} {os.fspath(path)}: {error.strerror or error}") from None


@contextlib.contextmanager
def replacing(path: AnyPath) -> Iterator[Path]:
    """A temporary path that takes the place of `path` if the block ends well. A device or pipe is written as it is."""
    with reporting("write", path):
        if os.path.exists(path) and not os.path.isfile(path):
            yield Path(path)
            return
        final = Path(os.path.realpath(path))
        temporary = final.with_name(f".{os.urandom(8).hex()}.tmp")
        try:
            yield temporary
            temporary.replace(final)
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()
