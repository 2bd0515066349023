import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from to_linalg.oracles import array, assert_matches_jax, assert_matches_reference, integers


def with_ties(shape, dtype):
    x = array(shape, dtype)
    flat = x.reshape(-1)
    flat[::3] = flat[0]
    if "float" in dtype:
        for offset, special in enumerate([np.nan, -0.0, 0.0, np.inf, -np.inf, -np.nan]):
            flat[offset + 1 :: 11] = special
    return x


@pytest.mark.parametrize("length", [2, 13, 300])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int8", "uint32", "int64", "bool"])
def test_sort_is_stable_and_puts_nan_last(dtype, length):
    def function(x):
        return lax.sort((x, lax.broadcasted_iota("int32", x.shape, 1)), 1)

    assert_matches_jax(function, with_ties((2, length, 3), dtype))


def test_long_rows():
    assert_matches_jax(lambda x: (jnp.argsort(x), jnp.sort(x, descending=True)), with_ties(20_001, "float32"))


def test_several_keys():
    arguments = integers(0, 4, (2, 257)), integers(0, 5, (2, 257), "float32"), array((2, 257), "complex64")
    assert_matches_jax(lambda *arrays: (lax.sort(arrays, num_keys=2), jnp.sort(arrays[2])), *arguments)


@pytest.mark.parametrize(("direction", "left", "right"), [("GT", "x", "y"), ("LT", "y", "x"), ("GT", "y", "x")])
def test_comparator_of_a_key_and_a_captured_value(direction, left, right):
    text = f"""func.func @main(%v: tensor<200xi32>, %m: tensor<i32>) -> tensor<200xi32> {{
      %r = "stablehlo.sort"(%v) ({{
      ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %x = stablehlo.remainder %a, %m : tensor<i32>
        %y = stablehlo.remainder %b, %m : tensor<i32>
        %c = stablehlo.compare {direction}, %{left}, %{right} : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %c : tensor<i1>
      }}) {{dimension = 0, is_stable = true}} : (tensor<200xi32>) -> tensor<200xi32>
      return %r : tensor<200xi32>
    }}"""
    assert_matches_reference(text, array(200, "int32"), np.array(7, "int32"))


@pytest.mark.parametrize("count", [1, 5, 100])
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int32"])
def test_top_k(dtype, count):
    assert_matches_jax(lambda x: lax.top_k(x, count), with_ties((2, 130), dtype))


def test_approximate_top_k():
    assert_matches_jax(lambda x: (lax.approx_max_k(x, 3), lax.approx_min_k(x, 2, 0)), array((6, 40)))


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn"])
def test_small_floats(dtype):
    x = np.array([np.nan, 1, -1, 0, -0.0, 2, -np.nan, 0.5, -3, 4] * 12).astype(dtype)
    assert_matches_jax(lambda x: (jnp.argsort(x), jnp.argsort(x[:9])), x)
