"""Functions with dynamic shapes: one compiled function for each set of shapes that is called."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from stepwell import abi
from stepwell.api.recipe import Shapes
from stepwell.errors import ArgumentError
from stepwell.runtime import arrays
from stepwell.runtime.function import Function, Program, refuse_pickling

REMEMBERED_WEIGHT_BYTES = 2 << 30
"""Each shape may have its own packed weights. Beyond this much of them, the oldest shapes are forgotten."""


class ByShape:
    def __init__(self, name: str, arguments: Sequence[abi.Buffer], make: Callable[[Shapes], Function]) -> None:
        self.name, self.arguments, self._make = name, tuple(arguments), make
        self.called: dict[Shapes, None] = {}
        """The shapes that it has been compiled for, in order."""
        self._functions: dict[Shapes, Function] = {}

    def __repr__(self) -> str:
        return f"<stepwell function @{self.name}{arrays.signature_text(self.arguments)}>"

    def __reduce__(self) -> NoReturn:
        refuse_pickling()

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        if named:
            values = arrays.in_order(self.name, self.arguments, values, named)
        try:
            function = self._functions[tuple([value.shape for value in values])]
        except (AttributeError, KeyError, TypeError):
            function = None
        return (function or self.select(values))(*values)

    def select(self, values: Sequence[Any]) -> Function:
        """The function for these arguments."""
        shapes = tuple(array.shape for array in arrays.conform_all(self.name, self.arguments, values))
        function = self._functions.get(shapes)
        if function is None:
            function = self._make(shapes)
            self.called[shapes] = None
            self._functions = _within_budget({**self._functions, shapes: function})
        return function


def _within_budget(functions: dict[Shapes, Function]) -> dict[Shapes, Function]:
    while len(functions) > 2:
        blocks = {id(weights): weights.size for weights in (f.program.artifact.weights for f in functions.values())}
        if len(blocks) == 1 or sum(blocks.values()) <= REMEMBERED_WEIGHT_BYTES:
            break
        del functions[next(iter(functions))]
    return functions


def among_saved(program: Program, entries: Sequence[abi.Entry]) -> ByShape:
    """A function that was saved for several shapes, and can take no others."""
    name = entries[0].name
    by_shape = {tuple(buffer.shape for buffer in entry.arguments): entry for entry in entries}
    arguments = [
        dataclasses.replace(buffers[0], shape=(arrays.DYNAMIC,) * len(buffers[0].shape))
        for buffers in zip(*(entry.arguments for entry in entries), strict=False)
    ]

    def make(shapes: Shapes) -> Function:
        if shapes not in by_shape:
            saved = " and ".join(arrays.signature_text(entry.arguments) for entry in entries)
            raise ArgumentError(f"@{name} was saved for {saved}, but was given the shapes {shapes}")
        return Function(program, by_shape[shapes])

    return ByShape(name, arguments, make)
