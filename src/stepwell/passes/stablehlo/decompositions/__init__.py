"""Ops written in terms of simpler StableHLO ops, as array code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from stepwell.builders.arrays import Array, zeros
from stepwell.ir import Builder, Operation, Outcome, Rewrite, TensorType

Decomposition = Callable[..., Array | Sequence[Array] | None]


def decomposition(*names: str) -> Callable[[Decomposition], Rewrite]:
    """Make a rewrite of `function(op, *operands as arrays)`, which returns the results or, to leave the op, None."""

    def declare(function: Decomposition) -> Rewrite:
        @functools.wraps(function)
        def rule(op: Operation, b: Builder) -> Outcome:
            if not all(isinstance(x.type, TensorType) and x.type.is_static for x in (*op.operands, *op.results)):
                return None
            if op.results and op.is_pure and not any(result.type.size for result in op.results):
                return [zeros(b, result.shape, result.type.element).value for result in op.results]
            found = function(op, *(Array(b, operand) for operand in op.operands))
            if found is None:
                return None
            return found.value if isinstance(found, Array) else [x.value for x in found]

        return Rewrite(names, rule)

    return declare
