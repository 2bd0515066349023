"""Unchanged programs of JAX's libraries. They need the `libraries` extra."""

import runpy
from pathlib import Path

import jax
import pytest
from numpy.testing import assert_allclose

import stepwell.jax
from benchmarks.libraries import PROGRAMS

for library in ("blackjax", "diffrax", "equinox", "flax", "numpyro", "optax"):
    pytest.importorskip(library)

MAIN_PROGRAMS = {"diffrax": "jit_loss", "numpyro": "jit__fori_collect_loop", "blackjax": "jit_sample"}


@pytest.fixture(scope="module", autouse=True)
def xla_compiles_quickly():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_library_gives_xlas_results(name, compiled):
    work = PROGRAMS[name](small=True)
    expected = work()
    with stepwell.jax.enable(strict=True):
        found = work()
    assert (MAIN_PROGRAMS.get(name, "jit_step"), "stepwell") in compiled()
    assert len(set(expected.flat)) > 2, "the program did no work"
    assert_allclose(found, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


def test_the_example_learns(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "accuracy 100%" in printed
    assert "stepwell compiled jit_step" in printed
