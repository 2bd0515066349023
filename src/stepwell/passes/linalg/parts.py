"""Takes a nest's body apart, and makes new nests of the pieces."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.ir import Block, Builder, Operation, Value
from stepwell.ir.types import row_major
from stepwell.passes.linalg.access import Access
from stepwell.passes.linalg.nest import Nest, Output
from stepwell.passes.linalg.write import write


def loop_dependences(nest: Nest) -> dict[Value, frozenset[int]]:
    """The loops that each value of the body changes with. A value from outside is not listed."""
    loops = range(len(nest.sizes))
    found = {value: frozenset(filter(access.depends_on, loops)) for value, access in nest.inputs.items()}
    found |= {output.accumulator: frozenset(loops) for output in nest.outputs if output.accumulator}
    for op in nest.ops:
        operands = (*op.operands, *op.captures()) if op.regions else op.operands
        found |= dict.fromkeys(op.results, frozenset[int]().union(*(found.get(x, ()) for x in operands)))
    return found


def needed_for(nest: Nest, values: Sequence[Value]) -> tuple[dict[Value, Access], list[Operation]]:
    """The inputs and ops that some values of the body come from."""
    needed, ops = set(values), []
    for op in reversed(nest.ops):
        if needed.intersection(op.results):
            ops.append(op)
            needed.update(op.operands, op.captures() if op.regions else ())
    return {value: access for value, access in nest.inputs.items() if value in needed}, ops[::-1]


def summed_term(nest: Nest) -> Value | None:
    """The term of a nest whose one output is the float `accumulator + term`."""
    total, accumulator = nest.outputs[0].value.made_by("arith.addf"), nest.outputs[0].accumulator
    if len(nest.outputs) != 1 or total is None or accumulator is None or list(accumulator.uses) != [total]:
        return None
    return next((operand for operand in total.operands if operand is not accumulator), None)


def dense_access(source: Value | None, sizes: Sequence[int], loops: Sequence[int]) -> Access:
    """The walk of a tensor that has an axis for each of `loops`, in their order."""
    strides = dict(zip(loops, row_major([sizes[loop] for loop in loops]), strict=True))
    return Access(source, 0, tuple(strides.get(loop, 0) for loop in range(len(sizes))))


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
