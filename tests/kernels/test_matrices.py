"""Products on matrix registers. A host without AMX runs the same schedules on their emulation."""

import subprocess

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from building import RNG, compiled_for
from differential.guarded import run_guarded
from jax import lax

import stepwell
from stepwell import pipeline, target
from stepwell.api.recipe import Recipe
from stepwell.dialects.matrix import MATRIX_DOT
from stepwell.errors import StepwellError
from stepwell.ir import DYNAMIC, Context

F32, I8, U8, I32, BF16 = np.float32, np.int8, np.uint8, np.int32, ml_dtypes.bfloat16
AMX = "x86_64", "sapphirerapids"
HOSTS = {"as it is": Context(), "emulated": Context(target=target.host().without_matrices)}


def whole_numbers(*shape, dtype):
    """Floats are small, so that they are exact in bf16 and their sum is the same in any order."""
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in (I8, U8) else (-4, 4)
    return RNG.integers(low, high, shape, endpoint=True).astype(dtype)


def convolve(x, w, stride=1, layout=("NHWC", "HWIO", "NHWC"), **options):
    return lax.conv_general_dilated(x, w, (stride, stride), "SAME", dimension_numbers=layout, **options)


def integers(x, w):
    return x.astype(I32) @ w.astype(I32)


def attention(q, k, v):
    """With a softmax that is exact."""
    scores = jnp.einsum("qhd,khd->hqk", q, k)
    return jnp.einsum("hqk,khd->qhd", jnp.sign(scores - scores.max(-1, keepdims=True) + 9), v)


def emitted(source, arrays, weights, shapes=None):
    """The module with its kernels written for AMX. The last arrays are its weights."""
    bind = dict(list(enumerate(arrays))[len(arrays) - weights :])
    recipe = Recipe.of(source, bind, *AMX, precision="medium", cache=False)
    module = recipe.prepare(shapes and {"main": [shapes]}, static=not shapes).module
    pipeline.lower(module, recipe.context(), "vector")
    assert module.walk(MATRIX_DOT)
    return module


PROGRAMS = {
    "whole tiles": (jnp.dot, [(64, 64, F32), (64, 64, F32)], 1),
    "one register": (jnp.dot, [(13, 128, F32), (128, 16, F32)], 1),
    "ragged": (lambda x, w, b: jax.nn.relu(x @ w + b), [(83, 200, F32), (200, 91, F32), (91, F32)], 2),
    "in place": (lambda y, x, w: y + x @ w, [(49, 48, F32), (49, 96, F32), (96, 48, F32)], 1),
    "no weights": (lambda x, w: x @ w.T, [(70, 256, F32), (40, 256, F32)], 0),
    "two layers": (lambda x, v, w: jnp.sign(x @ v) @ w, [(2, 20, 64, BF16), (64, 96, F32), (96, 32, F32)], 2),
    "strips": (lambda x, w: (y := x @ w) - y.max(1, keepdims=True), [(75, 64, F32), (64, 48, F32)], 1),
    "batches": (jnp.matmul, [(3, 70, 200, F32), (3, 200, 48, F32)], 0),
    "transposed batches": (lambda x, w: jnp.einsum("bkm,nbk->nmb", x, w), [(2, 64, 80, F32), (48, 2, 64, F32)], 0),
    "attention": (attention, [(96, 2, 32, F32)] * 3, 0),
    "small image": (convolve, [(1, 7, 7, 32, F32), (3, 3, 32, 48, F32)], 1),
    "strided": (lambda x, w: convolve(x, w, 2), [(2, 9, 37, 16, F32), (3, 3, 16, 32, F32)], 1),
    "channels first": (
        lambda x, w: convolve(x * 2, w, 1, ("NCHW", "OIHW", "NCHW")),
        [(1, 64, 6, 15, F32), (32, 64, 1, 1, F32)],
        1,
    ),
    "signed bytes": (integers, [(45, 192, I8), (192, 50, I8)], 1),
    "unsigned bytes": (integers, [(33, 128, U8), (128, 64, I8)], 1),
    "unsigned weights": (integers, [(33, 128, I8), (128, 64, U8)], 1),
    "bytes with no weights": (integers, [(64, 256, I8), (256, 64, I8)], 0),
    "image of bytes": (
        lambda x, w: convolve(x, w, preferred_element_type=I32),
        [(1, 5, 14, 64, I8), (3, 3, 64, 32, I8)],
        1,
    ),
}


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_products_are_exact_and_stay_inside_their_buffers(name, host):
    function, types, weights = PROGRAMS[name]
    arrays = [whole_numbers(*shape, dtype=dtype) for *shape, dtype in types]
    lowered = jax.jit(function, donate_argnums=(0,) if name == "in place" else ()).lower(*arrays)
    artifact = pipeline.assemble(emitted(lowered, arrays, weights), HOSTS[host])
    for threads, at_start in ((1, False), (3, True)):
        (found,) = run_guarded(artifact, arrays[: len(arrays) - weights], [], threads, at_start)
        assert np.array_equal(found, function(*arrays))


