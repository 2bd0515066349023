"""Linalg programs compute their sizes in scalar arithmetic, and are still built once for all of them."""

import logging

import numpy as np
import pytest

import stepwell

TAIL = """
func.func @main(%x: tensor<?xi32>, %y: tensor<?xi32>) -> tensor<?x2xi32> {{
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %zero = arith.constant 0 : i64
  %two = arith.constant 2 : i64
  %five = arith.constant 5 : i64
  %open = arith.constant 9223372036854775807 : i64
  %length = tensor.dim %x, %c0 : tensor<?xi32>
  %twice = tensor.dim %y, %c0 : tensor<?xi32>
  %n = arith.index_cast %length : index to i64
  %wanted = arith.muli %length, %c2 : index
  %agree = arith.cmpi eq, %twice, %wanted : index
  cf.assert %agree, "y is not twice as long"
  {count}
  %rows = arith.index_cast %count : i64 to index
  %size = arith.muli %rows, %c2 : index
  %start = arith.subi %twice, %size : index
  %tail = tensor.extract_slice %y[%start] [%size] [1] : tensor<?xi32> to tensor<?xi32>
  %shape = tensor.from_elements %rows, %c2 : tensor<2xindex>
  %pairs = tensor.reshape %tail(%shape) : (tensor<?xi32>, tensor<2xindex>) -> tensor<?x2xi32>
  return %pairs : tensor<?x2xi32>
}}"""
COUNTS = {
    "%count = arith.minsi %n, %open : i64": lambda n: n,
    "%count = arith.ceildivsi %n, %two : i64": lambda n: -(-n // 2),
    "%few = arith.cmpi slt, %n, %five : i64\n %count = arith.select %few, %n, %five : i64": lambda n: min(n, 5),
    "%none = arith.cmpi eq, %n, %zero : i64\n %count = arith.select %none, %five, %n : i64": lambda n: n,
}


@pytest.mark.parametrize("count", COUNTS)
def test_a_slice_and_a_reshape_whose_sizes_are_computed(count, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "stepwell"):
        module = stepwell.compile(TAIL.format(count=count))
    assert not caplog.messages
    module.save(tmp_path / "tail.swm")
    saved = stepwell.load(tmp_path / "tail.swm")
    for n in (1, 2, 5, 6, 41):
        x, y = np.zeros(n, np.int32), np.arange(2 * n, dtype=np.int32)
        assert saved(x, y).tolist() == y.reshape(n, 2)[-COUNTS[count](n) :].tolist()
    with pytest.raises(stepwell.StepwellError, match="was saved for"):
        saved(np.zeros(3, np.int32), np.zeros(5, np.int32))
