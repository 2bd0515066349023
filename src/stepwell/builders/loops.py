"""Builds the loops of a kernel. An op is made once, in the outermost loop where its operands are known.

So a tile's body can be written point by point, and what its points share (a load, a dequantized weight, a row's
address) is shared without anyone asking.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from stepwell.dialects import scf
from stepwell.ir import Builder, MemRefType, Operation, Type, Value
from stepwell.ir.attributes import attribute_key
from stepwell.ir.types import i1, index
from stepwell.sizes import is_symbolic


class LoopBuilder:
    def __init__(self, b: Builder) -> None:
        self._builders = [b]
        self._known: list[dict[Hashable, Sequence[Value]]] = [{}]
        self._sums: list[dict[Hashable, Value | None]] = [{}]
        self._depths: dict[Value, int] = {}
        self._constants: dict[Hashable, Value] = {}
        self._floor = 0

    @property
    def b(self) -> Builder:
        """For ops that must stay where they are made."""
        return self._builders[-1]

    @property
    def depth(self) -> int:
        return len(self._builders) - 1

    def here(self, values: Sequence[Value]) -> Sequence[Value]:
        """Note that values were made with `b`."""
        self._depths.update(dict.fromkeys(values, self.depth))
        return values

    def constant(self, value: Any, type_: Type = index) -> Value:
        key = (type_, value if type(value) is int else attribute_key(value))
        if key not in self._constants:
            self._constants[key] = self._builders[0].constant(value, type_)
        return self._constants[key]

    def op(
        self,
        name: str,
        operands: Sequence[Value],
        types: Sequence[Type],
        attributes: Mapping[str, Any] | None = None,
        *,
        floor: int = 0,
        epoch: Hashable = None,
    ) -> Sequence[Value]:
        """An op without effects, no further out than the depth `floor`. Ops of different epochs are never merged."""
        depths, depth = self._depths, floor if floor > self._floor else self._floor
        for operand in operands:  # No code in the compiler runs more often, so this calls as little as it can.
            if operand in depths and depths[operand] > depth:
                depth = depths[operand]
        key = (name, *operands, *types, attribute_key(attributes) if attributes else None, epoch)
        results = self._known[depth].get(key)
        if results is None:
            b = self._builders[depth]
            op = Operation(name, operands, types, dict(attributes or ()), (), (), b.location)
            results = self._known[depth][key] = b.block.insert(op, b.point).results
            for result in results:
                depths[result] = depth
        return results

    def value(self, name: str, operands: Sequence[Value], type_: Type | None = None, **attributes: Any) -> Value:
        return self.op(name, operands, (type_ or operands[0].type,), attributes)[0]

    def index(self, terms: Mapping[Value, int], constant: int = 0) -> Value:
        """`constant + sum(value * factor)`, summed from the outermost loop inward."""
        key, known = tuple(terms.items()), self._sums[-1]
        if key not in known:
            known[key] = self._sum(terms)
        if (total := known[key]) is None:
            return self.constant(constant)
        return self.op("arith.addi", (total, self.constant(constant)), (total.type,))[0] if constant else total

    def _sum(self, terms: Mapping[Value, int]) -> Value | None:
        total = None
        for value in sorted(terms, key=lambda value: self._depths.get(value, 0)):
            if factor := terms[value]:
                term = value if factor == 1 else self.value("arith.muli", [value, self.constant(factor)])
                total = term if total is None else self.value("arith.addi", [total, term])
        return total

    def _nested(self, fill: Callable[..., Sequence[Value] | None], is_fence: bool) -> Callable[..., Sequence[Value]]:
        def run(b: Builder, *arguments: Value) -> Sequence[Value]:
            self._builders.append(b)
            self._known.append({})
            self._sums.append({})
            floor, self._floor = self._floor, self.depth if is_fence else self._floor
            results = fill(*self.here(arguments))
            self._floor = floor
            self._builders.pop()
            self._known.pop()
            self._sums.pop()
            return results or []

        return run

    def loop(
        self,
        lower: Value,
        upper: Value,
        step: int,
        fill: Callable[..., Sequence[Value] | None],
        carried: Sequence[Value] = (),
    ) -> Sequence[Value]:
        return self.here(scf.for_(self.b, lower, upper, self.constant(step), carried, self._nested(fill, False)))

    def when(self, condition: Value, fill: Callable[[], None]) -> None:
        scf.if_(self.b, condition, (), self._nested(fill, True))

    def piece(self, number: Value, size: int, length: int, fill: Callable[[int | Value], None]) -> None:
        """`fill` gets the length of piece `number`, where `size` is cut into pieces of `length` and a shorter last."""
        whole, spare = divmod(size, length)
        if not spare or is_symbolic(size):
            fill(
                self.value("arith.minui", [self.constant(length), self.index({number: -length}, size)])
                if spare
                else length
            )
            return
        for predicate, extent in (("ne", length), ("eq", spare)):
            is_chosen = self.value("arith.cmpi", [number, self.constant(whole)], i1, predicate=predicate)
            self.when(is_chosen, functools.partial(fill, extent))

    def digits(self, number: Value, counts: Sequence[int]) -> list[Value]:
        """The indices that a task's or a step's number stands for, among loops of these sizes, slowest first."""
        digits = []
        for count in reversed(counts[1:]):
            digits.append(self.value("arith.remui", [number, self.constant(count)]))
            number = self.value("arith.divui", [number, self.constant(count)])
        return [number, *reversed(digits)]

    def share(self, task: Value, length: int, steps: int, fill: Callable[[Value], None]) -> None:
        """A loop over one task's steps, where `steps` are dealt out in runs of `length`."""
        first = self.index({task: length})
        self.loop(first, self.value("arith.minui", [self.index({first: 1}, length), self.constant(steps)]), 1, fill)

    def tasks(self, count: int, threaded: bool, fill: Callable[[Value], None]) -> None:
        if count == 1:
            fill(self.constant(0))
        elif threaded:
            scf.forall(self.b, count, self._nested(fill, True))
        else:
            self.loop(self.constant(0), self.constant(count), 1, fill)

    def stack(self, count: int, element: Type) -> Value:
        """A flat buffer on the stack."""
        return self.here([self.b.value("memref.alloca", [[], []], MemRefType([count], element))])[0]
