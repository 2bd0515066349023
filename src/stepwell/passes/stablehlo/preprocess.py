"""The pass `stablehlo-preprocess`, which brings contractions into the form that the later passes expect."""

from __future__ import annotations

from stepwell.builders.arrays import Array
from stepwell.dialects.stablehlo import ConvDimensions
from stepwell.dialects.stablehlo.contractions import algorithm_of
from stepwell.ir import Builder, Context, Declined, Operation, Outcome, Value, apply_rewrites, register_pass, rewrite
from stepwell.ir.types import i1
from stepwell.passes.stablehlo.canonicalize import preserves_values
from stepwell.passes.stablehlo.folding import is_quantized


def _narrow(op: Operation, operand: Value) -> Value | Declined | None:
    """The source of the convert that made the operand, if the contraction can read it with the same result."""
    convert = operand.made_by("stablehlo.convert")
    if convert is None or is_quantized(op):
        return None
    source, wide, result = convert.operands[0].type.element, operand.type.element, op.result.type.element
    if source is i1:
        return Declined("a contraction of booleans is logical, not arithmetic")
    if not preserves_values(source, wide):
        return Declined(f"the convert from {source} to {wide} can change a value")
    if not preserves_values(wide, result):
        return Declined(f"the result's {result} is narrower than {wide}")
    return convert.operands[0]


@rewrite("stablehlo.dot", "stablehlo.dot_general")
def fold_convert_into_dot(op: Operation, b: Builder) -> Outcome:
    """dot(convert(x), y) -> dot(x, y): each operand of a dot is converted by its own type."""
    outcomes = [_narrow(op, operand) for operand in op.operands]
    if not any(isinstance(outcome, Value) for outcome in outcomes):
        return outcomes[0] or outcomes[1]
    op.set_operands(new if isinstance(new, Value) else old for new, old in zip(outcomes, op.operands, strict=True))
    return op


@rewrite("stablehlo.dot_general")
def round_as_the_algorithm_says(op: Operation, b: Builder) -> Outcome:
    """dot(x, y) with bf16 precision types -> dot(convert(x), convert(y))"""
    algorithm = algorithm_of(op)
    pairs = list(zip(op.operands, algorithm.operands, strict=True)) if algorithm else []
    if all(preserves_values(x.type.element, type_) for x, type_ in pairs):
        return None
    op.set_operands(x if preserves_values(x.type.element, t) else Array(b, x).astype(t).value for x, t in pairs)
    return op


@rewrite("stablehlo.convolution")
def fold_converts_into_convolution(op: Operation, b: Builder) -> Outcome:
    """convolution(convert(x), convert(w)) -> convolution(x, w), if x and w have one element type."""
    x, kernel = (_narrow(op, operand) for operand in op.operands)
    if isinstance(x, Value) and isinstance(kernel, Value) and x.type.element is kernel.type.element:
        op.set_operands([x, kernel])
        return op
    if isinstance(x, Value) or isinstance(kernel, Value):
        return Declined("the input and the kernel would have different element types")
    return x or kernel


@rewrite("stablehlo.convolution")
def put_features_last(op: Operation, b: Builder) -> Outcome:
    old: ConvDimensions = op["dimension_numbers"]
    last = op.result.type.rank - 1
    spatial = tuple(range(1, last))
    new = ConvDimensions(0, last, spatial, last - 1, last, tuple(range(last - 1)), 0, last, spatial)
    if old == new:
        return None
    if is_quantized(op):
        return Declined("it is quantized")
    x, kernel = (Array(b, operand) for operand in op.operands)
    operands = [x.transpose(*old.input_order).value, kernel.transpose(*old.kernel_order).value]
    type_ = op.result.type.with_shape(op.result.shape[axis] for axis in old.output_order)
    result = Array(b, b.value(op.name, operands, type_, **(op.attributes | {"dimension_numbers": new})))
    return result.transpose(*map(old.output_order.index, range(last + 1))).value


@register_pass("stablehlo-preprocess")
def stablehlo_preprocess(module: Operation, context: Context) -> None:
    """Honour each dot's algorithm, fold widening converts into contractions, and give convolutions one layout.

    %wide = stablehlo.convert %x : (tensor<4x8xbf16>) -> tensor<4x8xf32>
    %d = stablehlo.dot %wide, %y
    %c = stablehlo.convolution(%i, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0]

    becomes

    %d = stablehlo.dot %x, %y
    %t = stablehlo.convolution(transpose(%i), transpose(%k)) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f]
    %c = stablehlo.transpose %t, dims = [0, 2, 1]
    """
    apply_rewrites(
        module,
        [round_as_the_algorithm_says, fold_convert_into_dot, fold_converts_into_convolution, put_features_last],
        context,
    )
