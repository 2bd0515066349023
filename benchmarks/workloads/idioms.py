"""Small idioms of JAX programs, each of which is slow when it is compiled as it is written."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workload import Program, Workload, integers, normal, of_inputs


def record_until_done(history, limit):
    """What a scan with an early stop, or a `cond` under `vmap`, turns into."""

    def step(i, state):
        history, x = state
        x = 0.9 * x + 1
        return jnp.where(i < limit, history.at[i].set(x), history), x

    return lax.fori_loop(0, len(history), step, (history, history[0]))[0]


def window_energy(x):
    """The table depends on no argument."""
    bands, times = jnp.arange(400.0)[:, None], jnp.linspace(0, 1, 2500)
    return x * (jnp.exp(-bands * times) ** 2).sum(1)


def sorted_segments(width: tuple[int, ...], count: int, segments: int) -> Program:
    labels = np.sort(integers(count, dtype=np.int32, low=0, high=segments))
    add = lambda x, labels: jax.ops.segment_sum(x, labels, segments, indices_are_sorted=True)  # noqa: E731
    return of_inputs(add, normal(count, *width), labels)


def positive_definite(count: int, size: int) -> np.ndarray:
    roots = normal(count, size, size)
    return roots @ roots.mT + size * np.eye(size, dtype=np.float32)


def transposing(order: tuple[int, ...], *shape: int, dtype=np.float32) -> Program:
    x = normal(*shape, scale=30).astype(np.int32).astype(dtype)
    return of_inputs(lambda x: x.transpose(order), x, tolerance=0, bytes=2 * x.nbytes)


def few_rows() -> Program:
    """Four layers whose weights are arguments, as they are in training or under `jax.jit`."""

    def function(x, *matrices):
        for matrix in matrices:
            x = jnp.tanh(x @ matrix)
        return x

    matrices = [normal(3072, 3072, scale=0.018, seed=seed) for seed in range(4)]
    return of_inputs(function, normal(8, 3072), *matrices, bytes=sum(matrix.nbytes for matrix in matrices))


_IDIOMS = [
    (
        "guarded-update",
        "800 guarded updates of 800×64",
        lambda: of_inputs(record_until_done, normal(800, 64), np.int32(700)),
    ),
    ("constant-table", "a 400×2,500 table made of constants", lambda: of_inputs(window_energy, normal(400))),
    ("segments", "sorted segment sum, 500,000 into 40,000", lambda: sorted_segments((), 500_000, 40_000)),
    ("segment-rows", "sorted segment sum, 100,000×8 into 5,000", lambda: sorted_segments((8,), 100_000, 5000)),
    ("small-cholesky", "Cholesky, 3,000 of 6×6", lambda: of_inputs(jnp.linalg.cholesky, positive_definite(3000, 6))),
    (
        "small-solve",
        "solve, 3,000 of 5×5",
        lambda: of_inputs(jnp.linalg.solve, positive_definite(3000, 5), normal(3000, 5, 1)),
    ),
    ("small-eigh", "eigenvalues, 3,000 of 3×3", lambda: of_inputs(jnp.linalg.eigvalsh, positive_definite(3000, 3))),
    ("small-qr", "QR, 2,000 of 6×4", lambda: of_inputs(jnp.linalg.qr, normal(2000, 6, 4))),
    ("small-svd", "singular values, 2,000 of 3×3", lambda: of_inputs(jnp.linalg.svdvals, normal(2000, 3, 3))),
    ("channels-first", "transpose 512×512×3 to channels first", lambda: transposing((2, 0, 1), 512, 512, 3)),
    (
        "channels-last",
        "transpose 3×512×512 u8 to channels last",
        lambda: transposing((1, 2, 0), 3, 512, 512, dtype=np.uint8),
    ),
    ("short-columns", "transpose 100,000×7", lambda: transposing((1, 0), 100_000, 7)),
    ("short-rows", "transpose 7×100,000", lambda: transposing((1, 0), 7, 100_000)),
    ("few-rows", "8 rows through 151 MB of weights", few_rows),
]
WORKLOADS = [Workload(name, title, make, 1.0, ("xla",), group="idioms") for name, title, make in _IDIOMS]
