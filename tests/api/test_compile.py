"""Sources, options, bound weights, dynamic shapes and limits."""

import codecs
import copy
import gzip
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file

import stepwell
from stepwell import StepwellError
from stepwell.api import names, shapes
from stepwell.errors import ArgumentError, CompileError, ParseError

W0, W1, X, EXPECTED = samples.mlp_arrays()
ADD = "// größe: 漢字\n" + samples.add("2xf32").replace("  ", "\t")


def test_the_public_interface():
    assert all(hasattr(stepwell, name) for name in stepwell.__all__ if name != "jit")
    assert not hasattr(stepwell, "no_such_name")


def test_interpret_and_each_stage():
    assert_allclose(stepwell.interpret(samples.mlp(), W0, W1, X), EXPECTED, atol=1e-5)
    module = stepwell.compile(samples.mlp(), bind={0: W0, 1: W1})
    marks = {"stablehlo": "dense_resource", "linalg": "linalg.", "vector": "vector.", "llvm": "define", "asm": "ret"}
    for stage, mark in marks.items():
        assert mark in module.ir(stage)
    for stage in ("stablehlo", "linalg", "vector"):
        assert_allclose(stepwell.compile(module.ir(stage))(X), EXPECTED, atol=1e-5)
    with pytest.raises(ArgumentError, match="unknown stage 'ptx'"):
        module.ir("ptx")


@pytest.mark.parametrize(
    "data",
    [
        ADD.encode(),
        ADD.replace("\n", "\r\n").encode("utf-8-sig"),
        ADD.replace("\n", "\r").encode(),
        ADD.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + ADD.encode("utf-16-be"),
        ADD.encode("cp1252", errors="replace"),
    ],
    ids=["utf-8", "bom-crlf", "cr", "utf-16", "utf-16-be", "cp1252"],
)
def test_encodings(tmp_path, data):
    (tmp_path / "é x.mlir").write_bytes(data)
    assert_array_equal(stepwell.compile(tmp_path / "é x.mlir")([1, 2], [3, 4]), [4, 6])


def write_checkpoint(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))


def write_npz(path):
    with path.open("wb") as file:
        np.savez(file, w=W0)


@pytest.mark.parametrize(
    ("write", "what"),
    [
        (lambda path: path.write_bytes(b"\x08\x0a\x12\x07pytorch\x1a\x032.1:\xa5\x01"), "an ONNX model"),
        (write_checkpoint, "a PyTorch checkpoint"),
        (lambda path: path.write_bytes(pickle.dumps({"w": 1})), "a PyTorch checkpoint or another pickle"),
        (lambda path: save_file({"w": W0}, path), "a safetensors file"),
        (write_npz, "a .npz archive"),
        (lambda path: path.write_text("HloModule jit_f, entry_computation_layout={()->f32[]}\n"), "HLO text"),
        (lambda path: path.write_text("HloModule jit_f\n", "utf-16"), "HLO text"),
        (lambda path: path.write_bytes(b"GGUF\x03\0\0\0"), "a GGUF checkpoint"),
        (lambda path: path.write_bytes(gzip.compress(ADD.encode())), "a gzip file"),
        (lambda path: path.write_bytes(bytes(range(256))), "neither MLIR bytecode nor text"),
    ],
)
def test_a_mistaken_file_is_named(tmp_path, write, what):
    write(tmp_path / "model")
    with pytest.raises(ParseError, match=f"model is {what}"):
        stepwell.compile(tmp_path / "model")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("model.mlir", {}, "give pathlib.Path"),
        (None, {}, "found NoneType"),
        (lambda x: x, {}, "lower it first"),
        (" \n", {}, "<text> is empty"),
        ("module {}", {}, "no public function"),
        (ADD, {"threads": 0}, "threads must be"),
        (ADD, {"threads": "2"}, "threads must be"),
        (ADD, {"threads": 10**6}, "threads must be"),
        (ADD, {"cpu": "z80"}, "unknown .* cpu"),
        (ADD, {"cpu": 3}, "cpu must be a str"),
        (ADD, {"target": "wasm32"}, "unknown target"),
        (ADD, {"quantize_activations": "i3"}, "quantize_activations must be"),
        (ADD, {"bind": [X]}, "bind must be a dict"),
        (ADD, {"bind": {1.5: X}}, "positions and names"),
        (ADD, {"bind": {2: X}}, "cannot bind position 2: the program has 2 arguments"),
        (ADD, {"bind": {-1: X}}, "cannot bind position -1"),
        (ADD, {"bind": {0: X}}, r"argument 0 \(x\) must be float32 of shape \(2,\)"),
        (ADD, {"bind": {0: None}}, "argument 0"),
        (ADD, {"bind": {0: [1, 2], "x": [1, 2]}}, "bound twice"),
        (ADD, {"bind": "/no/such/weights.npz"}, "cannot read /no/such/weights.npz"),
        (samples.mlp(), {"bind": {"params['uot']": W1}}, r"no argument has that name \(there are params\['out'\]"),
    ],
)
def test_bad_sources_and_options(source, options, message):
    with pytest.raises(StepwellError, match=message):
        stepwell.compile(source, **options)


