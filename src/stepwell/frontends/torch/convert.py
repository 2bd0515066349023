"""Turns a functional ATen graph into MLIR text, through torch-mlir. Every parameter and buffer stays an argument.

An op that `natives` builds passes through torch-mlir as a call of a function without a body, and is built afterwards.
The subgraphs of `cond` and `while_loop` are converted as functions of their own.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from stepwell.errors import CompileError
from stepwell.frontends.sources import Text
from stepwell.frontends.torch import dtypes, natives, nodes, tm_tensor
from stepwell.ir import Builder, parse, symbols, to_text

try:
    from torch_mlir import ir
    from torch_mlir.dialects import func
    from torch_mlir.dialects import torch as torch_dialect
    from torch_mlir.extras import fx_decomp_util, fx_importer
    from torch_mlir.passmanager import PassManager
except ImportError:
    raise CompileError("PyTorch programs need torch-mlir: pip install '.[torch]' in stepwell's clone") from None

_PIPELINE = (
    "builtin.module(func.func(torch-match-quantized-custom-ops), torchdynamo-export-to-torch-backend-pipeline,"
    " torch-backend-to-linalg-on-tensors-backend-pipeline)"
)
_CHECKS = ("_assert_tensor_metadata",)


class _Importer(fx_importer.FxImporter):  # type: ignore[misc]
    def __init__(self, context: Any) -> None:
        super().__init__(context=context, graph_node_importer_cls=_NodeImporter)
        self.calls: dict[str, Node] = {}
        """The node that each function without a body stands for."""


class _NodeImporter(fx_importer.GraphNodeImporter):  # type: ignore[misc]
    def _import_torch_op_overload(self, loc: Any, node: Node, concrete_target: Any = None) -> None:
        if concrete_target is None and natives.builds(node):
            self._import_call(loc, node)
        else:
            super()._import_torch_op_overload(loc, node, concrete_target)

    def _import_hop(self, loc: Any, node: Node, hop: Any) -> None:
        if not natives.builds(node):
            raise NotImplementedError(f"it has no {hop.name()}")
        self._import_call(loc, node)

    def _import_call(self, loc: Any, node: Node) -> None:
        operands = [self._import_argument(loc, each) for each in natives.operands(node)]
        results = [self._cc.value_info_to_type(each) for each in nodes.tensors(node)]
        name = f"native.{len(self.fx_importer.calls)}"
        self.fx_importer.calls[name] = node
        with loc:
            signature = ir.FunctionType.get([operand.type for operand in operands], results)
            func.FuncOp(name, signature, visibility="private", ip=ir.InsertionPoint(self.fx_importer.module.body))
            call = func.CallOp(results, name, operands)
        if not nodes.is_tensor(node):
            self._multi_result_nodes.add(node)
        for position, result in enumerate(call.results):
            self.bind_node_value(node, result, position)


def _context() -> Any:
    context = ir.Context()
    context.enable_multithreading(False)  # It would start a pool of threads, for one function.
    torch_dialect.register_dialect(context)
    return context


_registry = functools.cache(_context)


@functools.cache
def _unverified() -> str:
    """The pipeline without its last pass, which refuses a call that has complex tensors."""
    passes = str(PassManager.parse(_PIPELINE, _registry()))
    return passes.replace(",torch-verify-linalg-on-tensors-backend-contract", "")


def own_decompositions() -> dict[Any, Any]:
    """Those that torch-mlir expects to have been applied."""
    return dict(fx_decomp_util.get_decomposition_table())


def has_op(op: Any) -> bool:
    """Whether torch-mlir can at least read an ATen op."""
    if op in fx_importer.NODE_CANONICALIZE or op.__name__.startswith(_CHECKS):
        return True
    return bool(_registry().is_registered_operation(f"torch.{op}".removesuffix(".default")))


def is_known(node: Node) -> bool:
    """Whether the node's op may convert. One that is not known never does."""
    return natives.builds(node) or (isinstance(node.target, torch._ops.OpOverload) and has_op(node.target))


def _with_subgraphs(module: GraphModule) -> Iterator[GraphModule]:
    yield module
    for each in nodes.subgraphs(module.graph).values():
        yield from _with_subgraphs(each)


def _prepare(graph: torch.fx.Graph) -> None:
    for node in list(graph.nodes):
        if nodes.is_random(node):
            raise CompileError(f"{node.target} needs PyTorch's random numbers: call model.eval(), or pass them in")
        if getattr(node.target, "__name__", "").startswith(_CHECKS):
            graph.erase_node(node)
    dtypes.make_explicit(graph)


def from_graph(module: GraphModule, name: str) -> Text:
    """The text of a graph whose results are tensors. The graph is used up."""
    functions = {each: f"subgraph.{i}" if i else "main" for i, each in enumerate(_with_subgraphs(module))}
    for each in functions:
        _prepare(each.graph)
    context = _context()
    importer = _Importer(context)
    try:
        for each, function in functions.items():
            importer.import_stateless_graph(each.graph, func_name=function)
        PassManager.parse(_unverified() if importer.calls else _PIPELINE, context).run(importer.module.operation)
    except (ir.MLIRError, AssertionError, KeyError, NotImplementedError, TypeError, ValueError) as error:
        reason = re.search(r"error: (.*)", str(error))
        raise CompileError(f"torch-mlir cannot convert {name}: {reason[1] if reason else error}") from None
    text = importer.module.operation.get_asm()
    if importer.calls and (left := re.search(r"= \"?(torch\.aten[\w.]*|torch\.operator \S+)|!torch\.\w+", text)):
        raise CompileError(f"torch-mlir cannot convert {name}: it leaves {left[1] or left[0]}")
    if " tm_tensor." in text:
        text = importer.module.operation.get_asm(print_generic_op_form=True)
    elif not importer.calls:
        return Text(name, text)
    program = parse(text, name)
    tm_tensor.replace_ops(program)
    table = symbols(program)
    bodies = {each: table[function] for each, function in functions.items() if function != "main"}
    for call in program.walk("func.call"):
        if (node := importer.calls.get(call["callee"])) is not None:
            call.replace(natives.build(node, call, Builder.before(call), bodies))
    for body in bodies.values():
        body.attributes["sym_visibility"] = "private"
    for declared in importer.calls.keys() & table.keys():
        table[declared].erase()
    return Text(name, to_text(program))
