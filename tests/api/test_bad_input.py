"""What a wrong value, name or file is told, in Python and on the command line, and that it costs no file."""

import array
import collections
import contextlib
import dataclasses
import io
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import samples
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import stepwell
from stepwell import StepwellError
from stepwell.cli import main

ADD, X = samples.add("2xf32"), np.float32([1, 2])
INPUTS = ("--input=2xf32=1,2", "--input=2xf32=3")
CASE = """// größe
func.func @main() {
  %x = stablehlo.constant dense<4.0> : tensor<2xf32>
  %y = stablehlo.sqrt %x : tensor<2xf32>
  check.expect_eq_const %y, dense<2.0> : tensor<2xf32>
  return
}
"""
READERS = ["run", "compile -o out.swm", "compile --emit llvm", "opt", "check", "bench", "explain"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("add.mlir").write_text(ADD)
    np.savez("w.npz", x=X)
    np.save("x.npy", X)


def command(*arguments, stdin=None, status=0):
    result = CliRunner().invoke(main, arguments, stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("reader", READERS)
def test_every_command_points_at_the_place_in_any_encoding(reader):
    Path("bad.mlir").write_bytes(CASE.replace("sqrt %x", "sqrt %q").replace("\n", "\r\n").encode("utf-16"))
    lines = command(*reader.split(), "bad.mlir", status=1).splitlines()
    at = next(i for i, line in enumerate(lines) if line.endswith("bad.mlir:4:23: %q is not defined"))
    assert lines[at + 1].index("%q") == lines[at + 2].index("^")


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("text", "message"),
    [("HloModule f\n", "<stdin> is HLO text"), (CASE.replace("2x", "1000000x1000000x"), "beyond the limit of 1 TiB")],
    ids=["mistaken", "huge"],
)
def test_every_command_refuses(reader, text, message):
    assert message in command(*reader.split(), "-", stdin=text, status=1)


def test_check_reads_utf_16():
    assert "1 of 1 files passed" in command("check", "-", stdin=CASE.replace("\n", "\r\n").encode("utf-16"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"ENTRY main.4 {\n", "is HLO text"),
        (b"\n\x07jit_sin\x12\x06main.1\x1a\x90\x01\0", "is an HLO proto"),
        (b'{\n  "weight_map": {}}', "is JSON"),
        ("<\n  ir_version: 10", "is an ONNX model as text"),
        (b"\n<!DOCTYPE html>", "is a web page"),
        ("model.safetensors", "give pathlib.Path"),
        ("models/small", "give pathlib.Path"),
        (io.StringIO(ADD), "give its contents"),
        (Path("\ud800"), "no file can have that name"),
    ],
)
def test_other_mistaken_sources(source, message):
    with pytest.raises(StepwellError, match=message):
        stepwell.compile(source)


def test_a_checkpoint_is_named_before_it_is_read():
    with open("model.gguf", "wb") as file:
        file.write(b"GGUF")
        file.truncate(1 << 39)  # It takes no room on the disk, and would not fit in memory.
    assert "is a GGUF checkpoint" in command("run", "model.gguf", status=1)
    os.remove("model.gguf")


def test_a_message_is_safe_for_a_terminal_and_its_caret_allows_for_wide_characters():
    with pytest.raises(StepwellError) as caught:
        stepwell.compile('func.func @"漢字\x1be\u0301"(\t?')
    assert str(caught.value).splitlines()[1:] == ['func.func @"漢字\\x1be\u0301"(\t?', " " * 23 + "\t^"]
    with pytest.raises(StepwellError) as caught:
        stepwell.compile(samples.CHECKED.replace("the flag", r"\1B[2J\FF"))(False)
    assert str(caught.value).isascii()
    assert str(caught.value).isprintable()


def test_a_name_that_standard_output_cannot_encode():
    Path("named.mlir").write_text(ADD.replace("@main", '@"漢"'), "utf-8")
    arguments = [sys.executable, "-m", "stepwell", "bench", "named.mlir", "--seconds=0"]
    assert subprocess.check_output(arguments, env={**os.environ, "PYTHONIOENCODING": "cp1252"}).startswith(b"@\\u6f22")


