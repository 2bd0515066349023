"""Each rule takes a draft and a value, adds a few valid ops, and returns the new values."""

import math

import numpy as np
from differential.draft import Unsuitable, require, u8, u32

from stepwell.dialects.stablehlo import GatherDimensions, ScatterDimensions
from stepwell.ir import TensorType
from stepwell.ir.types import IntegerType, bf16, f32, i1, i4, i8, i32, integer_range

RULES = []


def rule(weight):
    def register(function):
        RULES.extend([function] * weight)
        return function

    return register


def grow(d, count):
    while count > 0:
        try:
            made = d.choice(d.rules)(d, d.recent())
        except Unsuitable:
            made = []
        made = made if isinstance(made, list) else [made]
        d.pool += [x for x in made if d.room(x.shape)]
        count -= 1 if made else 0.2


def kind(x):
    element = x.type.element
    return "b" if element is i1 else "i" if element.is_integer else "c" if element.is_complex else "f"


def as_float(d, x):
    return x if kind(x) == "f" and x.type.element.width >= 16 else d.convert(x, f32)


# Elementwise.

UNARY = {
    "b": "not",
    "i": "not negate popcnt count_leading_zeros",
    "c": "negate abs real imag exponential sqrt chlo.conj",
    "f": """abs abs negate negate ceil floor sign round_nearest_afz round_nearest_even is_finite sqrt rsqrt cbrt
            exponential exponential exponential_minus_one log log_plus_one logistic logistic tanh tanh tanh sine cosine
            tan chlo.erf chlo.erfc chlo.square chlo.atan chlo.asinh chlo.sinh""",
}
BINARY = {
    "b": "and or xor add multiply maximum minimum",
    "i": """add add add subtract subtract multiply multiply divide remainder maximum minimum and or xor power
            shift_left shift_right_logical shift_right_arithmetic""",
    "c": "add subtract multiply multiply divide",
    "f": "add " * 6
    + "multiply " * 6
    + "subtract subtract subtract divide divide maximum maximum minimum power atan2 remainder",
}


@rule(10)
def unary(d, x):
    is_signed = kind(x) == "i" and not x.type.is_unsigned
    name = d.choice(UNARY[kind(x)].split() + ["abs", "sign"] * is_signed)
    if kind(x) == "f" and name in ("sqrt", "rsqrt", "log", "log_plus_one") and d.chance(0.9):
        x = d.op("abs", x)
    return d.op(name, x)


@rule(22)
def binary(d, x):
    return d.op(d.choice(BINARY[kind(x)].split()), *d.shuffled([x, d.operand(x.shape, x.type.element)]))


@rule(5)
def select(d, x):
    y, z = (d.operand(x.shape, x.type.element) for _ in range(2))
    direction = d.choice(["EQ", "NE"] + ["LT", "LE", "GT", "GE"] * (kind(x) != "c"))
    condition = d.fresh((), i1) if d.chance(0.15) else d.compare(direction, x, y, d.chance(0.1))
    return [condition] * d.chance(0.2) + [d.op("select", condition, *d.shuffled([x, z]))]


@rule(1)
def clamp(d, x):
    require(kind(x) != "c")
    low, high = (d.operand(d.choice([(), x.shape]), x.type.element) for _ in range(2))
    return d.op("clamp", low, x, high)


@rule(6)
def convert(d, x):
    y = d.convert(x, d.element())
    return d.convert(y, x.type.element) if d.chance(0.3) else y


