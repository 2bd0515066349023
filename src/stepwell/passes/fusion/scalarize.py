"""Turns tensors of one element into scalars, so that counters and conditions live in registers."""

from __future__ import annotations

from collections.abc import Iterable

from stepwell.dialects.func import functions
from stepwell.ir import Builder, Context, Dense, Operation, TensorType, Value, constant_of, erase_dead, register_pass
from stepwell.ir.types import row_major
from stepwell.nests.access import Access
from stepwell.nests.nest import is_array, read, underlying
from stepwell.nests.write import clone_body

_MOST_OPS = 48
"""A longer body stays a kernel: LLVM's time grows faster than the length of a function."""


def _is_single(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.size == 1 and value.type.is_static


def _element(b: Builder, tensor: Value, offset: int = 0) -> Value:
    whole = underlying(tensor)
    if whole.type.size == 1 and (op := whole.made_by("tensor.from_elements")) is not None:
        return op.operands[0]
    indices = [offset // stride % size for stride, size in zip(row_major(tensor.shape), tensor.shape, strict=True)]
    if isinstance(known := constant_of(tensor), Dense):
        return b.constant(known.array[tuple(indices)].item(), tensor.type.element)
    return b.value("tensor.extract", [tensor, [b.constant(index) for index in indices]], tensor.type.element)


def _unwrap(op: Operation, positions: Iterable[int]) -> None:
    """Pass some of an op's operands as scalars."""
    for position in positions:
        op.set_operand(position, _element(Builder.before(op), op.operands[position]))


def _wrap(b: Builder, values: Iterable[Value]) -> None:
    """Make scalars of some results or block arguments. Their users get tensors still."""
    for value in values:
        users, type_ = list(value.uses), value.type
        value.type = type_.element
        value.replace_uses(b.value("tensor.from_elements", [value], type_), users)


def _singles(values: list[Value]) -> list[int]:
    return [position for position, value in enumerate(values) if _is_single(value)]


def _scalarize_control(op: Operation) -> None:
    """The terminators are unwrapped when the walk reaches them."""
    _unwrap(op, _singles(op.operands))
    for block in (block for region in op.regions for block in region.blocks):
        _wrap(Builder(block, block.first, op.location), filter(_is_single, block.arguments))
    _wrap(Builder.after(op), filter(_is_single, op.results))


def _scalarize_nest(op: Operation) -> None:
    nest = read(op)
    if nest is None or nest.sizes or len(nest.ops) > _MOST_OPS:
        return
    b = Builder.before(op)

    def load(access: Access) -> Value:
        if access.source is None:
            return b.constant(access.offset)
        return _element(b, access.source, access.offset) if is_array(access.source) else access.source

    values = clone_body(b, nest, {value: load(access) for value, access in nest.inputs.items()})
    pairs = zip(values, op.results, strict=True)
    op.replace([b.value("tensor.from_elements", [value], result.type) for value, result in pairs])


_CONTROL = ("scf.for", "scf.while", "scf.if", "scf.index_switch")


@register_pass("linalg-scalarize")
def linalg_scalarize(module: Operation, context: Context) -> None:
    """Compute on scalars rather than on tensors of one element, through loops and branches too.

    scf.while (%i : tensor<i32>) { generic { %i + 1 } }    ->    scf.while (%i : i32) { arith.addi %i, 1 }
    """
    for function in functions(module):
        for op in function.walk():
            parent = op.parent_op
            if parent is None:
                continue
            if op.name in _CONTROL:
                _scalarize_control(op)
            elif op.has("terminator") and parent.name in _CONTROL:
                _unwrap(op, _singles(op.operands))
            elif op.name == "tensor.extract" and _is_single(op.operands[0]):
                op.replace([_element(Builder.before(op), op.operands[0])])
            elif op.regions and op.results and _is_single(op.results[0]):
                _scalarize_nest(op)
        erase_dead(function)
