"""bitcast_convert between widths, and to or from complex numbers. The first piece holds the lowest bits."""

from __future__ import annotations

from stepwell.builders.arrays import Array, apply, iota, stack, zeros
from stepwell.ir import Builder, Operation, Outcome, Type, rewrite
from stepwell.ir.types import ComplexType, IntegerType, i1


def _unsigned(element: Type) -> Type:
    return i1 if element.width == 1 else IntegerType(element.width, "ui")


def reinterpret(x: Array, type_: Type) -> Array:
    """The bits of `x`, in order, as a tensor of another type."""
    if isinstance(x.element, ComplexType):
        x = stack([x.real, x.imag], -1)
    if isinstance(type_.element, ComplexType):
        parts = reinterpret(x, type_.with_shape([*type_.shape, 2]).with_element(type_.element.part))
        return apply("complex", parts.along(-1, 0), parts.along(-1, 1))
    source, target = _unsigned(x.element), _unsigned(type_.element)
    bits = x.bitcast(source)
    if source.width > target.width:
        shifts = iota(x.b, [source.width // target.width], 0, source) * target.width
        bits = (bits.reshape(*x.shape, 1) >> shifts & ((1 << target.width) - 1)).astype(target)
    elif source.width < target.width:
        count = target.width // source.width
        bits = (bits.reshape(-1, count).astype(target) << iota(x.b, [count], 0, target) * source.width).sum(1)
    return bits.reshape(*type_.shape).bitcast(type_.element)


@rewrite("stablehlo.bitcast_convert")
def bitcast_convert(op: Operation, b: Builder) -> Outcome:
    source, target = op.operands[0].type, op.result.type
    if source.element.width == target.element.width and not source.is_complex and not target.is_complex:
        return None
    if not source.is_static or not target.is_static:
        return None
    return (
        reinterpret(Array(b, op.operands[0]), target) if target.size else zeros(b, target.shape, target.element)
    ).value


REWRITES = [bitcast_convert]
