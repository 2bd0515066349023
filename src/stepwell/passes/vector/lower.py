"""Lowers any vector program on memrefs to flat vectors and the few ops that the back end translates."""

from __future__ import annotations

from collections.abc import Iterator

from stepwell.dialects import func, vector
from stepwell.dialects.vector_reduce import masked_op
from stepwell.errors import CompileError
from stepwell.ir import Builder, Context, Dense, Operation, Value, erase_dead, register_pass, symbols
from stepwell.ir.definition import UNREGISTERED
from stepwell.ir.types import TensorType, Type, VectorType
from stepwell.passes.vector import lower_memory, lower_values
from stepwell.passes.vector.lower_blocks import is_ragged, pad_between_blocks
from stepwell.passes.vector.masks import vector_unmask_transfers

MAX_LANES = 1 << 15
"""LLVM cannot select instructions for a vector of twice as many."""

_LOWERINGS = lower_values.LOWERINGS | lower_memory.LOWERINGS


@register_pass("vector-lower")
def vector_lower(module: Operation, context: Context) -> None:
    """Make every vector flat, and every vector op a shuffle, a load or store of one row, or arithmetic.

    %v = vector.transfer_read %m[%i, %j], %pad {in_bounds = [true, true]} : memref<8x8xf32>, vector<2x2xf32>
    %t = vector.transpose %v, [1, 0] : vector<2x2xf32> to vector<2x2xf32>
    becomes
    %0 = vector.load %m[%i, %j] : memref<8x8xf32>, vector<2xf32>
    %1 = vector.load %m[%i_plus_1, %j] : memref<8x8xf32>, vector<2xf32>
    %v = vector.shuffle %0, %1 [0, 1, 2, 3] : vector<2xf32>, vector<2xf32>
    %t = vector.shuffle %v, %v [0, 2, 1, 3] : vector<4xf32>, vector<4xf32>
    """
    ops = module.walk()
    types = _checked_types(ops)
    changed = any(_flat(type_) is not type_ for type_ in types)
    if any(op.name == "vector.mask" for op in ops):
        vector_unmask_transfers(module, context)
        ops = module.walk()
    for op in ops:
        if op.parent is not None and (op.name in _LOWERINGS or op.name == "vector.mask"):
            changed |= _lower(op)
    if changed:
        _flatten_types(module)
        erase_dead(module)
    if any(is_ragged(type_, context.target) for type_ in types):
        pad_between_blocks(module, context.target)


def defined_by(op: Operation) -> Iterator[Value]:
    yield from op.results
    for region in op.regions:
        for block in region.blocks:
            yield from block.arguments


def _checked_types(ops: list[Operation]) -> list[Type]:
    """The types of all values. A vector that no target has is an error."""
    found: dict[Type, Operation] = {}
    for op in ops:
        for value in defined_by(op) if op.regions else op.results:
            found.setdefault(value.type, op)
    for type_, op in found.items():
        if isinstance(type_, VectorType) and type_.size > MAX_LANES:
            raise op.error(f"uses {type_}, but a vector has at most {MAX_LANES} lanes: tile it first", CompileError)
    return list(found)


def _is_on_tensor(op: Operation) -> bool:
    return op.name in lower_memory.LOWERINGS and isinstance(op.operand("base").type, TensorType)


def _lower(op: Operation) -> bool:
    if _is_on_tensor(op) or vector.touches_scalable(op):
        return False
    b = Builder.before(op)
    if op.name != "vector.mask":
        values = _LOWERINGS[op.name](op, b, None)
    else:
        mask, inner = op.operands[0], masked_op(op)
        values = op.body.terminator.operands if inner is None else _LOWERINGS[inner.name](inner, b, mask)
        assert values is not None
        values = [b.value("arith.select", [mask, values[0], passthru]) for passthru in op.group("passthru")] or values
    if values is not None:
        op.replace(values)
    return values is not None


def _flat(type_: Type) -> Type:
    is_fixed = isinstance(type_, VectorType) and not vector.is_scalable(type_)
    return type_.with_shape([type_.size]) if is_fixed and type_.rank != 1 else type_


def _has_fixed_signature(function: Operation | None) -> bool:
    return function is not None and (func.is_public(function) or not function.regions[0].blocks)


def _pin_boundaries(module: Operation) -> set[Value]:
    """Put casts around what must keep its shape: a public function's signature, and the ops that stay as they are."""
    pinned: set[Value] = set()
    table = symbols(module)

    def pin(b: Builder, values: list[Value]) -> None:
        for value in values:
            if _flat(value.type) is not value.type:
                users = list(value.uses)
                value.replace_uses(b.value("vector.shape_cast", [value], value.type), users)
                pinned.add(value)

    for op in module.walk():
        if op.name == "func.func" and op.regions[0].blocks and _has_fixed_signature(op):
            pin(Builder(op.body, op.body.first, op.location), op.body.arguments)
        function = (
            table.get(op["callee"]) if op.name == "func.call" else op.parent_op if op.name == "func.return" else None
        )
        if _has_fixed_signature(function) or _is_on_tensor(op) or (op.definition is UNREGISTERED and not op.regions):
            b = Builder.before(op)
            casts = {x: b.value("vector.shape_cast", [x], x.type) for x in op.operands if _flat(x.type) is not x.type}
            op.set_operands(casts.get(operand, operand) for operand in op.operands)
            pinned.update(casts.values())
            pin(Builder.after(op), op.results)
    return pinned


def _flatten_types(module: Operation) -> None:
    """What is left acts on lanes in row-major order whatever their shape, so only the types need to change."""
    pinned = _pin_boundaries(module)
    ops = module.walk()
    for op in ops:
        for value in defined_by(op):
            if value not in pinned:
                value.type = _flat(value.type)
    for op in ops:
        if op.name == "vector.shape_cast":
            if inner := op.operands[0].made_by("vector.shape_cast"):
                op.set_operands(inner.operands)
            if op.operands[0].type is op.result.type:
                op.replace(op.operands)
        elif op.name == "arith.constant" and isinstance(op["value"], Dense) and op["value"].type is not op.result.type:
            op.attributes["value"] = Dense(op.result.type, op["value"].data)
        elif op.name == "func.func" and not _has_fixed_signature(op):
            func.set_signature(op, [_flat(type_) for type_ in op["function_type"].results])
