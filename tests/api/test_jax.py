"""JAX's programs as sources, and `stepwell.jit`."""

import dataclasses
import functools
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import stepwell
from stepwell.errors import ParseError

jax = pytest.importorskip("jax")
jnp = jax.numpy

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def assert_trees_close(found, expected, tolerance=1e-5):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)


def layer(params, unused, x):
    return jnp.tanh(x @ params["dense"]["w"] + params["b"])


PARAMS, X = {"dense": {"w": normal(4, 3)}, "b": normal(3), "spare": normal(2)}, normal(2, 4)
ARGUMENTS = (PARAMS, np.int32(0), X)


def bytecode(lowered):
    file = io.BytesIO()
    lowered.compiler_ir().operation.write_bytecode(file)
    return file.getvalue()


def exported(*arguments, function=layer, **options):
    return jax.export.export(jax.jit(function), **options)(*arguments)


@pytest.mark.parametrize(
    "make",
    [
        lambda: jax.jit(layer).lower(*ARGUMENTS),
        lambda: jax.jit(layer, keep_unused=True).lower(*ARGUMENTS).as_text(),
        lambda: bytecode(jax.jit(layer, keep_unused=True).lower(*ARGUMENTS)),
        lambda: exported(*ARGUMENTS),
        lambda: exported(*ARGUMENTS, platforms=["cuda", "cpu"]),
        lambda: exported(*ARGUMENTS).serialize(),
    ],
    ids=["lowered", "text", "bytecode", "exported", "platforms", "serialized"],
)
def test_sources_keep_all_their_arguments(make):
    source, leaves = make(), jax.tree.leaves(ARGUMENTS)
    assert_trees_close(stepwell.compile(source)(*leaves), layer(*ARGUMENTS))
    assert_trees_close(stepwell.interpret(source, *leaves), layer(*ARGUMENTS))


def test_a_portable_artifact_and_a_damaged_one():
    artifact = exported(X, function=jnp.sin).mlir_module_serialized
    assert_trees_close(stepwell.compile(artifact)(X), np.sin(X))
    with pytest.raises(ParseError, match="bytecode that jaxlib cannot read"):
        stepwell.compile(artifact[:-40])


def test_weights_are_bound_by_their_paths():
    lowered = jax.jit(layer).lower(*ARGUMENTS)
    for bind in ({"params": PARAMS}, {"dense.w": PARAMS["dense"]["w"], "b": PARAMS["b"], "spare": PARAMS["spare"]}):
        assert_trees_close(stepwell.compile(lowered, bind=bind)(0, X), layer(*ARGUMENTS))


@pytest.mark.parametrize("serialized", [False, True])
@pytest.mark.parametrize("platforms", [["cpu"], ["cuda", "cpu"]])
@pytest.mark.parametrize("shape", ["2, 4", "n, 4"])
def test_an_exported_is_bound_by_name(shape, platforms, serialized):
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.float32)
    source = exported(PARAMS, np.int32(0), rows, platforms=platforms)
    source = source.serialize() if serialized else source
    for bind in ({"params": PARAMS}, {"dense.w": PARAMS["dense"]["w"], "b": PARAMS["b"], "spare": PARAMS["spare"]}):
        assert_trees_close(stepwell.compile(source, bind=bind)(0, X), layer(*ARGUMENTS))


def test_keywords_of_an_exported_are_bound_by_name():
    function = jax.jit(lambda x, *, unused, scale: x * scale["a"])
    keywords = {"unused": X, "scale": {"a": X + 1, "b": X}}
    assert_trees_close(stepwell.compile(jax.export.export(function)(X, **keywords), bind=keywords)(X), X * (X + 1))


def test_constants_that_jax_hoists_are_no_arguments():
    tables = [jnp.asarray(normal(4, 400)) for _ in range(2)]
    for table in tables:
        lowered = jax.jit(lambda unused, x, table=table: jax.jit(lambda y: y @ table)(x)).lower(0, X)
        assert_trees_close(stepwell.compile(lowered)(0, X), X @ table)


def test_an_error_shows_the_line_of_python():
    text = jax.jit(lambda x: x * x).lower(X).as_text(debug_info=True).replace("multiply", "and")
    with pytest.raises(stepwell.StepwellError, match=rf"traced from {__file__}:\d+"):
        stepwell.compile(text)


def test_symbolic_shapes():
    def pairs(x):
        return x.reshape(-1, 2).sum(1) / x.shape[0]

    module = stepwell.compile(
        exported(jax.ShapeDtypeStruct(jax.export.symbolic_shape("2*n"), np.float32), function=pairs)
    )
    for size in (2, 10):
        x = normal(size)
        assert_trees_close(module(x), pairs(x))
    with pytest.raises(stepwell.StepwellError, match="remainder"):
        module(normal(3))


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Point:
    x: np.ndarray
    scale: float = dataclasses.field(metadata={"static": True})


