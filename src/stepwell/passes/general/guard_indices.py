"""Keeps hand-written accesses inside their buffers, whatever the indices are when the program runs.

An index or offset is clamped, as StableHLO's are. A dynamic size that does not fit cannot be clamped without changing
a shape, so it stops the call. What is provably in bounds is left as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import affine, linalg, tensor
from stepwell.dialects.arith import as_value
from stepwell.dialects.func import functions
from stepwell.dialects.stepwell import KERNEL
from stepwell.dialects.views import SLICE_LISTS, mixed
from stepwell.ir import Affine, Builder, Context, Operation, Value, register_pass
from stepwell.ir.affine import dim
from stepwell.passes.general.ranges import Ranges


class _Guard:
    """Makes the checks of one op."""

    def __init__(self, op: Operation, ranges: Ranges) -> None:
        self.op, self.ranges, self.b = op, ranges, Builder.before(op)

    def compute(self, expression: Affine, *items: int | Value) -> int | Value:
        value = affine.apply(self.b, expression, items)
        if isinstance(value, Value) and value.owner is not None and value not in items:
            self.ranges.visit(value.owner)
        return value

    def require(self, left: int | Value, predicate: str, right: int | Value, message: str) -> None:
        """Stop the call unless `left` is `eq` or `sle` `right`."""
        x, y = self.ranges[left], self.ranges[right]
        if left is right or (x[1] <= y[0] and (predicate == "sle" or y[1] <= x[0])):
            return
        holds = self.b.value("arith.cmpi", [as_value(self.b, left), as_value(self.b, right)], predicate=predicate)
        self.b.op("cf.assert", [holds], msg=f"'{self.op.name}' {message}")

    def clamped(self, value: Value, least: int | Value, greatest: int | Value) -> Value:
        known = self.ranges[value]
        if known[1] > self.ranges[greatest][0]:
            value = self.b.value("arith.minsi", [value, as_value(self.b, greatest)])
        if known[0] < self.ranges[least][1]:
            value = self.b.value("arith.maxsi", [value, as_value(self.b, least)])
        return value

    def replace_group(self, name: str, values: Sequence[Value]) -> None:
        groups = [values if each == name else self.op.group(each) for each in self.op.definition.operands.names]
        self.op.set_operands(value for group in groups for value in group)

    def place(self, base: Value, group: str, spans: Sequence[int]) -> None:
        """Clamp the indices of an access that takes `spans` elements along the last dimensions."""
        spans, indices = [1] * (base.type.rank - len(spans)) + list(spans), []
        for index, extent, span in zip(self.op.group(group), tensor.sizes(self.b, base), spans, strict=True):
            self.require(span, "sle", extent, "reaches outside its operand")
            indices.append(self.clamped(index, 0, self.compute(dim(0) - span, extent)))
        self.replace_group(group, indices)

    def same_sizes(self, first: Sequence[int | Value], second: Sequence[int | Value]) -> None:
        for left, right in zip(first, second, strict=True):
            self.require(left, "eq", right, "has operands whose sizes do not agree")


def _element(g: _Guard) -> None:
    names = g.op.definition.operands.names
    g.place(g.op.operand(names[names.index("indices") - 1]), "indices", ())


def _vector(g: _Guard) -> None:
    g.place(g.op.operand("base"), "indices", (g.op.result if g.op.results else g.op.operands[0]).shape)


def _slice(g: _Guard) -> None:
    whole = g.op.operands[1 if g.op.name.endswith("insert_slice") else 0]
    offsets = []
    for extent, offset, size, stride in zip(
        tensor.sizes(g.b, whole), *(mixed(g.op, name) for name in SLICE_LISTS), strict=True
    ):
        if isinstance(offset, Value) and isinstance(size, int) and isinstance(stride, int):
            span = (size - 1) * stride if size else -1
            g.require(abs(span) + 1 if size else 0, "sle", extent, "reaches outside its operand")
            offset = g.clamped(
                offset, max(-span, 0) if size else 0, g.compute(dim(0) - 1 - max(span, -1 if not size else 0), extent)
            )
        elif size != 0:
            g.require(0, "sle", size, "has a negative size")
            for end in (offset, g.compute(dim(0) + (dim(1) - 1) * dim(2), offset, size, stride)):
                _require_inside(g, end, extent, size)
        offsets += [offset] if isinstance(offset, Value) else []
    g.replace_group("offsets", offsets)


def _require_inside(g: _Guard, position: int | Value, extent: int | Value, count: int | Value) -> None:
    """Stop the call unless the position is inside the extent, or `count` is 0."""
    known = g.ranges[position]
    if known[0] < 0 or known[1] >= g.ranges[extent][0]:
        b = g.b
        inside = b.value("arith.cmpi", [as_value(b, position), as_value(b, extent)], predicate="ult")
        is_idle = b.value("arith.cmpi", [as_value(b, count), b.constant(0)], predicate="eq")
        b.op("cf.assert", [b.value("arith.ori", [inside, is_idle])], msg=f"'{g.op.name}' reaches outside its operand")


def _structured(g: _Guard) -> None:
    if all(operand.type.is_static for operand in g.op.operands):
        return
    bounds = linalg.loop_bounds(g.b, g.op)
    for operand, map_ in zip(g.op.operands, linalg.indexing_maps(g.op), strict=True):
        for extent, result in zip(tensor.sizes(g.b, operand), map_.results, strict=True):
            if result.dim is not None:
                g.same_sizes([extent], [bounds[result.dim]])


_GUARDS: dict[str, Callable[[_Guard], None]] = {
    **dict.fromkeys(("tensor.extract", "tensor.insert", "memref.load", "memref.store"), _element),
    **dict.fromkeys(("tensor.extract_slice", "tensor.insert_slice", "memref.subview"), _slice),
    **dict.fromkeys(("vector.load", "vector.store"), _vector),
    **dict.fromkeys(("linalg.generic", *linalg.STRUCTURES), _structured),
}


@register_pass("guard-indices")
def guard_indices(module: Operation, context: Context) -> None:
    """Clamp the indices that may be out of bounds, and check the dynamic sizes that may not fit.

    memref.load %m[%i] : memref<8xf32>    ->    memref.load %m[max(min(%i, 7), 0)]
    """
    for function in functions(module):
        ops = function.walk() if KERNEL not in function.attributes else []
        if not any(op.name in _GUARDS for op in ops):
            continue
        ranges = Ranges()
        for op in ops:
            if op.name in _GUARDS:
                _GUARDS[op.name](_Guard(op, ranges))
            ranges.visit(op)
