"""For many rows, dequantizes one panel of weights at a time onto the stack, rather than again for every tile."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from stepwell import abi
from stepwell.ir import MemRefType, Value
from stepwell.passes.kernels.stages import Stage
from stepwell.passes.linalg.access import Access
from stepwell.passes.linalg.nest import Nest, Output
from stepwell.passes.linalg.parts import dense_access, needed_for
from stepwell.passes.linalg.reductions import decoded_operand, reduction_order
from stepwell.passes.vector.code import Code


@dataclass(frozen=True)
class Panels:
    stage: Stage
    operand: Value
    loop: int
    width: int

    @property
    def count(self) -> int:
        return -(-self.stage.sizes[self.loop] // self.width)

    @property
    def scratch(self) -> MemRefType:
        steps = math.prod(self.stage.sizes[loop] for loop in self.stage.main.reductions)
        return MemRefType([steps * self.width], self.operand.type)

    def _stages(self, number: Value, width: int, scratch: Value) -> list[Stage]:
        """One stage fills the scratch, and the other is the product with it."""

        def restrict(access: Access) -> Access:
            step = access.strides[self.loop] * self.width + sum(j.amount for j in access.jumps if j.loop == self.loop)
            jumps = tuple(jump for jump in access.jumps if jump.loop != self.loop)
            return access._replace(jumps=jumps, base=access.base + (((number, step),) if step else ()))

        sizes = [width if loop == self.loop else size for loop, size in enumerate(self.stage.sizes)]
        main, *epilogue = self.stage.remapped(sizes, restrict).nests
        loops = [*reduction_order(self.stage.main, self.loop), self.loop]
        stored = dense_access(scratch, sizes, loops)
        decode = Nest(main.op, main.sizes, *needed_for(main, [self.operand]), [Output(stored, self.operand)])
        main.inputs[self.operand] = stored
        main.ops = [op for op in main.ops if self.operand not in op.results]
        main.inputs, main.ops = needed_for(main, [main.outputs[0].value])
        return [Stage([decode.over(loops)]), Stage([nest.over(range(len(sizes))) for nest in (main, *epilogue)])]

    def emit(self, code: Code, emit_stage: Callable[[Stage], None]) -> None:
        def task(number: Value) -> None:
            (scratch,) = code.here([code.b.value("memref.alloca", [[], []], self.scratch)])

            def run(width: int) -> None:
                for stage in self._stages(number, width, scratch):
                    emit_stage(stage)

            code.piece(number, self.stage.sizes[self.loop], self.width, run)

        code.tasks(self.count, True, task)


def find_panels(stage: Stage) -> Panels | None:
    jumps = {(jump.loop, jump.period) for access in stage.accesses for jump in access.jumps}
    if len(jumps) != 1 or not stage.main.reductions:
        return None
    ((loop, width),) = jumps
    operand = decoded_operand(stage.main, loop) if loop in stage.main.parallel else None
    panels = Panels(stage, operand, loop, width) if operand else None
    return panels if panels and panels.count > 1 and panels.scratch.nbytes <= abi.MAX_STACK_BYTES * 7 // 8 else None
