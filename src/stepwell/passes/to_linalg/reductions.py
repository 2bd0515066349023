"""reduce and reduce_window: a fill, and one `linalg.generic` that accumulates into it."""

from __future__ import annotations

from stepwell.dialects import linalg, scf, tensor
from stepwell.dialects.stablehlo import window
from stepwell.ir import AffineMap, Builder, Operation, Value
from stepwell.ir.affine import dim
from stepwell.ir.types import i1
from stepwell.passes.to_linalg import scan
from stepwell.passes.to_linalg.reducer import Reducer
from stepwell.passes.to_linalg.scalars import signless
from stepwell.passes.to_linalg.scope import Rule, Scope, only_element
from stepwell.passes.to_linalg.tensors import filled, identity, padded


def reduce(op: Operation, b: Builder, scope: Scope) -> list[Value]:
    reducer, rank, axes = Reducer(op, scope), op.operands[0].type.rank, op["dimensions"]
    totals = [filled(b, op.result.shape, start) for start in reducer.start(b)]
    if op.operands[0].type.size:
        kept = AffineMap.select(rank, (axis for axis in range(rank) if axis not in axes))
        maps = [identity(rank)] * len(totals) + [kept] * len(totals)
        iterators = ["reduction" if axis in axes else "parallel" for axis in range(rank)]
        totals = linalg.generic(b, reducer.inputs, totals, maps, iterators, reducer.accumulate).results
    return reducer.finish(b, totals)


def _slide(op: Operation, b: Builder, scope: Scope) -> list[Value]:
    """The window's loops follow the result's. An input that is never read gives them their sizes."""
    reducer, rank, frame = Reducer(op, scope), op.result.type.rank, window(op)
    inputs = [
        padded(b, x, only_element(b, init), frame.padding, frame.base_dilations)
        for x, init in zip(reducer.inputs, reducer.inits, strict=True)
    ]
    indices = [dim(axis) * stride for axis, stride in enumerate(frame.strides)]
    sizes: list[int] = []
    for axis, size in enumerate(frame.dimensions):
        if size > 1:
            indices[axis] += dim(rank + len(sizes)) * frame.window_dilations[axis]
            sizes.append(size)
    loops = rank + len(sizes)
    maps = [AffineMap(loops, tuple(indices))] * len(inputs)
    maps += [AffineMap.select(loops, range(rank, loops))] + [AffineMap.select(loops, range(rank))] * len(inputs)
    inputs.append(tensor.empty(b, sizes, i1))
    totals = [filled(b, op.result.shape, start) for start in reducer.start(b)]
    iterators = ["parallel"] * rank + ["reduction"] * len(sizes)
    return reducer.finish(b, linalg.generic(b, inputs, totals, maps, iterators, reducer.accumulate).results)


def reduce_window(op: Operation, b: Builder, scope: Scope) -> list[Value]:
    """Windows that are the prefixes or suffixes of an axis make a scan, provided that their padding adds nothing."""
    direction = scan.direction_of(op)
    harmless = direction is not None and scan.padding_is_harmless(b, Reducer(op, scope))
    if direction is None or harmless is False:
        return _slide(op, b, scope)
    if harmless is True:
        return scan.scan(b, Reducer(op, scope), direction)
    return scf.if_(
        b,
        harmless,
        [signless(result.type) for result in op.results],
        lambda inner: scan.scan(inner, Reducer(op, scope), direction),
        lambda inner: _slide(op, inner, scope),
    )


RULES: dict[str, Rule] = {"stablehlo.reduce": reduce, "stablehlo.reduce_window": reduce_window}
