"""`stepwell run` and `stepwell compile`."""

import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import samples
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from stepwell import pipeline
from stepwell.cli import main, values

W0, W1, X, EXPECTED = samples.mlp_arrays()


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("add.mlir").write_text(samples.add("2x2xf32"))
    Path("pair.mlir").write_text(samples.add("2xf32"))
    Path("mlp.mlir").write_text(samples.mlp())
    Path("bad.mlir").write_text(samples.add("2x2xf32").replace("%x, %y :", "%x, %z :"))
    np.savez("w.npz", **{"layers.0.w": W0, "out": W1})
    np.save("x.npy", X)


def stepwell(*arguments, stdin=None, status=0):
    result = CliRunner().invoke(main, arguments, stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def test_help_imports_nothing_heavy():
    script = "import sys; from stepwell.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "explain" in words
    assert not {"numpy", "llvmlite", "stepwell.ir"} & set(words)


def test_run_prints_its_results():
    inputs = ("--input", "2x2xf32=1,2,3,4", "--input=2x2xf32=0.5")
    assert stepwell("run", "add.mlir", *inputs) == "2x2xf32=[1.5 2.5][3.5 4.5]\n"
    assert stepwell("run", "-", "--input=3", "--input=i8=-4", stdin=samples.add("i8").encode("utf-16")) == "i8=-1\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2x2xi32=[1 2][3 4]", np.int32([[1, 2], [3, 4]])),
        ("2x1x2xui8=[[1 2]][[3 255]]", np.uint8([[[1, 2]], [[3, 255]]])),
        ("4xf32=0.1 -inf nan 1e+20", np.float32([0.1, -np.inf, np.nan, 1e20])),
        ("2xi1=1 0", np.array([True, False])),
        ("2xbf16=1.5 -2", np.array([1.5, -2], ml_dtypes.bfloat16)),
        ("3xi4=-8 0 7", np.array([-8, 0, 7], ml_dtypes.int4)),
        ("complex<f32>=1-2j", np.array(1 - 2j, np.complex64)),
        ("0x3xf64=", np.zeros((0, 3))),
        ("ui64=18446744073709551615", np.array(2**64 - 1, np.uint64)),
    ],
)
def test_values_read_as_they_print(text, expected):
    assert_array_equal(values.parse_inputs([text])[0], expected, strict=True)
    assert values.show(expected) == text


def test_other_spellings_of_values():
    np.int16([1, 2]).tofile("raw.bin")
    spellings = {
        "tensor<2xi8>=255, 0x10": [-1, 16],
        "2xf32": [0, 0],
        "2xi16=@raw.bin": [1, 2],
        "2xi1=true,False": [1, 0],
    }
    assert {text: values.parse_input(text).tolist() for text in spellings} == spellings
    assert values.show(np.arange(5, dtype=np.int8), 3) == "5xi8=0 1 2..."


def test_compile_and_then_run():
    stepwell("compile", "mlp.mlir", "--bind", "w.npz")
    assert stepwell("run", "mlp.swm", "--function", "main", "--input", "@x.npy", "--output", "@y.npy") == ""
    assert_allclose(np.load("y.npy"), EXPECTED, atol=1e-5)
    assert "needs the program's source" in stepwell("run", "mlp.swm", "--bind", "w.npz", status=1)
    assert "is a saved module" in stepwell("compile", "mlp.swm", "-o", "again.swm", status=1)


@pytest.mark.parametrize("name", ["y.bin", "y.raw", "y", "y.npy.out"])
def test_an_output_that_is_not_npy_gets_raw_elements(name):
    for mark in "@+":
        stepwell("run", "add.mlir", "--input=2x2xf32=1,2,3,4", "--input=2x2xf32", f"--output={mark}{name}")
    assert np.fromfile(name, np.float32).tolist() == [1, 2, 3, 4] * 2


def test_narrow_types_pass_through_npy_files():
    stepwell("run", "-", "--input=2xf8E5M2=1,2", "--input=2xf8E5M2=1", "--output=@y.npy", stdin=samples.add("2xf8E5M2"))
    assert stepwell("run", "-", "--input=@y.npy", "--input=@y.npy", stdin=samples.add("2xf8E5M2")) == "2xf8E5M2=4 6\n"


