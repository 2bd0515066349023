"""Whole networks at batch 1. MiniLM and the ResNets have their real weights; the other two have random ones."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workload import LOSSY_PEERS, PEERS, Program, Workload, integers, normal, with_counted_flops
from examples.models import minilm, resnet

MICROSOFT = "com.microsoft"
RESNET_50 = "timm/resnet50.a1_in1k"
VIT_WIDTH, VIT_HEADS, VIT_DEPTH, PATCH = 384, 6, 12, 16
MOBILENET = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]


def onnx_linear(graph, weights, name, x):
    return graph.Add(graph.MatMul(x, weights[f"{name}.weight"].T), weights[f"{name}.bias"])


def onnx_layer_norm(graph, weights, name, x):
    return graph.LayerNormalization(x, weights[f"{name}.weight"], weights[f"{name}.bias"], epsilon=minilm.EPSILON)


def onnx_attention(graph, weights, name, x, heads: int, fused: bool, mask=None):
    parts = [f"{name}.{part}" for part in ("query", "key", "value")]
    if fused:
        merged = [np.concatenate([weights[f"{part}.{kind}"] for part in parts]).T for kind in ("weight", "bias")]
        lengths = [graph.ReduceSum(graph.Cast(mask, to=6), [1], keepdims=0)] if mask else []
        return graph.Attention(x, *merged, *lengths, num_heads=heads, domain=MICROSOFT)
    width = len(weights[f"{parts[0]}.bias"])
    q, k, v = (
        graph.Transpose(graph.Reshape(onnx_linear(graph, weights, part, x), [1, -1, heads, width // heads]), perm=perm)
        for part, perm in zip(parts, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
    )
    scores = graph.Div(graph.MatMul(q, k), (width // heads) ** 0.5)
    if mask:
        scores = graph.Add(scores, graph.Mul(graph.Sub(1.0, mask), -1e9))
    return graph.Reshape(graph.Transpose(graph.MatMul(graph.Softmax(scores), v), perm=[0, 2, 1, 3]), [1, -1, width])


def onnx_feed_forward(graph, weights, first, second, x):
    product = graph.MatMul(x, weights[f"{first}.weight"].T)
    return onnx_linear(graph, weights, second, graph.BiasGelu(product, weights[f"{first}.bias"], domain=MICROSOFT))


def onnx_minilm(fused: bool, graph, weights, tokens, mask):
    x = graph.Gather(weights["embeddings.word_embeddings.weight"], graph.input(tokens))
    places = weights["embeddings.position_embeddings.weight"][: tokens.shape[1]]
    x = graph.Add(x, places + weights["embeddings.token_type_embeddings.weight"][0])
    x, mask = onnx_layer_norm(graph, weights, "embeddings.LayerNorm", x), graph.input(mask)
    for layer in (f"encoder.layer.{index}" for index in range(minilm.depth(weights))):
        y = onnx_attention(graph, weights, f"{layer}.attention.self", x, minilm.HEADS, fused, mask)
        y = onnx_linear(graph, weights, f"{layer}.attention.output.dense", y)
        x = onnx_layer_norm(graph, weights, f"{layer}.attention.output.LayerNorm", graph.Add(x, y))
        y = onnx_feed_forward(graph, weights, f"{layer}.intermediate.dense", f"{layer}.output.dense", x)
        x = onnx_layer_norm(graph, weights, f"{layer}.output.LayerNorm", graph.Add(x, y))
    return x


def both_attentions(write) -> dict:
    return {"fused attention": functools.partial(write, True), "plain attention": functools.partial(write, False)}


def minilm_program(repeats: int = 1) -> Program:
    """With `repeats`, each layer occurs that many times, each time with weights of its own."""
    weights = minilm.load()
    depth = minilm.depth(weights)
    for name, repeat in itertools.product([name for name in weights if name.startswith("encoder")], range(1, repeats)):
        _, _, index, rest = name.split(".", 3)
        weights[f"encoder.layer.{int(index) + repeat * depth}.{rest}"] = weights[name] * np.float32(1 - repeat / 100)
    inputs = integers(1, 128, dtype=np.int32, low=1000, high=30000), np.ones((1, 128), np.float32)
    return with_counted_flops(Program(minilm.encode, weights, inputs, both_attentions(onnx_minilm)))


def vit(weights, images):
    """ViT-S/16."""
    x = jax.lax.conv_general_dilated(
        images, weights["patch.weight"], (PATCH, PATCH), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    x = jnp.concatenate([weights["class"], x.reshape(1, -1, VIT_WIDTH) + weights["patch.bias"]], 1) + weights["places"]
    for layer in range(VIT_DEPTH):
        y = minilm.layer_norm(weights, f"{layer}.norm1", x)
        q, k, v = (
            minilm.linear(weights, f"{layer}.{part}", y).reshape(1, -1, VIT_HEADS, VIT_WIDTH // VIT_HEADS)
            for part in ("query", "key", "value")
        )
        shares = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5)
        x += minilm.linear(weights, f"{layer}.out", jnp.einsum("bhqk,bkhd->bqhd", shares, v).reshape(x.shape))
        y = minilm.linear(weights, f"{layer}.up", minilm.layer_norm(weights, f"{layer}.norm2", x))
        x += minilm.linear(weights, f"{layer}.down", jax.nn.gelu(y, approximate=False))
    return minilm.linear(weights, "head", minilm.layer_norm(weights, "norm", x[:, 0]))


def onnx_vit(fused: bool, graph, weights, images):
    kernel = weights["patch.weight"].transpose(3, 2, 0, 1)
    x = graph.Conv(graph.input(images.transpose(0, 3, 1, 2)), kernel, weights["patch.bias"], strides=[PATCH, PATCH])
    x = graph.Transpose(graph.Reshape(x, [1, VIT_WIDTH, -1]), perm=[0, 2, 1])
    x = graph.Add(graph.Concat(weights["class"], x, axis=1), weights["places"])
    for layer in range(VIT_DEPTH):
        y = onnx_attention(
            graph, weights, layer, onnx_layer_norm(graph, weights, f"{layer}.norm1", x), VIT_HEADS, fused
        )
        x = graph.Add(x, onnx_linear(graph, weights, f"{layer}.out", y))
        y = onnx_layer_norm(graph, weights, f"{layer}.norm2", x)
        x = graph.Add(x, onnx_feed_forward(graph, weights, f"{layer}.up", f"{layer}.down", y))
    return onnx_linear(graph, weights, "head", onnx_layer_norm(graph, weights, "norm", graph.Gather(x, 0, axis=1)))


def vit_program() -> Program:
    width = VIT_WIDTH
    parts = {"norm1": (width,), "norm2": (width,), "up": (4 * width, width), "down": (width, 4 * width)}
    parts |= dict.fromkeys(("query", "key", "value", "out"), (width, width))
    shapes = {f"{layer}.{part}": shape for layer in range(VIT_DEPTH) for part, shape in parts.items()}
    weights = {
        "patch.weight": normal(PATCH, PATCH, 3, width, scale=0.04),
        "patch.bias": normal(width),
        "class": normal(1, 1, width),
        "places": normal(1, 197, width),
    }
    for seed, (name, shape) in enumerate((shapes | {"norm": (width,), "head": (1000, width)}).items()):
        weights[f"{name}.weight"] = normal(*shape, scale=shape[-1] ** -0.5, seed=seed) + np.float32(len(shape) == 1)
        weights[f"{name}.bias"] = normal(shape[0], scale=0.1, seed=seed)
    return with_counted_flops(Program(vit, weights, (normal(1, 224, 224, 3),), both_attentions(onnx_vit)))


def onnx_convolve(graph, weights, kernel: str, norm: str, x, stride: int = 1, groups: int = 1):
    array = weights[f"{kernel}.weight"].transpose(3, 2, 0, 1)
    x = graph.Conv(x, array, strides=[stride] * 2, pads=[array.shape[-1] // 2] * 4, group=groups)
    statistics = [weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")]
    return graph.BatchNormalization(x, *statistics, epsilon=resnet.EPSILON)


def onnx_classifier(graph, weights, x):
    return graph.Gemm(graph.Flatten(graph.GlobalAveragePool(x)), weights["fc.weight"], weights["fc.bias"], transB=1)


def onnx_resnet(graph, weights, images):
    x = graph.Relu(onnx_convolve(graph, weights, "conv1", "bn1", graph.input(images.transpose(0, 3, 1, 2)), 2))
    x = graph.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for name, strides in resnet.blocks(weights):
        y = x
        for index, stride in enumerate(strides, 1):
            y = graph.Relu(y) if index > 1 else y
            y = onnx_convolve(graph, weights, f"{name}.conv{index}", f"{name}.bn{index}", y, stride)
        if f"{name}.downsample.0.weight" in weights:
            x = onnx_convolve(graph, weights, f"{name}.downsample.0", f"{name}.downsample.1", x, max(strides))
        x = graph.Relu(graph.Add(x, y))
    return onnx_classifier(graph, weights, x)


def resnet_program(model: str = resnet.MODEL) -> Program:
    images = normal(1, 224, 224, 3)
    return with_counted_flops(Program(resnet.classify, resnet.load(model), (images,), {"NCHW": onnx_resnet}))


def mobilenet_layers():
    """The name, kernel shape, stride and groups of each convolution of MobileNetV1."""
    yield "stem", (3, 3, 3, 32), 2, 1
    channels = 32
    for index, (wider, stride) in enumerate(MOBILENET):
        yield f"{index}.depthwise", (3, 3, 1, channels), stride, channels
        yield f"{index}.pointwise", (1, 1, channels, wider), 1, 1
        channels = wider


def mobilenet(weights, x):
    for name, _, stride, groups in mobilenet_layers():
        x = resnet.convolve(x, weights[f"{name}.weight"], stride, groups)
        x = jax.nn.relu6(resnet.batch_norm(weights, f"{name}.bn", x))
    return x.mean((1, 2)) @ weights["fc.weight"].T + weights["fc.bias"]


def onnx_mobilenet(graph, weights, images):
    x = graph.input(images.transpose(0, 3, 1, 2))
    for name, _, stride, groups in mobilenet_layers():
        x = graph.Clip(onnx_convolve(graph, weights, name, f"{name}.bn", x, stride, groups), 0.0, 6.0)
    return onnx_classifier(graph, weights, x)


def mobilenet_program() -> Program:
    weights = {"fc.weight": normal(1000, 1024, scale=0.03), "fc.bias": normal(1000, scale=0.1)}
    for seed, (name, shape, _, _) in enumerate(mobilenet_layers()):
        weights[f"{name}.weight"] = normal(*shape, scale=(2 / np.prod(shape[:3])) ** 0.5, seed=seed)
        noise = normal(4, shape[-1], scale=0.1, seed=seed) + np.float32([[1], [0], [0], [1]])
        for part, values in zip(("weight", "bias", "running_mean", "running_var"), noise, strict=True):
            weights[f"{name}.bn.{part}"] = values
    return with_counted_flops(Program(mobilenet, weights, (normal(1, 224, 224, 3),), {"NCHW": onnx_mobilenet}))


def at(precision: str, program: Program) -> Program:
    program.options["precision"] = precision
    program.tolerance = LOSSY_PEERS["openvino-bf16"] if precision == "medium" else program.tolerance
    return program


WORKLOADS = [
    Workload("minilm", "all-MiniLM-L6-v2, 128 tokens", minilm_program, 1.2, PEERS, large=True),
    Workload("resnet18", "ResNet-18", resnet_program, 1.0, PEERS, large=True),
    Workload("resnet50", "ResNet-50", functools.partial(resnet_program, RESNET_50), 1.05, PEERS, large=True),
    Workload(
        "resnet50-high", 'ResNet-50, `"high"`', lambda: at("high", resnet_program(RESNET_50)), 1.3, ("ort", "openvino")
    ),
    Workload("minilm-medium", 'MiniLM, `"medium"`', lambda: at("medium", minilm_program()), 1.1, ("openvino-bf16",)),
    Workload(
        "resnet50-medium",
        'ResNet-50, `"medium"`',
        lambda: at("medium", resnet_program(RESNET_50)),
        1.1,
        ("openvino-bf16",),
    ),
    Workload("vit", "ViT-S/16", vit_program, 1.0, PEERS, large=True),
    Workload("mobilenet", "MobileNetV1 (depthwise-separable)", mobilenet_program, 1.0, PEERS, large=True),
]
