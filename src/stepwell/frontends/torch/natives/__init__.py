"""ATen ops that stepwell builds itself, as StableHLO or loops, because torch-mlir has nothing to convert them to."""

from __future__ import annotations

from collections.abc import Mapping

from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from stepwell.builders.arrays import Array
from stepwell.dialects import tensor
from stepwell.frontends.torch import nodes
from stepwell.frontends.torch.natives import control, elementwise, fourier, linear_algebra, recurrent, shapes
from stepwell.frontends.torch.natives.table import NATIVES, Call
from stepwell.ir import Builder, Operation, Value

__all__ = ["build", "builds", "control", "elementwise", "fourier", "linear_algebra", "operands", "recurrent", "shapes"]


def builds(node: Node) -> bool:
    return node.target in NATIVES and NATIVES[node.target][0](node)


def operands(node: Node) -> list[Node]:
    """The tensors and numbers that the node reads, each once."""
    return [
        each
        for each in node.all_input_nodes
        if each.op != "get_attr" or not isinstance(nodes.attribute(each), GraphModule)
    ]


def build(node: Node, call: Operation, b: Builder, bodies: Mapping[GraphModule, Operation]) -> list[Value]:
    """The results of the node, for the call that stands for it."""
    given = {each: Array(b, operand) for each, operand in zip(operands(node), call.operands, strict=True)}
    arguments = map_arg(nodes.arguments(node), lambda each: given[each] if each in given else nodes.attribute(each))
    types = [result.type for result in call.results]
    found = NATIVES[node.target][1](Call(b, node, types, bodies), *arguments)
    results = [found] if isinstance(found, Array) else found
    return [tensor.cast(b, result.value, type_) for result, type_ in zip(results, types, strict=True)]
