"""dot_general and convolution: a fill, and one `linalg.generic` that ends in `total + x * y`."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import linalg, tensor
from stepwell.dialects.stablehlo import window
from stepwell.dialects.stablehlo.constraints import real_part
from stepwell.dialects.stablehlo.contractions import algorithm_of
from stepwell.dialects.stepwell import PRECISION
from stepwell.ir import Affine, AffineMap, Builder, Operation, Type, Value
from stepwell.ir.affine import dim
from stepwell.ir.types import ComplexType, FloatType, bf16, f32, f64
from stepwell.passes.to_linalg import scalars
from stepwell.passes.to_linalg.scalars import is_narrow_float, signless
from stepwell.passes.to_linalg.scope import Rule, Scope
from stepwell.passes.to_linalg.tensors import converted, filled, flipped, padded


def _accumulator(op: Operation) -> Type:
    """The result's element type, or a wider one: at least f32, and never narrower than a float operand."""
    element = op.result.type.element
    wanted = [algorithm.accumulation] if (algorithm := algorithm_of(op)) else []
    if not element.is_integer and f64 in (*wanted, *(real_part(x.type.element) for x in op.operands)):
        return ComplexType(f64) if element.is_complex else f64
    return f32 if is_narrow_float(element) else element


def _own_precision(op: Operation) -> str | None:
    """An op that asks for more than DEFAULT is exact, whatever the options allow."""
    if algorithm := algorithm_of(op):
        return "medium" if algorithm.operands == (bf16, bf16) else "highest"
    return "highest" if {"HIGH", "HIGHEST"} & set(op["precision_config"] or ()) else None


def _factor(b: Builder, x: Value, source: Type, result: Type, total: Type) -> Value:
    """An operand's element in the accumulator's type. An integer is rounded to a narrow result's type on the way."""
    if source.is_integer and isinstance(result, FloatType) and source.width > result.mantissa_bits + 1:
        x, source = scalars.convert(b, x, source, result), result
    return scalars.convert(b, x, source, total)


def _contract(
    op: Operation, b: Builder, factors: Sequence[Value], indices: Sequence[Sequence[Affine]], shape: Sequence[int]
) -> Value:
    """The loops are the axes of `shape`, and then whichever others the factors' `indices` mention."""
    element, wide = op.result.type.element, _accumulator(op)
    loops = max((position + 1 for each in indices for index in each for position in index.dims()), default=0)

    def body(inner: Builder, x: Value, y: Value, total: Value) -> list[Value]:
        x, y = (_factor(inner, z, old.type.element, element, wide) for z, old in zip((x, y), op.operands, strict=True))
        product = scalars.apply(inner, "stablehlo.multiply", wide, x, y)
        if wide is f32 and product.owner and (precision := _own_precision(op)):
            product.owner.attributes[PRECISION] = precision
        return [scalars.apply(inner, "stablehlo.add", wide, total, product)]

    maps = [*(AffineMap(loops, tuple(each)) for each in indices), AffineMap.select(loops, range(len(shape)))]
    iterators = ["parallel"] * len(shape) + ["reduction"] * (loops - len(shape))
    zeros = filled(b, shape, b.constant(0, signless(wide)))
    return converted(b, linalg.generic(b, factors, [zeros], maps, iterators, body).result, wide, element)


def _zeros(op: Operation, b: Builder) -> Value:
    return filled(b, op.result.shape, b.constant(0, signless(op.result.type.element)))


def dot_general(op: Operation, b: Builder, scope: Scope) -> Value:
    if not op.operands[0].type.size:
        return _zeros(op, b)
    numbers, rank = op["dot_dimension_numbers"], op.result.type.rank
    free_loops = iter(range(len(numbers.lhs_batching_dimensions), rank))

    def indices(x: Value, batch: Sequence[int], summed: Sequence[int]) -> list[Affine]:
        loop_of = {axis: i for i, axis in enumerate(batch)} | {axis: rank + i for i, axis in enumerate(summed)}
        return [dim(loop_of[axis] if axis in loop_of else next(free_loops)) for axis in range(x.type.rank)]

    left = indices(op.operands[0], numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions)
    right = indices(op.operands[1], numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions)
    return _contract(op, b, scope.all(op.operands), [left, right], op.result.shape)


def _split(shape: Sequence[int], axis: int, groups: int) -> list[int]:
    return [*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :]]


def convolution(op: Operation, b: Builder, scope: Scope) -> Value:
    """With groups, the axes that they divide are split in two, and the groups get a loop of their own."""
    (x, kernel), numbers, frame = scope.all(op.operands), op["dimension_numbers"], window(op)
    if not kernel.type.size:
        return _zeros(op, b)
    rank, feature = x.type.rank, numbers.output_feature_dimension
    groups = op["feature_group_count"] * op["batch_group_count"]
    shape = _split(op.result.shape, feature, groups) if groups > 1 else list(op.result.shape)
    loop_of = [dim(axis + (groups > 1 and axis >= feature)) for axis in range(rank)]
    channel = dim(len(shape) + rank - 2)

    padding, steps = [(0, 0)] * rank, [1] * rank
    left, right = [channel] * rank, [channel] * rank
    left[numbers.input_batch_dimension] = loop_of[numbers.output_batch_dimension]
    right[numbers.kernel_output_feature_dimension] = loop_of[feature]
    for i, axis in enumerate(numbers.input_spatial_dimensions):
        padding[axis], steps[axis] = frame.padding[i], frame.base_dilations[i]
        tap = right[numbers.kernel_spatial_dimensions[i]] = dim(len(shape) + i)
        left[axis] = loop_of[numbers.output_spatial_dimensions[i]] * frame.strides[i] + tap * frame.window_dilations[i]

    x = padded(b, x, b.constant(0, x.type.element), padding, steps)
    kernel = flipped(
        b, kernel, [a for a, f in zip(numbers.kernel_spatial_dimensions, frame.reversal, strict=True) if f]
    )
    if groups > 1:
        axis = numbers.input_batch_dimension if op["batch_group_count"] > 1 else numbers.input_feature_dimension
        x = tensor.reshape(b, x, _split(x.shape, axis, groups))
        kernel = tensor.reshape(b, kernel, _split(kernel.shape, numbers.kernel_output_feature_dimension, groups))
        left.insert(axis, dim(feature))
        right.insert(numbers.kernel_output_feature_dimension, dim(feature))
    return tensor.reshape(b, _contract(op, b, [x, kernel], [left, right], shape), op.result.shape)


RULES: dict[str, Rule] = {"stablehlo.convolution": convolution, "stablehlo.dot_general": dot_general}
