"""Cuts a call down to the few ops that still show a fault, by delta debugging.

Any subset of a function's ops is a program: what the other ops gave it become arguments, with the values that they had,
and what it gave them become results. So is one iteration of a loop's body, or a branch.
"""

from __future__ import annotations

import bisect
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from stepwell.checking.cases import inline_calls
from stepwell.dialects import func
from stepwell.dialects.stepwell import ALIAS, OUTPUT
from stepwell.ir import Block, Builder, MemRefType, Operation, Region, TypedInt, Value, erase_dead, symbols
from stepwell.ir.types import TupleType, token
from stepwell.verification.expectation import Call

MOST_TRIALS = 200
_CONTROL_FLOW = ("stablehlo.while", "stablehlo.if", "stablehlo.case", "scf.for", "scf.if", "scf.while")
_Item = TypeVar("_Item")


def reduce_call(call: Call, fails: Callable[[Call], bool]) -> Call:
    """A smaller call that `fails` too, or else this one."""
    trials = itertools.count()
    return _reduce(call, lambda trial: next(trials) < MOST_TRIALS and fails(trial))


def _reduce(call: Call, fails: Callable[[Call], bool]) -> Call:
    whole = dataclasses.replace(call, module=call.module.clone())
    function = symbols(whole.module)[call.function]
    inline_calls(whole.module, function)
    if not can_be_cut(function):
        return _with_fewest_effects(whole, fails) or call
    cutter = _Cutter(whole)
    ops = [op for op in function.body.ops[:-1] if not op.has("constant")]
    if not fails(cutter.cut(ops)):
        return call
    ops = _fewest(ops, lambda kept: fails(cutter.cut(kept)))
    for turn in (turn for op in ops if op.name in _CONTROL_FLOW for turn in cutter.turns(op)):
        if fails(turn):
            return _reduce(turn, fails)
    return cutter.cut(ops, _fewest(cutter.outputs(ops), lambda results: fails(cutter.cut(ops, results))))


def can_be_cut(function: Operation) -> bool:
    """Whether it is one block, whose values are all arrays that never change."""
    return len(function.regions[0].blocks) == 1 and _is_plain(function.body)


def _is_plain(block: Block) -> bool:
    values = [*block.arguments, *(result for op in block for result in op.results)]
    return not any(isinstance(x.type, MemRefType | TupleType) or x.type is token for x in values)


def _with_fewest_effects(call: Call, fails: Callable[[Call], bool]) -> Call | None:
    """A function on memrefs keeps its arguments, and loses the ops without results that the fault does not need."""
    function = symbols(call.module)[call.function]
    effects = [i for i, op in enumerate(function.body.ops[:-1]) if not op.results]

    def keeping(kept: Sequence[int]) -> Call:
        module = call.module.clone()
        copy = symbols(module)[call.function]
        ops = copy.body.ops
        for i in set(effects).difference(kept):
            ops[i].erase()
        erase_dead(copy)
        return dataclasses.replace(call, module=module)

    if not fails(call):
        return None
    if not function.walk("memref.alloc", "memref.alloca"):
        return keeping(_fewest(effects, lambda kept: fails(keeping(kept))))
    # A read of memory that nothing wrote would pass for the fault, so only the last ops may go, and only if no result
    # is left to read it.
    if len(function.regions[0].blocks) > 1 or function.body.terminator.operands:
        return None
    return keeping(effects[: bisect.bisect(range(len(effects)), False, key=lambda n: fails(keeping(effects[:n])))])


def _fewest(items: list[_Item], suffice: Callable[[list[_Item]], bool]) -> list[_Item]:
    """Delta debugging: try to drop each half, each quarter and so on, last first, while the rest `suffice`."""
    size = len(items)
    while size > 1:
        size = (size + 1) // 2
        for start in reversed(range(0, len(items), size)):
            rest = items[:start] + items[start + size :]
            if rest and suffice(rest):
                items = rest
    return items