def test_a_missing_file(tmp_path):
    for path in (tmp_path / "none.mlir", tmp_path):
        with pytest.raises(ArgumentError, match="cannot read"):
            stepwell.compile(path)


@pytest.mark.parametrize(
    "bind",
    [
        {0: W0, 1: W1},
        {"params['layers'][0]['w']": np.asfortranarray(W0), "params['out']": W1.astype(">f4")},
        {"layers.0.w": W0, "out": W1},
        {"params/layers/0/w": W0, np.int64(1): W1},
        {"params": {"layers": [{"w": W0}], "out": W1}},
    ],
)
def test_bind(bind):
    assert_allclose(stepwell.compile(samples.mlp(), bind=bind)(X), EXPECTED, atol=1e-5)


def test_names_are_not_guessed():
    arguments = ["params['w']", "params['inner']['w']", "moments['w']", "args[1]['b']", None]
    assert names.match(arguments, ["params.w", "inner.w", "b", "arr_4", "model.inner.w"]) == {
        0: "params.w", 1: "inner.w", 3: "b", 4: "arr_4",
    }  # fmt: skip
    assert names.match(arguments[1:2], ["w"]) == {}
    with pytest.raises(ArgumentError, match=r"could be params\['w'\] or moments\['w'\]"):
        names.match(arguments, ["w"])


@pytest.mark.parametrize("batch", [3, "?"])
def test_bound_weights_are_as_they_were_at_the_compile(batch):
    w0, w1 = W0.copy(), W1.copy()
    module = stepwell.compile(samples.mlp(batch), bind={0: w0, 1: w1})
    w0[...] = w1[...] = 0
    assert_allclose(module(X), EXPECTED, atol=1e-5)


def test_a_position_is_bound_in_every_public_function_and_callers_keep_theirs():
    t = "tensor<2xf32>"
    body = f"  %0 = call @main(%y, %y) : ({t}, {t}) -> {t}\n  %1 = stablehlo.multiply %0, %w : {t}\n  return %1 : {t}"
    module = stepwell.compile(ADD + samples.function(f"%w: {t}, %y: {t}", t, body, "other"), bind={0: [10, 20]})
    assert_array_equal(module([1, 2]), [11, 22])
    assert_array_equal(module["other"]([1, 2]), [20, 80])


def test_bind_scalars_and_unsigned():
    text = samples.function("%a: i32, %b: i32", "i32", "  %0 = arith.subi %a, %b : i32\n  return %0 : i32")
    assert stepwell.compile(text, bind={"b": 5})(3) == -2
    module = stepwell.compile(samples.add("2xui8"), bind={"y": np.uint8([200, 1])})
    assert_array_equal(module([50, 1]), np.uint8([250, 2]), strict=True)


@pytest.mark.parametrize("name", ["w.safetensors", "w.npz"])
def test_bind_a_file(tmp_path, name):
    def write(arrays):
        (save_file if "safe" in name else lambda arrays, path: np.savez_compressed(path, **arrays))(arrays, path)

    path = tmp_path / name
    write({"layers.0.w": W0, "out": W1, "spare": X, "empty": X[:0]})
    assert_allclose(stepwell.compile(samples.mlp(), bind=path)(X), EXPECTED, atol=1e-5)
    halves = np.array([1.5, -2], ml_dtypes.bfloat16)
    write({"x": halves})
    assert_array_equal(stepwell.compile(samples.add("2xbf16"), bind=str(path))(halves), 2 * halves)
    with pytest.raises(ArgumentError, match="must be float32"):
        stepwell.compile(ADD, bind=path)
    write({"other": W0})
    with pytest.raises(ArgumentError, match=r"nothing in .* \(other, ...\) is an argument"):
        stepwell.compile(samples.mlp(), bind=path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ArgumentError, match="cannot be read as a"):
        stepwell.compile(samples.mlp(), bind=path)


def test_weights_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "w.npz", x=np.array([{}, {}]))
    write_checkpoint(tmp_path / "w.pt")
    for name, message in (("w.npz", "cannot be read as a .npz"), ("w.pt", "is a PyTorch checkpoint")):
        with pytest.raises(ArgumentError, match=message):
            stepwell.compile(ADD, bind=tmp_path / name)


