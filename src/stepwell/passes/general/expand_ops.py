"""The pass `expand-ops`. An op that is short for a few others is written out here, so no later pass need know it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from stepwell.builders.indices import ravel
from stepwell.dialects import affine, memref, tensor
from stepwell.dialects.arith import as_value, convert
from stepwell.dialects.constraints import types_of
from stepwell.dialects.type_sets import TENSOR
from stepwell.dialects.views import Mixed
from stepwell.errors import CompileError
from stepwell.ir import DYNAMIC, Builder, Context, Operation, Type, Value, register_pass
from stepwell.ir.affine import dim
from stepwell.ir.types import FLOATS, ComplexType, IntegerType, f64, index

Expansion = Callable[..., Sequence[Value]]
"""`(op, builder, *operands)` gives the op's results."""


def _select(b: Builder, test: str, x: Value, yes: Value, no: Value) -> Value:
    return b.value("arith.select", [b.value(test, [x]), yes, no])


def _flush_denormals(op: Operation, b: Builder, x: Value) -> list[Value]:
    zero = b.value("math.copysign", [b.value("arith.subf", [x, x]), x])
    return [_select(b, "math.isnormal", x, x, _select(b, "math.isfinite", x, zero, x))]


def _extreme_number(op: Operation, b: Builder, x: Value, y: Value) -> list[Value]:
    extreme = b.value(op.name.replace("numf", "f"), [x, y])
    return [_select(b, "math.isnan", x, y, _select(b, "math.isnan", y, x, extreme))]


def _scaled(name: str, op: Operation, b: Builder, x: Value, scale: Value) -> list[Value]:
    """The scale is rounded to a power of two, and applied in the wider of the two types."""
    wide = max(x.type.element, op.result.type.element, key=lambda element: element.width)
    operands = [convert(b, each, wide) for each in (x, convert(b, scale, FLOATS["f8E8M0FNU"]))]
    return [convert(b, b.value(name, operands), op.result.type.element)]


def _integer_power(op: Operation, b: Builder, z: Value, exponent: Value) -> list[Value]:
    """In f64, as f32 does not hold every exponent."""
    return [convert(b, b.value("complex.pow", [convert(b, each, ComplexType(f64)) for each in (z, exponent)]), z.type)]


def _bitcast(b: Builder, x: Value, type_: Type) -> Value:
    return x if x.type is type_ else b.value("arith.bitcast", [x], type_)


def _complex_bitcast(op: Operation, b: Builder, x: Value) -> list[Value]:
    """The real part is the low half of the bits."""
    type_ = op.result.type
    if x.type is type_:
        return [x]
    whole, half = IntegerType(type_.width), IntegerType(type_.width // 2)
    shift = b.constant(half.width, whole)
    if isinstance(type_, ComplexType):
        bits = _bitcast(b, x, whole)
        halves = bits, b.value("arith.shrui", [bits, shift])
        return [b.value("complex.create", [_bitcast(b, convert(b, each, half), type_.part) for each in halves])]
    parts = (b.value(name, [x]) for name in ("complex.re", "complex.im"))
    low, high = (convert(b, _bitcast(b, part, half), whole, unsigned=True) for part in parts)
    return [_bitcast(b, b.value("arith.ori", [low, b.value("arith.shli", [high, shift])]), type_)]


def _radices(op: Operation, b: Builder) -> list[Value]:
    type_, sizes = op.results[0].type, [as_value(b, size) for size in affine.inner_basis(op)]
    return sizes if type_ is index else [b.value("vector.broadcast", [size], type_) for size in sizes]


def _delinearize(op: Operation, b: Builder, rest: Value, *_: Value) -> list[Value]:
    digits = []
    for radix in reversed(_radices(op, b)):
        quotient = b.value("arith.floordivsi", [rest, radix])
        digits.append(b.value("arith.subi", [rest, b.value("arith.muli", [quotient, radix])]))
        rest = quotient
    return [rest, *reversed(digits)]


def _count(b: Builder, sizes: Mixed) -> Value:
    """The product as a float, which cannot wrap around to a small number."""
    factors = (convert(b, as_value(b, size), f64, unsigned=True) for size in sizes)
    return functools.reduce(lambda x, y: b.value("arith.mulf", [x, y]), factors, b.constant(1, f64))


def _reshape(op: Operation, b: Builder, source: Value, shape: Value) -> list[Value]:
    type_ = op.result.type
    sizes = [
        convert(b, b.value("memref.load", [shape, b.constant(axis)]), index) if size == DYNAMIC else size
        for axis, size in enumerate(type_.shape)
    ]
    if not (source.type.is_static and type_.is_static):
        agree = b.value("arith.cmpf", [_count(b, sizes), _count(b, tensor.sizes(b, source))], predicate="oeq")
        b.op("cf.assert", [agree], msg="'memref.reshape' would change the number of elements")
    strides: list[int | Value] = [1]
    for size in reversed(sizes):
        strides.insert(0, affine.apply(b, dim(0) * dim(1), [strides[0], size]))
    view = memref.reinterpret_cast(b, source, 0, sizes, strides[1:])
    view.type = type_  # Its dynamic strides are those of a dense memref, which only this op knows.
    return [view]


def _unrealized_cast(op: Operation, b: Builder, *inputs: Value) -> Sequence[Value]:
    if types_of(inputs) == types_of(op.results):
        return inputs
    types = types_of([*inputs, *op.results])
    are_integers = all(TENSOR.holds(type_) and isinstance(type_.element, IntegerType) for type_ in types)
    if (
        len(inputs) != 1
        or len(op.results) != 1
        or not are_integers
        or len({(t.shape, t.element.width) for t in types}) > 1
    ):
        raise op.error("can only change the signedness of a tensor", CompileError)
    return [b.value("tensor.bitcast", inputs, op.result.type)]


_EXPANSIONS: dict[str, Expansion] = {
    "affine.delinearize_index": _delinearize,
    "affine.linearize_index": lambda op, b, *_: [ravel(b, op.group("multi_index"), _radices(op, b))],
    "arith.convertf": lambda op, b, x: [convert(b, x, op.result.type.element)],
    "arith.flush_denormals": _flush_denormals,
    "arith.maximumnumf": _extreme_number,
    "arith.minimumnumf": _extreme_number,
    "arith.scaling_extf": functools.partial(_scaled, "arith.mulf"),
    "arith.scaling_truncf": functools.partial(_scaled, "arith.divf"),
    "arith.subui_extended": lambda op, b, *xs: [b.value("arith.subi", xs), b.value("arith.cmpi", xs, predicate="ult")],
    "builtin.unrealized_conversion_cast": _unrealized_cast,
    "complex.bitcast": _complex_bitcast,
    "complex.powi": _integer_power,
    "math.sincos": lambda op, b, x: [b.value("math.sin", [x]), b.value("math.cos", [x])],
    "memref.assume_alignment": lambda op, b, buffer: [buffer],
    "memref.reshape": _reshape,
}


@register_pass("expand-ops")
def expand_ops(module: Operation, context: Context) -> None:
    """Write the ops of MLIR's own dialects that are short for a few others as those.

    %s, %c = math.sincos %x : f32    ->    %s = math.sin %x : f32
                                           %c = math.cos %x : f32
    """
    for op in module.walk(*_EXPANSIONS):
        op.replace(_EXPANSIONS[op.name](op, Builder.before(op), *op.operands))
