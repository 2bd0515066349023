"""The loops of a structured op as the dimensions of vectors, with the transfers and masks that go with them."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import linalg, vector
from stepwell.dialects.arith import as_value
from stepwell.dialects.vector import Dimension
from stepwell.dialects.vector_memory import transfer_read, transfer_write
from stepwell.dialects.vector_reduce import under_mask
from stepwell.ir import Affine, AffineMap, Builder, MemRefType, Operation, TensorType, Type, Value, VectorType, affine
from stepwell.ir.types import i1


def is_shaped(value: Value) -> bool:
    return isinstance(value.type, TensorType | MemRefType | VectorType)


class Space:
    """Loop i runs `extents[i]` times, and has `sizes[i]` lanes. Its builder inserts before the op."""

    def __init__(self, op: Operation, sizes: Sequence[Dimension]) -> None:
        self.b = Builder.before(op)
        self.extents = linalg.loop_bounds(self.b, op)
        self.sizes = list(sizes)
        self._masks: dict[tuple[int, ...], Value] = {}
        self._constants: dict[int, Value] = {}
        for extent, size in zip(self.extents, self.sizes, strict=True):
            if isinstance(extent, Value):
                self._check_covers(size, extent)

    def _check_covers(self, size: Dimension, extent: Value) -> None:
        """A mask would silently drop the points beyond the last lane."""
        b, (count, is_scalable) = self.b, size
        lanes = b.constant(count)
        if is_scalable:
            lanes = b.value("arith.muli", [lanes, b.value("vector.vscale")])
        covers = b.value("arith.cmpi", [extent, lanes], predicate="sle")
        b.op("cf.assert", [covers], msg=f"a vector size of {count} does not cover its loop: tile it first")

    def add_loop(self, extent: int | Value, size: Dimension) -> int:
        self.extents.append(extent)
        self.sizes.append(size)
        return len(self.sizes) - 1

    def type(self, loops: Sequence[int], element: Type) -> VectorType:
        return vector.vector_of((self.sizes[loop] for loop in loops), element)

    def mask(self, loops: Sequence[int]) -> Value | None:
        """A mask of the lanes that are within the loops' bounds, or None if all are."""
        key = tuple(loops)
        if all(self.sizes[loop] == (self.extents[loop], False) for loop in loops):
            return None
        if key not in self._masks:
            bounds = [as_value(self.b, self.extents[loop]) for loop in loops]
            self._masks[key] = self.b.value("vector.create_mask", bounds, self.type(loops, i1))
        return self._masks[key]

    def _place(self, map_: AffineMap, loops: Sequence[int]) -> tuple[list[Value], AffineMap, Value | None]:
        """The indices, permutation map and mask for an operand whose vector has these loops."""
        axes = {result.dim: axis for axis, result in enumerate(map_.results) if result.dim is not None}
        for result in map_.results:
            if result.constant not in self._constants:
                self._constants[result.constant] = self.b.constant(result.constant)
        moves = tuple(affine.dim(axes[loop]) if loop in axes else Affine() for loop in loops)
        indices = [self._constants[result.constant] for result in map_.results]
        return indices, AffineMap(len(indices), moves), self.mask(list(axes))

    def read(self, operand: Value, map_: AffineMap, loops: Sequence[int]) -> Value:
        """The operand with a dimension for each of `loops`, repeated along those that its map lacks."""
        indices, moves, mask = self._place(map_, loops)
        read = transfer_read(self.b, operand, indices, self.type(loops, operand.type.element), map_=moves).owner
        assert read is not None
        return under_mask(read, mask).result

    def write(self, value: Value, operand: Value, map_: AffineMap, loops: Sequence[int]) -> list[Value]:
        indices, moves, mask = self._place(map_, loops)
        return under_mask(transfer_write(self.b, value, operand, indices, map_=moves), mask).results
