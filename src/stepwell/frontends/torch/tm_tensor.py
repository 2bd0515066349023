"""Replaces the ops that torch-mlir has of its own, in its `tm_tensor` dialect, with standard ones."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import scf, tensor
from stepwell.dialects.arith import as_value, convert
from stepwell.errors import CompileError
from stepwell.ir import Builder, Operation, TensorType, Value
from stepwell.ir.types import IntegerType, index


def _scatter(op: Operation, b: Builder) -> Sequence[Value]:
    """Row i of `places` says where the slice `updates[i]` goes."""
    updates, places, original = op.operands
    extents = [as_value(b, size) for size in tensor.sizes(b, original)]

    def update(inner: Builder, indices: list[Value], result: Value) -> list[Value]:
        row, *within = indices
        place = [inner.constant(0)] * (len(extents) - len(within)) + within
        for column, axis in enumerate(op["dimension_map"]):
            start = convert(inner, inner.value("tensor.extract", [places, row, inner.constant(column)]), index)
            is_from_end = inner.value("arith.cmpi", [start, inner.constant(0)], predicate="slt")
            start = inner.value("arith.select", [is_from_end, inner.value("arith.addi", [start, extents[axis]]), start])
            place[axis] = inner.value("arith.addi", [place[axis], start])
            is_inside = inner.value("arith.cmpi", [place[axis], extents[axis]], predicate="ult")
            inner.op("cf.assert", [is_inside], msg="an index of a scatter is out of range")
        new, old = inner.value("tensor.extract", [updates, indices]), inner.value("tensor.extract", [result, place])
        return inner.op("tensor.insert", [*inner.inline(op.body, [new, old]), result, place]).results

    return scf.nest(b, [(0, size, 1) for size in tensor.sizes(b, updates)], [original], update)


def _scan(op: Operation, b: Builder) -> Sequence[Value]:
    source, axis = op.operands[0], op["dimension"]
    if not op["inclusive"] or op.results[1].uses:
        raise op.error("is supported only for an inclusive scan", CompileError)

    def step(inner: Builder, indices: list[Value], result: Value) -> list[Value]:
        before = [*indices[:axis], inner.value("arith.subi", [indices[axis], inner.constant(1)]), *indices[axis + 1 :]]
        pair = [inner.value("tensor.extract", [result, place]) for place in (before, indices)]
        return inner.op("tensor.insert", [*inner.inline(op.body, pair), result, indices]).results

    bounds = [(int(i == axis), size, 1) for i, size in enumerate(tensor.sizes(b, source))]
    return [*scf.nest(b, bounds, [source], step), op.operands[2]]


def _sort(op: Operation, b: Builder) -> Sequence[Value]:
    """A stable sort by the first operand, in which NaN is the greatest value, as PyTorch has it."""
    predicate, key = op.body.ops[0]["predicate"], op.operands[0].type.element

    def precedes(inner: Builder, *arguments: Value) -> list[Value]:
        def compare(left: Value, direction: str, right: Value) -> Value:
            return inner.value("stablehlo.compare", [left, right], comparison_direction=direction)

        x, y = arguments[:2] if predicate[1] == "l" else arguments[1::-1]
        if key.is_float:
            is_last = inner.value("stablehlo.and", [compare(x, "EQ", x), compare(y, "NE", y)])
            return [inner.value("stablehlo.or", [compare(x, "LT", y), is_last])]
        if predicate[0] == "u" and key.width > 1:
            unsigned = TensorType((), IntegerType(key.width, "ui"))
            x, y = (inner.value("stablehlo.bitcast_convert", [each], unsigned) for each in (x, y))
        return [compare(x, "LT", y)]

    types = [TensorType((), value.type.element) for value in op.operands for _ in range(2)]
    regions = [b.region(types, "stablehlo.return", precedes)]
    return b.op("stablehlo.sort", op.operands, regions=regions, dimension=int(op["dimension"]), is_stable=True).results


_REPLACEMENTS = {"tm_tensor.scatter": _scatter, "tm_tensor.scan": _scan, "tm_tensor.sort": _sort}


def replace_ops(module: Operation) -> None:
    for op in module.walk(*_REPLACEMENTS):
        op.replace(_REPLACEMENTS[op.name](op, Builder.before(op)))
