"""The rules for contractions."""

import math

import numpy as np
from differential.draft import c64, require, u8
from differential.rules import as_float, binary, kind, mask_by_position, rule, softmax

from stepwell.dialects.stablehlo import ConvDimensions, DotDimensions
from stepwell.ir.types import ComplexType, IntegerType, bf16, f16, f32, f64, i1, i4, i8, i32, integer_range

MOST_PRODUCTS = 12_000_000


def _for_products(d, x):
    """`x` in a type that is multiplied, and the type of the sums."""
    element = x.type.element
    if element is i1 or (element.is_float and element.width < 16):
        return d.convert(x, f32), f32
    wider = f32 if element in (bf16, f16) else i32 if element.is_integer and element.width < 32 else element
    return x, d.choice([element, wider, wider])


@rule(16)
def dot(d, x):
    x, total = _for_products(d, x)
    axes = d.shuffled(range(x.type.rank)) if d.chance(0.5) else list(range(x.type.rank))
    inner = [axes.pop() for _ in range(min(len(axes), d.choice([1, 1, 1, 1, 1, 2, 0])))]
    batch = axes[: d.choice([0, 0, 0, 1, 1, 2])]
    shape, kept = [x.shape[axis] for axis in (*batch, *inner)], [x.shape[axis] for axis in axes]
    for _ in range(d.choice([1, 1, 1, 1, 0, 2]) if len(axes) < 4 else 1):
        kept.append(d.size(min(d.room(kept), d.room(shape))))
        shape.append(kept[-1])
    require(math.prod(kept) * math.prod(x.shape[axis] for axis in inner) < MOST_PRODUCTS)
    order = d.shuffled(range(len(shape)))
    y = d.operand([shape[axis] for axis in order], x.type.element)
    places = [order.index(axis) for axis in range(len(batch) + len(inner))]
    sides = d.shuffled([(x, batch, inner), (y, places[: len(batch)], places[len(batch) :])])
    numbers = DotDimensions(*(tuple(side[part]) for part in (1, 2) for side in sides))
    result = d.op("dot_general", sides[0][0], sides[1][0], dot_dimension_numbers=numbers)
    result.type = result.type.with_element(total)
    return result


