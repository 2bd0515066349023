"""MHLO is read as StableHLO."""

import numpy as np
import pytest

import stepwell

TEXT = """
func.func @main(%x: tensor<2x3xf32> {mhlo.sharding = ""}, %t: !mhlo.token) -> tensor<2xf32> {
  %zero = mhlo.constant dense<0.0> : tensor<f32>
  %zeros = "mhlo.broadcast_in_dim"(%zero) {broadcast_dimensions = dense<> : tensor<0xi64>}
      : (tensor<f32>) -> tensor<2x2xf32>
  %xt = "mhlo.transpose"(%x) {permutation = dense<[1, 0]> : tensor<2xi64>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %p = "mhlo.dot_general"(%x, %xt) {
      dot_dimension_numbers = #mhlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>,
      precision_config = [#mhlo<precision DEFAULT>, #mhlo<"precision HIGHEST">]}
      : (tensor<2x3xf32>, tensor<3x2xf32>) -> tensor<2x2xf32>
  %old = "mhlo.compare"(%p, %zeros) {comparison_direction = #mhlo<"comparison_direction GT">}
      : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xi1>
  %kept = mhlo.select %old, %p, %zeros : tensor<2x2xi1>, tensor<2x2xf32>
  %sum = mhlo.reduce(%kept init: %zero) applies mhlo.add across dimensions = [1]
      : (tensor<2x2xf32>, tensor<f32>) -> tensor<2xf32>
  %most = "mhlo.reduce"(%p, %zero) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %m = mhlo.maximum %a, %b : tensor<f32>
    mhlo.return %m : tensor<f32>
  }) {dimensions = dense<0> : tensor<1xi64>} : (tensor<2x2xf32>, tensor<f32>) -> tensor<2xf32>
  %y = mhlo.add %sum, %most : tensor<2xf32>
  return %y : tensor<2xf32>
}"""


def test_ops_attributes_and_types_are_read_in_both_forms():
    module = stepwell.compile(TEXT)
    assert module(np.float32([[1, 2, 3], [-1, 0, -1]])).tolist() == [28, 4]
    assert "mhlo.add" not in module.ir("stablehlo")


def test_an_op_that_only_mhlo_has_is_refused_by_its_own_name():
    with pytest.raises(stepwell.StepwellError, match=r"'mhlo\.fusion'"):
        stepwell.compile(TEXT.replace('"mhlo.transpose"', '"mhlo.fusion"'))
