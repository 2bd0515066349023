"""A program with its weights and options: all that is needed to compile it, again if need be.

The IR and the passes are imported only when they are used, as a saved or cached module needs neither.
"""

from __future__ import annotations

import dataclasses
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stepwell import abi, files
from stepwell.api.compiling import compiling, progress
from stepwell.errors import ArgumentError
from stepwell.frontends import sources
from stepwell.runtime.arrays import PYTHON_VALUES, UNREADABLE, as_array
from stepwell.runtime.memory import Block
from stepwell.target import PRECISIONS, Target, resolve

if TYPE_CHECKING:
    from stepwell.api.prepare import Prepared
    from stepwell.ir import Context, Operation

QUANTIZATIONS = ("i8", "i16")

Shapes = tuple[tuple[int, ...], ...]
"""A shape for each argument that is not bound."""
Variants = Mapping[str, Sequence[Shapes]]
"""For functions with dynamic shapes, the shapes to build each for. A size of DYNAMIC stays symbolic."""


@dataclasses.dataclass(frozen=True)
class Recipe:
    source: sources.Source
    bind: Mapping[int | str, Any] | tuple[str, ...]
    """The weights, or the paths of their files, which are mapped only while they are needed."""
    target: Target
    quantize_activations: str | None = None
    cache: bool = True
    shapes: tuple[Shapes, ...] = ()
    """Those that get code of their own."""
    precision: str = "highest"
    spare: list[Operation] = dataclasses.field(default_factory=list, compare=False, repr=False)
    """The source as it was parsed to find its dynamic functions, so that building those need not parse it again."""

    @classmethod
    def of(
        cls,
        source: Any,
        bind: Any = None,
        target: str | None = None,
        cpu: str | None = None,
        quantize_activations: str | None = None,
        cache: bool = True,
        shapes: Any = None,
        precision: str | None = None,
    ) -> Recipe:
        """Check the parameters of `stepwell.compile`, and read the source."""
        for name, value in (("target", target), ("cpu", cpu), ("quantize_activations", quantize_activations)):
            if not isinstance(value, str | None):
                raise ArgumentError(f"{name} must be a str or None, found {value!r}")
        if quantize_activations not in (None, *QUANTIZATIONS):
            raise ArgumentError(f"quantize_activations must be one of {QUANTIZATIONS}, found {quantize_activations!r}")
        precision = "highest" if precision is None else precision
        if not isinstance(precision, str) or precision not in PRECISIONS:
            raise ArgumentError(f"precision must be one of {PRECISIONS}, found {precision!r}")
        paths = bind if isinstance(bind, list | tuple) else [bind]
        if all(isinstance(path, str | os.PathLike) for path in paths):
            bind = tuple(map(_absolute, paths)) or {}
        elif isinstance(bind, Mapping | None):
            try:
                bind = dict(_leaves(bind or {}))
            except RecursionError:
                raise ArgumentError("bind is nested too deeply, or holds itself") from None
        else:
            raise ArgumentError(
                f"bind must be a dict or the path of a file of weights, or a list of paths, found {type(bind).__name__}"
            )
        source = sources.read(source)
        if isinstance(source, sources.Text) and source.weights is not None:
            if isinstance(bind, tuple):
                raise ArgumentError("a torch.export program holds its own weights, so it takes no file of them")
            bind, source = {**dict(_leaves(source.weights)), **bind}, dataclasses.replace(source, weights=None)
        return cls(source, bind, resolve(target, cpu), quantize_activations, cache, _checked_shapes(shapes), precision)

    def weights(self) -> Mapping[int | str, Any]:
        if not isinstance(self.bind, tuple):
            return self.bind
        from stepwell.frontends.weights import read_weights

        return dict(read_weights(self.bind).items())

    def frozen(self) -> Recipe:
        """A recipe with its own copy of the weights, for compiles that come after the user may have changed them."""
        if isinstance(self.bind, tuple):
            return dataclasses.replace(self, bind=_FileContents(self.weights_file, self.weights()))
        return dataclasses.replace(self, bind={key: _snapshot(value) for key, value in self.bind.items()})

    @property
    def weights_file(self) -> str | None:
        return ", ".join(self.bind) if isinstance(self.bind, tuple) else getattr(self.bind, "path", None)

    def context(self) -> Context:
        from stepwell.ir import Context

        return Context(self.target, self.quantize_activations, cache=self.cache, precision=self.precision)

    def prepare(self, variants: Variants | None = None, *, static: bool = True) -> Prepared:
        """A new module for the pipeline. It has the `variants` and, with `static`, the functions that need none."""
        with compiling():
            from stepwell.api.prepare import prepare

            return prepare(self.source, self.weights(), self.weights_file, variants or {}, static, self.spare)

    def build(self, prepared: Prepared, context: Context | None = None, **options: Any) -> abi.Artifact:
        """Run the pipeline, which uses `prepared` up."""
        if not prepared.names:
            return abi.Artifact(self.target, b"", (), Block.of(abi.Segment(0, ())), abi.Segment(0, ()), (), (), ())
        from stepwell import pipeline
        from stepwell.frontends import limits

        with compiling(), progress(self.source.name) as after:
            artifact = pipeline.build(prepared.module, context or self.context(), after=after, **options)
        limits.check_arenas(artifact.entries)
        return dataclasses.replace(artifact, entries=prepared.rename(artifact.entries))

    def text(self, prepared: Prepared, stage: str) -> str:
        """The text at the end of a stage. It uses `prepared` up."""
        from stepwell import pipeline

        with compiling():
            return pipeline.text(prepared.module, self.context(), stage)


