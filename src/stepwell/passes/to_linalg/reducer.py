"""The region of a reduction, as scalar code."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects.stablehlo import single_op
from stepwell.ir import Builder, Operation, Type, Value, splat_of
from stepwell.ir.types import f32
from stepwell.passes.to_linalg import scalars
from stepwell.passes.to_linalg.scope import Scope, only_element
from stepwell.passes.to_linalg.tensors import converted

_WIDENING = ("stablehlo.add", "stablehlo.multiply", "stablehlo.maximum", "stablehlo.minimum")


class Reducer:
    """Of an op whose operands are inputs and then as many initial values.

    The accumulators have the region's types, except that plain sums, products and extremes of narrow floats use f32.
    """

    def __init__(self, op: Operation, scope: Scope) -> None:
        count = len(op.results)
        self.op, self.scope = op, scope
        self.inputs, self.inits = scope.all(op.operands[:count]), scope.all(op.operands[count:])
        self.sources = [x.type.element for x in op.operands[:count]]
        self.types: list[Type] = [result.type.element for result in op.results]
        name = single_op(op.regions[0])
        self.name = name if name in _WIDENING else None
        if self.name and scalars.is_narrow_float(self.types[0]):
            self.types = [f32]

    def widen(self, b: Builder, elements: Sequence[Value]) -> list[Value]:
        return [scalars.convert(b, *each) for each in zip(elements, self.sources, self.types, strict=True)]

    def start(self, b: Builder) -> list[Value]:
        """The initial value of each accumulator."""
        known = splat_of(self.inits[0])
        if self.name and isinstance(known, float):
            return [b.constant(known, self.types[0])]
        return self.widen(b, [only_element(b, init) for init in self.inits])

    def combine(self, b: Builder, left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
        if self.name:
            return [scalars.apply(b, self.name, self.types[0], *left, *right)]
        return self.scope.call(b, self.op.regions[0], [*left, *right])

    def accumulate(self, b: Builder, *arguments: Value) -> list[Value]:
        """The body of a `linalg.generic`, whose first arguments are the inputs and last the accumulators."""
        count = len(self.types)
        return self.combine(b, arguments[-count:], self.widen(b, arguments[:count]))

    def finish(self, b: Builder, totals: Sequence[Value]) -> list[Value]:
        """Tensors of accumulators, in the types of the results."""
        triples = zip(totals, self.types, self.op.results, strict=True)
        return [converted(b, total, type_, result.type.element) for total, type_, result in triples]
