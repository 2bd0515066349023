"""Programs with symbolic sizes compile once, and give XLA's values at every size from a saved module."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from building import RNG, normal
from jax import lax

import stepwell

SIZES = {"b": (1, 3), "n": (1, 2, 7, 8, 33, 150), "m": (1, 5, 16, 41)}
W, KERNEL, TABLE = normal(24, 40), normal(3, 3, 4, 16), normal(160, 24)


def attention(q, k, v):
    return jax.nn.softmax(jnp.einsum("bnd,bmd->bnm", q, k) / 4) @ v


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1)


def convolve(x, stride):
    y = lax.conv_general_dilated(x, KERNEL, (stride,) * 2, [(1, 1)] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return jax.nn.relu(y)


def pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)])


def decode(q, keys, new):
    keys = jnp.concatenate([keys, new])
    return jax.nn.softmax(q @ keys.T) @ keys, keys


PROGRAMS = {
    "elementwise": (lambda x, y: jnp.tanh(x) * y + 1, "n, m", "m"),
    "bytes": (lambda x: (x * 9).astype(jnp.int8) + jnp.arange(x.shape[1], dtype=jnp.int8), "n, m"),
    "product with weights": (lambda x: jax.nn.gelu(x @ W), "b, n, 24"),
    "product": (lambda x, y: x @ y, "n, m", "m, n"),
    "transposed product": (lambda x, y: x @ y.T + 1, "n, 24", "m, 24"),
    "sum over rows": (lambda x, y: x.T @ y, "n, 24", "n, m"),
    "attention": (attention, "b, n, 16", "b, m, 16", "b, m, 16"),
    "layer norm": (layer_norm, "b, n, m"),
    "reductions": (lambda x: (x.sum(0), x.max(1), x.mean(), x.argmax(1)), "n, m"),
    "transpose": (lambda x: x.transpose(2, 0, 1), "b, n, m"),
    "reverse": (lambda x: x[::-1, ::-1] + x, "n, m"),
    "join and split": (lambda x: (x.reshape(-1, 24) @ W).reshape(x.shape[0], -1, 8).sum(1), "b, n, 24"),
    "multiple": (lambda x: x.reshape(-1, 2, 4).prod(1), "2 * n, 4"),
    "slices": (lambda x: (x[1:] - x[:-1], x[::2], x[-1]), "n + 1, m"),
    "concatenate": (lambda x, y: jnp.concatenate([x, -y, x], 1) * 2, "b, n", "b, m"),
    "pad": (lambda x: jnp.pad(x, ((1, 2), (3, 0)), constant_values=5), "n, m"),
    "pad that may cut all away": (lambda x: lax.pad(x, 5.0, [(3, 1, 0), (1, -2, 0)]), "n, m"),
    "fft": (lambda x: (jnp.fft.fft(x), jnp.fft.ifft2(x.reshape(-1, 4, 6))), "b, n, 24"),
    "fft of columns": (lambda x: jnp.fft.fft(x, axis=0), "12, n"),
    "long real fft": (lambda x: (jnp.fft.rfft(x), jnp.fft.irfft(x, 2 * 67), jnp.fft.fft(jnp.tile(x, 16))), "n, 400"),
    "gather": (lambda x: jnp.asarray(TABLE)[(x * 20).astype(jnp.int32) % 160], "b, n"),
    "gather from any": (lambda x, i: x[(i * 50).astype(jnp.int32) % x.shape[0]], "n, 6", "m"),
    "positions": (lambda x: x + jnp.asarray(TABLE)[: x.shape[1]], "b, n, 24"),
    "causal mask": (lambda x: jnp.where(jnp.tri(x.shape[0], dtype=bool), x, 0), "n, n"),
    "convolution": (lambda x: pool(convolve(x, 2)), "b, n, m, 4"),
    "residual convolution": (lambda x: convolve(convolve(x, 1)[..., :4], 1).mean((1, 2)), "b, n, m, 4"),
    "loop": (lambda x: lax.fori_loop(0, 3, lambda _, y: jnp.tanh(y @ W[:, :24]), x), "n, 24"),
    "scan": (lambda x: lax.scan(lambda h, row: (h / 2 + row,) * 2, x[0], x)[1], "n, m"),
    "update": (lambda x, y: lax.dynamic_update_slice(x, y, (x.shape[0] // 2, 0)), "n, m", "1, m"),
    "scatter": (lambda x: jnp.zeros((5, x.shape[1])).at[jnp.arange(x.shape[0]) % 5].add(x), "n, m"),
    "cumsum": (lambda x: x.cumsum(0), "n, 5"),
    "sort": (lambda x: jnp.sort(x, 1), "b, n"),
    "growing cache": (decode, "1, 16", "n, 16", "1, 16"),
    "gradient": (jax.grad(lambda x: layer_norm(x @ W).max(-1).sum()), "n, 24"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled_once(name, tmp_path):
    function, *specs = PROGRAMS[name]
    scope = jax.export.SymbolicScope(["n <= 160"] if name == "positions" else [])
    shapes = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(spec, scope=scope), np.float32) for spec in specs]
    stepwell.compile(jax.export.export(jax.jit(function))(*shapes)).save(tmp_path / "m.swm")
    module = stepwell.load(tmp_path / "m.swm")
    every = list(itertools.product(*SIZES.values()))
    for number in (0, -1, *RNG.choice(len(every), 3, replace=False)):
        values = dict(zip(SIZES, every[number], strict=True))
        arrays = [normal(*eval(f"({spec},)", values)) for spec in specs]
        pairs = zip(jax.tree.leaves(module(*arrays)), jax.tree.leaves(jax.jit(function)(*arrays)), strict=True)
        for found, expected in pairs:
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * max(1, np.abs(expected).max(initial=0)))