def test_errors_of_a_call_show_the_line_of_python():
    jax = pytest.importorskip("jax")

    def noisy(x):
        jax.debug.print("{}", x)
        return x

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    foreign = jax.jit(lambda x: jax.ffi.ffi_call("nowhere", x)(x))
    allowed = [jax.export.DisabledSafetyCheck.custom_call("nowhere")]
    with pytest.raises(StepwellError, match=r'(?s)calls back into Python.*\^.*\n  jax.debug.print\("{}", x\)$'):
        stepwell.compile(jax.jit(noisy).lower(X).as_text(debug_info=True))(X)
    with pytest.raises(StepwellError, match=r"(?s)no C function.*\n  foreign = "):
        stepwell.compile(jax.export.export(foreign, disabled_checks=allowed)(rows))(X)
    with pytest.raises(StepwellError, match=r"\ntraced from model.py:7$"):
        stepwell.compile(samples.CHECKED.replace('*/"', '*/" loc("model.py":7:1)'))(False)


def test_jit_takes_unusual_arrays_and_explains_wrong_ones():
    pytest.importorskip("jax")
    scale = stepwell.jit(lambda tree, n: tree["x"] * n, static_argnums=1)
    for x in (X.astype(">f4"), X.astype(">f8"), np.repeat(X, 2)[::2]):
        assert_array_equal(scale({"x": x}, 3), 3 * X, strict=True)
    for wrong in (np.array(["a"]), 1 << 70):
        with pytest.raises(StepwellError, match="argument 0"):
            scale({"x": wrong}, 3)


def test_wrong_values_in_python():
    module, cycle = stepwell.compile(ADD), {}
    cycle["x"] = cycle
    mistakes = {
        "verify must be True or False": lambda: stepwell.compile(ADD, verify="no"),
        "cache must be True or False": lambda: stepwell.compile(ADD, cache="off"),
        "holds itself": lambda: stepwell.compile(ADD, bind=cycle),
        "cannot read '': no file": lambda: stepwell.compile(ADD, bind=""),
        "names a folder": lambda: module.save("new/"),
        "no public function": lambda: module[X],
        "unknown stage": lambda: module.ir(X),
        r"argument 1 \(y\) .* masked": lambda: module(X, np.ma.array(X, mask=[0, 1])),
        r"argument 0 \(x\) .* not such numbers": lambda: module([1, None], X),
        "or an address": lambda: stepwell.register_custom_call("far", 1 << 70),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(StepwellError, match=message):
            mistake()
    assert not os.path.exists("new")


def test_right_values_in_python():
    assert_array_equal(stepwell.compile(ADD, bind={"x": (1, 2)})((3, 4)), [4, 6])
    assert stepwell.compile(samples.add("2xui64"))([2**64 - 2, 1], [1, 1]).tolist() == [2**64 - 1, 2]
    m = "memref<2xf32>"
    square = samples.function(f"%a: {m}", "", f"linalg.mul ins(%a, %a : {m}, {m}) outs(%a : {m})\nreturn")
    stepwell.compile(square)(buffer := array.array("f", [2, 3]))
    assert list(buffer) == [4, 9]


def test_limits_that_no_value_or_line_shows():
    t = "tensor<1000000x1000000xf32>"
    with pytest.raises(StepwellError, match=r"<text>:1:1: .* beyond the limit"):
        stepwell.compile(f"ml_program.global private mutable @g(dense<1.0> : {t}) : {t}\n{ADD}")
    step = """func.func private @f{}(%c: i1, %x: i32) -> i32 {{ %r = scf.if %c -> i32 {{
      %y = func.call @f{}(%c, %x) : (i1, i32) -> i32  %z = arith.addi %y, %x : i32  scf.yield %z : i32
    }} else {{ scf.yield %x : i32 }}  return %r : i32 }}\n"""
    text = "".join(step.format(i, i + 1) for i in range(1000)).replace("private @f0(", "@main(")
    text += "func.func private @f1000(%c: i1, %x: i32) -> i32 { return %x : i32 }"
    for reader in ("run", "opt --passes=inline,cse"):
        assert "nested" in command(*reader.split(), "-", stdin=text, status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run add.mlir --input 2xf16=1,70000", "'70000', which is not of the type f16"),
        ("run add.mlir --input 34xf32=@x.npy", "give it as @x.npy alone"),
        ("run add.mlir --input 0x999999999999x999999999999xf32=[]", "too large"),
        ("run add.mlir --input 2xf32 --input 2xf32 --output @add.mlir", "is the input"),
        ("run add.mlir --bind w.npz --input 2xf32 --output @w.npz", "is the input"),
        ("compile add.mlir --bind w.npz --emit linalg -o w.npz", "is the input"),
        ("explain add.mlir --bind w.npz -o w.npz", "is the input"),
        ("run two.mlir --input 1 --output @x.npy --output @no/y.npy", "cannot write no/y.npy"),
        ("run two.mlir --input 1 --output @x.npy --output @/dev/full", "cannot write /dev/full"),
        ("run two.mlir --input 1 --output @x.npy --output @./x.npy", "two results"),
        ("compile two.mlir -o aligned.o", "aligned_alloc already means something"),
        ("compile ok.mlir -o MODEL.o", "MODEL_OK already means something"),
        ("compile wide.mlir -o wide.o", "passes i128"),
    ],
)
def test_a_refused_command_changes_no_file(arguments, message):
    Path("two.mlir").write_text(samples.function("%x: i8", "i8, i8", "return %x, %x : i8, i8", "alloc"))
    Path("wide.mlir").write_text(samples.function("%x: i128", "i128", "return %x : i128"))
    Path("ok.mlir").write_text(ADD.replace("main", "OK"))
    before = contents()
    assert message in command(*arguments.split(), status=1)
    assert contents() == before


