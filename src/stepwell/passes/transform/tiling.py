"""Tiles a structured op: loops around the same op on slices of its operands.

%r = linalg.fill ins(%x : f32) outs(%t : tensor<10xf32>) -> tensor<10xf32>
becomes, with a tile of 4,
%r = scf.for %i = %c0 to %c10 step %c4 iter_args(%u = %t) -> (tensor<10xf32>) {
  %n = affine.min affine_map<(d0) -> (-d0 + 10, 4)>(%i)
  %s = tensor.extract_slice %u[%i] [%n] [1] : tensor<10xf32> to tensor<?xf32>
  %f = linalg.fill ins(%x : f32) outs(%s : tensor<?xf32>) -> tensor<?xf32>
  %v = tensor.insert_slice %f into %u[%i] [%n] [1] : tensor<?xf32> into tensor<10xf32>
  scf.yield %v : tensor<10xf32>
}
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.dialects import linalg, scf, tensor
from stepwell.dialects.affine import apply
from stepwell.dialects.arith import as_value
from stepwell.ir import AffineMap, Builder, Declined, Operation, Value, affine

Index = int | Value


@dataclass(frozen=True)
class Tiled:
    op: Operation
    loops: list[Operation]
    """Outermost first."""


def tile(op: Operation, sizes: Sequence[Index], interchange: Sequence[int] = ()) -> Tiled | Declined:
    """Replace the op by its tiled form. A size of 0, or none, leaves a loop whole. `interchange` orders the loops."""
    if not linalg.is_structured(op):
        return Declined("it is not a structured op")
    count = len(linalg.iterator_types(op))
    if max(len(sizes), len(interchange)) > count:
        return Declined(f"it has {count} loops, but {max(len(sizes), len(interchange))} are to be tiled")
    steps = {loop: size for loop, size in enumerate(sizes) if size != 0}
    for result in (result for map_ in linalg.indexing_maps(op) for result in map_.results):
        is_rising = result.is_linear and result.constant >= 0 and all(factor > 0 for _, factor in result.terms)
        if result.dims() & steps.keys() and not is_rising:
            return Declined(f"the index {result} does not rise steadily, so a tile of the loops is not a slice")
    order = [loop for loop in (*interchange, *range(len(interchange), count)) if loop in steps]
    b = Builder.before(op)
    extents = linalg.loop_bounds(b, op)
    made: list[Operation] = []

    def one_tile(inner: Builder, counters: list[Value], *outputs: Value) -> Sequence[Value]:
        starts: list[Index] = [counters[order.index(loop)] if loop in steps else 0 for loop in range(count)]
        tiles = [_tile_size(inner, starts[i], steps[i], n) if i in steps else n for i, n in enumerate(extents)]
        copy, results = _on_slices(inner, op, starts, tiles, outputs)
        made.append(copy)
        return results

    if not order:
        return Tiled(op, [])
    bounds = [(0, extents[loop], steps[loop]) for loop in order]
    op.replace(scf.nest(b, bounds, linalg.outputs(op) if op.results else [], one_tile))
    return Tiled(made[0], list(made[0].ancestors())[: len(order)][::-1])


def _tile_size(b: Builder, start: Index, step: Index, extent: Index) -> Index:
    if isinstance(step, int) and isinstance(extent, int) and (extent % step == 0 or extent < step):
        return min(step, extent)
    if step == 1:
        return 1
    symbols = [item for item in (extent, step) if isinstance(item, Value)]
    end, most = (
        affine.symbol(symbols.index(x)) if isinstance(x, Value) else affine.constant(x) for x in (extent, step)
    )
    return b.value(
        "affine.min", [as_value(b, start), *symbols], map=AffineMap(1, (end - affine.dim(0), most), len(symbols))
    )


def _slice_bounds(
    b: Builder, operand: Value, map_: AffineMap, starts: Sequence[Index], tiles: Sequence[Index]
) -> tuple[list[Index], list[Index]]:
    """The tiled op keeps its maps, so a constant term of a map is left out of the slice's offset."""
    last = [affine.dim(loop) - 1 for loop in range(map_.dims)]
    offsets: list[Index] = []
    sizes: list[Index] = []
    for axis, result in enumerate(map_.results):
        moves = any(isinstance(starts[loop], Value) for loop in result.dims())
        offsets.append(apply(b, result - result.constant, starts) if moves else 0)
        is_exact = moves or result.dim is not None
        size = apply(b, result.substitute(last) + 1, tiles) if is_exact else tensor.size(b, operand, axis)
        sizes.append(max(size, 0) if isinstance(size, int) else size)
    return offsets, sizes


def _on_slices(
    b: Builder, op: Operation, starts: Sequence[Index], tiles: Sequence[Index], carried: Sequence[Value]
) -> tuple[Operation, list[Value]]:
    """A copy of the op for one tile, and the carried tensors with its results put back."""
    first_carried = len(op.operands) - len(carried)
    operands, bounds = [], []
    for number, (operand, map_) in enumerate(
        zip([*op.operands[:first_carried], *carried], linalg.indexing_maps(op), strict=True)
    ):
        moves = any(isinstance(starts[loop], Value) for result in map_.results for loop in result.dims())
        if moves or number >= first_carried:
            bounds.append(_slice_bounds(b, operand, map_, starts, tiles))
            operand = tensor.extract_slice(b, operand, *bounds[-1])
        operands.append(operand)
    copy = b.clone(op)
    copy.set_operands(operands)
    for result, output in zip(copy.results, operands[first_carried:], strict=True):
        result.type = output.type
    _shift_indices(copy, starts)
    parts = zip(copy.results, carried, bounds[len(bounds) - len(carried) :], strict=True)
    return copy, [tensor.insert_slice(b, result, whole, *where) for result, whole, where in parts]


def _shift_indices(op: Operation, starts: Sequence[Index]) -> None:
    for inner in linalg.index_ops(op):
        b, users = Builder.after(inner), list(inner.result.uses)
        shifted = apply(b, affine.dim(0) + affine.dim(1), [inner.result, starts[inner["dim"]]])
        inner.result.replace_uses(as_value(b, shifted), users)
