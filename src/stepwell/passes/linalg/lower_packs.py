"""The pass `linalg-lower-packs`.

Between the plain tensor and the packed one stands the *split* one: the plain tensor, padded to whole tiles, with each
tiled dimension split in two. A reshape relates it to the first, and a transpose to the second.
"""

from __future__ import annotations

from typing import NamedTuple

from stepwell.dialects import affine, linalg, tensor, views
from stepwell.dialects.linalg_pack import outer_order, plain_and_packed
from stepwell.dialects.views import Mixed, Reassociation
from stepwell.ir import Builder, Context, Operation, Value, register_pass
from stepwell.ir.affine import dim
from stepwell.ir.types import index


class _Split(NamedTuple):
    axes: tuple[int, ...]
    """The dimension of the packed tensor that each of its own is."""
    groups: Reassociation
    sizes: Mixed

    @property
    def padded_shape(self) -> tuple[int, ...]:
        return views.collapsed_shape(views.shape_of(self.sizes), self.groups)


def _split(op: Operation, b: Builder) -> _Split:
    order, tiled, packed = outer_order(op), op["inner_dims_pos"], plain_and_packed(op)[1]
    runs = [
        [order.index(axis), *([len(order) + tiled.index(axis)] if axis in tiled else [])] for axis in range(len(order))
    ]
    axes = tuple(axis for run in runs for axis in run)
    sizes = [*tensor.sizes(b, packed)[: len(order)], *views.mixed(op, "inner_tiles")]
    return _Split(axes, tuple(tuple(map(axes.index, run)) for run in runs), [sizes[axis] for axis in axes])


def _padded(b: Builder, x: Value, filler: Value, split: _Split) -> Value:
    def shortfall(size: int | Value, group: tuple[int, ...]) -> int | Value:
        if len(group) == 1:
            return 0
        return affine.apply(b, dim(0) * dim(1) - dim(2), [*(split.sizes[axis] for axis in group), size])

    static, dynamic = views.split_mixed(list(map(shortfall, tensor.sizes(b, x), split.groups)))
    body = b.region([index] * x.type.rank, "tensor.yield", lambda *_: [filler])
    type_, low = x.type.with_shape(split.padded_shape), (0,) * x.type.rank
    return b.op("tensor.pad", [x, [], dynamic], [type_], regions=[body], static_low=low, static_high=static).result


def _pack(op: Operation, b: Builder) -> Value:
    (x, dest), split = op.operands[:2], _split(op, b)
    for filler in op.group("padding_value"):
        x = _padded(b, x, filler, split)
    x = tensor.cast(b, x, x.type.with_shape(split.padded_shape))
    if op["inner_dims_pos"]:
        static, dynamic = views.split_mixed(split.sizes)
        type_ = x.type.with_shape(views.shape_of(split.sizes))
        x = b.value("tensor.expand_shape", [x, dynamic], type_, reassociation=split.groups, static_output_shape=static)
    permutation = tuple(map(split.axes.index, range(len(split.axes))))
    return linalg.named(b, "linalg.transpose", [x], dest, permutation=permutation).result


def _unpack(op: Operation, b: Builder) -> Value:
    (x, dest), split = op.operands[:2], _split(op, b)
    x = linalg.named(
        b, "linalg.transpose", [x], tensor.empty(b, split.sizes, x.type.element), permutation=split.axes
    ).result
    if op["inner_dims_pos"]:
        x = b.value("tensor.collapse_shape", [x], x.type.with_shape(split.padded_shape), reassociation=split.groups)
    return tensor.cast(b, tensor.extract_slice(b, x, [0] * dest.type.rank, tensor.sizes(b, dest)), dest.type)


@register_pass("linalg-lower-packs")
def linalg_lower_packs(module: Operation, context: Context) -> None:
    """Write `linalg.pack` and `linalg.unpack` as padding or slicing, a reshape and a transpose.

    pack %x padding_value(%z) inner_dims_pos = [0] inner_tiles = [4] : tensor<7x5xf32> -> tensor<2x5x4xf32>

    becomes

    transpose(expand_shape(pad(%x, %z) : tensor<8x5xf32>) : tensor<2x4x5xf32>) : tensor<2x5x4xf32>
    """
    for op in module.walk("linalg.pack", "linalg.unpack"):
        op.replace([(_pack if op.name == "linalg.pack" else _unpack)(op, Builder.before(op))])
