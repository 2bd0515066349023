"""Fourier transforms, against NumPy's in f64, with guard pages around every buffer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from building import build, normal
from differential.trial import CPUS, Settings, find_fault

import stepwell


def noise(*shape):
    return normal(*shape) + 1j * normal(*shape)


def assert_close(found, expected, tolerance=6e-7):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("length", [*range(1, 34), 37, 60, 64, 66, 81, 125, 130, 961, 2048, 2050, 4096, 3 * 2048])
def test_each_radix_and_each_way_to_split_a_length(length):
    z = noise(11, length)

    def function(z):
        return jnp.fft.fft(z), jnp.fft.ifft(z[0]), jnp.fft.rfft(z.real), jnp.fft.irfft(z[:, : length // 2 + 1], length)

    wide = z.astype(np.complex128)
    expected = np.fft.fft(wide), np.fft.ifft(wide[0]), np.fft.rfft(wide.real), np.fft.irfft(wide, length)
    for found, wanted in zip(build(function, [z]).results, expected, strict=True):
        assert_close(found, wanted)


@pytest.mark.parametrize("shape", [(3, 5, 19), (1, 4100, 2), (2, 70, 3), (2, 37, 9), (1, 16, 16)])
@pytest.mark.parametrize("cpu", dict.fromkeys(CPUS))
def test_tails_stay_inside_their_buffers(shape, cpu):
    z = noise(*shape)
    text = jax.jit(lambda z: jnp.concatenate([jnp.fft.fft2(z[:, 1:]), jnp.fft.ifft2(z)], 1)).lower(z).as_text()
    assert find_fault(text, [z], Settings(cpu)) is None


@pytest.mark.parametrize("stage", ["stablehlo", "linalg", "vector"])
def test_each_stage_has_the_same_values(stage):
    z = noise(3, 6, 5)
    text = stepwell.compile(jax.jit(jnp.fft.ifft2).lower(z)).ir(stage)
    assert_close(stepwell.interpret(text, z), np.fft.ifft2(z))
    assert_close(stepwell.compile(text)(z), np.fft.ifft2(z))


def test_a_carried_array_is_not_overwritten_while_it_is_read():
    z = noise(12, 12)
    built = build(lambda z: jax.lax.fori_loop(0, 3, lambda _, z: jnp.fft.fft(z), z), [z], donate=[0])
    assert_close(built.results[0], np.fft.fft(np.fft.fft(np.fft.fft(z.astype(np.complex128)))))


def test_equal_transforms_share_a_kernel():
    built = build(lambda x, y: (jnp.fft.fft(x), jnp.fft.fft(y)), [noise(8, 32), noise(8, 32)])
    assert [(kernel.kind, kernel.calls) for kernel in built.artifact.kernels] == [("fft", 2)]


@pytest.mark.parametrize(
    ("source", "result", "axes", "message"),
    [
        ("1x2x37", "1x2x37", (2, 2), "prime factors up to 31"),
        ("1x2x4096", "1x2x4096", (2, 2), "lengths up to 2048"),
        ("1x2x4", "1x2x4", (2, 1), "expects to write a tensor<1x4x2x"),
        ("1x2x4", "1x2x4", (0, 0), "axes to be 1 or 2"),
        ("2x4", "2x4", (1, 1), "three static dimensions"),
    ],
)
def test_a_malformed_op_is_refused(source, result, axes, message):
    x, y = (f"tensor<{shape}xcomplex<f32>>" for shape in (source, result))
    text = f"""func.func @main(%x: {x}) -> {y} {{
      %y = "stepwell.fft"(%x) {{scale = 1.0, axis = {axes[0]}, result_axis = {axes[1]}}} : ({x}) -> {y}
      return %y : {y}
    }}"""
    with pytest.raises(stepwell.StepwellError, match=message):
        stepwell.compile(text)
