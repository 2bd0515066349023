"""Walks a graph, and builds each node by folding it, by its rule, or from the function that defines it.

A node that is refused does not stop the walk. Its outputs are `Unbuilt`, and the nodes that read those are checked as
far as they can be without shapes, so that one error can list them all.
"""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import AttributeProto, NodeProto

from stepwell.builders.arrays import Array
from stepwell.errors import Location, StepwellError
from stepwell.frontends.onnx import folding, ops, schemas, tensors
from stepwell.frontends.onnx.rules import RULES, Node, Numbers, Refused, Rule, require
from stepwell.frontends.onnx.schemas import Opsets
from stepwell.frontends.onnx.values import Known, Tensor, Unbuilt, ancestry, evaluate
from stepwell.ir import Builder, Value

Scope = ChainMap[str, Tensor | Unbuilt]
Given = Sequence[Tensor | Unbuilt | None]

_MALFORMED = (ValueError, IndexError, TypeError, ZeroDivisionError, OverflowError)
"""What array code raises when a damaged model gives it the wrong ranks, sizes or attributes."""


@dataclass(frozen=True)
class Problem:
    subject: str
    reason: str
    inputs: frozenset[str] = frozenset()
    """The model's inputs that would mend it if they were bound."""


class _NotKnown(Refused):
    def __init__(self, what: str, inputs: frozenset[str]) -> None:
        names = ", ".join(map(repr, sorted(inputs)))
        super().__init__(f"its {what} must be known at compile time, but depends on the values of {names or 'a loop'}")
        self.inputs = inputs


class _Reported(Exception):
    """A graph inside this node has problems, which are already listed."""


