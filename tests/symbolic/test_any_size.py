"""What users do with a program that has `?` sizes: save it, ship it, give it hot shapes, and call it wrongly."""

import gc
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from building import normal
from c_programs import VALGRIND, run_c
from click.testing import CliRunner
from numpy.testing import assert_allclose

import stepwell
from stepwell import target
from stepwell.cli import main
from stepwell.errors import ArgumentError, RunError
from stepwell.runtime import sharing, swm

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
PRODUCT = """
func.func @main(%x: tensor<?x?xf32>, %y: tensor<?x3xf32>) -> (tensor<?x3xf32>, tensor<?x?xf32>) {
  %t = stablehlo.tanh %x : tensor<?x?xf32>
  %p = stablehlo.dot_general %t, %y, contracting_dims = [1] x [0]
    : (tensor<?x?xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
  %f = stablehlo.transpose %x, dims = [1, 0] : (tensor<?x?xf32>) -> tensor<?x?xf32>
  return %p, %f : tensor<?x3xf32>, tensor<?x?xf32>
}"""
LAYER = """
func.func @main(%x: tensor<?x256xf32>, %w: tensor<256x512xf32>) -> tensor<?x512xf32> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
    : (tensor<?x256xf32>, tensor<256x512xf32>) -> tensor<?x512xf32>
  return %y : tensor<?x512xf32>
}"""
SIZES = [(5, 7), (1, 1), (0, 4), (4, 0), (0, 0), (70, 33)]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported(function, *specs, constraints=()):
    scope = jax.export.SymbolicScope(constraints)
    shapes = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(spec, scope=scope), np.float32) for spec in specs]
    return jax.export.export(jax.jit(function))(*shapes)


def check_product(module):
    for m, k in SIZES:
        x, y = normal(m, k), normal(k, 3)
        product, flipped = module(x, y)
        assert_allclose(product, np.tanh(x) @ y, atol=1e-5)
        assert np.array_equal(flipped, x.T)


def test_a_module_is_saved_without_a_call_and_takes_any_size():
    assert CliRunner().invoke(main, ["compile", "-", "-o", "m.swm"], PRODUCT).exit_code == 0
    module = stepwell.load("m.swm")
    check_product(module)
    with pytest.raises(ArgumentError, match=r"saved for .*s0xs1xf32.*s1x3xf32"):
        module(normal(2, 4), normal(5, 3))


def test_version_2_still_runs():
    path = Path(__file__).parent / f"version2-{target.host().architecture}.swm"
    assert path.read_bytes()[8] == 2
    check_product(stepwell.load(path))


def test_a_constraint_is_an_error_before_and_after_saving():
    module = stepwell.compile(exported(lambda x: x.reshape(-1, 2).sum(1), "2 * n", constraints=["n <= 8"]))
    module.save("m.swm")
    for each in (module, stepwell.load("m.swm")):
        assert each(np.ones(16, np.float32)).tolist() == [2] * 8
        for size in (3, 18):
            with pytest.raises(ArgumentError):
                each(np.ones(size, np.float32))


def test_a_result_that_would_overflow_is_an_error():
    module = stepwell.compile(exported(lambda x: x[:, None, None, None] * x[:, None, None] * x[:, None] * x, "n"))
    with pytest.raises(RunError, match="not enough memory"):
        module(np.zeros(1 << 16, np.float32))


def test_hot_shapes_share_the_weights():
    w = normal(256, 512)
    module = stepwell.compile(LAYER, bind={"w": w}, shapes=[[(1, 256)], [(3, 256)], [(96, 256)]])
    module.save("m.swm")
    assert swm.read("m.swm").weights.size < 1.01 * w.nbytes
    function = stepwell.load("m.swm")["main"]
    for rows in (1, 2, 3, 96, 97):
        x = normal(rows, 256)
        assert bool(function.select([x]).sizes.size) == (rows in (2, 97))
        assert_allclose(function(x), x @ w, atol=1e-4)
    with pytest.raises(ArgumentError, match="fits the arguments of no function"):
        stepwell.compile(LAYER, bind={"w": w}, shapes=[[(1, 255)]])


