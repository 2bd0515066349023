"""A value with NumPy's operators and broadcasting. Using it builds StableHLO ops."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepwell.dialects.constraints import sizes_agree
from stepwell.dialects.stablehlo import DotDimensions, applying
from stepwell.ir import Builder, Dense, TensorType, Type, Value
from stepwell.ir.operators import Operators
from stepwell.ir.types import ComplexType, i32, i64, wrap_integer
from stepwell.sizes import ceil_div, is_symbolic, maximum, minimum

_OPS = {
    "+": "add", "-": "subtract", "*": "multiply", "/": "divide", "%": "remainder",
    "&": "and", "|": "or", "^": "xor", "<<": "shift_left", ">>": "shift_right_logical",
}  # fmt: skip
_DIRECTIONS = {"<": "LT", "<=": "LE", ">": "GT", ">=": "GE", "==": "EQ", "!=": "NE"}


def _window(key: slice, size: int) -> tuple[int, int, int]:
    """As `key.indices(size)` for a positive step, where any of them may be symbolic."""
    start, limit = (
        default if at is None else maximum(at + size, 0) if at < 0 else minimum(at, size)
        for at, default in ((key.start, 0), (key.stop, size))
    )
    return start, maximum(start, limit), key.step or 1


@dataclass(frozen=True, eq=False)
class Array(Operators):
    b: Builder
    value: Value

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.value.type.size

    @property
    def element(self) -> Type:
        return self.value.type.element

    def operate(self, symbol: str, other: Array) -> Array:
        if symbol in _DIRECTIONS:
            return apply("compare", *broadcast_together(self, other), comparison_direction=_DIRECTIONS[symbol])
        return apply(_OPS[symbol], *broadcast_together(self, other))

    def __neg__(self) -> Array:
        return apply("negate", self)

    def __getitem__(self, key: int | slice | tuple[int | slice, ...]) -> Array:
        """Slices and integers, for the leading axes."""
        keys = list(key) if isinstance(key, tuple) else [key]
        keys += [slice(None)] * (self.rank - len(keys))
        windows = [
            _window(k if isinstance(k, slice) else slice(k, k + 1 or None), n)
            for k, n in zip(keys, self.shape, strict=True)
        ]
        part, counts = self, tuple(ceil_div(limit - start, step) for start, limit, step in windows)
        if counts != self.shape:
            starts, limits, strides = zip(*windows, strict=True)
            part = apply("slice", self, start_indices=starts, limit_indices=limits, strides=strides)
        return part.reshape(*(count for count, k in zip(counts, keys, strict=True) if isinstance(k, slice)))

    def along(self, axis: int, key: int | slice) -> Array:
        return self[(*[slice(None)] * (axis % self.rank), key)]

    def like(self, other: Operand | np.ndarray[Any, Any]) -> Array:
        """Numbers as a constant of this element type."""
        return other if isinstance(other, Array) else constant(self.b, other, self.element)

    def _as(self, name: str, shape: Sequence[int], element: Type, **attributes: Any) -> Array:
        return Array(self.b, self.b.value(f"stablehlo.{name}", [self.value], TensorType(shape, element), **attributes))

    def astype(self, element: Type) -> Array:
        return self if element is self.element else self._as("convert", self.shape, element)

    def bitcast(self, element: Type) -> Array:
        """The same bits, as another type of the same width."""
        return self if element is self.element else self._as("bitcast_convert", self.shape, element)

    def reshape(self, *shape: int) -> Array:
        sizes = tuple(self.size // -math.prod(shape) if size == -1 else size for size in shape)
        return self if sizes == self.shape else self._as("reshape", sizes, self.element)

    def broadcast(self, shape: Sequence[int], axes: Sequence[int] | None = None) -> Array:
        """Its axes become the given ones, by default the last."""
        axes = tuple(range(len(shape) - self.rank, len(shape)) if axes is None else axes)
        if tuple(shape) == self.shape and axes == tuple(range(self.rank)):
            return self
        return self._as("broadcast_in_dim", shape, self.element, broadcast_dimensions=axes)

    def transpose(self, *order: int) -> Array:
        return self if list(order) == sorted(order) else apply("transpose", self, permutation=order)

    def swap_axes(self, first: int, second: int) -> Array:
        order = list(range(self.rank))
        order[first], order[second] = order[second], order[first]
        return self.transpose(*order)

    def flip(self, *axes: int) -> Array:
        return apply("reverse", self, dimensions=tuple(axis % self.rank for axis in axes))

    def pad_end(self, count: int) -> Array:
        """Zeros at the end of the last axis."""
        none = (0,) * self.rank
        high = (*none[1:], count)
        return apply("pad", self, self.like(0), edge_padding_low=none, edge_padding_high=high, interior_padding=none)

    def reduce(self, name: str, start: Operand, *axes: int) -> Array:
        body = applying(self.b, f"stablehlo.{name}", self.element)
        return apply("reduce", self, self.like(start), regions=[body], dimensions=tuple(a % self.rank for a in axes))

    def sum(self, *axes: int) -> Array:
        return self.reduce("add", 0, *axes) if axes else self

    @property
    def real(self) -> Array:
        return apply("real", self) if self.element.is_complex else self

    @property
    def imag(self) -> Array:
        return apply("imag", self)

    def conjugate(self) -> Array:
        return apply("complex", self.real, -self.imag) if isinstance(self.element, ComplexType) else self

    def take(self, axis: int, position: Array) -> Array:
        """The slice of size 1 at a position that is known at run time."""
        sizes = tuple(1 if a == axis else size for a, size in enumerate(self.shape))
        return apply("dynamic_slice", self, *self._corner(axis, position), slice_sizes=sizes)

    def put(self, axis: int, position: Array, part: Array) -> Array:
        return apply("dynamic_update_slice", self, part, *self._corner(axis, position))

    def _corner(self, axis: int, position: Array) -> list[Array]:
        return [position if a == axis else position.like(0) for a in range(self.rank)]


Operand = Array | complex


def apply(name: str, *operands: Array, **attributes: Any) -> Array:
    b = operands[0].b
    return Array(b, b.value(f"stablehlo.{name}", [x.value for x in operands], **attributes))


def constant(b: Builder, data: Any, element: Type) -> Array:
    if is_symbolic(data):
        return Array(b, b.value("stepwell.sizes", (), TensorType((), i64), values=(data,))).astype(element)
    if isinstance(data, int) and element.is_integer:
        data = wrap_integer(data, element)
    return Array(b, b.value("stablehlo.constant", value=Dense(TensorType(np.shape(data), element), data)))


def zeros(b: Builder, shape: Sequence[int], element: Type) -> Array:
    return constant(b, 0, element).broadcast(shape)


def iota(b: Builder, shape: Sequence[int], axis: int = 0, element: Type = i32) -> Array:
    return Array(b, b.value("stablehlo.iota", (), TensorType(shape, element), iota_dimension=axis))


def broadcast_shapes(*shapes: Sequence[int]) -> list[int]:
    """As NumPy's. A symbolic size is never taken for a 1 that stretches."""
    result = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        size, *others = [size for size in column if size != 1] or [1]
        if not all(sizes_agree(size, other) for other in others):
            raise ValueError(f"the shapes {' and '.join(str(list(x)) for x in shapes)} cannot be broadcast together")
        result.append(size)
    return result[::-1]


