"""Computes at compile time what depends on constants alone, unless the result would outweigh them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.dialects.func import functions
from stepwell.ir import Builder, Context, Dense, Operation, TensorType, Value, constant_of, erase_dead, register_pass
from stepwell.nests.constants import array_of, constants_of, elements, for_each_repeat
from stepwell.nests.dataflow import needed_for
from stepwell.nests.nest import Nest, is_array, is_static_view, read
from stepwell.passes.general.arithmetic import evaluate
from stepwell.sizes import is_symbolic, symbols_in

_DEEPEST = 12
_FEW_BITS = 2048
"""A result this small is folded even if it grows, unless it comes from an array of integers."""


def evaluate_body(nest: Nest, value: Value, fetch: Callable[[Value], NDArray[Any] | None]) -> NDArray[Any] | None:
    """A value of a body at every iteration: an array with one axis, of the loop's size or of 1, for each loop."""
    inputs, ops = needed_for(nest, [value])
    values: dict[Value, NDArray[Any]] = {}

    def known(operand: Value) -> NDArray[Any]:
        return values[operand] if operand in values else np.asarray(constant_of(operand), operand.type.dtype)

    for argument, access in inputs.items():
        if access.source is None:
            grids = zip(np.ix_(*(np.arange(size) for size in nest.sizes)), access.strides, strict=True)
            values[argument] = np.asarray(sum((grid * stride for grid, stride in grids if stride), access.offset))
        elif (array := fetch(access.source)) is None:
            return None
        else:
            values[argument] = elements(array, access, nest.sizes) if any(array.strides) else np.asarray(array.flat[0])
    for op in (op for op in ops if not op.has("constant")):
        is_scalar = len(op.results) == 1 and not any(map(is_array, op.operands))
        result = evaluate(op, [known(operand) for operand in op.operands]) if is_scalar else None
        if result is None:
            return None
        values[op.result] = result
    return known(value).reshape(known(value).shape or [1] * len(nest.sizes))


def _window(op: Operation) -> tuple[Any, ...]:
    """The NumPy index of a static slice. A Python slice has no step of 0, and takes an end of -1 for the last."""
    triples = list(zip(op["static_offsets"], op["static_sizes"], op["static_strides"], strict=True))
    if any(step < 1 for _, _, step in triples):
        return np.ix_(*(start + step * np.arange(size) for start, size, step in triples))
    return tuple(slice(start, start + size * step, step) for start, size, step in triples)


@dataclass(frozen=True)
class _Derived:
    """A tensor that constants determine."""

    leaves: frozenset[Value]
    """The constants that it comes from, splats aside."""
    depth: int = 0
    nest: Nest | None = None


class _Folder:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.derived: dict[Value, _Derived] = {}

    def _evaluate_nest(self, nest: Nest, repeat: int) -> NDArray[Any] | None:
        (output,) = nest.outputs
        array = evaluate_body(nest, output.value, lambda source: self.evaluate(source, repeat))
        if array is None:
            return None
        return np.broadcast_to(array, nest.sizes).transpose(nest.stored_order).reshape(nest.op.result.shape)

    def evaluate(self, value: Value, repeat: int) -> NDArray[Any] | None:
        """The recursion is at most _DEEPEST deep."""
        op = value.owner
        assert op is not None
        if op.has("constant") or op.name == "stepwell.choose":
            return array_of(value, repeat)
        if (nest := self.derived[value].nest) is not None:
            return self._evaluate_nest(nest, repeat)
        if op.name == "tensor.empty":
            return np.broadcast_to(np.zeros((), value.type.dtype), value.shape)
        source, destination = self.evaluate(op.operands[0], repeat), None
        if source is not None and op.name == "tensor.insert_slice":
            if (destination := self.evaluate(op.operands[1], repeat)) is not None:
                destination = destination.copy()
                destination[_window(op)] = source.reshape(op["static_sizes"])
            return destination
        if source is None:
            return None
        return np.reshape(source[_window(op)] if op.name == "tensor.extract_slice" else source, value.shape)

    def _sources(self, op: Operation) -> tuple[list[Value], Nest | None] | None:
        if op.name == "tensor.empty" or is_static_view(op):
            return op.operands, None
        if op.name == "tensor.insert_slice" and len(op.operands) == 2:
            return op.operands, None
        if not op.regions or not all(x in self.derived or constant_of(x) is not None for x in op.operands):
            return None
        nest = read(op)
        if nest is None or nest.reductions or nest.has_jumps or symbols_in(x.offset for x in nest.accesses):
            return None
        if any(constant_of(x) is None or isinstance(x.type, TensorType) for x in nest.captures()):
            return None
        return [access.source for access in nest.reads if access.source], nest

    def visit(self, op: Operation) -> None:
        if len(op.results) != 1 or not isinstance(type_ := op.result.type, TensorType) or not type_.is_static:
            return
        if known := constants_of(op.result):
            self.derived[op.result] = _Derived(frozenset(() if known[0].is_splat and not known[1:] else (op.result,)))
            return
        found = None if is_symbolic(type_.size) else self._sources(op)
        if found is None or not all(source in self.derived for source in found[0]):
            return
        sources, nest = [self.derived[source] for source in found[0]], found[1]
        leaves = frozenset[Value]().union(*(source.leaves for source in sources))
        depth = 1 + max((source.depth for source in sources), default=0)
        if depth > _DEEPEST:
            return
        self.derived[op.result] = _Derived(leaves, depth, nest)
        is_last_insert = op.name == "tensor.insert_slice" and not any(
            user.name == op.name and user.operands[1] is op.result for user in op.result.uses
        )
        if not is_last_insert and (nest is None or not nest.cost):
            return  # A view costs nothing at run time, and folding it would copy.
        bits = sum(leaf.type.size * leaf.type.element.width for leaf in leaves)
        is_small = all(leaf.type.is_float or leaf.type.size == 1 for leaf in leaves)
        if type_.size * type_.element.width > max(bits, _FEW_BITS if is_small else 0):
            self.context.remark("fold_constant", op, "the result is larger than the constants it is made from")
        elif type_.size and (build := for_each_repeat(leaves, functools.partial(self._folded, op.result))):
            self.context.remark("fold_constant", op)
            self._replace(op, build(Builder.before(op)))

    def _folded(self, value: Value, repeat: int) -> Dense | None:
        array = self.evaluate(value, repeat)
        return None if array is None else Dense(value.type, array, resource=value.type.nbytes * 8 > _FEW_BITS)

    def _replace(self, op: Operation, constant: Value) -> None:
        pending = [operand.owner for operand in op.operands]
        del self.derived[op.result]
        op.replace([constant])
        while pending:  # Let go of what it was made from at once, as that may be large.
            if (producer := pending.pop()) is not None and producer.parent is not None and producer.is_dead:
                pending += [operand.owner for operand in producer.operands]
                self.derived.pop(producer.results[0], None)
                producer.erase()
        assert constant.owner is not None
        self.visit(constant.owner)


@register_pass("linalg-fold-constants")
def linalg_fold_constants(module: Operation, context: Context) -> None:
    """Fold arithmetic on bound weights, but never into something larger: narrow weights stay narrow.

    %s = rsqrt(%variance + eps) * %gamma    ->    %s = constant
    %w = uitofp(%q) * %scale                      (stays)
    """
    for function in functions(module):
        folder = _Folder(context)
        for op in function.walk():
            if op.parent is not None:
                folder.visit(op)
        erase_dead(function)
