import pytest
from to_linalg.oracles import native

import stepwell


def test_every_op_that_cannot_be_converted_is_listed_with_its_place():
    text = """func.func @main(%a: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
      %x = stablehlo.custom_call @lapack_sgees_ffi(%a) : (tensor<2x2xf32>) -> tensor<2x2xf32>
      %y = stablehlo.negate %x : tensor<2x2xf32>
      %z = stablehlo.custom_call @lapack_sgehrd_ffi(%y) : (tensor<2x2xf32>) -> tensor<2x2xf32>
      return %y, %z : tensor<2x2xf32>, tensor<2x2xf32>
    }"""
    with pytest.raises(stepwell.StepwellError, match=r"(?s)2 ops cannot be compiled.*:2:12: .*sgees.*:4:12: .*sgehrd"):
        native(text)
