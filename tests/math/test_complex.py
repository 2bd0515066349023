"""Functions of complex numbers on native code, against NumPy's in extended precision."""

import numpy as np
import pytest
from numerics import run, ulp_errors

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_dtype = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])

# Each part of these is accurate by itself, with the sign of a zero choosing the side of a branch cut.
PART_BY_PART = {
    "stablehlo.sqrt": np.sqrt,
    "stablehlo.log": np.log,
    "chlo.asin": np.arcsin,
    "chlo.acos": np.arccos,
    "chlo.atan": np.arctan,
    "chlo.asinh": np.arcsinh,
    "chlo.acosh": np.arccosh,
    "chlo.atanh": np.arctanh,
    "stablehlo.exponential": np.exp,
    "stablehlo.sine": np.sin,
    "stablehlo.cosine": np.cos,
    "chlo.sinh": np.sinh,
    "chlo.cosh": np.cosh,
    "stablehlo.tan": np.tan,
    "stablehlo.tanh": np.tanh,
}
AS_A_WHOLE = {
    "stablehlo.rsqrt": lambda z: 1 / np.sqrt(z),
    "stablehlo.cbrt": lambda z: z ** (1 / np.longdouble(3)),
    "stablehlo.exponential_minus_one": np.expm1,
    "stablehlo.log_plus_one": lambda z: np.log(1 + z),
    "stablehlo.logistic": lambda z: 1 / (1 + np.exp(-z)),
    "stablehlo.sign": lambda z: z / abs(z),
    "chlo.square": np.square,
    "stablehlo.multiply": np.multiply,
    "stablehlo.divide": np.divide,
    "stablehlo.power": np.power,
    "stablehlo.atan2": lambda y, x: -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)),
}
BINARY = ("stablehlo.multiply", "stablehlo.divide", "stablehlo.power", "stablehlo.atan2")


def join(re, im, dtype):
    z = np.empty(np.size(re), dtype)
    z.real, z.imag = np.ravel(re), np.ravel(im)
    return z


def moderate(dtype, seed=0):
    return join(*np.random.default_rng(seed).normal(size=(2, 2000)) * 2, dtype)


def whole_range(dtype, seed=0):
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny, 1e-20, 0.5, 1 - info.eps, 1, 1 + info.eps, 2, info.max])
    scattered = rng.choice([-1, 1], (2, 2000)) * 2 ** rng.uniform(info.minexp - 20, info.maxexp, (2, 2000))
    circle = np.exp(1j * rng.uniform(-4, 4, 500)) * (1 + 2 ** rng.uniform(-30, 0, 500))
    grid = join(*np.meshgrid(np.r_[sizes, -sizes], np.r_[sizes, -sizes]), dtype)
    return np.r_[grid, join(*scattered, dtype), circle.astype(dtype), moderate(dtype, seed)]


@each_dtype
@pytest.mark.parametrize("name", PART_BY_PART)
def test_each_part_is_accurate_over_the_whole_range(name, dtype):
    z = whole_range(dtype)
    actual, exact = run(name, z), PART_BY_PART[name](z.astype(np.clongdouble))
    errors = np.maximum(ulp_errors(actual.real, exact.real), ulp_errors(actual.imag, exact.imag))
    assert errors.max() <= (0.51 if dtype is np.complex64 else 6), z[errors.argmax()]


@each_dtype
@pytest.mark.parametrize("name", AS_A_WHOLE)
def test_the_result_is_accurate_as_a_whole(name, dtype):
    operands = [moderate(dtype, seed) for seed in range(2 if name in BINARY else 1)]
    exact = AS_A_WHOLE[name](*(z.astype(np.clongdouble) for z in operands))
    np.testing.assert_allclose(run(name, *operands), exact, rtol=64 * np.finfo(dtype).eps)


@each_dtype
def test_size_and_quotient_do_not_overflow_early(dtype):
    info = np.finfo(dtype)
    z, w = whole_range(dtype), np.random.default_rng(0).permutation(whole_range(dtype, 1))
    assert ulp_errors(run("stablehlo.abs", z, result=info.dtype), abs(z.astype(np.clongdouble))).max() <= 1.5
    exact = z.astype(np.clongdouble) / w
    errors = abs(run("stablehlo.divide", z, w) - exact) / (info.eps * abs(exact) + info.smallest_subnormal)
    assert errors[abs(exact) < info.max / 2].max() <= 3


@each_dtype
def test_limits_of_quotients_and_powers(dtype):
    infinite = complex(np.inf, np.inf)
    z, w = np.array([[1 + 1j, infinite, 1 + 1j], [0, 2, infinite]], dtype)
    np.testing.assert_array_equal(run("stablehlo.divide", z, w), [infinite, infinite, 0])
    z, w = np.array([[0, 0, 1, 3j], [0, 2 + 1j, np.inf, 0]], dtype)
    np.testing.assert_array_equal(run("stablehlo.power", z, w), [1, 0, 1, 1])


@each_dtype
def test_small_arguments_keep_their_precision(dtype):
    z = moderate(dtype) * dtype(2.0**-60)
    for name in ("stablehlo.log_plus_one", "stablehlo.exponential_minus_one"):
        np.testing.assert_allclose(run(name, z), z, rtol=2 * np.finfo(dtype).eps)


@each_dtype
@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_arrays_shorter_than_a_vector(size, dtype):
    z = moderate(dtype)[:size]
    np.testing.assert_array_equal(run("stablehlo.negate", z), -z)


def test_a_narrow_quotient_has_the_signs_and_limits_of_a_wide_one():
    parts = np.float32([0.0, -0.0, 1, -2, np.inf, -np.inf, np.nan, 3e38, 1e-44])
    z, w = np.stack(np.meshgrid(*[parts] * 4), -1).view(np.complex64).reshape(-1, 2).T.copy()
    with np.errstate(over="ignore"):
        wide = run("stablehlo.divide", z.astype(complex), w.astype(complex)).astype(np.complex64).view(np.float32)
    narrow = run("stablehlo.divide", z, w).view(np.float32)
    np.testing.assert_array_equal(narrow, wide)
    np.testing.assert_array_equal(np.signbit(narrow[wide == 0]), np.signbit(wide[wide == 0]))
