"""Turns a product with dequantized weights into an integer product, by quantizing the activations too."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

from stepwell.dialects import arith, tensor
from stepwell.dialects.func import functions
from stepwell.errors import ArgumentError
from stepwell.ir import Builder, Context, Declined, Operation, Value, erase_dead, reason_of, register_pass, splat_of
from stepwell.ir.types import IntegerType, f32, i1, i32
from stepwell.nests.access import Access, dense_access
from stepwell.nests.dataflow import loop_dependences, needed_for, summed_term
from stepwell.nests.draft import Draft
from stepwell.nests.nest import Nest, is_array, read
from stepwell.passes.quantize.value_ranges import Range, range_of

_BITS = {"i8": 8, "i16": 16}
_CASTS = ("arith.extf", "arith.truncf")
_TO_FLOAT = ("arith.sitofp", "arith.uitofp")


@dataclass
class Dequantization:
    """weight = (integer - sum of zeros) * product of scales + sum of offsets. A term is a value and its sign."""

    integer: Value
    range: Range
    zeros: list[tuple[Value, int]] = field(default_factory=list)
    scales: list[Value] = field(default_factory=list)
    offsets: list[tuple[Value, int]] = field(default_factory=list)

    @property
    def parameters(self) -> list[Value]:
        return [*(value for value, _ in self.zeros + self.offsets), *self.scales]


def _match(nest: Nest, value: Value, depends: dict[Value, frozenset[int]]) -> Dequantization | None:
    """At each step, the weight is the operand that changes with more loops, and the other is a parameter."""
    scales, offsets, terms = list[Value](), list[tuple[Value, int]](), list[tuple[Value, int]]()
    while (op := value.owner) is not None and op in nest.ops and op.name not in _TO_FLOAT:
        if op.name in _CASTS:
            value = op.operands[0]
            continue
        if op.name not in ("arith.mulf", "arith.subf", "arith.addf"):
            return None
        other, value = sorted(op.operands, key=lambda operand: len(depends.get(operand, ())))
        if op.name == "arith.subf" and value is not op.operands[0]:
            return None
        if op.name != "arith.mulf":
            terms.append((other, -1 if op.name == "arith.subf" else 1))
        elif scales and terms:
            return None
        else:
            offsets, terms = offsets + terms, []
            scales.append(other)
    if op is None or op not in nest.ops or (op.name == "arith.sitofp" and op.operands[0].type is i1):
        return None
    integer, zeros = op.operands[0], [(term, -sign) for term, sign in terms]
    bounds = range_of(integer, nest)
    if op.name == "arith.uitofp" and bounds.low < 0:
        return Dequantization(integer, bounds.unsigned(integer.type.width), zeros, scales, offsets)
    while (widening := integer.made_by("arith.extsi")) and widening in nest.ops and widening.operands[0].type is not i1:
        integer = widening.operands[0]
    if (difference := integer.made_by("arith.subi")) is not None and difference in nest.ops:
        left, right = (range_of(operand, nest) for operand in difference.operands)
        is_exact = bounds == (left.low - right.high, left.high - right.low)
        if is_exact and len(depends.get(difference.operands[1], ())) < len(depends[integer]):
            return Dequantization(difference.operands[0], left, [*zeros, (difference.operands[1], 1)], scales, offsets)
    return Dequantization(integer, bounds, zeros, scales, offsets)


def _without_casts(value: Value, nest: Nest) -> Value:
    while (op := value.made_by("arith.extf")) is not None and op in nest.ops:
        value = op.operands[0]
    return value


def _as_f32(draft: Draft, nest: Nest, value: Value) -> Value:
    return arith.convert(draft.b, draft.borrow(nest, value), f32, False)


class _Activations:
    """x, rounded to integers group by group. Products of the same x share it."""

    def __init__(self, nest: Nest, x: Value, groups: list[int], within: list[int], bits: int) -> None:
        limit = (1 << (bits - 1)) - 1

        draft = Draft(nest.op, nest.sizes)
        largest = draft.finish(draft.b.value("math.absf", [_as_f32(draft, nest, x)]), groups, "arith.maximumf")

        draft = Draft(nest.op, nest.sizes)
        b, value, bound = draft.b, _as_f32(draft, nest, x), draft.read(largest)
        # The largest element is 1 outright, so that 0 / 0 and inf / inf never arise.
        is_largest = b.value("arith.cmpf", [b.value("math.absf", [value]), bound], predicate="ueq")
        one = b.value("math.copysign", [b.constant(1, f32), value])
        ratio = b.value("arith.select", [is_largest, one, b.value("arith.divf", [value, bound])])
        rounded = b.value("math.roundeven", [b.value("arith.mulf", [ratio, b.constant(limit, f32)])])
        integer = b.value("arith.maxsi", [b.value("arith.fptosi", [rounded], i32), b.constant(-limit, i32)])
        integer = b.value("arith.minsi", [integer, b.constant(limit, i32)])
        self.integers = draft.finish(b.value("arith.trunci", [integer], IntegerType(bits)), groups + within).source

        draft = Draft(nest.op, nest.sizes)
        self.steps = draft.finish(
            draft.b.value("arith.divf", [draft.read(largest), draft.b.constant(limit, f32)]), groups
        ).source
        self._sums: Value | None = None

    def sums(self, nest: Nest, groups: list[int], within: list[int]) -> Value | None:
        if self._sums is None:
            draft = Draft(nest.op, nest.sizes)
            integer = draft.read(dense_access(self.integers, nest.sizes, groups + within))
            self._sums = draft.finish(draft.b.value("arith.sitofp", [integer], f32), groups, "arith.addf").source
        return self._sums


def _product(nest: Nest) -> Operation | None:
    """The multiplication of `accumulator + a * b`."""
    term = summed_term(nest)
    return None if term is None else _without_casts(term, nest).made_by("arith.mulf")


def _rescale(nest: Nest, weights: Dequantization, products: Access, steps: Access, sums: Access | None) -> Access:
    draft = Draft(nest.op, nest.sizes)
    b, step = draft.b, draft.read(steps)
    total, summed = b.value("arith.sitofp", [draft.read(products)], f32), draft.read(sums) if sums else step
    for zero, sign in weights.zeros:
        shift = b.value("arith.mulf", [_as_f32(draft, nest, zero), summed])
        total = b.value("arith.subf" if sign > 0 else "arith.addf", [total, shift])
    total = b.value("arith.mulf", [total, step])
    for scale in weights.scales:
        total = b.value("arith.mulf", [total, _as_f32(draft, nest, scale)])
    for offset, sign in weights.offsets:
        shift = b.value("arith.mulf", [_as_f32(draft, nest, offset), b.value("arith.mulf", [summed, step])])
        total = b.value("arith.addf" if sign > 0 else "arith.subf", [total, shift])
    return draft.finish(total, nest.stored_order, "arith.addf")


def _reassociate(nest: Nest, bits: int, shared: dict[Hashable, _Activations]) -> Value | Declined | None:
    product, depends = _product(nest), loop_dependences(nest)
    if product is None or product not in nest.ops or nest.has_jumps:
        return None
    pairs = [(_match(nest, w, depends), x) for w, x in (product.operands, product.operands[::-1])]
    found = [(weights, _without_casts(x, nest)) for weights, x in pairs if weights is not None]
    if not found:
        return None
    weights, x = max(found, key=lambda pair: math.prod(nest.sizes[loop] for loop in depends.get(pair[0].integer, ())))
    varying = frozenset[int]().union(*(depends.get(value, ()) for value in weights.parameters))
    x_loops, integer_loops = depends.get(x, frozenset()), depends.get(weights.integer, frozenset())
    within = [loop for loop in nest.reductions if loop not in varying]
    followed = x_loops | integer_loops | varying
    if max(value.type.width for value in (product.result, x, nest.outputs[0].value)) > 32:
        return Declined("the product is in f64")
    if not within:
        return Declined("the scale or the zero point changes with every weight")
    if not (set(nest.reductions) <= x_loops & integer_loops and set(nest.parallel) <= followed):
        return Declined("the weights and the activations do not both run along the sum")
    if len(x_loops) == len(nest.sizes):
        return Declined("each activation is used once, as in a masked sum, so rounding it saves nothing")
    if not weights.range.is_byte:
        return Declined("the weights have more than 8 bits")
    count = math.prod(nest.sizes[loop] for loop in within)
    if count * weights.range.magnitude << (bits - 1) >= 1 << 31:
        return Declined(f"a sum of {count} products could overflow the i32 accumulator")

    inputs, ops = needed_for(nest, [x])
    leader = max(inputs.values(), key=lambda access: access.footprint(nest.sizes))
    groups, within = (sorted(loops, key=lambda loop: -leader.strides[loop]) for loops in (x_loops - {*within}, within))
    sizes = tuple(tuple(nest.sizes[loop] for loop in loops) for loops in (groups, within))
    key = nest.op if ops else (nest.op.parent, leader.over(groups + within), sizes)
    if key not in shared:
        shared[key] = _Activations(nest, x, groups, within, bits)
    activations = shared[key]

    draft = Draft(nest.op, nest.sizes)
    left = arith.convert(draft.b, draft.borrow(nest, weights.integer), i32, weights.range.low >= 0)
    right = arith.convert(
        draft.b, draft.read(dense_access(activations.integers, nest.sizes, groups + within)), i32, False
    )
    outer = [x for x in nest.stored_order + nest.reductions if x not in within and x in x_loops | integer_loops]
    products = draft.finish(draft.b.value("arith.muli", [left, right]), outer, "arith.addi")
    sums = activations.sums(nest, groups, within) if weights.zeros or weights.offsets else None
    steps = dense_access(activations.steps, nest.sizes, groups)
    total = _rescale(nest, weights, products, steps, steps.on(sums) if sums else None)
    return _finish(nest, total)


def _finish(nest: Nest, total: Access) -> Value | None:
    """Add what the sum started from, and round once."""
    output, draft = nest.outputs[0], Draft(nest.op, nest.sizes)
    assert output.start is not None
    if output.value.type is f32 and splat_of(output.start) == 0:
        return total.source
    start = draft.read(output.access.on(output.start)) if is_array(output.start) else output.start
    value = draft.b.value("arith.addf", [arith.convert(draft.b, start, f32, False), draft.read(total)])
    return draft.finish(arith.convert(draft.b, value, output.value.type, False), nest.stored_order).source


@register_pass("quantize-activations")
def quantize_activations(module: Operation, context: Context, *, activations: str | None = None) -> None:
    """Round the activations of each dequantizing product to `activations`, by default as the options say, if at all.

        y[n] = sum(g, k) x[g, k] * (q[n, g, k] - zero[n, g]) * scale[n, g]
    ->  acc[n, g] = sum(k) xq[g, k] * q[n, g, k]                                       in i32
        y[n] = sum(g) (acc[n, g] - zero[n, g] * sum(k) xq[g, k]) * step[g] * scale[n, g]      in f32

    The step is applied after the subtraction, so that an infinite activation keeps its sign.
    """
    activations = activations or context.quantize_activations
    if activations is None:
        return
    if activations not in _BITS:
        raise ArgumentError(f"activations must be one of {', '.join(_BITS)}, found {activations!r}")
    for function in functions(module):
        shared: dict[Hashable, _Activations] = {}
        for op in function.walk("linalg.generic"):
            nest = read(op) if op.results and "reduction" in op["iterator_types"] else None
            outcome = _reassociate(nest, _BITS[activations], shared) if nest and nest.reductions else None
            if outcome is not None:
                context.remark("reassociate_quantized_matmul", op, reason_of(outcome))
            if isinstance(outcome, Value):
                op.replace([tensor.reshape(Builder.before(op), outcome, op.result.shape)])
        erase_dead(function)
