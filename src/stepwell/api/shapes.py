"""Functions with dynamic shapes: each set of shapes that is called gets a `Function`, whose call is native."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from stepwell import abi
from stepwell.api.recipe import Shapes
from stepwell.errors import ArgumentError
from stepwell.runtime import arrays, symbols
from stepwell.runtime.function import Function, Program, refuse_pickling
from stepwell.sizes import is_symbolic

REMEMBERED_SHAPES = 1024
REMEMBERED_WEIGHT_BYTES = 2 << 30
"""A shape that is compiled apart may have its own packed weights.

Beyond this much of them, the oldest shapes are forgotten.
"""


class ByShape:
    def __init__(self, name: str, arguments: Sequence[abi.Buffer], make: Callable[[Shapes], Function]) -> None:
        self.name, self.arguments, self._make = name, tuple(arguments), make
        self._valued = [position for position, buffer in enumerate(arguments) if buffer.value is not None]
        """The integer arguments that are sizes. Each counts as a shape of one dimension."""
        self.called: dict[Shapes, None] = {}
        """The shapes that it has been called with, in order."""
        self._functions: dict[Shapes, Function] = {}

    def __repr__(self) -> str:
        return f"<stepwell function @{self.name}{arrays.signature_text(self.arguments)}>"

    def __reduce__(self) -> NoReturn:
        refuse_pickling()

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        if named:
            values = arrays.in_order(self.name, self.arguments, values, named)
        try:
            function = None if self._valued else self._functions[tuple([value.shape for value in values])]
        except (AttributeError, KeyError, TypeError):
            function = None
        return (function or self.select(values))(*values)

    def select(self, values: Sequence[Any]) -> Function:
        """The function for these arguments."""
        given = enumerate(arrays.conform_all(self.name, self.arguments, values))
        shapes = tuple((int(array),) if position in self._valued else array.shape for position, array in given)
        if any(shapes[position][0] < 0 for position in self._valued):
            raise ArgumentError(f"@{self.name} uses the arguments {self._valued} as sizes, so none may be negative")
        function = self._functions.get(shapes)
        if function is None:
            function = self._make(shapes)
            if len(self.called) < REMEMBERED_SHAPES or not function.sizes.size:
                self.called[shapes] = None
            self._functions = _within_budget({**self._functions, shapes: function})
        return function


def _within_budget(functions: dict[Shapes, Function]) -> dict[Shapes, Function]:
    while len(functions) > 2:
        blocks = {id(f.program): len(f.program.weights) for f in functions.values()}
        if len(functions) <= REMEMBERED_SHAPES and (
            len(blocks) == 1 or sum(blocks.values()) <= REMEMBERED_WEIGHT_BYTES
        ):
            break
        del functions[next(iter(functions))]
    return functions


def among_saved(program: Program, entries: Sequence[abi.Entry]) -> ByShape:
    """A function that was saved, and so can take no shape that its entries do not."""
    name = entries[0].name
    arguments = [
        dataclasses.replace(x[0], shape=tuple(map(_common_size, zip(*(buffer.shape for buffer in x), strict=True))))
        for x in zip(*(entry.arguments for entry in entries), strict=False)
    ]

    def make(shapes: Shapes) -> Function:
        if (function := program.function_for(name, shapes)) is None:
            saved = " and ".join(symbols.describe(entry) for entry in entries)
            raise ArgumentError(f"@{name} was saved for {saved}, but was given the shapes {shapes}")
        return function

    return ByShape(name, arguments, make)


def _common_size(sizes: Sequence[int]) -> int:
    return sizes[0] if len(set(sizes)) == 1 and not is_symbolic(sizes[0]) else arrays.DYNAMIC
