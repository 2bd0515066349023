"""Single array operations: normalisations, depthwise convolutions, and sort, scatter, cumsum and fft."""

import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

from benchmarks.workload import Program, Workload, integers, normal

MILLION = 1_000_000
WIDTH, TAPS, CHANNELS = 262_144, 5, 3

DEPTHWISE_LINALG = """
func.func @main(%taps: {taps}, %signal: {signal}) -> {result} {{
  %zero = arith.constant 0 : i8
  %empty = tensor.empty() : {result}
  %zeros = linalg.fill ins(%zero : i8) outs(%empty : {result}) -> {result}
  %result = linalg.depthwise_conv_1d_nwc_wc {{dilations = dense<1> : vector<1xi64>, strides = dense<1> : vector<1xi64>}}
      ins(%signal, %taps : {signal}, {taps}) outs(%zeros : {result}) -> {result}
  return %result : {result}
}}
""".format(
    taps=f"tensor<{TAPS}x{CHANNELS}xi8>",
    signal=f"tensor<1x{WIDTH}x{CHANNELS}xi8>",
    result=f"tensor<1x{WIDTH - TAPS + 1}x{CHANNELS}xi8>",
)


def normalise(layer_norm: bool, softmax: bool) -> Program:
    def function(weights, x):
        if layer_norm:
            x = (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * weights[0] + weights[1]
        return jax.nn.softmax(x) if softmax else x

    def onnx(graph, weights, x):
        x = graph.LayerNormalization(graph.input(x), *weights) if layer_norm else graph.input(x)
        return graph.Softmax(x) if softmax else x

    x = normal(1024, 1024)
    weights = (normal(1024, seed=1), normal(1024, seed=2)) if layer_norm else ()
    return Program(function, weights, (x,), {"fused operators": onnx}, bytes=2 * x.nbytes)


def depthwise_bf16() -> Program:
    def function(kernel, x):
        return lax.conv_general_dilated(x.astype(jnp.float32), kernel, (1,), [(3, 3)], feature_group_count=6144)

    def onnx(graph, kernel, x):
        return graph.Conv(graph.input(x.astype(np.float32)), kernel, pads=[3, 3], group=6144)

    kernel, x = normal(6144, 1, 4), normal(1, 6144, 13, dtype=ml_dtypes.bfloat16)
    return Program(function, kernel, (x,), {"Conv": onnx}, bytes=kernel.nbytes + x.nbytes + 6144 * 16 * 4)


def depthwise_i8(from_linalg: bool) -> Program:
    def function(taps, x):
        layout = ("NWC", "WIO", "NWC")
        return lax.conv_general_dilated(
            x, taps[:, None], (1,), "VALID", dimension_numbers=layout, feature_group_count=CHANNELS
        )

    draw = functools.partial(integers, dtype=np.int8, low=-128, high=128)
    taps, x = draw(TAPS, CHANNELS), draw(1, WIDTH, CHANNELS)
    return Program(function, taps, (x,), linalg=DEPTHWISE_LINALG, from_linalg=from_linalg, bytes=2 * x.nbytes)


def sort() -> Program:
    return Program(lambda _, x: jnp.sort(x), (), (normal(MILLION),), tolerance=0)


def scatter() -> Program:
    inputs = normal(MILLION), integers(MILLION, dtype=np.int32, low=0, high=MILLION), normal(MILLION, seed=1)
    return Program(lambda _, x, places, updates: x.at[places].add(updates), (), inputs)


def cumsum() -> Program:
    return Program(lambda _, x: jnp.cumsum(x), (), (normal(MILLION),), bytes=8 * MILLION)


def fft(*shape: int) -> Program:
    return Program(lambda _, x: jnp.fft.fft(x), (), (normal(*shape, 2).view(np.complex64).reshape(shape),))


DEPTHWISE_I8 = "depthwise i8, 3 channels, width 262,144"
WORKLOADS = [
    Workload("norm-softmax", "layer norm then softmax, 1024×1024", lambda: normalise(True, True), 1.5),
    Workload("layer-norm", "layer norm, 1024×1024", lambda: normalise(True, False), 1.5),
    Workload("softmax", "softmax, 1024×1024", lambda: normalise(False, True), 1.5),
    Workload("depthwise-bf16", "depthwise 1×6144×13 bf16 by 6144×1×4 f32", depthwise_bf16, 1.5),
    Workload("depthwise-i8", f"{DEPTHWISE_I8}, from JAX", lambda: depthwise_i8(False), 10, ("xla", "iree")),
    Workload("depthwise-i8-linalg", f"{DEPTHWISE_I8}, from Linalg", lambda: depthwise_i8(True), 10, ("xla", "iree")),
    Workload("sort", "sort, 1,000,000 f32", sort, 1.0, ("xla",)),
    Workload("scatter", "scatter-add, 1,000,000 f32", scatter, 1.0, ("xla",)),
    Workload("cumsum", "cumsum, 1,000,000 f32", cumsum, 1.0, ("xla",)),
    Workload("fft", "fft, 1,000,000 complex64", lambda: fft(MILLION), 1.0, ("xla",)),
    Workload("fft-pow2", "fft, 1,048,576 complex64", lambda: fft(1 << 20), 1.0, ("xla",)),
    Workload("fft-batch", "fft, 1,024 rows of 1,024 complex64", lambda: fft(1024, 1024), 1.0, ("xla",)),
]
