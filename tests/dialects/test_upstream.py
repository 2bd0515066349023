"""The syntax and constraints of MLIR's own dialects. `upstream_ops.mlir` is as MLIR prints it."""

import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stepwell.dialects import func
from stepwell.errors import VerifyError
from stepwell.ir import Block, Builder, parse, to_text, verify

OPS = Path(__file__).with_name("upstream_ops.mlir").read_text()
UPSTREAM = shutil.which("iree-opt", path=Path(sys.executable).parent)


def checked(text):
    module = parse(text)
    verify(module)
    return module


def upstream(text, *flags):
    return subprocess.run([UPSTREAM, *flags], input=text, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("generic", [False, True])
def test_prints_what_upstream_prints(generic):
    printed = to_text(checked(to_text(checked(OPS), generic=generic)))
    assert [line.strip() for line in printed.strip().split("\n")] == [line.strip() for line in OPS.strip().split("\n")]


@pytest.mark.skipif(UPSTREAM is None, reason="iree-opt is not installed")
def test_each_reads_the_generic_form_of_the_other():
    assert upstream(to_text(checked(OPS), generic=True)) == upstream(OPS)
    assert upstream(to_text(checked(upstream(OPS, "--mlir-print-op-generic")))) == upstream(OPS)


@pytest.mark.skipif(UPSTREAM is None, reason="iree-opt is not installed")
@pytest.mark.parametrize("name", ["lower-affine", "lower-packs", "expand-ops"])
def test_ops_that_are_lowered_first_are_spelled_as_upstream_spells_them(name):
    text = (Path(__file__).parents[1] / "filecheck" / "general" / f"{name}.mlir").read_text()
    for ours in (checked(text), checked(upstream(text, "--mlir-print-op-generic"))):
        assert upstream(to_text(ours)) == upstream(to_text(ours, generic=True)) == upstream(text)


@pytest.mark.parametrize(
    ("new", "old"),
    [("alignment = 64", "{alignment = 64 : i64}"), ("<exp>", "kind=#linalg.elementwise_kind<exp>")],
)
def test_older_spellings_are_read(new, old):
    assert to_text(checked(OPS.replace(new, old))) == to_text(checked(OPS))


ARGUMENTS = "%t: tensor<4x8xf32>, %v: tensor<4xf32>, %m: memref<4x8xf32>, %x: f32, %n: i32, %u: ui8, %i: index"
ROWS = 'iterator_types = ["parallel", "parallel"]} ins(%t : tensor<4x8xf32>) outs(%t : tensor<4x8xf32>)'
INTO = "into %t : tensor<4xf32> -> tensor<4x8xf32>"
COPY = "{ ^bb0(%a: f32, %b: f32): linalg.yield %a : f32 } -> tensor<4x8xf32>"


def generic(results):
    maps = f"affine_map<(i, j) -> {results}>, affine_map<(i, j) -> (i, j)>"
    return f"linalg.generic {{indexing_maps = [{maps}], {ROWS} {COPY}"


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("arith.addi %x, %x : f32", "expects signless integers or indices, found f32"),
        ("arith.convertf %x : f32 to f16", "expects another type of one width"),
        ("arith.scaling_extf %x, %n : f32, i32 to f64", "expects floats, found i32"),
        ("arith.scaling_truncf %t, %x : tensor<4x8xf32>, f32 to tensor<4x8xf16>", "expects one shape"),
        ("complex.bitcast %n : i32 to complex<f32>", "expects types of one width"),
        ("complex.powi %x, %n : f32, i32", "expects a complex number"),
        ("affine.delinearize_index %i into (2, 3) : index", "found 2 for 1"),
        ("affine.delinearize_index %i into (0) : index", "expects positive sizes"),
        ("affine.linearize_index [%i, %n] by (2) : index", "expects its indices"),
        ("affine.linearize_index [] by () : index", "found 0 for 0"),
        ("memref.reshape %m(%m) : (memref<4x8xf32>, memref<4x8xf32>) -> memref<32xf32>", "expects signless integers"),
        ("memref.assume_alignment %m, 3 : memref<4x8xf32>", "a power of two"),
        ("arith.addi %u, %u : ui8", "found ui8"),
        ("arith.addf %t, %v : tensor<4x8xf32>", "expects its operands to be"),
        ("arith.extf %x : f32 to f16", "expects a wider result"),
        ("arith.bitcast %x : f32 to i64", "one width"),
        ("arith.sitofp %n : i32 to vector<4xf32>", "one shape"),
        ("math.exp %m : memref<4x8xf32>", "expects floats"),
        ("complex.re %x : f32", "expects a complex number"),
        ("tensor.extract %t[%i] : tensor<4x8xf32>", "expects its indices to be (index, index)"),
        ("tensor.extract_slice %t[0, 2] [4, 4] [1, 2] : tensor<4x8xf32> to tensor<4x4xf32>", "outside dimension 1"),
        ("tensor.extract_slice %t[0, 0] [4, 2] [1, 1] : tensor<4x8xf32> to tensor<8xf32>", "tensor<4x2xf32>"),
        ("tensor.collapse_shape %t [[1, 0]] : tensor<4x8xf32> into tensor<32xf32>", "in order"),
        ("tensor.cast %t : tensor<4x8xf32> to tensor<?x4xf32>", "compatible shapes"),
        ("tensor.concat dim(0) %v, %v : (tensor<4xf32>, tensor<4xf32>) -> tensor<9xf32>", "to be 8"),
        ("tensor.empty() : tensor<?xf32>", "the dynamic sizes"),
        ("memref.subview %m[1, 0] [2, 4] [1, 1] : memref<4x8xf32> to memref<2x4xf32>", "strided<[8, 1], offset: 8>"),
        ("memref.cast %m : memref<4x8xf32> to memref<4x8xf32, strided<[1, 4]>>", "compatible layouts"),
        ("memref.get_global @nothing : memref<4xf32>", "@nothing"),
        ("scf.for %j = %i to %i step %i iter_args(%y = %x) -> (f32) { scf.yield %n : i32 }", "(f32), found (i32)"),
        ("scf.forall (%j) = (0) to (4) step (0) { }", "a positive step"),
        ("affine.apply affine_map<(d) -> (d, d)>(%i)", "a map of 2 results"),
        ("affine.for %j = 0 to 4 step 0 { }", "a positive step"),
        ("affine.for %j = 0 to %n { }", "to be (index), found (i32)"),
        ("affine.load %m[%i + 1] : memref<4x8xf32>", "expects 2 subscripts"),
        ("affine.store %n, %m[0, %i] : memref<4x8xf32>", "the element to be (f32)"),
        ("affine.if affine_set<(d) : (d >= 0)>(%i) -> f32 { affine.yield %x : f32 }", "needs an 'else'"),
        (f"linalg.pack %v inner_dims_pos = [0] inner_tiles = [3] {INTO}", "needs a padding_value"),
        (f"linalg.pack %v inner_dims_pos = [0] inner_tiles = [2] {INTO}", "to be tensor<2x2xf32>"),
        (f"linalg.pack %v inner_dims_pos = [1] inner_tiles = [2] {INTO}", "distinct dimensions below 1"),
        (f"linalg.pack %v inner_dims_pos = [0] inner_tiles = [0] {INTO}", "positive sizes"),
        ("linalg.index 0 : index", "inside a Linalg op"),
        (
            "linalg.matmul ins(%t, %t : tensor<4x8xf32>, tensor<4x8xf32>) outs(%t : tensor<4x8xf32>)",
            "operand 1 to be 8",
        ),
        ("linalg.copy ins(%t : tensor<4x8xf32>) outs(%m : memref<4x8xf32>)", "either tensors or memrefs"),
        ("linalg.transpose ins(%t : tensor<4x8xf32>) outs(%t : tensor<4x8xf32>) permutation = [0, 0]", "a permutation"),
        (generic("(i, j + 1)"), "by d1 + 1, which leaves tensor<4x8xf32>"),
        (generic("(i, i - j)"), "which leaves"),
        (generic("(i)"), "rank 1"),
    ],
)
def test_a_broken_constraint_is_named(op, message):
    with pytest.raises(VerifyError, match=re.escape(message)) as caught:
        checked(f"func.func @main({ARGUMENTS}) {{\n{op}\nreturn }}")
    assert caught.value.location.line == 2


