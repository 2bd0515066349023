"""Reads MLIR's tokens on demand. The position is always at the start of a token."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from stepwell.errors import Location, ParseError, Source
from stepwell.ir.attributes import SymbolRef
from stepwell.ir.literals import unquote

T = TypeVar("T")

MAX_NESTING = 64
"""How deep regions, attributes and types may nest."""

_SPACE = re.compile(r"(?:\s+|//[^\n]*)*+")
_INTEGER = re.compile(r"-?(?:0x[0-9A-Fa-f]{1,64}|[0-9]{1,64})")
_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"')
_WORD = re.compile(r"[^\W\d][\w$.]*")
"""Letters of any alphabet are read. They are printed in quotes, as MLIR wants."""
_WORD_CHARACTER = re.compile(r"[\w$.]")
_BRACKET = re.compile(r'->|>=|[<>(){}\[\]]|"(?:[^"\\\n]++|\\.)*+"')
_NEXT_TOKEN = re.compile(r'[%@#!^]?[\w$.]{1,40}|"[^"\n]{0,40}"?|\S')


class Scanner:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.text = source.text
        self.position = 0
        self._depth = 0
        self.deepest = 0
        """The greatest depth since this was last set."""
        self.advance_to(0)

    def advance_to(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        assert space is not None
        self.position = space.end()

    def location(self, position: int | None = None) -> Location:
        return Location(self.source, self.position if position is None else position)

    def error(self, message: str, position: int | None = None) -> ParseError:
        return ParseError(message, self.location(position))

    def expected(self, what: str) -> ParseError:
        token = _NEXT_TOKEN.match(self.text, self.position)
        return self.error(f"expected {what}, found {repr(token[0]) if token else 'the end of the text'}")

    def reach(self, levels: int, position: int | None = None) -> None:
        """Note that something here nests so many levels further."""
        if self._depth + levels > self.deepest:
            self.deepest = self._depth + levels
            if self.deepest > MAX_NESTING:
                raise self.error(f"nested more than {MAX_NESTING} deep, which is the limit", position)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.reach(1)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def peek(self, literal: str) -> bool:
        """Whether punctuation or a whole keyword comes next."""
        if not self.text.startswith(literal, self.position):
            return False
        return not (literal[-1].isalnum() and _WORD_CHARACTER.match(self.text, self.position + len(literal)))

    def accept(self, literal: str) -> bool:
        found = self.peek(literal)
        if found:
            self.advance_to(self.position + len(literal))
        return found

    def expect(self, *literals: str) -> None:
        for literal in literals:
            if not self.accept(literal):
                raise self.expected(f"'{literal}'")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position)
        if found:
            self.advance_to(found.end())
        return found

    def require(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        found = self.match(pattern)
        if found is None:
            raise self.expected(what)
        return found

    def word(self) -> str:
        return self.require(_WORD, "a name")[0]

    def one_of(self, words: Sequence[str]) -> str:
        for word in words:
            if self.accept(word):
                return word
        raise self.expected(f"one of {', '.join(words)}")

    def integer(self) -> int:
        text = self.require(_INTEGER, "an integer")[0]
        return int(text, 16 if "x" in text else 10)

    def boolean(self) -> bool:
        return self.one_of(("true", "false", "1", "0")) in ("true", "1")

    def string(self) -> str:
        return unquote(self.require(_STRING, "a string")[0])

    def name(self) -> str:
        """A bare or a quoted name."""
        return self.string() if self.peek('"') else self.word()

    def symbol(self) -> SymbolRef:
        self.expect("@")
        return SymbolRef(self.name())

    def separated(self, item: Callable[[], T]) -> list[T]:
        """One or more items, with commas between."""
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def list_of(self, item: Callable[[], T], brackets: str = "[]") -> list[T]:
        self.expect(brackets[0])
        if self.accept(brackets[1]):
            return []
        items = self.separated(item)
        self.expect(brackets[1])
        return items

    def bracketed_text(self) -> str:
        """The text inside the `<...>` that comes next, unparsed."""
        if not self.peek("<"):
            raise self.expected("'<'")
        depth = 0
        for found in _BRACKET.finditer(self.text, self.position):
            depth += (found[0] in "<({[") - (found[0] in ">)}]")
            if depth == 0:
                text = self.text[self.position + 1 : found.start()]
                self.advance_to(found.end())
                return text
        raise self.error("this bracket is never closed")
