"""Floats narrower than f32, on native code: every value, and every boundary between two values."""

import ml_dtypes
import numpy as np
import pytest
from numerics import CPUS, run, run_body, samples

from stepwell.ir.types import FLOATS, tf32

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_type = pytest.mark.parametrize("type_", [t for t in FLOATS.values() if t.width < 32 and t is not tf32], ids=str)
each_cpu = pytest.mark.parametrize("cpu", CPUS)


def every_value(type_):
    return np.arange(1 << type_.width).astype(f"u{type_.item_bytes}").view(type_.dtype)


def midpoints(type_):
    values = np.unique(every_value(type_).astype(np.float64))
    values = values[np.isfinite(values)]
    values = np.r_[2 * values[0] - values[1], values, 2 * values[-1] - values[-2]]
    return (values[1:] + values[:-1]) / 2


def assert_same(actual, expected):
    """Bit for bit, but any NaN will do for a NaN."""
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[expected == 0]))


@each_cpu
@each_type
def test_widening_is_exact(type_, cpu):
    x = every_value(type_)
    assert_same(run("arith.extf", x, result=np.float32, cpu=cpu), x)


@each_cpu
@each_type
def test_narrowing_matches_ml_dtypes(type_, cpu):
    ties = midpoints(type_).astype(np.float32)
    exact = every_value(type_).astype(np.float32)
    x = np.r_[exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), samples(np.float32, 1 << 14, 500)]
    assert_same(run("arith.truncf", x, result=type_.dtype, cpu=cpu), x.astype(type_.dtype))


@each_cpu
@each_type
def test_f64_is_rounded_once(type_, cpu):
    """One f64 step from a tie rounds as one f32 step from it does, although as an f32 it is the tie."""
    ties = midpoints(type_)
    ties = ties[ties != 0]
    x = np.r_[ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), np.nan, np.inf, 1e300, -1e-300, -0.0]
    ties = ties.astype(np.float32)
    coarse = np.r_[ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)]
    coarse = np.r_[coarse, np.float32([np.nan, np.inf, 3.4028235e38, -1e-45, -0.0])]
    assert_same(run("arith.truncf", x, result=type_.dtype, cpu=cpu), coarse.astype(type_.dtype))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_integers_are_rounded_once(dtype):
    info = np.iinfo(dtype)
    cases = {0: 0, info.max: info.max + 1, info.min: info.min}
    for shift in range(1, info.max.bit_length() - 8):
        cases |= {(257 << shift) + 1: 258 << shift, 257 << shift: 256 << shift, (259 << shift) - 1: 258 << shift}
    if info.min:
        cases |= {-x: -y for x, y in cases.items() if x > 0}
    actual = run("stablehlo.convert", np.array(list(cases), dtype), result=ml_dtypes.bfloat16)
    assert_same(actual, np.array([float(y) for y in cases.values()]))


@each_type
def test_arithmetic_is_rounded_from_f32(type_):
    x, y = np.random.default_rng(0).choice(every_value(type_), (2, 4096))
    wide_x, wide_y = x.astype(np.float32), y.astype(np.float32)
    assert_same(run("arith.mulf", x, y), (wide_x * wide_y).astype(type_.dtype))
    less = run_body(f"%y = arith.cmpf olt, %x0, %x1 : {type_}", [x, y], "i1")
    np.testing.assert_array_equal(less, wide_x < wide_y)


def test_tf32_keeps_the_range_of_f32_and_the_precision_of_f16():
    x = np.random.default_rng(0).uniform(1, 2, 4096).astype(np.float32)
    body = "%t = arith.truncf %x0 : f32 to tf32\n%y = arith.extf %t : tf32 to f32"
    assert_same(run_body(body, [x * np.float32(2**100)], "f32"), x.astype(np.float16).astype(np.float64) * 2.0**100)


@each_type
def test_next_after_visits_every_value(type_):
    values = np.unique(every_value(type_).astype(np.float64))
    values = values[~np.isnan(values)].astype(type_.dtype)
    x, toward = np.r_[values[:-1], values[1:]], np.repeat(values[[-1, 0]], len(values) - 1)
    actual = run("chlo.next_after", x, toward)
    np.testing.assert_array_equal(actual.astype(np.float64), np.r_[values[1:], values[:-1]].astype(np.float64))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reduce_precision_is_a_round_trip_without_subnormals(dtype):
    x = samples(dtype, 1 << 14, 70000)
    x = x[~((abs(x) > 6.1e-5) & (abs(x) < 2**-14))]
    expected = np.where(abs(x) < 2**-14, np.copysign(0, x), x.astype(np.float16))
    attributes = "exponent_bits = 5 : i32, mantissa_bits = 10 : i32"
    assert_same(run("stablehlo.reduce_precision", x, attributes=attributes), expected)
