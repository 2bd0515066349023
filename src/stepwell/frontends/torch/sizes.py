"""Writes a graph's symbolic sizes in terms of its inputs, and says which graphs can keep them symbolic."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils._sympy.functions import FloorDiv

from stepwell.frontends.torch import nodes
from stepwell.frontends.torch.natives.elementwise import FUNCTIONS

aten = torch.ops.aten

_ANY_SIZE = {
    *(aten.view, aten._unsafe_view, aten.reshape, aten.expand, aten.permute, aten.transpose, aten.t, aten.alias),
    *(aten.unsqueeze, aten.squeeze, aten.select, aten.slice, aten.split_with_sizes, aten.cat, aten.copy),
    *(aten.mm, aten.bmm, aten.convolution, aten._softmax, aten.cumsum, aten.constant_pad_nd),
    *(aten.embedding, aten.index, aten.index_select, aten.gather, aten.lift_fresh_copy, aten.detach),
    *(aten.arange, aten.full, aten.full_like, aten.scalar_tensor, aten._assert_async, aten._assert_tensor_metadata),
    *(aten.sum, aten.mean, aten.amax, aten.amin, aten.any, aten.max_pool2d_with_indices),
    *(aten.empty, aten.empty_strided, aten.empty_permuted, aten.empty_like, aten.zeros, aten.ones, aten.flip),
    *(aten._log_softmax, aten.var, aten.all, aten.max, aten.min, aten._unsafe_index, aten.tril, aten.triu, aten.where),
    *(aten.slice_scatter, aten.select_scatter, aten.split, aten.unbind, aten.repeat),
    torch.ops.prims.convert_element_type,
}
"""With the pointwise ops, these are what torch-mlir is trusted to convert for sizes that it does not know."""


class Sizes:
    """Makes nodes that compute symbolic integers from the sizes of some tensors, and from some integers."""

    def __init__(self, inputs: Sequence[Node]) -> None:
        self._sources: dict[Any, tuple[Node, int | None]] = {}
        for node in inputs:
            self.add(node)

    def add(self, node: Node) -> None:
        known = nodes.value(node)
        for axis, size in enumerate(known.shape) if nodes.is_tensor(node) else [(None, known)]:
            if isinstance(size, torch.SymInt):
                self._sources.setdefault(size.node.expr, (node, axis))

    def node(self, number: Any, before: Node) -> Node | int | None:
        """None if the number is no polynomial, with floor divisions, of what is known."""
        return self._build(number.node.expr, before) if isinstance(number, torch.SymInt) else int(number)

    def _build(self, expression: Any, before: Node) -> Node | int | None:
        if expression.is_Integer:
            return int(expression)
        if expression in self._sources:
            source, axis = self._sources[expression]
            return source if axis is None else nodes.insert(before, aten.sym_size.int, source, axis)
        if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
            function, terms = operator.mul, [expression.base] * int(expression.exp)
        elif expression.is_Add or expression.is_Mul:
            function, terms = operator.add if expression.is_Add else operator.mul, expression.args
        elif isinstance(expression, FloorDiv):
            function, terms = operator.floordiv, expression.args
        else:
            return None
        operands = [self._build(term, before) for term in terms]
        if None in operands:
            return None
        return functools.reduce(lambda x, y: nodes.insert(before, function, x, y), operands)


def measure_inputs(graph: Graph) -> None:
    """Take each size from the graph's inputs, where it was read off a tensor that the graph computes."""
    sizes = Sizes(graph.find_nodes(op="placeholder"))
    for target in (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default, aten.sym_storage_offset.default):
        for node in graph.find_nodes(op="call_function", target=target):
            if node.args[0].op != "placeholder" and (size := sizes.node(nodes.value(node), node)) is not None:
                nodes.replace(node, size)
                graph.erase_node(node)


def can_stay_symbolic(graph: Graph) -> bool:
    """Whether one conversion of a piece is right for all its sizes. If not, it is traced again for each set."""
    for node in graph.nodes:
        if any(nodes.hint(size) == 1 for each in nodes.tensors(node) for size in each.shape if type(size) is not int):
            return False  # PyTorch may have broadcast along it, which torch-mlir does not do along a `?`.
        if node.op != "call_function" or node.target is operator.getitem:
            continue
        if nodes.is_static([node, *node.all_input_nodes]):
            continue
        if not isinstance(node.target, torch._ops.OpOverload):
            return False
        is_complex = any(each.is_complex() for each in nodes.tensors([node, *node.all_input_nodes]))
        is_pointwise = torch.Tag.pointwise in node.target.tags and node.target not in FUNCTIONS
        if is_complex or not (is_pointwise or node.target.overloadpacket in _ANY_SIZE):
            return False
    return True


def settle(graph: Graph) -> None:
    """Make plain integers of the sizes that PyTorch has found to be constants since it recorded them."""

    def plain(number: Any) -> Any:
        return int(number.node.expr) if isinstance(number, torch.SymInt) and number.node.expr.is_Integer else number

    def settled(known: Any) -> Any:
        if isinstance(known, list | tuple):
            return [settled(each) for each in known]
        if not isinstance(known, torch.Tensor) or all(plain(size) is size for size in known.shape):
            return plain(known)
        with known.fake_mode:
            layout = ([plain(number) for number in each] for each in (known.shape, known.stride()))
            return torch.empty_strided(*layout, dtype=known.dtype, device=known.device)

    for node in graph.nodes:
        if not nodes.is_static(node):
            node.meta.pop("tensor_meta", None)
            node.meta["val"] = settled(nodes.value(node))
        if node.op == "call_function" and type(nodes.value(node)) is int and not node.is_impure():
            nodes.replace(node, nodes.value(node))
