"""ONNX Runtime's own ops, held against that runtime."""

import numpy as np
import pytest
from onnx import helper
from onnx_graphs import MICROSOFT, Fixed, assert_agrees, integers, normal, single

U8, I8, I32 = np.uint8, np.int8, np.int32
X, VECTOR = normal(2, 5, 16), normal(16)
MASK = np.array([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]], I32)
ANGLES = normal(20, 8)
TABLES = Fixed(np.cos(ANGLES)), Fixed(np.sin(ANGLES))
PROJECTION = Fixed(normal(16, 48) / 4), Fixed(normal(48))


def fused(op, *inputs, **settings):
    return single(f"{MICROSOFT}.{op}", *inputs, **settings)


def step(scale, zero):
    return Fixed(scale, np.float32), Fixed(zero, U8)


def n_bits(bits, length, zero_points=None, bias=None):
    blocks = -(-length // 32)
    weights = Fixed(integers(U8, 6, blocks, 4 * bits)), Fixed(normal(6, blocks))
    return fused(
        "MatMulNBits", normal(2, 3, length), *weights, zero_points, None, bias, K=length, N=6, bits=bits, block_size=32
    )


def grouped(batch, length, past, last_places, total, packed=False, **settings):
    q, k, v = (normal(batch, length, 16 * heads, seed=i) for i, heads in enumerate((4, 2, 2)))
    inputs = [np.concatenate([q, k, v], 2), None, None] if packed else [q, k, v]
    inputs += [normal(batch, 2, past, 16, seed=i) for i in range(2)]
    inputs += [np.array(last_places, I32), Fixed(total, I32), *(TABLES if "do_rotary" in settings else ())]
    return fused("GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, **settings)


BYTES = integers(U8, 2, 3, 4, 4)
CASES = {
    "gelu": fused("Gelu", X),
    "bias gelu": fused("BiasGelu", X, VECTOR),
    "fast gelu": fused("FastGelu", X, VECTOR),
    "quick gelu": fused("QuickGelu", X),
    "layer norm before its opset": single("LayerNormalization", X, VECTOR, -VECTOR, opset=11, axis=-1),
    "rms norm": single("SimplifiedLayerNormalization", X, VECTOR, epsilon=0.1),
    "skip layer norm": fused(
        "SkipLayerNormalization", X, X[::-1], VECTOR, -VECTOR, VECTOR / 2, outputs=["y", "", "", "sum"]
    ),
    "skip rms norm": fused(
        "SkipSimplifiedLayerNormalization", X, X[::-1], VECTOR, outputs=["y", "", "", "sum"], epsilon=0.1
    ),
    "embed": fused(
        "EmbedLayerNormalization",
        integers(I32, 2, 5, low=0, high=8),
        MASK,
        normal(9, 16),
        normal(7, 16),
        normal(2, 16),
        VECTOR,
        -VECTOR,
        MASK,
        outputs=3,
    ),
    "matmul": fused("FusedMatMul", normal(4, 2, 3), normal(2, 5, 4), alpha=0.5, transA=1, transBatchA=1, transB=1),
    "gemm": fused("FusedGemm", X[0], X[1], normal(5), transB=1, activation="LeakyRelu", activation_alpha=0.2),
    "conv": fused(
        "FusedConv",
        normal(1, 2, 5, 5),
        normal(3, 2, 3, 3),
        normal(3),
        normal(1, 3, 3, 3),
        activation="Clip",
        activation_params=[0.0, 2.0],
    ),
    "attention with lengths": fused("Attention", X, *PROJECTION, np.array([3, 5], I32), num_heads=2),
    "attention with ends and starts": fused("Attention", X, *PROJECTION, np.array([4, 5, 1, 2], I32), num_heads=2),
    "attention with a mask and a bias": fused(
        "Attention",
        X,
        *PROJECTION,
        MASK,
        None,
        normal(1, 2, 5, 5),
        num_heads=2,
        scale=0.2,
        qkv_hidden_sizes=[12, 12, 24],
    ),
    "causal attention with a past": fused(
        "Attention", X, *PROJECTION, None, normal(2, 2, 2, 3, 8), outputs=2, num_heads=2, unidirectional=1
    ),
    "quantized attention": fused(
        "QAttention",
        integers(U8, 2, 5, 16),
        Fixed(integers(I8, 16, 48, low=-63, high=63)),
        PROJECTION[1],
        np.float32(0.01),
        np.float32(0.01),
        MASK,
        U8(120),
        I8(0),
        num_heads=2,
    ),
    "multi-head attention": fused("MultiHeadAttention", X[:, :3], X, X[::-1], normal(48), MASK, num_heads=4),
    "multi-head attention with a past": fused(
        "MultiHeadAttention",
        X,
        X,
        X[::-1],
        None,
        None,
        None,
        normal(2, 4, 3, 4),
        -normal(2, 4, 3, 4),
        outputs=3,
        num_heads=4,
        unidirectional=1,
    ),
    "rotary": fused("RotaryEmbedding", normal(2, 5, 32), integers(np.int64, 2, 5, low=0, high=19), *TABLES),
    "rotary in part, from a place": fused(
        "RotaryEmbedding",
        normal(2, 2, 3, 24),
        np.array([4]),
        *TABLES,
        interleaved=1,
        rotary_embedding_dim=16,
        num_heads=2,
    ),
    "grouped prompt": grouped(2, 5, 0, [4, 4], 5, do_rotary=1),
    "grouped step": grouped(2, 1, 6, [6, 3], 7, packed=True, do_rotary=1, rotary_interleaved=1),
    "grouped window": grouped(1, 3, 9, [6], 7, local_window_size=3, softcap=2.0),
    "4 bits": n_bits(4, 64),
    "4 bits with zero points": n_bits(4, 80, Fixed(integers(U8, 6, 2)), Fixed(normal(6))),
    "4 bits with float zero points": n_bits(4, 64, Fixed(normal(6, 2))),
    "8 bits": n_bits(8, 96, Fixed(integers(U8, 6, 3))),
    "2 bits": n_bits(2, 64),
    "quantized rows": fused(
        "GatherBlockQuantized", Fixed(integers(U8, 5, 24)), np.array([[4, -2]]), Fixed(normal(5, 3)), block_size=16
    ),
    "quantized rows with zero points": fused(
        "GatherBlockQuantized",
        Fixed(integers(U8, 5, 32)),
        np.array([1]),
        Fixed(normal(5, 4)),
        Fixed(integers(U8, 5, 2)),
        block_size=16,
    ),
    "dynamic matmul": fused(
        "DynamicQuantizeMatMul", X, Fixed(integers(U8, 16, 7)), Fixed(normal(7)), Fixed(integers(U8, 7)), normal(7)
    ),
    "quantized gemm": fused(
        "QGemm",
        integers(U8, 3, 16),
        *step(0.011, 100),
        Fixed(integers(U8, 5, 16)),
        *step(0.013, 120),
        Fixed(integers(I32, 5, low=-999, high=999)),
        *step(0.07, 128),
        transB=1,
    ),
    "quantized add": fused("QLinearAdd", BYTES, *step(0.011, 3), BYTES[0, 0], *step(0.0237, 99), *step(0.0313, 50)),
    "quantized product": fused("QLinearMul", BYTES, *step(0.011, 3), BYTES[0, 0], *step(0.0237, 99), *step(0.0313, 50)),
    "quantized sigmoid": fused("QLinearSigmoid", BYTES, *step(0.03, 128), *step(0.0041, 0)),
    "quantized leaky relu": fused("QLinearLeakyRelu", BYTES, *step(0.03, 128), *step(0.0171, 30), alpha=0.1),
    "quantized softmax": fused("QLinearSoftmax", BYTES, *step(0.01, 128), *step(1 / 256, 0), axis=-1),
    "quantized concat": fused(
        "QLinearConcat", *step(0.0171, 9), BYTES, *step(0.01, 128), BYTES, *step(0.02, 0), axis=1
    ),
    "quantized mean": fused("QLinearGlobalAveragePool", BYTES, *step(0.03, 128), *step(0.0171, 100), channels_last=1),
    "quantized pool": fused("QLinearAveragePool", BYTES, *step(0.03, 128), *step(0.0171, 100), kernel_shape=[2, 3]),
}
CASES["quantized softmax"][0].graph.node[0].attribute.append(helper.make_attribute("opset", 13))


@pytest.mark.parametrize("name", CASES)
def test_op_agrees_with_onnx_runtime(name):
    assert_agrees(*CASES[name])
