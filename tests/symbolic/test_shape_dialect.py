"""The shape dialect gives NumPy's values in the reference, compiled for a shape, and compiled once for all sizes."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from vector.support import IREE_OPT, load

import stepwell
from stepwell.errors import ArgumentError, CompileError, RunError, VerifyError
from stepwell.ir import to_text

TEXTS = Path(__file__).with_name("shape_dialect.mlir").read_text().split("// -----")
PROGRAMS = {re.search(r"func.func @(\w+)", text)[1]: text for text in TEXTS}


def sizes(x, y):
    (rows, width), count = x.shape, x.size
    numbers = [width + 2, count // 2, count, 2]
    return (x + y).ravel(), numbers, [max(rows, 3), width], rows in (1, 3), x.shape == (3, 1)


CASES = {
    **dict.fromkeys(("add", "implicit_add", "add_in_a_loop"), (np.add, lambda n, m: [(n, m), (m,)])),
    "batch_matmul": (lambda x, w, bias: x @ w + bias, lambda n, m: [(n, m, 4), (4, 5), (5,)]),
    "mean": (lambda x: x.mean(1, keepdims=True), lambda n, m: [(n, m)]),
    "flatten": (lambda x: x.reshape(len(x), -1), lambda n, m: [(n, m, 4)]),
    "sizes": (sizes, lambda n, m: [(n, m)] * 2),
}


def arrays(*shapes):
    return [np.random.default_rng(n).integers(-4, 5, shape).astype(np.float32) for n, shape in enumerate(shapes)]


def check(run, function, arguments):
    found, expected = (x if isinstance(x, tuple) else (x,) for x in (run(*arguments), function(*arguments)))
    for x, y in zip(found, expected, strict=True):
        assert np.shape(x) == np.shape(y)
        np.testing.assert_allclose(x, y, rtol=1e-6)


@pytest.mark.parametrize("name", PROGRAMS)
def test_interpreted_and_compiled_for_a_shape(name):
    (function, shapes), text = CASES[name], PROGRAMS[name]
    printed = to_text(load(text))
    assert to_text(load(printed)) == printed
    check(lambda *xs: stepwell.interpret(printed, *xs), function, arrays(*shapes(3, 7)))
    module = stepwell.compile(text, shapes=[shapes(3, 7)], cache=False)
    assert "shape." not in module.ir("stablehlo")
    check(module, function, arrays(*shapes(3, 7)))


@pytest.mark.skipif(IREE_OPT is None, reason="needs iree-opt")
def test_the_syntax_is_upstreams():
    """Upstream has dropped the two ops of `flatten`."""
    texts = [to_text(load(text)) for name, text in PROGRAMS.items() if name != "flatten"]
    command = [IREE_OPT, "--split-input-file"]
    done = subprocess.run(command, input="\n// -----\n".join(texts), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [to_text(load(text)) for text in done.stdout.split("// -----")] == texts


@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled_once(name, tmp_path):
    function, shapes = CASES[name]
    stepwell.compile(PROGRAMS[name], cache=False).save(tmp_path / "m.swm")
    for n, m in [(1, 1), (3, 1), (2, 19), (17, 40)]:
        check(stepwell.load(tmp_path / "m.swm"), function, arrays(*shapes(n, m)))


@pytest.mark.parametrize("name", ["add", "implicit_add"])
def test_a_size_that_turns_out_to_be_one_is_broadcast(name, tmp_path):
    module = stepwell.compile(PROGRAMS[name], cache=False)
    module.save(tmp_path / "m.swm")
    for shapes in [((3, 5), (1,)), ((3, 1), (5,)), ((3, 0), (1,))]:
        check(lambda *xs: stepwell.interpret(PROGRAMS[name], *xs), np.add, arrays(*shapes))
        check(module, np.add, arrays(*shapes))
        with pytest.raises(ArgumentError):
            stepwell.load(tmp_path / "m.swm")(*arrays(*shapes))


@pytest.mark.parametrize(("name", "shapes"), [("add", [(3, 5), (4,)]), ("sizes", [(3, 5), (3, 1)])])
def test_a_constraint_that_fails_is_an_error(name, shapes):
    with pytest.raises(RunError, match="has shapes that"):
        stepwell.interpret(PROGRAMS[name], *arrays(*shapes))
    with pytest.raises(ArgumentError, match="do not fit"):
        stepwell.compile(PROGRAMS[name], cache=False)(*arrays(*shapes))


def test_shapes_that_are_data_are_checked_when_the_call_runs():
    text = """func.func @main(%a: tensor<2xindex>, %b: tensor<1xindex>, %axis: index) -> index {
      %0 = shape.broadcast %a, %b {error = "no such shape"} : tensor<2xindex>, tensor<1xindex> -> !shape.shape
      %1 = shape.get_extent %0, %axis : !shape.shape, index -> !shape.size
      %2 = shape.size_to_index %1 : !shape.size
      return %2 : index
    }"""
    for run in (stepwell.compile(text, cache=False), lambda *xs: stepwell.interpret(text, *xs)):
        assert [run(np.array([6, 1]), np.array([4]), axis) for axis in (0, 1)] == [6, 4]
        with pytest.raises(RunError, match="no such shape"):
            run(np.array([6, 3]), np.array([4]), 0)
        with pytest.raises(RunError, match="does not have"):
            run(np.array([6, 1]), np.array([4]), -1)


@pytest.mark.parametrize(
    ("line", "kind", "message"),
    [
        ("shape.shape_of %x : tensor<2xf32> -> tensor<3xindex>", CompileError, "a shape of rank 1"),
        (
            '"shape.split_at"(%s, %i) : (tensor<2xindex>, index) -> (!shape.shape, !shape.shape)',
            CompileError,
            "constant",
        ),
        ("shape.rank %x : tensor<2xf32> -> index", VerifyError, "expects a shape"),
        ("shape.max %s, %i : tensor<2xindex>, index -> index", VerifyError, "all shapes or all sizes"),
    ],
)
def test_bad_programs_are_refused(line, kind, message):
    with pytest.raises(kind, match=message):
        stepwell.compile(f"func.func @main(%x: tensor<2xf32>, %s: tensor<2xindex>, %i: index) {{\n{line}\nreturn }}")
