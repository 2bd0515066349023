"""The error of each `precision`, against the same program in f64.

python -m benchmarks.precision

"medium" is compiled as for Zen 4. Where the CPU lacks `vdpbf16ps`, that instruction is emulated.
"""

import dataclasses

import jax
import numpy as np

from benchmarks import table
from benchmarks.workload import Program, normal
from benchmarks.workloads import WORKLOADS
from examples.models import resnet
from stepwell import pipeline, target
from stepwell.api.recipe import Recipe
from stepwell.runtime import function

PROGRAMS = {
    "A product, 256×1024×1024": lambda: Program(lambda w, x: x @ w, normal(1024, 1024), (normal(256, 1024),)),
    "A 3×3 convolution, 28×28×128": lambda: Program(
        lambda w, x: resnet.convolve(x, w), normal(3, 3, 128, 128), (normal(1, 28, 28, 128),)
    ),
    "all-MiniLM-L6-v2": WORKLOADS["minilm"].make,
    "ResNet-50": WORKLOADS["resnet50"].make,
}


def in_f64(program: Program) -> list[np.ndarray]:
    arguments = jax.tree.map(
        lambda x: x.astype(np.float64) if x.dtype.kind == "f" else x, (program.weights, *program.inputs)
    )
    with jax.enable_x64():
        return [np.asarray(x) for x in jax.tree.leaves(jax.jit(program.function)(*arguments))]


def error(program: Program, precision: str, exact: list[np.ndarray]) -> float:
    recipe = Recipe.of(program.source, dict(enumerate(program.bound)), "x86_64", "znver4", precision=precision)
    module, context = recipe.prepare().module, recipe.context()
    pipeline.lower(module, context, "linalg")
    artifact = pipeline.assemble(module, dataclasses.replace(context, target=target.host()))
    return program.error(jax.tree.leaves(function.Program(artifact).function("main")(*program.inputs)), exact)


if __name__ == "__main__":
    rows = []
    for title, make in PROGRAMS.items():
        exact = in_f64(program := make())
        rows.append([title, *(f"{error(program, each, exact):.0e}" for each in target.PRECISIONS)])
    print(table.markdown(["Program", *(f'`"{each}"`' for each in target.PRECISIONS)], rows))