@pytest.mark.parametrize("stage", ["stablehlo", "linalg", "vector"])
def test_emitted_text_carries_on(stage):
    text = stepwell("compile", "mlp.mlir", "--bind", "w.npz", "--emit", stage)
    stepwell("compile", "mlp.mlir", "--bind", "w.npz", "--emit", stage, "-o", "stage.mlir")
    assert Path("stage.mlir").read_text() == text
    assert_allclose(values.parse_input(stepwell("run", "-", "--input=@x.npy", stdin=text)), EXPECTED, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "run bad.mlir",
            "bad.mlir:2:26: %z is not defined\n  %0 = stablehlo.add %x, %z : tensor<2x2xf32>\n" + " " * 25 + "^",
        ),
        ("run none.mlir", "cannot read none.mlir"),
        ("run .", "cannot read ."),
        ("run x.npy", "x.npy is a NumPy array"),
        ("run add.mlir", "takes 2 arguments"),
        ("run add.mlir --function other", "no public function 'other'"),
        ("run add.mlir --input 2x2xf32=1,2,3", "needs 4 values, but has 3"),
        ("run add.mlir --input 2x2xf33=1", "cannot read the input"),
        ("run add.mlir --input x.npy", "cannot read the input"),
        ("run add.mlir --input 2xi8=1,256", "'256', which is not of the type i8"),
        ("run add.mlir --input 2xi32=1,2.5", "'2.5', which is not of the type i32"),
        ("run add.mlir --input 999999999x999999999xf32=1", "too large"),
        ("run add.mlir --input @none.npy", "cannot read none.npy"),
        ("run add.mlir --input @w.npz", "cannot be read as a .npy file"),
        ("run add.mlir --input 2x2xf32=1 --input 4xf32=1", "argument 1"),
        ("run add.mlir --output y.npy", "expected @y.npy"),
        ("run add.mlir --input 2x2xf32 --input 2x2xf32 --output @a.npy --output @b.npy", "2 outputs for 1 results"),
        ("run add.mlir --input 2x2xf32 --input 2x2xf32 --output @no/y.npy", "cannot write no/y.npy"),
        ("run add.mlir --threads 0", "threads must be"),
        ("run add.mlir --bind x.npy", "weights must be in a .safetensors or .npz file"),
        ("compile add.mlir -o add.exe", "ends in .swm, .o or .so"),
        ("compile add.mlir --emit linalg -o add.mlir", "is the input"),
        ("compile add.mlir --shapes 2x2", "the program has none"),
        ("compile add.mlir --external-weights", "for C libraries"),
        ("compile add.mlir --cpu z80", "unknown"),
        ("compile -", "say where the result goes"),
    ],
)
def test_errors(arguments, message):
    error = stepwell(*arguments.split(), status=1)
    assert error.startswith("error: ")
    assert message in error


@pytest.mark.parametrize("options", [["-o", "old.swm"], ["-o", "old.o"], ["-o", "old.mlir", "--emit", "llvm"]])
def test_a_failed_or_interrupted_compile_changes_no_file(options, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    Path(options[1]).write_text("old")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    stepwell("compile", "bad.mlir", *options, status=1)
    monkeypatch.setattr(pipeline, "lower", interrupt)
    assert stepwell("compile", "add.mlir", *options, status=130) == "interrupted\n"
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_long_compile_shows_its_progress_on_a_terminal():
    script = "import sys, stepwell, stepwell.api.compiling as c; c._PROGRESS_AFTER_SECONDS = 0"
    script += "; stepwell.compile(sys.argv[1])"
    command, (ours, theirs) = [sys.executable, "-c", script, samples.add("f32")], pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    with subprocess.Popen(command, stderr=theirs), open(ours, "rb", 0) as terminal:
        os.close(theirs)
        shown = b""
        while b"passes" not in shown:
            shown += terminal.read(1000)
    assert b"compiling <text>" in shown
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""


def test_standard_input_can_be_a_saved_module():
    stepwell("compile", "pair.mlir", "-o", "add.swm")
    saved = Path("add.swm").read_bytes()
    assert stepwell("run", "-", "--input=2xf32=1,2", "--input=2xf32=1", stdin=saved) == "2xf32=2 3\n"


def test_a_npy_file_holds_several_arrays():
    stepwell("run", "pair.mlir", "--input=2xf32=1,2", "--input=2xf32", "--output=@both.npy")
    stepwell("run", "pair.mlir", "--input=2xf32=10", "--input=2xf32", "--output=+both.npy")
    assert stepwell("run", "pair.mlir", "--input=*both.npy") == "2xf32=11 12\n"
    assert stepwell("run", "pair.mlir", "--input=@both.npy", "--input=+both.npy") == "2xf32=11 12\n"
    assert stepwell("run", "pair.mlir", "--input=@both.npy", "--input=@both.npy") == "2xf32=2 4\n"
    assert "no more arrays" in stepwell("run", "pair.mlir", "--input=*both.npy", "--input=+both.npy", status=1)


def test_run_shows_the_memrefs_of_a_function_without_results():
    text = """func.func @main(%a: memref<?xf32>, %b: memref<?xf32>) {
      linalg.copy ins(%a : memref<?xf32>) outs(%b : memref<?xf32>)
      return
    }"""
    assert stepwell("run", "-", "--input=2xf32=1,2", "--input=2xf32", stdin=text) == "2xf32=1 2\n"
