"""Runs a scalar body on the lanes of a vector. What is the same in every lane stays a scalar."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepwell.codegen.cpu.emit.loads import Address, Memory, broadcast, lane, vector_of
from stepwell.ir import Dense, MemRefType, Operation, Type, Value, VectorType, constant_of
from stepwell.ir.types import index, wrap_integer
from stepwell.sizes import is_symbolic, likely

_INDEX_ARITHMETIC = {"arith.addi": operator.add, "arith.muli": operator.mul}


class Ramp(NamedTuple):
    """An index whose lane i is `start + offsets[i]`."""

    start: Value
    offsets: tuple[int, ...]


LaneValues = Value | Ramp


def _known(value: Value) -> int | None:
    """A constant, or a symbolic size."""
    known: int | None = op["value"] if (op := value.made_by("stepwell.size")) else constant_of(value)
    return known


class Body:
    def __init__(self, memory: Memory, lanes: int, values: dict[Value, LaneValues]) -> None:
        self.memory, self.lb, self.lanes, self.values = memory, memory.lb, lanes, values

    def _materialize(self, ramp: Ramp, type_: Type = index) -> Value:
        lb, vector = self.lb, VectorType([self.lanes], type_)
        start = ramp.start if type_ is index else lb.value("arith.index_cast", [ramp.start], type_)
        if any(map(is_symbolic, ramp.offsets)):
            lanes = [lb.constant(offset) for offset in ramp.offsets]
            lanes = lanes if type_ is index else [lb.value("arith.index_cast", [x], type_) for x in lanes]
            return lb.value(
                "arith.addi", [broadcast(lb, start, self.lanes), lb.value("vector.from_elements", lanes, vector)]
            )
        offsets = lb.constant(Dense(vector, np.array([wrap_integer(x, type_) for x in ramp.offsets])), vector)
        return lb.value("arith.addi", [broadcast(lb, start, self.lanes), offsets])

    def __getitem__(self, value: Value) -> Value:
        """A scalar or a vector."""
        found = self.values.get(value, value)
        return self._materialize(found) if isinstance(found, Ramp) else found

    def vector(self, value: Value) -> Value:
        return broadcast(self.lb, self[value], self.lanes)

    def _on_ramps(self, op: Operation, operands: Sequence[LaneValues]) -> LaneValues | None:
        if op.name in ("arith.index_cast", "arith.index_castui") and 8 <= op.result.type.width <= 64:
            assert isinstance(operands[0], Ramp)
            return self._materialize(operands[0], op.result.type)
        if op.name not in ("arith.addi", "arith.subi", "arith.muli"):
            return None
        if any(isinstance(x, Value) and isinstance(x.type, VectorType) for x in operands):
            return None
        left, right = (x if isinstance(x, Ramp) else Ramp(x, (0,) * self.lanes) for x in operands)
        if op.name != "arith.muli":
            sign = 1 if op.name == "arith.addi" else -1
            offsets = [a + sign * b for a, b in zip(left.offsets, right.offsets, strict=True)]
        elif not any(right.offsets) and (factor := _known(right.start)) is not None and abs(likely(factor)) < 2**32:
            offsets = [offset * factor for offset in left.offsets]
        else:
            return None
        return Ramp(self.lb.value(op.name, [left.start, right.start]), tuple(offsets))

    def _load(self, op: Operation, operands: Sequence[LaneValues]) -> Value:
        memref, *indices = operands
        assert isinstance(memref, Value) and isinstance(memref.type, MemRefType)
        scalars = [x for x in indices if isinstance(x, Value) and not isinstance(x.type, VectorType)]
        if len(scalars) == len(indices):
            return self.memory.read(memref, scalars)
        last = indices[-1]
        is_row = len(scalars) == len(indices) - 1 and memref.type.strides[-1] == 1
        if is_row and isinstance(last, Ramp) and last.offsets == tuple(range(self.lanes)):
            return self.memory.read(memref, [*scalars, last.start], self.lanes)

        def at(x: LaneValues, number: int) -> Value:
            if isinstance(x, Ramp):
                return self.lb.index({x.start: 1}, x.offsets[number])
            return self.memory.indices(x)[number] if isinstance(x.type, VectorType) else x

        loads = [self.memory.read(memref, [at(x, number) for x in indices]) for number in range(self.lanes)]
        return self.lb.value("vector.from_elements", loads, VectorType([self.lanes], op.result.type))

    def _each_lane(self, op: Operation) -> Value:
        operands = [self[x] for x in op.operands]
        results = [
            self.lb.op(op.name, [lane(self.lb, x, number) for x in operands], [op.result.type], op.attributes)[0]
            for number in range(self.lanes)
        ]
        return self.lb.value("vector.from_elements", results, VectorType([self.lanes], op.result.type))

    def _evaluate(self, op: Operation) -> Sequence[LaneValues]:
        lb, values = self.lb, self.values
        if op.has("constant"):
            return [lb.constant(constant_of(op.result), op.result.type)]
        if op.name == "stepwell.size":
            return [lb.constant(op["value"])]
        if op.regions:
            return lb.here(lb.b.clone(op, {x: self[x] for x in (*op.operands, *op.captures())}).results)
        found = [values.get(x, x) for x in op.operands]
        if op.name == "memref.store":  # Only into a flat memref, at an index that is linear in the loops.
            start, offsets = found[2] if isinstance(found[2], Ramp) else (found[2], (0,))
            self.memory.store(self[op.operands[0]], Address(op.operands[1], {start: 1}, 0), offsets)
            return []
        if op.name in _INDEX_ARITHMETIC and op.result.type is index:  # So that a shift by an index is by a constant.
            known = [constant_of(x) if isinstance(x, Value) else None for x in found]
            if None not in known:
                return [lb.constant(_INDEX_ARITHMETIC[op.name](*known))]
        if op.name == "memref.load":
            return [self._load(op, found)]
        if Ramp in map(type, found) and (ramp := self._on_ramps(op, found)) is not None:
            return [ramp]
        is_scalar_cast = op.name == "arith.index_cast" and isinstance(found[0], Value)
        if is_scalar_cast and (known := constant_of(self[op.operands[0]])) is not None:
            return [lb.constant(int(known), op.result.type)]
        operands, types = [self[x] for x in op.operands], [result.type for result in op.results]
        if self.lanes > 1 and VectorType in [type(x.type) for x in operands]:
            if not op.has("elementwise"):
                return [self._each_lane(op)]
            operands = [broadcast(lb, x, self.lanes) for x in operands]
            types = [vector_of(self.lanes, type_) for type_ in types]
        return lb.op(op.name, operands, types, op.attributes)

    def run(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            self.values.update(zip(op.results, self._evaluate(op), strict=True))
