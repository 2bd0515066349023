"""Cuts a call down to the few ops that still show a fault, by delta debugging.

Any subset of a function's ops is a program: what the other ops gave it become arguments, with the values that they had,
and what it gave them become results.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from stepwell.checking.cases import inline_calls
from stepwell.dialects import func
from stepwell.ir import Block, Builder, MemRefType, Operation, Region, TypedInt, Value, symbols
from stepwell.ir.types import TupleType, token
from stepwell.verification.expectation import Call

MOST_TRIALS = 200
_DONATIONS = ("tf.aliasing_output", "stepwell.abi.output")
_Item = TypeVar("_Item")


def reduce_call(call: Call, fails: Callable[[Call], bool]) -> Call:
    """A smaller call that `fails` too, or else this one."""
    module = call.module.clone()
    function = symbols(module)[call.function]
    inline_calls(module, function)
    if not _can_be_cut(function):
        return call
    cutter, trials = _Cutter(Call(module, call.function, call.arguments, call.state)), itertools.count()

    def still_fails(ops: Sequence[Operation], results: Sequence[Value] | None = None) -> bool:
        return next(trials) < MOST_TRIALS and fails(cutter.cut(ops, results))

    ops = [op for op in function.body.ops[:-1] if not op.has("constant")]
    if not still_fails(ops):
        return call
    ops = _fewest(ops, still_fails)
    return cutter.cut(ops, _fewest(cutter.outputs(ops), lambda results: still_fails(ops, results)))


def _can_be_cut(function: Operation) -> bool:
    values = [*function.body.arguments, *(result for op in function.body for result in op.results)]
    plain = not any(isinstance(x.type, MemRefType | TupleType) or x.type is token for x in values)
    return plain and len(function.regions[0].blocks) == 1 and not function.walk("ml_program.global_store")


def _fewest(items: list[_Item], suffice: Callable[[list[_Item]], bool]) -> list[_Item]:
    """Drop runs of items, from halves down to single ones, and the later ones first, while the rest suffice."""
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
        attributes = func.argument_attributes(self.function)[value.position] if value.owner is None else {}
        returned = self.function.body.terminator.operands
        for name in set(_DONATIONS).intersection(attributes):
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
