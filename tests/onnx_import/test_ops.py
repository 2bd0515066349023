"""What ONNX's node tests leave out: older versions of ops, and corners of newer ones. ONNX Runtime is the oracle."""

import numpy as np
import pytest
from onnx_graphs import Fixed, assert_agrees, integers, normal, single

X = normal(2, 3, 4)
IMAGE = normal(2, 4, 7, 6)
U8, I8 = np.uint8, np.int8


def scales(*values):
    return Fixed(values, np.float32)


def recurrent(op, gates, directions=1, lengths=None, states=1, extra=(), **attributes):
    weights = [Fixed(normal(directions, gates * 4, n) / 2) for n in (3, 4)]
    initial = [normal(directions, 3, 4, seed=i) for i in range(states)]
    lengths = None if lengths is None else np.array(lengths, np.int32)
    inputs = normal(5, 3, 3), *weights, Fixed(normal(directions, gates * 8)), lengths, *initial, *extra
    return single(op, *inputs, outputs=1 + states, hidden_size=4, **attributes)


CASES = {
    "softmax flattens before 13": single("Softmax", X, opset=11),
    "log softmax flattens before 13": single("LogSoftmax", X, opset=9, axis=0),
    "hardmax flattens before 13": single("Hardmax", X, opset=11),
    "clip by attributes": single("Clip", X, opset=9, min=-0.5),
    "pad by attributes": single("Pad", X, opset=9, pads=[0, 1, -1, 1, 0, 2], value=2.5),
    "pad reflects and cuts": single("Pad", X, Fixed([0, 2, -1, 0, 1, 2]), mode="reflect"),
    "slice by attributes": single("Slice", X, opset=9, starts=[1, -3], ends=[9, -1], axes=[0, 2]),
    "slice backward to the start": single("Slice", X, Fixed([-1]), Fixed([-(2**63) + 1]), Fixed([2]), Fixed([-3])),
    "slice nothing": single("Slice", X, Fixed([3]), Fixed([1]), Fixed([2])),
    "split by attribute": single("Split", X, opset=11, outputs=2, axis=-1, split=[1, 3]),
    "squeeze by attribute": single("Squeeze", normal(1, 3, 1), opset=11, axes=[-1]),
    "unsqueeze by attribute": single("Unsqueeze", X, opset=11, axes=[4, 0]),
    "sum by attribute": single("ReduceSum", X, opset=11, axes=[-1, 0], keepdims=0),
    "mean of integers": single("ReduceMean", integers(np.int32, 3, 5, low=-9, high=9), opset=13, axes=[1]),
    "top k by attribute": single("TopK", X, opset=9, outputs=2, k=2, axis=1),
    "least integers": single("TopK", integers(np.int64, 4, 9, low=-2, high=2), Fixed([5]), outputs=2, largest=0),
    "upsample": single("Upsample", IMAGE, scales(1, 1, 2, 1.5), opset=9),
    "upsample linearly": single("Upsample", IMAGE, scales(1, 1, 2, 3), opset=9, mode="linear"),
    "resize 10 down": single("Resize", IMAGE, scales(1, 1, 0.6, 0.6), opset=10),
    "resize 10 linearly": single("Resize", IMAGE, scales(1, 1, 0.6, 1.7), opset=10, mode="linear"),
    "resize 11 to sizes": single("Resize", IMAGE, scales(), scales(), Fixed([2, 4, 10, 9]), opset=11),
    "resize by a decimal": single("Resize", normal(1, 1, 10, 10), None, scales(1, 1, 0.7, 1.3), mode="linear"),
    "resize to the same size": single("Resize", IMAGE, None, scales(1, 1, 1.1, 1.1), mode="linear"),
    "resize corners": single(
        "Resize", IMAGE, None, scales(1, 1, 0.6, 1.7), mode="cubic", coordinate_transformation_mode="align_corners"
    ),
    "grouped conv": single(
        "Conv", IMAGE, normal(6, 2, 2, 3), normal(6), group=2, strides=[2, 1], auto_pad="SAME_LOWER"
    ),
    "grouped transposed conv": single(
        "ConvTranspose", IMAGE, normal(4, 3, 3, 2), group=2, strides=[2, 3], pads=[1, 0, 2, 1], output_padding=[1, 2]
    ),
    "transposed conv to a shape": single(
        "ConvTranspose", IMAGE, normal(4, 1, 3, 3), strides=[2, 2], output_shape=[14, 10]
    ),
    "transposed conv 1 to a shape": single(
        "ConvTranspose",
        IMAGE,
        normal(4, 1, 3, 3),
        opset=9,
        strides=[2, 2],
        output_shape=[14, 10],
        auto_pad="SAME_UPPER",
    ),
    "max pool indices": single(
        "MaxPool", IMAGE, outputs=2, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 1, 0], ceil_mode=1
    ),
    "max pool column indices": single("MaxPool", IMAGE, outputs=2, kernel_shape=[2, 2], storage_order=1),
    "average pool overhangs": single(
        "AveragePool",
        IMAGE,
        opset=19,
        kernel_shape=[3, 3],
        strides=[3, 2],
        pads=[1, 1, 0, 1],
        ceil_mode=1,
        count_include_pad=1,
    ),
    "lrn of an odd size": single("LRN", IMAGE, size=3, alpha=0.5),
    "einsum broadcasts": single("Einsum", normal(1, 3, 4), normal(5, 4, 2), normal(2), equation="...ij,...jk,k->i..."),
    "determinant pivots": single("Det", normal(3, 5, 5)),
    "gather counts from the end": single("Gather", X, np.array([[-1, 0], [2, -3]], np.int32), axis=1),
    "integer power": single("Pow", np.array([3, -7, 2]), np.array([30, 3, 0], np.int32)),
    "lstm with everything": recurrent("LSTM", 4, 2, [5, 0, 2], 2, [normal(2, 12)], direction="bidirectional", clip=1.5),
    "lstm with coupled gates": recurrent("LSTM", 4, states=2, input_forget=1),
    "gru resets late": recurrent("GRU", 3, 1, [1, 5, 3], direction="reverse", linear_before_reset=1),
    "gru with activations": recurrent(
        "GRU", 3, activations=["HardSigmoid", "LeakyRelu"], activation_alpha=[0.3, 0.1], activation_beta=[0.4]
    ),
    "rnn both ways": recurrent("RNN", 1, 2, [4, 5, 1], direction="bidirectional", activations=["Relu", "Tanh"]),
    "roi align": single(
        "RoiAlign",
        IMAGE,
        np.array([[-2, 1, 4, 9], [1, 1, 1.2, 3]], np.float32),
        np.array([1, 0]),
        output_height=2,
        sampling_ratio=2,
    ),
    "integer matmul": single(
        "MatMulInteger", integers(U8, 2, 5, 40), Fixed(integers(U8, 40, 9)), U8(131), Fixed(integers(U8, 9))
    ),
    "integer matmul of arguments": single("MatMulInteger", integers(U8, 5, 33), integers(U8, 33, 9), U8(7), U8(200)),
    "integer conv": single(
        "ConvInteger",
        integers(U8, 1, 8, 6, 6),
        Fixed(integers(U8, 4, 4, 3, 3)),
        U8(99),
        Fixed(3, U8),
        group=2,
        pads=[1, 0, 2, 1],
    ),
    "integer conv of an image": single(
        "ConvInteger", integers(U8, 2, 3, 9, 8), Fixed(integers(I8, 16, 3, 3, 3)), U8(99), pads=[1, 1, 1, 1]
    ),
    "integer conv of an image by unsigned weights": single(
        "ConvInteger", integers(U8, 1, 3, 9, 8), Fixed(integers(U8, 16, 3, 2, 3)), U8(9), Fixed(99, U8), strides=[2, 1]
    ),
    "dynamic quantization": single("DynamicQuantizeLinear", normal(3, 5, 40), outputs=3),
    "dynamic quantization of negatives": single("DynamicQuantizeLinear", -abs(X), outputs=3),
    "dynamic quantization of positives": single("DynamicQuantizeLinear", abs(normal(50)), outputs=3),
    "dynamic quantization of zeros": single("DynamicQuantizeLinear", np.zeros(4, np.float32), outputs=3),
    "ties round to even": single(
        "QuantizeLinear", np.arange(-300, 300, dtype=np.float32), Fixed(2, np.float32), Fixed(3, I8)
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_op_agrees_with_onnx_runtime(name):
    assert_agrees(*CASES[name])
