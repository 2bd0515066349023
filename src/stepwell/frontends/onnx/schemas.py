"""What the `onnx` package knows of an op: its version, its attributes, and the body that may define it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx.defs import OpSchema

from stepwell.frontends.onnx import tensors
from stepwell.frontends.onnx.rules import MICROSOFT, Refused, require
from stepwell.frontends.onnx.values import Tensor

OLDEST_OPSET = 7
NEWEST_OPSET = 29
"""The last opset that the rules were written for."""

Opsets = Mapping[str, int]


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> Opsets:
    return {domain_of(each.domain): each.version for each in imports}


@functools.cache
def _schema(domain: str, name: str, opset: int) -> OpSchema | None:
    return onnx.defs.get_schema(name, opset, domain) if onnx.defs.has(name, opset, domain) else None


def find(node: onnx.NodeProto, opsets: Opsets) -> OpSchema | None:
    """The version of the op that the model asks for, or None for an op that is not ONNX's own."""
    domain = domain_of(node.domain)
    require(domain in opsets, f"the model imports no opset for the domain {domain!r}")
    opset = opsets[domain]
    require(domain != MICROSOFT or opset == 1, f"version {opset} of {MICROSOFT} is unknown")
    installed = onnx.defs.onnx_opset_version()
    require(0 < opset < 1 << 31, f"its opset is {opset}")
    require(domain or opset <= installed, f"its opset is {opset}, and the onnx package knows only up to {installed}")
    schema = _schema(domain, node.op_type, opset)
    if domain == "" and opset < OLDEST_OPSET and (later := _schema(domain, node.op_type, OLDEST_OPSET)):
        is_current = schema is not None and schema.since_version == later.since_version
        require(is_current, f"its opset is {opset}: convert the model to opset {OLDEST_OPSET} or later")
    require(node.op_type != "Scan" or opset > 8, "its opset is 8: convert the model to opset 9 or later")
    if schema is None and (domain, node.op_type) == ("", "LayerNormalization"):
        return None  # ONNX Runtime's optimiser writes it into models of any opset.
    require(schema or not onnx.defs.has(node.op_type, domain), f"opset {opset} has no such op")
    return schema


def check(node: onnx.NodeProto, schema: OpSchema) -> None:
    """Refuse a node that this version of its op does not allow."""
    for what, count, least, most in (
        ("inputs", len(node.input), schema.min_input, schema.max_input),
        ("outputs", len(node.output), schema.min_output, schema.max_output),
    ):
        require(least <= count <= most, f"it has {count} {what}, and version {schema.since_version} cannot")
    for attribute in node.attribute:
        declared = schema.attributes.get(attribute.name)
        if declared is None:
            raise Refused(f"version {schema.since_version} has no attribute {attribute.name!r}")
        kind: Any = declared.type
        if attribute.type != int(kind):
            raise Refused(f"its attribute {attribute.name!r} must be of the type {kind.name}")


def has_body(schema: OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def body(schema: OpSchema, node: onnx.NodeProto, opset: int, inputs: Sequence[Tensor | None]) -> onnx.FunctionProto:
    """The function that defines the op for these inputs, with the op's default attributes."""

    def nearest(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if versions := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
        data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            nearest(versions), node.SerializeToString(), [_type(x).SerializeToString() for x in inputs]
        )
    else:
        data = schema.get_function_with_opset_version(nearest(schema.function_opset_versions))  # type: ignore[attr-defined]
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(data)
    require(function.node, "ONNX defines no body for it with these inputs and attributes")
    function.attribute_proto.extend(x.default_value for x in schema.attributes.values() if x.default_value.name)
    return function


def _type(x: Tensor | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in x.shape]
    return onnx.helper.make_tensor_type_proto(tensors.type_code(x.element), shape)


def instantiate(function: onnx.FunctionProto, call: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The function's nodes, with the call's attributes wherever they refer to one."""
    given = {each.name: each for each in (*function.attribute_proto, *call.attribute)}

    def substitute(nodes: Iterable[onnx.NodeProto]) -> None:
        for node in nodes:
            for attribute in list(node.attribute):
                name, wanted = attribute.name, attribute.ref_attr_name
                if wanted in given:
                    attribute.CopyFrom(given[wanted])
                    attribute.name = name
                elif wanted:
                    node.attribute.remove(attribute)
                elif attribute.HasField("g"):
                    substitute(attribute.g.node)

    copy = onnx.GraphProto(node=function.node)
    substitute(copy.node)
    return list(copy.node)
