"""`stepwell check`: what passes, what fails, and that nothing under test is a constant."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from stepwell.checking.cases import make_case
from stepwell.checking.checks import ulp_distance
from stepwell.checking.files import Options, Status, check_file
from stepwell.checking.workers import Lost, run_apart
from stepwell.cli.check import command
from stepwell.ir import parse
from stepwell.ir.types import f32

CONFORMANCE = Path(__file__).parents[3] / "shared" / "conformance"

ROOTS = """
func.func @roots() {
  %x = stablehlo.constant dense<[1.0, 4.0]> : tensor<2xf32>
  %y = stablehlo.sqrt %x : tensor<2xf32>
  check.expect_almost_eq_const %y, dense<[1.0, EXPECTED]> : tensor<2xf32>
  func.return
}
"""
DOT = """
func.func @main() {
  %x = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %expected = stablehlo.constant dense<5.001> : tensor<f32>
  %y = stablehlo.dot %x, %x : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
  stablehlo.custom_call @check.expect_close(%y, %expected) : (tensor<f32>, tensor<f32>) -> ()
  func.return
}
"""


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize(
    ("text", "status", "detail"),
    [
        (ROOTS.replace("EXPECTED", "2.00005"), Status.PASSED, ""),
        (
            ROOTS.replace("EXPECTED", "2.0") + "// -----" + ROOTS.replace("EXPECTED", "2.5"),
            Status.FAILED,
            ":12:3: 1 of 2",
        ),
        ("// RUN-DISABLED(inaccurate)" + ROOTS.replace("EXPECTED", "2.5"), Status.SKIPPED, "inaccurate"),
        (DOT, Status.APART, "within 0 of the f64 result, and the expected values within 0.001"),
        ("func.func @main(%x: tensor<?xf32>) { return }", Status.PARSED, ""),
        ("func.func @main( {", Status.FAILED, ":1:18: expected"),
    ],
)
def test_outcomes(tmp_path, text, status, detail, reference):
    (tmp_path / "case.mlir").write_text(text)
    outcome = check_file(tmp_path / "case.mlir", Options(reference))
    assert outcome.status is status
    assert detail in outcome.detail


def test_only_shapes_stay_constant():
    module = parse("""
    func.func @main() {
      %x = call @input() : () -> tensor<2xi32>
      %shape = stablehlo.constant dense<[2, 1]> : tensor<2xi32>
      %y = stablehlo.dynamic_reshape %x, %shape : (tensor<2xi32>, tensor<2xi32>) -> tensor<2x1xi32>
      check.expect_eq_const %y, dense<[[5], [6]]> : tensor<2x1xi32>
      func.return
    }
    func.func private @input() -> tensor<2xi32> {
      %x = stablehlo.constant dense<[5, 6]> : tensor<2xi32>
      func.return %x : tensor<2xi32>
    }""")
    case = make_case(module, "main")
    assert [x.tolist() for x in case.arguments] == [[5, 6]]
    assert [op.name for op in case.module.body.first.body] == [
        "stablehlo.constant", "stablehlo.dynamic_reshape", "func.return",
    ]  # fmt: skip


def test_ulps():
    x, y = np.float32([[0.0, -0.0], [1e-45, -1e-45], [1, 1 + 2**-22], [np.nan, -np.nan], [3.4028235e38, np.inf]]).T
    assert ulp_distance(x, y, f32).tolist() == [0, 2, 2, 0, 2**64 - 1]


def test_the_command_lists_failures(tmp_path):
    (tmp_path / "good.mlir").write_text(ROOTS.replace("EXPECTED", "2.0"))
    (tmp_path / "bad.mlir").write_text(ROOTS.replace("EXPECTED", "3.0"))
    result = CliRunner().invoke(command, ["--jobs", "1", str(tmp_path)])
    assert result.exit_code == 1
    assert f"FAILED {tmp_path / 'bad.mlir'}" in result.output
    assert "found 2.0 and expected 3.0" in result.output
    assert result.output.endswith("1 of 2 files passed, 1 failed\n")


def test_a_worker_that_dies_loses_one_item():
    results = dict(run_apart(signal.raise_signal, [signal.SIGKILL, signal.SIGINT], jobs=1, timeout=60))
    assert results == {signal.SIGKILL: Lost("its process ended with SIGKILL"), signal.SIGINT: None}


def test_a_worker_that_hangs_is_stopped():
    assert dict(run_apart(time.sleep, [600], jobs=1, timeout=0.1)) == {600: Lost("it took more than 0.1 seconds")}


@pytest.mark.skipif(not os.path.isdir(CONFORMANCE), reason="StableHLO's test files are not there")
def test_the_reference_passes_the_interpreter_tests():
    files = [path for folder in ("interpret", "math", "quantized") for path in (CONFORMANCE / folder).rglob("*.mlir")]
    outcomes = {path.name: check_file(path, Options(reference=True)) for path in files}
    assert {name: outcome.detail for name, outcome in outcomes.items() if outcome.status >= Status.APART} == {}


@pytest.mark.parametrize(("listed", "exit_code"), [("bad.mlir", 0), ("other.mlir", 1)])
def test_only_known_misses_are_forgiven(tmp_path, listed, exit_code):
    (tmp_path / "bad.mlir").write_text(ROOTS.replace("EXPECTED", "2.5"))
    (tmp_path / "known.txt").write_text(f"# A comment.\n{listed}\n")
    lists = ["--known-misses", str(tmp_path / "known.txt"), "--known-misses", os.devnull]
    result = CliRunner().invoke(command, ["--reference", *lists, str(tmp_path)])
    assert (result.exit_code, "1 failed" in result.output) == (exit_code, True)


def test_standard_input_can_be_checked():
    text = """func.func @t() {
      %0 = stablehlo.constant dense<1> : tensor<i32>
      check.expect_eq_const %0, dense<2> : tensor<i32>
      return
    }"""
    result = CliRunner().invoke(command, ["--reference", "-"], input=text, catch_exceptions=False)
    assert result.exit_code == 1
    assert "0 of 1 files passed" in result.output
