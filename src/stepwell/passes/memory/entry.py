"""Gives public functions the signature that native callers use: scalars and dense buffers in, and no results."""

from __future__ import annotations

from stepwell.dialects import memref, tensor
from stepwell.dialects.func import argument_attributes, result_attributes, set_signature
from stepwell.dialects.stepwell import OUTPUT, RESULT
from stepwell.dialects.vector_memory import transfer_read, transfer_write
from stepwell.errors import CompileError
from stepwell.ir import Builder, MemRefType, Operation, TensorType, Type, TypedInt, Value, VectorType
from stepwell.ir.types import index, row_major


def _check(function: Operation, type_: Type) -> None:
    if not type_.is_static or not type_.element.width:
        raise function.error(f"cannot take or return {type_}: it needs numbers in a static shape", CompileError)


def _make_dense(b: Builder, argument: Value, returns: list[Operation]) -> None:
    """A memref with a layout is a view of the caller's dense one if it can be, and otherwise a copy."""
    type_, users = memref.type_of(argument), list(argument.uses)
    argument.type = MemRefType(type_.shape, type_.element)
    pairs = list(zip(type_.strides, row_major(type_.shape), strict=True))
    if type_.offset in (0, None) and all(stride in (None, dense) for stride, dense in pairs):
        argument.replace_uses(b.value("memref.cast", [argument], type_), users)
        return
    strides = [dense if stride is None else stride for stride, dense in pairs]
    if min(strides, default=1) < 1 or (None in type_.strides and len(set(type_.strides)) > 1):
        raise CompileError(f"cannot take a {type_}: its strides must be positive, and all known or none", b.location)
    offset = type_.offset or 0
    last = offset + sum(stride * max(size - 1, 0) for stride, size in zip(strides, type_.shape, strict=True))
    storage = b.value("memref.alloc", [[], []], MemRefType([last + 1], type_.element))
    view = memref.reinterpret_cast(b, storage, offset, type_.shape, strides)
    b.op("memref.copy", [argument, view])
    argument.replace_uses(tensor.cast(b, view, type_), users)
    for end in returns:
        Builder.before(end).op("memref.copy", [view, argument])


def _as_tensor(b: Builder, value: Value) -> Value:
    if isinstance(value.type, VectorType):
        empty = tensor.empty(b, value.shape, value.type.element)
        return transfer_write(b, value, empty, [b.constant(0)] * value.type.rank).result
    if isinstance(value.type, TensorType | MemRefType):
        return value
    return b.value("tensor.from_elements", [value], TensorType((), value.type))


def lower_signature(function: Operation) -> list[Value]:
    """Add an argument for each result, and return the argument that each result must be left in.

    Tensor arguments and the operands of each return are still to be bufferized.
    """
    arguments, attributes = function.body.arguments, argument_attributes(function)
    returns = [block.terminator for block in function.regions[0].blocks if not block.terminator.successors]
    b = Builder(function.body, function.body.first, function.location)
    results, donated = function["function_type"].results, {}
    for argument, each in zip(arguments, attributes, strict=True):
        type_, users = argument.type, list(argument.uses)
        _check(function, type_)
        if isinstance(type_, VectorType):
            argument.type = TensorType(type_.shape, type_.element)
            argument.replace_uses(transfer_read(b, argument, [b.constant(0)] * type_.rank, type_), users)
        elif isinstance(type_, MemRefType) and type_.has_layout:
            _make_dense(b, argument, returns)
        if OUTPUT in each and isinstance(type_, TensorType):
            number = each.pop(OUTPUT)
            if number in range(len(results)) and number not in donated and results[number] is type_:
                donated[number], each[OUTPUT] = argument, number
    for end in returns:
        end.set_operands([_as_tensor(Builder.before(end), value) for value in end.operands])
    targets = []
    for number, (type_, each) in enumerate(zip(results, result_attributes(function), strict=True)):
        if number not in donated:
            types = {end.operands[number].type for end in returns} or {type_}
            _check(function, type_ := type_ if type_.is_static or len(types) > 1 else types.pop())
            attributes.append({**each, RESULT: TypedInt(number, index)})
        targets.append(donated.get(number) or function.body.add_argument(MemRefType(type_.shape, type_.element)))
    set_signature(function, (), attributes, ())
    return targets
