"""The pass names of the first release keep working in `stepwell opt`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner
from trials import assert_same

import stepwell
from stepwell import reference
from stepwell.cli import main
from stepwell.ir import parse

PIPELINE = """
transform-apply-and-drop inline scf-parallel-to-for lower-affine linalg-lower-packs vector-unmask-transfers
stablehlo-flatten stablehlo-refine-shapes refine-types stablehlo-dequantize stablehlo-collectives stablehlo-decompose
canonicalize stablehlo-restructure cse stablehlo-preprocess guard-indices stablehlo-to-linalg tensor-decompose
expand-complex linalg-fold-constants linalg-propagate-layout linalg-fuse linalg-split-at-seams linalg-widen-products
linalg-split-reductions linalg-scalarize linalg-split-padding linalg-pack delay-updates form-kernels bufferize
outline-kernels plan-memory vectorize-fft vectorize-narrow-depthwise vectorize-kernels linalg-to-loops
vector-flatten-transfers vector-lower expand-math"""
OTHERS = ("linalg-specialize", "linalg-generalize", "reassociate-quantized-matmul")
SCRIPT = """module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) { transform.yield }
}"""

RNG = np.random.default_rng(0)


def whole(*shape, dtype=np.float32):
    return RNG.integers(-3, 4, shape).astype(dtype)


W, Q, KERNEL = whole(40, 16), whole(64, 48, dtype=np.int8), whole(2, 2, 1, 3)
NUMBERS = ("NHWC", "HWIO", "NHWC")
PROGRAMS = {
    "product": (lambda x: jax.nn.softmax(x @ W.T / 16), whole(6, 16)),
    "quantized": (lambda x: x @ (jnp.asarray(Q).astype(np.float32) * 0.5), whole(2, 64)),
    "depthwise": (
        lambda x: jax.lax.conv_general_dilated(x, KERNEL, (1, 1), "SAME", None, None, NUMBERS, 3),
        whole(1, 3, 20, 3),
    ),
    "fft": (jnp.fft.fft, whole(8, 16, dtype=np.complex64)),
}


@functools.cache
def text_of(name):
    function, x = PROGRAMS[name]
    text = jax.jit(function).lower(x).as_text()
    return text, reference.run(parse(text), [x])[0]


def opt(text, *passes):
    words = ["opt", "-", f"--passes={','.join(passes)}", "--target=x86_64-linux-gnu", "--cpu=avx2"]
    result = CliRunner().invoke(main, words, input=text, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


@functools.cache
def on_linalg():
    return opt(text_of("product")[0], "stablehlo-to-linalg")


@pytest.mark.parametrize("name", [*PIPELINE.split(), *OTHERS])
def test_alone(name):
    (found,) = reference.run(parse(opt(on_linalg(), name)), [PROGRAMS["product"][1]])
    assert_same(found, text_of("product")[1], {"tolerance": 1e-5}, name)


def test_the_transform_interpreter_alone():
    assert "transform.named_sequence" in opt(SCRIPT, "transform-interpreter")


@pytest.mark.parametrize("name", PROGRAMS)
def test_in_the_released_order(name):
    (text, expected), passes = text_of(name), PIPELINE
    if name == "quantized":
        passes = passes.replace("linalg-fuse", "reassociate-quantized-matmul")
    lowered = opt(text, *passes.split())
    assert "linalg." not in lowered and "stepwell.fft" not in lowered and "vector.store" in lowered
    assert ("stepwell.dot" in lowered) == (name == "quantized")
    tolerance = 1e-4 if name == "quantized" else 1e-5  # Its activations are rounded to 16 bits.
    assert_same(stepwell.compile(lowered)(PROGRAMS[name][1]), expected, {"tolerance": tolerance}, name)


@pytest.mark.parametrize(("name", "pass_"), [("fft", "vectorize-fft"), ("depthwise", "vectorize-narrow-depthwise")])
def test_a_vectoriser_takes_only_its_own_kernels(name, pass_):
    early = PIPELINE.partition("vectorize-fft")[0].split()
    assert "vector.store" in opt(text_of(name)[0], *early, pass_)
    assert "vector.store" not in opt(text_of("product")[0], *early, pass_)