def _checked_shapes(shapes: Any) -> tuple[Shapes, ...]:
    try:
        found = [
            tuple(tuple(map(operator.index, shape)) for shape in each) for each in (() if shapes is None else shapes)
        ]
    except TypeError:
        found = [((-1,),)]
    if any(size < 0 for each in found for shape in each for size in shape):
        raise ArgumentError(
            f"each item of `shapes` must hold a shape for each argument that is not bound, found {shapes!r}"
        )
    return tuple(dict.fromkeys(found))


class _FileContents(dict[int | str, Any]):
    def __init__(self, path: str | None, arrays: Mapping[int | str, Any]) -> None:
        super().__init__((key, _snapshot(array)) for key, array in arrays.items())
        self.path = path


def _absolute(path: files.AnyPath) -> str:
    with files.reporting("read", path):
        return os.path.abspath(path)


def _snapshot(value: Any) -> Any:
    return value.copy(order="C") if hasattr(value, "flags") else value


def _children(value: Any) -> Mapping[Any, Any] | None:
    """The branches of a tree, or None for a leaf. A list of numbers is a leaf."""
    if isinstance(value, Mapping):
        return value
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    if dataclasses.is_dataclass(value):
        fields = (field for field in dataclasses.fields(value) if not _is_static(field))
        return {field.name: getattr(value, field.name) for field in fields}
    if isinstance(value, list | tuple) and any(hasattr(x, "shape") or _children(x) is not None for x in value):
        return dict(enumerate(value))
    return None


def _is_static(field: dataclasses.Field[Any]) -> bool:
    """Whether JAX or Flax would leave the field out of the tree."""
    return bool(field.metadata.get("static")) or not field.metadata.get("pytree_node", True)


def _leaves(tree: Mapping[Any, Any], prefix: str | None = None) -> Iterator[tuple[int | str, Any]]:
    """The arrays of a dict, and of the trees of arrays in it, each under its path."""
    for key, value in tree.items():
        if isinstance(key, bool) or not (isinstance(key, str) or hasattr(key, "__index__")):
            raise ArgumentError(f"bind takes positions and names as keys, found {key!r}")
        path = f"{prefix}[{key!r}]" if prefix is not None else key if isinstance(key, str) else int(key)
        if value is None and prefix is not None:  # As in JAX, it is a tree without leaves.
            continue
        if isinstance(path, str) and (children := _children(value)) is not None:
            yield from _leaves(children, path)
        elif type(value) in PYTHON_VALUES:
            yield path, value
        else:
            try:
                yield path, as_array(value)
            except UNREADABLE as error:
                raise ArgumentError(f"bind[{path!r}] cannot be read as an array: {error}") from None
