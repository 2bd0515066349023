"""`stepwell demo`."""

from __future__ import annotations

import time
from functools import partial
from importlib import resources
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

import stepwell
from stepwell.api.recipe import Recipe
from stepwell.cli import options
from stepwell.errors import RunError
from stepwell.frontends.sources import Text
from stepwell.report import text, timing
from stepwell.report.profile import profile

TOKENS, WIDTH, HEADS, HIDDEN = 128, 256, 8, 1024
TOLERANCE = 1e-4
_SECONDS = 0.3

Array = NDArray[Any]


def random_weights(random: np.random.Generator) -> dict[str, Array]:
    matrices = dict.fromkeys(("wq", "wk", "wv", "wo"), (WIDTH, WIDTH)) | {
        "up": (WIDTH, HIDDEN),
        "down": (HIDDEN, WIDTH),
    }
    weights = {name: random.normal(0, shape[0] ** -0.5, shape) for name, shape in matrices.items()}
    weights |= {name: random.normal(1, 0.1, WIDTH) for name in ("gain1", "gain2")}
    weights["bias"] = random.normal(0, 0.1, HIDDEN)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def block(x: Array, w: dict[str, Array]) -> Array:
    """What demo.mlir computes."""

    def layer_norm(x: Array, gain: Array) -> Any:
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain

    normed = layer_norm(x, w["gain1"])
    q, k, v = ((normed @ w[name]).reshape(TOKENS, HEADS, -1).swapaxes(0, 1) for name in ("wq", "wk", "wv"))
    powers = np.exp(q @ k.swapaxes(1, 2) / np.sqrt(WIDTH / HEADS))
    y = x + (powers / powers.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape) @ w["wo"]
    hidden = layer_norm(y, w["gain2"]) @ w["up"] + w["bias"]
    return np.asarray(y + hidden / (1 + np.exp(-hidden)) @ w["down"])


@click.command("demo")
@options.threads
def command(threads: int | None) -> None:
    """Compile a small transformer block, run it, and check it against NumPy."""
    source = Text("demo.mlir", resources.files("stepwell.cli").joinpath("demo.mlir").read_text())
    random = np.random.default_rng(0)
    weights, x = random_weights(random), random.standard_normal((TOKENS, WIDTH), np.float32)
    click.echo(f"A transformer block in StableHLO: {TOKENS} tokens, width {WIDTH}, {HEADS} heads.\n")

    start = time.perf_counter()
    module = stepwell.compile(source, bind=weights, threads=threads, cache=False)
    compile_seconds = time.perf_counter() - start
    timing.warm_up(partial(module, x), _SECONDS / 5)
    run = timing.time_calls(partial(module, x), _SECONDS)
    kernels = profile(Recipe.of(source, weights), None, [x], threads, _SECONDS)
    click.echo(f"{text.kernel_table(kernels)}\n\n{text.summary(kernels)}")
    click.echo(f"compile: {text.duration(compile_seconds)}\nrun:     {text.spread(run)}")

    expected = block(x.astype(np.float64), weights)
    error = np.abs(module(x) - expected).max() / np.abs(expected).max()
    if not error <= TOLERANCE:
        raise RunError(f"the result is {error:.1e} of its largest value away from NumPy's, beyond {TOLERANCE:.0e}")
    click.echo(f"check:   matches NumPy, to {error:.1e} of the largest value")
