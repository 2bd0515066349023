"""Runs one of PyTorch's ATen graphs, compiling it when it is first called.

The graph is cut around the ops that are known not to convert. Each piece then takes the first way that works:

1. It is converted once, with `?` for its symbolic sizes.
2. It is traced again, and converted, for each set of sizes that it is called with.
3. Each of its ops is tried alone, and it is cut around those that fail.
4. It runs in eager PyTorch.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from stepwell.api import entry
from stepwell.api.torch.fallback import Fallback, reason_of
from stepwell.api.torch.tensors import to_argument, to_tensor
from stepwell.api.torch.weights import Bindings, is_worth_binding
from stepwell.errors import ArgumentError, CompileError, VerifyError
from stepwell.frontends.torch import decompositions, draws, dtypes, effects, nodes, partition, refusals, sizes
from stepwell.frontends.torch.pieces import Converted, convert_piece

_Run = Callable[[Sequence[Any]], Any]


@dataclasses.dataclass(frozen=True)
class Settings:
    fallback: Fallback
    freezing: bool
    options: Mapping[str, Any]
    """For `stepwell.compile`."""

    def convert(self, piece: GraphModule) -> Converted:
        return convert_piece(piece, on_disk=bool(self.options.get("cache", True)))


class _Program:
    """A converted piece, compiled with these inputs bound."""

    def __init__(self, converted: Converted, inputs: Sequence[Any], bound: Collection[int], settings: Settings) -> None:
        numbered = enumerate(converted.arguments)
        bind = {i: to_argument(inputs[each.position], each) for i, each in numbered if each.position in bound}
        self._main = entry.compile(converted.text, bind=bind, **settings.options)._as_if_saved()["main"]
        """The function alone, as its module would keep the bound tensors alive."""
        self._free = [each for each in converted.arguments if each.position not in bound]
        self._results = converted.results

    def __call__(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        found = self._main(*[to_argument(inputs[each.position], each) for each in self._free])
        return list(map(to_tensor, found if isinstance(found, tuple) else [found], self._results))


class _Piece:
    """A graph of ops that are all expected to compile. `state` has the positions of its parameters and buffers."""

    def __init__(self, module: GraphModule, state: Collection[int], settings: Settings, *, is_cut: bool) -> None:
        self._module, self._state, self._settings = module, state, settings
        self._is_cut = is_cut
        """Whether each of its ops is already known to compile alone."""
        inputs = module.graph.find_nodes(op="placeholder")
        self._bindings = Bindings(
            [i for i in state if is_worth_binding(inputs[i], settings.freezing)], settings.freezing
        )
        self._is_static = nodes.is_static(list(module.graph.nodes))
        self._converted: Converted | None = None
        self._by_shape: dict[Hashable, _Run] = {}
        self._instead: _Run | None = None if self._is_static or sizes.can_stay_symbolic(module.graph) else self._traced

    def __call__(self, inputs: Sequence[Any]) -> Any:
        if self._instead is not None:
            return self._instead(inputs)
        binding = self._bindings.of(inputs)
        if (program := binding.program) is None:
            try:
                self._converted = self._converted or self._settings.convert(self._module)
                program = binding.program = _Program(self._converted, inputs, binding.watches, self._settings)
            except Exception as error:  # Not even a fault in a compiler may stop a program that eager PyTorch runs.
                if isinstance(error, ArgumentError) and self._is_static:
                    raise
                return self._give_up(error, inputs)
        try:
            return program(inputs)
        except (ArgumentError, CompileError, VerifyError) as error:  # Its code may not take these sizes.
            if self._is_static:
                raise
            return self._traced(inputs) if isinstance(error, ArgumentError) else self._give_up(error, inputs)

    def _give_up(self, error: Exception, inputs: Sequence[Any]) -> Any:
        self._instead = self._cut(error) if self._is_static else self._traced
        self._bindings = Bindings((), False)
        return self._instead(inputs)

    def _traced(self, inputs: Sequence[Any]) -> Any:
        """Run the graph as it is for these sizes and numbers alone."""
        tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
        key = tuple(value.shape if isinstance(value, torch.Tensor) else repr(value) for value in inputs)
        if key not in self._by_shape:
            positions = [i for i, value in enumerate(inputs) if isinstance(value, torch.Tensor)]

            def call(*values: torch.Tensor) -> Any:
                given = dict(zip(positions, values, strict=True))
                return list(self._module(*(given.get(i, value) for i, value in enumerate(inputs))))

            for node in self._module.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
                node.target = torch.ops.aten.reshape.default  # These tensors may have other strides.
            self._module.recompile()
            with torch.no_grad():
                trace = make_fx(call, decompositions.for_compile(), tracing_mode="fake", _allow_non_fake_inputs=True)
                static = trace(*(tensor.detach() for tensor in tensors))
            self._by_shape[key] = plan(static, [positions.index(i) for i in self._state], self._settings)
        return self._by_shape[key](tensors)

    def _failure(self, node: Node) -> str | None:
        try:
            entry.compile(self._settings.convert(partition.alone(node)).text, **self._settings.options)
        except Exception as error:
            return reason_of(error)
        return None

    def _cut(self, error: Exception) -> _Run:
        ops = [node for node in self._module.graph.nodes if node.op == "call_function"]
        ops = [node for node in ops if node.target is not operator.getitem]
        failures: dict[str, str | None] = {}
        refused = {}
        for node in ops if len(ops) > 1 and not self._is_cut else ():
            if (kind := nodes.signature(node)) not in failures:
                failures[kind] = self._failure(node)
            if reason := failures[kind]:
                refused[node] = reason
        refused = refused or dict.fromkeys(ops, reason_of(error))
        return _split(self._module, set(), refused, self._state, self._settings, is_cut=True)


def _split(
    module: GraphModule,
    on_host: set[Node],
    refused: Mapping[Node, str],
    state: Collection[int],
    settings: Settings,
    *,
    is_cut: bool,
) -> _Run:
    settings.fallback.allow({refusals.name(node): reason for node, reason in refused.items()})
    held = {node for i, node in enumerate(module.graph.find_nodes(op="placeholder")) if i in state}

    def compile_piece(piece: GraphModule, inputs: list[Node]) -> _Run:
        positions = [i for i, node in enumerate(inputs) if node in held and nodes.is_tensor(node)]
        return _Piece(piece, positions, settings, is_cut=is_cut)

    forward = partition.split(module, on_host | refused.keys(), held, compile_piece).forward
    return lambda inputs: forward(*inputs)


def plan(module: GraphModule, state: Collection[int], settings: Settings, *, is_saving: bool = False) -> _Run:
    """A function of the graph's list of inputs. A graph that `is_saving` is a forward pass with a backward one."""
    module = nodes.copied(module)
    graph = module.graph
    decompositions.replace_aliases(graph)
    effects.drop_tokens(graph)
    sizes.settle(graph)
    sizes.measure_inputs(graph)
    on_host = draws.free_draws(graph)
    dtypes.make_empties_afresh(graph)
    on_host |= partition.shared_views(graph, is_saving=is_saving)
    on_host |= {node for node in graph.nodes if partition.is_on_numbers(node)}
    refused = {node: reason for node in graph.nodes if node not in on_host and (reason := refusals.reason(node))}
    return _split(module, on_host, refused, state, settings, is_cut=False)


class Graph:
    """What PyTorch calls. Nothing is compiled before the first call, so an error reaches the caller as it is."""

    def __init__(self, module: GraphModule, state: Collection[int], settings: Settings, is_saving: bool) -> None:
        self._plan: Callable[[], _Run] = lambda: plan(module, state, settings, is_saving=is_saving)
        self._run: _Run | None = None
        self._fallback = settings.fallback
        self._boxed_call = True  # PyTorch then passes the inputs as one list.

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        if self._run is None:
            self._run = self._plan()
        results = list(self._run(inputs))
        if self._fallback.pending:
            self._fallback.warn()
        return results
