"""Computes once what does not change: before a loop what its steps share, and at compile time what all calls share.

A value that is cheap to compute stays where it is, since it fuses into its readers and then costs no memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from stepwell.dialects.func import functions
from stepwell.dialects.stablehlo import ELEMENTWISE, window
from stepwell.ir import (
    Block,
    Builder,
    Context,
    Dense,
    Operation,
    TensorType,
    Value,
    constant_of,
    erase_dead,
    register_pass,
)
from stepwell.passes.stablehlo.folding import MOVEMENTS, is_quantized
from stepwell.sizes import is_symbolic, likely

_FREE = (*MOVEMENTS, "stablehlo.iota", "stablehlo.constant", "stablehlo.pad", "stablehlo.dynamic_slice")
_ONE_INSTRUCTION = (
    "abs add and bitcast_convert clamp compare complex convert imag maximum minimum multiply negate not or real select "
    "shift_left shift_right_arithmetic shift_right_logical subtract xor dynamic_update_slice"
)
_COSTS = {f"stablehlo.{name}": 1 for name in _ONE_INSTRUCTION.split()}
_COSTS |= {"stablehlo.divide": 6, "stablehlo.sqrt": 6, "stablehlo.gather": 8}
_COSTLY = 16
"""The instructions for each element of any other op. A value that takes as many is kept even if it is large."""
_LARGEST_TABLE = 4 << 20
"""The bytes of a value that is kept although it is larger than what it is made from."""
_LEAST_WORK = 1 << 15
"""Fewer instructions take a few microseconds, which does not repay loading the interpreter."""
_MOST_INTERPRETED = 1 << 24
"""The elements that the interpreter may make for one function, which takes it about a fifth of a second."""
_INTERPRETED = {*_FREE, *ELEMENTWISE, *_COSTS, "stablehlo.reduce", "stablehlo.scatter", "stablehlo.dot_general"}


def _work(op: Operation) -> int:
    """About how many instructions an op takes, on scalars."""
    size = max(likely(x.type.size) for x in op.results)
    if op.name in _FREE:
        return 0
    if op.name == "stablehlo.reduce":
        return likely(op.operands[0].type.size)
    if op.name == "stablehlo.reduce_window":
        return size * min(_COSTLY, likely(math.prod(window(op).dimensions)))
    if op.name == "stablehlo.dot_general":
        summed = op["dot_dimension_numbers"].lhs_contracting_dimensions
        return size * likely(math.prod(op.operands[0].shape[axis] for axis in summed))
    if op.name == "stablehlo.scatter":
        return size + _COSTLY * likely(op.operands[-1].type.size)
    return size * _COSTS.get(op.name, _COSTLY)


def _bits(value: Value) -> int:
    """What it takes to hold. A splat takes nothing."""
    known = constant_of(value)
    return 0 if isinstance(known, Dense) and known.is_splat else likely(value.type.size) * value.type.element.width


def _used(op: Operation) -> list[Value]:
    return [*op.operands, *op.captures()] if op.regions else op.operands


def _is_plain(op: Operation) -> bool:
    """A pure StableHLO op that surely ends, on arrays of numbers."""
    values = (*op.operands, *op.results)
    if not op.name.startswith(("stablehlo.", "chlo.")) or op.name == "stablehlo.optimization_barrier" or not op.results:
        return False
    is_arrays = all(isinstance(x.type, TensorType) and x.type.is_static for x in values) and not is_quantized(op)
    return is_arrays and op.is_pure and not (op.regions and op.walk("stablehlo.while"))


class _Invariants:
    """The ops, out of some in program order, that depend only on one another and on values that are `given`."""

    def __init__(self, ops: Iterable[Operation], given: Callable[[Value], bool]) -> None:
        self.position: dict[Operation, int] = {}
        for op in ops:
            if all(x.owner in self.position or given(x) for x in _used(op)) and _is_plain(op):
                self.position[op] = len(self.position)

    def _needed_for(self, last: Operation) -> tuple[list[Operation], set[Value]]:
        """The ops that lead to one, in order, and the values that they start from."""
        ops, leaves, pending = {last}, set[Value](), [last]
        while pending:
            for value in _used(pending.pop()):
                if (op := value.owner) is None or op not in self.position:
                    leaves.add(value)
                elif op not in ops:
                    ops.add(op)
                    pending.append(op)
                    leaves.update(op.results if op.has("constant") else ())
        return sorted(ops, key=self.position.__getitem__), leaves

    def _is_read_outside(self, op: Operation) -> bool:
        users = (user for result in op.results for user in result.uses)
        return any(user not in self.position and user.parent_op not in self.position for user in users)

    def worth_keeping(self, least_work: int) -> Iterator[list[Operation]]:
        """For each value that is better kept than computed again, the ops that make it. Its own op is the last."""
        pending, seen = [op for op in reversed(self.position) if self._is_read_outside(op)], set[Operation]()
        while pending:
            last = pending.pop()
            if last in seen or last not in self.position or last.has("constant"):
                continue
            seen.add(last)
            ops, leaves = self._needed_for(last)
            work, bits = sum(map(_work, ops)), sum(map(_bits, last.results))
            if work < least_work:
                continue
            is_costly = work >= _COSTLY * likely(last.results[0].type.size) and bits <= 8 * _LARGEST_TABLE
            is_weights = any(x.type.size > 1 and x.type.element.width < 16 and _bits(x) for x in leaves)
            if last.name not in _FREE and (bits <= sum(map(_bits, leaves)) or (is_costly and not is_weights)):
                yield ops
            else:
                pending += [x.owner for x in _used(last) if x.owner]


def _hoist(loop: Operation, block: Block, context: Context) -> None:
    """The cheap steps on the way to a value stay in the loop too, for their other readers to fuse."""
    b, outside = Builder.before(loop), dict[Value, Value]()
    chosen = list(_Invariants(block, lambda x: x.home is not block).worth_keeping(_COSTLY))
    for op in (op for ops in chosen for op in ops if op.results[0] not in outside):
        b.insert(op.clone(outside))
    for *_, last in chosen:
        context.remark("hoist_invariant", last)
        last.replace([outside[result] for result in last.results])
    if chosen:
        erase_dead(loop)


@register_pass("stablehlo-hoist-invariants")
def stablehlo_hoist_invariants(module: Operation, context: Context) -> None:
    """Compute before a loop what is the same in each of its steps.

    while (...) { x = x * exp(w) }    ->    e = exp(w);  while (...) { x = x * e }
    """
    for loop in reversed(module.walk("stablehlo.while")):
        for region in loop.regions:
            _hoist(loop, region.entry, context)


def _is_interpreted(op: Operation) -> bool:
    """An op that the interpreter runs at NumPy's speed, and whose every size is known."""
    if op.name not in _INTERPRETED or any(inner.name not in ELEMENTWISE for inner in op.walk()[1:-1]):
        return False
    numbers = [x.type.size for x in op.results]
    numbers += [number for each in op.attributes.values() if isinstance(each, tuple) for number in each]
    return not any(map(is_symbolic, numbers)) and not (op.parent_op and op.parent_op.name in _INTERPRETED)


