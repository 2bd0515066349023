"""The errors that a user's input can cause, and the places they point to."""

from __future__ import annotations

import bisect
import contextlib
import functools
import linecache
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field

_EXCERPT_WIDTH = 160


def printable(text: str, allowed: str = "") -> str:
    """Text from a program, with nothing in it that a terminal would obey but the `allowed` characters."""
    return "".join(c if c.isprintable() or c in allowed else ascii(c)[1:-1] for c in text)


def _blank(c: str) -> str:
    """Space that is as wide on a terminal as the character."""
    if c == "\t":
        return c
    return "" if unicodedata.combining(c) else "  " if unicodedata.east_asian_width(c) in "WF" else " "


@dataclass(frozen=True, slots=True)
class Origin:
    """What a `loc(...)` records: a name, a line of the program that was traced, or a chain of them."""

    name: str | None = None
    file: str | None = None
    line: int = 0
    column: int = 0
    children: tuple[Origin, ...] = ()

    def python(self) -> str:
        """The text of the line, if it is in a Python file on this machine."""
        if not (self.file and self.file.endswith(".py") and os.path.isfile(self.file)):
            return ""
        return linecache.getline(self.file, self.line).strip()[:_EXCERPT_WIDTH]


@dataclass(eq=False)
class Source:
    """A program's text, with its `#loc` aliases (which may be defined after their uses)."""

    name: str
    text: str
    aliases: dict[str, Origin] = field(default_factory=dict)

    @functools.cached_property
    def line_ends(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self.text)]


@dataclass(eq=False, slots=True)
class Location:
    """A place in a program's text."""

    source: Source
    offset: int
    origin: Origin | None = None

    @property
    def line(self) -> int:
        return bisect.bisect_left(self.source.line_ends, self.offset) + 1

    @property
    def column(self) -> int:
        return self.offset - self.source.text.rfind("\n", 0, self.offset)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def origins(self) -> list[Origin]:
        """The recorded names and lines, innermost frame first, with aliases followed."""
        found, seen = [], set()
        pending = [self.origin] if self.origin else []
        while pending:
            origin = pending.pop()
            if origin.name in self.source.aliases:
                if origin.name not in seen:
                    seen.add(origin.name)
                    pending.append(self.source.aliases[origin.name])
                continue
            found.append(origin)
            pending.extend(reversed(origin.children))
        return found

    @property
    def name(self) -> str | None:
        """The outermost recorded name: for an argument, what it was called in Python."""
        return next((origin.name for origin in self.origins() if origin.name), None)

    @property
    def traced_from(self) -> Origin | None:
        """The innermost recorded line of the traced program."""
        return next((origin for origin in self.origins() if origin.file), None)

    def excerpt(self) -> str:
        """The line, cut to a readable width, with a caret under the place."""
        text = self.source.text
        start = max(text.rfind("\n", 0, self.offset) + 1, self.offset - _EXCERPT_WIDTH // 2)
        line = text[start : start + _EXCERPT_WIDTH].split("\n")[0].rstrip("\r")
        padding = "".join(map(_blank, printable(line[: self.offset - start], "\t")))
        return printable(line, "\t") + f"\n{padding}^"


class StepwellError(Exception):
    """Base of every error that a user's input can cause."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location

    def __str__(self) -> str:
        text = self.message
        if self.location is not None:
            text = f"{self.location}: {text}\n{self.location.excerpt()}"
            if origin := self.location.traced_from:
                text += f"\ntraced from {origin.file}:{origin.line}\n  {origin.python()}".rstrip()
        return printable(text, "\t\n")


class ParseError(StepwellError):
    """The text is not MLIR."""


class VerifyError(StepwellError):
    """An op breaks its constraints."""


class CompileError(StepwellError):
    """A valid program cannot be compiled."""


class ArgumentError(StepwellError):
    """An argument, weight or option is not what the program needs."""


class RunError(StepwellError):
    """A compiled program could not be loaded, or stopped before its end."""


@contextlib.contextmanager
def within_resources() -> Iterator[None]:
    """A program that is within the limits may still be too much for this process."""
    try:
        yield
    except MemoryError:
        raise CompileError("there is not enough memory to compile the program") from None
    except RecursionError:
        raise CompileError("the program is nested too deeply, counting the functions that it calls") from None
