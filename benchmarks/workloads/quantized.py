"""A product with 11008×32×128 4-bit weights, which have a scale and a zero point for each group of 128."""

import functools

import jax.numpy as jnp
import ml_dtypes
import numpy as np

from benchmarks.workload import Program, Workload, integers, normal

ROWS, GROUPS, GROUP = 11008, 32, 128
TOLERANCES = {None: 1e-4, "i16": 5e-3, "i8": 5e-2}
GOALS = {None: 2, "i16": 2, "i8": 4}

LINALG = """
#all = affine_map<(n, g, k) -> (n, g, k)>
#group = affine_map<(n, g, k) -> (n, g)>
#input = affine_map<(n, g, k) -> (g, k)>
#row = affine_map<(n, g, k) -> (n)>
func.func @main(%q: {q}, %scales: {groups}, %zeros: {groups}, %x: {x}) -> {y} {{
  %matrix = tensor.empty() : {w}
  %w = linalg.generic {{indexing_maps = [#all, #group, #group, #all],
                       iterator_types = ["parallel", "parallel", "parallel"]}}
      ins(%q, %scales, %zeros : {q}, {groups}, {groups}) outs(%matrix : {w}) {{
  ^bb0(%value: i4, %scale: f32, %zero: f32, %out: f32):
    %wide = arith.extui %value : i4 to i32
    %float = arith.uitofp %wide : i32 to f32
    %centred = arith.subf %float, %zero : f32
    %scaled = arith.mulf %centred, %scale : f32
    linalg.yield %scaled : f32
  }} -> {w}
  %nought = arith.constant 0.0 : f32
  %vector = tensor.empty() : {y}
  %start = linalg.fill ins(%nought : f32) outs(%vector : {y}) -> {y}
  %y = linalg.generic {{indexing_maps = [#input, #all, #row], iterator_types = ["parallel", "reduction", "reduction"]}}
      ins(%x, %w : {x}, {w}) outs(%start : {y}) {{
  ^bb0(%left: f32, %right: f32, %total: f32):
    %product = arith.mulf %left, %right : f32
    %sum = arith.addf %product, %total : f32
    linalg.yield %sum : f32
  }} -> {y}
  return %y : {y}
}}
""".format(
    q=f"tensor<{ROWS}x{GROUPS}x{GROUP}xi4>",
    w=f"tensor<{ROWS}x{GROUPS}x{GROUP}xf32>",
    groups=f"tensor<{ROWS}x{GROUPS}xf32>",
    x=f"tensor<{GROUPS}x{GROUP}xf32>",
    y=f"tensor<{ROWS}xf32>",
)


def product(weights, x):
    values, scales, zeros = weights
    return jnp.einsum("ngk,gk->n", (values.astype(jnp.float32) - zeros[..., None]) * scales[..., None], x)


def matvec(from_linalg: bool, activations: str | None) -> Program:
    values = integers(ROWS, GROUPS, GROUP, dtype=np.uint8, low=0, high=16).view(ml_dtypes.uint4)
    scales, zeros = normal(ROWS, GROUPS, scale=0.002) + np.float32(0.01), normal(ROWS, GROUPS, seed=1) + np.float32(7.5)
    x = normal(GROUPS, GROUP)
    x[5] = 0
    return Program(
        product,
        (values, scales, zeros),
        (x,),
        linalg=LINALG,
        from_linalg=from_linalg,
        options={"quantize_activations": activations},
        bytes=values.size // 2 + scales.nbytes + zeros.nbytes,
        tolerance=TOLERANCES[activations],
        scale=np.std,
        closable=False,
    )


WORKLOADS = [
    Workload(
        f"q4-{source.lower()}-{activations or 'exact'}",
        f"4-bit matvec 11008×32×128, from {source}, {activations or 'exact'}",
        functools.partial(matvec, source == "Linalg", activations),
        GOALS[activations],
        ("xla", "iree"),
    )
    for source in ("JAX", "Linalg")
    for activations in TOLERANCES
]
