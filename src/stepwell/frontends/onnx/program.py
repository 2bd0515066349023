"""A model as a function: its signature, and its body for given shapes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from numpy.typing import NDArray

from stepwell import ir, sizes
from stepwell.builders.arrays import Array
from stepwell.dialects import func
from stepwell.errors import CompileError, Location, Origin, Source
from stepwell.frontends import limits
from stepwell.frontends.onnx import ops, schemas, tensors
from stepwell.frontends.onnx.graph import Importer, Problem, Scope
from stepwell.frontends.onnx.model import Model
from stepwell.frontends.onnx.values import Known, Unbuilt, new_module
from stepwell.ir import Block, Builder, Operation, TensorType
from stepwell.passes.stablehlo.symbolic import Shapes, make_symbolic

Bound = Mapping[int, NDArray[Any]]
"""Values for some of the model's inputs, by position."""
_NO_NAMES = ("?", "-1", "None")
"""What some exporters call every dimension that they do not know."""


class UnsupportedError(CompileError):
    """Lists all that cannot be compiled in a model."""

    def __init__(self, name: str, problems: Sequence[Problem]) -> None:
        lines = dict.fromkeys(f"\n  {problem.subject}: {problem.reason}" for problem in problems)
        self.inputs = frozenset(each for problem in problems for each in problem.inputs)
        """The inputs whose values decide sizes."""
        self.binding_helps = all(problem.inputs for problem in problems)
        advice = "\nAn input that decides a size can be fixed with `bind`." if self.inputs else ""
        super().__init__(f"{name} cannot be compiled:{''.join(lines)}{advice}")


def dimensions(value: onnx.ValueInfoProto) -> list[int | str | None]:
    """For each axis its size, or else its name, or else None."""
    return [
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else axis.dim_param or None
        for axis in value.type.tensor_type.shape.dim
    ]


def declare(model: Model) -> Operation:
    """A module whose `main` has the model's inputs as arguments, and as yet does nothing."""
    if _signature_problems(model):
        check(model, {})
    locations = _locations(model)
    b = Builder(Block(), None, locations[0])
    for each, location in zip(model.proto.graph.input, locations[1:], strict=False):
        shape = [size if isinstance(size, int) else ir.DYNAMIC for size in dimensions(each)]
        argument = b.block.add_argument(TensorType(shape, tensors.element_type(each.type.tensor_type.elem_type)))
        argument.location = location
    b.op("func.return", [], ())
    module = new_module(b, [])
    limits.check_types(module)
    return module


def check(model: Model, bound: Bound) -> None:
    """Raise the error for what cannot be compiled at any shapes."""
    scope = _constants(model, bound)
    for each in model.proto.graph.input:
        scope.setdefault(each.name, Unbuilt(frozenset([each.name])))
    importer = Importer(Builder(Block(), None, _locations(model)[0]), model.proto.functions, {})
    importer.graph(model.proto.graph, scope, schemas.opsets_of(model.proto.opset_import))
    if problems := _signature_problems(model) + importer.problems:
        raise UnsupportedError(model.name, problems)


def define(model: Model, function: Operation, bound: Bound, shapes: Sequence[Sequence[int]]) -> None:
    """Give a function that `declare` made its body. `shapes` has one for each argument that is not bound."""
    graph, block = model.proto.graph, function.body
    block.terminator.erase()
    free = {x: graph.input[i].name for i, x in enumerate(block.arguments) if i not in bound}
    block.arguments = list(free)
    b, scope = Builder(block, None, function.location), _constants(model, bound)
    for (argument, name), shape in zip(free.items(), shapes, strict=True):
        argument.type = argument.type.with_shape(shape)
        scope[name] = Array(b, argument)
    importer = Importer(b, model.proto.functions, free)
    opsets = schemas.opsets_of(model.proto.opset_import)
    outputs = importer.graph(graph, scope, opsets, _locations(model)[1 + len(graph.input) :])
    results = [importer.array(x).value for x in outputs if not isinstance(x, Unbuilt)]
    for output, result in zip(graph.output, results, strict=True) if not importer.problems else ():
        declared = output.type.tensor_type.elem_type
        if declared and (element := tensors.element_type(declared)) is not result.type.element:
            importer.problems.append(Problem(f"the output {output.name!r}", f"expected {element}, found {result.type}"))
    if importer.problems:
        given = ", ".join(f"{name}: {argument.type}" for argument, name in free.items())
        is_dynamic = any(not isinstance(size, int) for each in graph.input for size in dimensions(each))
        raise UnsupportedError(f"{model.name}, for {given}," if is_dynamic else model.name, importer.problems)
    b.op("func.return", results, ())
    func.set_signature(function, [result.type for result in results])
    ir.erase_dead(function)
    limits.check_types(function)
    ir.verify(function)


def define_symbolic(model: Model, function: Operation, bound: Bound, shapes: Shapes) -> None:
    """As `define`, but a size of DYNAMIC is a symbol. Dimensions that have one name share theirs."""
    free = [each for position, each in enumerate(model.proto.graph.input) if position not in bound]
    symbols: dict[object, int] = {}

    def named(size: int, name: int | str | None) -> int:
        if size != ir.DYNAMIC or name is None or name in _NO_NAMES:
            return size
        return symbols.setdefault(name, sizes.of(sizes.Symbol(-1 - len(symbols))))

    first = tuple(tuple(map(named, shape, dimensions(each))) for shape, each in zip(shapes, free, strict=True))
    make_symbolic(function, first, lambda trial, narrowed: define(model, trial, bound, narrowed))


def _constants(model: Model, bound: Bound) -> Scope:
    scope = Scope({name: Known.of(array) for name, array in model.weights.items()})
    for position, array in bound.items():
        declared = model.proto.graph.input[position]
        dtype = tensors.element_type(declared.type.tensor_type.elem_type).dtype
        scope[declared.name] = Known.of(array.astype(array.dtype.newbyteorder("="), copy=False).view(dtype))
    return scope


def _signature_problems(model: Model) -> list[Problem]:
    problems, graph = [], model.proto.graph
    for role, values in (("input", graph.input), ("output", graph.output)):
        for value in values:
            subject, kind = f"the {role} {value.name!r}", value.type.WhichOneof("value")
            if role == "output" and kind in (None, "tensor_type") and not value.type.tensor_type.elem_type:
                continue
            if kind != "tensor_type":
                reason = ops.SEQUENCES if kind == "sequence_type" else f"expected a tensor, found {kind or 'no type'}"
                problems.append(Problem(subject, reason))
                continue
            if role == "input" and not value.type.tensor_type.HasField("shape"):
                problems.append(Problem(subject, "its rank is not given"))
            try:
                tensors.element_type(value.type.tensor_type.elem_type)
            except ValueError as error:
                problems.append(Problem(subject, str(error)))
    if len({each.name for each in graph.input}) < len(graph.input):
        problems.append(Problem("the inputs", "two of them have the same name"))
    return problems


def _locations(model: Model) -> list[Location]:
    """Places in a listing of the model, which has a line for the graph, then for each input, then for each node."""
    graph = model.proto.graph
    names = [None, *(each.name for each in graph.input), *(node.name or node.op_type for node in graph.node)]
    lines = ["graph", *(f"input {each.name!r}" for each in graph.input)]
    lines += [f"{list(node.output)} = {node.op_type!r} {list(node.input)}" for node in graph.node]
    source = Source(model.name, "\n".join(lines))
    offsets = itertools.accumulate((len(line) + 1 for line in lines), initial=0)
    return [Location(source, offset, Origin(name and str(name))) for offset, name in zip(offsets, names, strict=False)]
