"""What JAX's user sees after `enable()`."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import llvmlite.binding as llvm
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from numpy.testing import assert_allclose, assert_array_equal

import stepwell.jax
from stepwell.runtime import ffi

pytestmark = pytest.mark.usefixtures("enabled")

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_results_are_jax_arrays_and_transformations_go_on_top(compiled):
    @jax.jit
    def square(x):
        return x * x

    y = square(X)
    assert isinstance(y, jax.Array)
    assert_array_equal(y.at[0].set(0), [[0, 0, 0], [9, 16, 25]])
    assert square(2.0).weak_type
    assert_array_equal(jax.vmap(jax.grad(square))(X[1]), 2 * X[1])
    assert set(compiled()) == {("jit_square", "stepwell")}
    assert all(x.seconds > 0 and x.reason is None for x in stepwell.jax.report() if x.name == "jit_square")


def test_only_jaxs_own_functions_outside_jit_stay_with_xla(compiled):
    jax.grad(jnp.sinh)(jnp.cosh(1.0))
    assert compiled() == []
    for function in (jnp.cosh, jax.lax.sinh, jax.grad(jnp.sinh)):
        jax.jit(function)(1.0)
    assert jax.lax.fori_loop(0, 3, lambda _, x: x * 2, 1) == 8
    assert [engine for _, engine in compiled()] == ["stepwell"] * 4


def test_jaxs_functions_of_many_ops_go_to_stepwell_outside_jit_too(compiled):
    assert_allclose(np.mean(np.asarray(jax.random.uniform(jax.random.key(0), (4096,)))), 0.5, atol=0.02)
    assert [engine for _, engine in compiled()] == ["stepwell"]


def test_tokens_are_made_passed_on_and_returned_twice():
    token, y = jax.jit(lambda x: (jax.lax.create_token(), x + 1))(X)
    z, *tokens = jax.jit(lambda token, y: (y * 2, jax.lax.after_all(token), token))(token, y)
    assert [type(each) for each in tokens] == [type(token)] * 2
    assert_array_equal(z, 2 * X + 2)


def test_no_python_runs_in_a_call():
    f, x, entered = jax.jit(lambda x: x + 1), jnp.asarray(X), []
    f(x)
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
    try:
        y = f(x)
    finally:
        sys.setprofile(None)
    assert entered == []
    assert_array_equal(y, X + 1)


def test_a_donated_buffer_holds_the_result_and_nothing_is_copied():
    f = jax.jit(lambda x, y: (y.sum(), x + y), donate_argnums=0)
    x, y = jnp.asarray(X) + 0, jnp.asarray(X)
    address = x.unsafe_buffer_pointer()
    assert " copy(" not in f.lower(x, y).compile().as_text()
    _, total = f(x, y)
    assert x.is_deleted()
    assert total.unsafe_buffer_pointer() == address
    assert_array_equal(total, 2 * X)
    given = X.copy()
    assert_array_equal(f(given, y)[1], 2 * X)
    assert_array_equal(given, X)


def test_donation_beside_the_token_of_an_ordered_effect():
    def f(x, y):
        jax.debug.callback(lambda: None, ordered=True)
        return y[::-1] * 2, x[::-1] + 1

    x, y = jnp.asarray(X) + 0, jnp.asarray(X[0]) + 0
    address = x.unsafe_buffer_pointer()
    doubled, raised = jax.jit(f, donate_argnums=(0, 1))(x, y)
    assert raised.unsafe_buffer_pointer() == address
    assert (doubled.tolist(), raised.tolist()) == ([4, 2, 0], (X[::-1] + 1).tolist())


def test_a_buffer_is_donated_to_a_result_of_another_shape():
    x = jnp.asarray(X) + 0
    assert_array_equal(jax.jit(lambda x: x.T + 1, donate_argnums=0)(x), X.T + 1)


@pytest.mark.parametrize("dtype", [jnp.int2, jnp.int4, jnp.uint4, jnp.float4_e2m1fn, jnp.bfloat16, bool, np.complex64])
def test_types_cross_the_boundary(dtype):
    x = np.array([-2, -1, 0, 1, 1]).astype(dtype)
    reverse, wide = jax.jit(lambda x: (x[::-1], x.astype(np.complex64)), donate_argnums=0)(jnp.array(x))
    assert np.asarray(reverse).tolist() == x[::-1].tolist()
    assert_array_equal(wide, x.tolist())


@pytest.mark.parametrize("size", [3, 256])
def test_any_byte_but_zero_is_true(size):
    octets = np.arange(size).astype(np.uint8)
    assert_array_equal(jax.jit(lambda x: jnp.where(x, 5, 7))(octets.view(bool)), np.where(octets, 5, 7))


def test_signatures_with_nothing_in_them():
    assert jax.jit(lambda: jnp.arange(3))().tolist() == [0, 1, 2]
    assert jax.jit(lambda x: None).lower(X).compile()(X) is None
    empty, total = jax.jit(lambda x: (x + 1, x.sum()))(np.zeros((0, 3), np.float32))
    assert (empty.shape, total) == ((0, 3), 0)


def test_layouts_and_memory_kinds_are_kept():
    device = jax.devices()[0]
    by_columns = Format(Layout((1, 0)), jax.sharding.SingleDeviceSharding(device))
    y = jax.jit(lambda x: x.cumsum(1), in_shardings=by_columns, out_shardings=by_columns)(jax.device_put(X, by_columns))
    assert y.format.layout.major_to_minor == (1, 0)
    assert_array_equal(y, X.cumsum(1))
    mesh = jax.make_mesh((1,), ("rows",), devices=[device])
    rows = jax.NamedSharding(mesh, jax.P("rows"))
    z = jax.jit(lambda x: x + 1)(jax.device_put(X, rows))
    assert z.sharding.mesh == mesh
    assert_array_equal(z, X + 1)
    on_host = jax.sharding.SingleDeviceSharding(device, memory_kind="pinned_host")
    assert jax.jit(lambda x: x + 1, out_shardings=on_host)(X).sharding.memory_kind == "pinned_host"


def test_debug_nans_names_the_op():
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match=r"invalid value \(nan\) encountered in log"):
        jax.jit(lambda x: jnp.log(x - 1) * 2)(X)


def test_subnormals_are_kept_on_every_thread_and_xla_gets_its_mode_back():
    tiny = np.full(1 << 20, 1e-40, np.float32)
    assert_array_equal(jax.jit(lambda x: x * 2)(tiny), tiny * 2)
    assert tiny[0] * np.float32(2) > 0


def test_calls_from_many_threads_have_their_own_temporaries():
    functions = [jax.jit(lambda x: (x @ x) @ x), jax.jit(lambda x: (x[:32] @ x) @ x)]
    start = threading.Barrier(4)

    def work(scale):
        x = np.eye(96, dtype=np.float32) * scale
        start.wait()
        return {float(functions[turn % 2](x).max()) for turn in range(100)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(1, 5))) == [{1}, {8}, {27}, {64}]


def test_a_program_with_state_draws_new_numbers():
    draw = jax.jit(lambda: jax.lax.rng_uniform(0.0, 1.0, (64,)))
    assert not np.array_equal(draw(), draw())


def test_code_lives_as_long_as_its_executable(monkeypatch):
    programs, issue = [], ffi.Handler.issue

    def watched(handler, function, stand_in):
        programs.append(weakref.ref(function.program))
        return issue(handler, function, stand_in)

    def collect():
        jax.clear_caches()
        jnp.negative(X).block_until_ready()  # jaxlib lets go of Python's objects when it is next called.
        gc.collect()

    monkeypatch.setattr(ffi.Handler, "issue", watched)
    executable = jax.jit(lambda x: x * 3).lower(X).compile()
    collect()
    assert_array_equal(executable(X), X * 3)
    slow = jax.lax.linalg.cholesky(jnp.eye(600))  # The call below must wait for it, and outlives its executable.
    late = executable(slow[:2, :3])
    del executable
    jax.clear_caches()
    assert_array_equal(late, 3 * np.eye(2, 3))
    collect()
    assert [program() for program in programs] == [None]


def test_refs():
    total = jax.new_ref(jnp.zeros(3))

    @jax.jit
    def add(count, x):
        total[...] += x
        count[0] += 1

    count = jax.new_ref(jnp.zeros(1, int))
    for row in X:
        add(count, row)
    assert_allclose(total[...], X.sum(0))
    assert count[0] == 2


@pytest.mark.parametrize("triple", ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"])
def test_the_handler_compiles_for_each_architecture(triple):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly(ffi.handler_source(triple.split("-")[0]))
    module.verify()
    assembly = llvm.Target.from_triple(triple).create_target_machine().emit_assembly(module).lower()
    assert ("ldmxcsr" if "x86" in triple else "fpcr") in assembly