@rule(3)
def dequantized_dot(d, x):
    """Narrow integer weights with a scale for each group."""
    require(x.shape and x.type.size)
    x, depth = as_float(d, x), x.shape[-1]
    group = d.choice([n for n in (depth, 32, 32, 16, 8, 64, 3) if depth % n == 0])
    shape = [d.size(min(d.room([depth]), d.room(x.shape[:-1]), MOST_PRODUCTS // x.type.size)), depth // group, group]
    element = x.type.element

    def per_group():
        return d.broadcast(d.convert(d.fresh(shape[:2], d.choice([f16, element])), element), shape, [0, 1])

    weights = d.convert(d.fresh(shape, d.choice([i4, i4, i8, u8, IntegerType(4, "ui")])), element)
    weights = d.op("subtract", weights, per_group()) if d.chance(0.3) else weights
    weights = d.reshape(d.op("multiply", weights, per_group()), [shape[0], depth])
    return d.op("dot_general", x, weights, dot_dimension_numbers=DotDimensions((), (), (x.type.rank - 1,), (1,)))


@rule(4)
def integer_dot(d, x):
    """Bytes and nibbles, signed or not and perhaps less a zero point, summed in i32."""
    depth = d.choice([4, 8, 16, 24, 32, 64, 96, 128, 136, 264])
    rows, columns = (d.size(200) for _ in range(2))

    def side(shape):
        element = d.choice([i8, i8, u8, u8, i4, IntegerType(4, "ui"), IntegerType(16)])
        least, greatest = integer_range(element)
        span = d.choice([15, 16, greatest - least, greatest - least])
        low = d.between(least, max(least, greatest - span))
        array = d.data.choice(
            [low, min(low + span, greatest)] if d.chance(0.2) else np.arange(low, min(low + span, greatest) + 1), shape
        )
        y = d.convert(
            d.input(array.astype(element.dtype), element) if d.chance(0.8) else d.operand(shape, element), i32
        )
        return d.op("subtract", y, d.splat(d.choice([1, 8, 128]), shape, i32)) if d.chance(0.25) else y

    axes = [d.between(0, 1) for _ in range(2)]
    sides = [
        side([depth, size] if axis == 0 else [size, depth]) for axis, size in zip(axes, (rows, columns), strict=True)
    ]
    return d.op("dot_general", *sides, dot_dimension_numbers=DotDimensions((), (), *((axis,) for axis in axes)))


@rule(3)
def attention(d, x):
    """The last axis of the queries is summed over, and the keys share the axes before the last two."""
    x = as_float(d, x if 2 <= x.type.rank <= 4 else d.operand(d.shape(3), f32))
    *batch, queries, depth = x.shape
    length, last = d.size(min(d.room([*batch, queries]), d.room([*batch, depth]))), x.type.rank - 1
    require(x.type.size * length < MOST_PRODUCTS)
    shared = (tuple(range(len(batch))),) * 2
    keys, values = (d.operand([*batch, length, depth], x.type.element) for _ in range(2))
    scores = d.op("dot_general", x, keys, dot_dimension_numbers=DotDimensions(*shared, (last,), (last,)))
    scores = d.choice([binary, mask_by_position, lambda d, y: y])(d, scores)
    weights = softmax(d, scores, [last])[-1]
    return d.op("dot_general", weights, values, dot_dimension_numbers=DotDimensions(*shared, (last,), (last - 1,)))


@rule(9)
def convolution(d, x):
    if not 3 <= x.type.rank <= 5:
        x = d.operand(d.shape(d.choice([3, 4, 4])), x.type.element)
    (x, total), rank = _for_products(d, x), x.type.rank
    usual = d.choice([[0, 1, *range(2, rank)], [0, rank - 1, *range(1, rank - 1)]])
    layout, kernel_layout = d.shuffled(usual) if d.chance(0.2) else usual, d.shuffled(usual)
    out_layout = d.shuffled(usual) if d.chance(0.15) else layout
    batch, features, *places = (x.shape[axis] for axis in layout)
    groups = d.choice([1, 1, 1, max(features, 1), max(features, 1), math.gcd(features, 4)])
    batch_groups = math.gcd(batch, 6) if groups == 1 and d.chance(0.1) else 1
    outputs = groups * batch_groups * d.choice([1, d.size(d.room([batch, *places, groups]))])
    taps = [d.choice([1, 2, 3, 3, 3, 5]) for _ in places]
    require(x.type.size * math.prod(taps) * max(outputs // groups, 8) < MOST_PRODUCTS and d.room([outputs, features]))
    sizes = dict(zip(kernel_layout, (features // groups, outputs, *taps), strict=True))
    plain = d.chance(0.6)
    padding = [(n // 2, n // 2) if plain else (d.between(-1, 3), d.between(-1, 3)) for n in taps]
    require(all(n + sum(edges) >= 0 for n, edges in zip(places, padding, strict=True)))
    result = d.op(
        "convolution",
        x,
        d.operand([sizes[axis] for axis in range(rank)], x.type.element),
        dimension_numbers=ConvDimensions(
            *(n for a in (layout, kernel_layout, out_layout) for n in (*a[:2], tuple(a[2:])))
        ),
        feature_group_count=groups,
        batch_group_count=batch_groups,
        padding=tuple(padding) if d.chance(0.8) else None,
        window_strides=tuple(d.choice([1, 1, 1, 2, 2, 3]) for _ in taps),
        lhs_dilation=tuple(1 if plain else d.choice([1, 1, 2]) for _ in taps),
        rhs_dilation=tuple(1 if plain else d.choice([1, 1, 2]) for _ in taps),
        window_reversal=tuple(not plain and d.chance(0.3) for _ in taps),
    )
    result.type = result.type.with_element(total)
    return result


@rule(1)
def fft(d, x):
    require(x.shape and 0 < x.type.size < 20_000)
    lengths, name = x.shape[-d.between(1, min(x.type.rank, 3)) :], d.choice(["FFT", "IFFT", "RFFT"])
    real = f64 if x.type.element is f64 else f32
    y = d.op("fft", d.convert(x, real if name == "RFFT" else ComplexType(real)), fft_type=name, fft_length=lengths)
    return d.op("fft", y, fft_type="IRFFT", fft_length=lengths) if name == "RFFT" and d.chance(0.5) else y


@rule(1)
def triangular_solve(d, x):
    require(x.type.rank > 1 and 0 < x.shape[-2] < 20 and kind(x) != "b")
    x, size = d.convert(x, c64 if kind(x) == "c" else f32), x.shape[-2]
    matrix = d.data.standard_normal((*x.shape[:-2], size, size)) / (2 * size) + np.eye(size)
    flags = {"lower": d.chance(0.5), "unit_diagonal": d.chance(0.3), "left_side": True}
    a = d.input(matrix.astype(x.type.dtype), x.type.element)
    return d.op("triangular_solve", a, x, transpose_a=d.choice(["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]), **flags)
