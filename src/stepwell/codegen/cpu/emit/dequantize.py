"""For many rows, dequantizes one panel of weights at a time onto the stack, rather than again for every tile."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from stepwell import abi
from stepwell.builders.loops import LoopBuilder
from stepwell.ir import MemRefType, Value
from stepwell.nests.access import Access, dense_access
from stepwell.nests.dataflow import needed_for
from stepwell.nests.nest import Nest, Output
from stepwell.nests.reductions import decoded_operand, reduction_order
from stepwell.nests.sweep import Sweep
from stepwell.sizes import ceil_div


@dataclass(frozen=True)
class Panels:
    sweep: Sweep
    operand: Value
    loop: int
    width: int

    @property
    def count(self) -> int:
        return ceil_div(self.sweep.sizes[self.loop], self.width)

    @property
    def scratch(self) -> MemRefType:
        steps = math.prod(self.sweep.sizes[loop] for loop in self.sweep.main.reductions)
        return MemRefType([steps * self.width], self.operand.type)

    def _sweeps(self, number: Value, width: int, scratch: Value) -> list[Sweep]:
        """One sweep fills the scratch, and the other is the product with it."""

        def restrict(access: Access) -> Access:
            step = access.strides[self.loop] * self.width + sum(j.amount for j in access.jumps if j.loop == self.loop)
            jumps = tuple(jump for jump in access.jumps if jump.loop != self.loop)
            return access._replace(jumps=jumps, base=access.base + (((number, step),) if step else ()))

        sizes = [width if loop == self.loop else size for loop, size in enumerate(self.sweep.sizes)]
        main, *epilogue = self.sweep.remapped(sizes, restrict).nests
        loops = [*reduction_order(self.sweep.main, self.loop), self.loop]
        stored = dense_access(scratch, sizes, loops)
        decode = Nest(main.op, main.sizes, *needed_for(main, [self.operand]), [Output(stored, self.operand)])
        main.inputs[self.operand] = stored
        main.ops = [op for op in main.ops if self.operand not in op.results]
        main.inputs, main.ops = needed_for(main, [main.outputs[0].value])
        return [Sweep([decode.over(loops)]), Sweep([nest.over(range(len(sizes))) for nest in (main, *epilogue)])]

    def emit(self, lb: LoopBuilder, emit_sweep: Callable[[Sweep], None]) -> None:
        def task(number: Value) -> None:
            (scratch,) = lb.here([lb.b.value("memref.alloca", [[], []], self.scratch)])

            def run(width: int) -> None:
                for sweep in self._sweeps(number, width, scratch):
                    emit_sweep(sweep)

            lb.piece(number, self.sweep.sizes[self.loop], self.width, run)

        lb.tasks(self.count, True, task)


def find_panels(sweep: Sweep) -> Panels | None:
    jumps = {(jump.loop, jump.period) for access in sweep.accesses for jump in access.jumps}
    if len(jumps) != 1 or not sweep.main.reductions:
        return None
    ((loop, width),) = jumps
    operand = decoded_operand(sweep.main, loop) if loop in sweep.main.parallel else None
    panels = Panels(sweep, operand, loop, width) if operand else None
    return panels if panels and panels.count > 1 and panels.scratch.nbytes <= abi.MAX_STACK_BYTES * 7 // 8 else None
