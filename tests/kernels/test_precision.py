"""`precision`, and what a product says of its own: what is rounded, by how much, and on which instructions."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from building import build, compiled_for, normal
from jax import lax
from numpy.testing import assert_allclose

import stepwell
from stepwell.errors import ArgumentError
from stepwell.passes.precision import winograd
from tools import emulate

BF16_TARGETS = [("x86_64", "znver4"), ("aarch64", "bf16")]


def convolve(x, w, stride=1, padding="SAME", layout=("NHWC", "HWIO", "NHWC"), **options):
    return lax.conv_general_dilated(x, w, (stride, stride), padding, dimension_numbers=layout, **options)


def rounded(x):
    return np.asarray(x).astype(ml_dtypes.bfloat16).astype(np.float32)


def assert_close(found, expected, tolerance):
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def as_on(target, function, arrays, bound=(), precision="medium"):
    """The text that another CPU's schedules make, and its results here, where its instructions may be emulated."""
    lowered = jax.jit(function, keep_unused=True).lower(*arrays)
    bind = {position: arrays[position] for position in bound}
    text = stepwell.compile(lowered, bind=bind, target=target[0], cpu=target[1], precision=precision).ir("vector")
    return text, stepwell.compile(text)(*(x for position, x in enumerate(arrays) if position not in bound))


@pytest.mark.parametrize("outputs", [2, 3, 4])
def test_winograds_transforms_convolve(outputs):
    (a, g, b), taps, inputs = winograd.transforms(outputs), normal(3), normal(outputs + 2)
    assert_allclose(a @ ((g @ taps) * (b @ inputs)), np.correlate(inputs, taps), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "padding"), [((1, 24, 24), "SAME"), ((3, 13, 10), "SAME"), ((2, 19, 17), "VALID"), ((40, 2, 7), "SAME")]
)
def test_winograd(shape, padding):
    def block(x, w, bias):
        return jax.nn.relu(convolve(x, w, padding=padding) + bias)

    arrays = [normal(*shape, 128), normal(3, 3, 128, 136), normal(136)]
    built = build(block, arrays, bound=[1], precision="high")
    assert built.fired("winograd")
    assert_close(built.results[0], block(*arrays), 1e-5)


def test_winograd_with_channels_first_and_any_size():
    w = normal(128, 128, 3, 3) / 30

    def net(x):
        return convolve(convolve(x, w, layout=("NCHW", "OIHW", "NCHW")), w, layout=("NCHW", "OIHW", "NCHW"))

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 128, h, w"), np.float32)
    function = stepwell.compile(jax.export.export(jax.jit(net))(spec), precision="high")["main"]
    for x in (normal(1, 128, 1, 1), normal(2, 128, 9, 6), normal(1, 128, 16, 23)):
        assert_close(function(x), net(x), 1e-5)
        assert function.select([x]).program.artifact.weights.size > 3 * w.nbytes and function.select([x]).sizes.size


@pytest.mark.parametrize(
    ("options", "precision", "bound"),
    [
        ({}, "highest", [1]),
        ({"precision": "highest"}, "medium", [1]),
        ({"stride": 2}, "high", [1]),
        ({"rhs_dilation": (2, 2)}, "high", [1]),
        ({}, "high", []),
    ],
)
def test_convolutions_that_stay_exact(options, precision, bound):
    arrays = [np.rint(normal(1, 20, 20, 128) * 300), np.rint(normal(3, 3, 128, 128))]
    built = build(lambda x, w: convolve(x, w, **options), arrays, bound=bound, precision=precision)
    assert np.array_equal(built.results[0], convolve(*arrays, **options))


BF16_PROGRAMS = {
    "weights": (lambda x, w: x @ w, [(37, 50), (50, 70)], [1]),
    "transposed weights": (lambda x, w: x @ w.T, [(2, 19, 64), (33, 64)], [1]),
    "arguments": (lambda x, w: x @ w, [(70, 18), (18, 40)], []),
    "transposed rows": (lambda x, w: x.T @ w, [(30, 67), (30, 48)], []),
    "convolution": (lambda x, w: convolve(x, w, 2), [(2, 11, 9, 6), (3, 3, 6, 20)], [1]),
}


@pytest.mark.parametrize("target", BF16_TARGETS, ids=str)
@pytest.mark.parametrize("name", BF16_PROGRAMS)
def test_bf16_products_round_their_operands_and_nothing_else(name, target):
    function, shapes, bound = BF16_PROGRAMS[name]
    arrays = [normal(*shape) for shape in shapes]
    text, found = as_on(target, function, arrays, bound)
    assert "stepwell.dot_bf16" in text
    assert_close(found, function(*map(rounded, arrays)), 1e-6)


