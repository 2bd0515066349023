"""Ops that make a tensor from attributes, sizes or another tensor's shape."""

from __future__ import annotations

import math

import numpy as np

from stepwell.builders.arrays import Array, constant, iota, where
from stepwell.frontends.onnx import shapes, tensors
from stepwell.frontends.onnx.arrays import from_start, pick, positions
from stepwell.frontends.onnx.rules import Node, Numbers, op, require
from stepwell.frontends.onnx.shapes import axis_of, replaced
from stepwell.frontends.onnx.values import Known, Tensor
from stepwell.ir.types import f32, i64
from stepwell.sizes import maximum


@op("Constant")
def literal(
    *,
    value: Known | None = None,
    sparse_value: Known | None = None,
    value_int: int | None = None,
    value_ints: Numbers | None = None,
    value_float: float | None = None,
    value_floats: Numbers | None = None,
) -> Known:
    given = [x for x in (value, sparse_value) if x is not None]
    given += [Known.of(np.array(x, np.int64)) for x in (value_int, value_ints) if x is not None]
    given += [Known.of(np.array(x, np.float32)) for x in (value_float, value_floats) if x is not None]
    require(len(given) == 1, f"it has {len(given)} values")
    return given[0]


@op("ConstantOfShape")
def filled(shape: Numbers, *, value: Known | None = None, node: Node) -> Array:
    scalar = constant(node.b, 0, f32) if value is None else node.array(value).reshape()
    return scalar.broadcast(shapes.checked(shape))


@op("Shape", reads=0)
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Known:
    return Known.sizes(x.shape[start:end])


@op("Size", reads=0)
def size_of(x: Tensor) -> Known:
    return Known.sizes(math.prod(x.shape))


@op("Range")
def arange(start: Tensor, limit: Numbers, delta: Tensor, *, stash_type: int = 1, node: Node) -> Array:
    (first,), (last,), (step,) = node.numbers(start, "start"), limit, node.numbers(delta, "delta")
    origin, stride = node.array(start).reshape(), node.array(delta).reshape()
    if start.element.is_float:
        count = math.ceil((last - first) / step)
        if start.element.width < 32:
            origin, stride = (x.astype(tensors.element_type(stash_type)) for x in (origin, stride))
    else:
        count = (last - first + step - (1 if step > 0 else -1)) // step
    return (iota(node.b, [maximum(count, 0)], 0, origin.element) * stride + origin).astype(start.element)


@op("EyeLike", reads=0)
def eye_like(x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    require(x.rank == 2, f"expected a matrix, found {x.value.type}")
    element = x.element if dtype is None else tensors.element_type(dtype)
    return (positions(x, 1) - positions(x, 0)).equals(k).astype(element)


@op("OneHot")
def one_hot(indices: Array, depth: Numbers, values: Array, *, axis: int = -1, node: Node) -> Array:
    (count,) = (math.trunc(size) if isinstance(size, float) else size for size in depth)
    axis, indices = axis_of(axis, indices.rank + 1), indices.astype(i64)
    indices = from_start(indices, count) if node.version >= 11 else indices
    shape = shapes.checked([*indices.shape[:axis], count, *indices.shape[axis:]])
    is_hot = iota(node.b, shape, axis, i64).equals(indices.reshape(*replaced(shape, axis, 1)))
    return where(is_hot, pick(values, 0, 1), pick(values, 0, 0))
