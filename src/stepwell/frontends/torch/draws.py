"""Frees the ops that draw random numbers from the tensors that only give them a shape.

The host then draws them before any compiled code runs, with the calls that eager PyTorch makes and in its order. So a
seed gives the same numbers as it does there, and dropout does not cut a graph in two.

    mask = bernoulli(relu(x), 0.9)    ->    mask = bernoulli(empty_strided(shape, strides), 0.9)
"""

from __future__ import annotations

import torch
from torch.fx import Graph, Node

from stepwell.frontends.torch import nodes
from stepwell.frontends.torch.sizes import Sizes

aten = torch.ops.aten

_READ_NO_ELEMENTS = (
    *(aten.rand_like, aten.randn_like, aten.randint_like),
    *(aten.uniform, aten.normal_functional, aten.exponential, aten.geometric, aten.cauchy, aten.log_normal),
    aten.random,
)


def free_draws(graph: Graph) -> set[Node]:
    """The nodes of the draws that depend on no tensor's elements."""
    found, sizes = set(), Sizes(graph.find_nodes(op="placeholder"))
    for node in [node for node in graph.nodes if nodes.is_random(node)]:
        read = [each for each in node.all_input_nodes if nodes.is_tensor(each)]
        if not read:
            found.add(node)
        elif len(read) == 1 and (node.target is aten.bernoulli.p or node.target.overloadpacket in _READ_NO_ELEMENTS):
            like = nodes.value(read[0])
            layout = [[sizes.node(size, node) for size in each] for each in (like.shape, like.stride())]
            if None not in layout[0] + layout[1]:
                with graph.inserting_before(node):
                    options = {"dtype": like.dtype, "device": like.device}
                    blank = graph.call_function(aten.empty_strided.default, tuple(layout), options)
                blank.meta["val"] = like
                node.replace_input_with(read[0], blank)
                found |= {node, blank}
    return found
