"""Constants, elementwise ops, map and iota."""

from __future__ import annotations

from stepwell.ir import Builder, Operation, Value
from stepwell.ir.types import i32, i64
from stepwell.passes.to_linalg import scalars
from stepwell.passes.to_linalg.scalars import signless
from stepwell.passes.to_linalg.scope import Rule, Scope, Unconvertible, signless_attribute
from stepwell.passes.to_linalg.tensors import generate, pointwise
from stepwell.sizes import surely


def constant(op: Operation, b: Builder, scope: Scope) -> Value:
    return b.constant(signless_attribute(op["value"]), signless(op.result.type))


def elementwise(op: Operation, b: Builder, scope: Scope) -> Value:
    if not scalars.supports(op):
        raise Unconvertible(f"is not supported on {op.operands[-1].type.element}")
    element, operands = signless(op.result.type.element), scope.all(op.operands)
    if op.name in ("stablehlo.convert", "stablehlo.bitcast_convert") and operands[0].type.element is element:
        return operands[0]
    return pointwise(b, op.result.shape, element, operands, lambda inner, *each: scalars.emit(inner, op, each))


def map_(op: Operation, b: Builder, scope: Scope) -> Value:
    def compute(inner: Builder, *elements: Value) -> Value:
        return scope.call(inner, op.regions[0], elements)[0]

    return pointwise(b, op.result.shape, signless(op.result.type.element), scope.all(op.operands), compute)


def iota(op: Operation, b: Builder, scope: Scope) -> Value:
    axis, element = op["iota_dimension"], op.result.type.element
    counter = i32 if surely(1 << 31, op.result.shape[axis]) else i64

    def compute(inner: Builder) -> Value:
        position = inner.value("arith.index_cast", [inner.value("linalg.index", dim=axis)], counter)
        return scalars.convert(inner, position, counter, element)

    return generate(b, op.result.shape, signless(element), [], [], compute)


RULES: dict[str, Rule] = {
    **dict.fromkeys(scalars.NAMES, elementwise),
    "chlo.constant": constant,
    "stablehlo.constant": constant,
    "stablehlo.iota": iota,
    "stablehlo.map": map_,
}
