"""The ops that `expand-ops` writes out give known values, in native code and on the reference."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from trials import assert_same, random_values

import stepwell
from stepwell import ir
from stepwell.dialects import func

NAN, INF = np.nan, np.inf


@pytest.fixture(params=["native", "reference"])
def build(request):
    return stepwell.compile if request.param == "native" else lambda text: partial(stepwell.interpret, text)


def elementwise(op, inputs, outputs):
    """A `linalg.generic` whose body is `op`, on the elements %a and %b."""
    ins, outs = ([f"tensor<?x{element}>" for element in each.split()] for each in (inputs, outputs))
    names = [*"ab"[: len(ins)], *(f"o{i}" for i in range(len(outs)))]
    elements = ", ".join(f"%{name}: {type_}" for name, type_ in zip(names, f"{inputs} {outputs}".split(), strict=True))

    def listed(prefix, types):
        return ", ".join(f"%{prefix}{i}" for i in range(len(types))) + " : " + ", ".join(types)

    maps, empties = ["affine_map<(i) -> (i)>"] * len(names), enumerate(outs)
    body = f"""%c0 = arith.constant 0 : index
      %n = tensor.dim %x0, %c0 : {ins[0]}
      {" ".join(f"%e{i} = tensor.empty(%n) : {type_}" for i, type_ in empties)}
      %y:{len(outs)} = linalg.generic {{indexing_maps = [{", ".join(maps)}], iterator_types = ["parallel"]}}
          ins({listed("x", ins)}) outs({listed("e", outs)}) {{
      ^bb0({elements}):
        %r:{len(outs)} = {op}
        linalg.yield {listed("r#", outputs.split())}
      }} -> ({", ".join(outs)})
      return {listed("y#", outs)}"""
    return samples.function(", ".join(f"%x{i}: {type_}" for i, type_ in enumerate(ins)), ", ".join(outs), body)


def test_native_code_matches_the_reference():
    text = (Path(__file__).parents[1] / "filecheck" / "general" / "expand-ops.mlir").read_text()
    module, rng = stepwell.compile(text), np.random.default_rng(0)
    for function in func.functions(ir.parse(text)):
        name, inputs = function["sym_name"], function["function_type"].inputs
        arrays = [array for type_ in inputs for array in random_values(type_, rng, {"integers": "1:6"})]
        copies = [array.copy() for array in arrays]
        outcomes = module[name](*arrays), stepwell.interpret(text, *copies, function=name)
        found, expected = (each if isinstance(each, tuple) else (each,) for each in outcomes)
        for pair in zip([*found, *arrays], [*expected, *copies], strict=True):
            assert_same(*pair, {}, name)


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "arguments", "expected"),
    [
        ("arith.convertf %a : f16 to bf16", "f16", "bf16", [[257, 259, -0.0, INF]], [256, 260, -0.0, INF]),
        ("arith.convertf %a : bf16 to f16", "bf16", "f16", [[2**20, 1.5, NAN]], [INF, 1.5, NAN]),
        (
            "arith.scaling_extf %a, %b : f4E2M1FN, f8E8M0FNU to bf16",
            "f4E2M1FN f8E8M0FNU",
            "bf16",
            [[1.5, -6, 1], [4, 2**-20, NAN]],
            [6, -6 * 2**-20, NAN],
        ),
        ("arith.scaling_extf %a, %b : f16, f32 to f32", "f16 f32", "f32", [[3, 3], [4, 4.5]], [12, 12]),
        (
            "arith.scaling_truncf %a, %b : f32, f8E8M0FNU to f4E2M1FN",
            "f32 f8E8M0FNU",
            "f4E2M1FN",
            [[12, -0.7, 5], [4, 0.25, 1]],
            [3, -3, 4],
        ),
        (
            "arith.flush_denormals %a : f32",
            "f32",
            "f32",
            [[1e-40, -1e-40, 2**-126, -INF, NAN, -0.0]],
            [0, -0.0, 2**-126, -INF, NAN, -0.0],
        ),
        ("arith.flush_denormals %a : f16", "f16", "f16", [[-(2**-15), 2**-14]], [-0.0, 2**-14]),
        ("arith.flush_denormals %a : f8E4M3FNUZ", "f8E4M3FNUZ", "f8E4M3FNUZ", [[-(2**-8), 2**-7]], [0, 2**-7]),
        ("arith.maximumnumf %a, %b : f32", "f32 f32", "f32", [[NAN, 1, 0, -0.0], [2, NAN, -0.0, 0]], [2, 1, 0, 0]),
        ("arith.minimumnumf %a, %b : f32", "f32 f32", "f32", [[NAN, 0, -0.0], [NAN, -0.0, 0]], [NAN, -0.0, -0.0]),
    ],
)
def test_floats_are_exact(build, op, inputs, outputs, arguments, expected):
    arrays = [np.array(x, ir.types.FLOATS[name].dtype) for x, name in zip(arguments, inputs.split(), strict=True)]
    found = build(elementwise(op, inputs, outputs))(*arrays).astype(np.float64)
    assert list(map(str, found)) == [str(float(x)) for x in expected]


def test_sincos(build):
    x = np.linspace(-9, 9, 37, dtype=np.float32)
    assert_allclose(build(elementwise("math.sincos %a : f32", "f32", "f32 f32"))(x), [np.sin(x), np.cos(x)], rtol=1e-6)


def test_a_borrow_reads_its_operands_as_unsigned(build):
    subtract = build(elementwise("arith.subui_extended %a, %b : i8, i1", "i8 i8", "i8 i1"))
    assert_array_equal(subtract(np.int8([1, -1, 5]), np.int8([-1, 1, 5])), [[2, -2, 0], [1, 0, 0]])


def test_integer_powers_of_complex_numbers(build):
    power = build(elementwise("complex.powi %a, %b : complex<f32>, i32", "complex<f32> i32", "complex<f32>"))
    z, n = np.complex64([1 + 2j, 2j, 0, 0, -1]), np.int32([3, -2, 0, 4, 2**24 + 1])
    assert_allclose(power(z, n), [-11 - 2j, -0.25, 1, 0, -1], rtol=1e-6)


def test_the_bits_of_a_complex_number_are_those_in_memory(build):
    z = np.complex64([-1 + 2j, 0.1 - 3j])
    to_bits = build(elementwise("complex.bitcast %a : complex<f32> to i64", "complex<f32>", "i64"))
    from_bits = build(elementwise("complex.bitcast %a : i64 to complex<f32>", "i64", "complex<f32>"))
    assert_array_equal(to_bits(z), z.view(np.int64))
    assert_array_equal(from_bits(z.view(np.int64)), z)


def test_only_the_outermost_digit_of_an_index_is_negative_or_unbounded(build):
    split = build(
        elementwise("affine.delinearize_index %a into (2, 3, 5) : index, index, index", "index", "index " * 3)
    )
    assert_array_equal(np.transpose(split(np.int64([29, 7, 47, -1]))), [[1, 2, 4], [0, 1, 2], [3, 0, 2], [-1, 2, 4]])
    join = build(elementwise("affine.linearize_index [%a, %b, %a] by (2, 3, 5) : index", "index index", "index"))
    assert_array_equal(join(np.int64([1, -1]), np.int64([2, 7])), [26, 19])


RESHAPE = """
func.func @main(%m: memref<?x6xf32>, %shape: memref<2xi64>, %i: index, %j: index) -> f32 {
  %view = memref.reshape %m(%shape) : (memref<?x6xf32>, memref<2xi64>) -> memref<?x?xf32>
  %x = memref.load %view[%i, %j] : memref<?x?xf32>
  linalg.elementwise <add> ins(%view, %view : memref<?x?xf32>, memref<?x?xf32>) outs(%view : memref<?x?xf32>)
  return %x : f32
}"""


def test_a_reshape_is_a_view_whose_sizes_are_read_when_it_runs(build):
    reshape, m = build(RESHAPE), np.arange(24, dtype=np.float32).reshape(4, 6)
    assert [reshape(m, np.int64(shape), 2, 1) for shape in ([3, 8], [12, 2])] == [17, 10]
    assert_array_equal(m.reshape(-1), 4 * np.arange(24))
    for shape in ([5, 5], [-4, -6], [8, 2**61 + 3]):
        with pytest.raises(stepwell.StepwellError, match=r"memref\.reshape"):
            reshape(m, np.int64(shape), 0, 0)


def test_an_unrealized_cast_changes_nothing_but_signedness():
    text = samples.function("%x: i32", "f32", "%y = builtin.unrealized_conversion_cast %x : i32 to f32 return %y : f32")
    with pytest.raises(stepwell.StepwellError, match="can only change the signedness"):
        stepwell.compile(text)
