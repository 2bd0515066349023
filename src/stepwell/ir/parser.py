"""Parses ops, regions and modules, in MLIR's generic and custom syntax."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from stepwell.errors import Location, Source
from stepwell.ir import kinds, literals, syntax, types
from stepwell.ir.attribute_parser import AttributeParser
from stepwell.ir.attributes import Dense
from stepwell.ir.core import Block, Operation, Region, Value
from stepwell.ir.definition import DEFINITIONS, SEGMENTS, UNREGISTERED, Definition
from stepwell.ir.mhlo import modern
from stepwell.ir.types import Type

_VALUE = re.compile(r"(%[\w$.\-]+)(?:#([0-9]{1,9}))?")
_RESULT = re.compile(r"(%[\w$.\-]+)(?:\s*:\s*([0-9]{1,9}))?")
_LABEL = re.compile(r"\^[\w$.\-]+")
_ALIAS_DEFINITION = re.compile(r"([#!][^\W\d][\w$.\-]*)\s*=")
_LINE = re.compile(r"(%[\w$.\-]+) = (?=[\w\"])([^\n]{1,1000}+)(?=\n\s*+%)")
"""An op of one result that has a short line to itself, and that another op follows."""
_USE = re.compile(r"(%[\w$.\-]+)")
_UNKNOWN = types.OpaqueType("<<not yet defined>>")
_BLOB_HEADER_BYTES = 4


@dataclass
class Argument:
    """A block argument as the text names it."""

    name: str
    type: Type
    location: Location
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass
class ParseState:
    """What an op's `parse` function fills in."""

    definition: Definition
    operands: dict[str, list[Value]] = field(default_factory=dict)
    """By declared name. The key `operands` stands for all of them."""
    types: dict[str, list[Type]] = field(default_factory=dict)
    """Result types by declared name. The key `results` stands for all. If it is left empty, they are inferred."""
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list)

    def all_operands(self) -> list[Value]:
        if "operands" in self.operands:
            return self.operands["operands"]
        return [value for name in self.definition.operands.names for value in self.operands.get(name, ())]