@pytest.mark.parametrize("name", ["ragged", "small image", "unsigned weights"])
def test_the_interpreter_agrees_and_the_text_reads_back(name):
    function, types, weights = PROGRAMS[name]
    arrays = [whole_numbers(*shape, dtype=dtype) for *shape, dtype in types]
    text = stepwell.ir.to_text(emitted(jax.jit(function).lower(*arrays), arrays, weights))
    free = arrays[: len(arrays) - weights]
    assert np.array_equal(stepwell.compile(text)(*free), function(*arrays))
    assert np.array_equal(stepwell.interpret(text, *free), function(*arrays))


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize(
    ("function", "spec", "w", "shapes"),
    [
        (jnp.dot, "n, 64", (64, 48), [(n, 64) for n in (1, 15, 16, 17, 31, 32, 33, 100)]),
        (convolve, "n, h, w, 32", (3, 3, 32, 32), [(1, 1, 1, 32), (2, 3, 17, 32), (1, 4, 40, 32)]),
        (convolve, "1, h, 9, 32", (3, 3, 32, 32), [(1, h, 9, 32) for h in (1, 2, 5)]),
    ],
)
def test_any_number_of_rows(function, spec, w, shapes, host):
    w, x = whole_numbers(*w, dtype=F32), jax.ShapeDtypeStruct(jax.export.symbolic_shape(spec), F32)
    exported = jax.export.export(jax.jit(function))(x, w)
    unknown = tuple(size if isinstance(size, int) else DYNAMIC for size in x.shape)
    artifact = pipeline.assemble(emitted(exported, [x, w], 1, (unknown,)), HOSTS[host])
    for shape in shapes:
        x = whole_numbers(*shape, dtype=F32)
        assert np.array_equal(run_guarded(artifact, [x], [], 2, False)[0], function(x, w))


@pytest.mark.parametrize(
    ("function", "dtype", "precision", "instruction"),
    [(jnp.dot, F32, "medium", "tdpbf16ps"), (integers, I8, "highest", "tdpbusd"), (jnp.dot, BF16, "high", None)],
)
def test_only_code_that_uses_the_registers_needs_them(function, dtype, precision, instruction):
    arrays = [whole_numbers(64, 64, dtype=dtype)] * 2
    options = {"bind": {1: arrays[1]}, "target": AMX[0], "cpu": AMX[1], "precision": precision}
    assembly = stepwell.compile(jax.jit(function).lower(*arrays), **options).ir("asm")
    assert instruction in assembly if instruction else "tile" not in assembly
    artifact = compiled_for(" ".join(AMX), function, arrays, bound=[1], precision=precision)
    assert artifact.target.has_matrices == bool(instruction)


def test_attentions_scores_stay_in_their_kernel():
    arrays = [whole_numbers(512, 2, 32, dtype=F32)] * 3
    artifact = compiled_for(" ".join(AMX), attention, arrays, precision="medium")
    assert any("strips" in kernel.schedule and "matrices" in kernel.schedule for kernel in artifact.kernels)
    assert artifact.entries[0].workspace_bytes < 512 * 512 * 2  # One head's probabilities, in bf16.


def test_a_c_program_need_not_ask_for_the_registers_and_keeps_their_shapes(tmp_path):
    x, w = np.ones((28, 256), I8), np.tile(np.int8([[100], [-99]]), (128, 32))
    stepwell.compile(jax.jit(integers).lower(x, w), bind={1: w}).export(tmp_path / "product.so")
    (tmp_path / "main.c").write_text(
        """#include <stdlib.h>
        #include <string.h>
        #include "product.h"
        int main(void) {
          static int8_t x[28 * 256], before[64] = {[0] = 1, [16] = 64, [48] = 16}, after[64];
          static int32_t y[28 * 32];
          product_context context = {malloc(PRODUCT_WORKSPACE_BYTES + 1), product_pool_create(2)};
          memset(x, 1, sizeof x);
          if (product_main(&context, x, y)) return 1;
        #if HAS_AMX
          __asm__ volatile("ldtilecfg %0" ::"m"(before));
          product_main(&context, x, y);
          __asm__ volatile("sttilecfg %0" : "=m"(after));
          if (memcmp(before, after, 64)) return 2;
        #endif
          return y[800];
        }"""
    )
    subprocess.run(
        ["gcc", f"-DHAS_AMX={target.host().has_matrices:d}", "main.c", tmp_path / "product.so", "-lm"],
        cwd=tmp_path,
        check=True,
    )
    assert subprocess.run([tmp_path / "a.out"], env={"LD_LIBRARY_PATH": tmp_path}, check=False).returncode == 128


@pytest.mark.parametrize(
    ("lhs", "rhs", "output", "message"),
    [
        ("1x17x4xi32", "1x4x4xi32", "1x1x17x4xf32", "from 1 to 16"),
        ("3x4x4xi32", "1x4x4xi32", "3x1x4x4xf32", "1 or 2"),
        ("1x4x4xi32", "1x5x4xi32", "1x1x4x4xi32", "only m dynamic"),
        ("1x4x4xi32, strided<[32, 8, 2]>", "1x4x4xi32", "1x1x4x4xi32", "contiguous"),
        ("1x4x4xf32", "1x4x4xf32", "1x1x4x4xf32", "words of i32"),
    ],
)
def test_what_the_registers_cannot_hold_is_refused(lhs, rhs, output, message):
    types = [f"memref<{each}>" for each in (lhs, rhs, output)]
    text = f"""func.func @main(%a: {types[0]}, %b: {types[1]}, %c: {types[2]}) {{
      "stepwell.matrix_dot"(%a, %b, %c) : ({", ".join(types)}) -> ()
      return
    }}"""
    with pytest.raises(StepwellError, match=message):
        stepwell.compile(text)
