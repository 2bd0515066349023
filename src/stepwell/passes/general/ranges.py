"""Bounds on the integers of a function, found in one pass from its top to its bottom."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell import sizes
from stepwell.dialects import linalg, scf
from stepwell.dialects.affine import Range, combine_ranges, range_of
from stepwell.ir import DYNAMIC, Operation, Type, Value
from stepwell.target import MAX_VSCALE

_SIZES = 0, 1 << 48


def _whole(type_: Type) -> Range:
    half = 1 << (type_.element.width - 1)
    return -half, half - 1


def _least(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), min(high for _, high in ranges)


def _greatest(*ranges: Range) -> Range:
    return max(low for low, _ in ranges), max(high for _, high in ranges)


def _if_not_negative(kind: str) -> Callable[[Range, Range], Range | None]:
    return lambda x, y: combine_ranges(kind, x, y) if x[0] >= 0 else None


def _below(*ranges: Range) -> Range | None:
    """Bounds on a result that, read as unsigned, is at most each of its operands."""
    return min(((0, high) for low, high in ranges if low >= 0), default=None)


_RULES: dict[str, Callable[..., Range | None]] = {
    "vector.vscale": lambda: (1, MAX_VSCALE),
    "arith.addi": lambda x, y: (x[0] + y[0], x[1] + y[1]),
    "arith.subi": lambda x, y: (x[0] - y[1], x[1] - y[0]),
    "arith.muli": lambda x, y: combine_ranges("*", x, y),
    "arith.floordivsi": lambda x, y: combine_ranges("floordiv", x, y),
    "arith.ceildivsi": lambda x, y: combine_ranges("ceildiv", x, y),
    "arith.divsi": _if_not_negative("floordiv"),
    "arith.divui": _if_not_negative("floordiv"),
    "arith.remsi": _if_not_negative("mod"),
    "arith.remui": lambda x, y: (0, y[1] - 1) if y[0] > 0 else None,
    "arith.minsi": _least,
    "arith.maxsi": _greatest,
    "arith.minui": _below,
    "arith.andi": _below,
    "arith.select": lambda _, x, y: (min(x[0], y[0]), max(x[1], y[1])),
    **dict.fromkeys(("arith.extsi", "arith.trunci", "arith.index_cast"), lambda x: x),
}


class Ranges:
    """Each bound is on the value as a signed integer, and on every lane of a vector."""

    def __init__(self) -> None:
        self._known: dict[Value, Range] = {}

    def __getitem__(self, value: int | Value) -> Range:
        if not isinstance(value, Value):
            return sizes.least(value), sizes.greatest(value)
        return self._known.get(value) or (_SIZES if value.made_by("tensor.dim", "memref.dim") else _whole(value.type))

    def visit(self, op: Operation) -> None:
        """Learn what an op's results and counters can be. Its operands must have been visited."""
        if op.name == "scf.for":
            self._count(op.body.arguments[0], *op.operands[:3])
        elif op.name == "scf.forall":
            for counter, *bounds in zip(op.body.arguments, *scf.forall_bounds(op), strict=False):
                self._count(counter, *bounds)
        elif op.name in ("tensor.generate", "tensor.pad"):
            self._positions(op.body.arguments, op.result.shape)
        elif linalg.is_structured(op):
            if indices := linalg.index_ops(op):
                loops = linalg.loop_sizes(op)
                self._positions([index.result for index in indices], [loops[index["dim"]] for index in indices])
        elif len(op.results) == 1 and op.result.type.is_integer and (found := self._result(op)) is not None:
            least, greatest = _whole(op.result.type)
            if least <= found[0] and found[1] <= greatest:
                self._known[op.result] = found

    def _positions(self, values: Sequence[Value], extents: Sequence[int]) -> None:
        for value, size in zip(values, extents, strict=True):
            self._known[value] = 0, _whole(value.type)[1] - 1 if size == DYNAMIC else max(sizes.greatest(size) - 1, 0)

    def _count(self, counter: Value, lower: int | Value, upper: int | Value, step: int | Value) -> None:
        first, stride, last = self[lower], self[step], self[upper][1] - 1
        if stride[0] <= 0 or last + stride[1] > _whole(counter.type)[1]:
            return
        if first[0] == first[1] and stride[0] == stride[1]:
            last -= (last - first[0]) % stride[0]
        self._known[counter] = first[0], max(last, first[0])

    def _result(self, op: Operation) -> Range | None:
        if op.name == "arith.constant":
            value = op["value"]
            return (value, value) if isinstance(value, int) else None
        if op.name == "stepwell.size":
            return sizes.least(op["value"]), sizes.greatest(op["value"])
        if op.name in ("arith.extui", "arith.index_castui"):
            return _below(self[op.operands[0]]) or (0, (1 << op.operands[0].type.element.width) - 1)
        if op.name in ("affine.apply", "affine.min", "affine.max"):
            operands, dims = [self[operand] for operand in op.operands], op["map"].dims
            each = [range_of(result, operands[:dims], operands[dims:]) for result in op["map"].results]
            least, greatest = _whole(op.result.type)
            safe = [x if x and least <= x[0] and x[1] <= greatest else (least, greatest) for x in each]
            return (_greatest if op.name == "affine.max" else _least)(*safe)
        rule = _RULES.get(op.name)
        return rule(*(self[operand] for operand in op.operands)) if rule else None