def test_a_map_is_judged_by_its_values_where_its_bounds_are_loose():
    checked(f"func.func @main({ARGUMENTS}) {{ {generic('(i, j - (j floordiv 2) * 2)')} return }}")


ODD_TYPES = "f32 i1 index ui8 complex<f32> tensor<f32> tensor<?x4xi32> memref<4xf32> vector<4xf32> tuple<>"
ODD_NUMBERS = (-1, 0, 3, 1 << 62)


def break_something(op, values, rng):
    """Give the op another operand, result type or number, or take one away."""
    numbered = [name for name, value in op.attributes.items() if isinstance(value, tuple) or type(value) is int]
    choice = rng.randrange(5)
    if choice == 0 and op.operands:
        op.set_operands(op.operands[:-1])
    elif choice == 1 and op.results:
        rng.choice(op.results).type = rng.choice(values).type
    elif choice == 2 and numbered:
        old = op[name := rng.choice(numbered)]
        is_flat = isinstance(old, tuple) and all(type(item) is int for item in old)
        new = rng.choice(ODD_NUMBERS)
        op.attributes[name] = (
            new if type(old) is int else (*old[1:], new) if is_flat and rng.random() < 0.7 else old[1:]
        )
    elif choice == 3 and op.regions:
        region = rng.choice(op.regions)
        if region.blocks:
            region.entry.add_argument(rng.choice(values).type)
    elif op.operands:
        op.set_operand(rng.randrange(len(op.operands)), rng.choice(values))


def test_malformed_ops_raise_only_errors_of_our_own(rounds=12):
    function, rng, refused = checked(OPS).body.last, random.Random(0), 0
    odd = parse(f"func.func private @f({', '.join(ODD_TYPES.split())})").body.first["function_type"].inputs
    for original in function.body.ops[:-1] * rounds:
        used = list(dict.fromkeys([*original.operands, *original.captures()]))
        block = Block([*(value.type for value in used), *odd])
        op = block.insert(original.clone(dict(zip(used, block.arguments, strict=False))))
        Builder(block).op("func.return")
        holder = func.new_function(Builder.before(function), "one", block)
        break_something(rng.choice(op.walk()), block.arguments, rng)
        try:
            verify(holder)
        except VerifyError:
            refused += 1
        else:
            to_text(holder)
        holder.erase()
    assert refused > 30 * rounds
