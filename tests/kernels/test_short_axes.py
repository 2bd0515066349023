"""Transposes with a short axis, which are done by shuffling whole vectors."""

import jax.numpy as jnp
import numpy as np
import pytest
from building import check, compiled_for
from to_linalg.oracles import array, assert_matches_jax


@pytest.mark.parametrize(
    ("short", "dtype"),
    [(2, "float64"), (3, "uint8"), (3, "float32"), (4, "bool"), (5, "int16"), (7, "int32"), (11, "float32")],
)
def test_both_ways_with_a_ragged_end(short, dtype):
    def function(columns, rows):
        return (
            columns.mT,
            rows.mT,
            columns[1, 3:].T,
            np.array(1, dtype) + rows[0, :, 2:].T + columns[0, :-2],
            columns.max(-1),
        )

    assert_matches_jax(function, array((2, 139, short), dtype), array((2, short, 139), dtype), tolerance=1e-6)


@pytest.mark.parametrize("repeats", [2, 3, 4, 5, 7])
def test_bytes_that_are_repeated_and_then_used_twice(repeats, deadline):
    """Without a fence, LLVM's code generator for AVX-512 never finishes these."""

    def function(x):
        y = jnp.repeat(x, repeats, -1)
        return y * y, y + y

    x = np.arange(3 * 200).reshape(3, 200).astype(np.uint8)
    assert compiled_for("x86_64 avx512", function, [x]).code
    check(function, [x], tolerance=0)
