"""Templates for custom syntax: one string gives an op both its parser and its printer.

    "$operand, dims = $permutation attr-dict : signature"

A template is what follows the op's name, spaced as it prints. A leading `~` means no space after the name.

  $name              operands, an attribute or regions, by declared name; `$operands` is all the operands
  type($name)        the types of operands or results; `$results` is all the results
  signature          `(operand types) -> result types`
  attr-dict          the remaining attributes, if any; `attr-dict-with-keyword` puts `attributes` first
  {? ... ?}          optional. It begins with literals or operands, and prints if its first variable has a value.
                     A flag that it names stands for its presence: `{?nontemporal$nontemporal?}`.
  &name(a, b)        a `Directive` of the op
  anything else      a keyword or punctuation
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from stepwell.ir import kinds
from stepwell.ir.core import Operation, Value
from stepwell.ir.definition import Definition

if TYPE_CHECKING:
    from stepwell.ir.parser import Parser, ParseState
    from stepwell.ir.printer import Printer

_TOKEN = re.compile(
    r"(?P<space>\s+)|(?P<open>\{\?)|(?P<close>\?\})|type\(\$(?P<type>\w+)\)|\$(?P<variable>\w+)"
    r"|&(?P<directive>\w+\([^)]*\))|(?P<attributes>attr-dict(?:-with-keyword)?)|(?P<signature>signature)"
    r"|(?P<literal>->|\w+|[^~])"
)


class _Piece(NamedTuple):
    kind: str
    text: str = ""
    inner: tuple[_Piece, ...] = ()
    names: tuple[str, ...] = ()


def _pieces(definition: Definition, tokens: Iterator[re.Match[str]]) -> tuple[_Piece, ...]:
    pieces = []
    for token in tokens:
        kind = token.lastgroup or ""
        text = token[kind]
        if kind == "close":
            break
        if kind == "open":
            inner = _pieces(definition, tokens)
            pieces.append(_Piece("optional", "", inner, tuple(name for piece in inner for name in piece.names)))
        elif kind == "directive":
            name, *arguments = re.findall(r"\w+", text)
            pieces.append(_Piece(kind, name, names=tuple(arguments)))
        elif kind == "variable":
            kind = "attribute" if text in definition.attributes else "operands"
            pieces.append(_Piece("regions" if text in definition.regions.names else kind, text, names=(text,)))
        elif kind == "type":
            is_result = text == "results" or text in definition.results.names
            pieces.append(_Piece("result_types" if is_result else "operand_types", text, names=(text,)))
        else:
            pieces.append(_Piece(kind, text))
    return tuple(pieces)


class _Template:
    def __init__(self, definition: Definition, text: str) -> None:
        self.definition = definition
        self.pieces = _pieces(definition, _TOKEN.finditer(text if text.startswith("~") else f" {text}"))
        self.named = {name for piece in self.pieces for name in piece.names}
        groups = (definition.operands, definition.results, definition.regions)
        self.marks = {name: mark for g in groups for name, mark in zip(g.names, g.marks, strict=True)}

    def parse(self, parser: Parser, state: ParseState, pieces: tuple[_Piece, ...] | None = None) -> None:
        for piece in self.pieces if pieces is None else pieces:
            name = piece.text
            match piece.kind:
                case "literal":
                    parser.expect(name)
                case "operands" if self.marks.get(name, "*") == "*":
                    state.operands[name] = parser.operands()
                case "operands":
                    state.operands[name] = [parser.operand()] if not self.marks[name] or parser.peek("%") else []
                case "attribute":
                    parse_attribute(parser, state, name)
                case "regions":
                    parser.region(state)
                    while self.marks[name] == "*" and parser.accept(","):
                        parser.region(state)
                case "operand_types":
                    values = state.all_operands() if name == "operands" else state.operands.get(name, [])
                    start = parser.position
                    if values:
                        parser.check_types(values, parser.types() if len(values) > 1 else [parser.type()], start)
                case "result_types":
                    state.types[name] = parser.types() if self.marks.get(name, "*") == "*" else [parser.type()]
                case "signature":
                    parser.signature(state)
                case "attributes":
                    parser.attribute_dict(state, keyword=name.endswith("keyword"))
                case "directive":
                    self.definition.directives[name].parse(parser, state, *piece.names)
                case "optional" if _comes_next(parser, piece):
                    self.parse(parser, state, piece.inner)

    def print(self, printer: Printer, op: Operation, pieces: tuple[_Piece, ...] | None = None) -> None:
        for piece in self.pieces if pieces is None else pieces:
            name = piece.text
            match piece.kind:
                case "space":
                    printer.space()
                case "literal":
                    printer.write(name)
                case "operands":
                    printer.write(printer.values(self._values(op, name)))
                case "attribute" if (kind := self.definition.attributes[name]) is not kinds.FLAG:
                    printer.write(kind.show(op[name]) if kind.show else printer.attribute(kind.encode(op[name])))
                case "regions":
                    groups = self.definition.regions
                    for number, region in enumerate(op.regions[groups.span(name, groups.sizes(len(op.regions)))]):
                        printer.write(", " if number else "")
                        printer.region(region)
                case "operand_types" | "result_types":
                    printer.write(printer.types(self._values(op, name)))
                case "signature":
                    printer.write(printer.signature(op))
                case "attributes":
                    printer.attribute_dict(op, self.named, keyword=name.endswith("keyword"))
                case "directive":
                    self.definition.directives[name].print(printer, op, *piece.names)
                case "optional" if self._has_value(op, piece.names[0]):
                    self.print(printer, op, piece.inner)

    def _values(self, op: Operation, name: str) -> list[Value]:
        results = self.definition.results
        if name in results.names:
            return op.results[results.span(name, results.sizes(len(op.results)))]
        return op.operands if name == "operands" else op.results if name == "results" else op.group(name)

    def _has_value(self, op: Operation, name: str) -> bool:
        if name in self.definition.attributes:
            return bool(op[name] != self.definition.attributes[name].default)
        return bool(self._values(op, name))


def parse_attribute(parser: Parser, state: ParseState, name: str) -> None:
    """What `$name` reads for an attribute: nothing for a flag, and else its short spelling if it has one."""
    kind = state.definition.attributes[name]
    if kind is kinds.FLAG:
        state.attributes[name] = True
    elif kind.parse is not None:
        state.attributes[name] = kind.parse(parser)
    else:
        parser.named_attribute(state, name)


def _comes_next(parser: Parser, optional: _Piece) -> bool:
    start = parser.position
    found = True
    for piece in optional.inner:
        if piece.kind == "literal":
            found = parser.accept(piece.text)
        elif piece.kind == "operands" and parser.position == start:
            found = parser.peek("%")
        if not found or piece.kind not in ("literal", "space"):
            break
    parser.position = start
    return found


@functools.cache
def _template(definition: Definition) -> _Template | None:
    return None if definition.syntax is None else _Template(definition, definition.syntax)


def parser_for(definition: Definition) -> Callable[[Parser, ParseState], None] | None:
    template = _template(definition)
    return definition.parse or (template.parse if template else None)


def printer_for(definition: Definition) -> Callable[[Printer, Operation], None] | None:
    template = _template(definition)
    return definition.print or (template.print if template else None)
