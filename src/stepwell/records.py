"""Frozen dataclasses as plain dicts, sequences and scalars, which JSON and MLIR's attributes can both hold."""

from __future__ import annotations

import dataclasses
import functools
import types
import typing
from typing import Any

from stepwell import sizes

_field_types = functools.cache(typing.get_type_hints)


def to_plain(value: Any) -> Any:
    """A field that has its default is left out."""
    if dataclasses.is_dataclass(value):
        fields = (field for field in dataclasses.fields(value) if getattr(value, field.name) != field.default)
        return {field.name: to_plain(getattr(value, field.name)) for field in fields}
    return tuple(map(to_plain, value)) if isinstance(value, tuple) else value


def from_plain(value: Any, kind: Any, symbolic: bool = False) -> Any:
    """The value as a `kind`, which is built of dataclasses, tuples, sets, optionals and scalars. No int is negative.

    With `symbolic`, an int may also be the text of a symbolic size.
    """
    container, parameters = typing.get_origin(kind), typing.get_args(kind)
    if container is types.UnionType:
        return None if value is None else from_plain(value, parameters[0], symbolic)
    if container is not None and type(value) in (list, tuple):
        return container(from_plain(item, parameters[0], symbolic) for item in value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and type(value) is dict:
        fields = _field_types(kind)
        if unknown := value.keys() - fields.keys():
            raise TypeError(f"unexpected field {min(unknown)!r}")
        return kind(**{name: from_plain(item, fields[name], symbolic) for name, item in value.items()})
    if kind is int and symbolic and isinstance(value, str):
        return sizes.parse(value)
    if kind is int and isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return int(value)
    if kind is int or type(value) is not kind:
        raise TypeError(f"unexpected {type(value).__name__}")
    return value
