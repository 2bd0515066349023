"""Ops that only the newest JAX emits."""

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal

import stepwell
import stepwell.dialects
from stepwell import ir


def results(name, element, *arrays):
    """Native code for this CPU and for one without FMA, and the reference."""
    type_, names = f"tensor<{len(arrays[0])}x{element}>", [f"%x{i}" for i in range(len(arrays))]
    body = f"  %y = stablehlo.{name} {', '.join(names)} : {type_}\n  return %y : {type_}"
    text = samples.function(", ".join(f"{each}: {type_}" for each in names), type_, body)
    return [
        *(stepwell.compile(text, cpu=cpu)(*arrays) for cpu in (None, "baseline")),
        stepwell.interpret(text, *arrays),
    ]


@pytest.mark.parametrize(("element", "dtype"), [("f16", np.float16), ("f32", np.float32), ("f64", np.float64)])
def test_fma_rounds_once(element, dtype):
    epsilon = np.finfo(dtype).eps if dtype != np.float16 else dtype(2**-6)
    a, b, c = np.array([[1 + epsilon, 2], [1 - epsilon, 3], [-1, 4]], dtype)
    for found in results("fma", element, a, b, c):
        assert_array_equal(found, np.array([-epsilon * epsilon, 10], dtype), strict=True)


@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_powers_of_two_are_exact(element, dtype):
    exponents = np.array([-140, -3, 0, 1, 13, 127, np.inf, -np.inf], dtype)
    powers = np.array([1 / (1 << 140), 1 / 8, 1, 2, 1 << 13, float(1 << 127), np.inf, 0], dtype)
    for found in results("exp2", element, exponents):
        assert_array_equal(found, powers, strict=True)
    for found in results("log2", element, powers):
        assert_array_equal(found, exponents, strict=True)


@pytest.mark.parametrize("name", ["exp2", "log2"])
def test_complex(name):
    z = np.complex64([1 + 2j, -0.5 + 0.25j, 3, 0])
    with np.errstate(all="ignore"):
        for found in results(name, "complex<f32>", z):
            assert_allclose(found, getattr(np, name)(z), rtol=1e-6)


@pytest.mark.parametrize(("name", "expected"), [("lgamma", [0, np.log(24)]), ("digamma", [-0.5772157, 1.5061177])])
def test_special_functions_as_custom_calls(name, expected):
    text = samples.CUSTOM_CALL.replace("triple", f"cpu_{name}_ffi").replace("3xf32", "2xf32")
    for found in (stepwell.compile(text)([1, 5]), stepwell.interpret(text, [1, 5])):
        assert_allclose(found, expected, atol=2e-6)


@pytest.mark.parametrize("size", ["2", "?"])
def test_a_composite_with_regions_is_its_decomposition(size):
    text = f"""!t = tensor<{size}xf32>
    func.func private @twice(%x: !t) -> !t {{
      %y = stablehlo.add %x, %x : !t
      return %y : !t
    }}
    func.func @main(%x: !t) -> !t {{
      %y = stablehlo.composite "my.twice" %x ({{
      ^bb0(%a: tensor<f32>):
        %b = stablehlo.add %a, %a : tensor<f32>
        stablehlo.return %b : tensor<f32>
      }}, {{
        stablehlo.return %x : !t
      }}) {{decomposition = @twice}} : (!t) -> !t
      return %y : !t
    }}"""
    x = np.float32([1, 2])
    assert_array_equal(stepwell.compile(ir.to_text(ir.parse(text)))(x), 2 * x)
    assert_array_equal(stepwell.interpret(text, x), 2 * x)
