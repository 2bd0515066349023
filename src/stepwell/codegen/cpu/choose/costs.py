"""A tile of a nest, and what it costs to load and store its vectors. Costs are in instructions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stepwell.codegen.cpu.sweeps.lanes import SHUFFLED_SPAN
from stepwell.ir import Value
from stepwell.ir.types import index
from stepwell.nests.access import Access
from stepwell.nests.nest import Nest, is_array
from stepwell.target import Target

FAR_BYTES = 512
"""Steps this long defeat the hardware's prefetcher, and reach only a few of the sets of L1."""
_GATHER_COST, _SCATTER_COST = 1.5, 2
"""For each lane that is loaded or stored by itself."""
_ROW_REUSE = 256
"""How often a scalar must be used to repay copying its array."""


Packable = Mapping[Value, bool]
"""The arrays that could be stored in another order, and whether each is constant, so that this is free."""
KERNEL_CYCLES = 500
"""To start one more kernel, such as a copy."""
COPY_CYCLES, TRANSPOSE_CYCLES = 0.3, 0.8
"""To pack one element."""


class Matrices(NamedTuple):
    """A tile is in matrix registers, with `rows` iterations of `row_loop` in each."""

    rows: int
    row_loop: int
    depth_loop: int


@dataclass(frozen=True)
class Tile:
    extents: tuple[int, ...]
    """How many iterations of each loop one step does, unrolled."""
    lanes: tuple[int, ...] = ()
    """The loops along a vector's lanes: `width` iterations of the first, and all of the second if there is one."""
    width: int = 1
    cycles: float = 0.0
    """An estimate for the whole nest."""
    repack: tuple[Value, ...] = ()
    """The inputs that it counts on being stored in panels."""
    matrices: Matrices | None = None


def natural_lanes(nests: Sequence[Nest], target: Target) -> int:
    """As many lanes as fill a register with the widest type that the bodies compute in.

    In elementwise work, a few 64-bit steps take two registers each, rather than halve the lanes of all the others.
    """
    values = [value for nest in nests for value in (*nest.inputs, *(o.value for o in nest.outputs))]
    values += [result for nest in nests for op in nest.ops if not op.has("constant") for result in op.results]
    widest = _widest(values)
    if widest == 8 and not nests[0].reductions:
        stored = [access.source for nest in nests for access in nest.accesses if access.source]
        widest = max(4, _widest([source for source in stored if is_array(source)]))
    return max(1, target.vector_bytes // widest)


def _widest(values: Sequence[Value]) -> int:
    types = {value.type.element for value in values} - {index}
    return max((max(t.item_bytes // (1 + t.is_complex), 4 if t.is_float else 1) for t in types), default=8)


def is_scattered(nest: Nest, access: Access, loop: int, target: Target) -> bool:
    """Whether each step of a loop takes a large array to a distant cache line. Such lines evict one another."""
    item = access.source.type.item_bytes if access.source else 0
    return abs(access.strides[loop]) * item >= FAR_BYTES and access.footprint(nest.sizes) * item > target.l1_bytes


def is_transposed_row(nest: Nest, access: Access, loop: int, row: int) -> bool:
    """Whether an operand that is read a scalar at a time is contiguous along its rows, and is reused enough to pack."""
    is_scalar = not access.depends_on(loop) and not access.jumps
    return is_scalar and access.strides[row] == 1 and nest.sizes[loop] >= _ROW_REUSE and len(nest.reductions) == 1


def vector_width(accesses: Sequence[Access], loop: int, size: int, lanes: int) -> int:
    """A vector may not straddle a jump."""
    return min(size, math.gcd(lanes, *(jump.period for a in accesses for jump in a.jumps if jump.loop == loop)))


def load_cost(access: Access, loop: int, width: int) -> float:
    """The instructions that load one vector whose lanes run along `loop`."""
    stride = abs(access.strides[loop])
    if access.source is None or stride == 0:
        return 1
    if stride == 1:
        return width.bit_count()  # A vector of 7 is read as 4, 2 and 1.
    return 2 * stride if stride <= SHUFFLED_SPAN else _GATHER_COST * width


def store_cost(access: Access, writes: Sequence[Access], loop: int, width: int) -> float:
    """The instructions that store one such vector. `writes` are all the accesses that the tile stores."""
    if access.strides[loop] == 2 and (access.moved(1) in writes or access.moved(-1) in writes):
        return 2  # The two are shuffled together.
    return 1 if access.strides[loop] == 1 else _SCATTER_COST * width
