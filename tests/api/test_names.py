"""Arguments by name."""

import numpy as np
import pytest

import stepwell

TEXT = """
func.func @main(%x: tensor<{n}xf32>, %self: tensor<{n}xf32> loc("self")) -> tensor<{n}xf32> {{
  %y = stablehlo.subtract %x, %self : tensor<{n}xf32>
  return %y : tensor<{n}xf32>
}}"""
X, Y = np.float32([5, 7]), np.float32([1, 2])


@pytest.mark.parametrize("verify", [False, True])
@pytest.mark.parametrize("size", ["2", "?"])
def test_names_go_in_any_order_after_the_positions(size, verify):
    module = stepwell.compile(TEXT.format(n=size), verify=verify)
    for result in (module(self=Y, x=X), module(X, self=Y), module["main"](**{"self": Y, "x": X}), module(X, Y)):
        assert result.tolist() == [4, 5]


@pytest.mark.parametrize(
    ("values", "named", "message"),
    [
        ((X,), {"z": Y}, "no argument called 'z'"),
        ((X, Y), {"x": X}, "by position and by name"),
        ((), {"self": Y}, "was not given argument 0"),
    ],
)
def test_a_wrong_name_is_explained(values, named, message):
    with pytest.raises(stepwell.StepwellError, match=message):
        stepwell.compile(TEXT.format(n=2))(*values, **named)
