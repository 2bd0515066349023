"""Builds a recipe's functions and loads them. One with dynamic shapes is built once for all sizes, if it can be."""

from __future__ import annotations

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence

from stepwell import abi, sizes
from stepwell.api import cache as disk
from stepwell.api.compiling import compiling
from stepwell.api.recipe import Recipe, Shapes, Variants
from stepwell.errors import ArgumentError
from stepwell.runtime import arrays
from stepwell.runtime.externs import UnboundCallError
from stepwell.runtime.function import Function, Program, Shared
from stepwell.runtime.sharing import held

_MOST_SYMBOLS_AT_ZERO = 3
_log = logging.getLogger("stepwell")


def load(artifact: abi.Artifact, threads: int, shared: Shared | None, recipe: Recipe | None) -> Program:
    """An artifact does not know where its custom calls were made, but its source does."""
    try:
        return Program(artifact, threads, shared, recipe.source.callbacks if recipe else None)
    except UnboundCallError as error:
        if recipe is not None:
            from stepwell.api.prepare import parse
            from stepwell.dialects.stablehlo.control import extern_symbol

            calls = parse(recipe.source).walk("stablehlo.custom_call")
            error.location = next((op.location for op in calls if extern_symbol(op) == error.symbol), None)
        raise


def build(recipe: Recipe, variants: Variants | None = None) -> tuple[abi.Artifact, dict[str, tuple[abi.Buffer, ...]]]:
    """The `variants` or else the static functions, and the arguments of the dynamic ones.

    The artifact's arrays are copied into blocks, so it holds none of the user's and no pass's. If the collector is off
    until this returns, the IR is still young then, and goes with its packed weights in the first, cheap collection.
    """
    prepared = recipe.prepare(variants, static=variants is None)
    return held(recipe.build(prepared)), prepared.dynamic


class DynamicFunction:
    """A function with `?` sizes. Shapes that its symbolic code does not take are each compiled apart, when called."""

    def __init__(
        self, recipe: Recipe, key: str | None, threads: int, shared: Shared, name: str, arguments: Sequence[abi.Buffer]
    ) -> None:
        self.recipe, self.key, self.threads, self.shared, self.name = recipe, key, threads, shared, name
        self.written = tuple(buffer.shape for buffer in arguments)
        self.apart: list[Shapes] = [shapes for shapes in recipe.shapes if _fits(shapes, self.written)]
        """The shapes that have code of their own."""
        self._program: Program | None = None
        self._empties: dict[Shapes, Program | None] = {}
        self._reason = ""
        self.symbolic = self._try([self.written, *self.apart], f"@{name} is compiled for each shape")
        entry = self.symbolic and self.symbolic.entries[0]
        self.arguments = [
            dataclasses.replace(x, value=y.value)
            for x, y in zip(arguments, entry.arguments if entry else arguments, strict=True)
        ]
        self._artifact = self.symbolic or (self._build(self.apart) if self.apart else None)

    def _build(self, variants: Sequence[Shapes]) -> abi.Artifact:
        key = self.key and disk.variant_key(self.key, self.name, variants)
        artifact = disk.get(key) if key else None
        if artifact is None:
            with compiling():
                artifact, _ = build(self.recipe, {self.name: variants})
            if key:
                disk.put(key, artifact)
        return artifact

    def _try(self, variants: Sequence[Shapes], otherwise: str) -> abi.Artifact | None:
        """A pass that needs the value of a size fails in its own way. A real error comes again when the call does."""
        try:
            return self._build(variants)
        except Exception as error:
            self._reason = f"it needs to know {error}" if isinstance(error, sizes.Undecided) else str(error)
            _log.info("%s: %s", otherwise, self._reason, exc_info=_log.isEnabledFor(logging.DEBUG))
            return None

    def function_for(self, shapes: Shapes) -> Function:
        if self._artifact and not self._program:
            self._program = load(self._artifact, self.threads, self.shared, self.recipe)
        function = self._program and self._program.function_for(self.name, shapes)
        function = function or self._with_empty_axes(shapes)
        if function is None:
            function = load(self._build([shapes]), self.threads, self.shared, self.recipe).function(self.name)
            self.apart += [shapes] if shapes not in self.apart else []
        return function

    def _with_empty_axes(self, shapes: Shapes) -> Function | None:
        """Symbols are at least 1. So an empty cache, say, gets code of its own, in which the other sizes are free."""
        if self.symbolic is None or not _fits(shapes, self.written):
            return None
        pattern = tuple(
            tuple(free if size else 0 for size, free in zip(*pair, strict=True))
            for pair in zip(shapes, self.written, strict=True)
        )
        if pattern not in (self.written, shapes, *self._empties):
            artifact = self._try([pattern], f"@{self.name} is compiled for each shape of {pattern}")
            self._empties[pattern] = load(artifact, self.threads, self.shared, self.recipe) if artifact else None
        program = self._empties.get(pattern)
        return program.function_for(self.name, shapes) if program else None

    def to_ship(self) -> list[Shapes]:
        """What a saved module or a library must have. Symbols are at least 1, so a size of 0 needs code of its own."""
        if self.symbolic is None:
            if not self.apart:
                advice = "call it first, or give its shapes with `shapes=` or --shapes"
                raise ArgumentError(f"@{self.name} is compiled for each shape, so {advice}. The reason: {self._reason}")
            return list(self.apart)
        entry = self.symbolic.entries[0]
        free, empties = [symbol for symbol in entry.symbols if symbol.low == 1], list[Shapes]()
        for count in range(1, len(free) + 1) if len(free) <= _MOST_SYMBOLS_AT_ZERO else (1,):
            for zeros in itertools.combinations(free, count):
                shapes = tuple(tuple(_at_zero(size, zeros) for size in x.sizes) for x in entry.arguments)
                if shapes not in self.apart and self._try([shapes], f"@{self.name} does not take {shapes}"):
                    empties.append(shapes)
        called = (pattern for pattern, program in self._empties.items() if program)
        return list(dict.fromkeys([self.written, *self.apart, *empties, *called]))


def whole(recipe: Recipe, static: abi.Artifact, dynamic: Mapping[str, DynamicFunction]) -> abi.Artifact:
    """All the functions, for all the shapes that they have code for, with one copy of each weight."""
    variants = {name: each.to_ship() for name, each in dynamic.items()}
    (only, *others), (shapes, *_) = dynamic.values(), variants.values()
    if only.symbolic and not others and not static.entries and len(only.symbolic.entries) == len(shapes):
        return only.symbolic
    return recipe.build(recipe.prepare(variants))


def for_all_sizes(recipe: Recipe) -> abi.Artifact:
    """What to ship of a program that is not going to be called here."""
    prepared = recipe.prepare()
    static = recipe.build(prepared)
    dynamic = {name: DynamicFunction(recipe, None, 1, {}, name, x) for name, x in prepared.dynamic.items()}
    return whole(recipe, static, dynamic) if dynamic else static


def _at_zero(size: int, zeros: Sequence[sizes.Symbol]) -> int:
    size = sizes.evaluate(size, lambda symbol: 0 if symbol in zeros else sizes.of(symbol))
    return arrays.DYNAMIC if sizes.is_symbolic(size) else max(size, 0)


def _fits(shapes: Shapes, written: Shapes) -> bool:
    return len(shapes) == len(written) and all(map(arrays.shape_fits, shapes, written))
