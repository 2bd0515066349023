"""`stepwell opt`, and the page that lists its passes."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from stepwell.cli import main, opt
from stepwell.ir import Pass
from stepwell.ir.passes import PASSES

GOOD = "func.func @f(%x: i8) -> i8 {\n  %0 = arith.andi %x, %x : i8\n  return %0 : i8\n}\n"
TWICE = """
func.func @f(%a: i32) -> i32 {
  %x = arith.muli %a, %a : i32
  %y = arith.muli %a, %a : i32
  %z = arith.subi %x, %y : i32
  return %z : i32
}
"""


def run(*arguments, text=GOOD):
    return CliRunner().invoke(main, ["opt", "-", *arguments], input=text, catch_exceptions=False)


def test_a_part_that_fails_keeps_its_line_number_and_spares_the_others():
    result = run("--split-input-file", text="// -----\n".join([GOOD, GOOD.replace("andi", "addf"), GOOD]))
    assert result.exit_code == 1
    assert result.stderr.startswith("error: <stdin>:7:8: 'arith.addf' expects floats")
    assert result.stdout.count("func.func @f") == 2


def test_dumps_and_remarks_go_to_standard_error():
    result = run("--passes=cse,canonicalize", "--print-after-all", "--remarks")
    assert re.findall(r"IR Dump After (\S+)", result.stderr) == ["cse", "canonicalize"]
    assert "<stdin>:2:8: remark: fold_equal_operands rewrote 'arith.andi'" in result.stderr
    assert result.stdout == "module {\n  func.func @f(%arg0: i8) -> i8 {\n    return %arg0 : i8\n  }\n}\n"


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ("canonicalise", "did you mean 'canonicalize'?"),
        ("cse{deep}", "has no option 'deep'"),
        ("cse{", "expected passes such as"),
        ("transform-interpreter{entry-point=elsewhere}", "elsewhere"),
    ],
)
def test_a_wrong_pass_or_option_is_explained(passes, message):
    result = run(f"--passes={passes}")
    assert result.exit_code == 1
    assert message in result.stderr


def test_a_pass_that_breaks_the_program_is_named(monkeypatch):
    monkeypatch.setitem(PASSES, "faulty", Pass("faulty", lambda module, _: module.walk("func.return")[0].erase()))
    assert "after 'faulty'" in run("--passes=cse,faulty").stderr


def test_the_docs_list_every_pass():
    listed = re.findall(r"^(\S+) ", CliRunner().invoke(main, ["opt", "--list-passes"]).stdout, re.MULTILINE)
    page = (Path(__file__).parents[2] / "docs" / "passes.md").read_text()
    assert sorted(re.findall(r"^\| `([a-z][\w-]*)` \|", page, re.MULTILINE)) == listed == list(opt.registry())


@pytest.mark.parametrize(
    "words",
    [
        ["-", "--passes=cse", "--passes=canonicalize"],
        ["--cse", "-canonicalize"],
        ["--allow-unregistered-dialect", "--cse", "--passes", "canonicalize"],
    ],
)
def test_opt_runs_every_pass_that_is_named(words):
    result = CliRunner().invoke(main, ["opt", *words], input=TWICE, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert result.output == run("--passes=cse,canonicalize", text=TWICE).output
    assert "muli" not in result.output


def test_opt_writes_a_file_only_if_every_part_passes(tmp_path):
    out = tmp_path / "out.mlir"
    result = run("--split-input-file", "-o", str(out), text=f"{TWICE}  // -----\n{TWICE}")
    assert (result.exit_code, result.output) == (0, "")
    assert run("--split-input-file", "-o", str(out), text=f"{TWICE}// -----\nwrong").exit_code == 1
    assert out.read_text().count("func.func") == 2