def test_jit_takes_and_returns_pytrees():
    def f(point, pair, *, flag, nothing=None):
        return {"point": Point(point.x * point.scale, 1.0), "rest": [pair[0] + pair[1], None, jnp.where(flag, 1, 2)]}

    for scale in (2.0, 3.0):
        arguments = (Point(X, scale), (jnp.float16(1.5), 2.25))
        assert_trees_close(stepwell.jit(f)(*arguments, flag=True), jax.jit(f)(*arguments, flag=True))
    assert stepwell.jit(lambda x: None)(X) is None
    assert_trees_close(stepwell.jit(lambda x: (x,))(X.astype(np.float64)), (X,))


def test_jit_compiles_once_for_each_shape_dtype_and_static_value():
    traces = []

    @stepwell.jit(static_argnames="power")
    def f(x, power=1):
        traces.append(power)
        return x**power

    for _ in range(2):
        assert_trees_close(f(X, 2), X**2)
        assert_trees_close(f(X, power=3), X**3)
        assert_trees_close(f(X[0], 2), X[0] ** 2)
        assert_trees_close(f(np.int32([2]), 2), np.int32([4]))
        assert_trees_close(f(np.int32([2]), 2.0), np.float32([4]))
    assert traces == [2, 3, 2, 2, 2.0]
    with jax.enable_x64():
        assert f(np.float64([2]), 2).dtype == np.float64
    assert f(np.float64([2]), 2).dtype == np.float32


GAIN = jax.make_user_context(1)


def one_device_mesh(name):
    return jax.make_mesh((1,), (name,), (jax.sharding.AxisType.Explicit,), devices=jax.devices()[:1])


@pytest.mark.parametrize(
    ("context", "function"),
    [
        (lambda: GAIN(5), lambda x: x * GAIN.value),
        (lambda: jax.default_matmul_precision("highest"), lambda x: x * bool(jax.config.jax_default_matmul_precision)),
        (lambda: jax.threefry_partitionable(False), lambda x: jax.random.uniform(jax.random.key(0), x.shape)),
        (lambda: jax.set_mesh(one_device_mesh("i")), lambda x: x * len(jax.sharding.get_abstract_mesh().axis_names)),
    ],
    ids=["user", "flag", "random", "mesh"],
)
def test_jit_traces_again_in_another_context(context, function):
    compiled = stepwell.jit(function)
    outside = compiled(X)
    with context():
        inside = compiled(X)
        assert_trees_close(inside, jax.jit(function)(X))
    assert not np.array_equal(inside, outside)
    assert_array_equal(compiled(X), outside)


def test_jit_obeys_a_check_that_is_turned_on_later():
    compiled = stepwell.jit(lambda x: x + x[0])
    compiled(X)
    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="rank_promotion"):
        compiled(X)


def test_jit_traces_again_for_another_sharding():
    compiled = stepwell.jit(lambda x: x * len(jax.typeof(x).sharding.mesh.axis_names))
    placed = jax.device_put(X, jax.NamedSharding(one_device_mesh("i"), jax.P("i")))
    assert_array_equal(compiled(jnp.asarray(X)), 0)
    assert_array_equal(compiled(placed), X)


def test_jit_traces_again_after_jax_clears_its_caches():
    gain = 2
    compiled = stepwell.jit(lambda x: x * gain)
    assert_array_equal(compiled(X), 2 * X)
    gain = 3
    assert_array_equal(compiled(X), 2 * X)
    jax.clear_caches()
    assert_array_equal(compiled(X), 3 * X)


RUNNERS = {"jit": lambda f: stepwell.jit(f)(X), "lowered": lambda f: stepwell.compile(jax.jit(f).lower(X))(X)}


@pytest.mark.parametrize("size", [1, 4096])
@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("transform", [jax.jit, jax.grad, jax.vmap])
def test_a_tracer_that_is_closed_over_is_named(transform, runner, size):
    table = normal(size)
    with pytest.raises(stepwell.StepwellError, match="closes over a value that JAX is tracing"):
        transform(lambda y: RUNNERS[runner](lambda x: x.sum() * (y * table).sum()))(normal(1))


@pytest.mark.parametrize("size", [1, 4096])
def test_a_ref_that_a_lowered_closes_over_is_named(size):
    ref, table = jax.new_ref(jnp.ones(size)), normal(size)
    with pytest.raises(stepwell.StepwellError, match=r"closes over a jax\.Ref"):
        RUNNERS["lowered"](lambda x: x * (ref[...] * table).sum())


def test_jit_updates_the_refs_that_it_takes_and_closes_over():
    total, key, table = jax.new_ref(jnp.zeros(4096)), jax.new_ref(jax.random.key(0)), normal(4096)

    @stepwell.jit
    def step(count, scale):
        total[...] += scale * table
        key[...] = jax.random.fold_in(key[...], 1)
        count[0] += 1
        return {"before": count[0] - 1}

    count = jax.new_ref(jnp.zeros(1, int))
    assert [step(count, scale) for scale in (1.0, 2.0)] == [{"before": 0}, {"before": 1}]
    assert_allclose(total[...], 3 * table, rtol=1e-6)
    assert key[...] == jax.random.fold_in(jax.random.fold_in(jax.random.key(0), 1), 1)
    add = stepwell.jit(lambda a, b: a.set(a[...] + b[...]))
    add(count, jax.new_ref(jnp.ones(1, int)))
    assert count[0] == 3
    with pytest.raises(stepwell.StepwellError, match="passed twice"):
        add(count, count)


