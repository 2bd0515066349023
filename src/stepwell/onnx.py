"""stepwell behind ONNX's standard `Backend` interface, which ONNX's test runner takes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from stepwell.api.entry import compile
from stepwell.api.module import Module
from stepwell.errors import ArgumentError, StepwellError
from stepwell.frontends import sources
from stepwell.frontends.onnx import folding, program
from stepwell.frontends.onnx.model import Model

__all__ = ["Backend", "BackendRep"]

_REMEMBERED_MODULES = 32

_Fixed = tuple[tuple[str, np.dtype[Any], tuple[int, ...], bytes], ...]
"""Bound inputs in a form that can be hashed: each one's name, type, shape and data."""


class BackendRep(base.BackendRep):
    """A prepared model. A short input that decides a size is bound, so each of its values is compiled apart."""

    def __init__(self, model: Model, options: Mapping[str, Any]) -> None:
        self._model, self._options = model, options
        self._inputs = [each.name for each in model.proto.graph.input]
        self._outputs = base.namedtupledict("Outputs", [each.name for each in model.proto.graph.output])
        self._bound: frozenset[str] = frozenset()
        self._module = functools.lru_cache(_REMEMBERED_MODULES)(self._compile)
        try:
            self._module(())
        except program.UnsupportedError as error:
            self._bind_more(error)

    def _compile(self, fixed: _Fixed) -> Module:
        bind = {name: np.frombuffer(data, dtype).reshape(shape) for name, dtype, shape, data in fixed}
        return compile(self._model, bind=bind, **self._options)

    def _bind_more(self, error: program.UnsupportedError) -> None:
        shapes = [program.dimensions(each) for each in self._model.proto.graph.input if each.name in error.inputs]
        are_short = all(len(shape) <= 1 for shape in shapes) and not any(
            isinstance(size, int) and size > folding.MOST_ELEMENTS for shape in shapes for size in shape
        )
        if not (error.binding_helps and are_short) or error.inputs <= self._bound:
            raise error
        self._bound |= error.inputs

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list or a dict of arrays, or the only array. An output can be found by position or name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._inputs):
                raise ArgumentError(f"the model takes {len(self._inputs)} inputs, but was given {len(values)}")
            inputs = dict(zip(self._inputs, values, strict=True))
        if inputs.keys() != set(self._inputs):
            raise ArgumentError(f"the model takes the inputs {self._inputs}, but was given {list(inputs)}")
        while True:
            arrays = {name: np.asarray(inputs[name]) for name in sorted(self._bound)}
            try:
                module = self._module(tuple((name, x.dtype, x.shape, x.tobytes()) for name, x in arrays.items()))
                results = module(*(inputs[name] for name in self._inputs if name not in arrays))
            except program.UnsupportedError as error:
                self._bind_more(error)
            else:
                return self._outputs(*results) if isinstance(results, tuple) else self._outputs(results)


class Backend(base.Backend):
    """`threads`, `cache`, `verify`, `cpu`, `precision` and `quantize_activations` go to `stepwell.compile`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether nothing is refused that can be seen without compiling the model."""
        try:
            program.check(_read(model, device), {})
        except program.UnsupportedError as error:
            return error.binding_helps
        except StepwellError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        options = {
            name: kwargs[name]
            for name in kwargs.keys() & {"threads", "cache", "verify", "cpu", "precision", "quantize_activations"}
        }
        return BackendRep(_read(model, device), options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` is that of the node's domain, and by default the newest."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping) and len(inputs) != len(names):
            raise ArgumentError(f"the node takes {len(names)} inputs, but was given {len(inputs)}")
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in given.items()}
        helper = onnx.helper
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for n, x in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.get("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(arrays)


def _read(source: Any, device: str) -> Model:
    if not Backend.supports_device(device):
        raise ArgumentError(f"the device must be 'CPU', found {device!r}")
    model = sources.read(source)
    if not isinstance(model, Model):
        raise ArgumentError(f"{model.name} is not an ONNX model")
    return model
