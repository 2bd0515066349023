"""Rules for what the first passes take away: calls, tuples, quantized types, computed shapes and compound ops."""

import numpy as np
from differential.draft import require, u8, u32, u64
from differential.rules import as_float, grow, kind, rule

from stepwell.dialects import func
from stepwell.ir import Block, Builder, Dense, TensorType
from stepwell.ir.types import QuantizedType, TupleType, f32, i4, i8, i32, integer_range


@rule(3)
def call(d, x):
    """A private function, called once or twice. Its own inputs are constants."""
    require(d.depth < 2)
    operands = [x, d.recent()][: d.between(1, 2)]
    outer, block = (d.b, d.pool, d.in_callee), Block([y.type for y in operands])
    d.b, d.pool, d.in_callee, d.depth = Builder(block), list(block.arguments), True, d.depth + 1
    try:
        grow(d, d.between(1, 3))
        results = [d.recent(), d.convert(d.fit(d.recent(), x.shape), x.type.element)]
        d.b.op("func.return", results)
    finally:
        (d.b, d.pool, d.in_callee), d.depth = outer, d.depth - 1
    name, types = f"callee{len(list(d.module.body))}", [y.type for y in results]
    func.new_function(Builder(d.module.body), name, block, types, sym_visibility="private")
    made = d.b.op("func.call", operands, types, callee=name).results
    again = d.b.op("func.call", [made[1], *operands[1:]], types, callee=name).results if d.chance(0.6) else []
    return [*made, *again]


@rule(1)
def through_a_tuple(d, x):
    members = [x, d.recent()]
    whole = d.op("tuple", *members, to=TupleType(tuple(y.type for y in members)))
    return [d.op("get_tuple_element", whole, to=y.type, index=i) for i, y in d.shuffled(list(enumerate(members)))]


def _quantized_type(d, x, storage, per_axis=False):
    axis = d.between(0, x.type.rank - 1) if per_axis else None
    count, limits = 1 if axis is None else x.shape[axis], integer_range(storage)
    require(0 < count < 100)
    scales = tuple(float(np.float32(d.choice([0.5, 0.25, 0.1, 0.037, 3]))) for _ in range(count))
    zeros = tuple(d.choice([0, 0, d.between(*limits)]) for _ in range(count))
    return x.type.with_element(QuantizedType(storage, f32, scales, zeros, axis, limits))


@rule(2)
def quantized(d, x):
    x, storage = d.convert(x, f32), d.choice([i8, i8, u8, i4])
    per_axis = bool(x.shape) and d.chance(0.3)
    y = d.op("uniform_quantize", x, to=_quantized_type(d, x, storage, per_axis))
    if not per_axis and d.chance(0.7):
        other = d.op("uniform_quantize", d.operand(x.shape, f32), to=y.type)
        y = d.op(d.choice(["add", "subtract", "multiply", "maximum"]), y, other, to=y.type)
    if d.chance(0.3):
        y = d.op("uniform_quantize", y, to=_quantized_type(d, x, storage))
    return d.op("uniform_dequantize", y, to=x.type)


def _numbers(d, values):
    type_ = TensorType([len(values)], i32)
    return d.op("constant", value=Dense(type_, np.array(values, np.int32)))


def _shape_of(d, x):
    sizes = [d.reshape(d.op("get_dimension_size", x, dimension=axis), [1]) for axis in range(x.type.rank)]
    return d.op("concatenate", *sizes, dimension=0)


@rule(3)
def computed_shape(d, x):
    """The ops that JAX writes for polymorphic shapes."""
    require(x.shape and kind(x) != "b")
    rank, shape, way = x.type.rank, _shape_of(d, x), d.choice(["reshape", "iota", "broadcast", "slice", "pad"])
    zeros, ones = (_numbers(d, [n] * rank) for n in (0, 1))
    if way == "reshape":
        return d.op("dynamic_reshape", x, d.op("reverse", shape, dimensions=(0,)), to=x.type.with_shape(x.shape[::-1]))
    if way == "iota":
        positions = d.op("dynamic_iota", shape, to=x.type.with_element(i32), iota_dimension=d.between(0, rank - 1))
        return d.op("add", x, d.convert(positions, x.type.element))
    if way == "broadcast":
        row = d.fresh(x.shape[-1:], x.type.element)
        return d.op("add", x, d.op("dynamic_broadcast_in_dim", row, shape, to=x.type, broadcast_dimensions=(rank - 1,)))
    if way == "slice":
        half = d.op("divide", shape, _numbers(d, [2] * rank))
        return d.op("real_dynamic_slice", x, half, shape, ones, to=x.type.with_shape([n - n // 2 for n in x.shape]))
    padded = x.type.with_shape([n + 1 for n in x.shape])
    return d.op("dynamic_pad", x, d.fresh((), x.type.element), *d.shuffled([zeros, ones]), zeros, to=padded)


@rule(1)
def batch_norm(d, x):
    require(x.shape and x.type.size)
    x, axis = as_float(d, x), d.between(0, x.type.rank - 1)
    scale, offset, mean, spread = (d.fresh([x.shape[axis]], x.type.element) for _ in range(4))
    details = {"epsilon": 0.125, "feature_index": axis}
    if d.chance(0.4):
        return d.ops("batch_norm_training", x, scale, offset, **details)[::-1]
    if d.chance(0.4):
        gradient = d.operand(x.shape, x.type.element)
        return d.ops("batch_norm_grad", x, scale, mean, d.op("abs", spread), gradient, **details)[::-1]
    return d.op("batch_norm_inference", x, scale, offset, mean, d.op("abs", spread), **details)


@rule(1)
def map_(d, x):
    require(kind(x) in "if")
    scalar = x.type.with_shape(())
    region = d.region([scalar] * 2, lambda a, b: [d.op("maximum", d.op("multiply", a, b), a)])
    return d.op("map", x, d.operand(x.shape, x.type.element), regions=[region], dimensions=tuple(range(x.type.rank)))


@rule(1)
def cholesky(d, x):
    size, batch = d.size(20), x.shape[:1] if x.shape and x.shape[0] < 20 else ()
    root = d.data.standard_normal((*batch, size, size))
    matrix = root @ root.swapaxes(-1, -2) / max(size, 1) + np.eye(size)
    return d.op("cholesky", d.input(matrix.astype(np.float32), f32), lower=d.chance(0.5))


@rule(1)
def random_bits(d, x):
    state, bits = d.fresh([2], u64), x.type.with_element(d.choice([u32, u32, u64, u8]))
    algorithm = d.choice(["THREE_FRY", "PHILOX"])
    return d.b.op("stablehlo.rng_bit_generator", [state], [state.type, bits], rng_algorithm=algorithm).results
