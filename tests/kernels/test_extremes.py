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
