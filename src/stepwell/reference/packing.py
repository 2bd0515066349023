"""`linalg.pack` and `linalg.unpack`, by where each element goes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepwell.ir import Operation
from stepwell.reference.machine import Machine, meaning
from stepwell.reference.numbers import Array
from stepwell.reference.tensor import mixed
from stepwell.sizes import ceil_div


def _places(m: Machine, op: Operation, plain: Sequence[int], packed: Sequence[int]) -> tuple[Array, ...]:
    """For each element of the plain tensor, its index in the packed one."""
    tiles, order = mixed(m, op, "static_inner_tiles", "inner_tiles"), op["outer_dims_perm"] or range(len(plain))
    if min(tiles, default=1) <= 0:
        raise ValueError(f"the tiles have the sizes {tiles}")
    outer, counts, inner = list(np.indices(plain, sparse=True)), list(plain), []
    for axis, tile in zip(op["inner_dims_pos"], tiles, strict=True):
        inner.append(outer[axis] % tile)
        outer[axis], counts[axis] = outer[axis] // tile, ceil_div(counts[axis], tile)
    if list(packed) != [*(counts[axis] for axis in order), *tiles]:
        raise ValueError(f"the shape {list(plain)} does not pack into {list(packed)}")
    return (*(outer[axis] for axis in order), *inner)


@meaning("linalg.pack")
def _pack(m: Machine, op: Operation, x: Array, dest: Array, *_: Array) -> Array:
    places, result = _places(m, op, x.shape, dest.shape), np.empty(dest.shape, x.dtype)
    if op.group("padding_value"):
        result[...] = m.group(op, "padding_value")[0]
    elif x.size != dest.size:
        raise ValueError(f"the tiles do not divide the shape {list(x.shape)}, and there is no padding_value")
    result[places] = x
    return result


@meaning("linalg.unpack")
def _unpack(m: Machine, op: Operation, x: Array, dest: Array, *_: Array) -> Array:
    return np.asarray(x[_places(m, op, dest.shape, x.shape)])
