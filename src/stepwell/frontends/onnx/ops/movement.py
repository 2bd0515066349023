"""Ops that rearrange elements in a way that does not depend on any tensor's values."""

from __future__ import annotations

import itertools
import math

from stepwell.builders.arrays import Array, concatenate, iota
from stepwell.frontends.onnx import shapes
from stepwell.frontends.onnx.arrays import cut, gather, minimum, pad
from stepwell.frontends.onnx.rules import Node, Numbers, one_of, op, require
from stepwell.frontends.onnx.shapes import axes_of, axis_of, same
from stepwell.ir.types import i64
from stepwell.sizes import ceil_div, maximum


@op("Reshape")
def reshape(x: Array, shape: Numbers, *, allowzero: int = 0) -> Array:
    return x.reshape(*shapes.reshaped(x.shape, shape, allowzero))


@op("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    axis = axis if axis == x.rank else axis_of(axis, x.rank)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@op("Squeeze")
def squeeze(x: Array, axes: Numbers | None = None) -> Array:
    return x.reshape(*shapes.squeezed(x.shape, axes))


@op("Unsqueeze")
def unsqueeze(x: Array, axes: Numbers) -> Array:
    return x.reshape(*shapes.unsqueezed(x.shape, axes))


@op("Transpose")
def transpose(x: Array, *, perm: Numbers | None = None) -> Array:
    order = list(range(x.rank))[::-1] if perm is None else perm
    require(sorted(order) == list(range(x.rank)), f"{order} is not an order of {x.rank} axes")
    return x.transpose(*order)


@op("Expand")
def expand(x: Array, shape: Numbers) -> Array:
    return x.broadcast(shapes.broadcast(x.shape, shape))


@op("Tile")
def tile(x: Array, repeats: Numbers) -> Array:
    pairs = list(zip(shapes.checked(repeats), x.shape, strict=True))
    spread = x.broadcast([size for pair in pairs for size in pair], range(1, 2 * x.rank, 2))
    return spread.reshape(*map(math.prod, pairs))


@op("Concat")
def concat(*xs: Array, axis: int) -> Array:
    return concatenate(xs, axis_of(axis, xs[0].rank))


@op("Split")
def split_up(
    x: Array, split: Numbers | None = None, *, axis: int = 0, num_outputs: int | None = None, node: Node
) -> list[Array]:
    axis, count = axis_of(axis, x.rank), len(node.outputs)
    size = x.shape[axis]
    if not split:
        require(num_outputs in (None, count), f"it has {count} outputs, expected {num_outputs}")
        each = size // count if num_outputs is None else ceil_div(size, count)
        split = [each] * count if num_outputs is None else [*[each] * (count - 1), size - each * (count - 1)]
    require(len(split) == count and same(sum(split), size), f"it cannot split {size} into {count} parts of {split}")
    starts = itertools.accumulate(shapes.checked(split), initial=0)
    return [cut(x, axis, start, length) for start, length in zip(starts, split, strict=False)]


@op("Slice")
def slice_of(
    x: Array, starts: Numbers, ends: Numbers, axes: Numbers | None = None, steps: Numbers | None = None
) -> Array:
    for axis, start, count, step in shapes.slices(x.shape, starts, ends, axes, steps):
        x = cut(x, axis, start, count, step)
    return x


@op("Pad")
def pad_edges(
    x: Array, pads: Numbers, value: Array | float = 0, axes: Numbers | None = None, *, mode: str = "constant"
) -> Array:
    one_of("mode", mode, "constant", "edge", "reflect", "wrap")
    axes = axes_of(range(x.rank) if axes is None else axes, x.rank)
    require(len(pads) == 2 * len(axes), f"it has {len(pads)} pads for {len(axes)} axes")
    given = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    pairs = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    if mode == "constant":
        return pad(x, pairs, value)
    x = pad(x, [(min(low, 0), min(high, 0)) for low, high in pairs])
    for axis, (low, high) in enumerate(pairs):
        if low > 0 or high > 0:
            x = _extend(x, axis, max(low, 0), max(high, 0), mode)
    return x


def _extend(x: Array, axis: int, low: int, high: int, mode: str) -> Array:
    """Pad one axis with its own elements."""
    size = x.shape[axis]
    require(size != 0, f"it cannot pad an empty axis in the mode {mode!r}")

    def margin(start: int, count: int) -> Array:
        places = iota(x.b, [count], 0, i64)
        period = places.like(size if mode == "wrap" else maximum(2 * size - 2, 1))
        places += start
        if mode != "edge":
            places = (places % period + period) % period
        return gather(x, axis, minimum(places, period - places) if mode == "reflect" else places)

    return concatenate([margin(0 - low, low), x, margin(size, high)], axis)


@op("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    one_of("mode", mode, "DCR", "CRD")
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    if mode == "DCR":
        x = x.reshape(batch, blocksize, blocksize, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, channels, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, channels, height * blocksize, width * blocksize)


@op("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    one_of("mode", mode, "DCR", "CRD")
    batch, channels, height, width = x.shape
    require(same(height % blocksize, 0) and same(width % blocksize, 0), f"its blocks do not fit {x.value.type}")
    x = x.reshape(batch, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    x = x.transpose(0, 3, 5, 1, 2, 4) if mode == "DCR" else x.transpose(0, 1, 3, 5, 2, 4)
    return x.reshape(batch, channels * blocksize**2, height // blocksize, width // blocksize)
