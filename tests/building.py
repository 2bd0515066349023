"""Compiles a JAX function, and keeps what the passes made of it."""

from dataclasses import dataclass

import jax
import numpy as np

from stepwell import abi
from stepwell.api.recipe import Recipe
from stepwell.runtime.function import Program

RNG = np.random.default_rng(0)
TARGETS = ("x86_64 baseline", "x86_64 avx2", "x86_64 avx512", "x86_64 znver4", "aarch64 neon", "aarch64 dotprod")


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


@dataclass
class Built:
    artifact: abi.Artifact
    remarks: list
    results: tuple

    @property
    def calls(self):
        return sum(kernel.calls for kernel in self.artifact.kernels)

    @property
    def workspace(self):
        return self.artifact.entries[0].workspace_bytes

    def fired(self, rewrite):
        return any(remark.rewrite == rewrite and remark.reason is None for remark in self.remarks)

    def reasons(self, rewrite):
        return " ".join(remark.reason for remark in self.remarks if remark.rewrite == rewrite and remark.reason)


def build(source, arrays, bound=(), donate=(), **options):
    """Compile a function or text, with the `bound` positions fixed, and run it once."""
    if callable(source):
        source = jax.jit(source, donate_argnums=donate, keep_unused=True).lower(*arrays).as_text()
    recipe = Recipe.of(source, {position: arrays[position] for position in bound}, **options)
    context = recipe.context()
    context.remarks = []
    artifact = recipe.build(recipe.prepare(), context)
    results = Program(artifact, None).function("main")(*(a.copy() for i, a in enumerate(arrays) if i not in bound))
    return Built(artifact, context.remarks, results if isinstance(results, tuple) else (results,))


def compiled_for(target, function, arrays, bound=(), **options):
    """The artifact for one of TARGETS, on any host."""
    triple, cpu = target.split()
    bind = {position: arrays[position] for position in bound}
    recipe = Recipe.of(jax.jit(function, keep_unused=True).lower(*arrays), bind, triple, cpu, **options)
    return recipe.build(recipe.prepare())


def check(function, arrays, tolerance=1e-5, **options):
    """Build it, and hold its results against XLA's, relative to the largest."""
    built = build(function, arrays, **options)
    for found, expected in zip(built.results, jax.tree.leaves(jax.jit(function)(*arrays)), strict=True):
        expected = np.asarray(expected)
        assert found.dtype == expected.dtype
        bound = tolerance * np.abs(expected.astype(np.float64)).max()
        np.testing.assert_allclose(found.astype(np.float64), expected.astype(np.float64), rtol=0, atol=bound)
    return built
