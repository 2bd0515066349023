"""What becomes one kernel, and what is never stored."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from building import check, normal
from jax import lax

import stepwell


def layer_norm(x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain + bias


def attention(q, k, v):
    return jnp.einsum("hqk,hkd->hqd", jax.nn.softmax(jnp.einsum("hqd,hkd->hqk", q, k) / 8), v)


def convolve(x, w, stride=1, groups=1):
    return lax.conv_general_dilated(x, w, (stride, stride), "SAME", feature_group_count=groups)


def test_bias_activation_and_residual_join_the_matmul():
    arrays = [normal(37, 90), normal(90, 50), normal(50), normal(37, 50)]
    built = check(lambda x, w, b, r: jax.nn.gelu(x @ w + b, approximate=False) + r, arrays, bound=(1, 2))
    assert (built.calls, built.workspace) == (1, 0)


@pytest.mark.parametrize("shape", [(1024, 1024), (3, 37, 101), (50, 3)])
def test_softmax_and_layer_norm_are_one_kernel_each(shape):
    for built in (
        check(jax.nn.softmax, [normal(*shape)]),
        check(layer_norm, [normal(*shape), normal(shape[-1]), normal(shape[-1])], tolerance=1e-4),
    ):
        assert (built.calls, built.workspace) == (1, 0)


@pytest.mark.parametrize("shape", [(40, 70), (3000, 333)])
def test_softmax_down_columns(shape):
    check(lambda x: jax.nn.softmax(x, axis=0), [normal(*shape)])


@pytest.mark.parametrize("length", [61, 1024, 2500])
def test_attention_needs_memory_linear_in_the_sequence(length):
    arrays = [normal(2, length, 32) for _ in range(3)]
    assert check(attention, arrays).workspace <= 3 * arrays[0].nbytes


def test_transposes_and_reshapes_cost_no_kernel():
    built = check(
        lambda x, y: jnp.tanh(x.reshape(6, 4, 10).transpose(1, 0, 2).reshape(4, 60)) + y.T,
        [normal(24, 10), normal(60, 4)],
    )
    assert (built.calls, built.workspace) == (1, 0)


def test_identical_layers_share_their_kernels():
    def net(x, *weights):
        for w in weights:
            x = jnp.tanh(x @ w)
        return x

    built = check(net, [normal(8, 48), *(normal(48, 48) / 7 for _ in range(12))], bound=range(1, 13))
    assert (len(built.artifact.kernels), built.calls) == (1, 12)
    assert built.workspace == 2 * 8 * 48 * 4


def test_a_channels_first_net_transposes_nothing_between_layers():
    def net(x, a, b, c):
        x = jax.nn.relu(convolve(x, a))
        x = jax.nn.relu(convolve(x, b, groups=32)) + x
        return convolve(x, c, stride=2).mean((2, 3))

    built = check(
        net, [normal(1, 3, 23, 23), normal(32, 3, 3, 3), normal(32, 1, 3, 3), normal(40, 32, 3, 3)], bound=(1, 2, 3)
    )
    assert sum(kernel.calls for kernel in built.artifact.kernels if kernel.kind == "copy") <= 1


def test_arithmetic_on_bound_weights_is_folded():
    built = check(
        lambda x, g, v: x * (g * lax.rsqrt(v * v + 1)), [normal(9, 700), normal(700), normal(700)], bound=(1, 2)
    )
    assert built.calls == 1
    assert built.artifact.weights.size < 2 * 700 * 4


def test_producers_write_straight_into_a_concatenation():
    built = check(lambda x, y: jnp.concatenate([jnp.exp(x), y * 2, x @ x.T], axis=1), [normal(33, 20), normal(33, 7)])
    assert not any(kernel.kind == "copy" for kernel in built.artifact.kernels if kernel.bytes > 33 * 33 * 8)
    assert built.workspace <= 33 * 20 * 8


def test_updating_a_donated_buffer_costs_the_slice():
    def swap(cache, row, at):
        return lax.dynamic_update_slice(cache, row, (at, 0)), lax.dynamic_slice(cache, (at, 0), (1, 64)) + row

    built = check(swap, [normal(4096, 64), normal(1, 64), np.array(77, np.int32)], donate=(0,))
    assert built.workspace <= 256
    assert all(kernel.bytes <= 1024 for kernel in built.artifact.kernels)


def test_a_conditional_update_in_a_loop_costs_the_slice():
    def fill(table, row):
        def step(i, table):
            return lax.cond(i % 3 == 0, lambda: lax.dynamic_update_slice(table, row * i, (i, 0)), lambda: table)

        return lax.fori_loop(0, 100, step, table)

    assert check(fill, [normal(4096, 64), normal(1, 64)], donate=(0,)).workspace <= 2 * 64 * 4


def test_carries_that_swap_places():
    def rotate(a, b, c):
        return lax.fori_loop(0, 5, lambda _, s: (s[1], s[2] + s[0].T, s[0]), (a, b, c))

    check(rotate, [normal(9, 9) for _ in range(3)], donate=(0, 1, 2))


def test_random_bits_are_made_in_one_pass():
    def uniform(key):
        return jax.random.uniform(jax.random.wrap_key_data(key), (300, 301))

    built = check(uniform, [np.array([1, 2], np.uint32)], tolerance=0)
    assert built.fired("unroll_short_loop")


def test_a_periodic_stencil_in_a_loop_reads_the_old_state():
    def step(_, u):
        neighbours = (jnp.roll(u, (i, j), (0, 1)) * (2 * i + 5 * j) for i in (-1, 0, 1) for j in (-1, 0, 1))
        return sum(neighbours) + lax.broadcasted_iota(np.int32, u.shape, 1)

    start = np.arange(700 * 801, dtype=np.int32).reshape(700, 801) ** 2
    built = check(lambda u: lax.fori_loop(0, 9, step, u), [start], tolerance=0, donate=[0])
    assert built.fired("split_at_seams")
    assert built.workspace < 1.1 * start.nbytes


def test_a_large_softmax_fetches_its_next_rows():
    x = normal(1027, 1100)
    check(jax.nn.softmax, [x])
    assert "memref.prefetch" in stepwell.compile(jax.jit(jax.nn.softmax).lower(x)).ir("vector")
