"""Whisper's encoder: a model that is in neither the examples nor the benchmark, and is written in another style."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from examples.models import hub

MODEL = "openai/whisper-tiny"
LAYERS, HEADS = 4, 6


def encode(weights, spectrogram):
    """[batch, 80, frames] to [batch, frames / 2, 384]."""

    def dense(name, x):
        return jnp.einsum("...i,oi->...o", x, weights[f"{name}.weight"]) + weights.get(f"{name}.bias", 0)

    def norm(name, x):
        return jax.nn.standardize(x, epsilon=1e-5) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = spectrogram
    for name, stride in (("conv1", 1), ("conv2", 2)):
        x = jax.lax.conv(jnp.pad(x, ((0, 0), (0, 0), (1, 1))), weights[f"{name}.weight"], (stride,), "VALID")
        x = jax.nn.gelu(x + weights[f"{name}.bias"][:, None], approximate=False)
    x = x.swapaxes(1, 2) + weights["embed_positions.weight"][: x.shape[2]]
    for layer in (f"layers.{index}" for index in range(LAYERS)):
        y = norm(f"{layer}.self_attn_layer_norm", x)
        q, k, v = (dense(f"{layer}.self_attn.{part}_proj", y).reshape(*x.shape[:2], HEADS, -1) for part in "qkv")
        x += dense(f"{layer}.self_attn.out_proj", jax.nn.dot_product_attention(q, k, v).reshape(x.shape))
        y = dense(f"{layer}.fc1", norm(f"{layer}.final_layer_norm", x))
        x += dense(f"{layer}.fc2", jax.nn.gelu(y, approximate=False))
    return norm("layer_norm", x)


@pytest.mark.parametrize(("batch", "frames"), [(1, 3000), (3, 101)])
def test_whisper_encoder(download, matches_xla, batch, frames):
    download(MODEL)
    prefix = "model.encoder."
    weights = {name.removeprefix(prefix): array for name, array in hub.tensors(MODEL) if name.startswith(prefix)}
    matches_xla(encode, weights, np.random.default_rng(0).uniform(-1, 1, (batch, 80, frames)).astype(np.float32))