def broadcast_together(*arrays: Array) -> list[Array]:
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return [x.broadcast(shape) for x in arrays]


def where(condition: Array, x: Array, y: Operand) -> Array:
    return apply("select", *broadcast_together(condition, x, x.like(y)))


def concatenate(arrays: Sequence[Array], axis: int) -> Array:
    return apply("concatenate", *arrays, dimension=axis % arrays[0].rank)


def stack(arrays: Sequence[Array], axis: int) -> Array:
    axis %= arrays[0].rank + 1
    return concatenate([x.reshape(*x.shape[:axis], 1, *x.shape[axis:]) for x in arrays], axis)


def dot(
    x: Array, y: Array, numbers: DotDimensions, element: Type | None = None, precision: Sequence[str] | None = None
) -> Array:
    left = (*numbers.lhs_batching_dimensions, *numbers.lhs_contracting_dimensions)
    right = (*numbers.rhs_batching_dimensions, *numbers.rhs_contracting_dimensions)
    shape = [x.shape[axis] for axis in numbers.lhs_batching_dimensions]
    shape += [size for z, used in ((x, left), (y, right)) for axis, size in enumerate(z.shape) if axis not in used]
    type_ = TensorType(shape, element or x.element)
    attributes = {"dot_dimension_numbers": numbers, **({"precision_config": tuple(precision)} if precision else {})}
    return Array(x.b, x.b.value("stablehlo.dot_general", [x.value, y.value], type_, **attributes))


def einsum(
    formula: str, x: Array, y: Array, element: Type | None = None, precision: Sequence[str] | None = None
) -> Array:
    """Of two operands, in which every letter comes at most once, and is in the result or in both."""
    left, right, result = formula.replace("->", ",").split(",")
    batch = [letter for letter in left if letter in right and letter in result]
    summed = [letter for letter in left if letter not in result]
    numbers = DotDimensions(
        lhs_batching_dimensions=tuple(map(left.index, batch)),
        rhs_batching_dimensions=tuple(map(right.index, batch)),
        lhs_contracting_dimensions=tuple(map(left.index, summed)),
        rhs_contracting_dimensions=tuple(map(right.index, summed)),
    )
    order = batch + [letter for letter in left + right if letter not in batch + summed]
    return dot(x, y, numbers, element, precision).transpose(*map(order.index, result))


def for_loop(b: Builder, count: int, inits: Sequence[Array], body: Callable[..., Sequence[Array]]) -> list[Array]:
    """`for i in range(count): carried = body(i, *carried)`. Meanwhile `b`, which all arrays share, is in the loop."""

    def traced(function: Callable[..., Sequence[Array]]) -> Any:
        def fill(inner: Builder, *arguments: Value) -> list[Value]:
            with b.moved_to(inner):
                return [result.value for result in function(*(Array(b, argument) for argument in arguments))]

        return b.region(types, "stablehlo.return", fill)

    operands = [x.value for x in (constant(b, 0, i32), *inits)]
    types = [operand.type for operand in operands]
    regions = [traced(lambda i, *_: [i < count]), traced(lambda i, *carried: [i + 1, *body(i, *carried)])]
    return [Array(b, result) for result in b.op("stablehlo.while", operands, types, regions=regions).results[1:]]
