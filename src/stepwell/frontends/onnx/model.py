"""Reads an ONNX model, and takes its weights out of it. Nothing here builds IR."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import onnx
import xxhash
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from stepwell.errors import ArgumentError, ParseError
from stepwell.frontends.onnx import tensors


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    proto: onnx.ModelProto
    """Without its graph's initializers, and without the inputs that those stand for."""
    weights: Mapping[str, NDArray[Any]]
    callbacks: ClassVar[Mapping[str, Any]] = {}

    @functools.cached_property
    def digest(self) -> bytes:
        """A hash of the graph and the weights."""
        digest = xxhash.xxh3_128(self.proto.SerializeToString(deterministic=True))
        for name, array in self.weights.items():
            digest.update(ascii((name, array.dtype.name, array.shape)).encode())
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.digest()


def read(source: bytes | memoryview | onnx.ModelProto | Model, name: str, path: Path | None = None) -> Model:
    """A model, or a file's contents. Without the file's `path`, it cannot have external data."""
    if isinstance(source, Model):
        return source
    if not isinstance(source, bytes | memoryview | onnx.ModelProto):
        raise ArgumentError(f"expected an onnx.ModelProto, found {type(source).__name__}")
    try:
        proto = source if isinstance(source, onnx.ModelProto) else onnx.ModelProto.FromString(source)
    except (DecodeError, UnicodeDecodeError):
        raise ParseError(f"{name} is an ONNX model that is damaged or cut short") from None
    return _from_proto(proto, name, path)


def _from_proto(proto: onnx.ModelProto, name: str, path: Path | None) -> Model:
    """The result shares nothing with `proto`, which stays as it is."""
    graph = proto.graph
    if not graph.output or not proto.opset_import:
        missing = "opset" if graph.output else "graph with outputs"
        raise ParseError(f"{name} is an ONNX model that is damaged or cut short: it has no {missing}")
    weights: dict[str, NDArray[Any]] = {}
    light = onnx.ModelProto(opset_import=proto.opset_import, functions=proto.functions)
    light.graph.node.extend(graph.node)
    light.graph.output.extend(graph.output)
    try:
        for tensor in _held_tensors([*light.graph.node, *(node for each in light.functions for node in each.node)]):
            if tensors.is_external(tensor):
                tensor.CopyFrom(tensors.with_data(tensor, path))
        for tensor in graph.initializer:
            if tensor.data_type == onnx.TensorProto.STRING:
                light.graph.initializer.append(tensor)  # It is refused along with the ops.
            else:
                whole = tensors.with_data(tensor, path) if tensors.is_external(tensor) else tensor
                weights[tensor.name] = tensors.decode(whole)
        light.graph.sparse_initializer.extend(graph.sparse_initializer)
        for tensor in _sparse_parts(light.graph.sparse_initializer):
            if tensors.is_external(tensor):
                tensor.CopyFrom(tensors.with_data(tensor, path))
    except ValueError as error:
        raise ParseError(f"{name} has a damaged tensor {tensor.name!r}: {error}") from None
    given = {*weights, *(each.values.name for each in graph.sparse_initializer)}
    light.graph.input.extend(each for each in graph.input if each.name not in given)
    return Model(name, light, weights)


def _sparse_parts(sparse: Iterable[onnx.SparseTensorProto]) -> list[onnx.TensorProto]:
    return [part for each in sparse for part in (each.values, each.indices)]


def _held_tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    """The tensors in the nodes' attributes, and in the graphs among those."""
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            elif attribute.HasField("sparse_tensor"):
                yield from _sparse_parts([attribute.sparse_tensor])
            elif attribute.HasField("g"):
                yield from attribute.g.initializer
                yield from _sparse_parts(attribute.g.sparse_initializer)
                yield from _held_tensors(attribute.g.node)
