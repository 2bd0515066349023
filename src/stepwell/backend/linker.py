"""Joins ELF object files into one, as `ld -r` does, so that no linker need be installed.

Sections of one kind are laid end to end, and each reference to a name that some object defines is pointed at it. No
relocation is applied: that is left to the loader, or to the linker of a C program.
"""

from __future__ import annotations

import struct
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stepwell import abi
from stepwell.errors import CompileError
from stepwell.sizes import round_up

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")
"""Where, which kind, against which symbol, and the addend."""
_PROGBITS, _SYMTAB, _STRTAB, _RELA, _NOBITS = 1, 2, 3, 4, 8
_WRITE, _ALLOC, _EXECUTE, _INFO_LINK = 1, 2, 4, 64
_OBJECT, _SECTION_SYMBOL = 1, 3
_FLAGS = {
    ".text": _ALLOC | _EXECUTE,
    ".data.rel.ro": _ALLOC | _WRITE,
    ".data": _ALLOC | _WRITE,
    ".rodata": _ALLOC,
    ".note.GNU-stack": 0,
}
"""The sections that are kept. Tables for unwinding are not, as nothing here throws."""


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


@dataclass(eq=False)
class _Symbol:
    name: str
    info: int
    """Its binding in the high four bits, 0 for a local one, and its type in the low four."""
    section: str | None = None
    value: int = 0
    size: int = 0


@dataclass
class _Output:
    symbol: _Symbol
    pieces: list[Any] = field(default_factory=list)
    size: int = 0
    relocations: list[tuple[int, int, _Symbol, int]] = field(default_factory=list)

    def append(self, pieces: Sequence[Any], alignment: int) -> int:
        """Returns where the pieces start."""
        start = round_up(self.size, max(alignment, 1))
        self.pieces += [bytes(start - self.size), *pieces]
        self.size = start + sum(map(len, pieces))
        return start


class Linker:
    def __init__(self, objects: Sequence[bytes]) -> None:
        self._header = _HEADER.unpack_from(objects[0])
        self._outputs = {name: _Output(_Symbol("", _SECTION_SYMBOL, name)) for name in _FLAGS}
        self._locals: list[_Symbol] = []
        self.symbols: dict[str, _Symbol] = {}
        """The global ones. One that has no section is not defined by any of the objects."""
        for code in objects:
            self._add(code)

    def _global(self, found: _Symbol) -> _Symbol:
        known = self.symbols.setdefault(found.name, found)
        if found.section and known is not found:
            if known.section:
                raise CompileError(f"{found.name} is defined twice")
            vars(known).update(vars(found))
        return known

    def _add(self, code: bytes) -> None:
        *_, table, _, _, _, _, _, count, names = _HEADER.unpack_from(code)
        sections = [_Section(*_SECTION.unpack_from(code, table + n * _SECTION.size)) for n in range(count)]

        def contents(section: _Section) -> bytes:
            return bytes(section.size) if section.type == _NOBITS else code[section.offset :][: section.size]

        def string(strings: int, start: int) -> str:
            start += sections[strings].offset
            return code[start : code.index(0, start)].decode()

        places: dict[int, tuple[str, int]] = {}
        for number, section in enumerate(sections):
            title = ".data" if section.type == _NOBITS else string(names, section.name)
            if kind := next(filter(title.startswith, _FLAGS), None):
                places[number] = kind, self._outputs[kind].append([contents(section)], section.alignment)
        symbols: list[tuple[_Symbol, int]] = []
        (symbol_table,) = (section for section in sections if section.type == _SYMTAB)
        for name, info, _, number, value, size in _SYMBOL.iter_unpack(contents(symbol_table)):
            kind, start = places.get(number, (None, 0))
            symbol = _Symbol(string(symbol_table.link, name), info, kind, start + value, size)
            if info >> 4:
                symbol = self._global(symbol)
            elif kind and info != _SECTION_SYMBOL:
                self._locals.append(symbol)
            symbols.append((self._outputs[kind].symbol, start) if kind and info == _SECTION_SYMBOL else (symbol, 0))
        for section in (section for section in sections if section.type == _RELA and section.info in places):
            kind, start = places[section.info]
            for offset, type_, number, addend in _RELOCATION.iter_unpack(contents(section)):
                symbol, shift = symbols[number]
                self._outputs[kind].relocations.append((start + offset, type_, symbol, addend + shift))

    def define(self, name: str, pieces: Sequence[Any]) -> None:
        """Add constant data under a name. It is not copied."""
        start = self._outputs[".rodata"].append(pieces, abi.ALIGNMENT)
        self._global(_Symbol(name, 1 << 4 | _OBJECT, ".rodata", start, sum(map(len, pieces))))

    def pieces(self, exports: Collection[str]) -> list[Any]:
        """The object file, as bytes and arrays to be written one after another. Only `exports` can be seen outside."""
        hidden = [symbol for name, symbol in self.symbols.items() if symbol.section and name not in exports]
        inside = [_Symbol("", 0), *(output.symbol for output in self._outputs.values()), *self._locals, *hidden]
        outside = [symbol for name, symbol in self.symbols.items() if not symbol.section or name in exports]
        numbers = {symbol: number for number, symbol in enumerate([*inside, *outside])}
        indices: Mapping[str | None, int] = {None: 0} | {name: number for number, name in enumerate(_FLAGS, 1)}
        strings, file, headers = bytearray(1), _Output(inside[0], size=_HEADER.size), [bytes(_SECTION.size)]

        def string(text: str) -> int:
            start = len(strings) if text else 0
            strings.extend(text.encode() + b"\0" if text else b"")
            return start

        def section(name: str, type_: int, flags: int, pieces: Sequence[Any], *links: int) -> None:
            at, (link, info, entry_size) = string(name), links or (0, 0, 0)
            offset = file.append(pieces, abi.ALIGNMENT)
            fields = (at, type_, flags, 0, offset, file.size - offset, link, info, abi.ALIGNMENT, entry_size)
            headers.append(_SECTION.pack(*fields))

        for name, output in self._outputs.items():
            section(name, _PROGBITS, _FLAGS[name], output.pieces)
        table = len(headers)
        related = {name: output.relocations for name, output in self._outputs.items() if output.relocations}
        rows = [
            _SYMBOL.pack(
                string(x.name), x.info & (15 if n < len(inside) else 255), 0, indices[x.section], x.value, x.size
            )
            for x, n in numbers.items()
        ]
        section(".symtab", _SYMTAB, 0, rows, table + len(related) + 1, len(inside), _SYMBOL.size)
        for name, relocations in related.items():
            rows = [_RELOCATION.pack(at, type_, numbers[symbol], addend) for at, type_, symbol, addend in relocations]
            section(f".rela{name}", _RELA, _INFO_LINK, rows, table, indices[name], _RELOCATION.size)
        section(".strtab", _STRTAB, 0, [strings])
        start = file.append(headers, 8)
        return [
            _HEADER.pack(*self._header[:6], start, *self._header[7:12], len(headers), len(headers) - 1),
            *file.pieces,
        ]


def link(objects: Sequence[bytes], exports: Collection[str]) -> bytes:
    return b"".join(Linker(objects).pieces(exports))
