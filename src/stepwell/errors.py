"""The errors that a user's input can cause, and the places they point to."""

from __future__ import annotations

import bisect
import functools
import re
from dataclasses import dataclass, field

_EXCERPT_WIDTH = 160


@dataclass(frozen=True, slots=True)
class Origin:
    """What a `loc(...)` records: a name, a line of the program that was traced, or a chain of them."""

    name: str | None = None
    file: str | None = None
    line: int = 0
    column: int = 0
    children: tuple[Origin, ...] = ()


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
        padding = "".join(c if c == "\t" else " " for c in line[: self.offset - start])
        return f"{line}\n{padding}^"


class StepwellError(Exception):
    """Base of every error that a user's input can cause."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location

    def __str__(self) -> str:
        if self.location is None:
            return self.message
        text = f"{self.location}: {self.message}\n{self.location.excerpt()}"
        if origin := self.location.traced_from:
            text += f"\ntraced from {origin.file}:{origin.line}"
        return text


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
