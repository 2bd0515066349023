"""Builds a new nest from pieces of another's body."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.ir import Block, Builder, Operation, Value
from stepwell.nests.access import Access, dense_access
from stepwell.nests.dataflow import needed_for
from stepwell.nests.nest import Nest, Output
from stepwell.nests.write import write


class Draft:
    """A new nest over some loops of another. Build its body with `b`, then `finish` it."""

    def __init__(self, op: Operation, sizes: Sequence[int]) -> None:
        self.b = Builder(Block(), None, op.location)
        self.op, self.sizes = op, tuple(sizes)
        self.inputs: dict[Value, Access] = {}

    def read(self, access: Access, like: Value | None = None) -> Value:
        like = like or access.source
        assert like is not None
        value = Value(like.type.element)
        self.inputs[value] = access
        return value

    def borrow(self, nest: Nest, value: Value, change: Callable[[Access], Access] = lambda access: access) -> Value:
        """Compute a value of another nest's body here."""
        inputs, ops = needed_for(nest, [value])
        mapping = {old: self.read(change(access), old) for old, access in inputs.items()}
        for op in ops:
            self.b.clone(op, mapping)
        return mapping.get(value, value)

    def nest(self, value: Value, loops: Sequence[int], combine: str | None = None, start: Value | None = None) -> Nest:
        """The nest whose result has an axis for each of `loops`. With `combine`, it reduces over the others."""
        accumulator = Value(value.type) if combine else None
        if combine and accumulator:
            value = self.b.value(combine, [accumulator, value])
        output = Output(dense_access(None, self.sizes, loops), value, accumulator, start)
        nest = Nest(self.op, self.sizes, self.inputs, self.b.block.ops, [output])
        return nest.over([x for x in range(len(self.sizes)) if any(a.depends_on(x) for a in nest.accesses)])

    def finish(self, value: Value, loops: Sequence[int], combine: str | None = None, start: float = 0) -> Access:
        """Write the nest before the op, and return how to read its result."""
        b = Builder.before(self.op)
        others = [loop for loop in range(len(self.sizes)) if loop not in loops]
        if not any(access.depends_on(loop) for access in self.inputs.values() for loop in others):
            combine = None
        result = write(b, self.nest(value, loops, combine, b.constant(start, value.type) if combine else None)).result
        for op in self.b.block:
            op.erase()
        return dense_access(result, self.sizes, loops)
