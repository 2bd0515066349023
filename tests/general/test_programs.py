"""Hand-written programs, compiled and held against the reference interpreter."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from trials import assert_same, random_values

import stepwell
from stepwell import ir
from stepwell.cli import opt
from stepwell.dialects import func

PROGRAMS = opt.split(Path(__file__).with_name("programs.mlir").read_text())
HUGE = 1 << 62


def outcome(function, arrays):
    copies = [array.copy() for array in arrays]
    results = function(*copies)
    return [*(results if isinstance(results, tuple) else () if results is None else [results]), *copies]


@pytest.mark.parametrize("text", PROGRAMS, ids=lambda text: re.search(r"func.func @(\w+)", text)[1])
def test_native_code_matches_the_reference(text):
    (function,) = filter(func.is_public, func.functions(ir.parse(text)))
    module = stepwell.compile(text)
    for rng in map(np.random.default_rng, range(4)):
        arrays = [array for type_ in function["function_type"].inputs for array in random_values(type_, rng, {})]
        expected = outcome(lambda *values: stepwell.interpret(text, *values), arrays)
        for pair in zip(outcome(module, arrays), expected, strict=True):
            assert_same(*map(np.asarray, pair), {"tolerance": 16 * np.finfo(np.float32).eps}, function["sym_name"])


def test_a_global_keeps_its_value_between_calls():
    module = stepwell.compile("""
    ml_program.global private mutable @total(dense<[1, 2]> : tensor<2xi32>) : tensor<2xi32>
    func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
      %old = ml_program.global_load @total : tensor<2xi32>
      %new = arith.addi %old, %x : tensor<2xi32>
      ml_program.global_store @total = %new : tensor<2xi32>
      return %old : tensor<2xi32>
    }""")
    assert [module([10, 20]).tolist() for _ in range(3)] == [[1, 2], [11, 22], [21, 42]]


def reading(body, result):
    """A function of the buffer [0, 1, ... 7] and an index."""
    module = stepwell.compile(f"""
    func.func @main(%m: memref<8xi32>, %i: index) -> tensor<{result}> {{
      %c0 = arith.constant 0 : index
      %all = arith.constant dense<true> : vector<2xi1>
      %none = arith.constant dense<-1> : vector<2xi32>
      %pad = arith.constant -1 : i32
      {body}
      %e = tensor.empty() : tensor<{result}>
      %t = vector.transfer_write %v, %e[%c0] : vector<{result}>, tensor<{result}>
      return %t : tensor<{result}>
    }}""")
    return lambda index: module(np.arange(8, dtype=np.int32), index).tolist()


@pytest.mark.parametrize(
    ("body", "below", "above"),
    [
        ("%x = memref.load %m[%i] : memref<8xi32>\n %v = vector.broadcast %x : i32 to vector<2xi32>", [0, 0], [7, 7]),
        ("%v = vector.load %m[%i] : memref<8xi32>, vector<2xi32>", [0, 1], [6, 7]),
        (
            "%s = memref.subview %m[%i] [2] [3] : memref<8xi32> to memref<2xi32, strided<[3], offset: ?>>\n"
            "%v = vector.transfer_read %s[%c0], %pad : memref<2xi32, strided<[3], offset: ?>>, vector<2xi32>",
            [0, 3],
            [4, 7],
        ),
        (
            "%v = vector.transfer_read %m[%i], %pad {in_bounds = [true]} : memref<8xi32>, vector<2xi32>",
            [-1, -1],
            [-1, -1],
        ),
        (
            "%v = vector.maskedload %m[%i], %all, %none"
            " : memref<8xi32>, vector<2xi1>, vector<2xi32> into vector<2xi32>",
            [-1, -1],
            [-1, -1],
        ),
        (
            "%j = vector.from_elements %i, %c0 : vector<2xindex>\n %v = vector.gather %m[%c0] [%j], %all, %none"
            " : memref<8xi32>, vector<2xindex>, vector<2xi1>, vector<2xi32> into vector<2xi32>",
            [-1, 0],
            [-1, 0],
        ),
        (
            "%v = vector.expandload %m[%i], %all, %none"
            " : memref<8xi32>, vector<2xi1>, vector<2xi32> into vector<2xi32>",
            [0, 1],
            [-1, -1],
        ),
    ],
    ids=["load", "vector-load", "subview", "transfer", "maskedload", "gather", "expandload"],
)
def test_an_index_out_of_bounds_stays_in_the_buffer(body, below, above):
    read = reading(body, "2xi32")
    assert [read(index) for index in (-HUGE, -2, 8, HUGE)] == [below, below, above, above]
    assert read(-1) == (below if below != [-1, -1] else [-1, 0])  # A lane that is inside reads its own element.


@pytest.mark.parametrize(("start", "stored"), [(5, [1, 3, 4]), (6, [0, 1, 3]), (7, [0, 0, 1]), (9, [0, 0, 0])])
def test_a_compressed_store_stops_at_the_end_of_the_buffer(start, stored):
    module = stepwell.compile("""
    func.func @main(%m: memref<8xi32>, %i: index) {
      %mask = arith.constant dense<[true, false, true, true]> : vector<4xi1>
      %v = arith.constant dense<[1, 2, 3, 4]> : vector<4xi32>
      vector.compressstore %m[%i], %mask, %v : memref<8xi32>, vector<4xi1>, vector<4xi32>
      return
    }""")
    memory = np.zeros(16, np.int32)
    module(memory[:8], start)
    assert memory.tolist() == [0] * 5 + stored + [0] * 8


@pytest.mark.parametrize(("addend", "bits"), [("1.0e-30", 0x3F801001), ("-1.0e-30", 0x3F801000), ("0.0", 0x3F801000)])
def test_a_folded_multiply_add_rounds_once(addend, bits):
    """The square of 1 + 2^-12 lies half way between two f32, so the addend decides, however small it is."""
    text = f"""
    func.func @main() -> f32 {{
      %x = arith.constant 0x3F800800 : f32
      %z = arith.constant {addend} : f32
      %r = math.fma %x, %x, %z : f32
      return %r : f32
    }}"""
    assert np.asarray(stepwell.compile(text)()).view(np.uint32) == bits
    assert np.asarray(stepwell.interpret(text)).view(np.uint32) == bits


def test_a_dynamic_size_that_does_not_fit_stops_the_call():
    module = stepwell.compile("""
    func.func @main(%m: memref<8xi32>, %n: index, %stride: index) {
      %one = arith.constant 1 : i32
      %s = memref.subview %m[2] [%n] [%stride] : memref<8xi32> to memref<?xi32, strided<[?], offset: 2>>
      linalg.fill ins(%one : i32) outs(%s : memref<?xi32, strided<[?], offset: 2>>)
      return
    }""")
    buffer = np.zeros(8, np.int32)
    module(buffer, 3, 2)
    module(buffer, 0, 100)
    for size, stride in ((7, 1), (4, 2), (-1, 1), (4, -1), (5, HUGE), (HUGE + 1, 4)):
        with pytest.raises(stepwell.StepwellError, match=r"memref\.subview"):
            module(buffer, size, stride)
    assert buffer.tolist() == [0, 0, 1, 0, 1, 0, 1, 0]


def test_a_check_inside_a_linalg_body_stops_the_call():
    module = stepwell.compile("""
    func.func @main(%x: tensor<40xi32>) -> tensor<40xi32> {
      %c0 = arith.constant 0 : i32
      %y = linalg.map ins(%x : tensor<40xi32>) outs(%x : tensor<40xi32>) (%a: i32) {
        %holds = arith.cmpi sge, %a, %c0 : i32
        cf.assert %holds, "a negative element"
        linalg.yield %a : i32
      }
      %z = arith.addi %y, %y : tensor<40xi32>
      return %z : tensor<40xi32>
    }""")
    x = np.arange(40, dtype=np.int32)
    np.testing.assert_array_equal(module(x), 2 * x)
    with pytest.raises(stepwell.StepwellError, match="a negative element"):
        module(x - 1)


def test_parallel_loops_run_natively():
    text = Path(__file__).parents[1].joinpath("filecheck/general/parallel-loops.mlir").read_text()
    m = np.arange(12, dtype=np.int32).reshape(3, 4)
    module = stepwell.compile(text)
    assert module["reduces"](m) == (m[:, ::2].sum(), 10)
    module["stores"](m)
    assert_array_equal(m[0], [0, 1, 4, 9])
