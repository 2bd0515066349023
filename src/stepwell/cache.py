"""Where compiled code is kept between compiles: a folder on disk, and for object files the process's memory too.

Entries are named by a hash of all that went into them, are written atomically and carry a checksum. So processes need
no lock, and a damaged entry is a miss. No failure here is an error.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import re
import time
from pathlib import Path

import llvmlite
import numpy as np
import xxhash

from stepwell import files
from stepwell.errors import ArgumentError, StepwellError

DEFAULT_BYTES = 4 << 30
OBJECTS_SHARE = 16
"""Object files may take `capacity() // OBJECTS_SHARE` bytes, and whole modules the rest."""
_OBJECTS_ON_DISK, _OBJECTS_IN_MEMORY = 4096, 512
_OURS = re.compile(r"[0-9a-f]{32}\.(swm|o)|\.[0-9a-f]{16}\.tmp")
_CHECKSUM_BYTES = 16

recent_objects: collections.OrderedDict[str, bytes] = collections.OrderedDict()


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
def compiler() -> bytes:
    """A hash of the compiler itself, so that no change to it meets an entry from before."""
    digest = xxhash.xxh3_128(f"{llvmlite.__version__} {np.__version__}".encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        with contextlib.suppress(OSError):
            digest.update(path.read_bytes())
    return digest.digest()


def touch(path: Path) -> None:
    """Note that an entry was used."""
    with contextlib.suppress(OSError):
        os.utime(path, (time.time(),) * 2)  # The default is a coarser clock.


def trim(place: Path, room: int, most: int) -> None:
    """Drop the entries that were used longest ago, until at most `most` are left, in `room` bytes."""
    entries = []
    with contextlib.suppress(OSError):
        for entry in os.scandir(place):
            with contextlib.suppress(OSError):
                if _OURS.fullmatch(entry.name):
                    entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        for count, (_, size, path) in enumerate(sorted(entries, reverse=True)):
            room -= size
            if room < 0 or count >= most:
                Path(path).unlink(missing_ok=True)


def object_key(*facts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii((llvmlite.__version__, *facts)).encode())


def _object_path(key: str) -> Path:
    return folder() / "objects" / f"{key}.o"


def _remember(key: str, code: bytes) -> None:
    recent_objects.pop(key, None)
    recent_objects[key] = code
    while len(recent_objects) > _OBJECTS_IN_MEMORY:
        recent_objects.popitem(last=False)


def get_object(key: str, on_disk: bool) -> bytes | None:
    if (code := recent_objects.get(key)) is not None or not (on_disk and capacity()):
        return code
    try:
        data = _object_path(key).read_bytes()
    except OSError:
        return None
    code = data[:-_CHECKSUM_BYTES]
    if xxhash.xxh3_128_digest(code) == data[-_CHECKSUM_BYTES:]:
        return code
    with contextlib.suppress(OSError):
        _object_path(key).unlink()
    return None


def put_objects(objects: dict[str, bytes], on_disk: bool) -> None:
    """Keep the objects that a compile used, whether it made them or found them."""
    for key, code in objects.items():
        _remember(key, code)
    if not (on_disk and capacity()):
        return
    place = folder() / "objects"
    with contextlib.suppress(OSError, StepwellError):
        for each in (place.parent, place):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        missing = {key: code for key, code in objects.items() if not _object_path(key).exists()}
        for key in objects.keys() - missing.keys():
            touch(_object_path(key))
        for key, code in missing.items():
            with files.replacing(_object_path(key)) as temporary:
                temporary.write_bytes(code + xxhash.xxh3_128_digest(code))
        if missing:
            trim(place, capacity() // OBJECTS_SHARE, _OBJECTS_ON_DISK)
