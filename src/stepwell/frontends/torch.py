"""Turns PyTorch's graphs into MLIR text, through torch-mlir. Every parameter and buffer stays an argument."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from stepwell.errors import CompileError
from stepwell.frontends.sources import Text

try:
    from torch_mlir import ir
    from torch_mlir.dialects import torch as torch_dialect
    from torch_mlir.extras.fx_decomp_util import get_decomposition_table
    from torch_mlir.extras.fx_importer import FxImporter
    from torch_mlir.passmanager import PassManager
except ImportError:
    raise CompileError("PyTorch programs need torch-mlir: pip install 'stepwell[torch]'") from None

_TO_TORCH = "func.func(torch-match-quantized-custom-ops), torchdynamo-export-to-torch-backend-pipeline"
_CHECKS = ("_assert_tensor_metadata",)


def _widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _layer_norm(
    x: torch.Tensor, shape: Sequence[int], weight: torch.Tensor | None, bias: torch.Tensor | None, epsilon: float
) -> tuple[torch.Tensor, ...]:
    """torch-mlir's own takes the variance in f64, and the mean twice."""
    axes, wide = list(range(x.dim() - len(shape), x.dim())), _widened(x)
    mean = wide.mean(axes, keepdim=True)
    centred = wide - mean
    scale = torch.rsqrt((centred * centred).mean(axes, keepdim=True) + epsilon)
    y = centred * scale if weight is None else centred * scale * weight
    return tuple(each.to(x.dtype) for each in (y if bias is None else y + bias, mean, scale))


def _safe_softmax(x: torch.Tensor, axis: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Attention's softmax, which gives zeros for a row that is wholly masked, without a second look at the row."""
    wide = _widened(x if dtype is None else x.to(dtype))
    largest = wide.amax(axis, keepdim=True)
    is_masked = largest == -math.inf
    powers = torch.exp(wide - largest.masked_fill(is_masked, 0))
    return (powers / powers.sum(axis, keepdim=True).masked_fill(is_masked, 1)).to(dtype or x.dtype)


def decompositions() -> dict[Any, Any]:
    """How to write some ops in terms of others: those that torch-mlir lacks, and those that it converts badly."""
    aten = torch.ops.aten
    return {
        **get_decomposition_table(),
        aten.native_layer_norm.default: _layer_norm,
        aten._safe_softmax.default: _safe_softmax,
    }


def from_graph(graph: torch.fx.Graph, name: str) -> Text:
    """The text of a functional ATen graph whose inputs and outputs are tensors."""
    for node in list(graph.nodes):
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise CompileError(f"{node.target} needs PyTorch's random numbers: call model.eval(), or pass them in")
        if getattr(node.target, "__name__", "").startswith(_CHECKS):
            graph.erase_node(node)
    text = _convert(graph, "linalg-on-tensors", name)
    # For scans, sorts and scatters the way to Linalg ends in ops of torch-mlir's own, and StableHLO has standard ones.
    return Text(name, _convert(graph, "stablehlo", name) if " tm_tensor." in text else text)


def _convert(graph: torch.fx.Graph, dialect: str, name: str) -> str:
    context = ir.Context()
    torch_dialect.register_dialect(context)
    pipeline = f"builtin.module({_TO_TORCH}, torch-backend-to-{dialect}-backend-pipeline)"
    try:
        importer = FxImporter(context=context)
        importer.import_stateless_graph(graph, func_name="main")
        PassManager.parse(pipeline, context).run(importer.module.operation)
    except (ir.MLIRError, AssertionError, KeyError, NotImplementedError, TypeError, ValueError) as error:
        reason = re.search(r"error: (.*)", str(error))
        raise CompileError(f"torch-mlir cannot convert {name}: {reason[1] if reason else error}") from None
    return str(importer.module.operation.get_asm())


def keep_inputs(graph: torch.fx.Graph, nodes: Sequence[torch.fx.Node]) -> None:
    """Make these placeholders the graph's inputs, in this order. The others must be unused."""
    for node in graph.find_nodes(op="placeholder"):
        if node not in nodes:
            graph.erase_node(node)
    for node in reversed(nodes):
        if node is not (first := next(iter(graph.nodes))):
            first.prepend(node)


def from_exported(program: torch.export.ExportedProgram) -> tuple[Text, Mapping[int, Any]]:
    """The text, whose arguments are the user's tensors and then the program's own, and the latter by position."""
    program = program.run_decompositions(decompositions())
    for output in program.graph_signature.output_specs:
        if output.kind != OutputKind.USER_OUTPUT:
            raise CompileError(
                f"the program changes '{output.target}' in place: call model.eval(), or use torch.compile"
            )
    graph = copy.deepcopy(program.graph)
    state = {**program.state_dict, **program.constants}  # A buffer that is not persistent is among the constants.
    given, held = [], {}
    for node, spec in zip(graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT and (node.users or isinstance(node.meta.get("val"), torch.Tensor)):
            given.append(node)
        elif node.users:
            held[node] = state[spec.target].detach()
    keep_inputs(graph, [*given, *held])
    return from_graph(graph, "<torch.export>"), dict(enumerate(held.values(), len(given)))
