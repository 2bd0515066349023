"""Ops with many attributes, in forms drawn at random, against the reference interpreter."""

import random

import jax
import pytest
from jax import lax
from to_linalg.oracles import array, assert_matches_reference, integers

from stepwell.passes.stablehlo.decompositions import phases

SEEDS = range(8)


def check(function, *arguments):
    assert_matches_reference(jax.jit(function, keep_unused=True).lower(*arguments).as_text(), *arguments)


def draws(r, low, high, count):
    return tuple(r.randint(low, high) for _ in range(count))


def edges(r, count):
    return [draws(r, -1, 3, 2) for _ in range(count)]


@pytest.mark.parametrize("seed", SEEDS)
def test_gather_and_its_transpose_scatter(seed):
    r = random.Random(seed)
    shape = [r.choice([1, 2, 3, 5, 18]) for _ in range(r.randint(1, 4))]
    roles = [r.choice(["window", "window", "collapsed", "batch"]) for _ in shape]
    window, collapsed, batch = (
        tuple(axis for axis, role in enumerate(roles) if role == wanted) for wanted in ("window", "collapsed", "batch")
    )
    indexed = tuple(r.sample(window + collapsed, r.randint(0, len(window + collapsed))))
    index_shape = list(draws(r, 1, 3, len(batch) + r.randint(0, 2)))
    index_batch = tuple(r.sample(range(len(index_shape)), len(batch)))
    for axis, twin in zip(batch, index_batch, strict=True):
        index_shape[twin] = shape[axis]
    offsets = tuple(sorted(r.sample(range(len(index_shape) + len(window)), len(window))))
    sizes = [r.randint(1, size) if axis in window else 1 for axis, size in enumerate(shape)]
    numbers = offsets, collapsed, indexed, batch, index_batch

    def function(x, indices):
        found = lax.gather(x, indices, lax.GatherDimensionNumbers(*numbers), sizes, mode="promise_in_bounds")
        return found, lax.scatter_add(x, indices, found, lax.ScatterDimensionNumbers(*numbers))

    check(function, array(shape, "int32"), integers(-2, 6, (*index_shape, len(indexed))))


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(phases, "_LEAST_PRODUCTS", 0)
    r = random.Random(seed)
    rank, groups = r.randint(0, 3), r.randint(1, 3)
    features, batches = r.choice([(groups, 1), (1, groups)])
    channels, outputs = r.choice([1, 2, 9]), r.choice([1, 3, 17])
    orders = [tuple(r.sample(range(rank + 2), rank + 2)) for _ in range(3)]
    image = batches * r.randint(1, 2), features * channels, *draws(r, 3, 6, rank)
    kernel = groups * outputs, channels, *draws(r, 1, 3, rank)
    window = draws(r, 1, 3, rank), edges(r, rank), draws(r, 1, 3, rank), draws(r, 1, 2, rank)
    arguments = [
        integers(-5, 5, [shape[order.index(axis)] for axis in range(rank + 2)], "float32")
        for shape, order in zip((image, kernel), orders, strict=False)
    ]
    arguments[1].flat[0] = float("inf")
    numbers = lax.ConvDimensionNumbers(*orders)
    check(lambda x, k: lax.conv_general_dilated(x, k, *window, numbers, features, batches), *arguments)


@pytest.mark.parametrize("seed", SEEDS)
def test_windows(seed):
    r = random.Random(seed)
    rank = r.randint(1, 3)
    shape = [r.choice([3, 4, 7, 19]) for _ in range(rank)]
    window, dilations = (draws(r, 1, 3, rank), draws(r, 1, 3, rank), edges(r, rank)), draws(r, 1, 2, 2 * rank)

    def function(x):
        summed = lax.reduce_window(x, 0.0, lax.add, *window, dilations[:rank], dilations[rank:])
        both = lax.reduce_window((x, -x), (0.0, 9.0), lambda a, b: (lax.max(a[0], b[0]), lax.min(a[1], b[1])), *window)
        padding = [(max(low, 0), max(high, 0)) for low, high in window[2]]
        _, pullback = jax.vjp(lambda y: lax.reduce_window(y, -float("inf"), lax.max, *window[:2], padding), x)
        return summed, both, pullback(lax.reduce_window(x, 0.0, lax.add, *window[:2], padding))

    check(function, integers(-5, 5, shape, "float32"))
