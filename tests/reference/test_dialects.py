"""The reference on each dialect below StableHLO, against values that are worked out by hand or by NumPy."""

import sys

import ml_dtypes
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal

import stepwell.dialects
from stepwell import reference
from stepwell.errors import ArgumentError, RunError
from stepwell.ir import parse, verify


def run(text, *arrays, **options):
    module = parse(text)
    verify(module)
    return reference.run(module, arrays, **options)


def floats(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize(
    ("name", "x", "y", "expected"),
    [
        ("divsi", -7, 2, -3), ("divsi", 5, 0, -1), ("divsi", -128, -1, -128), ("remsi", -7, 2, -1), ("remsi", 5, 0, 5),
        ("divui", -2, 2, 127), ("floordivsi", -7, 2, -4), ("ceildivsi", 7, 2, 4), ("ceildivui", -1, 2, -128),
        ("shrui", -128, 7, 1), ("shrsi", -128, 7, -1), ("shli", 3, 7, -128), ("maxui", -1, 1, -1), ("muli", 16, 17, 16),
    ],
)  # fmt: skip
def test_integers_are_read_as_the_op_says(name, x, y, expected):
    text = f"func.func @f(%x: i8, %y: i8) -> i8 {{ %z = arith.{name} %x, %y : i8  return %z : i8 }}"
    assert run(text, np.int8(x), np.int8(y)) == [expected]


def test_narrowing_rounds_once():
    text = "func.func @f(%x: f64) -> bf16 { %y = arith.truncf %x : f64 to bf16  return %y : bf16 }"
    assert run(text, np.float64(1 + 2**-8 + 2**-40)) == [ml_dtypes.bfloat16(1 + 2**-7)]


def test_fma_rounds_once():
    text = "func.func @f(%x: f64, %z: f64) -> f64 { %y = math.fma %x, %x, %z : f64  return %y : f64 }"
    assert run(text, np.float64(1 + 2**-30), np.float64(-1 - 2**-29)) == [2**-60]


def test_named_linalg_ops():
    text = """
    func.func @f(%a: tensor<?x3xf32>, %b: tensor<3x4xf32>, %c: tensor<?x4xf32>) -> tensor<?x4xf32> {
      %d = linalg.matmul ins(%a, %b : tensor<?x3xf32>, tensor<3x4xf32>) outs(%c : tensor<?x4xf32>) -> tensor<?x4xf32>
      return %d : tensor<?x4xf32>
    }"""
    a, b, c = floats(2, 3), floats(3, 4), floats(2, 4)
    assert_array_equal(run(text, a, b, c)[0], a @ b + c)
    assert_array_equal(c, floats(2, 4))


def test_a_generic_that_reads_what_it_wrote_runs_in_order():
    text = """
    func.func @f(%x: memref<5xf32>) {
      %a = memref.subview %x[0] [4] [1] : memref<5xf32> to memref<4xf32, strided<[1]>>
      %b = memref.subview %x[1] [4] [1] : memref<5xf32> to memref<4xf32, strided<[1], offset: 1>>
      linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
          ins(%a : memref<4xf32, strided<[1]>>) outs(%b : memref<4xf32, strided<[1], offset: 1>>) {
      ^bb0(%p: f32, %q: f32):
        %s = arith.addf %p, %q : f32
        linalg.yield %s : f32
      }
      return
    }"""
    x = floats(5)
    run(text, x)
    assert_array_equal(x, np.cumsum(floats(5)))


def test_lanes_that_branch_apart():
    text = """
    func.func @f(%x: tensor<3xf32>, %y: tensor<5xf32>) -> tensor<5xf32> {
      %three = arith.constant 3 : index
      %z = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
          outs(%y : tensor<5xf32>) {
      ^bb0(%old: f32):
        %i = linalg.index 0 : index
        %inside = arith.cmpi ult, %i, %three : index
        %new = scf.if %inside -> f32 {
          %e = tensor.extract %x[%i] : tensor<3xf32>
          scf.yield %e : f32
        } else {
          scf.yield %old : f32
        }
        linalg.yield %new : f32
      } -> tensor<5xf32>
      return %z : tensor<5xf32>
    }"""
    assert_array_equal(run(text, floats(3) + 7, floats(5))[0], [7, 8, 9, 3, 4])


ARENA = """
func.func @f(%at: index, %i: index) -> i32 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %arena = memref.alloc() : memref<16xi8>
  %floats = memref.view %arena[%at][] : memref<16xi8> to memref<2xf32>
  %words = memref.view %arena[%zero][] : memref<16xi8> to memref<4xi32>
  memref.store %one, %floats[%zero] : memref<2xf32>
  %word = memref.load %words[%i] : memref<4xi32>
  return %word : i32
}"""


def test_views_of_an_arena_alias():
    assert run(ARENA, np.int64(8), np.int64(2)) == [0x3F800000]


@pytest.mark.parametrize(
    ("at", "i", "message"), [(12, 0, "6:.*8 bytes at 12"), (0, 4, "9:.*index 4"), (0, -1, "index -1")]
)
def test_out_of_bounds_is_an_error(at, i, message):
    with pytest.raises(RunError, match=message):
        run(ARENA, np.int64(at), np.int64(i))


def test_branches_and_globals():
    text = """
    ml_program.global private mutable @total(dense<1> : tensor<i32>) : tensor<i32>
    func.func @f(%double: i1) -> tensor<i32> {
      %old = ml_program.global_load @total : tensor<i32>
      cf.cond_br %double, ^twice, ^done(%old : tensor<i32>)
    ^twice:
      %new = arith.addi %old, %old : tensor<i32>
      cf.br ^done(%new : tensor<i32>)
    ^done(%result: tensor<i32>):
      ml_program.global_store @total = %result : tensor<i32>
      return %result : tensor<i32>
    }"""
    state = {}
    assert [run(text, np.bool_(flag), state=state)[0] for flag in (True, False, True)] == [2, 2, 4]


def test_transfers_permute_pad_and_mask():
    text = """
    func.func @f(%x: tensor<2x3xf32>, %mask: vector<2x4xi1>) -> vector<4x2xf32> {
      %zero = arith.constant 0 : index
      %pad = arith.constant -1.0 : f32
      %v = vector.transfer_read %x[%zero, %zero], %pad, %mask {permutation_map = affine_map<(i, j) -> (j, i)>}
          : tensor<2x3xf32>, vector<4x2xf32>
      return %v : vector<4x2xf32>
    }"""
    mask = np.array([[1, 0, 1, 1], [1, 1, 1, 1]], bool)
    assert_array_equal(run(text, floats(2, 3), mask)[0], [[0, 3], [-1, 4], [2, 5], [-1, -1]])


def test_contract_into_a_transposed_accumulator():
    text = """
    func.func @f(%a: vector<2x3xf32>, %b: vector<3x4xf32>, %c: vector<4x2xf32>) -> vector<4x2xf32> {
      %d = vector.contract {
        indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>,
                         affine_map<(i, j, k) -> (j, i)>],
        iterator_types = ["parallel", "parallel", "reduction"]
      } %a, %b, %c : vector<2x3xf32>, vector<3x4xf32> into vector<4x2xf32>
      return %d : vector<4x2xf32>
    }"""
    a, b, c = floats(2, 3), floats(3, 4), floats(4, 2)
    assert_array_equal(run(text, a, b, c)[0], (a @ b).T + c)


@pytest.mark.parametrize("vscale", [1, 3])
def test_scalable_vectors(vscale):
    text = """
    func.func @f(%x: vector<[2]xf32>) -> f32 {
      %sum = vector.reduction <add>, %x : vector<[2]xf32> into f32
      return %sum : f32
    }"""
    assert run(text, floats(2 * vscale), vscale=vscale) == [floats(2 * vscale).sum()]


def test_a_bufferized_signature_is_called_as_the_source_was():
    text = """
    func.func @f(%x: memref<2xi8> {stepwell.abi.encoding = tensor<2xui8>, stepwell.abi.output = 1 : index},
                 %out: memref<2xi8> {stepwell.abi.result = 0 : index}) {
      %zero = arith.constant 0 : i8
      memref.copy %x, %out : memref<2xi8> to memref<2xi8>
      linalg.fill ins(%zero : i8) outs(%x : memref<2xi8>)
      return
    }"""
    x = np.array([1, 255], np.uint8)
    copied, cleared = run(text, x)
    assert (copied.tolist(), cleared.tolist(), cleared.dtype, x.tolist()) == ([1, -1], [0, 0], np.uint8, [1, 255])
    with pytest.raises(ArgumentError, match="argument 0: expected tensor<2xui8>, but got float32"):
        run(text, floats(2))


@pytest.mark.parametrize("element", ["f8E4M3FNUZ", "f8E5M2FNUZ", "f8E4M3B11FNUZ"])
def test_the_unsigned_nan_is_least_in_the_total_order(element):
    x, flags = f"tensor<3x{element}>", "tensor<3xi1>"
    text = f"""func.func @f(%x: {x}, %y: {x}) -> {flags} {{
      %less = stablehlo.compare LT, %x, %y, TOTALORDER : ({x}, {x}) -> {flags}
      return %less : {flags}
    }}"""
    dtype = getattr(ml_dtypes, "float8_" + element[2:].lower())
    arguments = np.full(3, np.nan, dtype), np.array([-2, 0, np.nan], dtype)
    assert_array_equal(run(text, *arguments)[0], [True, True, False])
    assert_array_equal(stepwell.compile(text)(*arguments), [True, True, False])


def test_interpret_takes_a_function_and_a_vscale():
    text = f"""{samples.add("2xf32")}
    func.func @scaled(%v: vector<2x[2]xi32>) -> (vector<2x[2]xi32>, index) {{
      %w = arith.addi %v, %v : vector<2x[2]xi32>
      %n = vector.vscale
      return %w, %n : vector<2x[2]xi32>, index
    }}"""
    v = np.arange(12, dtype=np.int32).reshape(2, 6)
    doubled, vscale = stepwell.interpret(text, v, function="scaled", vscale=3)
    assert_array_equal(doubled, 2 * v)
    assert vscale == 3
    for options, message in [({"vscale": 2}, r"\(2, 4\)"), ({"vscale": 0}, "vscale"), ({"function": "no"}, "'scaled'")]:
        with pytest.raises(stepwell.StepwellError, match=message):
            stepwell.interpret(text, v, **{"function": "scaled"} | options)


def test_interpret_reports_a_lack_of_memory():
    type_ = "tensor<100000000x100000000xf32>"
    text = f"func.func @main() -> {type_} {{ %0 = stablehlo.constant dense<1.0> : {type_}\n return %0 : {type_} }}"
    with pytest.raises(stepwell.StepwellError, match="memory"):
        reference.run(parse(text), [])


@pytest.mark.parametrize("name", ["erf", "erfc", "lgamma"])
def test_the_reference_has_the_common_special_functions_without_scipy(name, monkeypatch):
    type_ = "tensor<6xf64>"
    text = (
        f"func.func @main(%x: {type_}) -> {type_} {{ %y = chlo.{name} %x : {type_} -> {type_}\n return %y : {type_} }}"
    )
    x = np.array([-2.5, 0, 0.3, 7, np.inf, np.nan])
    expected = stepwell.interpret(text, x)
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    assert_allclose(stepwell.interpret(text, x), expected, rtol=1e-13)
