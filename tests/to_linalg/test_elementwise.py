import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from to_linalg.oracles import array, assert_matches_jax, assert_same, native

INTEGERS = ["int8", "uint8", "int32", "uint32", "int64", "uint64"]
SPECIAL_FLOATS = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -1.5, 127.9, 256, -129, 3e9, -3e9, 1e30])


def edge_pairs(dtype):
    info = np.iinfo(dtype)
    edges = [0, 1, 2, 7, info.bits - 1, info.bits, info.bits + 1, info.max, info.min] + [-1, -2, -7] * (info.min < 0)
    return np.meshgrid(np.array(edges, dtype), np.array(edges, dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_edges(dtype):
    shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
    binary = lax.div, lax.rem, lax.max, lax.min, lax.lt, lax.ge, lax.mul, *shifts
    unary = lax.sign, lax.neg, lax.clz, lax.population_count, lax.bitwise_not, lax.square
    assert_matches_jax(lambda x, y: [*(f(x, y) for f in binary), *(f(x) for f in unary)], *edge_pairs(dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
def test_division_and_shifts_by_constants(dtype):
    def function(x):
        constants = np.array([0, 1, -1, 3, 8, 40]).astype(dtype)
        return [f(x, c) for f in (lax.div, lax.rem, lax.shift_left, lax.shift_right_arithmetic) for c in constants]

    assert_matches_jax(function, edge_pairs(dtype)[0][0])


def test_integer_power():
    text = """func.func @main(%x: tensor<8xi32>, %y: tensor<8xi32>) -> tensor<8xi32> {
      %r = stablehlo.power %x, %y : tensor<8xi32>
      return %r : tensor<8xi32>
    }"""
    x, y = np.int32([-2, -1, -1, 1, 0, 5, 3, 0]), np.int32([3, -3, -4, -9, 0, -1, 1001, -1])
    assert_same(native(text, x, y), [np.array([-8, -1, 1, 1, 1, 0, pow(3, 1001, 1 << 32), 0]).astype("int32")])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float16", 1e-3), ("bfloat16", 1e-2)])
def test_power_of_negative_bases(dtype, tolerance):
    x, y = np.meshgrid([-2, -1, -0.5, -0.0, 0, 1, 1.5, -np.inf, np.nan], [-3, -2, -0.5, 0, 0.5, 2, 3, np.inf, np.nan])
    assert_matches_jax(lax.pow, x.astype(dtype), y.astype(dtype), tolerance=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "float8_e5m2"])
def test_convert_saturates_and_sends_nan_to_zero(dtype):
    targets = ["bool", "int4", "uint4", "int8", "uint8", "int32", "uint32", "float16", "bfloat16", "complex64"]
    with np.errstate(over="ignore"):
        assert_matches_jax(lambda x: [x.astype(target) for target in targets], SPECIAL_FLOATS.astype(dtype))


@pytest.mark.parametrize("dtype", ["bool", "int4", "uint4", *INTEGERS])
def test_convert_from_integers(dtype):
    targets = ["bool", "int4", "int8", "uint16", "int32", "float32", "float16"]
    assert_matches_jax(lambda x: [x.astype(target) for target in targets], array(21, dtype))


@pytest.mark.parametrize("dtype", ["int4", "uint4"])
def test_four_bit_tensors_of_odd_size(dtype):
    def function(x, y):
        return x + y, x.T, x[1:, ::2], jnp.concatenate([x, y], 1), jnp.where(x < y, x, y), x.reshape(-1)[::-1]

    assert_matches_jax(function, array((3, 5), dtype), array((3, 5), dtype))


def test_booleans():
    def function(x, y):
        return x + y, x * y, x ^ y, ~x, x < y, x >= y, jnp.maximum(x, y), x @ y.T, x.any(0), x.all(1)

    assert_matches_jax(function, array((5, 3), bool), array((5, 3), bool))


def test_float_edges():
    def function(x, y):
        return lax.max(x, y), lax.min(x, y), x < y, x != y, lax.sign(x), lax.is_finite(x), lax.clamp(x, y, -x)

    assert_matches_jax(function, *np.meshgrid(SPECIAL_FLOATS.astype("float32"), SPECIAL_FLOATS.astype("float32")))


@pytest.mark.parametrize(
    ("source", "shape", "target"),
    [
        ("uint32", (3,), "uint8"),
        ("int8", (3, 4), "float32"),
        ("float64", (), "int16"),
        ("uint8", (5,), "int4"),
        ("uint4", (3, 4), "uint16"),
        ("bfloat16", (3, 2), "uint32"),
    ],
)
def test_bitcast_between_widths(source, shape, target):
    assert_matches_jax(lambda x: lax.bitcast_convert_type(x, target), array(shape, source))
