"""The loops, branches, loads and stores of the affine dialect, and its ops that split and join indices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell.dialects.affine import inner_basis
from stepwell.ir import AffineMap, Operation, Value
from stepwell.reference.machine import MEANINGS, Machine, meaning
from stepwell.reference.memref import View
from stepwell.reference.numbers import Array


def _results(map_: AffineMap, operands: Sequence[Array]) -> list[Any]:
    return [np.int64(x) for x in map_.evaluate(operands[: map_.dims], operands[map_.dims :])]


@meaning("affine.for")
def _for(m: Machine, op: Operation, *_: Any) -> list[Any]:
    lower, upper = (_results(op[f"{name}Map"], m.group(op, f"{name}Operands")) for name in ("lowerBound", "upperBound"))
    carried = m.group(op, "inits")
    for i in range(max(lower), min(upper), op["step"]):
        carried = m.block(op.body, [np.int64(i), *carried])
    return carried


@meaning("affine.if")
def _if(m: Machine, op: Operation, *operands: Array) -> list[Any]:
    pairs = zip(_results(op["condition"].constraints, operands), op["condition"].equalities, strict=True)
    region = op.regions[0 if all(x == 0 if is_equality else x >= 0 for x, is_equality in pairs) else 1]
    return m.region(region) if region.blocks else []


@meaning("affine.load")
def _load(m: Machine, op: Operation, view: View, *operands: Array) -> Array:
    return MEANINGS["memref.load"](m, op, view, *_results(op["map"], operands))


@meaning("affine.store")
def _store(m: Machine, op: Operation, x: Array, view: View, *operands: Array) -> None:
    MEANINGS["memref.store"](m, op, x, view, *_results(op["map"], operands))


def _place_values(m: Machine, op: Operation) -> list[Any]:
    """What 1 is worth in each digit of an index."""
    sizes = [m.values[size] if isinstance(size, Value) else size for size in inner_basis(op)]
    return [math.prod(sizes[start:], start=np.int64(1)) for start in range(len(sizes) + 1)]


@meaning("affine.delinearize_index", lanewise=True)
def _delinearize(m: Machine, op: Operation, x: Array, *_: Array) -> list[Array]:
    worths = _place_values(m, op)
    return [x // worths[0], *(x % outer // inner for outer, inner in itertools.pairwise(worths))]


@meaning("affine.linearize_index", lanewise=True)
def _linearize(m: Machine, op: Operation, *_: Array) -> Array:
    return sum(digit * worth for digit, worth in zip(m.group(op, "multi_index"), _place_values(m, op), strict=True))
