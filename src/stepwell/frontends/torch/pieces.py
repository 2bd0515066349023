"""Converts one piece of a `torch.compile` graph, or finds its text in the cache.

The program takes each tensor with its axes in the order of its memory, and gives each result in the order that PyTorch
expects, so that a transposed or channels-last tensor is not copied on the way.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import xxhash
from torch._guards import detect_fake_mode
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_map_only

from stepwell import cache
from stepwell.frontends.sources import Text
from stepwell.frontends.torch import convert, nodes
from stepwell.frontends.torch.assertions import with_guards
from stepwell.frontends.torch.guards import size_guards
from stepwell.frontends.torch.sizes import Sizes
from stepwell.runtime.arrays import as_array

aten = torch.ops.aten

_NAME = "<torch.compile>"


@dataclass(frozen=True)
class Argument:
    """How one of the piece's inputs is passed."""

    position: int
    order: tuple[int, ...] | None = None
    """For a tensor, its axes in the order that the program takes them, unless that is their own."""
    is_size: bool = False
    """Whether it is an integer that sizes depend on. It is passed as an array of the shape (integer, 0)."""


@dataclass(frozen=True)
class Result:
    dtype: torch.dtype
    order: tuple[int, ...] | None
    """The transposition that gives it PyTorch's axes, if it needs one."""


@dataclass(frozen=True)
class Converted:
    text: Text
    arguments: list[Argument]
    results: list[Result]


def _reordering(tensor: torch.Tensor) -> tuple[int, ...] | None:
    order = nodes.memory_order(tensor)
    return None if order == sorted(order) else tuple(order)


def _take_tensor(node: Node, start: Node) -> tuple[int, ...] | None:
    if order := _reordering(nodes.value(node)):
        users = list(node.users)
        node.meta["val"] = nodes.value(node).permute(order)
        restored = nodes.insert(start, aten.permute.default, node, nodes.inverse(order))
        for user in users:
            user.replace_input_with(node, restored)
    return order


def _take_arguments(graph: torch.fx.Graph) -> list[Argument]:
    """An integer that follows from the tensors' sizes is computed from them, and is no argument."""
    inputs = graph.find_nodes(op="placeholder")
    start = next(node for node in graph.nodes if node.op != "placeholder")
    tensors = [node for node in inputs if nodes.is_tensor(node)]
    orders = {node: _take_tensor(node, start) for node in tensors}
    sizes, arguments = Sizes(tensors), []
    shaped = [node for node in graph.nodes if not nodes.is_number(node)]
    in_shapes = {symbol for size in nodes.symbolic_values(shaped) for symbol in size.node.expr.free_symbols}
    for position, node in enumerate(inputs):
        number = nodes.value(node)
        if node in orders:
            arguments.append(Argument(position, orders[node]))
        elif not isinstance(number, nodes.SYMBOLIC):
            nodes.replace(node, number)
            graph.erase_node(node)
        elif not isinstance(number, torch.SymInt):
            arguments.append(Argument(position))
        elif (size := sizes.node(number, start)) is not None:
            nodes.replace(node, size)
            graph.erase_node(node)
        elif number.node.expr.free_symbols & in_shapes:
            users = list(node.users)
            node.meta["val"] = torch.empty((number, 0), dtype=torch.int8)
            size = nodes.insert(start, aten.sym_size.int, node, 0)
            for user in users:
                user.replace_input_with(node, size)
            sizes.add(node)
            arguments.append(Argument(position, is_size=True))
        else:
            arguments.append(Argument(position))
    return arguments


def _give_results(graph: torch.fx.Graph) -> list[Result]:
    end, results, returned = graph.output_node(), [], []
    for node in end.args[0]:
        order = _reordering(nodes.value(node))
        results.append(Result(nodes.value(node).dtype, order and tuple(nodes.inverse(order))))
        returned.append(nodes.insert(end, aten.permute.default, node, list(order)) if order else node)
    end.args = (tuple(returned),)
    return results


def _facts(module: GraphModule) -> Iterator[Any]:
    """All that the conversion of a graph depends on."""
    numbers = {node: f"%{position}" for position, node in enumerate(module.graph.nodes)}
    for node in numbers:
        known = tree_map_only(torch.Tensor, lambda x: (x.dtype, x.shape), nodes.value(node))
        yield node.op, known, map_arg((node.args, node.kwargs), numbers.__getitem__)
        if node.op == "call_function":
            yield str(node.target)
        elif node.op == "get_attr" and isinstance(held := nodes.attribute(node), GraphModule):
            yield list(_facts(held))
        elif node.op == "get_attr":
            yield held.dtype, held.shape, xxhash.xxh3_128_digest(as_array(held).tobytes())


@functools.cache
def _converter() -> tuple[Any, ...]:
    return cache.compiler(), torch.__version__, importlib.metadata.version("torch-mlir")


def convert_piece(piece: GraphModule, *, on_disk: bool) -> Converted:
    module = nodes.copied(piece)
    mode = detect_fake_mode(nodes.tensors(list(module.graph.nodes)))
    # PyTorch has already written the guards of this graph.
    quiet = mode.shape_env.suppress_guards() if mode and mode.shape_env else contextlib.nullcontext()
    with quiet:
        with mode or contextlib.nullcontext():
            arguments, results = _take_arguments(module.graph), _give_results(module.graph)
        inputs = module.graph.find_nodes(op="placeholder")
        guards = size_guards([node for node in inputs if nodes.is_tensor(node)])
        key = cache.object_key(_converter(), torch.get_default_dtype(), guards, list(_facts(module)))
        found = cache.get_object(key, on_disk)
        if found is None:
            text = with_guards(convert.from_graph(module, _NAME), [node.name for node in inputs], guards)
            found = text.text.encode()
    cache.put_objects({key: found}, on_disk)
    return Converted(Text(_NAME, found.decode()), arguments, results)
