"""Which products can run on matrix registers, and along which loops."""

from __future__ import annotations

from dataclasses import dataclass

from stepwell.ir import Value
from stepwell.nests.access import Access
from stepwell.nests.nest import Nest, is_array
from stepwell.nests.reductions import combiner


@dataclass(frozen=True)
class WordProduct:
    """A nest that only sums dot products of two arrays' words. `lhs` has the rows, and `rhs` the columns."""

    nest: Nest
    inputs: tuple[Value, Value]
    unsigned: tuple[bool, bool]

    @property
    def lhs(self) -> Access:
        return self.nest.inputs[self.inputs[0]]

    @property
    def rhs(self) -> Access:
        return self.nest.inputs[self.inputs[1]]

    def is_row(self, loop: int) -> bool:
        """A register's rows must be evenly spaced."""
        is_even = not any(jump.loop == loop for jump in self.lhs.jumps)
        return loop in self.nest.parallel and self.lhs.depends_on(loop) and not self.rhs.depends_on(loop) and is_even

    def is_depth(self, loop: int) -> bool:
        return loop in self.nest.reductions and self.lhs.strides[loop] == 1


def word_product(nest: Nest, columns: int) -> WordProduct | None:
    """The nest as a product with its columns along a loop."""
    total = combiner(nest, nest.outputs[0]) if len(nest.outputs) == 1 and columns in nest.parallel else None
    if total is None or total.name not in ("arith.addf", "arith.addi") or len(nest.ops) != 2:
        return None
    dot = nest.ops[0]
    is_bytes = dot.name == "stepwell.dot" and dot["bits"] == 8 and len(dot.operands) == 2
    if not (is_bytes or dot.name == "stepwell.dot_bf16") or dot.result not in total.operands:
        return None
    reads = [
        access for x in dot.operands if (access := nest.inputs.get(x)) and access.source and is_array(access.source)
    ]
    if len(reads) != 2 or any(jump.loop in nest.reductions for access in reads for jump in access.jumps):
        return None
    if reads[0].depends_on(columns) == reads[1].depends_on(columns):
        return None
    left, right = (1, 0) if reads[0].depends_on(columns) else (0, 1)
    unsigned = is_bytes and dot["lhs_unsigned"], False
    return WordProduct(nest, (dot.operands[left], dot.operands[right]), (unsigned[left], unsigned[right]))
