"""A program in the making: the values so far, and ways to get one of any type from them."""

import math

import numpy as np

from stepwell.dialects import stablehlo
from stepwell.ir import Block, Builder, Dense, Operation, Region, TensorType
from stepwell.ir.types import FLOATS, ComplexType, IntegerType, bf16, f16, f32, f64, i1, i4, i8, i32, i64, integer_range
from stepwell.reference import numbers
from stepwell.sizes import minimum

u8, u32, u64, i16 = IntegerType(8, "ui"), IntegerType(32, "ui"), IntegerType(64, "ui"), IntegerType(16)
c64 = ComplexType(f32)
COMMON = [f32] * 12 + [i32] * 3 + [bf16] * 2 + [f16, f64, i8]
RARE = [
    *(i1, i4, i8, i16, i64, u8, u32, u64, IntegerType(16, "ui"), IntegerType(4, "ui"), IntegerType(2), f16, bf16, f64),
    *(c64, c64, ComplexType(f64), FLOATS["f8E4M3FN"], FLOATS["f8E5M2"], FLOATS["f8E4M3FNUZ"], FLOATS["f4E2M1FN"]),
]
SIZES = {
    "tiny": [0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 5, 6, 7, 8],
    "small": [1, 1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 13, 15, 16, 16, 17, 24, 25, 31, 32, 33],
    "large": [
        1,
        2,
        3,
        4,
        7,
        8,
        13,
        16,
        17,
        32,
        33,
        48,
        49,
        64,
        65,
        67,
        96,
        97,
        128,
        129,
        131,
        256,
        257,
        384,
        513,
        1025,
    ],
    "huge": [1, 2, 3, 7, 16, 33, 128, 257, 512, 1000, 1025, 4096, 7001, 65536, 300_007, 600_000],
}
SCALES = ["tiny"] * 4 + ["small"] * 8 + ["large"] * 7 + ["huge"]
MOST_ELEMENTS = {"tiny": 600, "small": 12_000, "large": 150_000, "huge": 700_000}


class Unsuitable(Exception):
    """The rule does not apply to the value that it was given."""


def require(condition):
    if not condition:
        raise Unsuitable


