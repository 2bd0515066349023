"""Matches the keys of `bind` to arguments."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence

from stepwell.errors import ArgumentError

Key = int | str
_PART = re.compile(r"""[^\[\]'"./]+""")
_POSITIONAL = re.compile(r"(?:arg|arr_)?([0-9]{1,9})")


def _parts(name: str) -> tuple[str, ...]:
    return tuple(_PART.findall(name))


def _spellings(name: str) -> list[str | tuple[str, ...]]:
    """`params['a'][0].w` is known as `params.a.0.w` and, since files seldom name the root, as `a.0.w`."""
    parts = _parts(name)
    root = 2 if parts[:1] in (("args",), ("kwargs",)) else 1
    return [name, *(spelling for spelling in (parts, parts[1:], parts[root:]) if spelling)]


def match(names: Sequence[str | None], keys: Iterable[Key]) -> dict[int, Key]:
    """The key for each argument of a function that has one. A key names an argument in full if it can."""
    index: dict[Key | tuple[str, ...], dict[int, list[int]]] = {}
    for position, name in enumerate(names):
        for rank, spelling in enumerate(_spellings(name) if name else []):
            index.setdefault(spelling, {}).setdefault(rank, []).append(position)
    found: dict[int, Key] = {}
    for key in keys:
        positions = _positions(key, index, len(names))
        if len(positions) > 1:
            choices = " or ".join(str(names[position]) for position in positions[:2])
            raise ArgumentError(f"the weight {key!r} could be {choices}: name it in full, or give its position")
        for position in positions:
            if found.setdefault(position, key) != key:
                raise ArgumentError(f"argument {position} is bound twice, as {found[position]!r} and as {key!r}")
    return found


def _positions(key: Key, index: Mapping[Key | tuple[str, ...], dict[int, list[int]]], count: int) -> list[int]:
    if isinstance(key, str):
        if ranked := index.get(key) or index.get(_parts(key)):
            return ranked[min(ranked)]
        number = _POSITIONAL.fullmatch(key)
        key = int(number[1]) if number else -1
    return [key] if 0 <= key < count else []


def unmatched(key: Key, names: Sequence[str | None]) -> ArgumentError:
    """The error for a key that names no argument."""
    if isinstance(key, int):
        return ArgumentError(f"cannot bind position {key}: the program has {len(names)} arguments, counted from 0")
    known = [name for name in names if name]
    close = difflib.get_close_matches(key, known, 3, 0.5) or known[:3]
    advice = f"there are {', '.join(close)}{', ...' * (len(known) > len(close))}" if known else "bind by position"
    return ArgumentError(f"cannot bind {key!r}: no argument has that name ({advice})")