@pytest.mark.parametrize(("cache", "depth"), [(False, 4096), (True, 256), (True, 256)])
def test_the_shapes_of_a_jit_function_share_its_weights(cache, depth):
    w = np.random.default_rng(0).standard_normal((depth, 512), np.float32) / 16
    gc.collect()
    before = len(sharing._in_use)
    function = stepwell.jit(lambda x: x @ w + np.arange(len(x), dtype=np.float32)[:, None], cache=cache)
    for rows in (1, 2, 5, 16, 40):
        x = normal(rows, depth)
        assert_allclose(function(x), x @ w + np.arange(rows)[:, None], atol=1e-4)
    assert len(sharing._in_use) == before + 1


def test_weights_that_differ_in_one_element_are_not_shared():
    w, x = normal(256, 512), np.eye(256, dtype=np.float32)
    other = w.copy()
    other[101, 333] += 1
    modules = [stepwell.compile(LAYER, bind={"w": each}) for each in (w, other, w)]
    assert np.array_equal(modules[0](x), w)
    del modules[0]  # The third has borrowed from it.
    gc.collect()
    modules[1].save("m.swm")
    for module, expected in zip((*modules, stepwell.load("m.swm")), (other, w, w), strict=True):
        assert np.array_equal(module(x), expected)


@needs_cc
def test_a_c_function_takes_sizes():
    stepwell.compile(PRODUCT, cpu="baseline", shapes=[[(5, 7), (7, 3)]]).export("model.o")
    assert "sizes[1]: s1, where axis 1 of argument 0 is s1" in Path("model.h").read_text()
    body = f"""
        const int64_t cases[][MODEL_MAIN_SIZES_COUNT] = {{{", ".join(f"{{{m}, {k}}}" for m, k in SIZES)}}};
        const int64_t bad[][2] = {{{{-1, 4}}, {{4, INT64_MAX}}, {{INT32_MAX, INT32_MAX}}}};
        model_context context = {{0}};
        int64_t shape[2];
        (void)model_main_5x7_7x3;
        for (int i = 0; i < {len(SIZES)}; i++) {{
            int64_t m = cases[i][0], k = cases[i][1];
            float *x = malloc(4 * m * k), *y = malloc(4 * k * 3), *p = malloc(4 * m * 3), *f = malloc(4 * m * k);
            for (int j = 0; j < m * k; j++) x[j] = j % 5 / 4.0f;
            for (int j = 0; j < k * 3; j++) y[j] = j % 7;
            CHECK(model_main_result_shape(cases[i], 1, shape) == MODEL_OK && shape[0] == k && shape[1] == m);
            CHECK(model_main_result_shape(cases[i], 2, shape) == MODEL_BAD_SIZES);
            context.workspace = malloc(model_main_workspace_bytes(cases[i]));
            CHECK(model_main(&context, cases[i], x, y, p, f) == MODEL_OK);
            fwrite(p, 4, m * 3, stdout);
            for (int j = 0; j < 3; j++) {{
                CHECK(model_main(&context, bad[j], x, y, p, f) == MODEL_BAD_SIZES);
                CHECK(!model_main_workspace_bytes(bad[j]) && model_main_result_shape(bad[j], 0, shape));
            }}
            CHECK(model_main(&context, NULL, x, y, p, f) == MODEL_BAD_SIZES);
            free(x), free(y), free(p), free(f), free(context.workspace);
        }}
        CHECK(strstr(model_error(MODEL_BAD_SIZES), "sizes") && strstr(model_error(MODEL_BAD_CONTEXT), "context"));"""
    found = run_c(body, "model.o", prefix=VALGRIND if shutil.which("valgrind") else ())
    products = [
        np.tanh(np.arange(m * k).reshape(m, k) % 5 / 4) @ (np.arange(k * 3).reshape(k, 3) % 7) for m, k in SIZES
    ]
    assert_allclose(np.frombuffer(found, np.float32), np.concatenate(products).ravel(), rtol=1e-5)


@needs_cc
def test_c_callers_pass_sizes_and_never_their_differences():
    program = exported(lambda x, y: x[: y.shape[0]] + y, "a", "b", constraints=["a >= b"])
    stepwell.compile(program).export("model.so")
    run_c(
        """static char memory[4096];
        const int64_t good[] = {3, 2}, bad[] = {2, 3};
        float x[] = {1, 2, 3}, y[] = {10, 20, 30}, z[3] = {0};
        model_context context = {0};
        context.workspace = memory;
        CHECK(model_main(&context, bad, x, y, z) == MODEL_BAD_SIZES && z[0] == 0);
        CHECK(model_main(&context, good, x, y, z) == MODEL_OK && z[0] == 11 && z[1] == 22 && z[2] == 0);""",
        "model.so",
    )