@pytest.mark.parametrize(("linker", "message"), [('"', "CC cannot be read"), ("false", "could not link")])
def test_a_failed_link_keeps_the_old_library_and_header(monkeypatch, linker, message):
    for name in ("old.so", "old.h", "old.weights"):
        Path(name).write_text("old")
    before = contents()
    monkeypatch.setenv("CC", linker)
    assert message in command("compile", "add.mlir", "-o", "old.so", "--external-weights", status=1)
    assert contents() == before


def test_a_file_that_is_replaced_keeps_its_permissions():
    Path("add.swm").touch(0o600)
    command("compile", "add.mlir")
    assert Path("add.swm").stat().st_mode & 0o777 == 0o600


@contextlib.contextmanager
def pipe_of(path):
    """A path such as the shell's `<(cat path)` gives."""
    ours, theirs = os.pipe()
    with open(theirs, "wb") as file:
        file.write(Path(path).read_bytes())
    with open(ours, "rb"):
        yield f"/dev/fd/{ours}"


def test_pipes_stand_for_files():
    command("compile", "add.mlir")
    ours, theirs = os.pipe()
    with pipe_of("add.swm") as module, pipe_of("x.npy") as x, open(theirs, "wb"):
        command("run", module, f"--input=@{x}", INPUTS[1], f"--output=@/dev/fd/{theirs}")
    with open(ours, "rb") as result:
        assert_array_equal(np.load(io.BytesIO(result.read())), X + 3)
    assert command("explain", "add.mlir", "--seconds=0", "-o", "-").startswith("<!DOCTYPE html>")


@pytest.mark.parametrize("name", [r"a\22\0Adefine i32 @entry.", "*/ größe 漢", "../../x", r"\00\FF\\", "memcpy", ""])
def test_names_stay_text_at_every_stage(name):
    t = "tensor<2xf32>"
    Path("named.mlir").write_text(
        f"""ml_program.global private mutable @"g{name}"(dense<1.0> : {t}) : {t}
        func.func @"{name}"(%x: {t} loc("{name}"), %ok: i1) -> {t} {{
          cf.assert %ok, "{name}"
          %g = ml_program.global_load @"g{name}" : {t}
          %y = stablehlo.add %g, %x : {t} loc("{name}"("{name}":3:4))
          return %y : {t}
        }}""",
        "utf-8",
    )
    before = set(contents())
    module = stepwell.compile(Path("named.mlir"))
    command("compile", "named.mlir")
    command("compile", "named.mlir", "-o", "named.o")
    again = [stepwell.compile(module.ir(stage)) for stage in ("stablehlo", "linalg", "vector")]
    for each in (module, stepwell.load("named.swm"), *again):
        assert (list(each), each(X, True).tolist()) == (list(module), [2, 3])
    assert {path.name for path in set(contents()) - before} == {"named.swm", "named.o", "named.h"}
    header = Path("named.h").read_text("ascii")
    assert header.count("/*") == header.count("*/")