class _Cutter:
    def __init__(self, call: Call) -> None:
        self.call, self.function = call, symbols(call.module)[call.function]
        self.values: dict[Value, Any] = dict(zip(self.function.body.arguments, call.arguments, strict=True))
        call.interpret(watch=self._record)

    def _record(self, op: Operation, results: list[Any]) -> None:
        if op.parent is self.function.body:
            self.values.update(zip(op.results, results, strict=True))

    def turns(self, op: Operation) -> Iterator[Call]:
        """Each of the op's regions as a function, on its first, second, fourth, eighth, ... run and on its last."""
        for region in op.regions:
            if len(region.blocks) == 1 and _is_plain(block := region.entry):
                for arguments in self._arguments_of(block):
                    self.values.update(zip(block.arguments, arguments, strict=True))
                    yield self.cut(block.ops[:-1], block.terminator.operands)

    def _arguments_of(self, block: Block) -> list[list[Any]]:
        """The reference reports only the results of ops, so the arguments pass through a temporary identity op."""
        b, runs = Builder(block, block.first), itertools.count(1)
        shown = [b.constant(0), *block.arguments]  # A branch has no arguments.
        probe = b.op("stablehlo.optimization_barrier", shown, [value.type for value in shown])
        seen: dict[int, list[Any]] = {}

        def record(op: Operation, results: list[Any]) -> None:
            if op is probe:
                seen[(next(runs) - 1).bit_length()] = [np.array(x) for x in results[1:]]

        self.call.interpret(watch=record)
        for added in block.ops[1::-1]:
            added.erase()
        return list(seen.values())

    def outputs(self, ops: Sequence[Operation]) -> list[Value]:
        """What the ops give to the rest of the function. What it returns comes first, in its order."""
        inside = {inner for op in ops for inner in op.walk()}
        returned = [x for x in self.function.body.terminator.operands if x.owner in inside or x.owner is None]
        return returned + [x for op in ops for x in op.results if x not in returned and not inside.issuperset(x.uses)]

    def cut(self, ops: Sequence[Operation], results: Sequence[Value] | None = None) -> Call:
        results = self.outputs(ops) if results is None else results
        b, mapping, given = Builder(Block(), None, self.function.location), dict[Value, Value](), list[Value]()

        def provide(values: Sequence[Value]) -> None:
            for value in (value for value in values if value not in mapping):
                if value.owner is not None and value.owner.has("constant"):
                    b.clone(value.owner, mapping)
                else:
                    given.append(value)
                    type_ = value.type if value.type.is_static else value.type.with_shape(self.values[value].shape)
                    mapping[value] = b.block.add_argument(type_)

        for op in ops:
            provide([*op.operands, *op.captures()])
            b.clone(op, mapping)
        provide(results)
        b.op("func.return", [mapping[value] for value in results])

        module = Operation("builtin.module", regions=[Region(Block())], location=self.call.module.location)
        outer = Builder(module.body, None, self.function.location)
        function = func.new_function(outer, "main", b.block, [mapping[value].type for value in results])
        func.set_signature(function, arg_attrs=[self._donation(value, results) for value in given])
        _copy_symbols(function, self.call.module, outer)
        return Call(module, "main", [np.array(self.values[value]) for value in given], self.call.state)

    def _donation(self, value: Value, results: Sequence[Value]) -> dict[str, Any]:
        """An argument stays donated while its result is still returned."""
        attributes = (
            func.argument_attributes(self.function)[value.position] if value in self.function.body.arguments else {}
        )
        returned = self.function.body.terminator.operands
        for name in {ALIAS, OUTPUT}.intersection(attributes):
            number = attributes[name]
            if returned[number] in results and returned.index(returned[number]) == number:
                place = list(results).index(returned[number])
                return {name: TypedInt(place, number.type) if isinstance(number, TypedInt) else place}
        return {}


def _copy_symbols(function: Operation, source: Operation, b: Builder) -> None:
    """Copy the functions and globals that the function refers to, however indirectly."""
    table, pending = symbols(source), [function]
    while pending:
        for op in pending.pop().walk():
            for name, value in op.attributes.items():
                if name != "sym_name" and isinstance(value, str) and value in table:
                    pending.append(b.clone(table.pop(value)))
                    pending[-1].attributes["sym_visibility"] = "private"
