"""argmax and argmin along a long axis."""

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from building import RNG, build
from jax import lax

REWRITE = "find_extreme_then_its_place"


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int32, np.uint16])
def test_ties_infinities_and_nan_go_to_the_first(dtype):
    x = RNG.integers(0, 50, (8, 333)).astype(dtype)
    x[0] = 0
    if dtype in (np.float32, ml_dtypes.bfloat16):
        x[1], x[2], x[3, [200, 7, 332]], x[4], x[4, 9], x[5, 332] = -np.inf, np.inf, np.nan, -0.0, 0.0, np.inf
    built = build(lambda x: (x.argmax(-1), x.argmin(-1)), [x])
    assert built.fired(REWRITE)
    np.testing.assert_array_equal(built.results, [x.astype(float).argmax(-1), x.astype(float).argmin(-1)])


def test_a_reducer_that_keeps_the_last_of_equals_is_left_alone():
    def last_argmax(x):
        def choose(old, new):
            keeps = (old[0] > new[0]) | ((old[0] == new[0]) & (old[1] > new[1]))
            return jnp.where(keeps, old[0], new[0]), jnp.where(keeps, old[1], new[1])

        return lax.reduce(
            (x, lax.broadcasted_iota(np.int32, x.shape, 1)), (np.int32(-(2**31)), np.int32(0)), choose, [1]
        )[1]

    x = RNG.integers(0, 5, (3, 200)).astype(np.int32)
    built = build(last_argmax, [x])
    assert not built.fired(REWRITE)
    np.testing.assert_array_equal(built.results[0], 199 - x[:, ::-1].argmax(-1))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_value_that_is_computed_twice_equals_its_own_maximum(dtype):
    def extremes(a, b):
        x = a[:, None] * b + b
        wide = x.astype(np.float32)
        return x.argmax(-1), (wide == wide.max(-1, keepdims=True)).astype(np.float32).sum(-1)

    a, b = (RNG.normal(size=size).astype(dtype) for size in (64, 3000))
    x = (a[:, None] * b + b).astype(float)
    places, counts = build(extremes, [a, b]).results
    np.testing.assert_array_equal(places, x.argmax(-1))
    np.testing.assert_array_equal(counts, (x == x.max(-1, keepdims=True)).sum(-1))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_maximum_and_minimum_of_every_pair_of_special_values(axis):
    special = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45, 1, -1, 2, -2, 3e38, -3e38])
    common, rare = (each.ravel() for each in np.meshgrid(special, special))
    x = np.repeat(common[:, None], 301, 1)
    x[np.arange(len(x)), RNG.integers(0, 301, len(x))] = rare
    found = build(lambda x: (x.max(axis), x.min(axis)), [x if axis else x.T.copy()]).results
    both_zero, signs = (common == 0) & (rare == 0), np.signbit([common, rare])
    for result, extreme, sign in zip(found, (np.maximum, np.minimum), (signs.all(0), signs.any(0)), strict=True):
        np.testing.assert_array_equal(result, extreme(common, rare))
        np.testing.assert_array_equal(np.signbit(result)[both_zero], sign[both_zero])
