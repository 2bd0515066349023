"""ResNet-18 and its deeper kin, with channels last and the batch norms left for the compiler to fold."""

import itertools

import jax
import numpy as np
from jax import lax

from . import hub

MODEL = "timm/resnet18.a1_in1k"
EPSILON = 1e-5


def load(model: str = MODEL) -> dict:
    """The checkpoint's weights, with each kernel as height, width, input, output."""
    return {
        name: np.ascontiguousarray(array.transpose(2, 3, 1, 0)) if array.ndim == 4 else array
        for name, array in hub.tensors(model)
    }


def convolve(x, kernel, stride=1, groups=1):
    padding = [(size // 2, size // 2) for size in kernel.shape[:2]]
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=layout, feature_group_count=groups
    )


def batch_norm(weights, name, x):
    scale = weights[f"{name}.weight"] * lax.rsqrt(weights[f"{name}.running_var"] + EPSILON)
    return (x - weights[f"{name}.running_mean"]) * scale + weights[f"{name}.bias"]


def blocks(weights):
    """Each block's name, and the strides of its convolutions: two of them, or three in a bottleneck."""
    for stage in (1, 2, 3, 4):
        for index in itertools.count():
            name, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
            if f"{name}.conv1.weight" not in weights:
                break
            yield name, (1, stride, 1) if f"{name}.conv3.weight" in weights else (stride, 1)


def block(weights, name, x, strides):
    y = x
    for index, stride in enumerate(strides, 1):
        y = convolve(jax.nn.relu(y) if index > 1 else y, weights[f"{name}.conv{index}.weight"], stride)
        y = batch_norm(weights, f"{name}.bn{index}", y)
    if f"{name}.downsample.0.weight" in weights:
        stride = max(strides)
        x = batch_norm(weights, f"{name}.downsample.1", convolve(x, weights[f"{name}.downsample.0.weight"], stride))
    return jax.nn.relu(x + y)


def classify(weights, images):
    """[batch, height, width, 3] normalised images to [batch, 1000] logits."""
    x = jax.nn.relu(batch_norm(weights, "bn1", convolve(images, weights["conv1.weight"], 2)))
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))
    for name, strides in blocks(weights):
        x = block(weights, name, x, strides)
    return x.mean((1, 2)) @ weights["fc.weight"].T + weights["fc.bias"]
