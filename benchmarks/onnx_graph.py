"""A few lines of sugar for writing ONNX by hand, so that ONNX Runtime gets its own fused operators."""

import numpy as np
from onnx import helper, numpy_helper


class Graph:
    """`graph.MatMul(x, w)` adds a node and returns its output's name. An array operand becomes an initializer."""

    def __init__(self, prefix: str = "v") -> None:
        self.prefix, self.count = prefix, 0
        self.nodes, self.initializers, self.inputs = [], [], []
        self.feeds: dict[str, np.ndarray] = {}

    def fresh(self) -> str:
        self.count += 1
        return f"{self.prefix}{self.count}"

    def input(self, array: np.ndarray) -> str:
        name = self.fresh()
        self.feeds[name] = np.array(array, order="C")
        self.inputs.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        )
        return name

    def operand(self, value) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.initializers.append(numpy_helper.from_array(array, self.fresh()))
        return self.initializers[-1].name

    def __getattr__(self, op: str):
        def add(*operands, outputs: int = 1, **attributes):
            names = [self.fresh() for _ in range(outputs)]
            self.nodes.append(helper.make_node(op, [self.operand(value) for value in operands], names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def proto(self, *outputs: str):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, self.prefix, self.inputs, results, self.initializers)

    def model(self, *outputs: str) -> bytes:
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(self.proto(*outputs), opset_imports=opsets, ir_version=10).SerializeToString()