def test_activations_stay_narrow_between_products():
    def mlp(x, first, second):
        return jax.nn.relu(x @ first) @ second

    arrays = [normal(64, 32, dtype=ml_dtypes.bfloat16), normal(32, 512), normal(512, 32)]
    artifact = compiled_for("x86_64 znver4", mlp, arrays, bound=[1, 2], precision="medium")
    assert sum(kernel.calls for kernel in artifact.kernels) == 2
    assert artifact.entries[0].workspace_bytes <= 64 * 512 * 2


def test_a_loop_does_not_overwrite_the_words_that_it_reads():
    w = np.roll(np.eye(160, dtype=ml_dtypes.bfloat16), 67, 1)

    def spin(x):
        return lax.fori_loop(0, 5, lambda _, y: y @ w, x)

    x = normal(40, 160, dtype=ml_dtypes.bfloat16)
    text, found = as_on(BF16_TARGETS[0], spin, [x])
    assert "stepwell.words" in text
    assert np.array_equal(found, np.roll(x, 5 * 67, 1))


@pytest.mark.parametrize(("target", "instruction"), list(zip(BF16_TARGETS, ("vdpbf16ps", "bfdot"), strict=True)))
def test_the_instruction_is_used_only_where_it_is_allowed(target, instruction):
    x, w = normal(24, 64, dtype=ml_dtypes.bfloat16), normal(64, 64, dtype=ml_dtypes.bfloat16)

    def uses_it(own, precision):
        lowered = jax.jit(lambda x, w: jnp.dot(x, w, precision=own)).lower(x, w)
        module = stepwell.compile(lowered, bind={1: w}, target=target[0], cpu=target[1], precision=precision)
        return instruction in module.ir("asm")

    assert uses_it(None, "medium") and uses_it("BF16_BF16_F32", "highest")
    assert not uses_it(None, "high") and not uses_it("highest", "medium")


@pytest.mark.skipif(emulate.tools("bf16") is None, reason="needs qemu-user and a cross gcc")
def test_arms_instruction(tmp_path):
    x, w = normal(29, 38), normal(38, 51)
    artifact = compiled_for("aarch64 bf16", jnp.dot, [x, w], bound=[1], precision="medium")
    (found,) = emulate.Emulator("bf16", tmp_path).call(artifact, "main", [x])
    assert_close(found, rounded(x) @ rounded(w), 2e-6)


def test_few_rows_read_narrow_weights_on_any_cpu():
    x, w = normal(2, 256), normal(256, 512)
    built = build(jnp.dot, [x, w], bound=[1], precision="medium")
    assert built.artifact.weights.size < 0.6 * w.nbytes
    assert_close(built.results[0], x @ rounded(w), 1e-6)


def test_what_is_no_product_to_its_author_stays_exact():
    def distances(x, y):
        return (x[:, None] * y[None]).sum(-1), lax.linalg.triangular_solve(y[:64] / 99 + np.eye(64), x, lower=True)

    text, _ = as_on(BF16_TARGETS[0], distances, [normal(80, 64), normal(96, 64)], bound=[1])
    assert "bf16" not in text


@pytest.mark.parametrize(
    ("types", "count", "expected"),
    [
        (("bf16", "bf16", "f32"), 1, 1),
        (("f16", "f32", "f32"), 1, 1 + 2**-9),
        (("bf16", "bf16", "f32"), 3, 1 + 2**-9 + 2**-20),
    ],
)
def test_a_dots_algorithm_rounds_its_operands(types, count, expected):
    text = f"""func.func @main(%x: tensor<1x2xf32>, %y: tensor<2x1xf32>) -> tensor<1x1xf32> {{
      %z = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0], algorithm = <lhs_precision_type = {types[0]},
        rhs_precision_type = {types[1]}, accumulation_type = {types[2]}, lhs_component_count = {count},
        rhs_component_count = {count}, num_primitive_operations = {count}, allow_imprecise_accumulation = false>
        : (tensor<1x2xf32>, tensor<2x1xf32>) -> tensor<1x1xf32>
      return %z : tensor<1x1xf32> }}"""
    x, y = np.float32([[1 + 2**-9 + 2**-20, 0]]), np.ones((2, 1), np.float32)
    assert stepwell.compile(text)(x, y).item() == stepwell.interpret(text, x, y).item() == expected


def test_each_precision_is_cached_apart_and_verifies():
    x, w = normal(2, 256), normal(256, 512)
    exact, medium = (stepwell.jit(lambda x: x @ w, precision=each)(x) for each in ("highest", "medium"))
    assert not np.allclose(exact, medium, atol=1e-3)
    assert np.array_equal(medium, stepwell.jit(lambda x: x @ w, precision="medium", verify=True)(x))
    with pytest.raises(ArgumentError, match="precision must be one of"):
        stepwell.jit(lambda x: x @ w, precision="low")(x)
