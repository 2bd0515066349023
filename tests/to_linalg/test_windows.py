"""Reductions, scans and convolutions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from to_linalg.oracles import array, assert_matches_jax, assert_matches_reference, assert_same, native

import stepwell


def test_variadic_reduce():
    x = array((5, 37))
    x[1, 20] = x[1, 30] = np.nan
    x[2, 3] = x[2, 33] = 9
    assert_matches_jax(lambda x: (x.argmax(1), x.argmin(0), x.argmax()), x)


def test_narrow_floats_are_summed_in_f32():
    text = """func.func @main(%x: tensor<1024xbf16>) -> (tensor<bf16>, tensor<bf16>) {
      %0 = stablehlo.constant dense<0.0> : tensor<bf16>
      %s = stablehlo.reduce(%x init: %0) applies stablehlo.add across dimensions = [0]
        : (tensor<1024xbf16>, tensor<bf16>) -> tensor<bf16>
      %d = stablehlo.dot %x, %x : (tensor<1024xbf16>, tensor<1024xbf16>) -> tensor<bf16>
      return %s, %d : tensor<bf16>, tensor<bf16>
    }"""
    assert_same(native(text, np.ones(1024, "bfloat16")), [np.array(1024, "bfloat16")] * 2)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((300,), 0), ((3, 9, 2), 1), ((2, 7, 19), 1)])
def test_scans(shape, axis, reverse):
    def function(x):
        return [f(x, axis, reverse) for f in (lax.cumsum, lax.cumprod, lax.cummax, lax.cumlogsumexp)]

    assert_matches_jax(function, array(shape), tolerance=1e-6)


def test_scan_takes_linear_time():
    """A window for each of a million elements would take minutes."""
    assert_matches_jax(jnp.cumsum, array(1 << 20, "int32"))


@pytest.mark.parametrize("start", [0, 5])
def test_prefix_windows_count_their_padding(start):
    text = """func.func @main(%x: tensor<6xi32>, %s: tensor<i32>) -> tensor<6xi32> {
      %r = "stablehlo.reduce_window"(%x, %s) ({
      ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %c = stablehlo.add %a, %b : tensor<i32>
        stablehlo.return %c : tensor<i32>
      }) {window_dimensions = array<i64: 6>, padding = dense<[[5, 0]]> : tensor<1x2xi64>}
        : (tensor<6xi32>, tensor<i32>) -> tensor<6xi32>
      return %r : tensor<6xi32>
    }"""
    assert_matches_reference(text, array(6, "int32"), np.array(start, "int32"))


def test_dilated_windows():
    def function(x):
        return lax.reduce_window(x, -jnp.inf, lax.max, (2, 3), (2, 1), [(1, 2), (-1, 3)], (2, 1), (1, 2))

    assert_matches_jax(function, array((7, 9)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.cumsum(x, 1),
        lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
        lambda x: lax.reduce_window(x, jnp.inf, lax.min, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"),
        lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 3, 2, 1), (1, 2, 3, 1), "SAME"),
    ],
    ids=["cumsum", "max-pool", "min-pool", "sum-pool"],
)
def test_gradients(function):
    assert_matches_jax(jax.grad(lambda x: jnp.sin(function(x)).sum()), array((2, 7, 8, 3)), tolerance=1e-5)


@pytest.mark.parametrize("layouts", [("NCHW", "OIHW", "NCHW"), ("NHWC", "HWIO", "NHWC"), ("CHWN", "WIHO", "HCNW")])
@pytest.mark.parametrize(
    "options",
    [
        {"feature_group_count": 2},
        {"feature_group_count": 4, "window_strides": (2, 1)},
        {"batch_group_count": 2},
        {"lhs_dilation": (2, 3), "rhs_dilation": (2, 1), "padding": [(-1, 2), (3, -2)], "window_strides": (1, 2)},
    ],
    ids=["groups", "depthwise", "batch-groups", "dilated"],
)
def test_convolution_and_its_gradients(options, layouts):
    sizes = {"N": 4, "C": 4, "H": 7, "W": 6}, {"O": 8, "I": 4 // options.get("feature_group_count", 1), "H": 3, "W": 2}
    options = {"window_strides": (1, 1), "padding": "SAME", "dimension_numbers": layouts} | options

    def function(x, kernel):
        y, pullback = jax.vjp(lambda *pair: lax.conv_general_dilated(*pair, **options), x, kernel)
        return y, pullback(y)

    arguments = [array([size[letter] for letter in layout]) for size, layout in zip(sizes, layouts, strict=False)]
    assert_matches_jax(function, *arguments, tolerance=1e-5)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [("uint8", "int8", "int32"), ("bfloat16", "bfloat16", "float32"), ("complex64", "complex64", "complex64")],
)
def test_dot_converts_each_operand_by_its_own_type(left, right, result):
    def function(x, y):
        return lax.dot_general(x, y, (((0, 3), (2, 0)), ((1,), (3,))), preferred_element_type=result)

    assert_matches_jax(function, array((3, 2, 5, 4), left), array((4, 7, 3, 2), right), tolerance=1e-6)


def test_windows_of_nothing_but_padding():
    def function(empty, kernel):
        pooled = lax.reduce_window(empty, 1.0, lax.max, (1, 1, 2), (1, 1, 1), [(0, 0), (0, 0), (2, 1)])
        return pooled, lax.conv_general_dilated(empty, kernel, (1,), [(2, 2)])

    assert_matches_jax(function, array((2, 3, 0)), array((4, 3, 2)))


def test_transposed_convolution():
    def function(x, kernel):
        return lax.conv_transpose(x, kernel, (2, 3), "SAME")

    assert_matches_jax(function, array((2, 9, 8, 16)), array((3, 2, 16, 24)), tolerance=1e-5)


@pytest.mark.parametrize(
    ("dtype", "wide", "narrow"),
    [("float64", "f64", "f32"), ("float64", "f64", "bf16"), ("complex128", "complex<f64>", "complex<f32>")],
)
def test_the_operands_of_a_product_are_not_narrowed_to_its_result(dtype, wide, narrow):
    module = stepwell.compile(f"""func.func @main(%x: tensor<2x{wide}>, %y: tensor<2x{wide}>) -> tensor<{narrow}> {{
      %r = stablehlo.dot_general %x, %y, contracting_dims = [0] x [0]
        : (tensor<2x{wide}>, tensor<2x{wide}>) -> tensor<{narrow}>
      return %r : tensor<{narrow}>
    }}""")
    assert module(np.array([2.0**200, 1], dtype), np.array([2.0**-200, 2], dtype)) == 3