def test_dynamic_shapes_are_compiled_once_each():
    module = stepwell.compile(samples.mlp("?"), bind={0: W0, 1: W1})
    with pytest.raises(ArgumentError, match="call it first"):
        module.ir("linalg")
    for rows in (3, 1, 3, 2, 1):
        assert_allclose(module(X[:rows]), EXPECTED[:rows], atol=1e-5)
    assert list(module["main"].called) == [((3, 24),), ((1, 24),), ((2, 24),)]
    assert module["main"].select([X]) is module["main"].select([X.tolist()])
    assert "2x24" in module.ir("stablehlo")
    with pytest.raises(ArgumentError, match=r"must be float32 of shape \(\?, 24\), but is float32 of shape \(24, 3\)"):
        module(X.T)


def test_shapes_share_equal_weights_and_the_oldest_are_forgotten(monkeypatch):
    monkeypatch.setattr(shapes, "REMEMBERED_WEIGHT_BYTES", 1)
    text = samples.function(
        "%w: tensor<64xf32>, %x: tensor<?xf32>",
        "tensor<?xf32>",
        "  %0 = stablehlo.concatenate %w, %x, dim = 0 : (tensor<64xf32>, tensor<?xf32>) -> tensor<?xf32>\n"
        "  return %0 : tensor<?xf32>",
    )
    main = stepwell.compile(text, bind={0: W0[0]})["main"]
    shared = [main.select([W0[1, :size]]) for size in (1, 2, 3)]
    assert len({id(function.program.artifact.weights) for function in shared}) == 1
    assert main.select([W0[1, :1]]) is shared[0]

    def make(sizes):
        return stepwell.compile(text, bind={0: W0[sizes[0][0]]})["main"].select([W0[1]])

    apart = shapes.ByShape("main", main.arguments, make)
    first, _, last = (apart.select([W0[1, :size]]) for size in (1, 2, 3))
    assert apart.select([W0[1, :3]]) is last
    assert apart.select([W0[1, :1]]) is not first


def test_dynamic_shapes_that_do_not_agree():
    module = stepwell.compile(samples.add("?xf32"))
    with pytest.raises(StepwellError):
        module([1, 2], [1, 2, 3])
    assert_array_equal(module([1, 2], [1, 2]), [2, 4])
    assert_array_equal(stepwell.compile(samples.add("?xf32"), bind={0: [1, 2], 1: [3, 4]})(), [4, 6])


def test_a_huge_splat_is_refused_unexpanded():
    t = "tensor<1000000x1000000x1000xf32>"
    text = samples.function("", t, f"  %0 = stablehlo.constant dense<1.0> : {t}\n  return %0 : {t}")
    for use in (stepwell.compile, stepwell.interpret):
        with pytest.raises(CompileError, match=r"<text>:2:\d+: .* beyond the limit of 1 TiB"):
            use(text)


def test_the_limit_on_rank():
    with pytest.raises(CompileError, match="rank 33, and the limit is 32"):
        stepwell.compile(samples.add("1x" * 33 + "f32"))
    x = np.ones((1,) * 32, np.float32)
    assert_array_equal(stepwell.compile(samples.add("1x" * 32 + "f32"))(x, x), 2 * x, strict=True)


def test_the_limit_on_the_arena():
    t = f"tensor<{1 << 38}xf32>"
    body = f"""  %0 = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f32>) -> {t}
  %1 = stablehlo.iota dim = 0 : {t}
  %2:2 = stablehlo.optimization_barrier %0, %1 : {t}, {t}
  %3 = stablehlo.add %2#0, %2#1 : {t}
  %4 = stablehlo.reduce(%3 init: %x) applies stablehlo.add across dimensions = [0] : ({t}, tensor<f32>) -> tensor<f32>
  return %4 : tensor<f32>"""
    with pytest.raises(CompileError, match="for its temporaries, which is beyond the limit"):
        stepwell.compile(samples.function("%x: tensor<f32>", "tensor<f32>", body))


def test_names_may_be_in_any_alphabet():
    text = """
    !тип = tensor<2xf32>
    func.func @größe(%重み: !тип, %é: !тип) -> !тип {
      cf.br ^après
    ^après:
      %σ = stablehlo.add %重み, %é : !тип
      return %σ : !тип
    }"""
    x = np.float32([1, 2])
    module = stepwell.compile(text, bind={"重み": x})
    assert_array_equal(module["größe"](x), 2 * x)
    assert module.ir("stablehlo").isascii()


def test_a_module_lists_its_functions_and_refuses_to_be_copied(tmp_path):
    module = stepwell.compile(ADD)
    assert list(module) == ["main"]
    assert "other" not in module
    for copier in (pickle.dumps, copy.copy, copy.deepcopy):
        with pytest.raises(stepwell.StepwellError, match="save"):
            copier(module)
    with pytest.raises(stepwell.StepwellError, match="with `export`"):
        module.save(tmp_path / "add.so")
