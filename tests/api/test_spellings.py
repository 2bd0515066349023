"""The spellings that users bring from mlir-opt, iree-run-module and Python."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import samples
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import stepwell
from stepwell import ir, reference
from stepwell.cli import main

ADD = samples.add("2xf32")
X = np.array([1, 2], np.float32)
TWICE = """
func.func @f(%a: i32) -> i32 {
  %x = arith.muli %a, %a : i32
  %y = arith.muli %a, %a : i32
  %z = arith.subi %x, %y : i32
  return %z : i32
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("add.mlir").write_text(ADD)


def command(*words, stdin=None, status=0):
    result = CliRunner().invoke(main, words, input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize(
    "words",
    [
        ["-", "--passes=cse", "--passes=canonicalize"],
        ["--cse", "-canonicalize"],
        ["--allow-unregistered-dialect", "--cse", "--passes", "canonicalize"],
    ],
)
def test_opt_runs_every_pass_that_is_named(words):
    text = command("opt", *words, stdin=TWICE)
    assert text == command("opt", "-", "--passes=cse,canonicalize", stdin=TWICE)
    assert "muli" not in text


def test_opt_writes_a_file_only_if_every_part_passes():
    assert command("opt", "--split-input-file", "-o", "out.mlir", stdin=f"{TWICE}  // -----\n{TWICE}") == ""
    command("opt", "--split-input-file", "-o", "out.mlir", stdin=f"{TWICE}// -----\nwrong", status=1)
    assert Path("out.mlir").read_text().count("func.func") == 2


def test_standard_input_can_be_a_saved_module():
    command("compile", "add.mlir", "-o", "add.swm")
    assert (
        command("run", "-", "--input=2xf32=1,2", "--input=2xf32=1", stdin=Path("add.swm").read_bytes()) == "2xf32=2 3\n"
    )


def test_standard_input_can_be_checked():
    text = """func.func @t() {
      %0 = stablehlo.constant dense<1> : tensor<i32>
      check.expect_eq_const %0, dense<2> : tensor<i32>
      return
    }"""
    assert "0 of 1 files passed" in command("check", "--reference", "-", stdin=text, status=1)


def test_a_npy_file_holds_several_arrays():
    command("run", "add.mlir", "--input=2xf32=1,2", "--input=2xf32", "--output=@both.npy")
    command("run", "add.mlir", "--input=2xf32=10", "--input=2xf32", "--output=+both.npy")
    assert command("run", "add.mlir", "--input=*both.npy") == "2xf32=11 12\n"
    assert command("run", "add.mlir", "--input=@both.npy", "--input=+both.npy") == "2xf32=11 12\n"
    assert command("run", "add.mlir", "--input=@both.npy", "--input=@both.npy") == "2xf32=2 4\n"
    assert "no more arrays" in command("run", "add.mlir", "--input=*both.npy", "--input=+both.npy", status=1)


def test_names_may_be_in_any_alphabet():
    text = """
    !тип = tensor<2xf32>
    func.func @größe(%重み: !тип, %é: !тип) -> !тип {
      cf.br ^après
    ^après:
      %σ = stablehlo.add %重み, %é : !тип
      return %σ : !тип
    }"""
    module = stepwell.compile(text, bind={"重み": X})
    assert_array_equal(module["größe"](X), 2 * X)
    assert module.ir("stablehlo").isascii()


def test_interpret_takes_a_function_and_a_vscale():
    text = f"""{ADD}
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
        reference.run(ir.parse(text), [])


def test_a_module_lists_its_functions_and_refuses_to_be_copied():
    module = stepwell.compile(ADD)
    assert list(module) == ["main"]
    assert "other" not in module
    for copier in (pickle.dumps, copy.copy, copy.deepcopy):
        with pytest.raises(stepwell.StepwellError, match="save"):
            copier(module)
    with pytest.raises(stepwell.StepwellError, match="stepwell compile"):
        module.save("add.so")


@pytest.mark.parametrize(
    "attribute",
    ['tf.aliasing_output = "x"', "stepwell.abi.output = -1", "stepwell.abi.result", "stepwell.abi.encoding = 3"],
)
def test_a_malformed_abi_attribute_is_an_error(attribute):
    with pytest.raises(stepwell.StepwellError, match=attribute.split()[0]):
        stepwell.compile(
            f"func.func @main(%a: tensor<f32> {{{attribute}}}) -> tensor<f32> {{ return %a : tensor<f32> }}"
        )


def test_parallel_loops_run_natively():
    text = Path(__file__).parents[1].joinpath("filecheck/general/parallel-loops.mlir").read_text()
    m = np.arange(12, dtype=np.int32).reshape(3, 4)
    module = stepwell.compile(text)
    assert module["reduces"](m) == (m[:, ::2].sum(), 10)
    module["stores"](m)
    assert_array_equal(m[0], [0, 1, 4, 9])


def test_run_shows_the_memrefs_of_a_function_without_results():
    text = """func.func @main(%a: memref<?xf32>, %b: memref<?xf32>) {
      linalg.copy ins(%a : memref<?xf32>) outs(%b : memref<?xf32>)
      return
    }"""
    assert command("run", "-", "--input=2xf32=1,2", "--input=2xf32", stdin=text) == "2xf32=1 2\n"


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


@pytest.mark.parametrize(
    ("test", "step"),
    [
        ("stablehlo.constant dense<true> : tensor<i1>", "%next"),
        ("stablehlo.compare LT, %i, %a : (tensor<i32>, tensor<i32>) -> tensor<i1>", "%i"),
    ],
)
def test_a_loop_that_cannot_end_is_not_folded_away(test, step):
    text = f"""func.func @main(%x: tensor<i32>, %y: tensor<i32>) -> tensor<i32> {{
      %r:2 = stablehlo.while(%a = %x, %i = %y) : tensor<i32>, tensor<i32> cond {{
        %go = {test}
        stablehlo.return %go : tensor<i1>
      }} do {{
        %next = stablehlo.add %i, %a : tensor<i32>
        stablehlo.return %a, {step} : tensor<i32>, tensor<i32>
      }}
      return %r#0 : tensor<i32>
    }}"""
    assert "scf.while" in stepwell.compile(text).ir("vector")


@pytest.mark.parametrize(("redirect", "message"), [("add.mlir >/dev/full", "No space"), ("- <&-", "<stdin> is empty")])
def test_unusable_standard_streams_are_errors(redirect, message):
    done = subprocess.run(f"'{sys.executable}' -m stepwell opt {redirect}", shell=True, capture_output=True, text=True)
    assert done.returncode
    assert message in done.stderr
    assert "Traceback" not in done.stderr
