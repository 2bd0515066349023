"""Programs that once fell back to a compile for each shape. A saved module shows that they compile once."""

import numpy as np
import pytest
from building import normal

import stepwell

SWAPPED_IN_A_LOOP = """func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %first = stablehlo.constant dense<true> : tensor<i1>
  %r:3 = stablehlo.while(%more = %first, %a = %x, %b = %y) : tensor<i1>, tensor<?xf32>, tensor<?xf32>
  cond {
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.not %more : tensor<i1>
    stablehlo.return %next, %b, %a : tensor<i1>, tensor<?xf32>, tensor<?xf32>
  }
  return %r#1 : tensor<?xf32>
}"""
PRODUCTS_WITH_A_COMMON_FACTOR = """func.func @main(%x: tensor<?x?xf32>) -> tensor<?x?x2xf32> {
  %rows = shape.shape_of %x : tensor<?x?xf32> -> tensor<2xindex>
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %n = tensor.extract %rows[%c0] : tensor<2xindex>
  %shape = tensor.from_elements %n, %n, %c2 : tensor<3xindex>
  %r = stablehlo.dynamic_reshape %x, %shape : (tensor<?x?xf32>, tensor<3xindex>) -> tensor<?x?x2xf32>
  return %r : tensor<?x?x2xf32>
}"""
BATCH_NORM = """func.func @main(%x: tensor<?x3xf32>, %s: tensor<3xf32>) -> tensor<?x3xf32> {
  %r:3 = "stablehlo.batch_norm_training"(%x, %s, %s) {epsilon = 1.0 : f32, feature_index = 1 : i64}
      : (tensor<?x3xf32>, tensor<3xf32>, tensor<3xf32>) -> (tensor<?x3xf32>, tensor<3xf32>, tensor<3xf32>)
  return %r#0 : tensor<?x3xf32>
}"""
CASES = {
    "swapped in a loop": (SWAPPED_IN_A_LOOP, lambda n: [(n,), (n,)]),
    "products with a common factor": (PRODUCTS_WITH_A_COMMON_FACTOR, lambda n: [(n, 2 * n)]),
    "batch norm": (BATCH_NORM, lambda n: [(n, 3), (3,)]),
}


@pytest.mark.parametrize("name", CASES)
def test_compiled_once(name, tmp_path):
    text, shapes = CASES[name]
    stepwell.compile(text, cache=False).save(tmp_path / "m.swm")
    for n in (1, 19):
        arrays = [normal(*shape) for shape in shapes(n)]
        found = stepwell.load(tmp_path / "m.swm")(*arrays)
        np.testing.assert_allclose(found, stepwell.interpret(text, *arrays), rtol=0, atol=1e-5)