@rule(1)
def bitcast(d, x):
    """Only integers are read as bits: a float's last bits, and a NaN's, are not fixed."""
    width = x.type.element.width
    require(kind(x) == "i" and width >= 8)
    element = d.choice([i4, u8, i8, u32, f32, bf16, IntegerType(64), IntegerType(16)])
    if element.width > width:
        x = d.fit(x, [*x.shape[:-1], element.width // width])
    shape = x.shape[:-1] if element.width > width else x.shape + (width // element.width,) * (element.width < width)
    return d.op("bitcast_convert", x, to=TensorType(shape, element))


@rule(1)
def oddities(d, x):
    if d.chance(0.4):
        return d.ops("optimization_barrier", x, d.recent())
    if d.chance(0.5):
        return d.op("reduce_precision", as_float(d, x), exponent_bits=d.between(3, 8), mantissa_bits=d.between(1, 12))
    return d.op("complex", d.convert(x, f32), d.operand(x.shape, f32))


@rule(2)
def mask_by_position(d, x):
    require(x.shape)
    rows, columns = (
        d.op("iota", to=TensorType(x.shape, i32), iota_dimension=d.between(0, x.type.rank - 1)) for _ in range(2)
    )
    if d.chance(0.4):
        return d.op("add", x, d.convert(rows, x.type.element))
    condition = d.compare(d.choice(["LE", "EQ", "GT"]), rows, d.choice([columns, d.operand(x.shape, i32)]))
    return d.op("select", condition, x, d.splat(0, x.shape, x.type.element))


# Movement.


@rule(10)
def reshape(d, x):
    shape = list(x.shape)
    for _ in range(d.between(1, 3)):
        axis = d.between(0, len(shape))
        if axis + 1 < len(shape) and d.chance(0.55):
            shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        elif axis < len(shape) < 5:
            factor = d.choice([n for n in range(2, 65) if shape[axis] % n == 0] or [1])
            shape[axis : axis + 1] = d.shuffled([factor, shape[axis] // factor])
        elif 1 in shape:
            shape.remove(1)
    return d.reshape(x, d.shuffled(shape) if d.chance(0.15) else shape)


@rule(9)
def transpose(d, x):
    require(x.type.rank > 1)
    return d.op("transpose", x, permutation=tuple(d.shuffled(range(x.type.rank))))


@rule(7)
def slice_(d, x):
    starts, sizes, strides = [0] * x.type.rank, list(x.shape), [1] * x.type.rank
    for axis in d.some(range(x.type.rank), 1):
        starts[axis] = d.choice([0, d.between(0, x.shape[axis] // 2), x.shape[axis] // 2])
        rest = x.shape[axis] - starts[axis]
        sizes[axis] = d.choice([rest, d.between(min(rest, 1), rest), min(rest, d.size(rest))])
        strides[axis] = d.choice([1, 1, 1, 1, 2, 3])
    return d.slice(x, starts, sizes, strides)


@rule(5)
def broadcast(d, x):
    require(x.type.rank < 5)
    shape = list(x.shape)
    if 1 in shape and d.chance(0.6):
        shape[shape.index(1)] = d.size(d.room(shape))
    axis = d.between(0, len(shape))
    axes = [a + (a >= axis) for a in range(len(shape))]
    shape.insert(axis, d.size(d.room(shape)))
    return d.broadcast(x, shape, axes)


@rule(5)
def pad(d, x):
    low, high, interior = ([0] * x.type.rank for _ in range(3))
    for axis in d.some(range(x.type.rank), 1):
        low[axis], high[axis] = (d.choice([0, 0, 1, 1, 2, 3, 8, -1, -2]) for _ in range(2))
        interior[axis] = d.choice([0, 0, 0, 0, 1, 2])
        require(low[axis] + high[axis] + x.shape[axis] + max(x.shape[axis] - 1, 0) * interior[axis] >= 0)
    return d.pad(x, low, high, interior)


@rule(6)
def concatenate(d, x):
    axis = d.between(0, x.type.rank - 1)
    parts = [x]
    for _ in range(d.between(1, 3)):
        size = d.choice([x.shape[axis], d.size(x.shape[axis] + 4)])
        parts.append(d.operand([*x.shape[:axis], size, *x.shape[axis + 1 :]], x.type.element))
    return d.op("concatenate", *d.shuffled(parts), dimension=axis)


@rule(2)
def rotate_halves(d, x):
    axis = d.between(0, x.type.rank - 1)
    cut, zeros = d.choice([x.shape[axis] // 2, min(1, x.shape[axis])]), [0] * x.type.rank

    def along(sizes, size):
        return [*sizes[:axis], size, *sizes[axis + 1 :]]

    first = d.slice(x, zeros, along(x.shape, cut))
    second = d.slice(x, along(zeros, cut), along(x.shape, x.shape[axis] - cut))
    return d.op("concatenate", d.op("add", second, second) if d.chance(0.5) else second, first, dimension=axis)


@rule(2)
def periodic_stencil(d, x):
    total = x
    for _ in range(d.between(1, 3)):
        moved = rotate_halves(d, x)
        total = d.op("add", total, rotate_halves(d, moved) if d.chance(0.3) else moved)
    return total


@rule(3)
def reverse(d, x):
    return d.op("reverse", x, dimensions=tuple(d.some(range(x.type.rank), 1)))


def _starts(d, x, sizes, counter=None):
    if counter is not None:
        return [counter if size < n else d.splat(0, (), i32) for n, size in zip(x.shape, sizes, strict=True)]
    starts = [d.indices((), n - size) for n, size in zip(x.shape, sizes, strict=True)]
    return [d.convert(start, starts[0].type.element) for start in starts]


def _window(d, x):
    return [d.choice([n, n, min(n, 1), d.between(min(n, 1), n)]) for n in x.shape]


@rule(3)
def dynamic_slice(d, x, counter=None):
    require(x.shape)
    sizes = _window(d, x)
    return d.op("dynamic_slice", x, *_starts(d, x, sizes, counter), slice_sizes=tuple(sizes))


@rule(4)
def dynamic_update_slice(d, x, counter=None):
    require(x.shape)
    if d.chance(0.4):
        update = dynamic_slice(d, x)
        update = d.op("add", update, d.operand(update.shape, x.type.element)) if d.chance(0.6) else update
    else:
        update = d.operand(_window(d, x), x.type.element)
    return d.op("dynamic_update_slice", x, update, *_starts(d, x, update.shape, counter))


def _indexing(d, x):
    """What gather and scatter share: indices, window sizes, the shape of all windows, and the dimension numbers."""
    require(x.shape and x.type.size)
    indexed = d.some(range(x.type.rank), 1)
    batching = sorted(d.some([axis for axis in range(x.type.rank) if axis not in indexed]) * d.chance(0.3))
    sizes = [1 if a in batching or (a in indexed and d.chance(0.7)) else n for a, n in enumerate(_window(d, x))]
    dropped = [axis for axis, size in enumerate(sizes) if size == 1 and axis not in batching and d.chance(0.8)]
    batch = [x.shape[axis] for axis in batching]
    for _ in range(d.between(0, 2)):
        batch.append(d.size(d.room([*batch, *sizes])))
    vector_axis = len(batch) if d.chance(0.7) else d.between(0, len(batch))
    implicit = len(indexed) == 1 and vector_axis == len(batch) and d.chance(0.3)
    shape = batch if implicit else [*batch[:vector_axis], len(indexed), *batch[vector_axis:]]
    indices = d.indices(shape, max(x.shape[axis] - sizes[axis] for axis in indexed))
    kept = [size for axis, size in enumerate(sizes) if axis not in (*dropped, *batching)]
    rank = len(batch) + len(kept)
    window_axes = sorted(d.shuffled(range(rank))[: len(kept)]) if d.chance(0.4) else range(len(batch), rank)
    whole = [(kept if axis in window_axes else batch).pop(0) for axis in range(rank)]
    pairs = [axis + (axis >= vector_axis) for axis in range(len(batching))]
    return indices, sizes, whole, (*map(tuple, (window_axes, dropped, batching, pairs, indexed)), vector_axis)


@rule(4)
def gather(d, x):
    indices, sizes, _, numbers = _indexing(d, x)
    return d.op("gather", x, indices, dimension_numbers=GatherDimensions(*numbers), slice_sizes=tuple(sizes))


@rule(3)
def scatter(d, x):
    indices, _, shape, numbers = _indexing(d, x)
    require(math.prod(shape) < 20_000)
    element = x.type.element
    region = d.combiner(_monoid(d, x)[0], element)
    if d.chance(0.3):
        region = d.region([TensorType((), element)] * 2, lambda old, new: [new])
    operands = x, indices, d.operand(shape, element)
    return d.op("scatter", *operands, regions=[region], scatter_dimension_numbers=ScatterDimensions(*numbers))


# Reductions.


def _monoid(d, x):
    """A combiner and its identity."""
    element = x.type.element
    if kind(x) == "b":
        return d.choice([("or", 0), ("and", 1), ("xor", 0)])
    if kind(x) == "i":
        least, greatest = integer_range(element)
        return d.choice([("add", 0)] * 4 + [("maximum", least), ("minimum", greatest), ("multiply", 1), ("xor", 0)])
    if kind(x) == "c":
        return "add", 0
    require(element.width >= 16)
    return d.choice([("add", 0)] * 4 + [("maximum", -np.inf)] * 2 + [("minimum", np.inf)])


def _reduced(d, x, axes, name, identity):
    element = x.type.element
    return d.op(
        "reduce", x, d.splat(identity, (), element), dimensions=tuple(axes), regions=[d.combiner(name, element)]
    )


def _spread_back(d, part, x, axes):
    kept = [axis for axis in range(x.type.rank) if axis not in axes]
    if d.chance(0.5):
        part = d.broadcast(part, [1 if axis in axes else n for axis, n in enumerate(x.shape)], kept)
        kept = range(x.type.rank)
    return d.broadcast(part, x.shape, kept)


def _axes(d, x):
    return (
        d.some(range(x.type.rank), 1)[: d.choice([1, 1, 2, 5])] if d.chance(0.6) else [x.type.rank - 1][: x.type.rank]
    )


@rule(8)
def reduce(d, x):
    axes = _axes(d, x)
    part = _reduced(d, x, axes, *_monoid(d, x))
    return [part, d.op("add", x, _spread_back(d, part, x, axes))] if d.chance(0.4) else part


@rule(4)
def softmax(d, x, axes=None):
    x, axes = as_float(d, x), axes or _axes(d, x)
    powers = d.op(
        "exponential", d.op("subtract", x, _spread_back(d, _reduced(d, x, axes, "maximum", -np.inf), x, axes))
    )
    return [powers, d.op("divide", powers, _spread_back(d, _reduced(d, powers, axes, "add", 0), x, axes))]


@rule(3)
def normalize(d, x):
    x, axes = as_float(d, x), _axes(d, x)

    def mean(y):
        total = _reduced(d, y, axes, "add", 0)
        return d.op("divide", total, d.splat(math.prod(x.shape[a] for a in axes), total.shape, x.type.element))

    centred = d.op("subtract", x, _spread_back(d, mean(x), x, axes)) if d.chance(0.6) else x
    variance = mean(d.op("multiply", centred, centred))
    scale = d.op("rsqrt", d.op("add", variance, d.splat(0.01, variance.shape, x.type.element)))
    return [variance, centred, d.op("multiply", centred, _spread_back(d, scale, x, axes))]


@rule(2)
def argmax(d, x):
    x, axis = d.convert(x, d.choice([f32, i32])), d.between(0, x.type.rank - 1)

    def choose(a, i, b, j):
        wins = d.op("or", d.compare("GT", a, b), d.compare("NE", a, a))
        first = d.op("or", wins, d.op("and", d.compare("EQ", a, b), d.compare("LT", i, j)))
        return [d.op("select", wins, a, b), d.op("select", first, i, j)]

    element = x.type.element
    positions = d.op("iota", to=TensorType(x.shape, i32), iota_dimension=axis)
    initial = d.splat(-np.inf if element is f32 else -(2**31), (), element), d.splat(0, (), i32)
    region = d.region([value.type for value in initial] * 2, choose)
    return d.ops("reduce", x, positions, *initial, dimensions=(axis,), regions=[region])


@rule(4)
def reduce_window(d, x):
    rank, (name, identity) = x.type.rank, _monoid(d, x)
    sizes, strides, padding, base, dilations = [1] * rank, [1] * rank, [(0, 0)] * rank, [1] * rank, [1] * rank
    axes = d.some(range(rank), 1)[:2]
    if d.chance(0.3):
        size = x.shape[axes[0]]
        require(size and size * x.type.size < 2_000_000)
        sizes[axes[0]], padding[axes[0]] = size, tuple(d.shuffled([size - 1, 0]))
        axes = []
    for axis in axes:
        sizes[axis], strides[axis] = d.between(1, 4), d.between(1, 3)
        padding[axis] = d.between(0, 2), d.between(0, 2)
        base[axis], dilations[axis] = (d.choice([1, 1, 1, 1, 2]) for _ in range(2))
    names = ("window_dimensions", "window_strides", "padding", "base_dilations", "window_dilations")
    window = dict(zip(names, map(tuple, (sizes, strides, padding, base, dilations)), strict=True))
    element = x.type.element
    return d.op("reduce_window", x, d.splat(identity, (), element), regions=[d.combiner(name, element)], **window)


@rule(1)
def pooling_gradient(d, x):
    x = d.convert(x, f32)
    require(x.shape and x.type.size)
    sizes, strides = ([d.between(1, min(n, 3)) for n in x.shape] for _ in range(2))
    padding = tuple((d.between(0, size - 1), d.between(0, size - 1)) for size in sizes)
    counts = [(n + sum(p) - w) // s + 1 for n, p, w, s in zip(x.shape, padding, sizes, strides, strict=True)]
    regions = [d.region([TensorType((), f32)] * 2, lambda a, b: [d.compare("GE", a, b)]), d.combiner("add", f32)]
    window = {"window_dimensions": tuple(sizes), "window_strides": tuple(strides), "padding": padding}
    return d.op("select_and_scatter", x, d.operand(counts, f32), d.splat(0, (), f32), regions=regions, **window)


@rule(2)
def sort(d, x):
    require(kind(x) != "c" and x.shape and x.type.size < 5000)
    if d.chance(0.3) and kind(x) != "b":
        return d.ops("chlo.top_k", x, k=d.between(min(x.shape[-1], 1), x.shape[-1]))
    operands = [x, *(d.operand(x.shape, d.element()) for _ in range(d.between(0, 2)))]
    types = [y.type.with_shape(()) for y in operands for _ in range(2)]
    region = d.region(types, lambda a, b, *_: [d.compare(d.choice(["LT", "GT"]), a, b, total=True)])
    return d.ops("sort", *operands, dimension=d.between(0, x.type.rank - 1), is_stable=True, regions=[region])


# Control flow.


def _like(d, x):
    return (
        d.convert(d.fit(d.recent(), x.shape), x.type.element) if d.chance(0.6) else d.operand(x.shape, x.type.element)
    )


@rule(6)
def loop(d, x):
    """Its carried values are updated in place, swapped, passed on unchanged or computed afresh."""
    require(d.depth < 2)
    carried = [x, *(d.choice([x, d.recent(), d.operand(x.shape, x.type.element)]) for _ in range(d.between(0, 2)))]
    trips = d.input(np.array(d.choice([0, 1, 2, 3, 3, 4]), np.int32), i32)

    def step(counter, *values):
        d.pool += d.shuffled(values)
        if d.chance(0.4) and (arrays := [y for y in d.pool if y.shape]):
            d.pool.append(dynamic_slice(d, d.choice(arrays), counter))
        grow(d, d.between(0, 3))

        def next_value(old):
            old = d.choice([y for y in values if y.type is old.type]) if d.chance(0.4) else old
            way = d.choice(["same", "update", "update", "add", "add", "new"])
            if way == "update" and old.shape:
                return dynamic_update_slice(d, old, counter)
            return old if way == "same" else _like(d, old) if way == "new" else d.op("add", old, _like(d, old))

        return [d.op("add", counter, d.splat(1, (), i32)), *map(next_value, values)]

    initial = [d.splat(0, (), i32), *carried]
    types = [y.type for y in initial]
    regions = [d.region(types, lambda counter, *_: [d.compare("LT", counter, trips)]), d.region(types, step)]
    return d.ops("while", *initial, regions=regions)[:0:-1]


@rule(2)
def branch(d, x):
    require(d.depth < 2)
    models = [x, d.recent()][: d.between(1, 2)]

    def arm():
        grow(d, d.between(0, 2))
        return [
            y if d.chance(0.3) else dynamic_update_slice(d, y) if y.shape and d.chance(0.3) else _like(d, y)
            for y in models
        ]

    if d.chance(0.5):
        return d.ops("if", d.fresh((), i1), regions=[d.region([], arm) for _ in range(2)])
    index = d.convert(d.indices((), 2), i32)
    return d.ops("case", index, regions=[d.region([], arm) for _ in range(d.between(1, 3))])
