"""The shape dialect. A shape is a 1-D array of sizes, and a witness says whether its constraint holds."""

from __future__ import annotations

import math

import numpy as np

from stepwell.errors import RunError
from stepwell.ir import Operation
from stepwell.reference.machine import Machine, Meaning, meaning, meanings
from stepwell.reference.memref import elements
from stepwell.reference.numbers import Array


def _shape(sizes: Array) -> Array:
    return np.array(sizes, np.int64)


def _require(op: Operation, holds: object, message: str) -> np.bool_:
    if not holds:
        raise RunError(op.attributes.get("error") or f"'{op.name}' {message}", op.location)
    return np.True_


def _broadcast(*shapes: Array) -> Array | None:
    """None if they do not broadcast."""
    rank = max(map(len, shapes))
    axes = [
        set(sizes) - {1} or {1} for sizes in zip(*([1] * (rank - len(x)) + x.tolist() for x in shapes), strict=True)
    ]
    return _shape([min(sizes) for sizes in axes]) if all(len(sizes) == 1 for sizes in axes) else None


def _are_equal(first: Array, *others: Array) -> np.bool_:
    return np.bool_(all(np.array_equal(first, other) for other in others))


def _extent(op: Operation, shape: Array, axis: Array) -> Array:
    _require(op, 0 <= axis < len(shape), "asks for a dimension that the shape does not have")
    return np.int64(shape[axis])


_EXPRESSIONS: dict[str, Meaning] = {
    "shape.add": lambda m, op, x, y: x + y,
    "shape.any": lambda m, op, first, *_: first,
    "shape.assuming_all": lambda m, op, *witnesses: np.all(witnesses),
    "shape.concat": lambda m, op, x, y: np.concatenate([x, y]),
    "shape.const_shape": lambda m, op: _shape(op["shape"]),
    "shape.const_size": lambda m, op: np.int64(op["value"]),
    "shape.const_witness": lambda m, op: np.bool_(op["passing"]),
    "shape.cstr_eq": lambda m, op, *shapes: _require(op, _are_equal(*shapes), "has shapes that differ"),
    "shape.dim": lambda m, op, x, axis: _extent(op, elements(x).shape, axis),
    "shape.div": lambda m, op, x, y: x // y,
    "shape.from_extent_tensor shape.to_extent_tensor shape.value_as_shape": lambda m, op, x: _shape(x),
    "shape.from_extents": lambda m, op, *sizes: _shape(sizes),
    "shape.get_extent": lambda m, op, shape, axis: _extent(op, shape, axis),
    "shape.index_to_size shape.size_to_index": lambda m, op, x: x,
    "shape.is_broadcastable": lambda m, op, *shapes: np.bool_(_broadcast(*shapes) is not None),
    "shape.max": lambda m, op, x, y: np.maximum(x, y),
    "shape.min": lambda m, op, x, y: np.minimum(x, y),
    "shape.mul": lambda m, op, x, y: x * y,
    "shape.num_elements": lambda m, op, shape: np.prod(shape, dtype=np.int64),
    "shape.rank": lambda m, op, shape: np.int64(len(shape)),
    "shape.shape_eq": lambda m, op, *shapes: _are_equal(*shapes),
    "shape.shape_of": lambda m, op, x: _shape(elements(x).shape),
}
meanings(_EXPRESSIONS)


@meaning("shape.broadcast shape.cstr_broadcastable")
def _broadcast_op(m: Machine, op: Operation, *shapes: Array) -> Array:
    shape = _broadcast(*shapes)
    witness = _require(op, shape is not None, "has shapes that do not broadcast")
    return shape if op.name == "shape.broadcast" else witness


@meaning("shape.meet")
def _meet(m: Machine, op: Operation, x: Array, y: Array) -> Array:
    _require(op, _are_equal(x, y), "has shapes that differ")
    return x


@meaning("shape.cstr_require")
def _cstr_require(m: Machine, op: Operation, holds: Array) -> Array:
    if not holds:
        raise RunError(op["msg"], op.location)
    return holds


@meaning("shape.split_at")
def _split_at(m: Machine, op: Operation, shape: Array, at: Array) -> list[Array]:
    _require(op, abs(at) <= len(shape), "splits outside its shape")
    return [shape[: int(at)], shape[int(at) :]]


@meaning("shape.assuming")
def _assuming(m: Machine, op: Operation, witness: Array) -> list[Array]:
    _require(op, witness, "has a witness that fails")
    return m.region(op.regions[0])


@meaning("shape.reduce")
def _reduce(m: Machine, op: Operation, shape: Array, *inits: Array) -> list[Array]:
    carried = list(inits)
    for axis, size in enumerate(shape):
        carried = m.region(op.regions[0], [np.int64(axis), size, *carried])
    return carried


@meaning("stablehlo.compute_reshape_shape stablehlo.cstr_reshapable")
def _reshape_shape(m: Machine, op: Operation, count: Array, shape: Array) -> Array:
    given = math.prod(size for size in shape.tolist() if size != -1)
    sizes = [int(count) // max(given, 1) if size == -1 else size for size in shape.tolist()]
    fits = (shape == -1).sum() <= 1 and min(sizes, default=0) >= 0 and math.prod(sizes) == count
    witness = _require(op, fits, "has a shape that does not hold its number of elements")
    return witness if op.name == "stablehlo.cstr_reshapable" else np.array(sizes, op.result.type.dtype)
