"""The range of an integer in a body: how many bits a weight really has, whatever its type."""

from __future__ import annotations

from typing import NamedTuple

from stepwell.dialects import linalg
from stepwell.ir import Value, constant_of
from stepwell.ir.types import integer_range
from stepwell.nests.constants import constants_of
from stepwell.nests.nest import Nest, underlying

_DEEPEST = 8
_SAMPLE = 4096
"""Bytes are scanned whole only if this many of them could be 4-bit weights."""


class Range(NamedTuple):
    low: int
    high: int

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    @property
    def is_byte(self) -> bool:
        """Whether it fits in eight bits, signed or not."""
        return self.within(-128, 127) or self.within(0, 255)

    def within(self, low: int, high: int) -> bool:
        return low <= self.low and self.high <= high

    def unsigned(self, width: int) -> Range:
        """The range of the same bits, read as unsigned."""
        return self if self.low >= 0 else Range(0, (1 << width) - 1)


def _of_tensor(tensor: Value, depth: int) -> Range | None:
    tensor = underlying(tensor)
    if (known := constants_of(tensor)) and tensor.type.element.width >= 8 and tensor.type.size:
        sample = known[0].data.flat[:_SAMPLE]
        if int(sample.max()) - int(sample.min()) < 16 or tensor.type.element.width > 8:
            return Range(min(int(x.data.min()) for x in known), max(int(x.data.max()) for x in known))
    elif (op := tensor.owner) is not None and linalg.is_structured(op):
        is_wholly_written = linalg.indexing_maps(op)[tensor.position - len(op.results)].is_permutation
        return range_of(op.body.terminator.operands[tensor.position], None, depth + 1) if is_wholly_written else None
    return None


def _of_op(value: Value, nest: Nest | None, depth: int) -> Range | None:
    op = value.owner
    if op is None or not op.operands or not op.operands[-1].type.is_integer or op.regions or not op.has("elementwise"):
        return None
    x, y = (range_of(operand, nest, depth + 1) for operand in (op.operands * 2)[-2:])
    width, shift = op.operands[-1].type.width, y.low if y.low == y.high and 0 <= y.low < 64 else None
    match op.name.removeprefix("arith."):
        case "extsi" | "trunci" if width > 1:
            return x
        case "extui":
            return x.unsigned(width)
        case "andi" if max(x.low, y.low) >= 0:
            return Range(0, min(each.high for each in (x, y) if each.low >= 0))
        case "shrui" if shift:
            return Range(x.unsigned(width).low >> shift, x.unsigned(width).high >> shift)
        case "shrsi" if shift is not None:
            return Range(x.low >> shift, x.high >> shift)
        case "addi":
            return Range(x.low + y.low, x.high + y.high)
        case "subi":
            return Range(x.low - y.high, x.high - y.low)
        case "maxsi":
            return Range(max(x.low, y.low), max(x.high, y.high))
        case "minsi":
            return Range(min(x.low, y.low), min(x.high, y.high))
        case "select":
            return Range(min(x.low, y.low), max(x.high, y.high))
    return None


def range_of(value: Value, nest: Nest | None, depth: int = 0) -> Range:
    """Bounds on an integer, read as signed. A single bit is 0 or 1."""
    whole, found = Range(*integer_range(value.type)), None
    if (known := constant_of(value)) is not None:
        found = Range(int(known), int(known))
    elif depth < _DEEPEST and nest is not None and value in nest.inputs:
        source = nest.inputs[value].source
        found = None if source is None else _of_tensor(source, depth)
    elif depth < _DEEPEST and value.type.width > 1:
        found = _of_op(value, nest, depth)
    return found if found is not None and found.within(*whole) else whole