class Parser(AttributeParser):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._values: dict[str, list[Value]] = {}
        self._scope: list[str] = []
        self._forward: dict[tuple[str, int], tuple[Value, int]] = {}
        self._blocks: dict[str, tuple[Block, int]] = {}
        self._default_dialect = "builtin"
        self._lines: dict[tuple[Any, ...], Operation] = {}
        """The op that each line has made, by the text between its operands and the types of those."""
        self._end = 0
        """Where the last op ended, before its `loc`."""

    # Pieces for the `parse` functions of ops.

    def operand(self) -> Value:
        start = self.position
        found = self.require(_VALUE, "a value")
        name, number = found[1], int(found[2] or 0)
        values = self._values.get(name)
        if values is None:
            return self._forward.setdefault((name, number), (Value(_UNKNOWN), start))[0]
        if number >= len(values):
            raise self.error(f"{name} has only {len(values)} results", start)
        return values[number]

    def operands(self) -> list[Value]:
        """Any number of values. A comma that no value follows is left."""
        values = []
        while self.peek("%"):
            values.append(self.operand())
            comma = self.position
            if not (self.accept(",") and self.peek("%")):
                self.position = comma
                break
        return values

    def check_types(self, values: Sequence[Value], written: Sequence[Type], position: int | None = None) -> None:
        """Hold the types that the text gives against the values."""
        if len(values) != len(written):
            raise self.error(f"found {len(written)} types for {len(values)} operands", position)
        for number, (value, type_) in enumerate(zip(values, written, strict=True)):
            if value.type is _UNKNOWN:
                value.type = type_
            elif value.type is not type_:
                raise self.error(f"operand {number} is written as {type_}, but the value is {value.type}", position)

    def typed_operands(self) -> list[Value]:
        """`%a, %b : t, u`, or nothing."""
        values = self.operands()
        if values:
            self.expect(":")
            start = self.position
            self.check_types(values, self.types(), start)
        return values

    def signature(self, state: ParseState) -> None:
        """`(operand types) -> result types`, for the whole op."""
        start = self.position
        type_ = self.function_type()
        self.check_types(state.all_operands(), type_.inputs, start)
        state.types["results"] = list(type_.results)

    def attribute_dict(self, state: ParseState, keyword: bool = False) -> None:
        """An optional `{...}` or, with `keyword`, `attributes {...}`."""
        if not (self.accept("attributes") if keyword else self.peek("{")):
            return
        start = self.position
        for name, value in self.dictionary().items():
            state.attributes[name] = self.decode(state.definition, name, value, start)

    def named_attribute(self, state: ParseState, name: str) -> None:
        """The value of one of the op's attributes, in its generic spelling."""
        start = self.position
        state.attributes[name] = self.decode(state.definition, name, self.attribute(), start)

    def leading_dictionary(self, state: ParseState) -> None:
        """Attributes that come before the operands, as a dictionary or an alias of one."""
        start, attributes = self.position, self.attribute()
        if not isinstance(attributes, dict):
            raise self.error("expected a dictionary with 'indexing_maps' and 'iterator_types'", start)
        state.attributes |= {name: self.decode(state.definition, name, v, start) for name, v in attributes.items()}

    def arrow(self, state: ParseState) -> None:
        """`-> t` or `-> (t, u)` for the results, or nothing if there are none."""
        state.types["results"] = self.result_types() if self.accept("->") else []

    def decode(self, definition: Definition, name: str, value: Any, position: int) -> Any:
        kind = kinds.I32_ARRAY if name == SEGMENTS else definition.attributes.get(name)
        if kind is None:
            return value
        try:
            return kind.decode(value)
        except (TypeError, ValueError):
            raise self.error(f"'{name}' of '{definition.name}' must be {kind.description}", position) from None

    def argument(self, type_: Type | None = None) -> Argument:
        """`%name: type {attributes} loc(...)` or, if the type is known, `%name` alone."""
        location = self.location()
        name = self.require(_VALUE, "an argument")[0]
        if type_ is None:
            self.expect(":")
            type_ = self.type()
            attributes = self.dictionary() if self.peek("{") else {}
        else:
            attributes = {}
        if self.accept("loc"):
            location.origin = self.origin()
        return Argument(name, type_, location, attributes)

    def assignments(self) -> tuple[list[Argument], list[Value]]:
        """`(%argument = %initial, ...)`. Each argument has the type of its initial value."""

        def assignment() -> tuple[Argument, Value]:
            argument = self.argument(_UNKNOWN)
            self.expect("=")
            value = self.operand()
            argument.type = value.type
            return argument, value

        pairs = self.list_of(assignment, "()")
        return [argument for argument, _ in pairs], [value for _, value in pairs]

    def successor(self) -> Block:
        start = self.position
        return self._blocks.setdefault(self.require(_LABEL, "a block")[0], (Block(), start))[0]

    def region(self, state: ParseState, arguments: Sequence[Argument] = ()) -> Region:
        """Parse `{...}` and add it to the op. `arguments` are the entry block's, if they came before the brace."""
        definition = state.definition
        saved = self._values, self._scope, self._blocks, self._forward, self._default_dialect
        isolated = "isolated" in definition.traits
        if isolated:
            self._values, self._forward = {}, {}
        self._scope, self._blocks = [], {}
        self._default_dialect = definition.default_dialect or self._default_dialect
        region = Region()
        self.expect("{")
        with self.nested():
            self._blocks_of(region, arguments)
        self._end_scope(isolated)
        self._values, self._scope, self._blocks, self._forward, self._default_dialect = saved
        if definition.implicit_terminator and region.blocks:
            last = region.blocks[-1]
            if last.last is None or not last.last.has("terminator"):
                last.insert(Operation(definition.implicit_terminator, location=self.location()))
        state.regions.append(region)
        return region

    # The structure of a module.

    def _blocks_of(self, region: Region, arguments: Sequence[Argument]) -> None:
        block = None
        if arguments or not self.peek("^"):
            block = self._open_block(region, Block(), arguments)
        while not self.accept("}"):
            if block is not None and not self.peek("^"):
                block.insert(self._operation())
                continue
            start = self.position
            block = self.successor()
            if block.parent is not None:
                raise self.error("this block is defined twice", start)
            self._open_block(region, block, self.list_of(self.argument, "()") if self.peek("(") else ())
            self.expect(":")

    def _open_block(self, region: Region, block: Block, arguments: Sequence[Argument]) -> Block:
        for argument in arguments:
            value = block.add_argument(argument.type)
            value.location = argument.location
            self._define(argument.name, [value], argument.location.offset)
        return region.append(block)

    def _end_scope(self, isolated: bool) -> None:
        for label, (block, position) in self._blocks.items():
            if block.parent is None:
                raise self.error(f"the block {label} is not defined", position)
        if isolated:
            self._refuse_undefined()
        for name in self._scope:
            del self._values[name]

    def _refuse_undefined(self) -> None:
        for (name, _), (_, position) in self._forward.items():
            raise self.error(f"{name} is not defined", position)

    def _define(self, name: str, values: list[Value], position: int) -> None:
        if name in self._values:
            raise self.error(f"{name} is defined twice", position)
        self._values[name] = values
        self._scope.append(name)
        for number, value in enumerate(values if self._forward else ()):
            if early := self._forward.pop((name, number), None):
                self.check_types([early[0]], [value.type], early[1])
                early[0].replace_uses(value)

    def _operation(self) -> Operation:
        """Layers repeat, so most lines differ from an earlier one only in their values. Such a line is copied."""
        line = _LINE.match(self.text, self.position)
        if line is None:
            return self._parse_operation()
        text = line[2].partition(" loc(")[0]
        pieces, end = _USE.split(text), line.start(2) + len(text)
        named = [self._values.get(name) for name in pieces[1::2]]
        operands = [values[0] for values in named if values and len(values) == 1 and values[0].type is not _UNKNOWN]
        if len(set(operands)) < len(named) or "//" in text:  # A value is repeated, undefined or one of several.
            return self._parse_operation()
        key = (self._default_dialect, *pieces[::2], *[operand.type for operand in operands])
        if (earlier := self._lines.get(key)) is None:
            op = self._parse_operation()
            ends_there = self._end >= end and not self.text[end : self._end].strip()
            if ends_there and op.operands == operands and not (op.regions or op.successors):
                self._lines[key] = op
            return op
        location = Location(self.source, line.start(2))
        op = Operation(earlier.name, operands, (earlier.result.type,), earlier.attributes.copy(), [], [], location)
        self.advance_to(end)
        if self.accept("loc"):
            location.origin = self.origin()
        self._define(line[1], op.results[:], line.start())
        return op

    def _parse_operation(self) -> Operation:
        names = []
        if self.peek("%"):
            names = self.separated(lambda: self.require(_RESULT, "a result"))
            self.expect("=")
        location = self.location()
        name, state = self._generic() if self.peek('"') else self._custom()
        self._end = self.position
        if self.accept("loc"):
            location.origin = self.origin()
        op = self._build(name, state, location)
        counts = [int(found[2] or 1) for found in names]
        if names and sum(counts) != len(op.results):
            raise self.error(f"'{name}' has {len(op.results)} results, but {sum(counts)} are named", location.offset)
        start = 0
        for found, count in zip(names, counts, strict=True):
            self._define(found[1], op.results[start : start + count], found.start())
            start += count
        return op

    def _custom(self) -> tuple[str, ParseState]:
        start = self.position
        name = self.require(literals.BARE_NAME, "an op")[0]
        definition = DEFINITIONS.get(modern(name)) or DEFINITIONS.get(f"{self._default_dialect}.{name}")
        definition = definition or DEFINITIONS.get(f"builtin.{name}")
        if definition is None:
            raise self.error(f"unknown op '{name}'", start)
        parse = syntax.parser_for(definition)
        if parse is None:
            raise self.error(f"'{name}' has no custom syntax: write it in the generic form, in quotes", start)
        state = ParseState(definition)
        parse(self, state)
        return definition.name, state

    def _generic(self) -> tuple[str, ParseState]:
        name = self.string()
        name = modern(name) if modern(name) in DEFINITIONS else name
        state = ParseState(DEFINITIONS.get(name, UNREGISTERED))
        state.operands["operands"] = self.list_of(self.operand, "()")
        if self.peek("["):
            state.successors = self.list_of(self.successor)
        if self.accept("<"):
            self.attribute_dict(state)
            self.expect(">")
        if self.peek("("):
            self.list_of(lambda: self._generic_region(state), "()")
        self.attribute_dict(state)
        self.expect(":")
        self.signature(state)
        return name, state

    def _generic_region(self, state: ParseState) -> None:
        """Here `{}` has no block, except in a module."""
        start = self.position
        if state.definition.name != "builtin.module" and self.accept("{") and self.accept("}"):
            state.regions.append(Region())
        else:
            self.position = start
            self.region(state)

    def _build(self, name: str, state: ParseState, location: Location) -> Operation:
        definition = state.definition
        if definition.segmented and "operands" not in state.operands:
            state.attributes[SEGMENTS] = tuple(len(state.operands.get(n, ())) for n in definition.operands.names)
        results = state.types.get("results") or [t for n in definition.results.names for t in state.types.get(n, ())]
        op = Operation(name, state.all_operands(), results, state.attributes, state.regions, state.successors, location)
        if not state.types and definition.infer is not None:
            if any(operand.type is _UNKNOWN for operand in op.operands):
                self._refuse_undefined()
            op.results = [Value(type_, op) for type_ in definition.infer(op)]
        return op

    def _resources(self, blobs: dict[str, str]) -> None:
        """`{-# dialect_resources: {builtin: {name: "0x..."}} #-}`"""

        def entry() -> None:
            name = self.name()
            self.expect(":")
            if self.peek("{"):
                with self.nested():
                    self.list_of(entry, "{}")
            else:
                blobs[name] = self.attribute()

        if not self.peek("#-}"):
            self.separated(entry)
        self.expect("#-}")

    def _fill_resources(self, blobs: dict[str, str]) -> None:
        for name, dense, position in self.resource_uses:
            if not isinstance(blobs.get(name), str):
                raise self.error(f"the file holds no data for the resource '{name}'", position)
            try:
                data = bytes.fromhex(blobs[name][2 + 2 * _BLOB_HEADER_BYTES :])
                array = literals.elements_from_bytes(data, dense.type).reshape(dense.type.shape)
            except ValueError:
                raise self.error(f"the resource '{name}' does not hold a {dense.type}", position) from None
            dense.data = Dense(dense.type, array).data

    def module(self) -> Operation:
        """The whole text. Ops outside a module get one around them."""
        block = Block()
        blobs: dict[str, str] = {}
        while self.position < len(self.text):
            if alias := self.match(_ALIAS_DEFINITION):
                if self.accept("loc"):
                    self.source.aliases[alias[1]] = self.aliases[alias[1]] = self.origin()
                else:
                    self.define_alias(alias[1])
                    self._lines.clear()
            elif self.accept("{-#"):
                self._resources(blobs)
            else:
                block.insert(self._operation())
        self._end_scope(isolated=True)
        self._fill_resources(blobs)
        if block.first is not None and block.first is block.last and block.first.name == "builtin.module":
            return block.first.detach()
        return Operation("builtin.module", regions=[Region(block)], location=self.location(0))


def parse(text: str, name: str = "<text>") -> Operation:
    """Parse a module, without verifying it. Only the dialects that have been imported are known."""
    return Parser(Source(name, text)).module()
