"""The reference agrees with XLA on the ops whose expected values are hard to write by hand."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import stepwell

random = np.random.default_rng(0)
MATRICES = random.standard_normal((2, 5, 5)).astype(np.float32)
POSITIVE = MATRICES @ MATRICES.swapaxes(1, 2) + np.eye(5, dtype=np.float32)
TALL = random.standard_normal((6, 4)).astype(np.float32)


def assert_agrees(function, *arguments, tolerance=0.0):
    lowered = jax.jit(function).lower(*arguments)
    found = stepwell.interpret(lowered.as_text(), *arguments)
    found = found if isinstance(found, tuple) else (found,)
    for x, y in zip(found, jax.tree.leaves(lowered.compile()(*arguments)), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        if tolerance:
            np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance)
        else:
            assert x.tobytes() == np.asarray(y).tobytes()


@pytest.mark.parametrize("algorithm", [lax.RandomAlgorithm.RNG_THREE_FRY, lax.RandomAlgorithm.RNG_PHILOX])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_random_bits(algorithm, dtype):
    def draw(key):
        return [lax.rng_bit_generator(key, shape, dtype, algorithm) for shape in [(), (7,), (3, 4), (3, 5, 3)]]

    with jax.enable_x64(True):
        assert_agrees(draw, np.array([0x123456789ABCDEF, 2**64 - 3], np.uint64))


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (jnp.linalg.cholesky, POSITIVE),
        (lambda a: jnp.linalg.solve(a, a[:, :, :2] + 1), POSITIVE),
        (jnp.linalg.qr, TALL),
        (lambda a: jax.scipy.linalg.qr(a, pivoting=True), TALL),
        (jnp.linalg.eigh, POSITIVE),
        (jnp.linalg.svd, TALL),
        (lambda a: jnp.linalg.svd(a, compute_uv=False), TALL),
        (lambda a: lax.linalg.tridiagonal_solve(a[:, 0].at[0].set(0), a[:, 1] + 5, a[:, 2].at[-1].set(0), a), TALL),
        (lambda a: lax.approx_max_k(a, 2), TALL),
        (
            lambda a: (
                lax.lgamma(a),
                lax.digamma(a),
                lax.erf_inv(a / 4),
                lax.polygamma(2.0, a),
                lax.zeta(a + 4, a * a),
            ),
            TALL,
        ),
        (lambda a: jax.grad(lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (3, 2), (2, 1), "SAME").sum())(a), TALL),
    ],
)
def test_floats(function, argument):
    assert_agrees(function, argument, tolerance=2e-4)


def test_long_windows():
    x = random.integers(-9, 9, (3, 1001, 2)).astype(np.float32)
    pooled = functools.partial(
        lax.reduce_window, window_dimensions=(1, 300, 1), window_strides=(2, 1, 1), padding="SAME"
    )
    assert_agrees(
        lambda x: (jnp.cumsum(x, 1), lax.cummax(x, 1, reverse=True), pooled(x, 0.0, lax.add)), x, tolerance=1e-9
    )


def test_symbolic_sizes():
    def function(x, key):
        return jnp.cumsum(x, 0), lax.top_k(x.T, x.shape[0] - 1), lax.rng_bit_generator(key, x.shape), x[1:].reshape(-1)

    shape, key = jax.export.symbolic_shape("n + 2, 4"), np.arange(4, dtype=np.uint32)
    exported = jax.export.export(jax.jit(function))(jax.ShapeDtypeStruct(shape, np.float32), key)
    for x, y in zip(stepwell.interpret(exported, TALL, key), jax.tree.leaves(function(TALL, key)), strict=True):
        np.testing.assert_allclose(x, y, atol=1e-6, strict=True)


@pytest.mark.parametrize("size", [0, 1, 2, 7, 16, 100, 1025])
def test_sort_is_stable(size):
    assert_agrees(lambda x: (jnp.argsort(x), x), random.integers(0, 9, (2, size)).astype(np.int32))


@pytest.mark.parametrize(("exponent", "mantissa"), [(5, 10), (8, 7), (4, 3), (3, 1), (8, 23)])
def test_reduce_precision(exponent, mantissa):
    x = (random.standard_normal(500) * 10.0 ** random.integers(-8, 8, 500)).astype(np.float32)
    assert_agrees(lambda x: lax.reduce_precision(x, exponent, mantissa), x)
