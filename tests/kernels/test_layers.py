"""A layer that repeats is optimised once, and each repeat still computes with its own weights and state."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from building import RNG, build, check, normal
from numpy.testing import assert_allclose

import stepwell
from stepwell.api import prepare
from stepwell.cli import opt
from stepwell.frontends.sources import Text
from stepwell.ir import Context, to_text

ROWS, WIDTH, DEPTH = 5, 32, 4


def layer(x, w):
    h = jnp.tanh(x @ w)
    h = h - h.max(-1, keepdims=True)
    return x + h * jax.lax.rsqrt((h * h).sum(-1, keepdims=True) + 1)


def network(x, *weights, step=layer):
    for w in weights:
        x = step(x, w)
    return x


def matrices(count=DEPTH, width=WIDTH):
    return [normal(width, width) / np.float32(width**0.5) for _ in range(count)]


def layers_in(built):
    return sum(remark.rewrite == "outline_layer" for remark in built.remarks)


def checked(function, free, weights, **options):
    """How many different layers were found, once the values are held against XLA's."""
    bound = range(len(free), len(free) + len(weights))
    return layers_in(check(function, [*free, *weights], bound=bound, **options))


@pytest.mark.parametrize("bound", [(1, 2, 3, 4), (), (0,)], ids=["bound", "unbound", "input"])
def test_each_repeat_has_its_own_weights(bound):
    assert layers_in(check(network, [normal(ROWS, WIDTH), *matrices()], bound=bound)) == 1


def test_some_repeats_bound_and_others_not():
    assert layers_in(check(network, [normal(ROWS, WIDTH), *matrices(8)], bound=(1, 3, 5, 7))) == 2


@pytest.mark.parametrize("order", ["00000", "01010", "01120"])
def test_repeats_share_weights(order):
    def shared(x, *weights):
        return network(x, *(weights[int(digit)] for digit in order))

    assert checked(shared, [normal(ROWS, WIDTH)], matrices(3)) == 1


def test_a_weight_is_tied_inside_some_repeats_and_to_an_op_outside():
    def tied(x, *w):
        pairs = [(0, 0), (1, 1), (2, 2), (3, 3), (0, 1), (1, 2), (2, 3), (3, 0)]
        return network(x, *pairs, step=lambda x, at: layer(x, w[at[0]]) + jnp.tanh(x @ w[at[1]].T)) @ w[0].T

    assert checked(tied, [normal(ROWS, WIDTH)], matrices()) == 2


def test_arithmetic_on_weights_is_folded_for_each_repeat():
    """The third folds to zeros, which is stored as one number."""

    def folded(x, *w):
        return network(x, *w, step=lambda x, w: layer(x, jnp.maximum(w, 0) * 2))

    weights = matrices()
    weights[2] = -np.abs(weights[2])
    built = check(folded, [normal(ROWS, WIDTH), *weights], bound=range(1, 5))
    assert layers_in(built) == 1 and built.fired("fold_constant")


@pytest.mark.parametrize("control", ["loop", "branch"])
def test_weights_are_folded_inside_a_loop_or_a_branch(control):
    def step(x, w):
        if control == "loop":
            return layer(x + jax.lax.fori_loop(0, 9, lambda _, h: jnp.tanh(h @ (w * w)), x), w)
        return layer(x + jax.lax.cond(x.sum() > 0, lambda: x @ (w * w), lambda: x @ (w + w)), w)

    assert checked(lambda x, *w: network(x, *w, step=step), [normal(ROWS, WIDTH)], matrices(5)) == 1


@pytest.mark.parametrize(
    ("dtype", "ranges", "mode"),
    [
        (np.int8, [(0, 16), (-8, 8), (-128, 128), (0, 16)], "i16"),
        (np.int8, [(0, 16), (-8, 8), (0, 16), (-8, 8)], None),
        (np.uint8, [(0, 16), (0, 16), (128, 256), (240, 256)], "i16"),
        (ml_dtypes.uint4, [(0, 4), (8, 16), (0, 16), (0, 2)], None),
    ],
)
def test_quantized_weights_whose_ranges_differ(dtype, ranges, mode):
    def quantized(x, *arrays):
        pairs = zip(arrays[:DEPTH], arrays[DEPTH:], strict=True)
        return network(x, *pairs, step=lambda x, w: layer(x, w[0].astype(np.float32) * w[1]))

    integers = [RNG.integers(low, high, (WIDTH, WIDTH)).astype(dtype) for low, high in ranges]
    scales = [normal(WIDTH) / np.float32(8 * high) for _, high in ranges]
    options = {"quantize_activations": mode, "tolerance": 1e-3 if mode else 1e-5}
    assert checked(quantized, [normal(ROWS, WIDTH)], [*integers, *scales], **options) == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.int16])
