"""Cuts a graph into the pieces that stepwell compiles and the nodes that run in Python, on the host.

The host runs the ops that were refused, and three kinds of node that compute nothing on a tensor's elements:
arithmetic on sizes, views whose memory must be shared, and draws from PyTorch's random number generator.

    a = sin(x); b = refused(a); c = cos(x); d = b + c    ->    a, c = piece(x); b = refused(a); d = piece(b, c)
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from stepwell.frontends.torch import nodes

aten = torch.ops.aten

_ON_NUMBERS = (aten._assert_scalar.default, aten.sym_constrain_range.default, aten.sym_constrain_range_for_size.default)


def _chain(node: Node) -> list[Node]:
    """The node, and what it is a view of, down to the tensor that owns the memory."""
    chain = [node]
    while nodes.is_view(chain[-1]):
        chain.append(chain[-1].args[0])
    return chain


def _own_views(user: Node, operand: Node) -> list[Node]:
    """Give the user its own copy of the views that make an operand, so that the compiled code can keep the others."""
    *views, base = _chain(operand)
    copies = {base: base}
    with user.graph.inserting_before(user):
        for view in reversed(views):
            copies[view] = user.graph.node_copy(view, lambda each: copies.get(each, each))
    user.replace_input_with(operand, copies[operand])
    return [copies[view] for view in views]


def shared_views(graph: Graph, *, is_saving: bool) -> set[Node]:
    """The views that must be real: results that share memory with an input or each other, and all that `as_strided`
    reads through. A graph that `is_saving` tensors for its backward pass keeps the layout of them all.
    """
    found: set[Node] = set()
    end = graph.output_node()
    owners = collections.Counter(_chain(result)[-1] for result in end.all_input_nodes)
    for result in end.all_input_nodes:
        owner = _chain(result)[-1]
        if is_saving or owner.op == "placeholder" or owners[owner] > 1:
            found.update(_own_views(end, result))
    for node in list(graph.nodes):
        if isinstance(node.target, torch._ops.OpOverload) and "as_strided" in node.target.__name__:
            found.update(_own_views(node, node.args[0]), [node] if nodes.is_view(node) else [])
    for node in reversed(graph.nodes):
        if nodes.is_view(node) and not node.users:
            found.discard(node)
            graph.erase_node(node)
    return found


def is_on_numbers(node: Node) -> bool:
    return nodes.is_number(node) or node.target in _ON_NUMBERS


def extract(members: Sequence[Node], results: Sequence[Node]) -> tuple[GraphModule, list[Node]]:
    """A graph of these nodes alone, and the nodes outside it that are its inputs."""
    graph, inside = Graph(), set(members)
    outside = dict.fromkeys(each for node in members for each in node.all_input_nodes if each not in inside)
    inputs = [node for node in outside if node.op != "get_attr"]
    constants = [node for node in outside if node.op == "get_attr"]
    copies = {node: graph.placeholder(f"x{position}") for position, node in enumerate(inputs)}
    for node in inputs:
        copies[node].meta["val"] = nodes.value(node)
    for node in (*constants, *members):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in results))
    return GraphModule({node.target: nodes.attribute(node) for node in constants}, graph), inputs


def alone(node: Node) -> GraphModule:
    """A graph of one op, with those of its results that are used."""
    parts = [] if nodes.is_tensor(node) else [user for user in node.users if user.target is operator.getitem]
    return extract([node, *parts], [each for each in (node, *parts) if nodes.is_tensor(each)])[0]


def _stages(graph: Graph, on_host: Collection[Node]) -> dict[Node, int]:
    """When each node runs, as early as it can: the host has the even stages, and each odd one is a piece.

    Host nodes that may have effects, such as draws, keep their order.
    """
    stages: dict[Node, int] = {}
    last_effect = 0
    for node in graph.nodes:
        ready = max((stages[each] for each in node.all_input_nodes), default=0)
        if node.target is operator.getitem or node.op in ("placeholder", "get_attr"):
            stages[node] = ready
        elif node.op == "call_function" and node not in on_host:
            stages[node] = ready | 1
        elif nodes.is_view(node) or is_on_numbers(node):
            stages[node] = ready + ready % 2
        else:
            stages[node] = last_effect = max(ready + ready % 2, last_effect)
    return stages


def _delay_weights(stages: dict[Node, int], weights: Collection[Node]) -> None:
    """What is computed from weights alone goes into the first piece that reads it, where it is folded and packed."""
    known = {*weights, *(node for node in stages if node.op == "get_attr")}
    delayed = []
    for node, stage in stages.items():
        if stage % 2 and node.users and known.issuperset(node.all_input_nodes):
            known.add(node)
            delayed.append(node)
    for node in reversed(delayed):
        stages[node] = (min(stages[user] for user in node.users) - 1) | 1
    for node in stages:
        if node.target is operator.getitem:
            stages[node] = stages[node.all_input_nodes[0]]


def split(
    module: GraphModule,
    on_host: Collection[Node],
    weights: Collection[Node],
    compile_piece: Callable[[GraphModule, list[Node]], Any],
) -> GraphModule:
    """A graph with the same inputs and results, which calls `compile_piece(piece, its inputs)` for each piece."""
    stages = _stages(module.graph, on_host)
    _delay_weights(stages, weights)
    end = module.graph.output_node()
    grouped = collections.defaultdict(list)
    for node, stage in stages.items():
        if node is not end:
            grouped[stage].append(node)
    graph, copies = Graph(), dict[Node, Node]()
    for stage, members in sorted(grouped.items()):
        if stage % 2 == 0:
            for node in members:
                copies[node] = graph.node_copy(node, copies.__getitem__)
                if node.target in (aten.view.default, aten._unsafe_view.default):
                    copies[node].target = aten.reshape.default  # Its operand may have other strides than when traced.
            continue
        results = [node for node in members if any(stages[user] != stage for user in node.users)]
        piece, inputs = extract(members, results)
        call = graph.call_function(_named(compile_piece(piece, inputs)), tuple(copies[node] for node in inputs))
        copies |= {node: graph.call_function(operator.getitem, (call, i)) for i, node in enumerate(results)}
    graph.output(map_arg(end.args[0], copies.__getitem__))
    return GraphModule(module, graph)


def _named(function: Callable[..., Any]) -> Callable[..., Any]:
    """FX calls only what has a name."""

    def piece(*inputs: Any) -> Any:
        return function(inputs)

    return piece
