"""Matrix products: one large one, and 30 shapes that are thin, odd, transposed, batched or narrow."""

import functools
import math

import jax.numpy as jnp
import ml_dtypes
import numpy as np

from benchmarks.workload import Program, Workload, integers, normal

DTYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "i8": np.int8}

# Element type, layout (t: stored transposed), sizes as [batch,] M, K, N, and whether the right operand is bound.
SHAPES = [
    ("f32", "nn", (64, 64, 64), False),
    ("f32", "nn", (256, 256, 256), False),
    ("f32", "nn", (1024, 1024, 1024), False),
    ("f32", "nn", (128, 384, 1536), True),
    ("f32", "nn", (128, 1536, 384), True),
    ("f32", "nn", (1, 1024, 1024), True),
    ("f32", "nt", (1, 4096, 4096), False),
    ("f32", "nn", (4, 2048, 2048), False),
    ("f32", "nn", (16, 768, 3072), True),
    ("f32", "nn", (2048, 1024, 4), False),
    ("f32", "nn", (2048, 8, 2048), False),
    ("f32", "nn", (32, 16384, 32), False),
    ("f32", "nn", (12544, 32, 64), True),
    ("f32", "nn", (127, 255, 129), False),
    ("f32", "nn", (333, 777, 555), False),
    ("f32", "nt", (197, 768, 1001), True),
    ("f32", "nt", (512, 512, 512), False),
    ("f32", "tn", (512, 512, 512), False),
    ("f32", "tt", (384, 640, 320), False),
    ("f32", "tn", (784, 128, 512), False),
    ("f32", "nt", (12, 128, 32, 128), False),
    ("f32", "nn", (12, 197, 197, 64), False),
    ("f32", "nn", (512, 16, 16, 16), False),
    ("f32", "nt", (32, 1, 128, 1024), False),
    ("bf16", "nn", (512, 1024, 1024), False),
    ("bf16", "nt", (1, 4096, 4096), True),
    ("bf16", "nt", (8, 128, 64, 128), False),
    ("i8", "nn", (512, 1024, 1024), False),
    ("i8", "nt", (128, 768, 768), True),
    ("i8", "nt", (1, 4096, 4096), True),
]


def for_onnx_runtime(array: np.ndarray) -> np.ndarray:
    """It has no bf16 product for CPUs, and its fast exact 8-bit one is unsigned, with a zero point of 128."""
    return array.view(np.uint8) ^ 128 if array.dtype == np.int8 else array.astype(np.float32)


def matmul(element: str, layout: str, sizes: tuple[int, ...], bound: bool) -> Program:
    """bf16 accumulates into f32, and i8 into i32."""
    *batch, m, k, n = sizes
    draw = functools.partial(integers, low=-127, high=128) if element == "i8" else normal
    left = draw(*batch, *((k, m) if layout[0] == "t" else (m, k)), dtype=DTYPES[element], seed=1)
    right = draw(*batch, *((n, k) if layout[1] == "t" else (k, n)), dtype=DTYPES[element], seed=2)
    subscripts = f"...{'km' if layout[0] == 't' else 'mk'},...{'nk' if layout[1] == 't' else 'kn'}->...mn"

    def function(weights, *inputs):
        return jnp.einsum(
            subscripts, *inputs, *weights, preferred_element_type="int32" if element == "i8" else "float32"
        )

    def onnx(graph, weights, *inputs):
        arrays = [for_onnx_runtime(x) for x in (*inputs, *weights)]
        operands = [graph.input(x) for x in arrays[: len(inputs)]] + arrays[len(inputs) :]
        swap = [*range(len(batch)), len(batch) + 1, len(batch)]
        operands = [graph.Transpose(x, perm=swap) if how == "t" else x for x, how in zip(operands, layout, strict=True)]
        return graph.MatMulInteger(*operands, *[np.uint8(128)] * 2) if element == "i8" else graph.MatMul(*operands)

    weights, inputs = ((right,), (left,)) if bound else ((), (left, right))
    limit = {"bytes": left.nbytes + right.nbytes} if min(m, n) == 1 else {"flops": 2 * math.prod(sizes)}
    return Program(function, weights, inputs, {"MatMul": onnx}, **limit)


def shape_row(element: str, layout: str, sizes: tuple[int, ...], bound: bool) -> Workload:
    name = f"mm-{element}-{layout}-{'x'.join(map(str, sizes))}"
    transposed = {"nn": "", "nt": ", right transposed", "tn": ", left transposed", "tt": ", both transposed"}[layout]
    title = f"{element} {'×'.join(map(str, sizes))}{transposed}{', right bound' if bound else ''}"
    return Workload(name, title, functools.partial(matmul, element, layout, sizes, bound), 0.8, group="matmul shapes")


LARGE = functools.partial(matmul, "f32", "nn", (512, 1024, 1024))
WORKLOADS = [
    Workload("matmul", "f32 matmul 512×1024×1024", functools.partial(LARGE, False), 1.0, large=True),
    Workload("matmul-bound", "f32 matmul 512×1024×1024, right bound", functools.partial(LARGE, True), 1.0, large=True),
    *(shape_row(*shape) for shape in SHAPES),
]
