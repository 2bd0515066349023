"""Questions about the nodes of an ATen graph, each of which records a fake tensor or a number as its value."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def value(item: Any) -> Any:
    """What was recorded for a node, or for the nodes in a list or a dict."""
    return map_arg(item, lambda node: node.meta.get("val"))


def is_tensor(item: Any) -> bool:
    return isinstance(item, Node) and isinstance(value(item), torch.Tensor)


def is_number(node: Node) -> bool:
    return isinstance(value(node), (*SYMBOLIC, int, float))


def tensors(item: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value(item)) if isinstance(leaf, torch.Tensor)]


def symbolic_values(item: Any) -> Iterator[Any]:
    """The symbolic sizes and numbers of some nodes."""
    for leaf in tree_leaves(value(item)):
        numbers = leaf.shape if isinstance(leaf, torch.Tensor) else [leaf]
        yield from (number for number in numbers if isinstance(number, SYMBOLIC))


def is_static(item: Any) -> bool:
    return next(symbolic_values(item), None) is None


def hint(number: Any) -> Any:
    """What a number was when the graph was traced. None if it depends on a tensor's values."""
    return number.node.hint if isinstance(number, SYMBOLIC) else number


def is_view(node: Node) -> bool:
    """Whether the node shares the memory of its first operand."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and node.target.is_view


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes from the largest stride to the smallest. It is their own order wherever that is as good."""
    axes, strides = list(range(tensor.dim())), [hint(stride) for stride in tensor.stride()]
    steps = [stride for stride, size in zip(strides, tensor.shape, strict=True) if hint(size) != 1]
    if None in strides or 0 in steps or steps == sorted(steps, reverse=True):
        return axes
    return sorted(axes, key=lambda axis: -strides[axis])


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def arguments(node: Node) -> list[Any]:
    """An op's arguments in the order of its schema, with their defaults."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return list(node.args)
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


def attribute(node: Node) -> Any:
    """The constant or the subgraph that a `get_attr` node names."""
    return operator.attrgetter(node.target)(node.graph.owning_module)


def subgraphs(graph: Graph) -> dict[str, GraphModule]:
    """The branches and loop bodies that the graph's own nodes name."""
    found = {node.target: attribute(node) for node in graph.find_nodes(op="get_attr")}
    return {name: each for name, each in found.items() if isinstance(each, GraphModule)}


def copied(module: GraphModule) -> GraphModule:
    """A graph that can be edited, with its subgraphs. Constants and recorded values are shared."""
    graph = Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    attributes = {node.target: attribute(node) for node in module.graph.find_nodes(op="get_attr")}
    return GraphModule(attributes | {name: copied(each) for name, each in subgraphs(module.graph).items()}, graph)


def infer(node: Node) -> None:
    """Record the node's value afresh, from its operands'."""
    node.meta.pop("tensor_meta", None)
    node.meta["val"] = node.target(*value(node.args), **value(node.kwargs))


def insert(before: Node, target: Any, *args: Any) -> Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, args)
    infer(node)
    return node


def is_random(node: Node) -> bool:
    """Whether the node draws random numbers. PyTorch tags every op that has a `dropout`, even where that is off."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = dict(zip((each.name for each in node.target._schema.arguments), arguments(node), strict=True))
    return all(given.get(name, True) not in (False, 0) for name in ("dropout", "dropout_p", "train"))


def replace(node: Node, new: Any) -> None:
    """Have the node's users take another node, or a Python value."""
    for user in list(node.users):
        user.args, user.kwargs = map_arg((user.args, user.kwargs), lambda each: new if each is node else each)


def signature(node: Node) -> str:
    """Text that two nodes share if they do the same to operands of the same types."""

    def describe(each: Node) -> Any:
        return (value(each).dtype, value(each).shape) if is_tensor(each) else each.name

    used = sorted(user.args[1] for user in node.users if user.target is operator.getitem)
    return repr((node.target, map_arg((node.args, node.kwargs), describe), used))
