"""Fills only the border of a padded tensor, so that the producer of the interior can write straight into it."""

from __future__ import annotations

from stepwell.dialects import linalg, tensor
from stepwell.dialects.stepwell import enclose
from stepwell.ir import Builder, Context, Declined, Operation, Outcome, apply_rewrites, register_pass, rewrite
from stepwell.nests.nest import scalar_of
from stepwell.sizes import likely

_SMALL_BYTES = 8 << 10


@rewrite("tensor.insert_slice")
def fill_border_only(op: Operation, b: Builder) -> Outcome:
    source, destination, *dynamic = op.operands
    if dynamic or not destination.type.is_static or (scalar := scalar_of(destination)) is None:
        return None
    if any(step != 1 for step in op["static_strides"]):
        return Declined("the padding is interior")
    if likely(source.type.nbytes) <= _SMALL_BYTES:
        return Declined("the tensor is small, so one fill is cheaper")
    shape, offsets, sizes = destination.shape, op["static_offsets"], op["static_sizes"]
    slabs = []
    for axis, whole in enumerate(shape):
        end = offsets[axis] + sizes[axis]
        for start, size in ((0, offsets[axis]), (end, whole - end)):
            if size:
                slab = [*sizes[:axis], size, *shape[axis + 1 :]]
                slabs.append(
                    (tensor.empty(b, slab, scalar.type), [*offsets[:axis], start, *[0] * len(slab[axis + 1 :])])
                )
    fills = [linalg.fill(b, scalar, empty) for empty, _ in slabs]
    padded = tensor.empty(b, shape, scalar.type)
    for fill, (empty, corner) in zip(fills, slabs, strict=True):
        padded = tensor.insert_slice(b, fill.result, padded, corner, empty.shape)
    if fills:
        enclose(fills)
    return tensor.insert_slice(b, source, padded, offsets, sizes)


@register_pass("linalg-split-padding")
def linalg_split_padding(module: Operation, context: Context) -> None:
    """Turn a slice inserted into a filled tensor into disjoint slices of an empty one. One kernel fills the border.

    insert_slice %x into fill(0)[1] [8]    ->    insert fill(0)[0] [1], fill(0)[9] [1] and %x[1] [8] into empty
    """
    apply_rewrites(module, [fill_border_only], context)
