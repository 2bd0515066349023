"""Compares native code with XLA and with the reference interpreter."""

import jax
import numpy as np

import stepwell

_random = np.random.default_rng(0)


def array(shape, dtype="float32"):
    """Floats near 1 in size, or integers over their whole range."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(_random.random(shape) < 0.5)
    if "int" in dtype.name:
        return np.asarray(_random.integers(0, 1 << 64, shape, np.uint64)).astype(dtype)
    values = _random.standard_normal(shape)
    return np.asarray(values + 1j * _random.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)


def integers(low, high, shape, dtype="int32"):
    return np.asarray(_random.integers(low, high, shape)).astype(dtype)


def _listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def native(text, *arguments):
    return _listed(stepwell.compile(text, cache=False)(*arguments))


def assert_same(found, expected, tolerance=0.0):
    """Floats may differ by `tolerance` times the largest finite value that is expected."""
    for x, y in zip(found, map(np.asarray, expected), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        if "int" in y.dtype.name or y.dtype == bool:
            np.testing.assert_array_equal(x, y)
        else:
            x, y = (z.astype(complex if y.dtype.kind == "c" else float) for z in (x, y))
            np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * np.abs(y[np.isfinite(y)]).max(initial=0))


def assert_matches_jax(function, *arguments, tolerance=0.0):
    with jax.enable_x64(any(x.dtype.name in ("float64", "int64", "uint64", "complex128") for x in arguments)):
        lowered = jax.jit(function, keep_unused=True).lower(*arguments)
        expected = jax.tree.leaves(lowered.compile()(*arguments))
    assert_same(native(lowered.as_text(), *arguments), expected, tolerance)


def assert_matches_reference(text, *arguments, tolerance=0.0):
    assert_same(native(text, *arguments), _listed(stepwell.interpret(text, *arguments)), tolerance)
