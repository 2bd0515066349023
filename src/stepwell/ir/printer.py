"""Prints IR as MLIR does: the same custom syntax, value names and `#map` aliases."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from stepwell.ir import kinds, literals, syntax
from stepwell.ir.affine import AffineMap
from stepwell.ir.attributes import UNIT, Dense, DenseArray, SymbolRef, type_of
from stepwell.ir.core import Block, Operation, Region, Value
from stepwell.ir.definition import SEGMENTS
from stepwell.ir.types import FunctionType, f64, i64
from stepwell.sizes import Size

_BLOB_ALIGNMENT = "40000000"


class _Names:
    """Names values as MLIR does: a region's own values first, then its nested regions, which reuse each other's."""

    def __init__(self, root: Operation) -> None:
        self.values: dict[Value, str] = {}
        self.definitions: dict[Operation, str] = {}
        self.blocks: dict[Block, str] = {}
        self._taken: set[str] = set()
        self._number = self._argument = self._conflict = 0
        self._name_results(root, [])
        self._name_regions(root)

    def _unique(self, hint: str, scope: list[str]) -> str:
        name = hint
        while name in self._taken:
            name = f"{hint}_{self._conflict}"
            self._conflict += 1
        self._taken.add(name)
        scope.append(name)
        return f"%{name}"

    def _numbered(self) -> str:
        self._number += 1
        return f"%{self._number - 1}"

    def _name_results(self, op: Operation, scope: list[str]) -> None:
        if not op.results:
            return
        hint = op.definition.result_name
        names = hint(op) if callable(hint) else hint
        if names is not None and not isinstance(names, str):
            self.values.update({r: self._unique(name, scope) for r, name in zip(op.results, names, strict=True)})
            self.definitions[op] = ", ".join(self.values[result] for result in op.results)
            return
        name = self._unique(names, scope) if names else self._numbered()
        if len(op.results) == 1:
            self.values[op.result] = self.definitions[op] = name
        else:
            self.definitions[op] = f"{name}:{len(op.results)}"
            self.values.update({result: f"{name}#{i}" for i, result in enumerate(op.results)})

    def _name_arguments(self, op: Operation, block: Block, is_entry: bool, scope: list[str]) -> None:
        hints = op.definition.argument_names(op, block) if op.definition.argument_names else None
        for position, argument in enumerate(block.arguments):
            if hints and position < len(hints):
                self.values[argument] = self._unique(hints[position], scope)
            elif is_entry:
                self.values[argument] = self._unique(f"arg{self._argument}", scope)
                self._argument += 1
            else:
                self.values[argument] = self._numbered()

    def _name_regions(self, op: Operation) -> None:
        counters = self._number, self._argument, self._conflict
        for region in op.regions:
            scope: list[str] = []
            for number, block in enumerate(region.blocks):
                self.blocks[block] = f"^bb{number}"
                self._name_arguments(op, block, number == 0, scope)
                for inner in block:
                    self._name_results(inner, scope)
            for block in region.blocks:
                for inner in block:
                    if inner.regions:
                        self._name_regions(inner)
            self._taken.difference_update(scope)
            self._number, self._argument, self._conflict = counters


class Printer:
    def __init__(self, root: Operation, generic: bool = False, weights: bool = True) -> None:
        self._names = _Names(root)
        self._generic = generic
        self._weights = weights
        self._parts: list[str] = []
        self._indent = 0
        self._space = False
        self._maps: dict[AffineMap, str] = {}
        self._resources: dict[Dense, str] = {}

    # Text for the `print` functions of ops.

    def value(self, value: Value) -> str:
        return self._names.values.get(value, "<<outside value>>")

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.value, values))

    def types(self, values: Iterable[Value]) -> str:
        return ", ".join(value.type.text for value in values)

    def typed_values(self, values: Collection[Value]) -> str:
        """`%a, %b : t, u`, or nothing."""
        return f"{self.values(values)} : {self.types(values)}" if values else ""

    def arguments(self, values: Iterable[Value]) -> str:
        """`%a: t, %b: u`"""
        return ", ".join(f"{self.value(value)}: {value.type}" for value in values)

    def assignments(self, arguments: Iterable[Value], values: Iterable[Value]) -> str:
        """`(%argument = %initial, ...)`"""
        return f"({', '.join(f'{self.value(a)} = {self.value(v)}' for a, v in zip(arguments, values, strict=True))})"

    def successor(self, block: Block) -> str:
        return self._names.blocks[block]

    def signature(self, op: Operation) -> str:
        return FunctionType((x.type for x in op.operands), (x.type for x in op.results)).text

    def attribute(self, value: Any, in_list: bool = False) -> str:
        if isinstance(value, bool):
            return "true" if value else "false"
        if isinstance(value, int | float):
            type_ = type_of(value)
            text = literals.number_text(value, type_)
            return text if in_list and type_ in (i64, f64) and "x" not in text else f"{text} : {type_}"
        if isinstance(value, Size):
            return literals.quote(repr(value))
        if isinstance(value, SymbolRef):
            return "::".join(map(literals.symbol_text, value.split("::")))
        if isinstance(value, str):
            return literals.quote(value)
        if isinstance(value, DenseArray):
            items = ", ".join(literals.number_text(item, value.element) for item in value)
            return f"array<{value.element}: {items}>" if items else f"array<{value.element}>"
        if isinstance(value, tuple | list):
            return f"[{', '.join(self.attribute(item, in_list=True) for item in value)}]"
        if isinstance(value, dict):
            return self.dictionary(value)
        if isinstance(value, AffineMap):
            return self._maps.setdefault(value, f"#map{len(self._maps) or ''}")
        if isinstance(value, Dense):
            if value.resource and not value.is_splat:
                name = self._resources.setdefault(value, f"weight{len(self._resources)}")
                return f"dense_resource<{name}> : {value.type}"
            return f"dense<{literals.elements_text(value)}> : {value.type}"
        return str(value)

    def dictionary(self, attributes: Mapping[str, Any]) -> str:
        entries = (
            literals.name_text(name) + ("" if value is UNIT else f" = {self.attribute(value)}")
            for name, value in sorted(attributes.items())
        )
        return f"{{{', '.join(entries)}}}"

    def encoded(self, op: Operation, without: Collection[str] = ()) -> dict[str, Any]:
        """The op's attributes as the generic form spells them, less those at their defaults."""
        encoded = {}
        for name, value in op.attributes.items():
            kind = kinds.I32_ARRAY if name == SEGMENTS else op.definition.attributes.get(name, kinds.ANY)
            if name not in without and not (value is kind.default or value == kind.default):
                encoded[name] = kind.encode(value)
        return encoded

    # Output for the `print` functions of ops.

    def write(self, text: str) -> None:
        if text:
            self._parts.append(f" {text}" if self._space and text[0] not in " ," else text)
            self._space = False

    def space(self) -> None:
        """One space, if anything follows on the line."""
        self._space = True

    def newline(self) -> None:
        self._space = False
        self._parts.append("\n" + "  " * self._indent)

    def attribute_dict(self, op: Operation, without: Collection[str] = (), keyword: bool = False) -> None:
        """Write ` {...}` for the attributes that the syntax has not shown, if there are any."""
        if encoded := self.encoded(op, {SEGMENTS, *without}):
            self.write(f" {'attributes ' if keyword else ''}{self.dictionary(encoded)}")

    def arrow(self, op: Operation) -> None:
        """Write ` -> t` or ` -> (t, u)` for the results, if there are any."""
        if op.results:
            self.write(f" -> {self.types(op.results)}" if len(op.results) == 1 else f" -> ({self.types(op.results)})")

    def region(self, region: Region, arguments: bool = True, generic: bool = False) -> None:
        """Write `{...}`. Pass `arguments=False` if the entry block's were shown before the brace."""
        owner = region.parent
        implicit = owner.definition.implicit_terminator if owner and not generic else None
        self.write("{")
        for number, block in enumerate(region.blocks):
            if number or (arguments and block.arguments) or (generic and block.first is None):
                self.newline()
                self.write(
                    self.successor(block) + (f"({self.arguments(block.arguments)}):" if block.arguments else ":")
                )
            self._indent += 1
            for op in block:
                if not (op.name == implicit and not op.operands and len(op.walk()) == 1):
                    self.newline()
                    self.operation(op)
            self._indent -= 1
        self.newline()
        self.write("}")

    def operation(self, op: Operation) -> None:
        if op.results:
            self.write(f"{self._names.definitions[op]} = ")
        custom = None if self._generic else syntax.printer_for(op.definition)
        if custom is None:
            self.generic(op)
            return
        parent = op.parent_op
        dialect = parent.definition.default_dialect if parent else "builtin"
        self.write(op.name.removeprefix(f"{dialect}.") if op.name.count(".") == 1 else op.name)
        custom(self, op)

    def generic(self, op: Operation) -> None:
        self.write(f"{literals.quote(op.name)}({self.values(op.operands)})")
        if op.successors:
            self.write(f"[{', '.join(map(self.successor, op.successors))}]")
        encoded = self.encoded(op)
        own = {name: encoded.pop(name) for name in (*op.definition.attributes, SEGMENTS) if name in encoded}
        if own:
            self.write(f" <{self.dictionary(own)}>")
        for number, region in enumerate(op.regions):
            self.write(", " if number else " (")
            self.region(region, generic=True)
        self.write(")" if op.regions else "")
        self.write(f" {self.dictionary(encoded)}" if encoded else "")
        self.write(f" : {self.signature(op)}")

    def text(self) -> str:
        aliases = "".join(f"{name} = affine_map<{map_}>\n" for map_, name in self._maps.items())
        blobs = ",\n".join(
            f'      {name}: "0x{_BLOB_ALIGNMENT}{literals.elements_bytes(dense).hex().upper()}"'
            for dense, name in (self._resources.items() if self._weights else ())
        )
        resources = f"\n{{-#\n  dialect_resources: {{\n    builtin: {{\n{blobs}\n    }}\n  }}\n#-}}\n" if blobs else ""
        return f"{aliases}{''.join(self._parts)}\n{resources}"


def to_text(op: Operation, *, generic: bool = False, weights: bool = True) -> str:
    """The op's text. With `weights=False` the resource blobs are left out: good to read, but not to run."""
    printer = Printer(op, generic, weights)
    printer.operation(op)
    return printer.text()
