"""Gives back to the arguments of an `Exported` the names that JAX leaves out."""

from __future__ import annotations

from collections.abc import Mapping

from stepwell.errors import Location, Origin
from stepwell.frontends.sources import Text
from stepwell.ir import Operation, Value

_WRAPPED = "_wrapped_jax_export_main"
"""With symbolic shapes, `main` has no names. It calls this with the sizes, and then with its own arguments."""


def restore_names(functions: Mapping[str, Operation], source: Text) -> None:
    """An unused leaf is named after the used leaves of the same argument."""
    if "main" not in functions or not (source.paths or _WRAPPED in functions):
        return
    arguments = functions["main"].body.arguments
    if _WRAPPED in functions:
        unused = {each.position for each in source.unused}
        kept = [argument for i, argument in enumerate(arguments) if i not in unused]
        for argument, inner in zip(reversed(kept), reversed(functions[_WRAPPED].body.arguments), strict=False):
            _name_if_nameless(argument, _name(inner))
    leaves = list(zip(reversed(arguments), reversed(source.paths), strict=False))
    roots = {root: name.removesuffix(rest) for x, (root, rest) in leaves if (name := _name(x)) and name.endswith(rest)}
    for argument, (root, rest) in leaves:
        _name_if_nameless(argument, roots.get(root, root) + rest)


def _name(argument: Value) -> str | None:
    return argument.location.name if argument.location else None


def _name_if_nameless(argument: Value, name: str | None) -> None:
    if name and argument.location and not argument.location.name:
        argument.location = Location(argument.location.source, argument.location.offset, Origin(name))
