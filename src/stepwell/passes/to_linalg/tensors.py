"""The few operations on whole tensors from which the rules are made."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import linalg, tensor
from stepwell.ir import Affine, AffineMap, Builder, Type, Value, splat_of
from stepwell.ir.affine import dim
from stepwell.passes.to_linalg import scalars
from stepwell.sizes import maximum, minimum, surely

identity = AffineMap.identity


def generate(
    b: Builder,
    shape: Sequence[int],
    element: Type,
    inputs: Sequence[Value],
    maps: Sequence[AffineMap],
    compute: Callable[..., Value],
) -> Value:
    """A new tensor, each element of which is `compute(builder, *elements of the inputs)`."""
    rank = len(shape)
    return linalg.generic(
        b,
        inputs,
        [tensor.empty(b, shape, element)],
        [*maps, identity(rank)],
        ("parallel",) * rank,
        lambda inner, *arguments: [compute(inner, *arguments[:-1])],
    ).result


def pointwise(
    b: Builder, shape: Sequence[int], element: Type, operands: Sequence[Value], compute: Callable[..., Value]
) -> Value:
    """As `generate`, of operands that have this shape or rank 0. Splats become scalar constants."""
    inputs = list({x: None for x in operands if splat_of(x) is None})
    maps = [identity(len(shape)) if x.shape else AffineMap(len(shape), ()) for x in inputs]

    def body(inner: Builder, *elements: Value) -> Value:
        found = dict(zip(inputs, elements, strict=True))
        return compute(inner, *(found.get(x) or inner.constant(splat_of(x), x.type.element) for x in operands))

    return generate(b, shape, element, inputs, maps, body)


def rearranged(b: Builder, x: Value, shape: Sequence[int], indices: Sequence[Affine]) -> Value:
    """The tensor whose element at (d0, d1, ...) is `x[indices]`."""
    return generate(b, shape, x.type.element, [x], [AffineMap(len(shape), tuple(indices))], lambda _, element: element)


def transposed(b: Builder, x: Value, permutation: Sequence[int]) -> Value:
    if list(permutation) == sorted(permutation):
        return x
    indices = [dim(permutation.index(axis)) for axis in range(len(permutation))]
    return rearranged(b, x, [x.shape[axis] for axis in permutation], indices)


def untransposed(b: Builder, x: Value, permutation: Sequence[int]) -> Value:
    return transposed(b, x, [permutation.index(axis) for axis in range(len(permutation))])


def flipped(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    if all(x.shape[axis] == 1 for axis in axes):
        return x
    indices = [size - 1 - dim(axis) if axis in axes else dim(axis) for axis, size in enumerate(x.shape)]
    return rearranged(b, x, x.shape, indices)


def converted(b: Builder, x: Value, source: Type, target: Type) -> Value:
    if source is target:
        return x
    return pointwise(
        b, x.shape, scalars.signless(target), [x], lambda inner, each: scalars.convert(inner, each, source, target)
    )


def filled(b: Builder, shape: Sequence[int], scalar: Value) -> Value:
    return linalg.fill(b, scalar, tensor.empty(b, shape, scalar.type)).result


def padded(b: Builder, x: Value, scalar: Value, padding: Sequence[tuple[int, int]], steps: Sequence[int]) -> Value:
    """`x` with its elements `steps` apart, and `scalar` between and around them. Negative padding cuts."""
    shape, firsts, counts, offsets = [], [], [], []
    for size, (low, high), step in zip(x.shape, padding, steps, strict=True):
        shape.append(low + maximum((size - 1) * step + 1, 0) + high)
        firsts.append(maximum(-(low // step), 0))
        counts.append(minimum((shape[-1] - 1 - low) // step + 1, size) - firsts[-1])
        offsets.append(low + firsts[-1] * step)
    if any(surely(0, count) for count in counts):
        return filled(b, shape, scalar)
    counts = [maximum(count, 0) for count in counts]
    # At some sizes nothing of `x` may be left. The empty slices must still lie inside, as they place the border.
    firsts, offsets = list(map(minimum, firsts, x.shape)), list(map(minimum, offsets, shape))
    if tuple(counts) != x.shape:
        x = tensor.extract_slice(b, x, firsts, counts)
    return x if counts == shape else tensor.insert_slice(b, x, filled(b, shape, scalar), offsets, counts, steps)
