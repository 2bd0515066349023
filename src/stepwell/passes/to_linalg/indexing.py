"""Ops that read or write at places known only at run time. Every start is clamped, so none leaves its tensor."""

from __future__ import annotations

from stepwell.dialects import tensor
from stepwell.ir import AffineMap, Builder, Operation, Type, Value, splat_of
from stepwell.ir.affine import constant, dim
from stepwell.ir.types import i32, index, wrap_integer
from stepwell.passes.to_linalg.scalars import kind_of, signless
from stepwell.passes.to_linalg.scope import Rule, Scope, only_element
from stepwell.passes.to_linalg.tensors import filled, generate
from stepwell.sizes import is_symbolic, maximum, minimum


def as_index(b: Builder, position: Value, element: Type) -> Value:
    """A signless integer as an index. `element` is its original type, which says whether it is signed."""
    if position.type is index:
        return position
    return b.value("arith.index_cast" if kind_of(element) == "signed" else "arith.index_castui", [position], index)


def clamped(b: Builder, position: Value, element: Type, least: int, greatest: int) -> Value:
    """`as_index`, clamped to [least, greatest]. `least` is at most 0."""
    position = as_index(b, position, element)
    if kind_of(element) != "signed":
        return b.value("arith.minui", [position, b.constant(greatest)])
    return b.value("arith.minsi", [b.value("arith.maxsi", [position, b.constant(least)]), b.constant(greatest)])


def _gather_start(b: Builder, position: Value, element: Type, greatest: int) -> Value:
    """Clamped in 32 bits where that is enough, so that a vector holds twice as many."""
    if position.type is not i32 or is_symbolic(greatest) or greatest >= 1 << 31:
        return clamped(b, position, element, 0, greatest)
    if kind_of(element) == "signed":
        position = b.value("arith.maxsi", [position, b.constant(0, i32)])
    return b.value("arith.index_castui", [b.value("arith.minui", [position, b.constant(greatest, i32)])], index)


def _starts(b: Builder, scope: Scope, old: list[Value], whole: Value, part: Value) -> list[int | Value]:
    starts: list[int | Value] = []
    for start, size, count in zip(old, whole.shape, part.shape, strict=True):
        known = 0 if size == count else splat_of(scope[start])
        if size != count and (symbolic := start.made_by("stepwell.sizes")):
            starts.append(minimum(maximum(symbolic["values"][0], 0), size - count))
        elif known is None:
            starts.append(clamped(b, only_element(b, scope[start]), start.type.element, 0, size - count))
        else:
            starts.append(minimum(max(wrap_integer(known, start.type), 0), size - count))
    return starts


def dynamic_slice(op: Operation, b: Builder, scope: Scope) -> Value:
    whole, *starts = op.operands
    return tensor.extract_slice(b, scope[whole], _starts(b, scope, starts, whole, op.result), op.result.shape)


def dynamic_update_slice(op: Operation, b: Builder, scope: Scope) -> Value:
    whole, part, *starts = op.operands
    if not part.type.size:
        return scope[whole]
    return tensor.insert_slice(b, scope[part], scope[whole], _starts(b, scope, starts, whole, part), part.shape)


def gather(op: Operation, b: Builder, scope: Scope) -> Value:
    """One loop for each axis of the result. The indices are an input once for each component of a start."""
    (source, indices), numbers, sizes = scope.all(op.operands), op["dimension_numbers"], op["slice_sizes"]
    shape, element = op.result.shape, signless(op.result.type.element)
    if not source.type.size:
        return filled(b, shape, b.constant(0, element))

    batch_loops = [loop for loop in range(len(shape)) if loop not in numbers.offset_dims]
    batch_axes = [axis for axis in range(indices.type.rank) if axis != numbers.index_vector_dim]
    loop_of_index = dict(zip(batch_axes, batch_loops, strict=True))
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    loop_of = dict(zip((axis for axis in range(len(sizes)) if axis not in dropped), numbers.offset_dims, strict=True))
    for axis, index_axis in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
        loop_of[axis] = loop_of_index[index_axis]

    def component_map(component: int) -> AffineMap:
        axes = range(indices.type.rank)
        return AffineMap(
            len(shape), tuple(dim(loop_of_index[a]) if a in loop_of_index else constant(component) for a in axes)
        )

    def compute(inner: Builder, *components: Value) -> Value:
        position = {axis: inner.value("linalg.index", dim=loop) for axis, loop in loop_of.items()}
        for axis, component in zip(numbers.start_index_map, components, strict=True):
            if room := source.shape[axis] - max(sizes[axis], 1):
                start = _gather_start(inner, component, op.operands[1].type.element, room)
                position[axis] = inner.value("arith.addi", [start, position[axis]]) if axis in position else start
        return inner.value(
            "tensor.extract", [source, [position.get(a) or inner.constant(0) for a in range(len(sizes))]]
        )

    maps = [component_map(component) for component in range(len(numbers.start_index_map))]
    return generate(b, shape, element, [indices] * len(maps), maps, compute)


RULES: dict[str, Rule] = {
    "stablehlo.dynamic_slice": dynamic_slice,
    "stablehlo.dynamic_update_slice": dynamic_update_slice,
    "stablehlo.gather": gather,
}
