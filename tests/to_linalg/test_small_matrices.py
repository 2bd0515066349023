"""Batches of small factorisations, which run a matrix to a lane, against LAPACK under XLA."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from to_linalg.oracles import array, assert_matches_jax, native

import stepwell

TOLERANCES = {"float32": 2e-5, "float64": 1e-13}


def everything(x):
    return *lax.linalg.lu(x), *jnp.linalg.qr(x), jnp.linalg.svdvals(x)


def test_the_library_is_not_called():
    def function(x):
        return *everything(x), jnp.linalg.cholesky(x), jnp.linalg.eigvalsh(x), jnp.linalg.inv(x)

    text = jax.jit(function).lower(array((16, 2, 2))).as_text()
    assert "extern_call" not in stepwell.compile(text, cache=False).ir("linalg")


@pytest.mark.parametrize(
    ("shape", "dtype"), [((19, 5, 3), "float32"), ((2, 9, 2, 4), "float64"), ((32, 1, 1), "float32")]
)
def test_oblong_matrices_and_degenerate_ones(shape, dtype):
    x = array(shape, dtype)
    flat = x.reshape(-1, *shape[-2:])
    flat[0], flat[1], flat[2, :, 0] = 0, -np.eye(*shape[-2:]), 0
    assert_matches_jax(everything, x, tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize(("size", "dtype"), [(8, "float32"), (3, "float64")])
def test_symmetric_matrices_are_read_from_one_triangle(size, dtype):
    x = array((21, size, size), dtype) / 2 + size * np.eye(size, dtype=dtype)
    x[3, -1, -1], x[4], x[5] = -1, 1, np.diag(np.arange(size, 0, -1))

    def function(x):
        values = jnp.linalg.eigvalsh(x, "U" if size < 8 else "L", symmetrize_input=False)
        return lax.linalg.cholesky(x, symmetrize_input=False), values

    assert_matches_jax(function, x, tolerance=TOLERANCES[dtype])


def test_every_form_of_triangular_solve():
    def function(a, b):
        return [
            lax.linalg.triangular_solve(
                a, b if left else b.mT, left_side=left, lower=lower, transpose_a=transpose, unit_diagonal=left == lower
            )
            for left, lower, transpose in itertools.product((False, True), repeat=3)
        ]

    assert_matches_jax(function, array((16, 3, 3)) + 4 * np.eye(3, dtype="float32"), array((16, 3, 2)), tolerance=1e-5)


def test_each_matrix_keeps_its_accuracy_whatever_its_scale_and_its_neighbours():
    x = array((16, 4, 4))
    x[1::2] = x[1::2, :, :1] * x[1::2, :1]  # Of rank 1.
    x += x.mT
    scales = np.float32(10.0 ** np.linspace(-36, 36, 16))[:, None]
    scaled = x * scales[..., None]
    scaled[6, 2, 1], scaled[7, 0, 0] = np.nan, np.inf

    def function(x):
        return jnp.linalg.eigvalsh(x), jnp.linalg.svdvals(x), abs(jnp.linalg.qr(x)[1][:, 0])

    found = native(jax.jit(function).lower(scaled).as_text(), scaled)
    wide, finite = x.astype(float), ~np.isin(np.arange(16), (6, 7))
    expected = np.linalg.eigvalsh(wide), np.linalg.svdvals(wide), abs(np.linalg.qr(wide)[1][:, 0])
    for result, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose((result / scales)[finite], exact[finite], atol=1e-5)
    assert np.isnan(found[0][~finite]).all()
    assert np.isnan(found[1][~finite]).all()
