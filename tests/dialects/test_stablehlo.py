"""The syntax and constraints of StableHLO, CHLO and Shardy, with jaxlib's MLIR as the oracle for the syntax."""

import random
import re
from pathlib import Path

import pytest

import stepwell.dialects  # noqa: F401
from stepwell.errors import ParseError, VerifyError
from stepwell.ir import parse, to_text, verify

OPS = Path(__file__).with_name("stablehlo_ops.mlir").read_text()
CONFORMANCE = Path(__file__).parents[3] / "shared" / "conformance"


def checked(text):
    module = parse(text)
    verify(module)
    return module


def upstream(text, generic=False):
    from jax.interpreters import mlir
    from jaxlib.mlir import ir

    with mlir.make_ir_context():
        return ir.Module.parse(text).operation.get_asm(print_generic_op_form=generic)


def test_prints_what_upstream_prints():
    def lines(text):
        return [line.split() for line in text.strip().splitlines()]

    assert lines(to_text(checked(OPS))) == lines(upstream(OPS))


def test_each_reads_the_generic_form_of_the_other():
    assert upstream(to_text(checked(OPS), generic=True)) == upstream(OPS)
    assert to_text(checked(upstream(OPS, generic=True))) == to_text(checked(OPS))


# An op of the sample file, a change to its text, and the constraint that this breaks.
BROKEN = [
    ("stablehlo.subtract", "-> tensor<2x3xf32>", "-> tensor<2x3xf64>", "C1"),
    ("stablehlo.compare LT", "TOTALORDER", "SIGNED", "C3"),
    ("stablehlo.compare LT", "-> tensor<2x3xi1>", "-> tensor<2x3xf32>", "C2"),
    ("stablehlo.abs", "-> tensor<2x3xf32>", "-> tensor<2x3xf64>", "C1, C2"),
    ("stablehlo.convert", "2x3xui8", "3x2xui8", "C1"),
    ("stablehlo.bitcast_convert", "2x3x4xi8", "2x3x2xi8", "C1"),
    ("stablehlo.bitcast_convert", "2x3x4xi8", "2xcomplex<f32>", "C2"),
    ("stablehlo.reduce_precision", "e5m10", "e0m10", "C2"),
    ("stablehlo.iota", "dim = 1", "dim = 2", "C1"),
    ("stablehlo.broadcast_in_dim", "[2, 0]", "[2]", "C2"),
    ("stablehlo.broadcast_in_dim", "[2, 0]", "[3, 0]", "C3"),
    ("stablehlo.broadcast_in_dim", "[2, 0]", "[0, 0]", "C4"),
    ("stablehlo.broadcast_in_dim", "[2, 0]", "[1, 0]", "C5"),
    ("stablehlo.reshape", "6xf32", "6xi32", "C1"),
    ("stablehlo.reshape", "6xf32", "7xf32", "C2"),
    ("stablehlo.dynamic_reshape", "?x?xf32", "?xf32", "C4"),
    ("stablehlo.transpose", "[1, 0]", "[1, 1]", "C2"),
    ("stablehlo.reverse", "[1]", "[1, 1]", "C2"),
    ("stablehlo.reverse", "[1]", "[-1]", "C3"),
    ("stablehlo.concatenate", "dim = 0", "dim = 2", "C4"),
    ("stablehlo.concatenate", "dim = 0", "dim = 1", "C5, C6"),
    ("stablehlo.slice", "0:1, ", "", "C2"),
    ("stablehlo.slice", "0:3:2", "0:4:2", "C3"),
    ("stablehlo.slice", "0:3:2", "0:3:0", "C4"),
    ("stablehlo.dynamic_slice", "[1, 2]", "[1, 4]", "C4"),
    ("stablehlo.pad", "interior = [0, 1]", "interior = [0, -1]", "C3"),
    ("stablehlo.pad", "[-1, 0]", "[-4, 0]", "C4"),
    ("stablehlo.gather", "offset_dims = [2]", "offset_dims = []", "C1"),
    ("stablehlo.gather", "index_vector_dim = 2", "index_vector_dim = 4", "C2"),
    ("stablehlo.gather", "start_index_map = [1]", "start_index_map = [1, 2]", "C3"),
    ("stablehlo.gather", "offset_dims = [2]", "offset_dims = [3]", "C5"),
    ("stablehlo.gather", "collapsed_slice_dims = [1]", "collapsed_slice_dims = [0]", "C6"),
    ("stablehlo.gather", "1, 1, 3", "1, 2, 3", "C9"),
    ("stablehlo.gather", "1, 1, 3", "2, 1, 3", "C12"),
    ("stablehlo.gather", "indices_batching_dims = [0]", "indices_batching_dims = [2]", "C15"),
    ("stablehlo.gather", "indices_batching_dims = [0]", "indices_batching_dims = [1]", "C17"),
    ("stablehlo.gather", "start_index_map = [1]", "start_index_map = [0]", "C18"),
    ("stablehlo.gather", "1, 1, 3", "1, 1, 4", "C21"),
    ("stablehlo.gather", "1, 1, 3", "1, 1, 2", "C22, C23"),
    ("stablehlo.scatter", "update_window_dims = [2]", "update_window_dims = []", "C2"),
    ("stablehlo.scatter", "update_window_dims = [2]", "update_window_dims = [1]", "C4"),
    ("stablehlo.scatter", "inserted_window_dims = [1]", "inserted_window_dims = [3]", "C11"),
    ("stablehlo.scatter", "indices_batching_dims = [0]", "indices_batching_dims = [1]", "C18"),
    ("stablehlo.scatter", "operand_dims = [1]", "operand_dims = [3]", "C21"),
    ("stablehlo.scatter", "%a: tensor<f32>", "%a: tensor<i32>", "C23"),
    ("stablehlo.dot_general", "[0] x [0]", "[0] x []", "C1"),
    ("stablehlo.dot_general", "[2] x [1]", "[0] x [1]", "C3"),
    ("stablehlo.dot_general", "[2] x [1]", "[2] x [3]", "C8"),
    ("stablehlo.dot_general", "[2] x [1]", "[2] x [2]", "C10"),
    ("stablehlo.dot_general", "2x4x4xf32", "2x4x6xf32", "C12"),
    ("stablehlo.convolution", "stride = [2]", "stride = [2, 2]", "C2"),
    ("stablehlo.convolution", "lhs_dilate = [2]", "lhs_dilate = [0]", "C6"),
    ("stablehlo.convolution", "feature_group_count = 2", "feature_group_count = 4", "C11"),
    ("stablehlo.convolution", "feature_group_count = 2", "feature_group_count = 1", "C14"),
    ("stablehlo.convolution", "batch_group_count = 1", "batch_group_count = 2", "C23"),
    ("stablehlo.convolution", "[[1, 2]]", "[[1, 3]]", "C25, C26"),
    ("stablehlo.reduce(", "[1]", "[2]", "C4"),
    ("stablehlo.reduce(", "[1]", "[0]", "C7, C8"),
    ("stablehlo.reduce_window", "i64: 2, 3", "i64: 0, 3", "C5"),
    ("stablehlo.reduce_window", "[0, 1]", "[0, 0]", "C15, C16"),
    ("stablehlo.select_and_scatter", "1, 5", "1, 4", "C2"),
    ("stablehlo.sort", "dimension = 0", "dimension = -3", "C4"),
    ("stablehlo.map", "i64: 0, 1", "i64: 1, 0", "C3"),
    ("stablehlo.if", "return %x : tensor<f32>", "return %i : tensor<i32>", "C2"),
    ("stablehlo.while", "return %p : tensor<i1>", "return %a : tensor<i32>", "C1"),
    ("stablehlo.while", "%a, %b : tensor<i32>, tensor<f32>", "%a : tensor<i32>", "C2"),
    ("stablehlo.get_tuple_element", "[1]", "[2]", "C1"),
    ("stablehlo.composite", "my.twice", "twice", "C1"),
    ("stablehlo.composite", "@twice", "@thrice", "C2"),
    ("stablehlo.fft", "[4]", "[5]", "C4"),
    ("stablehlo.triangular_solve", "left_side = true", "left_side = false", "C3"),
    ("stablehlo.batch_norm_inference", "feature_index = 1", "feature_index = 2", "C1"),
    ("stablehlo.all_gather", "[[0, 1]]", "[[0, 0]]", "C2"),
    ("stablehlo.all_gather", "handle = 1", "handle = 0", "C5"),
    ("stablehlo.all_gather", "all_gather_dim = 1", "all_gather_dim = 0", "C6"),
    ("stablehlo.all_reduce", "[2, -1]", "[3, -1]", "C3"),
    ("stablehlo.all_to_all", "split_count = 2", "split_count = 0", "C4"),
    ("stablehlo.collective_permute", "[1, 2]", "[2, 1]", "C3"),
]


