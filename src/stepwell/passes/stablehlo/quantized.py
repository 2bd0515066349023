"""The pass `stablehlo-dequantize`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell.dialects import func
from stepwell.dialects.stablehlo import constant
from stepwell.dialects.stablehlo.declare import MOVES
from stepwell.dialects.stepwell import ENCODING
from stepwell.ir import Builder, Context, Dense, Operation, Type, Value, register_pass
from stepwell.ir.types import FunctionType, QuantizedType, i32, i64

_CARRIERS = (
    "all_gather all_to_all bitcast_convert case collective_broadcast collective_permute composite custom_call "
    "get_dimension_size if optimization_barrier recv return send while"
)
_ON_STORAGE = MOVES | {f"stablehlo.{name}" for name in _CARRIERS.split()}
"""They pass stored integers on without reading them as numbers."""
_CONVERTS = ("stablehlo.convert", "stablehlo.uniform_dequantize", "stablehlo.uniform_quantize")


def _stored(type_: Type) -> Type:
    element = type_.element
    return type_.with_element(element.storage) if isinstance(element, QuantizedType) else type_


def _parameter(b: Builder, values: Sequence[Any], axis: int | None, type_: Type) -> Value:
    """One value for the whole tensor, or one for each position along an axis, spread over `type_`."""
    if axis is None:
        return constant(b, values[0], type_)
    vector = constant(b, np.array(values), type_.with_shape([len(values)]))
    return b.value("stablehlo.broadcast_in_dim", [vector], type_, broadcast_dimensions=(axis,))


def _convert(b: Builder, x: Value, element: Type) -> Value:
    return x if x.type.element is element else b.value("stablehlo.convert", [x], x.type.with_element(element))


def _dequantize(b: Builder, x: Value, element: Type) -> Value:
    """(x - zero point) * scale"""
    if not isinstance(element, QuantizedType):
        return x
    if any(element.zero_points):
        x = _convert(b, x, i32 if element.width < 32 else i64)
        x = b.value("stablehlo.subtract", [x, _parameter(b, element.zero_points, element.axis, x.type)])
    x = _convert(b, x, element.expressed)
    return b.value("stablehlo.multiply", [x, _parameter(b, element.scales, element.axis, x.type)])


def _quantize(b: Builder, x: Value, element: Type) -> Value:
    """round(x / scale + zero point), within the limits of the storage"""
    if not isinstance(element, QuantizedType):
        return _convert(b, x, element)
    x = _convert(b, x, element.expressed)
    x = b.value("stablehlo.divide", [x, _parameter(b, element.scales, element.axis, x.type)])
    x = b.value("stablehlo.add", [x, _parameter(b, element.zero_points, element.axis, x.type)])
    x = _convert(b, b.value("stablehlo.round_nearest_even", [x]), element.storage)
    least, greatest = (constant(b, limit, x.type) for limit in element.limits)
    return b.value("stablehlo.minimum", [b.value("stablehlo.maximum", [x, least]), greatest])


def _requantize(b: Builder, x: Value, source: Type, target: Type) -> Value:
    return x if source is target else _quantize(b, _dequantize(b, x, source), target)


class _Lowering:
    """Rewrites ops whose values have already been given their storage types."""

    def __init__(self, quantized: dict[Value, Type]) -> None:
        self._quantized = quantized

    def _element(self, value: Value) -> Type:
        return self._quantized.get(value, value.type.element)

    def lower(self, op: Operation) -> None:
        elements = {self._quantized[x] for x in (*op.operands, *op.results) if x in self._quantized}
        if not elements:
            return
        if isinstance(dense := op.attributes.get("value"), Dense):
            type_ = dense.type.with_element(_stored(elements.pop()))
            op.attributes["value"] = Dense(type_, dense.data, dense.resource)
        elif not op.name.startswith(("stablehlo.", "chlo.")) or op.name in _ON_STORAGE:
            return
        elif op.name in _CONVERTS:
            x, result = op.operands[0], op.result
            self._replace(result, _requantize(Builder.before(op), x, self._element(x), self._element(result)))
            op.erase()
        elif op.regions:
            self._adapt_to_body(op)
        else:
            self._compute_in_floats(op)

    def _replace(self, old: Value, new: Value, users: Sequence[Operation] | None = None) -> None:
        """Make the users of `old` take `new`, and read it as they read `old`."""
        if old in self._quantized:
            self._quantized[new] = self._quantized[old]
        old.replace_uses(new, users)

    def _compute_in_floats(self, op: Operation) -> None:
        before, after = Builder.before(op), Builder.after(op)
        op.set_operands([_dequantize(before, x, self._element(x)) for x in op.operands])
        for result in op.results:
            if isinstance(element := self._element(result), QuantizedType):
                users, result.type = list(result.uses), result.type.with_element(element.expressed)
                self._replace(result, _quantize(after, result, element), users)

    def _adapt_to_body(self, op: Operation) -> None:
        """The body of a reduction, scatter, sort or map may quantize its scalars otherwise than the op's tensors."""
        before, after = Builder.before(op), Builder.after(op)
        pairs = zip(op.operands, _arguments_for_operands(op), strict=True)
        op.set_operands([_requantize(before, x, self._element(x), self._element(y)) for x, y in pairs])
        made = op.body.arguments[::2] if op.name == "stablehlo.sort" else op.regions[-1].entry.terminator.operands
        for number, result in enumerate(op.results):
            source, target = self._element(made[number % len(made)]), self._element(result)
            users, result.type = list(result.uses), _stored(result.type.with_element(source))
            self._replace(result, _requantize(after, result, source, target), users)


def _arguments_for_operands(op: Operation) -> list[Value]:
    """For each operand, the argument of the op's body that receives its elements, or else the operand itself."""
    arguments, count = op.regions[-1].entry.arguments, len(op.results)
    match op.name.removeprefix("stablehlo."):
        case "reduce" | "reduce_window" | "map":
            return arguments
        case "sort":
            return arguments[::2]
        case "scatter":
            return [*arguments[:count], op.operands[count], *arguments[count:]]
        case "select_and_scatter":
            return [op.operands[0], *arguments]
    return arguments[:1] * len(op.operands)


def _record_signature(function: Operation) -> None:
    type_ = function["function_type"]
    stored = FunctionType(map(_stored, type_.inputs), map(_stored, type_.results))
    if stored is not type_:
        func.edit_attributes(function, lambda old, each: [each if _stored(old) is old else {ENCODING: old} | each])
        function.attributes["function_type"] = stored


@register_pass("stablehlo-dequantize")
def stablehlo_dequantize(module: Operation, context: Context) -> None:
    """Replace quantized tensors by their stored integers, and ops on them by dequantize, compute and quantize.

    %r = stablehlo.tanh %x : tensor<4x!quant.uniform<i8:f32, 0.5:3>>

    becomes, on tensor<4xi8>

    %t = tanh(convert(%x - 3) * 0.5)
    %r = convert(round_nearest_even(%t / 0.5 + 3))
    """
    for function in module.walk("func.func"):
        _record_signature(function)
    if not any(isinstance(type_.element, QuantizedType) for type_ in module.types()):
        return
    ops = module.walk()
    quantized: dict[Value, Type] = {}
    for op in ops:
        arguments = [x for region in op.regions for block in region.blocks for x in block.arguments]
        for value in (*op.results, *arguments):
            if isinstance(value.type.element, QuantizedType):
                quantized[value], value.type = value.type.element, _stored(value.type)
    lowering = _Lowering(quantized)
    for op in ops:
        lowering.lower(op)
