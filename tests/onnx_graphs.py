"""Small ONNX models for tests, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import stepwell

MICROSOFT = "com.microsoft"


class Fixed:
    """An input of `single` that is an initializer."""

    def __init__(self, values, dtype=None):
        self.array = np.asarray(values, dtype)


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def integers(dtype, *shape: int, low=None, high=None) -> np.ndarray:
    low, high = np.iinfo(dtype).min if low is None else low, np.iinfo(dtype).max if high is None else high
    return np.random.default_rng(shape).integers(low, high, shape, dtype, endpoint=True)


def parsed(text: str, opset: int = 18, **weights: np.ndarray) -> onnx.ModelProto:
    """A model from a graph in ONNX's text form."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "{MICROSOFT}": 1, "own": 1]>{text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def single(op: str, *inputs, opset: int = 18, outputs: int | list[str] = 1, **attributes):
    """A model of one node, and its arguments. An input is an array, a `Fixed`, or None."""
    domain, _, op = op.rpartition(".")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name and not isinstance(x, Fixed)}
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        [numpy_helper.from_array(x.array, name) for name, x in zip(names, inputs, strict=True) if isinstance(x, Fixed)],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def on_runtime(model: onnx.ModelProto, feeds) -> list[np.ndarray]:
    """Without the optimiser, so that each op means what it says."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_agrees(model: onnx.ModelProto, feeds, module=None) -> None:
    """Floats agree to 2e-5 of the result's largest magnitude, and anything else exactly."""
    results = (module or stepwell.compile(model, cache=False))(**feeds)
    for found, expected in zip(
        results if isinstance(results, tuple) else [results], on_runtime(model, feeds), strict=True
    ):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, 0, 2e-5 * np.abs(expected).max(initial=0), strict=True)
        else:
            np.testing.assert_array_equal(found, expected, strict=True)
