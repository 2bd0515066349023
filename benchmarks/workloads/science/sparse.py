"""Iterations with sparse matrices."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.sparse import BCOO

from benchmarks.workload import Program, integers, normal, of_inputs

GRID, PAGES, LINKS = 100, 20_000, 200_000


def conjugate_gradients(values, indices, b):
    matrix = BCOO((values, indices), shape=(len(b), len(b)), indices_sorted=True, unique_indices=True)
    return jax.scipy.sparse.linalg.cg(lambda x: matrix @ x, b, tol=0, maxiter=50)[0]


def conjugate_gradients_program() -> Program:
    """The five-point Laplacian of a grid, as one implicit step of diffusion has it."""
    nodes = np.arange(GRID * GRID).reshape(GRID, GRID)
    pairs = [(nodes, nodes), (nodes[1:], nodes[:-1]), (nodes[:-1], nodes[1:])]
    pairs += [(nodes[:, 1:], nodes[:, :-1]), (nodes[:, :-1], nodes[:, 1:])]
    indices = np.unique(np.concatenate([np.stack(pair, -1).reshape(-1, 2) for pair in pairs]), axis=0)
    values = np.where(indices[:, 0] == indices[:, 1], 4.1, -1).astype(np.float32)
    return of_inputs(conjugate_gradients, values, indices.astype(np.int32), normal(GRID * GRID))


def pagerank(sources, targets):
    degrees = jnp.maximum(jnp.bincount(sources, length=PAGES), 1)

    def step(_, ranks):
        return 0.15 / PAGES + 0.85 * jax.ops.segment_sum((ranks / degrees)[sources], targets, PAGES)

    return lax.fori_loop(0, 20, step, jnp.full(PAGES, 1 / PAGES))


PROGRAMS = [
    ("cg", "conjugate gradients, BCOO, 10,000 unknowns, 50 steps", conjugate_gradients_program),
    (
        "pagerank",
        "PageRank, 200,000 links, 20 steps",
        lambda: of_inputs(pagerank, *integers(2, LINKS, dtype=np.int32, low=0, high=PAGES)),
    ),
]
