"""The back end of `torch.compile(model, backend="stepwell")`.

PyTorch hands over graphs that are functional, and perhaps symbolic in their sizes. Each is traced again for the shapes
that it is called with, and compiled with its parameters bound for as long as they do not change.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx.experimental.proxy_tensor import make_fx

from stepwell.api import entry
from stepwell.errors import ArgumentError
from stepwell.frontends import torch as frontend
from stepwell.runtime.arrays import as_array

_OPTIONS = ("threads", "cpu", "quantize_activations", "verify", "cache", "bind")
_COMPARED_BYTES = 8192
_SAMPLES = 61


def _array(tensor: torch.Tensor) -> NDArray[Any]:
    """An array on the tensor's memory."""
    if not tensor.is_cpu or tensor.layout != torch.strided:
        raise ArgumentError(f"stepwell takes dense tensors on the CPU, found {tensor.layout} on {tensor.device}")
    return as_array(tensor.detach().resolve_conj().resolve_neg())


def _tensor(array: NDArray[Any], like: torch.Tensor) -> torch.Tensor:
    """A tensor on the array's memory, unless PyTorch expects strides that are not row-major."""
    bits = array if array.dtype.kind == "c" else array.view(f"i{array.itemsize}")
    tensor = torch.from_numpy(bits).view(like.dtype)
    return tensor if like.is_contiguous() else torch.empty_like(like, device="cpu").copy_(tensor)


class _Watch:
    """Tells whether a tensor still holds what it did.

    PyTorch counts every write but those through `.data` or NumPy. For these, a small tensor is compared in full and a
    large one by a sample.
    """

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, flat = tensor, _array(tensor).ravel("K")
        self._sample = flat if flat.nbytes <= _COMPARED_BYTES else flat[:: flat.size // _SAMPLES + 1]
        self._state = self._current()

    def _current(self) -> Hashable:
        tensor = self._tensor
        return tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version, self._sample.tobytes()

    def holds(self, tensor: torch.Tensor) -> bool:
        return tensor is self._tensor and self._current() == self._state


class _Variant:
    """A graph, compiled for one set of shapes."""

    def __init__(
        self, graph: torch.fx.GraphModule, inputs: Sequence[Any], bound: Collection[int], options: Mapping[str, Any]
    ) -> None:
        tensors = [i for i, value in enumerate(inputs) if isinstance(value, torch.Tensor)]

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
            bind = {tensors.index(i): _array(inputs[i]) for i in tensors if i in bound}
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

    def __init__(self, graph: torch.fx.GraphModule, _: Any, *, binds: bool, options: Mapping[str, Any]) -> None:
        for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
            node.target = torch.ops.aten.reshape.default  # The tensors that it is called with may have other strides.
        graph.recompile()
        context = TracingContext.try_get()
        state = context.fw_metadata.static_input_indices if binds and context and context.fw_metadata else ()
        self._graph, self._options = graph, options
        self._boxed_call = True  # PyTorch then passes the inputs as one list.
        inputs = graph.graph.find_nodes(op="placeholder")
        self._watches: dict[int, _Watch | None] = dict.fromkeys(i for i in state if not _is_table(inputs[i]))
        self._variants: dict[Hashable, _Variant] = {}

    def _unbind_changed(self, inputs: Sequence[Any]) -> None:
        """What has changed once may change again, so from then on it is an argument."""
        for position, watch in list(self._watches.items()):
            if watch is None:
                self._watches[position] = _Watch(inputs[position])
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
    """`options` are those of `stepwell.compile`, but `bind` is whether to bind the parameters for inference."""
    for name in {*(options or ()), *settings} - set(_OPTIONS):
        raise ArgumentError(f"the stepwell back end has no option '{name}': it has {', '.join(_OPTIONS)}")
    options = dict(options or {})
    binds = options.pop("bind", True)
    frontend.replace_functions(graph)
    compiler = functools.partial(_Graph, options=options)
    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=functools.partial(compiler, binds=False),
        inference_compiler=functools.partial(compiler, binds=binds),
    )(graph, inputs)
    return compiled