class Draft:
    def __init__(self, random, rules, scales=SCALES):
        self.random, self.rules = random, rules
        self.data = np.random.default_rng(random.getrandbits(32))
        self.scale = random.choice(scales)
        self.flavour = random.choice(["whole", "whole", "normal", "normal", "normal", "special"])
        self.favourite = random.choice(RARE if self.chance(0.25) else COMMON)
        self.module = Operation("builtin.module", regions=[Region(Block())])
        self.entry, self.in_callee = Block(), False
        self.b = Builder(self.entry)
        self.pool, self.arguments, self.depth = [], [], 0

    # Choices.

    def chance(self, probability):
        return self.random.random() >= 1 - probability

    def choice(self, items):
        require(items)
        return self.random.choice(list(items))

    def between(self, least, greatest):
        require(least <= greatest)
        return self.random.randint(least, greatest)

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def some(self, items, least=0):
        return self.shuffled(items)[: self.between(least, len(items))]

    def size(self, most=1 << 30):
        return self.choice([size for size in SIZES[self.scale] if size <= max(most, 1)])

    def room(self, shape):
        """By how much a tensor of this shape may yet grow."""
        return MOST_ELEMENTS[self.scale] // max(math.prod(shape), 1)

    def shape(self, rank=None):
        shape = []
        for _ in range(self.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5]) if rank is None else rank):
            shape.append(self.size(self.room(shape)))
        return self.shuffled(shape)

    def element(self):
        return self.choice([self.favourite] * 60 + COMMON + RARE)

    # Values.

    def array(self, shape, element):
        data = self.data
        if element.is_complex:
            parts = (self.array(shape, element.part) for _ in range(2))
            return numbers.complex_from(*parts).astype(element.dtype)
        if element.is_integer:
            least, greatest = integer_range(element)
            dtype = np.int64 if least else np.uint64
            if self.flavour == "whole":
                least, greatest = max(least, -4), min(greatest, 4)
            x = data.integers(least, greatest, shape, dtype, endpoint=True)
            edges = np.array([least, greatest, 0, 1, max(least, -1), min(element.width, greatest)], dtype)
        else:
            info = numbers.float_info(element)
            x = data.integers(-3, 4, shape).astype(float) if self.flavour == "whole" else data.standard_normal(shape)
            edges = np.array([np.nan, np.inf, -np.inf, 0, -0.0, info.max, -info.max, info.smallest_subnormal], float)
        if self.flavour == "special":
            x = np.where(data.random(shape) < max(0.02, 1 / (1 + np.size(x))), data.choice(edges, shape), x)
        with np.errstate(all="ignore"):
            return numbers.narrow(x, element)

    def input(self, array, element):
        """The array as an argument, a bound argument or a constant."""
        type_ = TensorType(array.shape, element)
        if self.chance(0.3) or self.in_callee:
            return self.op("constant", value=Dense(type_, array, resource=array.size > 16))
        self.arguments.append(array)
        return self.entry.add_argument(type_)

    def fresh(self, shape, element):
        if self.chance(0.1):
            value = self.choice([0, 1, 1, 2, -1, 0.5, 3]) if element.is_float else self.choice([0, 1])
            return self.splat(value, shape, element)
        return self.input(self.array(shape, element), element)

    def splat(self, value, shape, element):
        if shape and self.chance(0.5):
            return self.broadcast(self.splat(value, (), element), shape, ())
        return stablehlo.constant(self.b, value, TensorType(shape, element))

    def recent(self):
        """Most often the last value, so that chains are long; at times an older one, so that values are shared."""
        if not self.pool or self.chance(0.04):
            self.pool.append(self.fresh(self.shape(), self.element()))
        return self.choice(self.pool) if self.chance(0.25) else self.pool[-1]

    def operand(self, shape, element):
        """A value of this type: one that exists, one reshaped from another, or a new one."""
        shape = tuple(shape)
        same = [x for x in self.pool if x.shape == shape]
        way = self.random.random()
        if same and way < 0.4:
            return self.convert(self.choice(same), element)
        if shape and way < 0.6:
            axes = self.some(range(len(shape)))
            axes = axes if self.chance(0.2) else sorted(axes)
            source = self.fresh([1 if self.chance(0.1) else shape[axis] for axis in axes], element)
            return self.broadcast(source, shape, axes)
        if self.pool and way < 0.72:
            return self.convert(self.fit(self.choice(self.pool), shape), element)
        if len(shape) > 1 and way < 0.8:
            order = self.shuffled(range(len(shape)))
            source = self.fresh([shape[order.index(axis)] for axis in range(len(shape))], element)
            return self.op("transpose", source, permutation=tuple(order))
        if way < 0.86:
            return self.convert(self.fresh(shape, self.choice([bf16, f16, i8, u8, i4])), element)
        return self.fresh(shape, element)

    def fit(self, x, shape):
        """`x`, cut or padded to the shape."""
        if x.type.rank != len(shape):
            return self.reshape(self.fit(self.reshape(x, [x.type.size]), [math.prod(shape)]), shape)
        sizes = list(map(minimum, x.shape, shape))
        x = self.slice(x, [self.between(0, n - size) for n, size in zip(x.shape, sizes, strict=True)], sizes)
        low = [self.between(0, n - size) for n, size in zip(shape, sizes, strict=True)]
        high = [n - size - start for n, size, start in zip(shape, sizes, low, strict=True)]
        return self.pad(x, low, high, [0] * len(shape)) if any(low + high) else x

    def indices(self, shape, limit):
        element = self.choice([i32, i32, i32, i64, u32, u8, i8, u64])
        return self.input(self.index_array(shape, limit, element), element)

    def index_array(self, shape, limit, element):
        """Integers that are mostly from 0 to `limit`."""
        least, greatest = integer_range(element)
        x = self.data.integers(0, min(limit, greatest), shape, endpoint=True).astype(element.dtype)
        if self.chance(0.3):
            wild = np.array([least, greatest, max(least, -1), min(limit + 1, greatest)], element.dtype)
            x = np.where(self.data.random(shape) < 0.3, self.data.choice(wild, shape), x)
        return np.asarray(x)

    # Ops.

    def op(self, name, *operands, to=None, **details):
        results = self.ops(name, *operands, to=to and [to], **details)
        return results[0]

    def ops(self, name, *operands, to=None, **details):
        return self.b.op(name if "." in name else f"stablehlo.{name}", operands, to, **details).results

    def convert(self, x, element):
        return x if x.type.element is element else self.op("convert", x, to=x.type.with_element(element))

    def reshape(self, x, shape):
        return self.op("reshape", x, to=x.type.with_shape(shape))

    def broadcast(self, x, shape, axes):
        return self.op("broadcast_in_dim", x, to=x.type.with_shape(shape), broadcast_dimensions=tuple(axes))

    def slice(self, x, starts, sizes, strides=None):
        limits = tuple(start + size for start, size in zip(starts, sizes, strict=True))
        strides = tuple(strides or [1] * len(sizes))
        return self.op("slice", x, start_indices=tuple(starts), limit_indices=limits, strides=strides)

    def pad(self, x, low, high, interior):
        value = self.splat(0, (), x.type.element) if self.chance(0.6) else self.fresh((), x.type.element)
        edges = {"edge_padding_low": tuple(low), "edge_padding_high": tuple(high)}
        return self.op("pad", x, value, interior_padding=tuple(interior), **edges)

    def compare(self, direction, x, y, total=False):
        kind = "TOTALORDER" if total and x.type.is_float else None
        return self.op("compare", x, y, comparison_direction=direction, compare_type=kind)

    def region(self, types, fill):
        """`fill(*arguments)` returns what the region does. What it adds to the pool is gone afterwards."""
        outer, pool, block = self.b, list(self.pool), Block(types)
        self.b, self.depth = Builder(block), self.depth + 1
        try:
            self.ops("return", *fill(*block.arguments))
        finally:
            self.b, self.pool, self.depth = outer, pool, self.depth - 1
        return Region(block)

    def combiner(self, name, element):
        return self.region([TensorType((), element)] * 2, lambda x, y: [self.op(name, x, y)])
