"""ATen ops in terms of others: those that torch-mlir lacks, and those that it converts badly.

A function that returns NotImplemented leaves the op as it is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import decompose
from torch.utils._pytree import tree_leaves, tree_map_only

from stepwell.frontends.torch import convert
from stepwell.frontends.torch.decompositions import (
    attention,
    corrections,
    layers,
    linear_algebra,
    order,
    quantized,
    references,
    windows,
)
from stepwell.frontends.torch.natives import elementwise, recurrent

aten = torch.ops.aten


def _memory(values: Any) -> set[int]:
    tensors = [x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and x.layout == torch.strided]
    return {x.untyped_storage()._cdata for x in tensors}


def _contained(op: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """The decomposition, but it declines where it would fail, and shares no memory that the op would not."""
    may_alias = any(each.alias_info for each in op._schema.returns)

    def contained(*args: Any, **kwargs: Any) -> Any:
        try:
            results = function(*args, **kwargs)
        except Exception:  # If the operands are at fault, the op itself says so.
            return NotImplemented
        if results is NotImplemented or may_alias:
            return results
        given = _memory((args, kwargs))

        def fresh(x: torch.Tensor) -> torch.Tensor:
            with decompose({}):
                return aten.clone.default(x) if _memory(x) & given else x

        return tree_map_only(torch.Tensor, fresh, results)

    return contained


def _draws(op: Any) -> bool:
    """PyTorch's decompositions of these draw other numbers than eager mode does."""
    return torch.Tag.nondeterministic_seeded in op.tags and not any("dropout" in x.name for x in op._schema.arguments)


@functools.cache
def _table() -> dict[Any, Any]:
    table = {op: each for op, each in convert.own_decompositions().items() if not _draws(op)}
    for part in (references, corrections, attention, windows, order, layers, linear_algebra, quantized):
        table |= part.table()
    kept = (*elementwise.FUNCTIONS, aten._unsafe_view.default)  # The latter would become a view and a copy.
    return {op: each for op, each in table.items() if op not in kept}


@functools.cache
def for_compile() -> dict[Any, Any]:
    return {op: _contained(op, each) for op, each in _table().items()}


def _unrolled_if_symbolic(op: Any, x: torch.Tensor, *rest: Any) -> Any:
    is_static = all(type(size) is int for size in x.shape)
    return NotImplemented if is_static else torch._decomp.decomposition_table[op](x, *rest)


def for_export() -> dict[Any, Any]:
    """An exported graph still has its recurrent networks whole."""
    return _table() | {op: functools.partial(_unrolled_if_symbolic, op) for op in recurrent.CELLS}


def replace_aliases(graph: torch.fx.Graph) -> None:
    """PyTorch turns arithmetic on symbolic floats into ops on tensors only after it has applied the tables."""
    for node in graph.find_nodes(op="call_function", target=aten.true_divide.Tensor):
        node.target = aten.div.Tensor


def replace_functions(module: torch.fx.GraphModule) -> None:
    """In a graph of Python functions, replace those that PyTorch decomposes before the tables apply."""
    for each in module.modules():
        if isinstance(each, torch.fx.GraphModule):
            for node in each.graph.nodes:
                node.target = windows.STAND_INS.get(node.target, node.target)
            each.recompile()
