"""Tidies freshly vectorised code: plain transfers, contractions, and no slices between transfers and their tensors.

%a = vector.transfer_read %A[%c0, %c0], %pad {permutation_map = (d0, d1) -> (d0, 0, d1)} : ..., vector<2x4x8xf32>
%b = vector.transfer_read %B[%c0, %c0], %pad {permutation_map = (d0, d1) -> (0, d1, d0)} : ..., vector<2x4x8xf32>
%p = arith.mulf %a, %b : vector<2x4x8xf32>
%r = vector.multi_reduction <add>, %p, %c [2] : vector<2x4x8xf32> to vector<2x4xf32>
becomes
%a = vector.transfer_read %A[%c0, %c0], %pad : tensor<2x8xf32>, vector<2x8xf32>
%b = vector.transfer_read %B[%c0, %c0], %pad : tensor<8x4xf32>, vector<8x4xf32>
%r = vector.contract {...} %a, %b, %c : vector<2x8xf32>, vector<8x4xf32> into vector<2x4xf32>
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.builders.indices import index_value
from stepwell.dialects import tensor, vector
from stepwell.dialects.vector_memory import TRANSFERS, accessed, transfer_axes, transfer_read, transfer_write
from stepwell.ir import AffineMap, Builder, Operation, Outcome, Value, VectorType, rewrite, splat_of
from stepwell.passes.vector.canonicalize import unmasked_rewrite


@unmasked_rewrite(*TRANSFERS)
def separate_permutation(op: Operation, b: Builder) -> Outcome:
    """A transfer that transposes or broadcasts -> one in the order of its base, and a transpose and a broadcast."""
    base, value, axes = op.operand("base"), accessed(op), transfer_axes(op)
    order = sorted(range(len(axes)), key=lambda number: -1 if (axis := axes[number]) is None else axis)
    moving = order[axes.count(None) :]
    if moving == list(range(len(axes))):
        return None
    map_ = AffineMap(base.type.rank, tuple(op["permutation_map"].results[number] for number in moving))
    in_bounds, mask = [op["in_bounds"][number] for number in moving], next(iter(op.group("mask")), None)
    if op.name == "vector.transfer_write":
        turned = vector.transpose(b, value, order)
        return transfer_write(b, turned, base, op.group("indices"), mask=mask, map_=map_, in_bounds=in_bounds)
    sizes = vector.dimensions(value.type)
    narrow, wide = (vector.vector_of((sizes[n] for n in used), value.type.element) for used in (moving, order))
    read = transfer_read(
        b, base, op.group("indices"), narrow, padding=op.operand("padding"), mask=mask, map_=map_, in_bounds=in_bounds
    )
    return vector.transpose(b, vector.broadcast(b, read, wide), [order.index(number) for number in range(len(axes))])


@rewrite("arith.extf", "arith.extsi", "arith.extui", "arith.sitofp", "arith.uitofp", "arith.truncf", "arith.trunci")
def cast_before_rearranging(op: Operation, b: Builder) -> Outcome:
    """cast(transpose(x)) -> transpose(cast(x)), and so for a broadcast, which lets a contraction absorb them."""
    moved = op.operands[0].made_by("vector.transpose", "vector.broadcast")
    if moved is None:
        return None
    source = moved.operands[0]
    cast = b.value(op.name, [source], source.type.with_element(op.result.type.element), **op.attributes)
    return b.value(moved.name, [cast], op.result.type, **moved.attributes)


@unmasked_rewrite("vector.multi_reduction")
def reduction_to_contraction(op: Operation, b: Builder) -> Outcome:
    source, acc = op.operands
    product = source.made_by("arith.mulf", "arith.muli")
    if op["kind"] != "add" or product is None or not op["reduction_dims"]:
        return None
    rank = source.type.rank
    iterators = tuple("reduction" if loop in op["reduction_dims"] else "parallel" for loop in range(rank))
    kept = AffineMap.select(rank, (loop for loop in range(rank) if loop not in op["reduction_dims"]))
    maps = (AffineMap.identity(rank), AffineMap.identity(rank), kept)
    return b.value("vector.contract", [*product.operands, acc], indexing_maps=maps, iterator_types=iterators)


def _loops_before(moved: Operation, loops: Sequence[int]) -> Sequence[int] | None:
    """The loops of a transpose's or broadcast's source, given those of its result."""
    source, result = moved.operands[0].type, moved.result.type
    if moved.name == "vector.transpose":
        return [loops[moved["permutation"].index(axis)] for axis in range(source.rank)]
    added = result.rank - source.rank
    only_adds = isinstance(source, VectorType) and vector.dimensions(source) == vector.dimensions(result)[added:]
    return loops[added:] if only_adds and source.rank else None


@unmasked_rewrite("vector.contract")
def absorb_rearrangement(op: Operation, b: Builder) -> Outcome:
    """A contraction's maps can do a transpose or a broadcast, so long as some operand still has each loop."""
    maps = list(op["indexing_maps"])
    for side in (0, 1):
        moved = op.operands[side].made_by("vector.transpose", "vector.broadcast")
        if moved is None or (loops := _loops_before(moved, maps[side].positions)) is None:
            continue
        dropped = set(maps[side].positions) - set(loops)
        if dropped <= set(maps[1 - side].positions) & set(maps[2].positions):
            maps[side] = AffineMap.select(maps[side].dims, loops)
            op.attributes["indexing_maps"] = tuple(maps)
            op.set_operand(side, moved.operands[0])
            return op
    return None


def _in_whole(b: Builder, transfer: Operation, cut: Operation, whole: Value) -> list[Value] | None:
    """The indices in `whole` for a transfer on a slice of it."""
    keeps_rank = transfer.operand("base").type.rank == whole.type.rank
    if not (all(transfer["in_bounds"]) and set(cut["static_strides"]) == {1} and keeps_rank):
        return None
    pairs = zip(tensor.mixed(cut, "offsets"), transfer.group("indices"), strict=True)
    return [index_value(b, [(offset, 1), (position, 1)]) for offset, position in pairs]


@unmasked_rewrite(*TRANSFERS)
def transfer_past_slice(op: Operation, b: Builder) -> Outcome:
    """A transfer on a view, or a read of a tensor's slice -> the same on the whole."""
    base = op.operand("base")
    cut = base.made_by("memref.subview") or (base.made_by("tensor.extract_slice") if op.name == TRANSFERS[0] else None)
    if cut is None or (indices := _in_whole(b, op, cut, cut.operands[0])) is None:
        return None
    start = op.operands.index(base)
    op.set_operands([*op.operands[:start], cut.operands[0], *indices, *op.operands[start + 1 + len(indices) :]])
    return op


@rewrite("tensor.insert_slice")
def write_past_slice(op: Operation, b: Builder) -> Outcome:
    """Inserting a tensor that one transfer wrote all of -> that transfer, into the destination."""
    source, dest = op.operands[:2]
    write = source.made_by("vector.transfer_write")
    if write is None or write.group("mask") or any(splat_of(index) != 0 for index in write.group("indices")):
        return None
    covered = dict(zip(transfer_axes(write), vector.dimensions(accessed(write).type), strict=True))
    if any(covered.get(axis, vector.UNIT_DIMENSION) != (size, False) for axis, size in enumerate(source.shape)):
        return None
    indices = _in_whole(b, write, op, dest)
    return None if indices is None else transfer_write(b, accessed(write), dest, indices, map_=write["permutation_map"])


PERMUTATIONS = (separate_permutation,)
CONTRACTIONS = (cast_before_rearranging, reduction_to_contraction, absorb_rearrangement)
SLICES = (transfer_past_slice, write_past_slice)
