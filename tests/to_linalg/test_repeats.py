"""Conversion copies what a rule made of an earlier op of the same form. Ops that only look alike must not share."""

import numpy as np

import stepwell
import stepwell.dialects
from stepwell import ir
from stepwell.passes.to_linalg.convert import stablehlo_to_linalg

TYPE, UNSIGNED, ROW = "tensor<2x2xi32>", "tensor<2x2xui32>", "tensor<2xi32>"
PROGRAM = f"""func.func @main(%x: {TYPE}, %y: {TYPE}, %u: {UNSIGNED}, %v: {UNSIGNED})
    -> ({", ".join([TYPE] * 7 + [UNSIGNED] + [ROW] * 4)}) {{
  %two = stablehlo.constant dense<2> : {TYPE}
  %three = stablehlo.constant dense<3> : {TYPE}
  %table = stablehlo.constant dense<[[1, 2], [3, 4]]> : {TYPE}
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %0 = stablehlo.subtract %x, %x : {TYPE}
  %1 = stablehlo.subtract %x, %y : {TYPE}
  %2 = stablehlo.subtract %y, %x : {TYPE}
  %3 = stablehlo.subtract %x, %two : {TYPE}
  %4 = stablehlo.subtract %x, %three : {TYPE}
  %5 = stablehlo.subtract %x, %table : {TYPE}
  %6 = stablehlo.maximum %x, %y : {TYPE}
  %7 = stablehlo.maximum %u, %v : {UNSIGNED}
  %8 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : ({TYPE}, tensor<i32>) -> {ROW}
  %9 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : ({TYPE}, tensor<i32>) -> {ROW}
  %10 = stablehlo.reduce(%x init: %zero) applies stablehlo.xor across dimensions = [1] : ({TYPE}, tensor<i32>) -> {ROW}
  %11 = stablehlo.reduce(%x init: %one) applies stablehlo.xor across dimensions = [1] : ({TYPE}, tensor<i32>) -> {ROW}
  return {", ".join(f"%{n}" for n in range(12))} : {", ".join([TYPE] * 7 + [UNSIGNED] + [ROW] * 4)}
}}"""


def test_ops_that_look_alike_keep_their_own_values():
    x, y = np.int32([[-5, 7], [11, -2]]), np.int32([[3, -9], [4, 6]])
    arguments = x, y, x.view(np.uint32), y.view(np.uint32)
    found, expected = stepwell.compile(PROGRAM)(*arguments), stepwell.interpret(PROGRAM, *arguments)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_copy_has_the_location_of_the_op_that_it_stands_for():
    module = ir.parse(PROGRAM)
    lines = [op.location.line for op in module.walk("stablehlo.subtract")]
    stablehlo_to_linalg(module, ir.Context())
    assert [op.location.line for op in module.walk("arith.subi")] == lines
