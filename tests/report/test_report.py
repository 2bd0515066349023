"""`stepwell bench`, `stepwell explain` and `stepwell demo`. Nothing here depends on a time."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner

import stepwell
from stepwell import abi, ir
from stepwell.api.recipe import Recipe
from stepwell.cli import demo, main
from stepwell.errors import printable
from stepwell.report import limits, stages, text, timing
from stepwell.report.profile import profile

ODD = "</pre></title><script>alert(1)</script>&amp;"
LAYERS = f"""
func.func @main(%x: tensor<24x32xf32>, %w: tensor<32x32xf32>) -> tensor<24x32xf32> {{
  %0 = stablehlo.dot %x, %w : (tensor<24x32xf32>, tensor<32x32xf32>) -> tensor<24x32xf32> loc("{ODD}.py":7:1)
  %1 = stablehlo.dot %0, %w : (tensor<24x32xf32>, tensor<32x32xf32>) -> tensor<24x32xf32> loc("model.py":8:1)
  %2 = stablehlo.dot %1, %w : (tensor<24x32xf32>, tensor<32x32xf32>) -> tensor<24x32xf32> loc("model.py":9:1)
  return %2 : tensor<24x32xf32>
}}
"""
LOOP = """
func.func @main(%count: index, %x: tensor<256x256xf32>, %w: tensor<256x256xf32>) -> tensor<256x256xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %y = scf.for %i = %zero to %count step %one iter_args(%last = %x) -> tensor<256x256xf32> {
    %next = stablehlo.dot %last, %w : (tensor<256x256xf32>, tensor<256x256xf32>) -> tensor<256x256xf32>
    scf.yield %next : tensor<256x256xf32>
  }
  return %y : tensor<256x256xf32>
}
"""
DYNAMIC = """
func.func @double(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = stablehlo.add %x, %x : tensor<?xf32>
  return %0 : tensor<?xf32>
}
"""


def run(*arguments, source: str | None = None, status: int = 0) -> str:
    result = CliRunner().invoke(main, list(map(str, arguments)), input=source, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


class Page(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("href", "src")]

    def handle_data(self, data):
        self.texts.append(data)


def test_bench_prints_json_for_a_program_and_for_a_saved_module(tmp_path):
    stepwell.compile(LAYERS).save(tmp_path / "layers.swm")
    for file in ("-", tmp_path / "layers.swm"):
        found = json.loads(run("bench", file, "--json", "--seconds=0", "--threads=1", source=LAYERS))
        assert (found["function"], found["threads"], found["calls"]) == ("main", 1, 3)
        assert 0 < found["fastest"] <= found["p10"] <= found["median"] <= found["p90"]


@pytest.mark.parametrize("command", ["bench", "explain"])
def test_a_dynamic_argument_must_be_given(command):
    assert "median" in run(command, "-", "--input=100xf32=1", "--seconds=0", source=DYNAMIC)
    assert "argument 0 (x) is ?xf32, whose size is dynamic" in run(command, "-", source=DYNAMIC, status=1)


@pytest.mark.parametrize("command", ["bench", "explain"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--function=other"], "no public function 'other'"),
        (["--input=3xf32=1"], "must be float32 of shape (24, 32)"),
        (["--input=1"] * 3, "takes 2 arguments"),
    ],
)
def test_a_wrong_option_is_explained(command, options, message):
    assert message in run(command, "-", *options, source=LAYERS, status=1)


@pytest.mark.parametrize("dtype", ["bool", "int2", "uint4", "int64", "bfloat16", "float8_e4m3fn", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (50,)])
def test_random_inputs_have_the_arguments_types(dtype, shape):
    (array,) = timing.complete_inputs("main", [abi.Buffer(shape, dtype, dtype)], [])
    assert (array.shape, array.dtype.name) == (shape, dtype)
    assert np.isfinite(array.astype(np.complex128)).all()
    assert array.size < 2 or len(set(array.tolist())) > 1


def test_a_kernel_in_a_loop_counts_each_of_its_runs():
    found = profile(Recipe.of(LOOP), None, [5], 1, 0)
    product = max(found.kernels, key=lambda each: each.kernel.flops)
    assert product.runs == 5
    assert product.kernel.flops == pytest.approx(2 * 256**3, rel=0.01)
    assert sum(each.share for each in found.kernels) <= 1


def test_the_page_stands_alone_and_the_programs_text_stays_text(tmp_path):
    source = tmp_path / "<b>.mlir"
    source.write_text(LAYERS.replace("@main", f'@"{ODD}"'))
    assert "GFLOP/s" in run("explain", source, "-o", tmp_path / "page.html", "--seconds=0")
    page = Page((tmp_path / "page.html").read_text())
    assert {"svg", "circle", "rect", "table", "pre"} <= page.tags
    assert not {"script", "b", "link", "img"} & page.tags
    assert all(address.startswith("#") for address in page.addresses)
    assert {f"{ODD}.py:7", "model.py:9", f"@{ODD} of {source}"} <= set(page.texts)
    for stage in ("stablehlo", "linalg", "vector", "llvm", "asm"):
        assert any(words.startswith(f"{stage} (") for words in page.texts)


def test_a_program_with_no_kernel_has_a_page(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "measure", lambda threads: limits.Limits(100e9, 20e9, 100e9))
    run("explain", "-", "-o", tmp_path / "page.html", "--seconds=0", source="func.func @main() { return }")
    assert "0 buffers" in (tmp_path / "page.html").read_text()


def test_the_page_does_not_replace_the_program(tmp_path):
    (tmp_path / "a.mlir").write_text(LAYERS)
    assert "is the input" in run("explain", tmp_path / "a.mlir", "-o", tmp_path / "a.mlir", status=1)


def test_a_temporary_lives_from_its_first_use_to_its_last_through_its_views():
    module = ir.parse("""
        func.func private @kernel(memref<8xf32>)
        func.func @main(%arena: memref<128xi8>) {
          %c0 = arith.constant 0 : index
          %c64 = arith.constant 64 : index
          %a = memref.view %arena[%c0][] : memref<128xi8> to memref<2x4xf32>
          %b = memref.view %arena[%c64][] : memref<128xi8> to memref<8xf32>
          %flat = memref.collapse_shape %a [[0, 1]] : memref<2x4xf32> into memref<8xf32>
          call @kernel(%b) : (memref<8xf32>) -> ()
          call @kernel(%flat) : (memref<8xf32>) -> ()
          call @kernel(%b) : (memref<8xf32>) -> ()
          return
        }""")
    assert stages.temporaries(ir.symbols(module)["main"]) == [
        stages.Temporary("memref<8xf32>", 64, 32, 0, 2),
        stages.Temporary("memref<2x4xf32>", 0, 32, 1, 1),
    ]


def test_figures_and_names_for_a_terminal():
    assert [text.duration(x) for x in (5e-8, 9.996e-4, 0.01234, 2000)] == ["50 ns", "1 ms", "12.3 ms", "2000 s"]
    assert [text.size(x) for x in (0, 1536, 3 << 20)] == ["0 B", "1.5 KiB", "3 MiB"]
    assert printable("é\x1b[2J\n") == "é\\x1b[2J\\n"


def test_the_demo_fails_when_the_values_differ(monkeypatch):
    block = demo.block
    monkeypatch.setattr(demo, "block", lambda x, weights: block(x, weights) * 1.001)
    assert "away from NumPy's" in run("demo", status=1)