class Importer:
    def __init__(self, b: Builder, functions: Iterable[onnx.FunctionProto], arguments: Mapping[Value, str]) -> None:
        self.b, self._outermost = b, b.at_end(b.block)
        self.problems: list[Problem] = []
        self._functions = {(schemas.domain_of(f.domain), f.name, f.overload): f for f in functions}
        self._arguments = arguments
        self._constants: dict[Known, Array] = {}
        self._dequantized: dict[Value, Any] = {}
        self._callers: list[NodeProto] = []

    def array(self, x: Tensor) -> Array:
        """A constant is made once, outside all control flow."""
        if isinstance(x, Array):
            return x
        if x not in self._constants:
            self._outermost.location = self.b.location
            self._constants[x] = Array(self.b, x.to_array(self._outermost).value)
        return self._constants[x]

    def numbers(self, x: Tensor, what: str) -> Numbers:
        data = evaluate(x)
        if data is None:
            raise _NotKnown(what, self._depends_on([x]))
        return list((data.astype(float) if x.element.is_float else data).reshape(-1).tolist())

    def _depends_on(self, values: Given) -> frozenset[str]:
        names: set[str] = set()
        for x in values:
            if isinstance(x, Unbuilt):
                names |= x.inputs
            elif isinstance(x, Array):
                names.update(self._arguments[each] for each in ancestry(x.value)[1] if each in self._arguments)
        return frozenset(names)

    def graph(
        self, graph: onnx.GraphProto, scope: Scope, opsets: Opsets, locations: Sequence[Location] = ()
    ) -> list[Tensor | Unbuilt]:
        """Build a graph whose inputs are in the scope, and return its outputs."""
        for tensor in graph.initializer:
            scope[tensor.name] = self._initializer(tensor.name, tensors.decode, tensor)
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = self._initializer(sparse.values.name, tensors.decode_sparse, sparse)
        for position, node in enumerate(graph.node):
            if locations:
                self.b.location = locations[position]
            self._step(node, scope, opsets)
        for output in graph.output:
            if output.name not in scope:
                self.problems.append(Problem(f"the output {output.name!r}", "no node computes it"))
        return [scope.get(output.name, Unbuilt()) for output in graph.output]

    def _initializer(self, name: str, decode: Any, tensor: Any) -> Known | Unbuilt:
        try:
            return Known.of(decode(tensor))
        except _MALFORMED as error:
            self.problems.append(Problem(f"the initializer {name!r}", str(error)))
            return Unbuilt()

    def _step(self, node: NodeProto, scope: Scope, opsets: Opsets) -> None:
        results: Given = [Unbuilt()] * len(node.output)
        try:
            for name in node.input:
                require(not name or name in scope, f"no node before it computes its input {name!r}")
            built = self._node(node, [scope[name] if name else None for name in node.input], scope, opsets)
            for position, name in enumerate(node.output):
                is_there = position < len(built) and built[position] is not None
                require(is_there or not name, f"its output at position {position} cannot be compiled")
            results = built
        except _Reported:
            pass
        except Refused as error:
            self._report(node, str(error), getattr(error, "inputs", frozenset()))
        except StepwellError as error:
            self._report(node, f"its inputs do not fit it: {error.message}")
        except _MALFORMED as error:
            self._report(node, f"its inputs or attributes do not fit it: {error}")
        scope.update({name: x for name, x in zip(node.output, results, strict=False) if name and x is not None})

    def _report(self, node: NodeProto, reason: str, inputs: frozenset[str] = frozenset()) -> None:
        def title(each: NodeProto) -> str:
            prefix = f"{each.domain}." if schemas.domain_of(each.domain) else ""
            return f"{prefix}{each.op_type} {each.name or next(iter(each.output), '')!r}"

        self.problems.append(Problem(" in ".join(map(title, [node, *reversed(self._callers)])), reason, inputs))

    def _node(self, node: NodeProto, inputs: Given, scope: Scope, opsets: Opsets) -> Given:
        domain = schemas.domain_of(node.domain)
        if function := self._functions.get((domain, node.op_type, node.overload)):
            return self._call(function, node, inputs, opsets)
        schema, rule = schemas.find(node, opsets), RULES.get((domain, node.op_type))
        if schema is not None:
            schemas.check(node, schema)
        if rule is None or (schema is not None and schema.since_version > schemas.NEWEST_OPSET):
            if schema is None or not schemas.has_body(schema) or node.op_type in ops.REFUSALS:
                raise Refused(ops.REFUSALS.get(node.op_type, "it is not supported"))
            built = [x for x in inputs if not isinstance(x, Unbuilt)]
            if len(built) < len(inputs):
                return [Unbuilt()] * len(node.output)
            return self._call(schemas.body(schema, node, opsets[domain], built), node, inputs, opsets)
        for attribute in node.attribute:
            require(rule.takes(attribute.name), f"its attribute {attribute.name!r} is not supported")
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        built = [x for x in inputs if not isinstance(x, Unbuilt)]
        if len(built) < len(inputs):
            return self._survey(rule, node, inputs, scope, opsets)
        attributes = {each.name: self._attribute(each, node, scope, opsets) for each in node.attribute}
        if domain == "" and (folded := folding.fold(node.op_type, built, attributes)) is not None:
            return [folded]
        version = schema.since_version if schema else opsets[domain]
        if "node" in rule.keywords:
            attributes["node"] = Node(self.b, version, node.output, self.array, self.numbers, self._dequantized)
        results = self._apply(rule, built, attributes)
        return [results] if isinstance(results, Array | Known) else list(results)

    def _apply(self, rule: Rule, inputs: Sequence[Tensor | None], attributes: dict[str, Any]) -> Any:
        self._require_numbers(rule, inputs)
        arguments: list[Any] = []
        for position in range(max(len(inputs), len(rule.inputs))):
            parameter = rule.input(position)
            x = inputs[position] if position < len(inputs) else None
            if x is None:
                arguments.append(attributes.pop(parameter.name, parameter.default))
                require(arguments[-1] is not parameter.empty, f"its input at position {position} is missing")
            elif parameter.annotation.startswith("Numbers"):
                arguments.append(self.numbers(x, parameter.name))
            else:
                require(parameter.annotation != "None", f"its input {parameter.name!r} is not supported")
                arguments.append(x if parameter.annotation.startswith("Tensor") else self.array(x))
        for name, parameter in rule.keywords.items():
            require(name in attributes or parameter.default is not parameter.empty, f"it has no attribute {name!r}")
        return rule.function(*arguments, **attributes)

    def _require_numbers(self, rule: Rule, inputs: Given) -> None:
        """Name at once all of the model's inputs that a node needs the values of."""
        wanted = [
            (rule.input(at).name, x) for at, x in enumerate(inputs) if rule.input(at).annotation.startswith("Numbers")
        ]
        if unknown := {name: names for name, x in wanted if (names := self._depends_on([x]))}:
            raise _NotKnown(" and ".join(unknown), frozenset[str]().union(*unknown.values()))

    def _survey(self, rule: Rule, node: NodeProto, inputs: Given, scope: Scope, opsets: Opsets) -> Given:
        """Find what is wrong with a node whatever the shapes of its inputs are."""
        for position, x in enumerate(inputs):
            parameter = rule.input(position)
            require(x is None or parameter.annotation != "None", f"its input {parameter.name!r} is not supported")
        self._require_numbers(rule, inputs)
        names = self._depends_on(inputs[: rule.reads])
        graphs = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
        if node.op_type != "If" or names:  # Otherwise the shapes may rule a branch out.
            for graph in graphs:
                self._inner(graph, node, scope, opsets, [Unbuilt()] * len(graph.input))
        return [Unbuilt(frozenset() if graphs else names)] * len(node.output)

    def _attribute(self, attribute: AttributeProto, node: NodeProto, scope: Scope, opsets: Opsets) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.GRAPH:
                return functools.partial(self._subgraph, value, node, scope, opsets)
            case AttributeProto.TENSOR:
                require(value.data_type != onnx.TensorProto.STRING, ops.STRINGS)
                return Known.of(tensors.decode(value))
            case AttributeProto.SPARSE_TENSOR:
                return Known.of(tensors.decode_sparse(value))
            case AttributeProto.STRING:
                return value.decode()
            case AttributeProto.STRINGS:
                return [each.decode() for each in value]
        return value

    def _inner(
        self, graph: onnx.GraphProto, node: NodeProto, scope: Scope, opsets: Opsets, inputs: Sequence[Tensor | Unbuilt]
    ) -> list[Tensor | Unbuilt]:
        require(len(inputs) == len(graph.input), f"its graph has {len(graph.input)} inputs, expected {len(inputs)}")
        inner = scope.new_child({each.name: x for each, x in zip(graph.input, inputs, strict=True)})
        self._callers.append(node)
        try:
            return self.graph(graph, inner, opsets)
        finally:
            self._callers.pop()

    def _subgraph(
        self, graph: onnx.GraphProto, node: NodeProto, scope: Scope, opsets: Opsets, *inputs: Tensor
    ) -> list[Tensor]:
        outputs = self._inner(graph, node, scope, opsets, inputs)
        built = [x for x in outputs if not isinstance(x, Unbuilt)]
        if len(built) < len(outputs):
            raise _Reported
        return built

    def _call(self, function: onnx.FunctionProto, node: NodeProto, inputs: Given, opsets: Opsets) -> Given:
        key = node.domain, node.op_type, node.overload
        is_local = (schemas.domain_of(node.domain), *key[1:]) in self._functions
        is_recursive = is_local and any((each.domain, each.op_type, each.overload) == key for each in self._callers)
        require(not is_recursive, "it calls itself")
        require(len(inputs) <= len(function.input), f"its function takes only {len(function.input)} inputs")
        scope = Scope({name: x for name, x in zip(function.input, inputs, strict=False) if x is not None})
        omitted = set(function.input) - scope.keys()
        self._callers.append(node)
        try:
            for inner in schemas.instantiate(function, node):
                inner.input[:] = ["" if name in omitted else name for name in inner.input]
                self._step(inner, scope, {**opsets, **schemas.opsets_of(function.opset_import)})
        finally:
            self._callers.pop()
        return [scope.get(name) for name in function.output]