def _interpret(module: Operation, ops: Sequence[Operation]) -> list[Dense]:
    from stepwell.reference.machine import Machine  # Few programs need it, and importing takes time.

    machine = Machine(module)
    with np.errstate(all="ignore"):
        for op in ops:
            machine.evaluate(op)
    return [Dense(x.type, np.array(machine.values[x], order="C"), resource=True) for x in ops[-1].results]


@register_pass("stablehlo-precompute")
def stablehlo_precompute(module: Operation, context: Context) -> None:
    """Compute at compile time the costly values that depend on no argument, with the reference interpreter.

    %t = sine(iota * c);  %y = add %x, %t    ->    %t = constant;  %y = add %x, %t
    """
    for function in functions(module):
        invariants, budget = _Invariants(filter(_is_interpreted, function.walk()), lambda _: False), _MOST_INTERPRETED
        tables = []
        for ops in invariants.worth_keeping(_LEAST_WORK):
            last = ops[-1]
            elements = sum(max(_work(op) // _COSTLY, op.results[0].type.size) for op in ops if op.name not in _FREE)
            context.remark("precompute", last, "it would take too long" if elements > budget else None)
            if elements <= budget:
                budget -= elements
                tables.append((last, _interpret(module, ops)))
        for op, results in tables:
            op.replace([Builder.before(op).value("stablehlo.constant", value=dense) for dense in results])
        if tables:
            erase_dead(function)
