"""Decides which parameters are bound, for each instance of a model that shares one of PyTorch's graphs."""

from __future__ import annotations

import collections
import ctypes
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

import torch
import xxhash
from torch.fx import Node

from stepwell.api.torch.tensors import to_array
from stepwell.frontends.torch import nodes

aten = torch.ops.aten

MAX_INSTANCES = 64
"""How many living instances have their weights bound. Further ones share a program that takes them as arguments."""
MAX_REPLACEMENTS = 3
"""How often a bound tensor may be freed before its place in the graph is taken to get a new one all the time."""
FEW_ROWS, LARGE_WEIGHT = 16, 1 << 16
"""A product of so few rows with a weight of so many elements takes about as long as reading the weight."""


def _readers(node: Node) -> Iterator[Node]:
    """The nodes that read a tensor's elements, in it or in a view of it."""
    for user in node.users:
        yield from _readers(user) if nodes.is_view(user) else (user,)


def is_worth_binding(weight: Node, freezing: bool) -> bool:
    """Binding copies a weight, and without `freezing` each call reads the original too, to see that it is the same.

    That gains nothing for a table that is only looked up in, or for the products of decoding, which read it just once.
    """

    def is_thin(node: Node) -> bool:
        return node.target is aten.mm.default and (nodes.hint(nodes.value(node).shape[0]) or 0) <= FEW_ROWS

    is_hashed = not freezing and (nodes.hint(nodes.value(weight).numel()) or 0) >= LARGE_WEIGHT
    return not all(x.target is aten.embedding.default or (is_hashed and is_thin(x)) for x in _readers(weight))


class _Watch:
    """Tells whether a tensor still holds what it did. It does not keep the tensor alive.

    PyTorch counts no write through `.data`, through NumPy or from another process, so all of the tensor's memory is
    hashed. With `freezing`, the user promises that there are no such writes.
    """

    def __init__(self, tensor: torch.Tensor, freezing: bool) -> None:
        self.storage, self._facts = weakref.ref(tensor.untyped_storage()), _facts(tensor)
        self._memory = b"" if freezing else _memory(tensor)
        self._hash = xxhash.xxh3_128_digest(self._memory)

    def holds(self, tensor: torch.Tensor) -> bool:
        is_in_place = tensor.untyped_storage() is self.storage() and _facts(tensor) == self._facts
        return is_in_place and xxhash.xxh3_128_digest(self._memory) == self._hash  # Else its memory may be freed.


def _facts(tensor: torch.Tensor) -> Hashable:
    """Where a tensor's elements are, and how many writes PyTorch has counted."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), 0 if tensor.is_inference() else tensor._version


def _memory(tensor: torch.Tensor) -> Any:
    """The bytes from a tensor's first element to its last. It does not keep them alive."""
    if not to_array(tensor).size or tensor._is_zerotensor():
        return b""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (ctypes.c_char * ((last + 1) * tensor.itemsize)).from_address(tensor.data_ptr())


class Binding:
    """The tensors that are bound, by position, and the program that has been compiled with them."""

    def __init__(self, watches: dict[int, _Watch]) -> None:
        self.watches = watches
        self.program: Callable[[Sequence[Any]], Any] | None = None

    def unbind_changed(self, inputs: Sequence[Any]) -> None:
        """What has changed once may change again, so from then on it is an argument."""
        changed = {position for position, watch in self.watches.items() if not watch.holds(inputs[position])}
        if changed:
            self.program = None
            self.watches = {position: watch for position, watch in self.watches.items() if position not in changed}


class Bindings:
    """A binding for each instance, which is known by its tensors, and is dropped when one of them is freed."""

    def __init__(self, positions: Collection[int], freezing: bool) -> None:
        self._positions, self._freezing = sorted(positions), freezing
        self._instances: dict[Hashable, Binding] = {}
        self._unbound = Binding({})
        self._replacements: collections.Counter[int] = collections.Counter()

    def of(self, inputs: Sequence[Any]) -> Binding:
        if (binding := self._instances.get(self._key(inputs))) is None:
            binding = self._bind(inputs)
        binding.unbind_changed(inputs)
        return binding

    def _key(self, inputs: Sequence[Any]) -> Hashable:
        return tuple([inputs[position].data_ptr() for position in self._positions])

    def _bind(self, inputs: Sequence[Any]) -> Binding:
        steady = [position for position in self._positions if self._replacements[position] < MAX_REPLACEMENTS]
        if steady != self._positions:
            self._positions, self._instances = steady, {}
        if not steady or len(self._instances) >= MAX_INSTANCES:
            return self._unbound
        key, owner = self._key(inputs), weakref.ref(self)
        binding = self._instances[key] = Binding({i: _Watch(inputs[i], self._freezing) for i in steady})
        for position in steady:
            weakref.finalize(inputs[position].untyped_storage(), Bindings._freed, owner, key, position).atexit = False
        return binding

    @staticmethod
    def _freed(owner: weakref.ref[Bindings], key: Hashable, position: int) -> None:
        if (bindings := owner()) is not None:
            bindings._instances.pop(key, None)
            bindings._replacements[position] += 1
