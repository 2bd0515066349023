"""A compiled program, as users hold it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import xxhash

from stepwell import abi, files
from stepwell.api import cache as disk
from stepwell.api.compiling import compiling
from stepwell.api.recipe import Recipe, Shapes, Variants
from stepwell.api.shapes import ByShape, among_saved
from stepwell.cache import capacity
from stepwell.errors import ArgumentError, RunError
from stepwell.runtime import arrays, native, swm
from stepwell.runtime.externs import UnboundCallError
from stepwell.runtime.function import Function, Program, Shared, refuse_pickling
from stepwell.runtime.memory import Block, lay_out

if TYPE_CHECKING:
    from stepwell.api.prepare import Prepared


def choose_function(names: Collection[str], wanted: str | None = None) -> str:
    """The `wanted` public function or, if none is named, `main` or the only one."""
    if wanted is not None:
        return _public(names, wanted)
    if "main" not in names and len(names) != 1:
        raise ArgumentError(f"the program has no function 'main': choose one of {', '.join(map(repr, names))}")
    return "main" if "main" in names else next(iter(names))


def _public(names: Collection[str], name: str) -> str:
    if not isinstance(name, str) or name not in names:
        raise ArgumentError(f"the program has no public function {name!r}: it has {', '.join(map(repr, names))}")
    return name


class Module:
    """`module(*arrays)` calls `main`, or the only public function, and `module["name"](*arrays)` calls any.

    A call returns one NumPy array, or a tuple of several. It may be made from several threads at once.
    """

    def __init__(
        self,
        artifact: abi.Artifact,
        threads: int,
        recipe: Recipe | None = None,
        dynamic: Mapping[str, ByShape] | None = None,
        verify: bool = False,
        shared: Shared | None = None,
    ) -> None:
        self._artifact = artifact
        """The functions that have static shapes."""
        self._threads, self._recipe, self._dynamic, self._verify = threads, recipe, dict(dynamic or {}), verify
        self._names = list(dict.fromkeys([*(entry.name for entry in artifact.entries), *self._dynamic]))
        self._functions: dict[str, Callable[..., Any]] = {}
        self._loaded: dict[None, Program] = {}
        self._shared = shared
        if artifact.entries and not artifact.externs:
            with contextlib.suppress(RunError):  # What cannot run here can still be saved. A call says why it cannot.
                self._program()

    @classmethod
    def compiled(cls, recipe: Recipe, threads: int, *, verify: bool) -> Module:
        key = disk.key(recipe) if recipe.cache and not verify and capacity() else None
        if key:
            native.keep_on_disk()
        if key and (artifact := disk.get(key)):
            return cls(artifact, threads, recipe)
        with compiling():
            artifact, signatures = _build(recipe)
        if not signatures:
            if key:
                disk.put(key, artifact)
            return cls(artifact, threads, recipe.frozen() if verify else recipe, verify=verify)
        recipe = recipe.frozen()
        shared: Shared = {}
        dynamic = {
            name: ByShape(name, arguments, functools.partial(_compile_variant, recipe, key, threads, shared, name))
            for name, arguments in signatures.items()
        }
        return cls(artifact, threads, recipe, dynamic, verify, shared)

    def __repr__(self) -> str:
        signatures = {entry.name: entry.arguments for entry in self._artifact.entries}
        signatures |= {name: function.arguments for name, function in self._dynamic.items()}
        return f"<stepwell.Module {', '.join(f'@{name}{arrays.signature_text(a)}' for name, a in signatures.items())}>"

    def __iter__(self) -> Iterator[str]:
        """The names of the public functions."""
        return iter(self._names)

    def __reduce__(self) -> NoReturn:
        refuse_pickling()

    if TYPE_CHECKING:

        def __call__(self, /, *arrays: Any, **named: Any) -> Any: ...

    else:  # A call goes straight to the function, with no Python frame between.
        __call__ = property(operator.attrgetter("_main"))

    def _main(self, /, *arrays: Any, **named: Any) -> Any:
        """The first call finds the function, which then takes this method's place."""
        self._main = self[choose_function(self._names)].__call__  # type: ignore[method-assign, operator]
        return self._main(*arrays, **named)

    def __getitem__(self, name: str) -> Callable[..., Any]:
        name = _public(self._names, name)
        if name not in self._functions:
            function = self._function(name)
            if self._verify and self._recipe is not None:
                from stepwell.api.verify import verified

                self._functions.setdefault(name, verified(function, self._recipe, name))
            self._functions.setdefault(name, function)
        return self._functions[name]

    def _function(self, name: str) -> Function | ByShape:
        if name in self._dynamic:
            return self._dynamic[name]
        entries = [entry for entry in self._artifact.entries if entry.name == name]
        return Function(self._program(), entries[0]) if len(entries) == 1 else among_saved(self._program(), entries)

    def _written(self, name: str, values: Sequence[Any]) -> list[int]:
        """The positions of the arguments that a call changes."""
        function = self._function(name)
        entry = (function if isinstance(function, Function) else function.select(values)).entry
        return [position for position, buffer in enumerate(entry.arguments) if buffer.written]

    def _program(self) -> Program:
        loaded = self._loaded
        return loaded.get(None) or loaded.setdefault(
            None, _load(self._artifact, self._threads, self._shared, self._recipe)
        )

    def ir(self, stage: str) -> str:
        """The text at the end of "stablehlo", "linalg", "vector", "llvm" or "asm". The program is compiled again."""
        recipe, prepared = self._prepare_again()
        return recipe.text(prepared, str(stage))

    def save(self, path: files.AnyPath) -> None:
        """Write a .swm file. A function with dynamic shapes is saved for the shapes that it has been called with."""
        if str(path).endswith((".o", ".so")):
            raise ArgumentError(f"`save` writes a .swm file: make a C library with `stepwell compile FILE -o {path}`")
        if self._dynamic:
            recipe, prepared = self._prepare_again()
            swm.write(recipe.build(prepared), path)
        else:
            swm.write(self._artifact, path)

    def _prepare_again(self) -> tuple[Recipe, Prepared]:
        if self._recipe is None:
            raise ArgumentError("a saved module holds machine code and no IR: compile its source to see that")
        variants: dict[str, Sequence[Shapes]] = {name: list(each.called) for name, each in self._dynamic.items()}
        for name, shapes in variants.items():
            if not shapes:
                raise ArgumentError(f"@{name} has dynamic shapes, so it has no code until it is called: call it first")
        return self._recipe, self._recipe.prepare(variants)


