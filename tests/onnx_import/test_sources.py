"""ONNX models as sources of the API and the commands, and the errors for those that cannot be compiled."""

import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_graphs import normal, parsed, single

import stepwell
from stepwell import StepwellError

W, X, BIAS = normal(40, 8), normal(3, 40), normal(8)
MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
int main(void) {
    static float x[3 * 40], bias[8], y[3 * 8];
    int64_t sizes[MODEL_MAIN_SIZES_COUNT] = {3};
    model_context context = {0};
    context.workspace = malloc(model_main_workspace_bytes(sizes));
    if (!fread(x, sizeof x, 1, stdin) || !fread(bias, sizeof bias, 1, stdin)) return 1;
    return model_main(&context, sizes, x, bias, y) || !fwrite(y, sizeof y, 1, stdout);
}"""


def affine(w=W):
    return parsed("g (float[n, 40] x, float[8] bias) => (float[n, 8] y) { p = MatMul(x, w) y = Add(p, bias) }", w=w)


def assert_affine(y, w=W):
    np.testing.assert_allclose(y, X @ w + BIAS, atol=1e-5, strict=True)


def command(*words, cwd):
    return subprocess.run(
        [sys.executable, "-m", "stepwell", *words], cwd=cwd, capture_output=True, text=True, check=False
    )


def test_a_proto_a_path_and_bytes_are_sources(tmp_path):
    model = affine()
    before = model.SerializeToString()
    onnx.save(model, tmp_path / "model.onnx")
    for source in (model, tmp_path / "model.onnx", before):
        assert_affine(stepwell.compile(source)(X, BIAS))
    assert_affine(stepwell.interpret(model, X, BIAS))
    assert_affine(stepwell.compile(model, verify=True)(X, bias=BIAS))
    assert_affine(stepwell.compile(model, bind={"bias": BIAS})(X))
    assert model.SerializeToString() == before


def test_the_cache_tells_weights_apart():
    for w in (W, -W):
        assert_affine(stepwell.compile(affine(w))(X, BIAS), w)


def test_a_saved_module_keeps_the_names(tmp_path):
    stepwell.compile(affine()).save(tmp_path / "model.swm")
    assert_affine(stepwell.load(tmp_path / "model.swm")(bias=BIAS, x=X))


def test_the_commands_run_a_model_and_make_a_c_library(tmp_path):
    onnx.save(affine(), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "bias.npy", BIAS)
    done = command("run", "model.onnx", "--input=@x.npy", "--input=@bias.npy", "--output=@y.npy", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert_affine(np.load(tmp_path / "y.npy"))
    done = command("compile", "model.onnx", "-o", "model.so", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (tmp_path / "main.c").write_text(MAIN)
    subprocess.run(["cc", "main.c", "model.so", f"-Wl,-rpath,{tmp_path}", "-o", "main"], cwd=tmp_path, check=True)
    done = subprocess.run(["./main"], cwd=tmp_path, input=X.tobytes() + BIAS.tobytes(), capture_output=True, check=True)
    assert_affine(np.frombuffer(done.stdout, np.float32).reshape(3, 8))
    assert "--emit stablehlo" in command("opt", "model.onnx", cwd=tmp_path).stderr


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "model.onnx"
    onnx.save(affine(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_external_data_is_read_from_the_models_folder(external):
    assert_affine(stepwell.compile(external)(X, BIAS))
    (external.parent / "weights.bin").write_bytes((-W).tobytes())
    assert_affine(stepwell.compile(external)(X, BIAS), -W)
    with pytest.raises(StepwellError, match="give the model's Path"):
        stepwell.compile(external.read_bytes())


def test_a_model_and_its_data_may_be_links_into_one_folder(external, tmp_path):
    """That is how the Hugging Face cache keeps them."""
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(external.parent / name)
    assert_affine(stepwell.compile(tmp_path / "snapshot" / "model.onnx")(X, BIAS))


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../other.bin", "outside its folder"),
        ("{folder}/other.bin", "outside its folder"),
        ("link.bin", "outside its folder"),
        ("absent.bin", "no such file"),
        ("", "no such file"),
        ("short.bin", "has 4 bytes, but 'w' takes 1,280"),
    ],
)
def test_external_data_that_is_elsewhere_or_short_is_refused(external, tmp_path, location, message):
    (tmp_path / "other.bin").write_bytes(W.tobytes())
    (external.parent / "link.bin").symlink_to(tmp_path / "other.bin")
    (external.parent / "short.bin").write_bytes(b"four")
    model = onnx.load(external, load_external_data=False)
    (entry,) = (each for each in model.graph.initializer[0].external_data if each.key == "location")
    entry.value = location.format(folder=tmp_path)
    external.write_bytes(model.SerializeToString())
    with pytest.raises(StepwellError, match=message):
        stepwell.compile(external)


@pytest.mark.parametrize("size", ["4", "n"])
def test_one_error_lists_all_that_cannot_be_compiled(size):
    model = parsed(f"""g (float[{size}] x, string[2] words, int64[2] shape) => (a, b, c, d, e) {{
        [find] a = NonZero(x)
        [collect] s = SequenceConstruct(x)
        [shout] b = StringNormalizer(words)
        next = Add(shape, shape)
        [fold] c = Reshape(a, next)
        [mine] d = own.Mystery(c)
        [typo] e = Relu<alpha = 1.0>(d)
    }}""")
    with pytest.raises(StepwellError) as caught:
        stepwell.compile(model)
    assert str(caught.value).splitlines()[1:-1] == [
        "  the input 'words': strings are not supported",
        "  NonZero 'find': the size of its result depends on values",
        "  SequenceConstruct 'collect': sequences are not supported",
        "  StringNormalizer 'shout': strings are not supported",
        "  Reshape 'fold': its shape must be known at compile time, but depends on the values of 'shape'",
        "  own.Mystery 'mine': it is not supported",
        "  Relu 'typo': version 14 has no attribute 'alpha'",
    ]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (parsed("g (float[2] x) => (y) { y = Add(x, z) }"), "no node before it computes its input 'z'"),
        (parsed("g (float[2] x) => (z) { y = Neg(x) }"), "the output 'z': no node computes it"),
        (parsed("g (float[2] x) => (int32[2] y) { y = Neg(x) }"), "expected i32, found tensor<2xf32>"),
        (parsed("g (float[2] x) => (y) { y = Add(x, x) }", opset=6), "convert the model to opset 7"),
        (parsed("g (float[2] x) => (y) { y = Neg(x) }", opset=99), "its opset is 99"),
        (parsed("g (float[2] x) => (y) { y = Gelu(x) }"), "opset 18 has no such op"),
        (parsed("g (float[2] x) => (y) { y = Gather(x, i) }", i=[2]), "do not fit an axis of 2"),
        (parsed("g (float[2] x) => (y) { y = Softmax<axis = 1>(x) }"), "the axis 1 of a tensor of rank 1"),
        (parsed("g (float[2] x) => (y) { y = Reshape(x, s) }", s=[3]), r"cannot reshape \[2\] to \[3\]"),
        (single("Add", normal(2), normal(3))[0], "Add 'y0'"),
        (single("com.microsoft.BiasGelu", X, X, novel=1)[0], "its attribute 'novel' is not supported"),
        (
            parsed(
                "g (float x) => (y) { y = own.F(x) }"
                '<domain: "own", opset_import: ["own": 1]> F (a) => (b) { b = own.F(a) }'
            ),
            "it calls itself",
        ),
    ],
)
def test_an_invalid_graph_is_explained(model, message):
    with pytest.raises(StepwellError, match=message):
        stepwell.compile(model)


def test_a_damaged_file_gives_our_error_or_still_runs(tmp_path):
    text = """g (float[1, 1, 4, 4] x) => (z) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w)
        y = Reshape(c, s)
        z = Softmax<axis = 1>(y)
    }"""
    data = parsed(text, w=normal(1, 1, 2, 2), s=[5, -1]).SerializeToString()
    path, rng, refused = tmp_path / "damaged.onnx", random.Random(0), 0
    for end in (0, 1, 10, len(data) // 2):
        path.write_bytes(data[:end])
        with pytest.raises(StepwellError, match="damaged or cut short"):
            stepwell.compile(path)
    for _ in range(300):
        changed = bytearray(data)
        changed[rng.randrange(len(data))] = rng.randrange(128)
        path.write_bytes(changed)
        try:
            stepwell.interpret(path, normal(1, 1, 4, 4))
        except StepwellError:
            refused += 1
    assert 150 < refused < 300


def test_the_backend_binds_the_inputs_that_decide_sizes():
    model = parsed("g (float[3, 40] x, int64[2] shape) => (y) { y = Reshape(x, shape) }")
    assert stepwell.onnx.Backend.is_compatible(model)
    prepared = stepwell.onnx.Backend.prepare(model)
    assert np.array_equal(prepared.run([X, np.array([6, 20])])[0], X.reshape(6, 20))
    assert np.array_equal(prepared.run({"shape": np.array([-1, 2]), "x": X})["y"], X.reshape(60, 2))
    with pytest.raises(StepwellError, match="takes 2 inputs"):
        prepared.run([X])


def test_the_backend_runs_a_node_and_says_what_it_cannot_run():
    backend = stepwell.onnx.Backend
    assert np.array_equal(backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [X])[0], -X)
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    assert not backend.is_compatible(single("NonZero", X)[0])
