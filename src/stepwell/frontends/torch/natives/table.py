"""The table of ops that stepwell builds itself, and what their builders are given."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from torch.fx import GraphModule, Node

from stepwell.frontends.torch.nodes import is_static
from stepwell.ir import Builder, Operation, Type

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    """One use of an op."""

    b: Builder
    node: Node
    types: list[Type]
    """Those of its results."""
    bodies: Mapping[GraphModule, Operation]
    """The function that each subgraph has become."""


NATIVES: dict[Any, tuple[Callable[[Node], bool], Callable[..., Any]]] = {}


def has_static_sizes(node: Node) -> bool:
    return is_static([node, *node.all_input_nodes])


def native(*ops: Any, when: Callable[[Node], bool] = has_static_sizes) -> Callable[[_Function], _Function]:
    """`function(call, *arguments)` builds these ops. Tensors and symbolic numbers come, and return, as `Array`s."""

    def register(function: _Function) -> _Function:
        NATIVES.update(dict.fromkeys(ops, (when, function)))
        return function

    return register
