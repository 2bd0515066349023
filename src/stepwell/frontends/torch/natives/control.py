"""`torch.cond` and `torch.while_loop`, as `scf.if` and `scf.while` around calls of their subgraphs."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from stepwell.builders.arrays import Array
from stepwell.dialects import scf, tensor
from stepwell.frontends.torch.natives.table import Call, native
from stepwell.frontends.torch.nodes import value
from stepwell.ir import Builder, SymbolRef, TensorType, Type, Value
from stepwell.ir.types import i1, i64


def _gives_tensors(node: Node) -> bool:
    return all(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(value(node)))


def _cast(b: Builder, values: Sequence[Value], types: Sequence[Type]) -> list[Value]:
    return [x if x.type is type_ else tensor.cast(b, x, type_) for x, type_ in zip(values, types, strict=True)]


def _run(call: Call, b: Builder, subgraph: GraphModule, operands: Sequence[Value]) -> list[Value]:
    function = call.bodies[subgraph]
    signature = function["function_type"]
    operands = _cast(b, operands, signature.inputs)
    return b.op("func.call", operands, signature.results, callee=SymbolRef(function["sym_name"])).results


def _values(b: Builder, operands: Sequence[Array | int]) -> list[Value]:
    return [x.value if isinstance(x, Array) else b.constant(x, i64) for x in operands]


def _truth(b: Builder, x: Value) -> Value:
    """Whether a number, or a tensor's only element, is not zero."""
    if isinstance(x.type, TensorType):
        x = b.value("tensor.extract", [x, *(b.constant(0) for _ in x.shape)])
    if x.type is i1:
        return x
    name, predicate = ("arith.cmpf", "une") if x.type.is_float else ("arith.cmpi", "ne")
    return b.value(name, [x, b.constant(0, x.type)], predicate=predicate)


@native(torch.ops.higher_order.cond, when=_gives_tensors)
def _cond(
    call: Call, condition: Array, then: GraphModule, otherwise: GraphModule, operands: Sequence[Array | int]
) -> list[Array]:
    b, values = call.b, _values(call.b, operands)

    def branch(subgraph: GraphModule) -> scf.Fill:
        return lambda inner: _cast(inner, _run(call, inner, subgraph, values), call.types)

    return [Array(b, x) for x in scf.if_(b, _truth(b, condition.value), call.types, branch(then), branch(otherwise))]


@native(torch.ops.higher_order.while_loop, when=_gives_tensors)
def _while_loop(
    call: Call, test: GraphModule, body: GraphModule, carried: Sequence[Array], others: Sequence[Array | int]
) -> list[Array]:
    b, fixed = call.b, _values(call.b, others)

    def before(inner: Builder, *values: Value) -> list[Value]:
        return [_truth(inner, _run(call, inner, test, [*values, *fixed])[0]), *values]

    def after(inner: Builder, *values: Value) -> list[Value]:
        return _cast(inner, _run(call, inner, body, [*values, *fixed]), call.types)

    regions = [b.region(call.types, "scf.condition", before), b.region(call.types, "scf.yield", after)]
    loop = b.op("scf.while", _cast(b, _values(b, carried), call.types), call.types, regions=regions)
    return [Array(b, result) for result in loop.results]
