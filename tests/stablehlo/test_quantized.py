"""Quantized ops on native code, against the specification's formulas in NumPy."""

import numpy as np
import pytest

import stepwell

RNG = np.random.default_rng(0)


def quantized(x, scale, zero, least=-128, greatest=127):
    return np.clip(np.rint(np.float32(x) / np.float32(scale) + np.float32(zero)), least, greatest)


def test_quantizing_rounds_to_even_and_keeps_to_the_limits():
    type_ = "tensor<2x4x!quant.uniform<u8<2:200>:f32:0, {0.5:3, 2.0:100}>>"
    module = stepwell.compile(f"""func.func @main(%x: tensor<2x4xf32>) -> ({type_}, tensor<2x4xf32>) {{
      %0 = stablehlo.uniform_quantize %x : (tensor<2x4xf32>) -> {type_}
      %1 = stablehlo.uniform_dequantize %0 : ({type_}) -> tensor<2x4xf32>
      return %0, %1 : {type_}, tensor<2x4xf32> }}""")
    stored, restored = module(np.array([[0.25, 0.75, -9, np.inf], [1, 3, -1e30, 500]], np.float32))
    assert stored.dtype == np.uint8
    np.testing.assert_array_equal(stored, [[4, 4, 2, 200], [100, 102, 2, 200]])
    np.testing.assert_array_equal(restored, [[0.5, 0.5, -0.5, 98.5], [0, 4, -196, 200]])


def test_a_product_of_quantized_operands():
    module = stepwell.compile("""
    !x = tensor<3x8x!quant.uniform<i8:f32, 0.5:-100>>
    !w = tensor<8x2x!quant.uniform<i8:f32:1, {0.25, 0.125}>>
    !r = tensor<3x2x!quant.uniform<i8:f32, 64.0:7>>
    func.func @main(%x: !x, %w: !w) -> !r {
      %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (!x, !w) -> !r
      return %0 : !r }""")
    x, w = (RNG.integers(-128, 128, shape, np.int8) for shape in ((3, 8), (8, 2)))
    np.testing.assert_array_equal(module(x, w), quantized((x + 100.0) * 0.5 @ (w * [0.25, 0.125]), 64, 7))


def test_a_reduction_in_a_wider_quantized_type():
    module = stepwell.compile("""
    !e = !quant.uniform<i8:f32, 0.5:1>
    !sum = tensor<!quant.uniform<i32:f32, 0.25>>
    !r = tensor<2x!quant.uniform<i32:f32, 0.25>>
    func.func @main(%x: tensor<2x9x!e>) -> !r {
      %zero = stablehlo.constant() <{value = dense<1> : tensor<i8>}> : () -> tensor<!e>
      %0 = stablehlo.reduce(%x init: %zero) across dimensions = [1] : (tensor<2x9x!e>, tensor<!e>) -> !r
      reducer(%a: !sum, %b: !sum) {
        %1 = stablehlo.add %a, %b : !sum
        stablehlo.return %1 : !sum
      }
      return %0 : !r }""")
    x = RNG.integers(-128, 128, (2, 9), np.int8)
    np.testing.assert_array_equal(module(x), 2 * (x - 1.0).sum(1))


@pytest.mark.parametrize("name", ["transpose", "broadcast_in_dim"])
def test_scales_must_move_with_their_axis(name):
    def program(axis):
        before, after = (f"tensor<2x2x!quant.uniform<i8:f32:{each}, {{1.0, 0.5}}>>" for each in (0, axis))
        return f"""func.func @main(%x: {before}) -> tensor<2x2xf32> {{
          %moved = stablehlo.{name} %x, dims = [1, 0] : ({before}) -> {after}
          %r = stablehlo.uniform_dequantize %moved : ({after}) -> tensor<2x2xf32>
          return %r : tensor<2x2xf32>
        }}"""

    assert stepwell.compile(program(1))(np.int8([[1, 2], [6, 8]])).tolist() == [[1, 3], [2, 4]]
    with pytest.raises(stepwell.StepwellError, match="quantized along axis 1"):
        stepwell.compile(program(0))