ENDLESS = {
    "branches": "cf.br ^again\n^again: cf.br ^again",
    "parallel": """%m = memref.alloc() : memref<8xi32>
      scf.forall (%k) in (8) {
        %r = scf.while (%i = %n) : (i32) -> i32 { %c = arith.cmpi eq, %i, %n : i32  scf.condition(%c) %i : i32 }
        do { ^turn(%j: i32): scf.yield %j : i32 }
        memref.store %r, %m[%k] : memref<8xi32>
      }
      return""",
}
ANNOUNCING = """
import signal, sys
from stepwell.cli import main
from stepwell.runtime.function import Function
signal.signal(signal.SIGINT, signal.default_int_handler)
call = Function.__call__
Function.__call__ = lambda *arguments: print(flush=True) or call(*arguments)
main(sys.argv[1:])
"""


@pytest.mark.parametrize(
    ("reader", "loop"), [("run --verify", "branches"), ("run", "parallel"), ("explain", "parallel")]
)
def test_ctrl_c_stops_a_command(reader, loop):
    Path("loop.mlir").write_text(samples.function("%n: i32", "", ENDLESS[loop]))
    arguments = [sys.executable, "-c", ANNOUNCING, *reader.split(), "loop.mlir", "--input=1", "--threads=3"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        watchdog = threading.Timer(120, child.kill)
        watchdog.start()
        child.stdout.readline()
        threading.Timer(0.2, child.send_signal, [signal.SIGINT]).start()
        assert (child.communicate()[1], child.returncode) == (b"interrupted\n", 130)
        watchdog.cancel()


@pytest.mark.parametrize("serialize", [lambda each: each.mlir_module_serialized, lambda each: bytes(each.serialize())])
def test_bytecode_that_would_abort_jaxlib(serialize):
    jax = pytest.importorskip("jax")
    data = serialize(jax.export.export(jax.jit(jax.numpy.sin))(X))
    with pytest.raises(StepwellError, match="bytecode that jaxlib cannot read"):
        stepwell.compile(data.replace(b"func_v1", b"func_v\xff"))


def test_files_that_were_joined_with_their_byte_order_marks():
    assert list(stepwell.compile(ADD.encode("utf-8-sig") + ADD.replace("main", "b").encode("utf-8-sig"))) == [
        "main",
        "b",
    ]


def test_bind_takes_the_trees_that_jax_does():
    jax = pytest.importorskip("jax")

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Model:
        layers: list
        bias: None = None
        title: str = dataclasses.field(default="", metadata={"static": True})

    layer = collections.namedtuple("Layer", "w b")
    model = Model([[layer(X, 10 * X)], [(100 * X,)]])
    lowered = jax.jit(lambda m, x: x * m.layers[0][0].w - m.layers[0][0].b + m.layers[1][0][0]).lower(model, X)
    assert_array_equal(stepwell.compile(lowered, bind={"m": model})(X), X * X + 90 * X)


@pytest.mark.parametrize("reader", ["run", "compile --emit asm", "compile -o out.o --target aarch64-linux-gnu"])
@pytest.mark.parametrize("type_", ["vector<65536xf32>", "(i32) -> i32", "!foreign.type"])
def test_what_llvm_cannot_take_never_reaches_it(reader, type_):
    text = samples.function(f"%x: {type_}", type_, f"return %x : {type_}")
    assert command(*reader.split(), "-", stdin=text, status=1).startswith("error: <stdin>:1:1: ")


@pytest.mark.parametrize(
    "attribute",
    ['tf.aliasing_output = "x"', "stepwell.abi.output = -1", "stepwell.abi.result", "stepwell.abi.encoding = 3"],
)
def test_a_malformed_abi_attribute_is_an_error(attribute):
    with pytest.raises(stepwell.StepwellError, match=attribute.split()[0]):
        stepwell.compile(
            f"func.func @main(%a: tensor<f32> {{{attribute}}}) -> tensor<f32> {{ return %a : tensor<f32> }}"
        )


@pytest.mark.parametrize(("redirect", "message"), [("add.mlir >/dev/full", "No space"), ("- <&-", "<stdin> is empty")])
def test_unusable_standard_streams_are_errors(redirect, message):
    done = subprocess.run(f"'{sys.executable}' -m stepwell opt {redirect}", shell=True, capture_output=True, text=True)
    assert done.returncode
    assert message in done.stderr
    assert "Traceback" not in done.stderr
