"""Callbacks into Python, under `enable()` and under `stepwell.jit`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner
from jax import lax
from jax.experimental import io_callback
from numpy.testing import assert_array_equal

import stepwell
from stepwell import cli

pytestmark = pytest.mark.usefixtures("enabled")
either_jit = pytest.mark.parametrize("jit", [jax.jit, stepwell.jit], ids=["enable", "jit"])

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@either_jit
def test_callbacks_run_in_order_and_as_often_as_they_are_reached(jit, capsys):
    def say(text):
        return lambda *values: print(text, *values)

    def turn(i, x):
        jax.debug.print("turn {}", i, ordered=True)
        io_callback(say("same"), None, ordered=True)
        lax.cond(i == 1, lambda: jax.debug.callback(say("one"), x), lambda: None)
        return x * 2

    def f(x):
        for _ in range(2):
            jax.debug.print("start {}", x)
        x = lax.fori_loop(0, 3, turn, x)
        io_callback(say("end"), None, x, ordered=True)

    jit(f)(np.int32(1))
    jax.effects_barrier()
    expected = "start 1,start 1,turn 0,same,turn 1,same,one 2,turn 2,same,end 8"
    assert capsys.readouterr().out.splitlines() == expected.split(",")


@either_jit
def test_layers_that_look_alike_keep_their_own_callbacks(jit):
    seen = []

    def f(x):
        for number in range(6):
            x = jnp.tanh(x @ x) + 1
            x = io_callback(lambda x, number=number: seen.append(number) or x, x, x)
        return x

    jax.block_until_ready(jit(f)(np.eye(16, dtype=np.float32)))
    assert seen == list(range(6))


@either_jit
def test_values_of_every_kind_go_there_and_back(jit):
    dtypes = (bool, np.uint8, np.int16, jnp.int4, jnp.bfloat16, jnp.float8_e4m3fn, np.float16, np.complex64)
    values = [*(X.astype(dtype) for dtype in dtypes), X[:0], X[1, 1]]

    def f(values):
        turned = [x.T for x in values]
        return jax.pure_callback(lambda xs: [np.flip(np.asarray(x)) for x in xs], turned, turned)

    for found, x in zip(jit(f)(values), values, strict=True):
        assert (found.dtype, np.asarray(found).tolist()) == (x.dtype, np.flip(x.T).tolist())


@either_jit
def test_a_callback_may_keep_its_arguments(jit):
    kept = []
    jit(lambda x: lax.fori_loop(0, 3, lambda _, x: (jax.debug.callback(kept.append, x), x + 1)[1], x))(X)
    jax.effects_barrier()
    assert_array_equal(kept, [X, X + 1, X + 2])


@either_jit
def test_a_callback_may_call_a_compiled_function(jit):
    cube = jit(lambda x: x @ x @ x)

    def f(x):
        square = x @ x
        return jax.pure_callback(cube, x, square) @ square

    assert_array_equal(jit(f)(2 * np.eye(32, dtype=np.float32)), 256 * np.eye(32))


@pytest.mark.parametrize(("jit", "kind"), [(jax.jit, jax.errors.JaxRuntimeError), (stepwell.jit, KeyError)])
def test_an_exception_ends_the_call_and_reaches_the_caller(jit, kind):
    after = []

    @jit
    def f(x):
        y = jax.pure_callback(lambda x: {1: x}[int(x)], x, x)
        jax.debug.callback(after.append, y)
        return y

    with pytest.raises(kind, match="12345"):
        jax.block_until_ready(f(np.int32(12345)))
    assert f(np.int32(1)) == 1
    jax.effects_barrier()
    assert after == [1]


@either_jit
def test_a_result_of_the_wrong_shape_is_an_error(jit):
    with pytest.raises(RuntimeError, match="Incorrect output shape"):
        jax.block_until_ready(jit(lambda x: jax.pure_callback(lambda x: x[0], x, x))(X))


def adding(amount):
    return jax.jit(lambda x: io_callback(lambda x: x + amount, x, x, ordered=True)).lower(X)


def test_programs_that_share_cached_code_keep_their_own_callbacks(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("STEPWELL_CACHE_BYTES", str(1 << 30))
    executables = [adding(amount).compile() for amount in (1, 2)]
    assert len(list(tmp_path.glob("*.swm"))) == 1
    assert_array_equal([executable(X) for executable in executables], [X + 1, X + 2])


def test_the_interpreter_calls_back_too():
    assert_array_equal(stepwell.interpret(adding(1), X), X + 1)
    with pytest.raises(TypeError, match="unsupported operand"):
        stepwell.interpret(adding(None), X)


def test_what_cannot_be_done_with_a_callback_says_so(tmp_path):
    lowered = adding(1)
    module = stepwell.compile(lowered)
    assert_array_equal(module(X), X + 1)
    with pytest.raises(stepwell.StepwellError, match=r"calls back into Python.*cannot be saved"):
        module.save(tmp_path / "m.swm")
    with pytest.raises(stepwell.StepwellError, match="its text does not hold the function"):
        stepwell.compile(lowered.as_text())(X)
    with pytest.raises(stepwell.StepwellError, match="each call would be made twice"):
        stepwell.compile(lowered, verify=True)(X)
    (tmp_path / "m.mlir").write_text(lowered.as_text())
    for output in ("m.swm", "m.o"):
        done = CliRunner().invoke(cli.main, ["compile", str(tmp_path / "m.mlir"), "-o", str(tmp_path / output)])
        assert "cannot be saved" in done.output
    assert [path.name for path in tmp_path.iterdir()] == ["m.mlir"]
