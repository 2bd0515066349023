"""Scalable vectors have the CPU's own length with SVE, here under qemu, and a vscale of 1 elsewhere."""

import logging
import re
from pathlib import Path

import numpy as np
import pytest
from vector import test_transforms as scripts
from vector.support import assert_same, interpreted, load, native, random_arguments

import stepwell
from stepwell import pipeline
from stepwell.errors import CompileError, RunError
from stepwell.ir import Context, to_text
from stepwell.passes.scalable.split import vector_split_scalable
from tools import emulate

TEXTS = (Path(__file__).parent / "scalable.mlir").read_text().split("// -----")
PROGRAMS = {re.search(r"func.func @(\w+)", text)[1]: text for text in TEXTS}
SVE = {"target": "aarch64", "cpu": "sve"}
VECTORIZED = {
    "matmul": [2, "[4]", 1],
    "widening_batch_matmul": [1, 2, 2, "[8]"],
    "dot": ["[2]"],
    "transposed_broadcast": [2, "[2]", 2],
    "indices_and_lookup": [2, "[2]", 2],
    "two_reductions": ["[4]", 2, 2],
    "depthwise": [1, 2, "[16]", 1],
}


@pytest.fixture(scope="module")
def sve(tmp_path_factory):
    if emulate.tools("sve") is None:
        pytest.skip("needs qemu-user and a cross gcc")
    emulator = emulate.Emulator("sve", tmp_path_factory.mktemp("sve"))

    def compile_(text):
        artifact = pipeline.build(load(text), Context(emulator.target))

        def run(arguments, vscale):
            arguments = [x.copy() for x in arguments]
            return [*emulator.call(artifact, artifact.entries[0].name, arguments, vscale=vscale), *arguments]

        return run

    return compile_


def vectorized(name):
    sizes = VECTORIZED[name]
    return scripts.with_script(scripts.PROGRAMS[name], scripts.tiling(sizes) + scripts.masking("%tile", sizes))


@pytest.mark.parametrize("name", PROGRAMS)
def test_splitting_keeps_values(name):
    before, after = load(PROGRAMS[name]), load(PROGRAMS[name])
    vector_split_scalable(after, Context())
    after = load(to_text(after))
    for seed, vscale in enumerate([1, 2, 3, 4]):
        arguments = random_arguments(before, seed)
        assert_same(interpreted(after, arguments, vscale), interpreted(before, arguments, vscale))


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_object_runs_at_each_vector_length(sve, name):
    module, run = load(PROGRAMS[name]), sve(PROGRAMS[name])
    for vscale in (2, 4):
        arguments = random_arguments(module, vscale)
        assert_same(run(arguments, vscale), interpreted(module, arguments, vscale))


@pytest.mark.parametrize("name", VECTORIZED)
def test_scalable_vectorization_runs_on_sve(sve, name, caplog):
    with caplog.at_level(logging.INFO, "stepwell"):
        module, run = load(scripts.PROGRAMS[name]), sve(vectorized(name))
    assert not caplog.text
    arguments = random_arguments(module)
    for vscale in (1, 16):
        assert_same(run(arguments, vscale), interpreted(module, arguments))


@pytest.mark.parametrize("name", PROGRAMS)
def test_other_cpus_take_vscale_as_one(name):
    module, compiled = load(PROGRAMS[name]), stepwell.compile(PROGRAMS[name], cpu="baseline", cache=False)
    arguments = random_arguments(module)
    assert_same(native(compiled, arguments), interpreted(module, arguments, vscale=1))


def test_sve_code_is_scalable():
    module = stepwell.compile(vectorized("matmul"), **SVE, cache=False)
    assert "<vscale x 4 x float>" in module.ir("llvm")
    assert re.search(r"whilelo.*ld1w.*z\d+\.s", module.ir("asm"), re.DOTALL)
    assert stepwell.compile(module.ir("vector"), **SVE, cache=False).ir("llvm").count("llvm.vscale")


def test_accesses_stay_inside_their_buffers_at_any_length(sve):
    """All three claim to be in bounds, and are only if vscale is 1."""
    run = sve("""func.func @main(%m: memref<3x12xi32>, %i: index) {
      %c1 = arith.constant 1 : index
      %c7 = arith.constant 7 : index
      %zeros = arith.constant dense<0> : vector<[4]xi32>
      %all = arith.constant dense<true> : vector<[4]xi1>
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      vector.transfer_write %zeros, %m[%c0, %c7] {in_bounds = [true]} : vector<[4]xi32>, memref<3x12xi32>
      vector.maskedstore %m[%c1, %c7], %all, %zeros : memref<3x12xi32>, vector<[4]xi1>, vector<[4]xi32>
      vector.store %zeros, %m[%c2, %c7] : memref<3x12xi32>, vector<[4]xi32>
      return
    }""")
    arguments = [np.ones((3, 12), np.int32), np.array(0)]
    assert run(arguments, 2)[0].tolist() == [[1] * 7 + [0] * 5, [1] * 7 + [0] * 5, [1] * 4 + [0] * 8]
    with pytest.raises(RunError, match="reaches outside"):
        run(arguments, 4)


def with_steps(steps):
    return f"""func.func @main(%m: memref<64x64xf32>, %x: f32) -> index {{
      %c0 = arith.constant 0 : index
      %vscale = vector.vscale
      {steps}
      return %vscale : index
    }}"""


def stored(type_, make="vector.broadcast %x : f32 to {}"):
    return f"%v = {make.format(type_)}\n vector.store %v, %m[%c0, %c0] : memref<64x64xf32>, {type_}"


LOADED = "%w = vector.load %m[%vscale, %vscale] : memref<64x64xf32>, vector<[8]xf32>\n"
OBSTACLES = {
    "more than one scalable dimension": stored("vector<[4]x[4]xf32>"),
    "no power of two": stored("vector<[3]xf32>"),
    "has no form": LOADED + stored("vector<4xf32>", "vector.scalable.extract %w[4] : {} from vector<[8]xf32>"),
    "a buffer": """%a = memref.alloca(%vscale) : memref<?xf32>
        memref.store %x, %a[%c0] : memref<?xf32>
        %y = memref.load %a[%c0] : memref<?xf32>
        memref.store %y, %m[%c0, %c0] : memref<64x64xf32>""",
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_what_sve_cannot_do_takes_vscale_as_one_and_says_why(sve, caplog, reason):
    text = with_steps(OBSTACLES[reason])
    with caplog.at_level(logging.INFO, "stepwell"):
        run = sve(text)
    assert reason in caplog.text
    arguments = random_arguments(load(text))
    assert_same(run(arguments, 2), interpreted(load(text), arguments, vscale=1))


def test_a_scalable_argument_has_its_written_size():
    text = "func.func @main(%v: vector<[4]xf32>) -> vector<[4]xf32> {\n %0 = arith.addf %v, %v : vector<[4]xf32>\n"
    text += "return %0 : vector<[4]xf32> }"
    assert stepwell.compile(text)(np.arange(4, dtype=np.float32)).tolist() == [0, 2, 4, 6]
    assert "vscale" not in stepwell.compile(text, **SVE).ir("llvm")


def test_a_part_that_needs_a_longer_vector_is_refused():
    steps = LOADED + stored("vector<4xf32>", "vector.scalable.extract %w[8] : {} from vector<[8]xf32>")
    with pytest.raises(CompileError, match="when vscale is 1"):
        stepwell.compile(with_steps(steps))
