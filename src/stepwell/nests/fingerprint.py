"""Tells when nests do the same, so that work on a layer that repeats is done once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from stepwell.ir import Operation, Value
from stepwell.ir.attributes import attribute_key
from stepwell.nests.access import Access
from stepwell.nests.nest import Nest


def fingerprint(nests: Sequence[Nest], describe: Callable[[Value], Hashable]) -> tuple[Hashable, list[Value]]:
    """A key, and the values from outside in the order of their first use.

    Nests with equal keys differ only in those values, and `describe` says what must be the same about each.
    """
    numbers: dict[Value | None, int] = {None: 0}
    outside: list[Value] = []

    def use(value: Value | None) -> int:
        if value is not None and value not in numbers:
            outside.append(value)
        return numbers.setdefault(value, len(numbers))

    def define(value: Value | None) -> Hashable:
        return numbers.setdefault(value, len(numbers)), value and value.type

    def of_access(x: Access) -> Hashable:
        return use(x.source), x.offset, x.strides, x.jumps, *[(use(value), factor) for value, factor in x.base]

    def of_op(op: Operation) -> Hashable:
        operands = tuple(map(use, (*op.operands, *op.captures()) if op.regions else op.operands))
        details = op if op.regions else attribute_key(op.attributes) if op.attributes else None
        return op.name, details, operands, *map(define, op.results)

    parts: list[Hashable] = []
    for nest in nests:
        parts += [nest.sizes, *[(define(value), of_access(access)) for value, access in nest.inputs.items()]]
        parts += [*[define(output.accumulator) for output in nest.outputs], *map(of_op, nest.ops)]
        parts += [(of_access(output.access), use(output.value)) for output in nest.outputs]
    return (*parts, *map(describe, outside)), outside
