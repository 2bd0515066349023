"""Index arithmetic that folds its constants as it is built."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import affine, tensor
from stepwell.dialects.arith import as_value
from stepwell.ir import Builder, Value, splat_of
from stepwell.ir.affine import constant, dim


def linear_index(b: Builder, indices: Sequence[int | Value], strides: Sequence[int], offset: int = 0) -> Value:
    """`offset + sum(index * stride)`"""
    known = [int(n) if isinstance(item, Value) and (n := splat_of(item)) is not None else item for item in indices]
    expression = sum((dim(number) * stride for number, stride in enumerate(strides)), constant(offset))
    return as_value(b, affine.apply(b, expression, known))


def dimension(b: Builder, shaped: Value, axis: int) -> Value:
    return as_value(b, tensor.size(b, shaped, axis))
