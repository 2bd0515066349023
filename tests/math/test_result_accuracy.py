"""An op's `result_accuracy` is met, or the op is refused."""

import numpy as np
import pytest
from numerics import CPUS, run, samples, ulp_errors

import stepwell
from stepwell.passes.stablehlo.accuracy import BOUNDS

EXACT = {
    "cbrt": np.cbrt, "cosine": np.cos, "exp2": np.exp2, "exponential": np.exp, "exponential_minus_one": np.expm1,
    "log": np.log, "log2": np.log2, "log_plus_one": np.log1p, "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "rsqrt": lambda x: 1 / np.sqrt(x), "sine": np.sin, "sqrt": np.sqrt, "tan": np.tan, "tanh": np.tanh,
}  # fmt: skip


def asking(fields, mode="TOLERANCE"):
    return f"result_accuracy = #stablehlo.result_accuracy<{fields} mode = #stablehlo.result_accuracy_mode<{mode}>>"


def worst_error(name, dtype, attributes, cpu=None):
    with np.errstate(all="ignore"):
        x = samples(dtype, 1 << 14, 80)
        found = run(name, x, attributes=attributes, cpu=cpu)
        return ulp_errors(found, EXACT[name.removeprefix("stablehlo.")](x.astype(np.longdouble))).max()


@pytest.mark.parametrize("name", BOUNDS)
def test_one_ulp_is_met_in_f32(name):
    assert worst_error(name, np.float32, asking("ulps = 1,")) <= 0.51


@pytest.mark.parametrize("name", BOUNDS)
def test_the_bounds_hold_on_the_plainest_cpu(name):
    assert worst_error(name, np.float32, "", CPUS[-1]) <= BOUNDS[name].single
    assert worst_error(name, np.float64, "", CPUS[-1]) <= BOUNDS[name].double + 0.001  # Long doubles round too.


@pytest.mark.parametrize("attributes", [asking("", "HIGHEST"), asking("rtol = 1.0e-7,"), asking("atol = 1.0e-7,")])
def test_each_way_of_asking_is_honoured(attributes):
    assert worst_error("stablehlo.tanh", np.float32, attributes) <= 0.51


@pytest.mark.parametrize("attributes", [asking("", "DEFAULT"), asking("ulps = 3,"), asking("atol = 1.0e-5,")])
def test_the_usual_code_is_kept_where_it_is_enough(attributes):
    x = np.linspace(-4, 4, 1000, dtype=np.float32)
    np.testing.assert_array_equal(run("stablehlo.tanh", x, attributes=attributes), run("stablehlo.tanh", x))


@pytest.mark.parametrize(
    ("name", "dtype", "attributes", "message"),
    [
        ("tanh", np.float32, asking("rtol = 1.0e-9,"), "in f32, it is within 0.51 ULP at best"),
        ("tanh", np.float16, asking("rtol = 0x3EB0C6F7A0B5ED8D,"), "rtol = 1e-06.*in f16"),
        ("tanh", np.float64, asking("ulps = 1,"), "in f64, it is within 3 ULP at best"),
        ("exponential", np.float32, asking("atol = 1.0e-3,"), "cannot meet its result_accuracy"),
        ("logistic", np.complex64, asking("ulps = 2,"), "no bound on its error is known"),
        ("tanh", np.float32, asking("ulps = 2,", "HIGHEST"), "only if that is TOLERANCE"),
        ("tanh", np.float32, asking("atol = -1.0,"), "tolerances of 0 or more"),
    ],
)
def test_what_cannot_be_met_is_refused(name, dtype, attributes, message):
    with pytest.raises(stepwell.StepwellError, match=message):
        run(f"stablehlo.{name}", np.ones(2, dtype), attributes=attributes)
