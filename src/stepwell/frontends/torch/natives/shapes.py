"""Reshapes and broadcasts of symbolic sizes.

torch-mlir sees each such size as `?`, so it guesses which axes a view joins, and makes an `expand` a gather in case a
size is 1. The graph knows both.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch.fx import Node

from stepwell.builders.arrays import Array
from stepwell.dialects import linalg, tensor
from stepwell.dialects.arith import as_value, convert
from stepwell.frontends.torch import nodes
from stepwell.frontends.torch.natives.table import Call, has_static_sizes, native
from stepwell.ir import DYNAMIC, Builder, TensorType, Value
from stepwell.ir.affine import AffineMap, dim
from stepwell.ir.types import index

aten = torch.ops.aten


def _is_symbolic(node: Node) -> bool:
    """A size that depends on a tensor's values may be 1 without the graph's knowing, so it is left to torch-mlir."""
    numbers = nodes.symbolic_values([node, *node.all_input_nodes])
    return not has_static_sizes(node) and all(nodes.hint(number) is not None for number in numbers)


def _size(b: Builder, size: Array | int) -> Value:
    return convert(b, size.value, index) if isinstance(size, Array) else b.constant(size)


def _product(b: Builder, sizes: Sequence[int | Value]) -> Value:
    product = b.constant(1)
    for size in sizes:
        product = b.value("arith.muli", [product, as_value(b, size)])
    return product


@native(aten.view.default, aten.reshape.default, aten._unsafe_view.default, when=_is_symbolic)
def _reshape(call: Call, x: Array, shape: Sequence[Array | int]) -> Array:
    b, (type_,) = call.b, call.types
    given = [size if known == DYNAMIC else known for size, known in zip(shape, type_.shape, strict=True)]
    sizes = [_size(b, size) for size in given]
    for axis, size in enumerate(given):
        if isinstance(size, int) and size == -1:
            others = _product(b, sizes[:axis] + sizes[axis + 1 :])
            sizes[axis] = b.value("arith.divui", [_product(b, tensor.sizes(b, x.value)), others])
    extents = b.value("tensor.from_elements", sizes, TensorType([len(sizes)], index))
    return Array(b, b.value("tensor.reshape", [x.value, extents], type_))


def _is_symbolic_expand(node: Node) -> bool:
    """A symbolic size that was 1 when it was traced is left to torch-mlir, which decides in each call."""
    return _is_symbolic(node) and all(nodes.hint(size) != 1 for size in nodes.symbolic_values(node.args[0]))


@native(aten.expand.default, when=_is_symbolic_expand)
def _expand(call: Call, x: Array, shape: Sequence[Array | int], implicit: bool) -> Array:
    b, (type_,) = call.b, call.types
    added = type_.rank - x.rank
    kept = [added + axis for axis, size in enumerate(x.shape) if size != 1 or type_.shape[added + axis] == 1]
    if len(kept) == type_.rank:
        return x
    sizes = [
        tensor.size(b, x.value, axis - added) if axis in kept else known if known != DYNAMIC else _size(b, size)
        for axis, (size, known) in enumerate(zip(shape, type_.shape, strict=True))
    ]
    axes = [dim(axis) for axis in range(type_.rank)]
    read = [axes[axis] if axis in kept else axes[axis] * 0 for axis in range(added, type_.rank)]
    maps = [AffineMap(type_.rank, tuple(each)) for each in (read, axes)]
    result = tensor.empty(b, sizes, type_.element)
    copy = linalg.generic(b, [x.value], [result], maps, ["parallel"] * type_.rank, lambda _, element, __: [element])
    return Array(b, copy.result)
