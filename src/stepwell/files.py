"""Reads and writes the files that users name. A write either completes or leaves the old file."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from stepwell.errors import ArgumentError

AnyPath = str | os.PathLike[str]


def _can_be_a_name(path: AnyPath) -> bool:
    try:
        name = os.fsencode(path)
    except UnicodeError:
        return False
    return bool(name) and b"\0" not in name


@contextlib.contextmanager
def reporting(verb: str, path: AnyPath) -> Iterator[None]:
    """Turn the system's errors into ours."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected a path to {verb}, found {type(path).__name__}")
    if not _can_be_a_name(path):
        raise ArgumentError(f"cannot {verb} {os.fspath(path)!r}: no file can have that name")
    try:
        yield
    except OSError as error:
        raise ArgumentError(f"cannot {verb} {os.fspath(path)}: {error.strerror or error}") from None


@contextlib.contextmanager
def replacing(path: AnyPath) -> Iterator[Path]:
    """A temporary path that takes the place of `path` if the block ends well. A device or pipe is written as it is."""
    with reporting("write", path):
        if not os.path.basename(path):
            raise IsADirectoryError("it names a folder")
        if os.path.exists(path) and not os.path.isfile(path):
            yield Path(path)
            return
        final = Path(os.path.realpath(path))
        temporary = final.with_name(f".{os.urandom(8).hex()}.tmp")
        try:
            yield temporary
            with contextlib.suppress(OSError):
                shutil.copymode(final, temporary)
            temporary.replace(final)
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()
