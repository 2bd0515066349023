"""A transformer layer with its weights split over MPI ranks, checked and timed against one process.

    mpiexec -n 2 python examples/tensor_parallel.py

Each rank has some of the attention heads and some of the hidden units, so a layer needs only two all-reduces.
"""

import argparse
import statistics
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, AxisType
from jax.sharding import PartitionSpec as P
from mpi4py import MPI

import stepwell

HEAD_WIDTH = 32
TOLERANCE = 1e-4
SPLIT_AXES = (1, 1, 1, 0, 1, 0)
"""Of the query, key, value, output, up and down weights."""


def normalize(x):
    return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def layer(x, weights, total=lambda part: part):
    """`total` adds up the ranks' contributions."""
    query, key, value, output, up, down = weights
    q, k, v = ((normalize(x) @ w).reshape(len(x), -1, HEAD_WIDTH) for w in (query, key, value))
    attention = jax.nn.softmax(jnp.einsum("qhd,khd->hqk", q, k) / HEAD_WIDTH**0.5)
    x += total(jnp.einsum("hqk,khd->qhd", attention, v).reshape(len(x), -1) @ output)
    return x + total(jax.nn.gelu(normalize(x) @ up) @ down)


def export_for(ranks, x, weights):
    """No devices are needed to export: an abstract mesh gives only the number."""
    specs = tuple(P(*[None] * axis, "ranks") for axis in SPLIT_AXES)
    mapped = jax.shard_map(
        lambda x, weights: layer(x, weights, lambda part: jax.lax.psum(part, "ranks")),
        mesh=AbstractMesh((ranks,), ("ranks",), (AxisType.Auto,)),
        in_specs=(P(), specs),
        out_specs=P(),
    )
    return jax.export.export(jax.jit(mapped))(x, weights)


def milliseconds(call, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--repeats", type=int, default=30)
    options = parser.parse_args()
    world, width = MPI.COMM_WORLD, options.width
    if width % (HEAD_WIDTH * world.size):
        parser.error(f"the width must be a multiple of {HEAD_WIDTH * world.size} for {world.size} ranks")

    rng = np.random.default_rng(0)
    x = rng.standard_normal((options.tokens, width), np.float32)
    shapes = [(width, width)] * 4 + [(width, 4 * width), (4 * width, width)]
    weights = tuple(rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes)
    shards = [np.split(w, world.size, axis)[world.rank].copy() for w, axis in zip(weights, SPLIT_AXES, strict=True)]

    split = stepwell.compile(export_for(world.size, x, weights), threads=1)
    found = split(x, *shards)
    split_time = milliseconds(lambda: split(x, *shards), options.repeats)
    if world.rank:
        return
    whole = stepwell.compile(jax.jit(layer).lower(x, weights), threads=1)
    expected = whole(x, *weights)
    error = np.abs(found - expected).max() / np.abs(expected).max()
    print(f"{options.tokens} tokens, width {width}, one thread for each process")
    print(f"one process: {milliseconds(lambda: whole(x, *weights), options.repeats):.2f} ms")
    print(f"{world.size} ranks:     {split_time:.2f} ms")
    print(f"difference:  {error:.1e} of the largest output")
    if not error <= TOLERANCE:
        sys.exit(f"the results differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
