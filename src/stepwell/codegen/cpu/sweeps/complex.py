"""There are no vectors of complex numbers, so a nest reads and writes their parts as separate floats."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from stepwell.builders.loops import LoopBuilder
from stepwell.ir import Block, Builder, Value
from stepwell.ir.types import ComplexType
from stepwell.nests.access import Access
from stepwell.nests.nest import Nest, Output, is_array

_PARTS = ("complex.re", "complex.im")


def split_complex(nest: Nest, lb: LoopBuilder, as_parts: Callable[[Value], Value]) -> Nest:
    """The same nest on real numbers. `as_parts` gives a buffer of complex numbers as one of floats."""
    values = [*nest.inputs, *(output.value for output in nest.outputs), *(r for op in nest.ops for r in op.results)]
    if not any(value.type.is_complex for value in values):
        return nest
    b, mapping = Builder(Block(), None, nest.op.location), dict[Value, Value]()

    def halves(access: Access) -> list[Access]:
        assert access.source is not None
        doubled = Access(
            as_parts(access.source),
            2 * access.offset,
            tuple(2 * stride for stride in access.strides),
            tuple(jump._replace(amount=2 * jump.amount) for jump in access.jumps),
            tuple((value, 2 * factor) for value, factor in access.base),
        )
        return [doubled, doubled.moved(1)]

    def joined(value: Value) -> list[Value]:
        assert isinstance(value.type, ComplexType)
        pair = [Value(value.type.part), Value(value.type.part)]
        mapping[value] = b.value("complex.create", pair, value.type)
        return pair

    def parts(value: Value) -> list[Value]:
        assert isinstance(value.type, ComplexType)
        if (create := value.made_by("complex.create")) is not None:
            return create.operands
        return [b.value(name, [value], value.type.part) for name in _PARTS]

    inputs = {}
    for value, access in nest.inputs.items():
        if not value.type.is_complex:
            inputs[value] = access
        elif access.source is not None and not is_array(access.source):
            mapping[value] = access.source
        else:
            inputs.update(zip(joined(value), halves(access), strict=True))
    accumulators = [joined(o.accumulator) if o.accumulator and o.value.type.is_complex else None for o in nest.outputs]
    for op in nest.ops:
        if op.name in _PARTS:
            mapping[op.result] = parts(mapping.get(op.operands[0], op.operands[0]))[_PARTS.index(op.name)]
        else:
            b.clone(op, mapping)
    outputs = []
    for output, pair in zip(nest.outputs, accumulators, strict=True):
        value = mapping.get(output.value, output.value)
        if not isinstance(value.type, ComplexType):
            outputs.append(replace(output, value=value))
            continue
        for number, (access, part) in enumerate(zip(halves(output.access), parts(value), strict=True)):
            start = lb.value(_PARTS[number], [output.start], value.type.part) if output.start else None
            outputs.append(Output(access, part, pair[number] if pair else None, start))
    results = {output.value for output in outputs}
    for op in reversed(b.block.ops):
        if op.is_dead and not results.intersection(op.results):
            op.erase()
    return Nest(nest.op, nest.sizes, inputs, b.block.ops, outputs)
