"""When each value is used, on a line that numbers a function's ops in the order of the text."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from stepwell.dialects import linalg
from stepwell.dialects.stepwell import KERNEL
from stepwell.ir import Block, Operation, Value

FOREVER = sys.maxsize
_LOOPS = ("scf.for", "scf.while", "scf.forall")


class Timeline:
    """Ops have even times. An odd time is just after an op: for a use that lasts while the op writes."""

    def __init__(self, function: Operation, kernels: Sequence[Sequence[Operation]] = ()) -> None:
        """Each of `kernels` is ops that will run interleaved, so what one reads is in use until the last is done."""
        self.start: dict[Operation, int] = {}
        self.end: dict[Operation, int] = {}
        self._time = 0
        self._number(function)
        self._kernel_ends = {op: self.end[ops[-1]] for ops in kernels for op in ops[:-1] if op in self.start}

    def _number(self, op: Operation) -> None:
        self._time += 2
        self.start[op] = self._time
        if not linalg.is_structured(op):
            for inner in (inner for region in op.regions for block in region.blocks for inner in block):
                self._number(inner)
        self.end[op] = self._time + 1

    def span(self, user: Operation, home: Block) -> tuple[int, int]:
        """When a use of something that a block defines may happen. A use in a loop may happen all through it."""
        op, span = user, (self.start.get(user, 0),) * 2
        while op.parent is not home:
            assert op.parent is not None and op.parent.parent is not None
            region = op.parent.parent
            if region is home.parent or region.parent is None:
                return 0, FOREVER
            op = region.parent
            if op in self.start and (
                op.name in _LOOPS or op.name == KERNEL or len(region.blocks) > 1 or linalg.is_structured(op)
            ):
                span = self.start[op], self._kernel_ends.get(op, self.end[op])
        return span

    def _is_in_function(self, op: Operation) -> bool:
        """The draft of a nest's body is not, though it still counts among the uses of what it captured."""
        return op in self.start or any(outer in self.start for outer in op.ancestors())

    def uses(self, value: Value) -> list[int]:
        """The times at which a value is needed, latest first."""
        home, times = value.home, []
        for user in filter(self._is_in_function, value.uses):
            time = self.span(user, home)[1]
            if user in self._kernel_ends and value in linalg.inputs(user):
                time = max(time, self._kernel_ends[user])
            times.append(time)
        return sorted(times, reverse=True)
