"""Turning stepwell on and off, its options, and the programs that stay with XLA."""

import os
import subprocess
import sys
import warnings

import jax
import numpy as np
import pytest
from jax._src import compiler
from jax.experimental import sparse
from numpy.testing import assert_array_equal

import stepwell.jax
from stepwell import StepwellError
from stepwell.jax import engine

X = np.arange(4, dtype=np.float32)


def test_a_function_that_has_run_changes_engines(compiled):
    @jax.jit
    def twice(x):
        return x * 2

    def is_stepwells():
        assert_array_equal(twice(X), 2 * X)
        return "stepwell" in twice.lower(X).compile().as_text().partition("custom_call_target=")[2][:10]

    assert not is_stepwells()
    with stepwell.jax.enable():
        assert is_stepwells()
        with stepwell.jax.enable(threads=1):
            kept = twice.lower(X).compile()
        assert is_stepwells()
    assert not is_stepwells()
    stepwell.jax.enable()
    stepwell.jax.disable()
    assert not is_stepwells()
    assert_array_equal(kept(X), 2 * X)
    assert compiled() == [("jit_twice", "stepwell")] * 3


def sparse_product(x):
    """It is a custom call to a kernel of jaxlib's."""
    return sparse.BCSR((x, np.arange(len(x)), np.arange(len(x) + 1)), shape=(len(x), len(x))) @ x


def test_a_refused_program_stays_with_xla_with_one_warning(compiled):
    with stepwell.jax.enable(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for x in (X, X[:3]):
            assert_array_equal(jax.jit(sparse_product)(x), x * x)
    [warning] = caught
    assert warning.category is stepwell.jax.FallbackWarning
    assert "jit_sparse_product runs on XLA" in str(warning.message)
    assert compiled() == [("jit_sparse_product", "xla")] * 2
    assert "cpu_csr_sparse_dense_ffi" in stepwell.jax.report()[-1].reason
    with stepwell.jax.enable(strict=True), pytest.raises(StepwellError, match=r"traced from .*test_switch\.py"):
        jax.jit(sparse_product)(X)


def test_a_fault_of_the_compiler_does_not_stop_the_program(monkeypatch):
    monkeypatch.setattr(engine, "compile", lambda source: 1 / 0)
    with stepwell.jax.enable(), pytest.warns(stepwell.jax.FallbackWarning, match="failed with ZeroDivisionError"):
        assert_array_equal(jax.jit(lambda x: -x)(X), -X)


def test_verify_checks_each_call(monkeypatch):
    from stepwell.api import verify

    checked, compare = [], verify.certain_difference
    monkeypatch.setattr(verify, "certain_difference", lambda *given: checked.append(1) or compare(*given))
    with stepwell.jax.enable(strict=True, verify=True):
        f = jax.jit(lambda x: x + 1, donate_argnums=0)
        assert_array_equal(f(f(X)), X + 2)
    assert len(checked) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bind": {}}, "no option 'bind'"),
        ({"strict": "yes"}, "strict must be True or False"),
        ({"threads": 0}, "threads must be"),
        ({"quantize_activations": "i3"}, "must be one of"),
        ({"cpu": "abacus"}, "abacus"),
    ],
)
def test_a_bad_option_is_an_error_at_once(options, message):
    with pytest.raises(StepwellError, match=message):
        stepwell.jax.enable(**options)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("compile_or_get_cached", None, "there is no function"),
        ("backend_compile_and_load", lambda backend, program: None, "has no parameter 'executable_devices'"),
    ],
)
def test_a_seam_that_has_moved_is_an_error(monkeypatch, name, value, message):
    monkeypatch.setattr(compiler, name, value)
    with pytest.raises(StepwellError, match=f"does not work with JAX {jax.__version__}.*{message}"):
        stepwell.jax.enable()


PRELUDE = """
import pathlib, pickle, jax, numpy as np, pytest, stepwell.jax
from jax.experimental import serialize_executable
jax.config.update("jax_compilation_cache_dir", "jax-cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_num_cpu_devices", 2)
x, f, file = np.arange(4.0), jax.jit(lambda x: x * 2), pathlib.Path("executable")
"""
FIRST = """
stepwell.jax.enable()
assert f(x).tolist() == f(jax.device_put(x, jax.devices()[1])).tolist() == [0, 2, 4, 6]
assert not list(pathlib.Path("jax-cache").glob("jit__lambda*"))
file.write_bytes(pickle.dumps(serialize_executable.serialize(f.lower(x).compile())))
split = jax.device_put(x, jax.NamedSharding(jax.make_mesh((2,), ("i",)), jax.P("i")))
with pytest.warns(stepwell.jax.FallbackWarning, match="spans 2 devices"):
    assert f(split).tolist() == [0, 2, 4, 6]
assert list(pathlib.Path("jax-cache").glob("jit__lambda*"))
"""
SECOND = """
import sys
assert f(x).tolist() == [0, 2, 4, 6]
stepwell.jax.enable(strict=True)
assert f(x).tolist() == [0, 2, 4, 6]
assert stepwell.jax.report()[-1].engine == "stepwell" and "stepwell.pipeline" not in sys.modules
pieces = pickle.loads(file.read_bytes())
foreign = serialize_executable.deserialize_and_load(*pieces, execution_devices=jax.devices()[:1])
with pytest.raises(jax.errors.JaxRuntimeError, match="not loaded in this process"):
    foreign(x).block_until_ready()
"""


def test_caches_and_executables_that_another_process_reads(tmp_path):
    environment = os.environ | {"STEPWELL_CACHE_DIR": str(tmp_path / "cache"), "STEPWELL_CACHE_BYTES": str(1 << 30)}
    for script in (FIRST, SECOND):
        command = [sys.executable, "-c", PRELUDE + script]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
