"""all-MiniLM-L6-v2: a six-layer BERT whose mean-pooled output is a sentence's embedding."""

import jax
import jax.numpy as jnp

from . import hub

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
HEADS = 12
EPSILON = 1e-12


def load(model: str = MODEL) -> dict:
    return {name: array for name, array in hub.tensors(model) if not name.startswith("pooler.")}


def depth(weights: dict) -> int:
    return sum(name.endswith("query.weight") for name in weights)


def linear(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def layer_norm(weights, name, x):
    mean, variance = x.mean(-1, keepdims=True), x.var(-1, keepdims=True)
    return (x - mean) * jax.lax.rsqrt(variance + EPSILON) * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def attention(weights, name, x, mask):
    batch, length, _ = x.shape
    q, k, v = (
        linear(weights, f"{name}.{part}", x).reshape(batch, length, HEADS, -1) for part in ("query", "key", "value")
    )
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
    scores += (1.0 - mask[:, None, None, :]) * -1e9
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape)


def encode(weights, tokens, mask):
    """[batch, length] token ids, and a mask that is 0 on padding, to [batch, length, width] states."""
    x = jnp.asarray(weights["embeddings.word_embeddings.weight"])[tokens]
    x += weights["embeddings.position_embeddings.weight"][: tokens.shape[1]]
    x += weights["embeddings.token_type_embeddings.weight"][0]
    x = layer_norm(weights, "embeddings.LayerNorm", x)
    for index in range(depth(weights)):
        layer = f"encoder.layer.{index}"
        mixed = attention(weights, f"{layer}.attention.self", x, mask)
        x += linear(weights, f"{layer}.attention.output.dense", mixed)
        x = layer_norm(weights, f"{layer}.attention.output.LayerNorm", x)
        hidden = jax.nn.gelu(linear(weights, f"{layer}.intermediate.dense", x), approximate=False)
        x = layer_norm(weights, f"{layer}.output.LayerNorm", x + linear(weights, f"{layer}.output.dense", hidden))
    return x


def embed(weights, tokens, mask):
    """One unit vector for each sentence."""
    total = (encode(weights, tokens, mask) * mask[:, :, None]).sum(1)
    return total / jnp.linalg.norm(total, axis=-1, keepdims=True)
