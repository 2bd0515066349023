"""Real functions on native code, against results computed with more bits."""

import mpmath
import numpy as np
import pytest
import scipy.special
from numerics import CPUS, FUNCTIONS, WIDTHS, run, run_body, samples, special_values, type_of, ulp_errors, worst_error

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
CASES = [(name, type_, row[k]) for name, row in FUNCTIONS.items() for type_, k in WIDTHS.items() if row[k]]


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("name", "type_", "limit"), CASES)
def test_error_is_within_its_limit(name, type_, limit, cpu):
    error, arguments = worst_error(name, type_, 1 << 15, cpu)
    assert error <= limit, arguments


def test_exact_values_are_exact():
    whole = np.arange(-149, 128, dtype=np.float32)
    powers = np.ldexp(np.float32(1), whole.astype(int))
    np.testing.assert_array_equal(run("math.exp2", whole), powers)
    np.testing.assert_array_equal(run("math.log2", powers), whole)
    np.testing.assert_array_equal(run("math.powf", np.full_like(whole, 2), whole), powers)
    np.testing.assert_array_equal(run("math.cbrt", whole**3), whole)
    np.testing.assert_array_equal(run("math.log10", np.float32([10**k for k in range(11)])), np.arange(11))
    ends = np.float32([-np.inf, -1e9, -200, 0, 200, np.inf])
    for name, expected in {
        "math.exp": [0, 0, 0, 1, np.inf, np.inf],
        "math.expm1": [-1, -1, -1, 0, np.inf, np.inf],
        "math.tanh": [-1, -1, -1, 0, 1, 1],
        "math.erf": [-1, -1, -1, 0, 1, 1],
        "math.erfc": [2, 2, 2, 1, 0, 0],
        "stablehlo.logistic": [0, 0, 0, 0.5, 1, 1],
    }.items():
        np.testing.assert_array_equal(run(name, ends), expected, name)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("name", ["math.tanh", "math.erf", "math.sin"])
def test_odd_functions_are_odd_and_never_pass_one(name, cpu):
    x = np.linspace(0, 11, 1 << 18, dtype=np.float32)
    positive, negative = run(name, np.concatenate([x, -x]), cpu=cpu).reshape(2, -1)
    np.testing.assert_array_equal(positive, -negative)
    assert abs(positive).max() == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 7, -1, -2, 0.5, -0.5, 1.5])
def test_constant_powers(exponent, dtype):
    x, type_ = samples(dtype, 2048, 30), type_of(dtype)
    body = f"%c = arith.constant {float(exponent)} : {type_}\n%y = math.powf %x0, %c : {type_}"
    exact = np.power(x.astype(np.longdouble), np.full(len(x), exponent, np.longdouble))
    assert ulp_errors(run_body(body, [x], type_), exact).max() <= 2


def test_float_to_an_integer_power():
    x, n = (a.ravel() for a in np.meshgrid(special_values(np.float32), np.int32([0, 1, 2, 5, -3, 2**24 + 1])))
    assert ulp_errors(run("math.fpowi", x, n), np.power(x.astype(float), n.astype(float))).max() <= 0.51


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integer_power_wraps(dtype):
    x, n = (a.ravel().astype(dtype) for a in np.meshgrid([-3, -2, -1, 0, 1, 2, 7], [-3, -2, 0, 1, 5, 64, 127]))
    wrapped = [
        pow(int(a), abs(int(k)), 1 << 64) * (k >= 0 or abs(int(a)) == 1) for a, k in zip(x, n.tolist(), strict=True)
    ]
    np.testing.assert_array_equal(run("math.ipowi", x, n), np.array(wrapped, np.uint64).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_classes_of_floats(dtype):
    x = special_values(dtype)
    for name, expected in {
        "math.isnan": np.isnan(x),
        "math.isinf": np.isinf(x),
        "math.isfinite": np.isfinite(x),
        "math.isnormal": np.isfinite(x) & (abs(x) >= np.finfo(dtype).tiny),
        "chlo.is_inf": np.isinf(x),
        "chlo.is_pos_inf": np.isposinf(x),
        "chlo.is_neg_inf": np.isneginf(x),
    }.items():
        np.testing.assert_array_equal(run(name, x, result=bool), expected, name)


def exactly(function, *arrays):
    with mpmath.workdps(40):
        return np.array([np.longdouble(str(function(*map(mpmath.mpf, row)))) for row in zip(*arrays, strict=True)])


def spread(low, high, count=150):
    return np.random.default_rng(0).uniform(low, high, count)


@pytest.mark.parametrize(
    ("name", "exact", "x", "limit"),
    [
        ("chlo.erf_inv", mpmath.erfinv, np.r_[spread(-1, 1), 1 - 2 ** spread(-53, -1)], 3),
        ("chlo.lgamma", lambda x: mpmath.log(abs(mpmath.gamma(x))), np.r_[spread(-2, 3), 2 ** spread(-60, 60)], 8),
        ("chlo.lgamma", lambda x: mpmath.log(abs(mpmath.gamma(x))), np.r_[spread(3, 14), spread(-90, -20)], 8),
        ("chlo.digamma", mpmath.digamma, np.r_[2 ** spread(-60, 0), 2 ** spread(2, 60)], 8),
        ("chlo.bessel_i1e", lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)), spread(-40, 40), 8),
    ],
)
def test_special_functions_in_f64(name, exact, x, limit):
    assert ulp_errors(run(name, x), exactly(exact, x)).max() <= limit


def test_digamma_near_its_roots_and_at_its_poles():
    x = spread(-20, 4)
    np.testing.assert_allclose(run("chlo.digamma", x), exactly(mpmath.digamma, x), rtol=4e-15, atol=4e-15)
    np.testing.assert_array_equal(run("chlo.digamma", np.array([0, -1, -np.inf, np.inf])), [np.nan] * 3 + [np.inf])


def test_zeta():
    s, q = np.r_[spread(1.01, 40), np.round(spread(2, 9))], np.r_[2 ** spread(-8, 12), spread(-60, 0)]
    np.testing.assert_allclose(run("chlo.zeta", s, q), scipy.special.zeta(s, q), rtol=1e-12)
    s, q = np.array([[1, 0.5, 2, 3, 2.5, 2, 1e300], [2, 2, -1, -1, -0.5, np.inf, 2]])
    np.testing.assert_array_equal(run("chlo.zeta", s, q), [np.inf, np.nan, np.inf, np.nan, np.nan, 0, 0])


def test_polygamma():
    n, x = np.round(spread(0, 12))[::-1].copy(), spread(-15, 30)
    exact = exactly(lambda n, x: mpmath.polygamma(int(n), x), n, x)
    np.testing.assert_allclose(run("chlo.polygamma", n, x), exact, rtol=1e-12)
    assert np.isnan(run("chlo.polygamma", np.array([-1, 1.5]), np.array([2.0, 2.0]))).all()
