"""Raises a `linalg.generic` to the named op that it means.

Each candidate is built beside the generic and kept only if it has the same maps and the same body.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from stepwell.dialects import linalg, linalg_named
from stepwell.dialects.linalg import PARALLEL, Maps
from stepwell.dialects.linalg_named import ARITIES, CONTRACTIONS, CONVOLUTIONS, POOLINGS, maps_of_row
from stepwell.ir import AffineMap, Block, Builder, Context, Operation, Value, affine, register_pass
from stepwell.ir.attributes import attribute_key
from stepwell.ir.rewriter import Declined, Outcome, apply_rewrites, rewrite
from stepwell.passes.linalg.generalize import foreign_attributes

Candidate = tuple[str, dict[str, Any]]
_MOST_BODY_OPS = 8
_CASTS: tuple[dict[str, Any], ...] = ({}, {"cast": "cast_unsigned"})


def _meaning(block: Block, arguments: Sequence[Value]) -> Hashable:
    """What a small body computes from its arguments, whatever the order of its ops and of commutative operands."""
    meanings: dict[Value, Hashable] = {argument: position for position, argument in enumerate(arguments)}

    def of(value: Value) -> Hashable:
        if value.owner is not None and value.owner.has("constant"):
            return value.type, attribute_key(value.owner["value"])
        return meanings.get(value, value)

    for op in block.ops[:-1]:
        if len(op.results) != 1 or not op.is_pure or op.regions:
            return None
        operands = tuple(map(of, op.operands))
        meanings[op.result] = op.name, op.result.type, frozenset(operands) if op.has("commutative") else operands
    return of(block.terminator.operands[0])


def _renumbered(maps: Maps, like: Maps) -> Maps | None:
    """The maps with their loops in the order of `like`, going by the dimensions that a loop indexes alone."""
    if [(m.dims, len(m.results)) for m in maps] != [(m.dims, len(m.results)) for m in like]:
        return None
    order = {
        ours.dim: theirs.dim
        for first, second in zip(maps, like, strict=True)
        for ours, theirs in zip(first.results, second.results, strict=True)
        if ours.dim is not None and theirs.dim is not None
    }
    if len(set(order.values())) != maps[0].dims:
        return None
    dims = [affine.dim(order[loop]) for loop in range(maps[0].dims)]
    return tuple(AffineMap(m.dims, tuple(result.substitute(dims) for result in m.results)) for m in maps)


def _parallel_candidates(maps: Maps) -> Iterator[Candidate]:
    if not maps[-1].is_permutation:
        return
    if len(maps) == 2:
        yield from (("linalg.copy", cast) for cast in _CASTS)
        read, written = maps[0].positions, maps[1].positions or ()
        if read is not None and len(read) == len(written):
            yield "linalg.transpose", {"permutation": tuple(map(read.index, written))}
        elif read is not None:
            yield "linalg.broadcast", {"dimensions": tuple(i for i, loop in enumerate(written) if loop not in read)}
    if all(map_.positions is not None for map_ in maps):
        for kind, arity in ARITIES.items():
            if arity == len(maps) - 1:
                yield "linalg.elementwise", {"kind": kind, "indexing_maps": maps}


def _window_steps(row: str, maps: Maps) -> dict[str, Any] | None:
    """The strides and dilations with which the row could have these maps."""
    ordered, (loops, operands) = _renumbered(maps, maps_of_row(row)), row.split(": ")
    if ordered is None:
        return None
    steps: dict[str, Any] = {"strides": (), "dilations": ()}
    for letter in linalg_named.window_letters(row):
        terms = dict(ordered[0].results[operands.index(letter.lower())].terms)
        for name, loop in (("strides", letter.lower()), ("dilations", letter)):
            steps[name] += (terms.get(affine.Atom("d", loops.index(loop)), 0),)
    return steps if min(steps["strides"] + steps["dilations"]) > 0 else None


def _reducing_candidates(maps: Maps) -> Iterator[Candidate]:
    if all(map_.positions is not None for map_ in maps):
        for name, row in CONTRACTIONS.items():
            like = maps_of_row(row)
            if "transpose" in name or (ordered := _renumbered(maps, like)) is None:
                continue
            yield f"linalg.{name}", {}
            if name in ("matmul", "batch_matmul"):
                yield f"linalg.{name}", _CASTS[1]
        for name in ("matmul", "batch_matmul"):
            if (ordered := _as_matmul(maps, batch=int(name != "matmul"))) is not None:
                yield from ((f"linalg.{name}", {"indexing_maps": ordered} | cast) for cast in _CASTS)
        if len(maps) == 3:
            yield from (("linalg.contract", {"indexing_maps": maps} | cast) for cast in _CASTS)
        return
    for name, row in (CONVOLUTIONS | POOLINGS).items():
        if (steps := _window_steps(row, maps)) is not None:
            yield f"linalg.{name}", steps if name.count("_") > 1 else {}


def _as_matmul(maps: Maps, batch: int) -> Maps | None:
    """The maps in the loop order of a matmul, if they are one's but for the order of each input's dimensions."""
    if len(maps) != 3 or any(m.dims != batch + 3 or len(m.results) != batch + 2 for m in maps):
        return None
    lhs, rhs, written = (list(map_.positions or ()) for map_ in maps)
    order = [*written, *(set(range(batch + 3)) - set(written))]
    if set(lhs) != set(order) - {written[-1]} or set(rhs) != set(order) - {written[-2]}:
        return None
    return tuple(AffineMap.select(batch + 3, map(order.index, each)) for each in (lhs, rhs, written))


def _named_twin(op: Operation, b: Builder, order: Sequence[int]) -> Operation | None:
    """The first named op that means the same, with the inputs in this order."""
    positions = [*order, len(order)]
    inputs, maps = [op.operands[i] for i in order], tuple(op["indexing_maps"][i] for i in positions)
    meaning = _meaning(op.body, [op.body.arguments[i] for i in positions])
    is_parallel = all(iterator == PARALLEL for iterator in op["iterator_types"])
    for name, attributes in (
        (_parallel_candidates if is_parallel else _reducing_candidates)(maps) if meaning is not None else ()
    ):
        twin = linalg.named(b, name, inputs, op.operands[-1], **attributes)
        theirs = linalg.indexing_maps(twin)
        if _renumbered(maps, theirs) == theirs and _meaning(twin.body, twin.body.arguments) == meaning:
            return twin
        twin.erase()
    return None


@rewrite("linalg.generic")
def specialize(op: Operation, b: Builder) -> Outcome:
    if op.name != "linalg.generic":
        return Declined("it is not a 'linalg.generic'")
    named, filler, count = None, linalg.filled_with(op), len(linalg.inputs(op))
    if isinstance(filler, Value):
        is_inside = filler.owner is not None and filler.owner.parent is op.body
        named = linalg.fill(b, b.clone(filler.owner).result if is_inside and filler.owner else filler, op.operands[-1])
    elif not count or len(linalg.outputs(op)) != 1:
        return filler
    elif len(op.body.ops) <= _MOST_BODY_OPS and all(argument.type.width for argument in op.body.arguments):
        named = _named_twin(op, b, range(count)) or (_named_twin(op, b, (1, 0)) if count == 2 else None)
    if named is None:
        is_fill_like = (
            isinstance(filler, Declined) and count == 1 and op.operands[0].type.element is op.operands[0].type
        )
        return filler if is_fill_like else Declined("no named op has its maps and its body")
    named.attributes |= foreign_attributes(op)
    return named


@register_pass("linalg-specialize")
def linalg_specialize(module: Operation, context: Context) -> None:
    """Name each generic that is a fill, copy, transpose, broadcast, elementwise op, contraction or convolution.

    linalg.generic outs(%t) { yield 0.0 }                              ->    linalg.fill ins(0.0) outs(%t)
    linalg.generic {(m, k), (k, n), (m, n)} { out + a * b }            ->    linalg.matmul
    """
    apply_rewrites(module, [specialize], context)