def _load(artifact: abi.Artifact, threads: int, shared: Shared | None, recipe: Recipe | None) -> Program:
    """An artifact does not know where its custom calls were made, but its source does."""
    try:
        return Program(artifact, threads, shared)
    except UnboundCallError as error:
        if recipe is not None:
            from stepwell.api.prepare import parse

            calls = parse(recipe.source).walk("stablehlo.custom_call")
            error.location = next((op.location for op in calls if op["call_target_name"] == error.symbol), None)
        raise


def _build(recipe: Recipe, variants: Variants | None = None) -> tuple[abi.Artifact, dict[str, tuple[abi.Buffer, ...]]]:
    """The `variants` or else the static functions, and the arguments of the dynamic ones.

    The artifact's arrays are copied into blocks, so it holds none of the user's and no pass's. If the collector is off
    until this returns, the IR is still young then, and goes with its packed weights in the first, cheap collection.
    """
    prepared = recipe.prepare(variants, static=variants is None)
    artifact = recipe.build(prepared)
    state = Block.holding(lay_out(artifact.state))
    return dataclasses.replace(artifact, weights=Block.of(artifact.weights), state=state), prepared.dynamic


_weights_in_use: weakref.WeakValueDictionary[bytes, Block] = weakref.WeakValueDictionary()


def _compile_variant(
    recipe: Recipe, program_key: str | None, threads: int, shared: Shared, name: str, shapes: Shapes
) -> Function:
    """Compile one function for one set of shapes. If its weights come out the same as another's, the two share them."""
    key = program_key and disk.variant_key(program_key, name, shapes)
    artifact = disk.get(key) if key else None
    if artifact is None:
        with compiling():
            artifact, _ = _build(recipe, {name: [shapes]})
        if key:
            disk.put(key, artifact)
    weights = Block.of(artifact.weights)
    weights = _weights_in_use.setdefault(xxhash.xxh3_128_digest(weights.data.data), weights)
    return _load(dataclasses.replace(artifact, weights=weights), threads, shared, recipe).function(name)
