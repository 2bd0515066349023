"""The model of many cores, and the tasks that kernels offer them. Nothing here depends on a time."""

import jax
import numpy as np
import pytest
from building import normal

from benchmarks import cores
from stepwell.api.recipe import Recipe
from stepwell.runtime.function import Program

OVERHEAD = cores.START + cores.END


def test_the_critical_path_is_the_busiest_cores():
    assert cores.critical_path(np.ones(64), 32) == pytest.approx(2 + OVERHEAD, abs=1e-9)
    assert cores.critical_path(np.ones(33), 32) == pytest.approx(2, abs=1e-4)
    assert cores.critical_path(np.ones(6), 32) == pytest.approx(1, abs=1e-4)


def test_an_idle_core_steals():
    assert cores.critical_path(np.array([1, 1, 1, 1, 0, 0, 0, 0.0]), 2) == pytest.approx(2, abs=1e-4)


def convolve(x, w):
    return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


@pytest.mark.parametrize(
    ("function", "x", "w", "least"),
    [
        (lambda x, w: x @ w, (1001, 384), (384, 390), 256),
        (convolve, (1, 7, 7, 256), (3, 3, 256, 512), 64),
        (lambda x, w: jax.nn.standardize(x) * w, (1024, 384), (384,), 64),
    ],
)
def test_kernels_have_tasks_for_many_cores_and_any_number_gives_the_same_bits(function, x, w, least):
    x, w = normal(*x), normal(*w)
    recipe = Recipe.of(jax.jit(function).lower(x, w).as_text(), {1: w})
    artifact = recipe.build(recipe.prepare(), profile=True)
    largest = max(artifact.kernels, key=lambda kernel: kernel.flops)
    jobs, tasks, *_ = cores.by_kernel(cores.trace(artifact, (x,), 1, 1), 32)[largest.name]
    assert tasks / jobs >= least
    alone, *shared = (Program(artifact, threads).function("main")(x) for threads in (1, 2, 9))
    np.testing.assert_allclose(alone, function(x, w), atol=1e-5 * np.abs(alone).max())
    np.testing.assert_array_equal(shared, [alone, alone])
