"""Turns a program of `torch.export` into MLIR text. Its parameters and constant buffers stay arguments."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence
from typing import IO

import torch
from torch._guards import detect_fake_mode
from torch.export.graph_signature import InputKind, OutputKind

from stepwell.errors import CompileError, ParseError
from stepwell.frontends.sources import Text
from stepwell.frontends.torch import decompositions, nodes
from stepwell.frontends.torch.assertions import with_guards
from stepwell.frontends.torch.convert import from_graph
from stepwell.frontends.torch.effects import drop_tokens
from stepwell.frontends.torch.guards import take_guards
from stepwell.frontends.torch.state import with_state
from stepwell.runtime.arrays import as_array


def _keep_inputs(graph: torch.fx.Graph, kept: Sequence[torch.fx.Node]) -> None:
    """Make these placeholders the graph's inputs, in this order. The others must be unused."""
    for node in graph.find_nodes(op="placeholder"):
        if node not in kept:
            graph.erase_node(node)
    for node in reversed(kept):
        if node is not (first := next(iter(graph.nodes))):
            first.prepend(node)


def _decomposed(original: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """`run_decompositions`, without the two ways in which it fails on a loaded program that has a derived Dim."""
    program = copy.copy(original)
    program.example_inputs = None  # With them, PyTorch also traces its own check of the guards.
    mode = detect_fake_mode([node.meta.get("val") for node in program.graph.nodes])
    ranges = mode.shape_env.var_to_range if mode and mode.shape_env else {}
    for size in [size for size in ranges if not size.is_Symbol]:  # It expects symbols. `range_constraints` has these.
        del ranges[size]
    return program.run_decompositions(decompositions.for_export())


def _changed_buffers(program: torch.export.ExportedProgram, end: torch.fx.Node) -> list[str]:
    """The names of the buffers that the program changes. Their new values become its first results."""
    changed, results = {}, []
    for result, spec in zip(end.args[0], program.graph_signature.output_specs, strict=True):
        if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
            changed[spec.target] = result
        elif spec.kind == OutputKind.USER_OUTPUT:
            results.append(result)
        elif spec.kind != OutputKind.TOKEN:
            raise CompileError(
                f"the program changes its input '{spec.target}' in place: make that a buffer, or use torch.compile"
            )
    end.args = ((*changed.values(), *results),)
    return list(changed)


def from_exported(original: torch.export.ExportedProgram) -> Text:
    """The text's arguments are the user's tensors, and then the program's own, which are its `weights`."""
    program = _decomposed(original)
    module = nodes.copied(program.graph_module)
    graph = module.graph
    guards = take_guards(original, program, graph)
    drop_tokens(graph)
    changed = _changed_buffers(program, graph.output_node())
    state = {**program.state_dict, **program.constants}  # A buffer that is not persistent is among the constants.
    given, held, variables = [], {}, {}
    for node, spec in zip(graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True):
        is_variable = isinstance(node.meta.get("val"), torch.Tensor | torch.SymInt)
        if spec.kind == InputKind.USER_INPUT and (node.users or is_variable):
            given.append(node)
        elif spec.target in changed:
            variables[spec.target] = node
        elif node.users and spec.kind != InputKind.TOKEN:
            held[node] = state[spec.target].detach()
    _keep_inputs(graph, [*given, *held, *(variables[name] for name in changed)])
    text = with_guards(from_graph(module, "<torch.export>"), [node.name for node in given], guards)
    text = with_state(text, {name: as_array(state[name].detach()) for name in changed})
    return dataclasses.replace(text, weights=dict(enumerate(held.values(), len(given))))


def from_archive(archive: IO[bytes], name: str) -> Text:
    """The program in a .pt2 file."""
    try:
        program = torch.export.load(archive)
    except Exception as error:  # A damaged file fails in any of the readers of its parts.
        raise ParseError(f"PyTorch cannot load {name}: {error}") from None
    return from_exported(program)
