"""A sum is as accurate along any axis, in any dialect, and whatever has been folded into it."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

import stepwell

TERM = np.float32(0.3)
"""Equal terms are the worst case, as all their roundings err the same way."""


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((750_001, 16), 0),
        ((16, 750_001), 1),
        ((400_000, 3), 0),
        ((30_011, 200), 0),
        ((3, 200_000, 8), 1),
        ((701, 9, 803), (0, 2)),
        ((300, 2, 500, 17), (0, 2)),
        ((3_000_017,), 0),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_along_any_axis(shape, axes, dtype):
    x = np.full(shape, TERM, dtype)
    assert_allclose(stepwell.jit(lambda x: x.sum(axes))(x), x.astype(np.complex128).sum(axes), rtol=4e-6)


@pytest.mark.parametrize("rows", [1, 12])
@pytest.mark.parametrize("bound", [False, True])
def test_in_a_product(rows, bound):
    x, w = np.ones((rows, 300_000), np.float32), np.full((300_000, 16), TERM)
    module = stepwell.compile(jax.jit(jnp.matmul).lower(x, w), bind={1: w} if bound else {})
    assert_allclose(module(*([x] if bound else [x, w])), 300_000 * float(TERM), rtol=1e-5)


def test_two_sums_in_one_op():
    x = np.full((500_000, 8), TERM)
    both = stepwell.jit(lambda x: jax.lax.reduce((x, x * x), (0.0, 0.0), lambda a, b: (a[0] + b[0], a[1] + b[1]), (0,)))
    assert_allclose(both(x), [np.full(8, 500_000 * float(term)) for term in (TERM, TERM * TERM)], rtol=4e-6)


NARROW = {"f16": (np.float16, 3000), "bf16": (ml_dtypes.bfloat16, 1536), "f8E4M3FN": (ml_dtypes.float8_e4m3fn, 96)}


@pytest.mark.parametrize("element", NARROW)
@pytest.mark.parametrize("kind", ["tensor", "memref"])
def test_a_linalg_sum_of_narrow_floats_does_not_stall(element, kind):
    (dtype, count), is_tensor = NARROW[element], kind == "tensor"
    x, y = f"{kind}<{count}x2x{element}>", f"{kind}<2x{element}>"
    op = f"linalg.reduce {{ arith.addf }} ins(%x : {x}) outs(%y : {y}) dimensions = [0]"
    body = f"-> {y} {{ %r = {op} return %r : {y} }}" if is_tensor else f"{{ {op} return }}"
    start = np.array([0, 32], dtype)
    result = stepwell.compile(f"func.func @main(%x: {x}, %y: {y}) {body}")(np.ones((count, 2), dtype), start)
    assert (result if is_tensor else start).tolist() == [count, count + 32]


@pytest.mark.parametrize("element", NARROW)
def test_nor_does_a_product_whose_weights_are_a_splat(element):
    dtype, count = NARROW[element]
    x, w, y = (f"tensor<{shape}x{element}>" for shape in (f"2x{count}", f"{count}x4", "2x4"))
    text = f"""func.func @main(%x: {x}) -> {y} {{
      %w = arith.constant dense<1.0> : {w}
      %zero = arith.constant dense<0.0> : {y}
      %y = linalg.matmul ins(%x, %w : {x}, {w}) outs(%zero : {y}) -> {y}
      return %y : {y}
    }}"""
    assert stepwell.compile(text)(np.ones((2, count), dtype)).tolist() == [[count] * 4] * 2


@pytest.mark.parametrize("columns", [1, 3, 16])
@pytest.mark.parametrize("kind", ["tensor", "memref"])
def test_a_linalg_sum_along_a_column(kind, columns):
    rows, is_tensor = 750_000, kind == "tensor"
    x, y = f"{kind}<{rows}x{columns}xf32>", f"{kind}<{columns}xf32>"
    op = f"""linalg.generic {{
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>],
      iterator_types = ["reduction", "parallel"]
    }} ins(%x : {x}) outs(%y : {y}) {{
    ^bb0(%term: f32, %total: f32):
      %sum = arith.addf %total, %term : f32
      linalg.yield %sum : f32
    }}"""
    body = f"-> {y} {{ %r = {op} -> {y} return %r : {y} }}" if is_tensor else f"{{ {op} return }}"
    start = np.full(columns, 1000, np.float32)
    result = stepwell.compile(f"func.func @main(%x: {x}, %y: {y}) {body}")(np.full((rows, columns), TERM), start)
    assert_allclose(result if is_tensor else start, 1000 + rows * float(TERM), rtol=4e-6)


@pytest.mark.parametrize(("shape", "axis"), [((750_000,), 0), ((100_000, 16), 0), ((3, 200_000), 1)])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_cumsum_is_as_accurate_as_xla(shape, axis, reverse):
    def cumsum(x):
        return jax.lax.cumsum(x, axis, reverse)

    x, counts = np.full(shape, TERM), np.indices(shape)[axis]
    exact = (shape[axis] - counts if reverse else counts + 1) * float(TERM)
    ours, theirs = (np.abs(np.asarray(jit(cumsum)(x)) / exact - 1).max() for jit in (stepwell.jit, jax.jit))
    assert ours <= min(theirs, np.finfo(np.float32).eps)
