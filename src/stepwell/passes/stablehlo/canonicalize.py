"""Simplifications of StableHLO. Each is exact, for -0.0, infinities and NaN too."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from stepwell.dialects.stablehlo import constant
from stepwell.ir import Builder, Dense, Operation, Region, Value, constant_of, splat_of
from stepwell.ir.definition import DEFINITIONS
from stepwell.ir.rewriter import Declined, Outcome, Rewrite, rewrite
from stepwell.ir.types import (
    FloatType,
    QuantizedType,
    TensorType,
    Type,
    bf16,
    f16,
    f32,
    f64,
    integer_range,
    wrap_integer,
)
from stepwell.passes.rules import Rule, rewrite_if, rewrites_in
from stepwell.passes.stablehlo.folding import FOLDABLE, fold, is_quantized

_IEEE = (f16, bf16, f32, f64)
_SHIFTS = ("shift_left", "shift_right_logical", "shift_right_arithmetic")


def _is_plain(op: Operation) -> bool:
    for value in op.operands + op.results:
        if not value.type.is_static or isinstance(value.type.element, QuantizedType):
            return False
    return True


def _simplifies(*names: str) -> Callable[[Rule], Rewrite]:
    """Declare a rewrite of StableHLO ops that sees only static shapes, and no quantized types."""
    return rewrite_if(_is_plain, *(f"stablehlo.{name}" for name in names))


def _splat(value: Value) -> Any:
    """The Python number in a splat constant of integers or real floats, or None."""
    dense = constant_of(value)
    if not isinstance(dense, Dense) or not dense.is_splat or value.type.is_complex:
        return None
    return float(dense.data) if value.type.is_float else int(dense.data)


def _producer(value: Value, name: str) -> Operation | None:
    op = value.made_by(f"stablehlo.{name}")
    return op if op and not is_quantized(op) and all(each.type.is_static for each in op.operands) else None


def preserves_values(source: Type, target: Type) -> bool:
    """Whether converting between real element types changes no value."""
    source, target = source.element, target.element
    if source is target:
        return True
    if source.is_integer and target.is_integer:
        (least, greatest), (lower, upper) = integer_range(source), integer_range(target)
        return lower <= least and greatest <= upper
    if not isinstance(target, FloatType) or target not in _IEEE:
        return False
    if isinstance(source, FloatType):
        # Of two formats with as many exponent bits, the one with another bias can hold larger or smaller numbers.
        has_range = source.exponent_bits < target.exponent_bits or (source is bf16 and target is f32)
        return has_range and source.mantissa_bits <= target.mantissa_bits
    return source.is_integer and max(map(abs, integer_range(source))) <= 2 ** (target.mantissa_bits + 1)


@rewrite(*(name for name in DEFINITIONS if name.startswith(("stablehlo.", "chlo.")) and not name.endswith("constant")))
def fold_empty_results(op: Operation, b: Builder) -> Outcome:
    """An op whose results have no elements computes nothing."""
    if not op.results or op.results[0].type.size:
        return None
    types = [result.type for result in op.results]
    if any(0 not in type_.shape or not type_.is_static for type_ in types):
        return None
    return [constant(b, 0, type_) for type_ in types] if op.is_pure and not is_quantized(op) else None


_IS_IDENTITY: dict[str, Callable[[Operation], bool]] = {
    "bitcast_convert": lambda op: True,
    "broadcast_in_dim": lambda op: op["broadcast_dimensions"] == tuple(range(op.result.type.rank)),
    "concatenate": lambda op: True,
    "convert": lambda op: True,
    "dynamic_slice": lambda op: True,
    "dynamic_update_slice": lambda op: not op.operands[1].type.size,
    "pad": lambda op: not any((*op["edge_padding_low"], *op["edge_padding_high"], *op["interior_padding"])),
    "real": lambda op: True,
    "reshape": lambda op: True,
    "reverse": lambda op: all(op.result.shape[axis] == 1 for axis in op["dimensions"]),
    "slice": lambda op: True,
    "transpose": lambda op: op["permutation"] == tuple(range(op.result.type.rank)),
}
"""Whether an op whose result has the type of its first operand is that operand."""


@_simplifies(*_IS_IDENTITY)
def drop_identity(op: Operation, b: Builder) -> Outcome:
    operand = op.operands[0]
    return operand if operand.type is op.result.type and _IS_IDENTITY[op.name.partition(".")[2]](op) else None


@rewrite(*FOLDABLE)
def fold_constants(op: Operation, b: Builder) -> Outcome:
    dense = fold(op)
    return None if dense is None else b.value("stablehlo.constant", value=dense)


def _neutral(name: str, type_: Type) -> float | None:
    """The y for which `x op y` is x."""
    if type_.is_integer:
        least, greatest = integer_range(type_)
        special = {"multiply": 1, "divide": 1, "maximum": least, "minimum": greatest, "and": wrap_integer(-1, type_)}
        return special.get(name, 0)
    floats = {"add": -0.0, "subtract": 0.0, "multiply": 1.0, "divide": 1.0, "maximum": -math.inf, "minimum": math.inf}
    return floats.get(name)


@_simplifies("add", "subtract", "multiply", "divide", "maximum", "minimum", "and", "or", "xor", *_SHIFTS)
def drop_neutral_operand(op: Operation, b: Builder) -> Outcome:
    """x * 1 -> x, and max(-inf, x) -> x. But x + 0.0 stays: it turns -0.0 into 0.0."""
    for x, y in (op.operands, op.operands[::-1]) if op.has("commutative") else (op.operands,):
        if (number := _splat(y)) is not None:
            neutral = _neutral(op.name.partition(".")[2], x.type)
            if neutral is not None and number == neutral and math.copysign(1, number) == math.copysign(1, neutral):
                return x
    return None


@_simplifies("multiply", "and", "or")
def keep_absorbing_operand(op: Operation, b: Builder) -> Outcome:
    """For integers, x * 0 -> 0 and x | -1 -> -1."""
    if not op.result.type.is_integer:
        return None
    absorbing = wrap_integer(-1, op.result.type) if op.name == "stablehlo.or" else 0
    return next((operand for operand in op.operands if _splat(operand) == absorbing), None)


@_simplifies("select")
def select_known(op: Operation, b: Builder) -> Outcome:
    predicate, on_true, on_false = op.operands
    choice = 1 if on_true is on_false else _splat(predicate)
    return None if choice is None else on_true if choice else on_false


@_simplifies("convert")
def merge_converts(op: Operation, b: Builder) -> Outcome:
    """convert(convert(x)) -> convert(x), if the inner one is exact and stays within integers or within floats."""
    first = _producer(op.operands[0], "convert")
    if first is None:
        return None
    source, middle = first.operands[0].type, first.result.type
    if source.is_float != middle.is_float or not preserves_values(source, middle):
        return None
    return b.value(op.name, first.operands, op.result.type)


@_simplifies("real", "imag")
def part_of_complex(op: Operation, b: Builder) -> Outcome:
    made = _producer(op.operands[0], "complex")
    return made and made.operands[op.name == "stablehlo.imag"]


@_simplifies("reshape")
def merge_reshapes(op: Operation, b: Builder) -> Outcome:
    first = _producer(op.operands[0], "reshape")
    return first and b.value(op.name, first.operands, op.result.type)


@_simplifies("transpose")
def merge_transposes(op: Operation, b: Builder) -> Outcome:
    first = _producer(op.operands[0], "transpose")
    if first is None:
        return None
    return b.value(op.name, first.operands, permutation=tuple(first["permutation"][axis] for axis in op["permutation"]))


@_simplifies("broadcast_in_dim")
def merge_broadcasts(op: Operation, b: Builder) -> Outcome:
    first = _producer(op.operands[0], "broadcast_in_dim")
    if first is None:
        return None
    axes = tuple(op["broadcast_dimensions"][axis] for axis in first["broadcast_dimensions"])
    return b.value(op.name, first.operands, op.result.type, broadcast_dimensions=axes)


def _slice(b: Builder, x: Value, starts: Sequence[int], shape: Sequence[int], strides: Sequence[int]) -> Value:
    limits = tuple(start + (size - 1) * step + 1 for start, size, step in zip(starts, shape, strides, strict=True))
    return b.value("stablehlo.slice", [x], start_indices=tuple(starts), limit_indices=limits, strides=tuple(strides))


@_simplifies("slice")
def merge_slices(op: Operation, b: Builder) -> Outcome:
    first = _producer(op.operands[0], "slice")
    if first is None:
        return None
    axes = range(op.result.type.rank)
    starts = [first["start_indices"][i] + op["start_indices"][i] * first["strides"][i] for i in axes]
    return _slice(b, first.operands[0], starts, op.result.shape, [first["strides"][i] * op["strides"][i] for i in axes])


@_simplifies("dynamic_slice")
def slice_at_constants(op: Operation, b: Builder) -> Outcome:
    """Constant start indices, clamped as they would be at run time, make a static slice."""
    x, *indices = op.operands
    starts = [_splat(index) for index in indices]
    if None in starts:
        return None
    shape = op.result.shape
    clamped = [min(max(start, 0), whole - size) for start, whole, size in zip(starts, x.shape, shape, strict=True)]
    return _slice(b, x, clamped, shape, [1] * len(shape))


@_simplifies("dynamic_update_slice")
def update_everything(op: Operation, b: Builder) -> Outcome:
    return op.operands[1] if op.operands[1].type is op.result.type else None


@_simplifies("concatenate")
def drop_empty_parts(op: Operation, b: Builder) -> Outcome:
    parts = [part for part in op.operands if part.type.size]
    return b.value(op.name, parts, dimension=op["dimension"]) if 0 < len(parts) < len(op.operands) else None


@_simplifies("iota")
def iota_of_one(op: Operation, b: Builder) -> Outcome:
    return constant(b, 0, op.result.type) if op.result.shape[op["iota_dimension"]] == 1 else None


@_simplifies("pad", "reduce")
def fill_for_empty_input(op: Operation, b: Builder) -> Outcome:
    """Padding nothing gives the padding value, and reducing nothing the initial value."""
    if op.operands[0].type.size:
        return None
    filled = []
    for scalar, result in zip(op.operands[len(op.results) :], op.results, strict=True):
        converted = b.value("stablehlo.convert", [scalar], TensorType((), result.type.element))
        filled.append(b.value("stablehlo.broadcast_in_dim", [converted], result.type, broadcast_dimensions=()))
    return filled


@rewrite("stablehlo.get_tuple_element")
def element_of_tuple(op: Operation, b: Builder) -> Outcome:
    made = op.operands[0].made_by("stablehlo.tuple")
    return made.operands[op["index"]] if made and made.operands[op["index"]].type is op.result.type else None


def taken_branch(op: Operation) -> Region | None:
    """The branch that an if or a case takes, if that is known."""
    choice = 0 if len(op.regions) == 1 else _splat(op.operands[0])
    if choice is None:
        return None
    if op.name == "stablehlo.if":
        return op.regions[0 if choice else 1]
    return op.regions[choice if 0 <= choice < len(op.regions) else -1]


@rewrite("stablehlo.if", "stablehlo.case")
def inline_known_branch(op: Operation, b: Builder) -> Outcome:
    region = taken_branch(op)
    if region is None or [x.type for x in region.entry.terminator.operands] != [x.type for x in op.results]:
        return None
    return b.inline(region.entry, ())


@rewrite("stablehlo.while")
def carry_less(op: Operation, b: Builder) -> Outcome:
    """A loop need not carry a value that it never changes, or one that nothing reads."""
    test, body = (region.entry for region in op.regions)
    steps = zip(op.operands, body.arguments, body.terminator.operands, strict=True)
    if splat_of(test.terminator.operands[0]) or all(new in (first, old) for first, old, new in steps):
        return Declined("it may never end, and would be erased if its results had no users")
    kept = []
    for i, (initial, following) in enumerate(zip(op.operands, body.terminator.operands, strict=True)):
        views = op.results[i], test.arguments[i], body.arguments[i]
        if following in (initial, views[2]) and all(view.type is initial.type for view in views):
            for view in views:
                view.replace_uses(initial)
        if any(view.uses for view in views):
            kept.append(i)
    if len(kept) == len(op.operands):
        return None
    for user in (op, body.terminator):
        user.set_operands([user.operands[i] for i in kept])
    op.results, test.arguments, body.arguments = (
        [each[i] for i in kept] for each in (op.results, test.arguments, body.arguments)
    )
    return op


REWRITES = rewrites_in(globals())
