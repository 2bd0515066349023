"""Each way that the scheduler can run a contraction or a reduction, at sizes that leave tails."""

import re

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from building import RNG, TARGETS, build, check, compiled_for, normal
from jax import lax

CPUS = [None, "baseline"]
SHAPES = [
    (1, 777, 1001),
    (5, 2100, 700),
    (127, 255, 129),
    (300, 7, 530),
    (701, 300, 3),
    (30, 9001, 33),
    (290, 6200, 270),
]


@pytest.mark.parametrize("bound", [(), (1,)])
@pytest.mark.parametrize("equation", ["mk,kn", "mk,nk", "km,kn"])
@pytest.mark.parametrize(("m", "k", "n"), SHAPES)
def test_matmul(m, k, n, equation, bound):
    sizes = {"m": m, "k": k, "n": n}
    arrays = [normal(*(sizes[letter] for letter in operand)) for operand in equation.split(",")]
    check(lambda a, b: jnp.einsum(f"{equation}->mn", a, b), arrays, bound=bound)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("bound", [(), (1,)])
@pytest.mark.parametrize("dtypes", [(np.int8, np.int8), (np.uint8, np.int8), (np.int16, np.uint8)])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 256, 70), (33, 64, 41), (20, 1000, 19), (9, 37, 9)])
def test_integer_matmul_is_exact_at_the_extremes(m, k, n, dtypes, bound, cpu):
    def extreme(shape, dtype):
        limits = np.iinfo(dtype)
        return RNG.choice([limits.min, limits.max, 1, limits.max // 3], shape).astype(dtype)

    arrays = [extreme((m, k), dtypes[0]), extreme((k, n), dtypes[1])]
    built = check(lambda a, b: a.astype(jnp.int32) @ b.astype(jnp.int32), arrays, tolerance=0, bound=bound, cpu=cpu)
    assert built.fired("pack_dot_words") or k % 4 or (m == 1 and not bound)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(
    ("dtype", "layout", "shape", "groups"),
    [
        (np.uint8, "NHWC", (2, 13, 11, 16), 1),
        (np.int8, "NCHW", (2, 16, 13, 11), 1),
        (np.int8, "NHWC", (1, 9, 20, 16), 2),
    ],
)
def test_integer_convolution_packs_each_pixel_once(dtype, layout, shape, groups, cpu):
    def convolve(x, w):
        x, w, numbers = x.astype(jnp.int32), w.astype(jnp.int32), (layout, "HWIO", layout)
        return lax.conv_general_dilated(x, w, (1, 2), "VALID", None, (2, 1), numbers, feature_group_count=groups)

    x, w = (RNG.integers(0, 256, each).astype(t) for each, t in ((shape, dtype), ((3, 5, 16 // groups, 32), np.int8)))
    built = check(convolve, [x, w], tolerance=0, bound=(1,), cpu=cpu)
    assert built.fired("pack_dot_words")


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_narrow_weights_stay_narrow(dtype):
    weights = normal(300, 256, dtype=dtype)
    built = check(lambda x, w: x @ w.astype(jnp.float32), [normal(40, 300), weights], bound=(1,))
    assert built.artifact.weights.size < 1.1 * weights.nbytes
    assert built.workspace == 0


@pytest.mark.parametrize("size", [7, 14, 19])
@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 1), (1, 2), (2, 24)])
def test_convolution(size, stride, groups):
    def convolve(x, w):
        return lax.conv_general_dilated(x, w, (stride, stride), "SAME", feature_group_count=groups)

    check(convolve, [normal(2, 24, size, size), normal(48, 24 // groups, 3, 3)], bound=(1,))


@pytest.mark.parametrize(
    ("shape", "axis"), [((1_000_003,), None), ((2001, 700), 0), ((3, 200_001), 1), ((77, 5, 13), (0, 2))]
)
def test_long_reductions(shape, axis):
    built = check(lambda x: (x.sum(axis), x.max(axis)), [normal(*shape) + 1])
    assert built.fired("split_reduction") == (np.prod(shape) > 500_000)


@pytest.mark.parametrize("position", [0, 31, 32, 1000, 1002])
def test_a_nan_anywhere_reaches_the_maximum(position):
    x = normal(2, 1003)
    x[1, position] = np.nan
    (found,) = build(lambda x: x.max(1), [x]).results
    np.testing.assert_array_equal(found, x.max(1))


@pytest.mark.parametrize("padding", [((2, 2), (1, 3)), ((0, 0), (0, 5)), ((-1, 4), (3, -2))])
@pytest.mark.parametrize(("dilation", "taps"), [((2, 2), (4, 3)), ((3, 1), (5, 2)), ((2, 4), (2, 5))])
def test_transposed_convolution_skips_the_zeros(dilation, taps, padding):
    def convolve(x, w):
        return lax.conv_general_dilated(x, w, (1, 1), padding, lhs_dilation=dilation, feature_group_count=2)

    arrays = [normal(2, 6, 7, 5), normal(10, 3, *taps)]
    assert check(convolve, arrays, bound=(1,)).fired("split_transposed_convolution")
    assert "infinity" in check(convolve, arrays).reasons("split_transposed_convolution")


def schedules(artifact):
    return " ".join(kernel.schedule for kernel in artifact.kernels)


def test_a_transposed_product_has_its_lanes_along_the_rows_that_are_stored():
    function, arrays = lambda x, y, w: w - (x.T @ y).T, [normal(10, 1000), normal(10, 64), normal(64, 1000)]
    check(function, arrays, cpu="baseline")
    assert re.search(
        r"loops 64x1000x10, tile \dx(8|12|16)x", schedules(compiled_for("x86_64 baseline", function, arrays))
    )


@pytest.mark.parametrize("target", TARGETS)
def test_a_thin_product_with_a_long_sum_keeps_its_columns_together(target):
    """With AVX-512 the columns are only one vector, so the lanes may run along the sum, under a few columns at once."""
    arrays = [normal(200, 4096), normal(4096, 16)]
    check(jnp.matmul, arrays)
    artifact = compiled_for(target, jnp.matmul, arrays)
    (product,) = (kernel.schedule for kernel in artifact.kernels if kernel.kind == "contraction")
    sizes, tile = (text.split("x") for text in re.match(r"loops ([\dx]+), tile ([\dx]+)", product).groups())
    assert int(tile[sizes.index("16")]) >= (4 if target in ("x86_64 avx512", "x86_64 znver4") else 16)
    assert "strips" not in schedules(artifact)
