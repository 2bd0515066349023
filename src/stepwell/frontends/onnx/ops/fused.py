"""The fused float ops that ONNX Runtime's optimiser writes, apart from attention."""

from __future__ import annotations

from typing import Any

from stepwell.builders.arrays import Array, zeros
from stepwell.frontends.onnx.arrays import clip, cut, move_axis
from stepwell.frontends.onnx.ops import activations
from stepwell.frontends.onnx.ops.convolutions import conv
from stepwell.frontends.onnx.ops.indexing import take
from stepwell.frontends.onnx.ops.normalization import layer_norm, rms_norm
from stepwell.frontends.onnx.ops.products import gemm, matmul
from stepwell.frontends.onnx.rules import MICROSOFT, Node, Numbers, Refused, op
from stepwell.ir.types import i32


def plus(x: Array, y: Array | None) -> Array:
    return x if y is None else x + y


@op("BiasGelu", domain=MICROSOFT)
def bias_gelu(x: Array, bias: Array) -> Array:
    return activations.gelu(x + bias)


@op("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return activations.gelu(plus(x, bias), approximate="tanh")


@op("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return x * activations.sigmoid(x * alpha)


@op("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Array]:
    summed = plus(x + skip, bias)
    return [*layer_norm(summed, scale, shift, epsilon=epsilon), summed]


@op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    x: Array, skip: Array, scale: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> list[Array | None]:
    summed = plus(x + skip, bias)
    y, inverse = rms_norm(summed, scale, epsilon=epsilon)
    return [y, None, inverse, summed]


@op("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    ids: Array,
    segment_ids: Array | None = None,
    words: Array | None = None,
    places: Array | None = None,
    segments: Array | None = None,
    scale: Array | None = None,
    shift: Array | None = None,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Array]:
    if words is None or places is None or scale is None:
        raise Refused("its embeddings or its scale are missing")
    summed = take(words, ids) + (
        cut(places, 0, 0, ids.shape[1]) if position_ids is None else take(places, position_ids)
    )
    if segments is not None and segment_ids is not None:
        summed += take(segments, segment_ids)
    lengths = zeros(ids.b, ids.shape[:1], i32) if mask is None else mask.equals(1).astype(i32).sum(1)
    return [layer_norm(summed, scale, shift, epsilon=epsilon)[0], lengths, summed]


@op("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    x: Array,
    y: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def arranged(z: Array, batch: int, matrix: int) -> Array:
        z = move_axis(z, 0, -2) if batch else z
        return z.swap_axes(-1, -2) if matrix and z.rank > 1 else z

    return matmul(arranged(x, transBatchA, transA), arranged(y, transBatchB, transB)) * alpha


@op("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    x: Array,
    y: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    node: Node,
) -> Array:
    given = {"alpha": activation_alpha, "beta": activation_beta}
    function = activations.named(activation, **{key: iter(() if n is None else [n]) for key, n in given.items()})
    return function(gemm(x, y, c, alpha=alpha, beta=beta, transA=transA, transB=transB, node=node))


@op("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    addend: Array | None = None,
    *,
    kernel_shape: Numbers = (),
    strides: Numbers = (),
    dilations: Numbers = (),
    pads: Numbers = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    activation: str | None = None,
    activation_params: Numbers = (),
    node: Node,
) -> Array:
    geometry: dict[str, Any] = {"strides": strides, "dilations": dilations, "pads": pads, "auto_pad": auto_pad}
    y = plus(conv(x, w, bias, kernel_shape=kernel_shape, group=group, node=node, **geometry), addend)
    if activation == "Clip":
        return clip(y, *activation_params)
    if activation == "HardSwish":
        return activations.hard_swish(y)
    parameters = iter(activation_params)
    return y if activation is None else activations.named(activation, alpha=parameters, beta=parameters)(y)