def test_integers_keep_their_signedness(dtype):
    def step(x, w):
        h = x @ w
        return x + jnp.maximum(h // 3, w[0]) + (h >> 2) + h.max(-1, keepdims=True)

    x, *weights = (RNG.integers(0, 1 << 32, (16, 16)).astype(dtype) for _ in range(6))
    assert checked(lambda x, *w: network(x, *w, step=step), [x], weights, tolerance=0) == 1


def decode(x, at, caches, weights, also):
    new, others = [], []
    for cache, w in zip(caches, weights, strict=True):
        new.append(jax.lax.dynamic_update_slice(cache, x @ w, (at, 0)))
        read = cache if also == "old inside" else new[-1]
        x = layer(x + jnp.tanh(x @ read.T) @ new[-1] / 8, w)
        others += {"old after": [cache], "new twice": [new[-1]], "every x": [x]}.get(also, [])
    return x, new, others


@pytest.mark.parametrize(
    ("also", "is_donated"),
    [
        ("nothing", False),
        ("nothing", True),
        ("old inside", True),
        ("old after", True),
        ("new twice", True),
        ("every x", False),
    ],
)
def test_key_value_caches(also, is_donated):
    def step(x, at, *arrays):
        return decode(x, at, arrays[:DEPTH], arrays[DEPTH:], also)

    free = [normal(2, WIDTH), np.array(3, np.int32), *(normal(200, WIDTH) for _ in range(DEPTH))]
    built = check(step, [*free, *matrices()], bound=range(6, 10), donate=(2, 3, 4, 5) * is_donated)
    assert layers_in(built) == 1
    if also == "nothing":
        assert built.workspace < free[2].nbytes


@pytest.mark.parametrize("chained", [False, True])
def test_every_repeat_updates_one_cache(chained):
    def step(x, at, cache, *weights):
        caches = []
        for w in weights:
            x, new, _ = decode(x, at, [caches[-1] if chained and caches else cache], [w], "nothing")
            caches += new
        return x, caches

    assert checked(step, [normal(2, WIDTH), np.array(1, np.int32), normal(9, WIDTH)], matrices(5), donate=(2,)) == 1


def test_results_are_pieces_of_one_array():
    def stacked(x, *weights):
        states = [x := layer(x, w) for w in weights]
        return jnp.concatenate(states), jnp.stack(states, -1)

    assert checked(stacked, [normal(ROWS, WIDTH)], matrices(5)) == 1


def test_a_result_is_an_argument_unchanged():
    def step(x, at, *arrays):
        kept = []
        for cache, w in zip(arrays[:DEPTH], arrays[DEPTH:], strict=True):
            kept.append(jax.lax.dynamic_update_slice(cache, x, (at, 0)))  # All of it, so this is `x`.
            x = layer(x + kept[-1] @ w, w)
        return x, kept

    free = [normal(ROWS, WIDTH), np.array(0, np.int32), *(normal(ROWS, WIDTH) for _ in range(DEPTH))]
    assert checked(step, free, matrices(), donate=(0, 2, 3)) == 1


def test_several_runs_of_one_layer_and_of_another():
    """The first repeat of the later runs cannot be cut from what comes before it."""

    def runs(x, *w):
        x = network(jnp.sin(network(x, *w[:4])) @ w[0], *w[3::-1])
        return network(x[:, :8], *w[4:])

    assert checked(runs, [normal(ROWS, WIDTH)], [*matrices(), *matrices(5, 8)]) == 2


def test_several_functions_keep_their_layers_apart():
    x, weights = normal(ROWS, WIDTH), matrices()
    functions = {"main": network, "layer_0": lambda x, *w: network(x, *w[::-1])}
    texts = {name: jax.jit(each).lower(x, *weights).as_text() for name, each in functions.items()}
    text = "".join(t[t.index("func.func") : t.rindex("}")].replace("@main", f"@{name}") for name, t in texts.items())
    assert layers_in(build(text, [x, *weights], bound=range(1, 5))) == 2
    module = stepwell.compile(text, bind=dict(enumerate(weights, 1)))
    for name, function in functions.items():
        assert_allclose(module[name](x), jax.jit(function)(x, *weights), atol=1e-5)


def test_text_with_its_layers_outlined_compiles():
    x, weights = normal(ROWS, WIDTH), matrices()
    module = prepare.parse(Text("layers", jax.jit(lambda x: network(x, *weights)).lower(x).as_text()))
    opt.run_steps(module, opt.parse_steps("outline-layers"), Context())
    text = to_text(module)
    assert "stepwell.choose" in text
    assert_allclose(stepwell.compile(text)(x), jax.jit(network)(x, *weights), atol=1e-5)


DECLINED = {
    "two repeats": lambda x, *w: network(x, *w[:2]),
    "constants differ": lambda x, *w: network(x, *enumerate(w, 2), step=lambda x, w: layer(x, w[1]) + x / w[0]),
    "attributes differ": lambda x, *w: network(x, *enumerate(w), step=lambda x, w: layer(x, w[1]) + x[w[0]]),
    "too few ops": lambda x, *w: network(x, *w, *w, step=lambda x, w: jnp.tanh(x @ w)),
    "a window": lambda x, *w: network(
        x, *w, step=lambda x, w: layer(x + jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3), (1, 1), "SAME"), w)
    ),
}


@pytest.mark.parametrize("name", DECLINED)
def test_declined(name):
    assert checked(DECLINED[name], [normal(ROWS, WIDTH)], matrices()) == 0
