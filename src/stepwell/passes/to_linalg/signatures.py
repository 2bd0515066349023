"""What callers need to know once unsigned types and the frontends' attributes are gone."""

from __future__ import annotations

from typing import Any

from stepwell.dialects import func
from stepwell.dialects.stepwell import ALIAS, ENCODING, OUTPUT
from stepwell.ir import Operation, Type, TypedInt
from stepwell.ir.types import index
from stepwell.passes.to_linalg.scalars import signless


def without_frontend(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if not name.startswith(("mhlo.", "jax.", "tf."))}


def _described(type_: Type, attributes: dict[str, Any]) -> list[dict[str, Any]]:
    if signless(type_) is not type_:
        attributes.setdefault(ENCODING, type_)
    if ALIAS in attributes:
        attributes[OUTPUT] = TypedInt(attributes[ALIAS], index)
    return [without_frontend(attributes)]


def record_signature(function: Operation) -> None:
    """Note the original type of each argument and result that will change, and which arguments are donated."""
    func.edit_attributes(function, _described)
