"""Code for other CPUs, run under qemu on a model that has no more than the target's features."""

import re
import subprocess
from importlib import resources
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose

import stepwell
from stepwell.api.recipe import Recipe
from stepwell.checking.files import Options, Status, check_file
from stepwell.cli import demo
from stepwell.errors import RunError
from stepwell.target import host
from tools import emulate

CONFORMANCE = Path(__file__).parents[3] / "shared/conformance/interpret"
BLOCK = resources.files("stepwell.cli").joinpath("demo.mlir").read_text()

FOUR_BITS = """
func.func @main(%q: tensor<72x4x64xi4>, %scales: tensor<72x4xf32>, %x: tensor<4x64xf32>) -> tensor<72xf32> {
  %0 = stablehlo.convert %q : (tensor<72x4x64xi4>) -> tensor<72x4x64xf32>
  %1 = stablehlo.broadcast_in_dim %scales, dims = [0, 1] : (tensor<72x4xf32>) -> tensor<72x4x64xf32>
  %2 = stablehlo.multiply %0, %1 : tensor<72x4x64xf32>
  %3 = stablehlo.dot_general %2, %x, contracting_dims = [1, 2] x [0, 1]
      : (tensor<72x4x64xf32>, tensor<4x64xf32>) -> tensor<72xf32>
  return %3 : tensor<72xf32>
}"""


@pytest.fixture(scope="module", params=[cpu for cpu in emulate.CPUS if cpu != "sve"])
def emulator(request, tmp_path_factory):
    if emulate.tools(request.param) is None:
        pytest.skip("needs qemu-user and a cross gcc")
    return emulate.Emulator(request.param, tmp_path_factory.mktemp(request.param))


def run(emulator, text, weights, x, activations=None):
    recipe = Recipe(Recipe.of(text).source, weights, emulator.target, activations)
    return emulator.call(recipe.build(recipe.prepare()), "main", [x])[0]


def test_a_transformer_block(emulator, monkeypatch):
    """The demo's, with fewer tokens, as emulated arithmetic is slow."""
    text = re.sub(rf"(?<=[<x]){demo.TOKENS}(?=x)", "7", BLOCK)
    monkeypatch.setattr(demo, "TOKENS", 7)
    random = np.random.default_rng(0)
    weights, x = demo.random_weights(random), random.standard_normal((demo.TOKENS, demo.WIDTH), np.float32)
    expected = demo.block(x.astype(np.float64), weights)
    assert_allclose(run(emulator, text, weights, x), expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("activations", "tolerance"), [(None, 1e-5), ("i16", 5e-4), ("i8", 5e-2)])
def test_the_four_bit_product(emulator, activations, tolerance):
    random = np.random.default_rng(0)
    q, scales = random.integers(-8, 8, (72, 4, 64)), random.uniform(0.5, 2, (72, 4)).astype(np.float32)
    x = random.standard_normal((4, 64), np.float32)
    expected = np.einsum("ngk,ng,gk->n", q, scales, x)
    found = run(emulator, FOUR_BITS, {0: q.astype(ml_dtypes.int4), 1: scales}, x, activations)
    assert_allclose(found, expected, atol=tolerance * expected.std())


@pytest.mark.skipif(not CONFORMANCE.is_dir(), reason="needs StableHLO's test files")
@pytest.mark.parametrize("name", ["dot_general", "exponential", "gather", "sort", "while"])
def test_conformance(emulator, name):
    outcome = check_file(CONFORMANCE / f"{name}.mlir", Options(execute=emulator.run_case))
    assert outcome.status is Status.PASSED, outcome.detail


@pytest.mark.parametrize(
    ("target", "cpu", "present", "absent"),
    [
        ("x86_64", "baseline", "xmm", "ymm"),
        ("x86_64", "avx2", "ymm", "zmm"),
        ("x86_64", "avx512", "zmm", "fmla"),
        ("aarch64", "neon", "fmla", "xmm"),
    ],
)
def test_each_cpu_gets_its_own_vectors(target, cpu, present, absent):
    assembly = stepwell.compile(samples.mlp(32), target=target, cpu=cpu).ir("asm")
    assert present in assembly
    assert absent not in assembly


def test_code_for_another_architecture_is_saved_but_not_run(tmp_path):
    other = "aarch64" if host().architecture == "x86_64" else "x86_64"
    module = stepwell.compile(samples.add("f32"), target=other)
    module.save(tmp_path / "other.swm")
    for use in (lambda: module(1, 2), lambda: stepwell.load(tmp_path / "other.swm")):
        with pytest.raises(RunError, match=f"compiled for {other}"):
            use()


@pytest.mark.skipif(emulate.tools("neon") is None, reason="needs qemu-user and a cross gcc")
@pytest.mark.parametrize("suffix", [".o", ".so"])
def test_a_c_library_for_arm(tmp_path, monkeypatch, suffix):
    from click.testing import CliRunner

    from stepwell.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CC", raising=False)
    arguments = ["compile", "-", "--target", "aarch64-linux-gnu", "-o", f"sum{suffix}"]
    assert CliRunner().invoke(main, arguments, samples.add("500000xi32")).exit_code == 0
    Path("main.c").write_text("""
        #include "sum.h"
        static int32_t x[SUM_MAIN_IN0_COUNT], y[SUM_MAIN_OUT0_COUNT];
        static char workspace[SUM_WORKSPACE_BYTES];
        int main(void) {
            sum_context context = {workspace, sum_pool_create(3)};
            for (int i = 0; i < SUM_MAIN_IN0_COUNT; i++) x[i] = i;
            int wrong = sum_main(&context, x, x, y);
            for (int i = 0; i < SUM_MAIN_IN0_COUNT; i++) wrong |= y[i] != 2 * i;
            sum_pool_destroy(context.pool);
            return wrong || !context.pool;
        }""")
    compiler, qemu = emulate.tools("neon")
    subprocess.run([compiler, "main.c", f"sum{suffix}", "-lm", "-pthread", "-Wl,-rpath,.", "-o", "main"], check=True)
    subprocess.run([*qemu, "./main"], check=True)
