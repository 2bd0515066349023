"""Mutable globals are one for a module, whatever shapes it is called with."""

import numpy as np
import pytest

import stepwell

TOTALS = """
ml_program.global private mutable @total(dense<250> : tensor<ui8>) : tensor<ui8>
memref.global "private" @calls : memref<i32> = dense<10>
func.func @add(%x: tensor<?xui8>) -> tensor<ui8> {
  %old = ml_program.global_load @total : tensor<ui8>
  %new = stablehlo.reduce(%x init: %old) applies stablehlo.maximum across dimensions = [0]
      : (tensor<?xui8>, tensor<ui8>) -> tensor<ui8>
  ml_program.global_store @total = %new : tensor<ui8>
  return %new : tensor<ui8>
}
func.func @count(%x: tensor<?xf32>) -> i32 {
  %calls = memref.get_global @calls : memref<i32>
  %old = memref.load %calls[] : memref<i32>
  %new = arith.addi %old, %old : i32
  memref.store %new, %calls[] : memref<i32>
  return %new : i32
}
func.func @read() -> tensor<ui8> {
  %now = ml_program.global_load @total : tensor<ui8>
  return %now : tensor<ui8>
}
"""


@pytest.mark.parametrize("verify", [False, True])
def test_all_shapes_and_functions_share_the_globals(verify):
    module = stepwell.compile(TOTALS, verify=verify)
    assert [module["count"](np.zeros(size, np.float32)) for size in (1, 2, 1)] == [20, 40, 80]
    assert [module["add"](np.array(x, np.uint8)) for x in ([252], [1, 2], [253, 0, 0], [0])] == [252, 252, 253, 253]
    assert module["read"]() == 253
    assert stepwell.compile(TOTALS)["read"]() == 250


def test_rng_is_refused_as_only_some_builds_would_have_its_counter():
    draw = """func.func @draw(%low: tensor<f32>, %high: tensor<f32>) -> tensor<2xf32> {
      %shape = stablehlo.constant dense<2> : tensor<1xi64>
      %r = stablehlo.rng %low, %high, %shape, distribution = UNIFORM
          : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<2xf32>
      return %r : tensor<2xf32>
    }"""
    with pytest.raises(stepwell.StepwellError, match="dynamic shapes and globals"):
        stepwell.compile(TOTALS + draw)