def test_refs_work_inside_a_function_and_as_arguments_of_a_lowered():
    def accumulate(ref, x):
        ref[...] += x
        return x * 2

    def total(x):
        ref = jax.new_ref(x)
        return stepwell.jit(accumulate)(ref, x) + ref[...]

    assert_trees_close(stepwell.jit(total)(X), 4 * X)
    module = stepwell.compile(jax.jit(accumulate).lower(jax.new_ref(jnp.asarray(X)), X))
    assert_trees_close(module(np.ones_like(X), X), (2 * X, X + 1))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: stepwell.jit(jnp.sin)("text"), "found a str"),
        (lambda: stepwell.jit(lambda x, y: x, static_argnums=1)(X, []), "must be hashable"),
        (lambda: jax.grad(stepwell.jit(jnp.sin))(1.0), "cannot be traced"),
        (lambda: stepwell.jit(jnp.sin, backend="gpu"), "no option 'backend'"),
        (lambda: stepwell.jit(3), "callable"),
    ],
)
def test_jit_explains(use, message):
    with pytest.raises(stepwell.StepwellError, match=message):
        use()


def test_jit_binds_large_constants_and_donates(monkeypatch):
    from stepwell.api import jit

    table, sizes, compile_ = normal(64, 64), [], jit.compile
    monkeypatch.setattr(
        jit, "compile", lambda text, **options: sizes.append(len(text.text)) or compile_(text, **options)
    )
    f = stepwell.jit(lambda x, y: x + y @ table + np.arange(64, dtype=np.float32), donate_argnums=0)
    x, y = normal(64), normal(64)
    expected = x + y @ table + np.arange(64, dtype=np.float32)
    assert f(x, y) is x
    assert_trees_close(x, expected, 1e-4)
    assert sizes[0] < table.nbytes
    held = jnp.ones(64)
    f(held, y)
    assert_array_equal(held, np.ones(64))


def test_a_training_step():
    def loss(params, x, y):
        return jnp.mean((jax.nn.gelu(x @ params["w0"]) @ params["w1"] - y) ** 2)

    def step(params, x, y):
        value, gradients = jax.value_and_grad(loss)(params, x, y)
        return jax.tree.map(lambda p, g: p - 0.01 * g, params, gradients), value

    ours = {"w0": normal(5, 17), "w1": normal(17, 3)}
    theirs, x, y = jax.tree.map(np.copy, ours), normal(9, 5), normal(9, 3)
    compiled = stepwell.jit(step, donate_argnames="params")
    for _ in range(3):
        (ours, our_loss), (theirs, their_loss) = compiled(ours, x, y), jax.jit(step)(theirs, x, y)
        assert_trees_close((ours, our_loss), (theirs, their_loss), 1e-4)


def test_a_scanned_rnn():
    def rnn(w, xs):
        return jax.lax.scan(lambda h, x: (jnp.tanh(h @ w + x),) * 2, jnp.zeros(7), xs)

    w, xs = normal(7, 7) / 4, normal(20, 7)
    assert_trees_close(stepwell.jit(rnn)(w, xs), jax.jit(rnn)(w, xs))


@pytest.mark.parametrize(
    "make_key", [jax.random.key, jax.random.PRNGKey, functools.partial(jax.random.key, impl="rbg")]
)
def test_a_sampler(make_key):
    def sample(key, logits):
        key, first, second = jax.random.split(key, 3)
        return key, jax.random.categorical(first, logits), jax.random.normal(second, (5,))

    ours, theirs, logits, compiled = make_key(1), make_key(1), normal(6, 10), stepwell.jit(sample)
    for _ in range(2):
        (ours, *found), (theirs, *expected) = compiled(ours, logits), jax.jit(sample)(theirs, logits)
        assert_trees_close(found, expected)
        assert ours.dtype == theirs.dtype
        assert (ours == theirs).all()


def test_a_linear_solve():
    a, b = normal(6, 6) + 6 * np.eye(6, dtype=np.float32), normal(6, 2)
    assert_trees_close(stepwell.jit(jnp.linalg.solve)(a, b), jnp.linalg.solve(a, b))


def test_gradients_of_integers():
    f = jax.grad(lambda n, x: (x * n).sum(), argnums=(0, 1), allow_int=True)
    none, gradient = stepwell.jit(f)(np.int32([3]), np.float32([1]))
    assert (none.dtype, gradient.tolist()) == (jax.dtypes.float0, [3])


def test_a_jit_function_can_call_and_differentiate_another():
    inner = stepwell.jit(lambda x, n: (x**n).sum(), static_argnums=1)
    outer = stepwell.jit(lambda x: jax.grad(inner)(x, 2) + inner(X, 1))
    assert_trees_close(outer(X), 2 * X + X.sum())
    assert isinstance(inner(X, 2), np.ndarray)
