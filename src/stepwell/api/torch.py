"""The back end of `torch.compile(model, backend="stepwell")`.

PyTorch hands over graphs that are functional, and perhaps symbolic in their sizes. Each is traced again for the shapes
that it is called with, and compiled with its parameters bound for as long as they do not change.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import torch
import torch._inductor.config
import xxhash
from numpy.typing import NDArray
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx.experimental.proxy_tensor import make_fx

from stepwell.api import entry
from stepwell.errors import ArgumentError
from stepwell.frontends import torch as frontend
from stepwell.runtime.arrays import UNREADABLE, as_array

_OPTIONS = ("threads", "cpu", "quantize_activations", "verify", "cache", "bind", "freezing")


def _array(tensor: torch.Tensor) -> NDArray[Any]:
    """An array of the tensor's values, on its memory if that holds them."""
    try:
        return as_array(tensor)
    except UNREADABLE as error:
        raise ArgumentError(f"stepwell cannot read a tensor of {tensor.dtype}: {error}") from None


def _tensor(array: NDArray[Any], like: torch.Tensor) -> torch.Tensor:
    """A tensor on the array's memory, unless PyTorch expects strides that are not row-major."""
    bits = array if array.dtype.kind == "c" else array.view(f"i{array.itemsize}")
    tensor = torch.from_numpy(bits).view(like.dtype)
    return tensor if like.is_contiguous() else torch.empty_like(like, device="cpu").copy_(tensor)


class _Watch:
    """Tells whether a tensor still holds what it did.

    PyTorch counts no write through `.data`, through NumPy or from another process, so all of the tensor's memory is
    hashed. With `freezing`, the user promises that there are no such writes.
    """

    def __init__(self, tensor: torch.Tensor, freezing: bool) -> None:
        self._tensor, self._facts = tensor, _facts(tensor)
        self._memory = b"" if freezing else _memory(tensor)
        self._hash = xxhash.xxh3_128_digest(self._memory)

    def holds(self, tensor: torch.Tensor) -> bool:
        is_in_place = tensor is self._tensor and _facts(tensor) == self._facts  # If not, its memory may be freed.
        return is_in_place and xxhash.xxh3_128_digest(self._memory) == self._hash


def _facts(tensor: torch.Tensor) -> Hashable:
    """Where a tensor's elements are, and how many writes PyTorch has counted."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), 0 if tensor.is_inference() else tensor._version


def _memory(tensor: torch.Tensor) -> Any:
    """The bytes from a tensor's first element to its last. It does not keep them alive."""
    if not _array(tensor).size or tensor._is_zerotensor():
        return b""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (ctypes.c_char * ((last + 1) * tensor.itemsize)).from_address(tensor.data_ptr())


class _Variant:
    """A graph, compiled for one set of shapes."""

    def __init__(
        self, graph: torch.fx.GraphModule, inputs: Sequence[Any], bound: Collection[int], options: Mapping[str, Any]
    ) -> None:
        arrays = {i: _array(value) for i, value in enumerate(inputs) if isinstance(value, torch.Tensor)}
        tensors = list(arrays)

        def call(*values: torch.Tensor) -> Any:
            given = dict(zip(tensors, values, strict=True))
            return list(graph(*(given.get(i, value) for i, value in enumerate(inputs))))

        with torch.no_grad():
            trace = make_fx(call, frontend.decompositions(), tracing_mode="fake", _allow_non_fake_inputs=True)
            static = trace(*(inputs[i].detach() for i in tensors)).graph
        (end,) = static.find_nodes(op="output")
        nodes = [item for item in end.args[0] if isinstance(item, torch.fx.Node)]
        self._outputs = [_layout(item.meta["val"]) if isinstance(item, torch.fx.Node) else item for item in end.args[0]]
        end.args = (tuple(nodes),)
        self._free = [i for i in tensors if i not in bound]
        self._module = None
        if nodes:
            bind = {tensors.index(i): arrays[i] for i in tensors if i in bound}
            self._module = entry.compile(frontend.from_graph(static, "<torch.compile>"), bind=bind, **options)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        results = self._module(*(_array(inputs[i]) for i in self._free)) if self._module else ()
        arrays = iter(results if isinstance(results, tuple) else [results])
        return [_tensor(next(arrays), x) if isinstance(x, torch.Tensor) else x for x in self._outputs]


def _layout(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor without elements that has this one's shape, strides and dtype."""
    return torch.empty_strided(tuple(tensor.shape), tuple(tensor.stride()), dtype=tensor.dtype, device="meta")


def _is_table(node: torch.fx.Node) -> bool:
    """Whether a parameter is only looked up in. Binding it would copy it and gain nothing."""
    return all(user.target is torch.ops.aten.embedding.default for user in node.users)


class _Graph:
    """One of PyTorch's graphs, with a variant for each set of shapes."""

    def __init__(
        self, graph: torch.fx.GraphModule, _: Any, *, binds: bool, freezing: bool, options: Mapping[str, Any]
    ) -> None:
        for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
            node.target = torch.ops.aten.reshape.default  # The tensors that it is called with may have other strides.
        graph.recompile()
        context = TracingContext.try_get()
        state = context.fw_metadata.static_input_indices if binds and context and context.fw_metadata else ()
        self._graph, self._freezing, self._options = graph, freezing, options
        self._boxed_call = True  # PyTorch then passes the inputs as one list.
        inputs = graph.graph.find_nodes(op="placeholder")
        self._watches: dict[int, _Watch | None] = dict.fromkeys(i for i in state if not _is_table(inputs[i]))
        self._variants: dict[Hashable, _Variant] = {}

    def _unbind_changed(self, inputs: Sequence[Any]) -> None:
        """What has changed once may change again, so from then on it is an argument."""
        for position, watch in list(self._watches.items()):
            if watch is None:
                self._watches[position] = _Watch(inputs[position], self._freezing)
            elif not watch.holds(inputs[position]):
                del self._watches[position]
                self._variants.clear()

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        self._unbind_changed(inputs)
        key = tuple(
            (value.shape, value.dtype) if isinstance(value, torch.Tensor) else value
            for position, value in enumerate(inputs)
            if position not in self._watches
        )
        if key not in self._variants:
            self._variants[key] = _Variant(self._graph, inputs, self._watches, self._options)
        return self._variants[key](inputs)


def backend(
    graph: torch.fx.GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, **settings: Any
) -> Callable[..., Any]:
    """`options` are those of `stepwell.compile`, but for these two.

    bind: whether to bind the parameters for inference.
    freezing: whether to trust that bound parameters get no write that PyTorch does not count.
    """
    for name in {*(options or ()), *settings} - set(_OPTIONS):
        raise ArgumentError(f"the stepwell back end has no option '{name}': it has {', '.join(_OPTIONS)}")
    options = dict(options or {})
    binds = options.pop("bind", True)
    freezing = options.pop("freezing", torch._inductor.config.freezing)
    frontend.replace_functions(graph)
    compiler = functools.partial(_Graph, freezing=freezing, options=options)
    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=functools.partial(compiler, binds=False),
        inference_compiler=functools.partial(compiler, binds=binds),
    )(graph, inputs)
    return compiled
