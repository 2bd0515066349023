"""Turns PyTorch's graphs into MLIR text, through torch-mlir. Every parameter and buffer stays an argument."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.export.graph_signature import InputKind, OutputKind

from stepwell.errors import CompileError
from stepwell.frontends import torch_decompositions, torch_types, torch_windows
from stepwell.frontends.sources import Text
from stepwell.frontends.torch_assertions import with_guards
from stepwell.frontends.torch_guards import take_guards

try:
    from torch_mlir import ir
    from torch_mlir.dialects import torch as torch_dialect
    from torch_mlir.extras.fx_decomp_util import get_decomposition_table
    from torch_mlir.extras.fx_importer import FxImporter
    from torch_mlir.passmanager import PassManager
except ImportError:
    raise CompileError("PyTorch programs need torch-mlir: pip install '.[torch]' in stepwell's clone") from None

_PIPELINE = (
    "builtin.module(func.func(torch-match-quantized-custom-ops), torchdynamo-export-to-torch-backend-pipeline,"
    " torch-backend-to-linalg-on-tensors-backend-pipeline)"
)
_CHECKS = ("_assert_tensor_metadata",)


def decompositions() -> dict[Any, Any]:
    """How to write some ops in terms of others: those that torch-mlir lacks, and those that it converts badly."""
    return {**get_decomposition_table(), **torch_decompositions.table(), **torch_windows.table()}


def replace_functions(module: torch.fx.GraphModule) -> None:
    """In a graph of Python functions, replace those that PyTorch decomposes before `decompositions` apply."""
    for each in module.modules():
        if isinstance(each, torch.fx.GraphModule):
            for node in each.graph.nodes:
                node.target = torch_windows.STAND_INS.get(node.target, node.target)
            each.recompile()


def from_graph(graph: torch.fx.Graph, name: str) -> Text:
    """The text of a functional ATen graph whose inputs and outputs are tensors."""
    for node in list(graph.nodes):
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise CompileError(f"{node.target} needs PyTorch's random numbers: call model.eval(), or pass them in")
        if getattr(node.target, "__name__", "").startswith(_CHECKS):
            graph.erase_node(node)
    torch_types.make_explicit(graph)
    context = ir.Context()
    torch_dialect.register_dialect(context)
    try:
        importer = FxImporter(context=context)
        importer.import_stateless_graph(graph, func_name="main")
        PassManager.parse(_PIPELINE, context).run(importer.module.operation)
    except (ir.MLIRError, AssertionError, KeyError, NotImplementedError, TypeError, ValueError) as error:
        reason = re.search(r"error: (.*)", str(error))
        raise CompileError(f"torch-mlir cannot convert {name}: {reason[1] if reason else error}") from None
    module = importer.module.operation
    if " tm_tensor." not in (text := module.get_asm()):
        return Text(name, text)
    from stepwell.frontends.torch_ops import standard_text

    return Text(name, standard_text(module.get_asm(print_generic_op_form=True), name))


def keep_inputs(graph: torch.fx.Graph, nodes: Sequence[torch.fx.Node]) -> None:
    """Make these placeholders the graph's inputs, in this order. The others must be unused."""
    for node in graph.find_nodes(op="placeholder"):
        if node not in nodes:
            graph.erase_node(node)
    for node in reversed(nodes):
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
    return program.run_decompositions(decompositions())


def from_exported(original: torch.export.ExportedProgram) -> tuple[Text, Mapping[int, Any]]:
    """The text, whose arguments are the user's tensors and then the program's own, and the latter by position."""
    program = _decomposed(original)
    for output in program.graph_signature.output_specs:
        if output.kind != OutputKind.USER_OUTPUT:
            raise CompileError(
                f"the program changes '{output.target}' in place: call model.eval(), or use torch.compile"
            )
    graph = copy.deepcopy(program.graph)
    guards = take_guards(original, program, graph)
    state = {**program.state_dict, **program.constants}  # A buffer that is not persistent is among the constants.
    given, held = [], {}
    for node, spec in zip(graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True):
        is_variable = isinstance(node.meta.get("val"), torch.Tensor | torch.SymInt)
        if spec.kind == InputKind.USER_INPUT and (node.users or is_variable):
            given.append(node)
        elif node.users:
            held[node] = state[spec.target].detach()
    keep_inputs(graph, [*given, *held])
    text = with_guards(from_graph(graph, "<torch.export>"), [node.name for node in given], guards)
    return text, dict(enumerate(held.values(), len(given)))
