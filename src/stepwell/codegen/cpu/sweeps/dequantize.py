"""For many rows, dequantizes one panel of weights at a time onto the stack, rather than again for every tile."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from stepwell import abi
from stepwell.ir import Value
from stepwell.nests.access import Access, dense_access
from stepwell.nests.dataflow import loop_dependences, needed_for
from stepwell.nests.nest import Nest, Output, op_cost
from stepwell.nests.reductions import combiner, reduction_order
from stepwell.nests.sweep import Sweep
from stepwell.sizes import ceil_div, is_symbolic


def decoded_operand(nest: Nest, loop: int) -> Value | None:
    """The operand of a product that follows this loop and the sum alone, if it takes work to compute."""
    total = combiner(nest, nest.outputs[0]) if len(nest.outputs) == 1 else None
    product = next(filter(None, (x.made_by("arith.mulf") for x in total.operands)), None) if total else None
    if product is None or product not in nest.ops:
        return None
    depends = loop_dependences(nest)
    for operand, other in (product.operands, product.operands[::-1]):
        is_columns = set(depends.get(operand, ())) == {loop, *nest.reductions} and loop not in depends.get(other, ())
        if is_columns and sum(map(op_cost, needed_for(nest, [operand])[1])) > 1:
            return operand
    return None


@dataclass(frozen=True)
class Dequantized:
    """A product whose `operand` is computed from panels that are `width` wide along `loop`."""

    sweep: Sweep
    operand: Value
    loop: int
    width: int

    @property
    def count(self) -> int:
        return ceil_div(self.sweep.sizes[self.loop], self.width)

    @property
    def elements(self) -> int:
        """Of one panel."""
        return self.width * math.prod(self.sweep.sizes[loop] for loop in self.sweep.main.reductions)

    def sweeps(self, number: Value, buffer: Value) -> list[Sweep]:
        """One sweep fills the buffer with panel `number`, and the other is the product with it."""

        def restrict(access: Access) -> Access:
            step = access.strides[self.loop] * self.width + sum(j.amount for j in access.jumps if j.loop == self.loop)
            jumps = tuple(jump for jump in access.jumps if jump.loop != self.loop)
            return access._replace(jumps=jumps, base=access.base + (((number, step),) if step else ()))

        sizes = [self.width if loop == self.loop else size for loop, size in enumerate(self.sweep.sizes)]
        cut = self.loop if self.sweep.sizes[self.loop] % self.width else None
        product = replace(self.sweep.remapped(sizes, restrict), cut=cut)
        main, loops = product.main, [*reduction_order(self.sweep.main, self.loop), self.loop]
        stored = dense_access(buffer, sizes, loops)
        decode = Nest(main.op, main.sizes, *needed_for(main, [self.operand]), [Output(stored, self.operand)])
        main.inputs[self.operand] = stored
        main.ops = [op for op in main.ops if self.operand not in op.results]
        main.inputs, main.ops = needed_for(main, [main.outputs[0].value])
        return [Sweep([decode], cut=cut).over(loops), product]


def dequantized(sweep: Sweep) -> Dequantized | None:
    """None unless the sweep is such a product, and a panel fits on the stack."""
    jumps = {(jump.loop, jump.period) for access in sweep.accesses for jump in access.jumps}
    if len(jumps) != 1 or not sweep.main.reductions:
        return None
    ((loop, width),) = jumps
    if any(is_symbolic(sweep.sizes[each]) for each in (loop, *sweep.main.reductions)):
        return None
    if loop not in sweep.main.parallel or not 1 < width < sweep.sizes[loop]:
        return None
    operand = decoded_operand(sweep.main, loop)
    found = Dequantized(sweep, operand, loop, width) if operand else None
    return found if found and found.elements * found.operand.type.item_bytes <= abi.MAX_STACK_BYTES * 7 // 8 else None
