"""The custom calls that JAX emits: annotations, shape assertions, and ops that StableHLO lacks."""

from __future__ import annotations

import re
from typing import Any

from stepwell.errors import RunError
from stepwell.ir import Operation
from stepwell.reference.machine import Machine, Meaning, meaning
from stepwell.reference.numbers import Array


def _annotation(m: Machine, op: Operation, *operands: Array) -> list[Array]:
    return list(operands)


def _shape_assertion(m: Machine, op: Operation, holds: Array, *sizes: Array) -> None:
    if not holds:
        message = re.sub(r"\{(\d+)\}", lambda match: str(sizes[int(match[1])]), op.attributes["error_message"])
        raise RunError(message, op.location)


CUSTOM_CALLS: dict[str, Meaning] = {
    **dict.fromkeys(("Sharding", "LayoutConstraint", "annotate_device_placement"), _annotation),
    "shape_assertion": _shape_assertion,
}


@meaning("stablehlo.custom_call")
def _custom_call(m: Machine, op: Operation, *operands: Any) -> Any:
    target = op["call_target_name"]
    if target not in CUSTOM_CALLS:
        raise op.error(f"calls '{target}', which the reference interpreter does not know", RunError)
    return CUSTOM_CALLS[target](m, op, *operands)
