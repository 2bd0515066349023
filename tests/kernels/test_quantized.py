"""Dequantize-then-multiply, as people write it: exactly, and with rounded activations."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from building import RNG, TARGETS, build, compiled_for, normal

import stepwell

MODES = {None: 1e-5, "i16": 5e-3, "i8": 5e-2}
"""The largest error, over the outputs' standard deviation."""
PASS = "reassociate_quantized_matmul"
N, G, K = 70, 5, 32


def integers(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return RNG.integers(int(limits.min), int(limits.max) + 1, shape).astype(np.int16).astype(dtype)


def error(found, expected):
    return np.abs(found.astype(np.float64) - expected).max() / expected.std()


def f64(*arrays):
    return [array.astype(np.float64) for array in arrays]


def hold(function, arrays, mode, bound=(0, 1, 2), **options):
    """`function(numpy or jax.numpy, float type, *arrays)` is run in f64 and compiled in f32."""
    built = build(lambda *xs: function(jnp, jnp.float32, *xs), arrays, bound, quantize_activations=mode, **options)
    assert error(built.results[0], function(np, np.float64, *arrays)) < MODES[mode]
    assert built.fired(PASS) == (mode is not None)
    return built


def grouped(xp, real, q, scale, zero, x):
    return x @ ((q.astype(real) - zero) * scale).reshape(len(q), -1).T


FORMS = {
    "group zero point": grouped,
    "weights first": lambda xp, real, q, s, z, x: ((q.astype(real) - z) * s).reshape(N, -1) @ x.reshape(-1, G * K).T,
    "constant zero point": lambda xp, real, q, s, z, x: x @ ((q.astype(real) - 8) * s).reshape(N, -1).T,
    "integer zero point": lambda xp, real, q, s, z, x: x @ (s * (q.astype(np.int32) - 3).astype(real)).reshape(N, -1).T,
    "no zero point": lambda xp, real, q, s, z, x: x @ (q.astype(real) * s).reshape(N, -1).T,
    "minimum": lambda xp, real, q, s, z, x: x @ (q.astype(real) * s + z * s).reshape(N, -1).T,
    "channel scale": lambda xp, real, q, s, z, x: x @ (q.astype(real).reshape(N, -1) * s[:, 0]).T,
    "scale afterwards": lambda xp, real, q, s, z, x: (x @ q.astype(real).reshape(N, -1).T) * s[:, 0, 0],
}


def operands(dtype, rows):
    scale = RNG.uniform(0.5, 1.5, (N, G, 1)).astype(np.float32) / 50
    return [integers(dtype, N, G, K), scale, RNG.uniform(0, 8, (N, G, 1)).astype(np.float32), normal(*rows, G * K)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("form", FORMS)
def test_forms(form, mode):
    for dtype, rows in ((ml_dtypes.uint4, (1,)), (np.int8, (2, 7))):
        built = hold(FORMS[form], operands(dtype, rows), mode)
        assert built.workspace < 2 * N * G * K  # The float matrix would take twice that.


@pytest.mark.parametrize("cpu", [None, "baseline"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
def test_each_type_of_weights(dtype, mode, cpu):
    hold(grouped, operands(dtype, (13,)), mode, cpu=cpu)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
def test_weights_stay_packed(dtype, mode, target):
    function, arrays = lambda *xs: grouped(jnp, jnp.float32, *xs), operands(dtype, (13,))
    artifact = compiled_for(target, function, arrays, (0, 1, 2), quantize_activations=mode)
    assert artifact.weights.size < 1.25 * N * G * (K * ml_dtypes.iinfo(dtype).bits // 8 + 8)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, np.uint8])
def test_many_rows_share_a_dequantized_panel(dtype):
    built = hold(grouped, operands(dtype, (3, 17)), None)
    assert "dequantizing a panel" in built.artifact.kernels[-1].schedule
    assert built.workspace == 0


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rows", [(), (40,)])
def test_weights_as_arguments(rows, mode):
    hold(grouped, operands(ml_dtypes.int4, rows), mode, bound=())


@pytest.mark.parametrize("mode", MODES)
def test_weights_stored_by_input(mode):
    q, scale, zero, x = operands(ml_dtypes.uint4, (3,))
    arrays = [np.ascontiguousarray(np.moveaxis(array, 0, -1)) for array in (q, scale, zero)]
    hold(lambda xp, real, q, s, z, x: x @ ((q.astype(real) - z) * s).reshape(-1, N), [*arrays, x], mode)


UNPACKINGS = {
    "interleaved": lambda xp, real, p: xp.stack([p & 15, p >> 4], -1).reshape(N, G, K).astype(real),
    "halves": lambda xp, real, p: xp.concatenate([p & 15, p >> 4], -1).astype(real),
    "converted first": lambda xp, real, p: xp.concatenate([(p & 15).astype(real), (p >> 4).astype(real)], -1),
    "widened first": lambda xp, real, p: (
        xp.stack([p.astype(np.int32) & 15, p.astype(np.int32) >> 4], -1).reshape(N, G, K).astype(real)
    ),
    "shifted by a table": lambda xp, real, p: (
        (p[..., None] >> np.array([0, 4], np.uint8) & 15).reshape(N, G, K).astype(real)
    ),
}


@pytest.mark.parametrize("bound", [(0, 1, 2), ()])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("unpacking", UNPACKINGS)
def test_nibbles_unpacked_from_bytes(unpacking, mode, bound):
    def product(xp, real, packed, scale, zero, x):
        return x @ ((UNPACKINGS[unpacking](xp, real, packed) - zero) * scale).reshape(N, -1).T

    built = hold(product, [integers(np.uint8, N, G, K // 2), *operands(np.int8, (2,))[1:]], mode, bound)
    assert built.artifact.weights.size < 1.25 * N * G * (K // 2 + 8)
    assert built.workspace < N * G * K


@pytest.mark.parametrize("mode", ["i8", "i16"])
def test_eight_bit_extremes_do_not_saturate(mode):
    q, scale, _, x = operands(np.int8, (2,))
    q[:] = RNG.choice([-128, 127], (N, G, 1))
    x[:] = RNG.choice([-1, 1], (2, G, 1)).repeat(K, -1).reshape(2, -1)
    built = build(
        lambda q, s, x: FORMS["no zero point"](jnp, jnp.float32, q, s, 0, x),
        [q, scale, x],
        (0, 1),
        quantize_activations=mode,
    )
    assert error(built.results[0], FORMS["no zero point"](np, np.float64, q, scale, 0, x)) < 1e-5


@pytest.mark.parametrize("mode", MODES)
def test_zeros_nans_and_infinities(mode):
    q, scale, zero, x = operands(ml_dtypes.uint4, (5,))
    x[0], x[1, 3], x[2, 40], x[3, 99], x[4] = 0, np.nan, np.inf, -np.inf, x[4] * 1e-38
    (found,) = build(
        lambda *xs: grouped(jnp, jnp.float32, *xs), [q, scale, zero, x], (0, 1, 2), quantize_activations=mode
    ).results
    expected = grouped(np, np.float64, q, scale, zero, x)
    np.testing.assert_array_equal(found[:4], expected[:4])
    assert error(found[4], expected[4]) < max(MODES[mode], 1e-2)


def test_a_sum_that_could_overflow_is_declined():
    q, scale, x = integers(np.int8, 9, 1024), normal(9, 1), normal(1024)
    built = build(lambda q, s, x: (q.astype(jnp.float32) * s) @ x, [q, scale, x], (0, 1), quantize_activations="i16")
    assert "could overflow" in built.reasons(PASS)
    assert error(built.results[0], (q * scale.astype(np.float64)) @ x) < MODES[None]


def test_products_of_one_activation_share_its_quantization():
    def products(q, r, scale, x):
        return [x @ (w.astype(jnp.float32) * scale).reshape(N, -1).T for w in (q, r)]

    q, scale, _, x = operands(ml_dtypes.int4, (1,))
    built = build(products, [q, integers(ml_dtypes.int4, N, G, K), scale, x], (0, 1, 2), quantize_activations="i8")
    assert built.calls == 3


LINALG = """
#all = affine_map<(n, g, k) -> (n, g, k)>
#group = affine_map<(n, g, k) -> (n, g)>
func.func @main(%q: tensor<256x32x128xi4>, %s: tensor<256x32xREAL>, %z: tensor<256x32xREAL>, %x: tensor<32x128xREAL>)
    -> tensor<256xREAL> {
  %matrix = tensor.empty() : tensor<256x32x128xREAL>
  %w = linalg.generic {indexing_maps = [#all, #group, #group, #all],
                       iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%q, %s, %z : tensor<256x32x128xi4>, tensor<256x32xREAL>, tensor<256x32xREAL>)
      outs(%matrix : tensor<256x32x128xREAL>) {
  ^bb0(%value: i4, %scale: REAL, %zero: REAL, %out: REAL):
    %0 = arith.extui %value : i4 to i32
    %1 = arith.uitofp %0 : i32 to REAL
    %2 = arith.subf %1, %zero : REAL
    %3 = arith.mulf %2, %scale : REAL
    linalg.yield %3 : REAL
  } -> tensor<256x32x128xREAL>
  %start = arith.constant dense<0.0> : tensor<256xREAL>
  %y = linalg.generic {indexing_maps = [affine_map<(n, g, k) -> (g, k)>, #all, affine_map<(n, g, k) -> (n)>],
                       iterator_types = ["parallel", "reduction", "reduction"]}
      ins(%x, %w : tensor<32x128xREAL>, tensor<256x32x128xREAL>) outs(%start : tensor<256xREAL>) {
  ^bb0(%left: REAL, %right: REAL, %total: REAL):
    %0 = arith.mulf %left, %right : REAL
    %1 = arith.addf %0, %total : REAL
    linalg.yield %1 : REAL
  } -> tensor<256xREAL>
  return %y : tensor<256xREAL>
}
"""


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("real", "dtype"), [("f32", np.float32), ("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_linalg_in_any_float_type_is_rounded_once(real, dtype, mode):
    q, x = integers(ml_dtypes.uint4, 256, 32, 128), normal(32, 128, dtype=dtype)
    scale, zero = (RNG.uniform(low, high, (256, 32)).astype(dtype) for low, high in ((0.01, 0.03), (6, 9)))
    x[5] = 0
    built = build(LINALG.replace("REAL", real), [q, scale, zero, x], (0, 1, 2), quantize_activations=mode)
    q, scale, zero, x = f64(q, scale, zero, x)
    expected = np.einsum("ngk,gk->n", (q - zero[..., None]) * scale[..., None], x)
    rounding = np.abs(expected).max() * float(ml_dtypes.finfo(dtype).eps) / 2 / expected.std()
    assert error(built.results[0], expected) < MODES[mode] + rounding
    assert built.fired(PASS) == (mode is not None)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, np.int8, np.uint8])
@pytest.mark.parametrize(
    ("target", "cpu", "mode", "instruction"),
    [
        ("x86_64", "avx2", "i8", "vpmaddubsw"),
        ("x86_64", "avx2", "i16", "vpmaddwd"),
        ("x86_64", "znver4", "i8", "vpdpbusd"),
        ("x86_64", "alderlake", "i8", "vpdpbusd"),
        ("aarch64", "dotprod", "i8", "sdot"),
    ],
)
def test_products_use_the_targets_dot_instruction(target, cpu, mode, instruction, dtype):
    arrays = operands(dtype, (1,))
    lowered = jax.jit(lambda *xs: grouped(jnp, jnp.float32, *xs)).lower(*arrays)
    module = stepwell.compile(
        lowered, bind=dict(enumerate(arrays[:3])), target=target, cpu=cpu, quantize_activations=mode
    )
    assert instruction in module.ir("asm")