@pytest.mark.parametrize(("op", "old", "new", "constraint"), BROKEN)
def test_a_broken_constraint_is_named(op, old, new, constraint):
    start = OPS.index(op)
    broken = OPS[:start] + OPS[start:].replace(old, new, 1)
    # The uses of a result whose type has changed are not of interest.
    if op == "stablehlo.compare LT":
        broken = re.sub(r".*stablehlo.select .*", "", broken)
    with pytest.raises(VerifyError, match=rf"'{op.split()[0].rstrip('(')}' expects .*\({constraint}\)"):
        checked(broken)


def test_a_convolution_takes_one_element_type_though_a_dot_does_not():
    with pytest.raises(VerifyError, match=r"convolution.*\(C27\)"):
        checked(OPS.replace("3x3x8xf32", "3x3x8xbf16"))


def test_moving_quantized_elements_keeps_their_scale():
    source, result = (f"tensor<1x!quant.uniform<i8:f32, {scale}>>" for scale in (0.5, 2.0))
    with pytest.raises(VerifyError, match="same scales and zero points"):
        checked(f"func.func @f(%x: {source}) {{ stablehlo.reshape %x : ({source}) -> {result} return }}")


def test_malformed_ops_raise_only_errors_of_our_own():
    rng = random.Random(0)
    functions = [f"{OPS.splitlines()[1]}\nfunc.func{body}" for body in OPS.rstrip()[:-1].split("func.func")[1:]]
    types = ["tensor<f32>", "tensor<0xi1>", "tensor<?xui8>", "tensor<2x?x1xcomplex<f32>>", "f32", "tuple<>", "!a.b"]
    refused = 0
    for _ in range(1500):
        text = rng.choice(functions)
        if rng.random() < 0.5:
            text = text.replace(rng.choice(re.findall(r"tensor<\w*>", text)), rng.choice(types))
        else:
            spot = rng.choice(list(re.finditer(r"(?<![\w%])-?\d+(?:, \d+)?(?![x\w.])|%\w+, ", text)))
            text = text[: spot.start()] + rng.choice(["", "0", "-1", "7", "1, 1"]) + text[spot.end() :]
        try:
            checked(text)
        except (ParseError, VerifyError):
            refused += 1
    assert refused > 1000


@pytest.mark.skipif(not CONFORMANCE.exists(), reason="StableHLO's test files are absent")
@pytest.mark.parametrize(("folder", "step"), [("interpret", 1), ("dynamic", 8), ("quantized", 8), ("testdata", 20)])
def test_upstream_files_round_trip(folder, step):
    for path in sorted((CONFORMANCE / folder).rglob("*.mlir"))[::step]:
        for piece in re.split(r"(?m)^// -----.*", path.read_text()):
            text = to_text(checked(piece))
            assert to_text(checked(text)) == text, path
