"""Makes a module's `memref.global`s: one for each different constant."""

from __future__ import annotations

from stepwell.ir import Builder, Dense, MemRefType, Operation, Type, Value, symbols
from stepwell.ir.attributes import attribute_key


class Globals:
    def __init__(self, module: Operation) -> None:
        self.module, self.symbols = module, symbols(module)
        self._constants: dict[object, str] = {}
        self._last: Operation | None = None

    def define(self, name: str, type_: Type, value: object, constant: bool) -> None:
        body = self.module.body
        b = Builder(body, self._last.next if self._last else body.first, self.module.location)
        self._last = self.symbols[name] = b.op(
            "memref.global",
            sym_name=name,
            sym_visibility="private",
            type=MemRefType(type_.shape, type_.element),
            initial_value=value,
            constant=constant,
        )

    def get(self, b: Builder, name: str) -> Value:
        return b.value("memref.get_global", (), self.symbols[name]["type"], name=name)

    def constant(self, b: Builder, dense: Dense) -> Value:
        key = dense.identity if dense.resource else attribute_key(dense)
        if key not in self._constants:
            name = f"constant{len(self.symbols)}"
            while name in self.symbols:
                name += "_"
            self._constants[key] = name
            self.define(name, dense.type, dense, True)
        return self.get(b, self._constants[key])

    def contents(self, memref: Value) -> Dense | None:
        """The elements of a memref, if it is a constant global."""
        op = memref.made_by("memref.get_global")
        value = self.symbols[op["name"]]["initial_value"] if op and self.symbols[op["name"]]["constant"] else None
        return value if isinstance(value, Dense) else None
