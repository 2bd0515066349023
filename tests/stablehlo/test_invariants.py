"""What does not change is computed once, unless keeping it would cost more."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from to_linalg.oracles import array, assert_matches_jax, integers

from stepwell import pipeline
from stepwell.ir import Context, parse


def lowered(function, *arguments):
    module = parse(jax.jit(function).lower(*arguments).as_text())
    pipeline.lower(module, Context(), "stablehlo")
    return module


def waves(rows):
    return jnp.sin(jnp.arange(rows)[:, None] * jnp.linspace(0, 0.01, 128))


TABLES = {
    "reduced": lambda x: x + jnp.ones((128, 900)).at[3, 4].set(9).sum(1),
    "waves": lambda x: x * waves(50),
    "broadcast": lambda x: x + jnp.broadcast_to(waves(50), (3, 50, 128)),
    "product": lambda x: x + waves(50).T @ waves(50),
    "in a loop": lambda x: lax.fori_loop(0, 20, lambda _, x: x / 2 + waves(50).max(0), x),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_costly_table_is_made_at_compile_time(name):
    module = lowered(TABLES[name], array(128))
    assert not module.walk("stablehlo.sine", "stablehlo.reduce", "stablehlo.scatter", "stablehlo.dot_general")
    assert all(op.result.type.size <= 128 * 128 or op["value"].is_splat for op in module.walk("stablehlo.constant"))
    assert_matches_jax(TABLES[name], array(128), tolerance=1e-5)


def test_a_cheap_mask_or_a_huge_table_stays_as_it_is_written():
    assert lowered(jnp.tril, array((400, 400))).walk("stablehlo.compare")
    assert lowered(lambda x: x * waves(20_000), array(128)).walk("stablehlo.sine")


def in_loops(module):
    return {op.name.removeprefix("stablehlo.") for loop in module.walk("stablehlo.while") for op in loop.walk()}


@pytest.mark.parametrize("steps", [0, 3])
def test_what_nested_loops_share_is_computed_before_them(steps):
    def function(x, w, steps):
        def inner(i, x):
            return jnp.tanh(x @ jax.nn.softmax(w)) + i

        return lax.fori_loop(0, steps, lambda _, x: lax.fori_loop(0, steps, inner, x), x)

    arguments = array(40), array((40, 40)), np.int32(steps)
    assert not in_loops(lowered(function, *arguments)) & {"exponential", "reduce"}
    assert_matches_jax(function, *arguments, tolerance=1e-5)


def test_narrow_weights_stay_narrow_in_a_loop():
    def function(x, codes, table, steps):
        def step(_, x):
            w = table[codes] * table[0] + table[1]
            return jnp.tanh(x @ w + w.mean(0))

        return lax.fori_loop(0, steps, step, x)

    arguments = array(64), integers(0, 16, (64, 64), "int8"), array(16) / 8, np.int32(3)
    found = in_loops(lowered(function, *arguments))
    assert "gather" in found
    assert "reduce" not in found
    assert_matches_jax(function, *arguments, tolerance=1e-5)
