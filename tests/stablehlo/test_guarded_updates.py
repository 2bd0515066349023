"""A choice between an array and its update gives XLA's values, and costs only the update."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from to_linalg.oracles import array, assert_matches_jax, assert_matches_reference, assert_same

import stepwell
from stepwell import pipeline
from stepwell.ir import Context, parse

ROWS = 64


def read_back(x, i):
    x = x.at[i].add(1)
    return x.at[i + 1].set(2 * x[i])


UPDATES = {
    "set": lambda x, i: x.at[i].set(x[i + 1]),
    "multiply": lambda x, i: x.at[i, 2].multiply(3),
    "slice": lambda x, i: lax.dynamic_update_slice(x, x[:2, :3] + 1, (i, i)),
    "several": lambda x, i: x.at[jnp.stack([i, i + 2, i])].add(1),
    "swap": lambda x, i: x.at[i].set(x[i + 1]).at[i + 1].set(x[i]),
    "read-back": read_back,
}


def run_in_loop(step, *arguments):
    """Checks the values, with indices beyond both ends. Returns how many of its kernels touch the whole array."""

    def function(x, *rest):
        return lax.fori_loop(-ROWS - 2, ROWS + 2, lambda i, x: step(x, i, *rest), x)

    lowered, context = jax.jit(function).lower(*arguments), Context()
    assert_same([stepwell.compile(lowered.as_text(), cache=False)(*arguments)], [lowered.compile()(*arguments)])
    module = parse(lowered.as_text())
    pipeline.lower(module, context, "stablehlo")
    return sum(op.result.type.size == arguments[0].size for op in module.walk("stablehlo.select"))


@pytest.mark.parametrize("name", UPDATES)
def test_one_flag(name):
    assert not run_in_loop(lambda x, i: jnp.where(i % 3 > 0, UPDATES[name](x, i), x), array((ROWS, 8), "int32"))


@pytest.mark.parametrize("name", ["set", "multiply", "slice", "swap"])
def test_a_flag_for_each_of_a_batch(name):
    def step(x, i, periods):
        return jax.vmap(lambda x, period: jnp.where(i % period > 0, x, UPDATES[name](x, i)))(x, periods)

    assert not run_in_loop(step, array((3, ROWS, 8), "int32"), np.int32([2, 3, 5]))


def test_both_branches_of_a_cond_under_vmap():
    def step(x, i, periods):
        def one(x, period):
            return lax.cond(i % period > 0, UPDATES["multiply"], UPDATES["several"], x, i + period)

        return jax.vmap(one)(x, periods)

    run_in_loop(step, array((3, ROWS, 8), "int32"), np.int32([2, 3, 5]))


def test_both_choices_are_updates_at_places_that_differ_in_a_batch():
    def step(x, i, periods):
        def one(x, period):
            return jnp.where(i % period > 0, UPDATES["set"](x, i + period), UPDATES["several"](x, i - period))

        return jax.vmap(one)(x, periods)

    assert not run_in_loop(step, array((3, ROWS, 8), "int32"), np.int32([2, 3, 5]))


def test_a_predicate_that_reads_the_update_is_left_alone():
    def step(x, i):
        new = x.at[i].multiply(3)
        return jnp.where(new.sum() > x.sum(), new, x)

    assert run_in_loop(step, array((ROWS, 8), "int32")) == 1


def test_an_update_that_is_used_elsewhere_is_left_alone():
    def function(x, i):
        new = x.at[i].add(1)
        return jnp.where(i > 3, new, x), new[i]

    assert_matches_jax(function, array((ROWS, 8)), np.int32(2))


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_indices_too_narrow_to_point_past_the_end(dtype, flag):
    numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
    places = np.array([[0], [127], [-1], [5]]).astype(dtype)
    assert_matches_jax(
        lambda x, places, flag: jnp.where(flag, lax.scatter_add(x, places, jnp.ones(4), numbers), x),
        *(array(300), places, np.bool_(flag)),
    )


def test_a_window_that_hangs_over_an_edge_is_cut_off():
    def function(x, new, flags):
        numbers = lax.ScatterDimensionNumbers((0, 1, 2), (), (1, 2))

        def step(i, x):
            return jnp.where(flags[:, None, None], lax.scatter_add(x, jnp.stack([i, i // 2]), new, numbers), x)

        return lax.fori_loop(-5, 20, step, x)

    arguments = array((2, 16, 8), "int32"), array((2, 3, 2), "int32"), np.array([True, False])
    assert_matches_reference(jax.jit(function).lower(*arguments).as_text(), *arguments)
