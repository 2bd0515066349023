"""Gathers the guards of an exported program: the conditions on its inputs under which its graph is right.

Each is a Python expression over the names of the graph's inputs. For `dynamic_shapes=[{0: n}, {0: 2 * n + 1}]`, with
`n = Dim("n", max=16)`, they are

    y.shape[0] == 2 * x.shape[0] + 1        x.shape[0] <= 16        2 * x.shape[0] + 1 <= 33
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

_ASSUMED_MINIMUM = 2
"""PyTorch traces a dynamic size as if it were at least this, and may record that, but runs the graph on 0 and 1 too."""


class _Printer(PythonPrinter):  # type: ignore[misc]
    """Writes a SymPy expression in terms of the inputs. `sources` has the text for each symbol."""

    def __init__(self) -> None:
        super().__init__()
        self.sources: dict[Any, str] = {}

    def _print_Symbol(self, symbol: Any) -> str:
        return self.sources.get(symbol, symbol.name)

    def knows(self, expression: Any) -> bool:
        return bool(expression.free_symbols) and bool(expression.free_symbols <= self.sources.keys())


def take_guards(original: ExportedProgram, decomposed: ExportedProgram, graph: Graph) -> list[str]:
    """All the guards. Those that were assertions in `graph`, a copy of the decomposed program's, are removed there."""
    pairs = zip(graph.find_nodes(op="placeholder"), decomposed.graph_signature.input_specs, strict=True)
    inputs = [node for node, spec in pairs if spec.kind == InputKind.USER_INPUT]
    sizes = dict(_symbolic_sizes(inputs))
    if not sizes:
        return []
    environment = next(iter(sizes.values())).node.shape_env
    printer = _Printer()
    guards = _relations({source: size.node.expr for source, size in sizes.items()}, printer)
    guards += _ranges(original.range_constraints, environment, printer)
    observed = [environment.replace(guard.expr) for guard in environment.guards]
    guards += [printer.doprint(each) for each in observed if printer.knows(each) and not _is_assumed(each, environment)]
    # A program that was read from a file has what its tracing observed only as text.
    guards += _renamed(
        [text for text in original._guards_code if text not in decomposed._guards_code], original, inputs
    )
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default):
        condition = getattr(node.args[0], "meta", {}).get("val")
        if isinstance(condition, torch.SymBool) and printer.knows(condition.node.expr):
            guards.append(printer.doprint(condition.node.expr))
            graph.erase_node(node)
    return list(dict.fromkeys(ast.unparse(ast.parse(guard)) for guard in guards))


def size_guards(inputs: Sequence[Node]) -> list[str]:
    """What a graph of `torch.compile` assumes of its inputs' sizes: how they are related, and their ranges."""
    sizes = {source: size for source, size in _symbolic_sizes(inputs) if size.node.expr.is_polynomial()}
    printer = _Printer()
    expressions = {source: size.node.expr for source, size in sizes.items()}
    printer.sources.update({size: source for source, size in reversed(expressions.items()) if size.is_Symbol})
    guards = _relations({source: size for source, size in expressions.items() if printer.knows(size)}, printer)
    for symbol, source in printer.sources.items():
        bounds = sizes[source].node.shape_env.var_to_range[symbol]
        guards += [f"{source} >= {bounds.lower}"] if bounds.lower.is_Integer else []
        guards += [f"{source} <= {bounds.upper}"] if bounds.upper.is_Integer else []
    return guards


def _symbolic_sizes(inputs: Sequence[Node]) -> Iterator[tuple[str, torch.SymInt]]:
    for node in inputs:
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt):
            yield node.name, value
        elif isinstance(value, torch.Tensor):
            sizes = enumerate(value.shape)
            yield from ((f"{node.name}.shape[{i}]", size) for i, size in sizes if isinstance(size, torch.SymInt))


def _relations(sizes: Mapping[str, Any], printer: _Printer) -> list[str]:
    """Give each symbol a source, and require every other size to be what its expression says."""
    for source, size in sizes.items():
        if size.is_Symbol:
            printer.sources.setdefault(size, source)
    for source, size in sizes.items():
        # The root of a derived Dim need not be any input's size. Only `scale * root + offset` can be derived.
        offset, term = size.as_coeff_Add()
        scale, root = term.as_coeff_Mul()
        if root.is_Symbol:
            difference = f"({source} - {offset})" if offset else source
            printer.sources.setdefault(root, difference if scale == 1 else f"({difference} // {scale})")
    texts = {source: printer.doprint(size) for source, size in sizes.items()}
    return [f"{source} == {text}" for source, text in texts.items() if text != source]


def _ranges(ranges: Mapping[Any, Any], environment: ShapeEnv, printer: _Printer) -> Iterator[str]:
    """A size that depends on the inputs' values is left out, as the graph asserts its range."""
    for size, bounds in ranges.items():
        if printer.knows(size):
            text = printer.doprint(size)
            is_evident = bounds.lower == 0 and re.fullmatch(r"\w+\.shape\[\d+\]", text)
            is_assumed = bounds.lower == _ASSUMED_MINIMUM and not _is_named(size, environment)
            if bounds.lower.is_Integer and not is_evident and not is_assumed:
                yield f"{text} >= {bounds.lower}"
            if bounds.upper.is_Integer:
                yield f"{text} <= {bounds.upper}"


def _is_named(size: Any, environment: ShapeEnv) -> bool:
    """Whether the size has a Dim of the user's, and so the range that they wrote. A file does not record this."""
    return any(each.name in environment.source_name_to_debug_name for each in environment.var_to_sources.get(size, ()))


def _is_assumed(guard: Any, environment: ShapeEnv) -> bool:
    """Whether a guard only excludes the sizes 0 and 1. Decomposing a program from a file adds such guards."""
    loaded = guard.free_symbols - environment.var_to_sources.keys()
    at_least = {symbol: sympy.Dummy(integer=True, nonnegative=True) + _ASSUMED_MINIMUM for symbol in loaded}
    return guard.subs(at_least) is sympy.true


def _renamed(guards: Sequence[str], program: ExportedProgram, inputs: Sequence[Node]) -> list[str]:
    """`L['batch']['mask'].size()[0]` becomes `batch_mask.shape[0]`. Guards on strides go: stepwell reads any layout."""
    guards = [
        text.replace(".size()[", ".shape[") for text in guards if not re.search(r"\.(stride|storage_offset)\(", text)
    ]
    if not guards:
        return []
    signature = program.module_call_graph[0].signature
    assert signature is not None
    positional, keywords = signature.in_spec.unflatten(inputs)
    arguments = dict(zip(signature.forward_arg_names or (), positional, strict=False)) | keywords
    exact = [(re.escape(f"L['flat_args'][{i}]"), node) for i, node in enumerate(inputs)]  # As a strict export has it.
    gathered = []
    for (argument, *path), node in pytree.tree_leaves_with_path(arguments):
        name, within = argument.key, pytree.keystr(tuple(path))
        exact.append((re.escape(f"L[{name!r}]{within}"), node))
        if name in keywords:  # It may be one of **kwargs.
            gathered.append((r"L\['\w+'\]" + re.escape(f"[{name!r}]{within}"), node))
        elif numbered := re.fullmatch(r"(.+)_(\d+)", name):  # It may be one of *args.
            gathered.append((re.escape(f"L[{numbered[1]!r}][{numbered[2]}]{within}"), node))
    for pattern, node in (*exact, *gathered):
        guards = [re.sub(rf"\b{pattern}(?![\w\[])", node.name, text) for text in guards]
    return guards
