"""A compiled program, as users hold it."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from stepwell import abi, files
from stepwell.api import cache as disk
from stepwell.api.builds import DynamicFunction, build, load, whole
from stepwell.api.compiling import compiling
from stepwell.api.recipe import Recipe
from stepwell.api.shapes import ByShape, among_saved
from stepwell.cache import capacity
from stepwell.errors import ArgumentError, RunError
from stepwell.runtime import arrays, native, swm
from stepwell.runtime.function import Function, Program, Shared, refuse_pickling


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
        self._builds: Mapping[str, DynamicFunction] = {}
        if artifact.entries and not artifact.externs:
            with contextlib.suppress(RunError):  # What cannot run here can still be saved. A call says why it cannot.
                self._program()

    @classmethod
    def compiled(cls, recipe: Recipe, threads: int, *, verify: bool) -> Module:
        key = disk.key(recipe) if recipe.cache and not verify and capacity() else None
        if key:
            native.keep_on_disk()
        if key and not recipe.shapes and (artifact := disk.get(key)):
            return cls(artifact, threads, recipe)
        with compiling():
            artifact, signatures = build(recipe)
            recipe, shared = recipe.frozen() if signatures or verify else recipe, Shared()
            dynamic = {name: DynamicFunction(recipe, key, threads, shared, name, x) for name, x in signatures.items()}
            recipe.spare.clear()
        if not signatures and not recipe.shapes:
            if key:
                disk.put(key, artifact)
            return cls(artifact, threads, recipe, verify=verify)
        if unfit := [shapes for shapes in recipe.shapes if all(shapes not in each.apart for each in dynamic.values())]:
            raise ArgumentError(
                f"`shapes` has {list(unfit[0])}, which fits the arguments of no function with dynamic shapes"
            )
        by_shape = {name: ByShape(name, each.arguments, each.function_for) for name, each in dynamic.items()}
        module = cls(artifact, threads, recipe, by_shape, verify, shared)
        module._builds = dynamic
        return module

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
        is_fixed = len(entries) == 1 and not entries[0].symbols
        return Function(self._program(), entries[0]) if is_fixed else among_saved(self._program(), entries)

    def _written(self, name: str, values: Sequence[Any]) -> list[int]:
        """The positions of the arguments that a call changes."""
        function = self._function(name)
        entry = (function if isinstance(function, Function) else function.select(values)).entry
        return [position for position, buffer in enumerate(entry.arguments) if buffer.written]

    def _program(self) -> Program:
        loaded = self._loaded
        return loaded.get(None) or loaded.setdefault(
            None, load(self._artifact, self._threads, self._shared, self._recipe)
        )

    def ir(self, stage: str) -> str:
        """The text at the end of "stablehlo", "linalg", "vector", "llvm" or "asm". The program is compiled again.

        A function with dynamic shapes is shown for each shape that it has been called with.
        """
        if self._recipe is None:
            raise ArgumentError("a saved module holds machine code and no IR: compile its source to see that")
        variants = {
            name: list({**dict.fromkeys(self._builds[name].apart), **x.called}) for name, x in self._dynamic.items()
        }
        for name, shapes in variants.items():
            if not shapes:
                raise ArgumentError(
                    f"@{name} has dynamic shapes, so its IR is shown for those of its calls: call it first"
                )
        return self._recipe.text(self._recipe.prepare(variants), str(stage))

    def save(self, path: files.AnyPath) -> None:
        """Write a .swm file. It takes every size, unless a function is one that is compiled for each shape."""
        if str(path).endswith((".o", ".so")):
            raise ArgumentError("`save` writes a .swm file: make a C library with `export`")
        swm.save(self._whole(), path)

    def export(self, path: files.AnyPath, *, name: str | None = None, external_weights: bool = False) -> None:
        """Write a C library, a .o or a .so, and its header beside it.

        name: what the library's names start with. By default, the stem of the path.
        external_weights: put the weights in a .weights file beside it.
        """
        from stepwell.api.library.write import write_library

        if not isinstance(name, str | None):
            raise ArgumentError(f"name must be a str or None, found {name!r}")
        with files.reporting("write", path):
            path = Path(path)
        write_library(self._whole(), path, name, bool(external_weights), not self._recipe or self._recipe.cache)

    def _whole(self) -> abi.Artifact:
        if self._recipe is None or not self._builds:
            return self._artifact
        return whole(self._recipe, self._artifact, self._builds)

    def _as_if_saved(self) -> Module:
        """If its one function has symbolic code, that alone, without the copy of the weights for further compiles."""
        builds = [each.symbolic for each in self._builds.values()]
        is_enough = len(self._names) == len(builds) == 1 and not self._verify
        return Module(builds[0], self._threads) if is_enough and builds[0] else self
