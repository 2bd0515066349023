"""custom_call: a LAPACK routine, or else `int32_t f(void **buffers)`: a user's C function, or a callback."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import tensor
from stepwell.dialects.stablehlo.control import aliased_tensors, extern_symbol, unmet_convention
from stepwell.ir import Builder, Operation, Value
from stepwell.passes.to_linalg.scalars import signless
from stepwell.passes.to_linalg.scope import Rule, Scope, Unconvertible
from stepwell.passes.to_linalg.tensors import transposed, untransposed


def _orders(op: Operation, name: str, values: Sequence[Value]) -> list[list[int]]:
    """The axes of each value as they lie in memory, outermost first. A layout lists them the other way round."""
    plain = [list(range(value.type.rank)) for value in values]
    orders = plain if op[name] is None else [layout.array.ravel().tolist()[::-1] for layout in op[name]]
    if list(map(sorted, orders)) != plain:
        raise Unconvertible(f"needs {name} to hold a permutation of the axes of each")
    return orders


def custom_call(op: Operation, b: Builder, scope: Scope) -> list[Value]:
    symbol = extern_symbol(op)
    if symbol.startswith("lapack_"):
        from stepwell.passes.to_linalg import lapack  # Few programs need it, and importing takes time.

        return lapack.call(op, b, scope)
    if reason := unmet_convention(op):
        raise Unconvertible(reason)
    pairs = zip(op.operands, _orders(op, "operand_layouts", op.operands), strict=True)
    inputs, orders = [transposed(b, scope[x], order) for x, order in pairs], _orders(op, "result_layouts", op.results)
    outputs = [
        tensor.empty(b, [x.shape[axis] for axis in order], signless(x.type.element))
        for x, order in zip(op.results, orders, strict=True)
    ]
    for result, operand in aliased_tensors(op).items():
        if inputs[operand].type is not outputs[result].type:
            raise Unconvertible(f"aliases result {result} to operand {operand}, which has another type or layout")
        outputs[result] = inputs[operand]
    types = [x.type for x in outputs]
    call = b.op("stepwell.extern_call", [inputs, outputs], types, symbol=symbol, packed=True, checked=True)
    return [untransposed(b, x, order) for x, order in zip(call.results, orders, strict=True)]


RULES: dict[str, Rule] = {"stablehlo.custom_call": custom_call}
