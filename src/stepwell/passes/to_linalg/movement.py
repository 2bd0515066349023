"""Ops that move elements to places known at compile time."""

from __future__ import annotations

from stepwell.dialects import tensor
from stepwell.ir import Builder, Dense, Operation, Value, constant_of
from stepwell.ir.affine import constant, dim
from stepwell.passes.to_linalg.scalars import signless
from stepwell.passes.to_linalg.scope import Rule, Scope, only_element
from stepwell.passes.to_linalg.tensors import flipped, padded, rearranged, transposed


def broadcast_in_dim(op: Operation, b: Builder, scope: Scope) -> Value:
    x, type_ = scope[op.operands[0]], signless(op.result.type)
    if (known := constant_of(x)) is not None and known.is_splat:
        return b.constant(Dense(type_, known.data), type_)
    pairs = zip(x.shape, op["broadcast_dimensions"], strict=True)
    indices = [dim(axis) if size == type_.shape[axis] else constant(0) for size, axis in pairs]
    return rearranged(b, x, type_.shape, indices)


def slice_(op: Operation, b: Builder, scope: Scope) -> Value:
    return tensor.extract_slice(b, scope[op.operands[0]], op["start_indices"], op.result.shape, op["strides"])


def concatenate(op: Operation, b: Builder, scope: Scope) -> Value:
    result = tensor.empty(b, op.result.shape, signless(op.result.type.element))
    axis, offsets = op["dimension"], [0] * op.result.type.rank
    for part in scope.all(op.operands):
        if part.shape[axis]:
            result = tensor.insert_slice(b, part, result, offsets, part.shape)
            offsets[axis] += part.shape[axis]
    return result


def pad(op: Operation, b: Builder, scope: Scope) -> Value:
    x, filler = scope.all(op.operands)
    edges = list(zip(op["edge_padding_low"], op["edge_padding_high"], strict=True))
    return padded(b, x, only_element(b, filler), edges, [gap + 1 for gap in op["interior_padding"]])


RULES: dict[str, Rule] = {
    "stablehlo.broadcast_in_dim": broadcast_in_dim,
    "stablehlo.concatenate": concatenate,
    "stablehlo.pad": pad,
    "stablehlo.reshape": lambda op, b, scope: tensor.reshape(b, scope[op.operands[0]], op.result.shape),
    "stablehlo.reverse": lambda op, b, scope: flipped(b, scope[op.operands[0]], op["dimensions"]),
    "stablehlo.slice": slice_,
    "stablehlo.transpose": lambda op, b, scope: transposed(b, scope[op.operands[0]], op["permutation"]),
}
