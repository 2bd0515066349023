"""The pass `lower-affine`."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import scf
from stepwell.dialects.affine_loops import BOUNDS
from stepwell.dialects.constraints import types_of
from stepwell.ir import AffineMap, Builder, Context, Operation, Value, register_pass
from stepwell.ir.types import i1


def _results(b: Builder, map_: AffineMap, operands: Sequence[Value]) -> list[Value]:
    return [b.value("affine.apply", operands, map=AffineMap(map_.dims, (x,), map_.symbols)) for x in map_.results]


def _for(op: Operation, b: Builder) -> list[Value]:
    lower, upper = (
        b.value(f"affine.{pick}", op.group(f"{name}Operands"), map=op[f"{name}Map"]) for name, pick in BOUNDS
    )
    return scf.for_(b, lower, upper, op["step"], op.group("inits"), lambda inner, *values: inner.take(op.body, values))


def _if(op: Operation, b: Builder) -> list[Value]:
    condition, holds = op["condition"], b.constant(True, i1)
    for x, is_equality in zip(_results(b, condition.constraints, op.operands), condition.equalities, strict=True):
        is_met = b.value("arith.cmpi", [x, b.constant(0)], predicate="eq" if is_equality else "sge")
        holds = b.value("arith.andi", [holds, is_met])
    otherwise = (lambda inner: inner.take(op.regions[1].entry)) if op.regions[1].blocks else None
    return scf.if_(b, holds, types_of(op.results), lambda inner: inner.take(op.body), otherwise)


def _access(op: Operation, b: Builder) -> list[Value]:
    indices = _results(b, op["map"], op.group("indices"))
    if op.name == "affine.load":
        return [b.value("memref.load", [op.operands[0], indices])]
    return b.op("memref.store", [*op.operands[:2], indices]).results


_LOWERINGS = {"affine.for": _for, "affine.if": _if, "affine.load": _access, "affine.store": _access}


@register_pass("lower-affine")
def lower_affine(module: Operation, context: Context) -> None:
    """Write affine loops, branches, loads and stores as those of scf and memref.

    affine.for %i = 0 to 8 { affine.load %m[2 * %i] }    ->    scf.for %i ... { memref.load %m[affine.apply(%i)] }
    """
    for op in module.walk(*_LOWERINGS):
        op.replace(_LOWERINGS[op.name](op, Builder.before(op)))
