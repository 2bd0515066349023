"""Fourier transforms. ONNX keeps a complex number as a last axis of two parts."""

from __future__ import annotations

from stepwell.builders.arrays import Array, apply, iota, stack, zeros
from stepwell.frontends.onnx.arrays import gather, move_axis, pad, pick, widened
from stepwell.frontends.onnx.rules import Node, Numbers, one_of, op, require
from stepwell.frontends.onnx.shapes import axes_of
from stepwell.ir import Type
from stepwell.ir.types import i64


def _joined(x: Array) -> Array:
    """Without the last axis, which has one or two parts."""
    one_of("the size of its input's last axis", x.shape[-1], 1, 2)
    wide = widened(x)
    return pick(wide, -1, 0) if x.shape[-1] == 1 else apply("complex", pick(wide, -1, 0), pick(wide, -1, 1))


def _parted(z: Array, element: Type) -> Array:
    return stack([z.real, z.imag] if z.element.is_complex else [z], -1).astype(element)


def _transform(z: Array, length: int, inverse: int, onesided: int) -> Array:
    """Along the last axis, which is first cut or padded with zeros to fit the length."""
    kind = "I" * bool(inverse) + "R" * bool(onesided) + "FFT"
    require(length > 0, f"its length is {length}")
    require(kind != "RFFT" or not z.element.is_complex, "a one-sided transform needs a real input")
    if kind != "RFFT" and not z.element.is_complex:
        z = apply("complex", z, zeros(z.b, z.shape, z.element))
    z = pad(z, [(0, (length // 2 + 1 if kind == "IRFFT" else length) - z.shape[-1])])
    return apply("fft", z, fft_type=kind, fft_length=(length,))


@op("DFT")
def dft(
    x: Array,
    length: Numbers = (),
    axis: Numbers | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    node: Node,
) -> Array:
    if axis is None:
        axis = 1 if node.version < 20 else -2
    (along,) = axes_of([axis] if isinstance(axis, int) else axis, x.rank)
    require(along < x.rank - 1, "it cannot transform the axis of the parts")
    size = x.shape[along]
    (count,) = length or [2 * (size - 1) if inverse and onesided else size]
    z = _transform(move_axis(_joined(x), along, -1), count, inverse, onesided)
    return _parted(move_axis(z, -1, along), x.element)


@op("STFT")
def stft(x: Array, step: Numbers, window: Array | None = None, length: Numbers = (), *, onesided: int = 1) -> Array:
    x = x.reshape(*x.shape, 1) if x.rank == 2 else x
    (hop,), (size,) = step, length or [x.shape[1] if window is None else window.shape[0]]
    require(hop > 0 and size <= x.shape[1], f"frames of {size} with a step of {hop} do not fit {x.value.type}")
    shape = (x.shape[1] - size) // hop + 1, size
    frames = gather(widened(x), 1, iota(x.b, shape, 0, i64) * hop + iota(x.b, shape, 1, i64))
    if window is not None:
        frames *= widened(window).reshape(size, 1)
    return _parted(_transform(_joined(frames), size, 0, onesided), x.element)
