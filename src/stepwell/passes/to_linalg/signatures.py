"""What callers need to know once unsigned types and the frontends' attributes are gone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell.dialects import func
from stepwell.dialects.stepwell import ALIAS, ENCODING, OUTPUT
from stepwell.ir import Operation, Type, TypedInt
from stepwell.ir.types import index
from stepwell.passes.to_linalg.scalars import signless


def without_frontend(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if not name.startswith(("mhlo.", "jax.", "tf."))}


def _described(types: Sequence[Type], dictionaries: list[dict[str, Any]]) -> tuple[dict[str, Any], ...] | None:
    for type_, attributes in zip(types, dictionaries, strict=True):
        if signless(type_) is not type_:
            attributes.setdefault(ENCODING, type_)
        if ALIAS in attributes:
            attributes[OUTPUT] = TypedInt(attributes[ALIAS], index)
    kept = tuple(map(without_frontend, dictionaries))
    return kept if any(kept) else None


def record_signature(function: Operation) -> None:
    """Note the original type of each argument and result that will change, and which arguments are donated."""
    type_ = function["function_type"]
    function.attributes = without_frontend(function.attributes) | {
        "arg_attrs": _described(type_.inputs, func.argument_attributes(function)),
        "res_attrs": _described(type_.results, func.result_attributes(function)),
    }
