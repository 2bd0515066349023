"""Sorts, scans, scatters and LAPACK calls deal their independent rows to the threads."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from to_linalg.oracles import array, assert_same, integers

import stepwell
from stepwell.api.recipe import Recipe
from stepwell.report import text
from stepwell.report.profile import profile
from stepwell.runtime.function import Program


def whole(*shape):
    """Their sums are exact in any order."""
    return integers(-4, 5, shape, "float32")


def pooled(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME").sum()


def positive(x):
    return x @ x.mT + 8 * np.eye(x.shape[-1], dtype=x.dtype)


def add_at(x, i, y):
    return x.at[i].add(y)


LAPACK = ("spotrf", "sgesdd", "sgetrf", "potrf")
PROGRAMS = {
    "radix sort": ("sort", jnp.argsort, [whole(3, 23, 200)]),
    "merge sort": ("sort", lambda x: jnp.sort(x, axis=1), [array((37, 21, 5))]),
    "top_k": ("top_k", lambda x: lax.top_k(x, 5), [whole(61, 300)]),
    "scan of elements": ("scan", lambda x: lax.cumsum(x, 1, reverse=True), [whole(101, 60, 3)]),
    "scan of rows": ("scan", lambda x: jnp.cumsum(x, 1), [whole(33, 40, 50)]),
    "scan in bands": ("scan", lambda x: lax.cummax(x, 0), [whole(50, 3 * 1030)]),
    "batch of scatters": ("scatter", jax.vmap(add_at), [whole(29, 7), integers(-9, 9, (29, 400)), whole(29, 400)]),
    "batch in the middle": (
        "scatter",
        jax.vmap(add_at, 1, 1),
        [whole(7, 13, 20), integers(-9, 9, (150, 13)), whole(150, 13, 20)],
    ),
    "shared indices": (
        "scatter",
        lambda x, i, y: x.at[:, :, i].add(y),
        [whole(5, 7, 9, 2), integers(-11, 11, 150), whole(5, 7, 150, 2)],
    ),
    "gradient of pooling": ("select_and_scatter", jax.grad(pooled), [array((3, 5, 21, 21))]),
    "cholesky": ("spotrf", jnp.linalg.cholesky, [positive(array((131, 9, 9)))]),
    "singular values": ("sgesdd", lambda x: jnp.linalg.svd(x, compute_uv=False), [array((3, 30, 5, 9))]),
    "solve": ("sgetrf", jnp.linalg.solve, [positive(array((77, 9, 9))), array((77, 9, 2))]),
    "a matrix to a lane": ("potrf", jnp.linalg.cholesky, [positive(array((1003, 4, 4)))]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_rows_are_tasks_and_give_the_same_values_on_any_threads(name):
    label, function, arguments = PROGRAMS[name]
    lowered = jax.jit(function).lower(*arguments)
    recipe = Recipe.of(lowered.as_text(), cache=False)
    artifact = recipe.build(recipe.prepare(), profile=True)
    (schedule,) = {kernel.schedule for kernel in artifact.kernels if kernel.name == label}
    assert int(schedule.removesuffix(" tasks")) > 1
    alone = jax.tree.leaves(Program(artifact, 1).function("main")(*arguments))
    assert_same(alone, jax.tree.leaves(lowered.compile()(*arguments)), 1e-5 * (label in LAPACK))
    shared = Program(artifact, 5).function("main")
    for _ in range(20):
        assert_same(jax.tree.leaves(shared(*arguments)), alone)


def test_more_rows_than_expected_run_in_rounds(tmp_path):
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 100"), np.float32)
    stepwell.compile(jax.export.export(jax.jit(jnp.sort))(shape)).save(tmp_path / "sort.swm")
    module = stepwell.load(tmp_path / "sort.swm", threads=3)
    for rows in (1, 3, 1500):
        x = array((rows, 100))
        np.testing.assert_array_equal(module(x), np.sort(x))


def test_explain_gives_each_its_own_line():
    def function(x, i):
        return jnp.sort(x.ravel()), jnp.cumsum(x, 1), x.at[i].set(0), jnp.linalg.cholesky(x)

    arguments = positive(array((70, 70))), integers(0, 70, 9)
    found = profile(Recipe.of(jax.jit(function).lower(*arguments).as_text()), None, arguments, 2, 0.01)
    rows = {row[0]: row for row in text.kernel_rows(found)}
    assert [rows[name][1] for name in ("sort", "scan", "scatter", "spotrf")] == ["1"] * 4
    assert [rows[name][-1] for name in ("sort", "scan", "spotrf")] == ["in order", "4 tasks", "a C function"]
    assert sum(each.share for each in found.kernels) <= 1
