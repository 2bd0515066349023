"""SmolLM2, a Llama-style decoder. Quantized weights are dequantized and then multiplied, with no special op."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

from . import hub

GROUP = 32  # weights that share a scale
BLOCK = 64  # cached positions that attention reads at a time


class Config(NamedTuple):
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    rope_theta: float
    epsilon: float


class Quantized(NamedTuple):
    values: np.ndarray  # [rows, groups, GROUP], int4 or int8
    scales: np.ndarray  # [rows, groups, 1], f16


def quantize(matrix: np.ndarray, bits: int):
    """Symmetric, as llama.cpp's Q4_0 and Q8_0 are. 16 bits is the checkpoint's own bf16."""
    if bits == 16:
        return matrix.astype(ml_dtypes.bfloat16)
    groups = matrix.reshape(len(matrix), -1, GROUP).astype(np.float32)
    extreme = np.take_along_axis(groups, np.abs(groups).argmax(-1, keepdims=True), -1)
    scales = extreme / -8 if bits == 4 else np.abs(extreme) / 127
    groups /= np.where(scales == 0, 1, scales)
    values = np.rint(groups, out=groups).astype(np.int8)
    return Quantized(np.minimum(values, 7).astype(ml_dtypes.int4) if bits == 4 else values, scales.astype(np.float16))


def load(model: str, bits: int) -> tuple[Config, dict]:
    """The embedding, which is also the output layer, keeps at least 8 bits, as it does in a Q4_0 file."""
    found = hub.config(model)
    heads = found["num_attention_heads"]
    config = Config(
        layers=found["num_hidden_layers"],
        heads=heads,
        kv_heads=found["num_key_value_heads"],
        head_size=found["hidden_size"] // heads,
        rope_theta=found["rope_theta"],
        epsilon=found["rms_norm_eps"],
    )
    weights = {"layers": [{} for _ in range(config.layers)]}
    for name, array in hub.tensors(model):
        match name.split("."):
            case ["model", "layers", index, *_, part, "weight"]:
                value = quantize(array, bits) if array.ndim == 2 else array.astype(np.float32)
                weights["layers"][int(index)][part] = value
            case ["model", "embed_tokens", "weight"]:
                weights["embedding"] = quantize(array, max(bits, 8))
            case ["model", "norm", "weight"]:
                weights["norm"] = array.astype(np.float32)
            case _:
                raise ValueError(f"{model} has a tensor that SmolLM2 does not: {name}")
    return config, weights


def empty_cache(config: Config, context: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Keys and values for each layer, with room for at least `context` positions."""
    shape = (config.kv_heads, -(-context // BLOCK) * BLOCK, config.head_size)
    return [(np.zeros(shape, np.float32), np.zeros(shape, np.float32)) for _ in range(config.layers)]


def dequantize(weight):
    if isinstance(weight, Quantized):
        return (weight.values.astype(jnp.float32) * weight.scales.astype(jnp.float32)).reshape(
            weight.values.shape[0], -1
        )
    return weight.astype(jnp.float32)


def linear(weight, x):
    return x @ dequantize(weight).T


def rms_norm(config, weight, x):
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + config.epsilon) * weight


def rotate(x, cos, sin):
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def attend(q, keys, values, positions):
    """Causal attention with a running softmax. It reads only the blocks of the cache that have been filled.

    q is [kv_heads, heads for each, tokens, head_size], and keys and values are [kv_heads, context, head_size].
    """

    def add_block(index, carry):
        peak, total, mixed = carry
        k, v = (lax.dynamic_slice_in_dim(cached, index * BLOCK, BLOCK, axis=1) for cached in (keys, values))
        visible = index * BLOCK + jnp.arange(BLOCK) <= positions[:, None]
        scores = jnp.where(visible, jnp.einsum("hgqd,hkd->hgqk", q, k), -jnp.inf)
        new_peak = jnp.maximum(peak, scores.max(-1, keepdims=True))
        shares, fade = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
        total = total * fade + shares.sum(-1, keepdims=True)
        return new_peak, total, mixed * fade + jnp.einsum("hgqk,hkd->hgqd", shares, v)

    zeros = jnp.zeros((*q.shape[:-1], 1), q.dtype)
    start = (jnp.full_like(zeros, -jnp.inf), zeros, jnp.zeros_like(q))
    _, total, mixed = lax.fori_loop(0, positions[-1] // BLOCK + 1, add_block, start)
    return mixed / total


def attend_in_place(q, k, v, cache, positions):
    """The cache has room for the whole context, and the new keys and values are written into it."""
    cache = tuple(
        lax.dynamic_update_slice_in_dim(x, new, positions[0], 1) for x, new in zip(cache, (k, v), strict=True)
    )
    return attend(q, *cache, positions), cache


@jax.jit(static_argnums=(0, 1))
def layer(config, attention, weights, cache, x, positions, cos, sin):
    normed = rms_norm(config, weights["input_layernorm"], x)
    q, k, v = (
        linear(weights[name], normed).reshape(x.shape[0], -1, config.head_size).swapaxes(0, 1)
        for name in ("q_proj", "k_proj", "v_proj")
    )
    q = (rotate(q, cos, sin) * config.head_size**-0.5).reshape(config.kv_heads, -1, x.shape[0], config.head_size)
    mixed, cache = attention(q, rotate(k, cos, sin), v, cache, positions)
    x += linear(weights["o_proj"], mixed.transpose(2, 0, 1, 3).reshape(x.shape))
    normed = rms_norm(config, weights["post_attention_layernorm"], x)
    hidden = jax.nn.silu(linear(weights["gate_proj"], normed)) * linear(weights["up_proj"], normed)
    return x + linear(weights["down_proj"], hidden), cache


def states(config, weights, cache, tokens, position, attention=attend_in_place):
    """The final state of each of `tokens`, the first of which is at `position`, and the cache with them added."""
    positions = position + jnp.arange(tokens.shape[0], dtype=jnp.int32)
    frequencies = config.rope_theta ** (-np.arange(0, config.head_size, 2) / config.head_size)
    angles = positions[:, None] * frequencies.astype(np.float32)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    x = dequantize(jax.tree.map(lambda table: table[tokens], weights["embedding"]))
    updated = []
    for layer_weights, layer_cache in zip(weights["layers"], cache, strict=True):
        x, layer_cache = layer(config, attention, layer_weights, layer_cache, x, positions, cos, sin)
        updated.append(layer_cache)
    return rms_norm(config, weights["norm"], x), updated


def next_logits(config, weights, cache, tokens, position, count):
    """Logits for the token after the first `count` of `tokens`. The rest are padding, which later calls overwrite."""
    x, cache = states(config, weights, cache, tokens, position)
    return linear(weights["embedding"], x[count - 1]), cache
