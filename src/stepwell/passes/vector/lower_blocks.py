"""Pads the vectors that enter a loop or branch, or go round a loop, to a power of two lanes.

LLVM passes any other vector of several registers between blocks as scalars, and rebuilds it a lane at a time.

%w = ... : vector<96xi8>;  scf.for ... { use %w }
becomes
%wide = vector.shuffle %w, %w [0, ..., 95, -1, ...];  scf.for ... { use vector.shuffle %wide, %wide [0, ..., 95] }
"""

from __future__ import annotations

from stepwell.dialects.vector import POISON
from stepwell.ir import Builder, Operation, Type, Value, VectorType, constant_of
from stepwell.target import Target


def is_ragged(type_: Type, target: Target) -> bool:
    return isinstance(type_, VectorType) and type_.nbytes > target.vector_bytes and type_.size.bit_count() > 1


def _resize(b: Builder, value: Value, size: int) -> Value:
    mask = tuple(lane if lane < value.type.size else POISON for lane in range(size))
    return b.value("vector.shuffle", [value, value], mask=mask)


def _widen(b: Builder, value: Value) -> Value:
    return _resize(b, value, 1 << value.type.size.bit_length())


def _after(value: Value) -> Builder:
    return Builder.after(value.owner) if value.owner else Builder(value.home, value.home.first)


def _pad_carried(loop: Operation, number: int) -> None:
    size, end = loop.results[number].type.size, loop.body.terminator
    loop.set_operand(3 + number, _widen(Builder.before(loop), loop.operands[3 + number]))
    end.set_operand(number, _widen(Builder.before(end), end.operands[number]))
    for value in (loop.body.arguments[1 + number], loop.results[number]):
        value.type, users = end.operands[number].type, list(value.uses)
        value.replace_uses(_resize(_after(value), value, size), users)


def pad_between_blocks(module: Operation, target: Target) -> None:
    for loop in module.walk("scf.for"):
        for number, result in enumerate(loop.results):
            if result.type.rank == 1 and is_ragged(result.type, target):
                _pad_carried(loop, number)
    for value in [result for op in module.walk() for result in op.results]:
        if value.type.rank == 1 and is_ragged(value.type, target) and constant_of(value) is None:
            inside = [user for user in value.uses if user.parent is not value.home]
            wide = _widen(_after(value), value) if inside else value
            for user in inside:
                value.replace_uses(_resize(Builder.before(user), wide, value.type.size), [user])
