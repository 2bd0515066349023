"""The simplifications that are always worth making, for every dialect."""

from __future__ import annotations

from stepwell.dialects.func import functions
from stepwell.dialects.linalg import is_structured
from stepwell.dialects.stepwell import SCHEDULE
from stepwell.ir import Context, Operation, apply_rewrites, register_pass
from stepwell.passes.general import fold_regions, fold_scalars, fold_views
from stepwell.passes.general.cse import gather_constants
from stepwell.passes.stablehlo import canonicalize as stablehlo
from stepwell.passes.vector import canonicalize as vector

REWRITES = [
    *fold_scalars.REWRITES,
    *fold_views.REWRITES,
    *fold_regions.REWRITES,
    *stablehlo.REWRITES,
    *vector.REWRITES,
]


@register_pass("canonicalize")
def canonicalize(module: Operation, context: Context) -> None:
    """Fold constants, identities, views and known branches, and erase what nothing needs.

    %n = addi %c2, %c2;  %y = extract_slice %x[0] [%n] [1] : tensor<4xf32>;  return %y    ->    return %x
    """
    # A schedule speaks of its kernel's Linalg ops as they are, so those are left alone.
    kernels = [op for op in functions(module) if op[SCHEDULE] and any(map(is_structured, op.body))]
    apply_rewrites(module, REWRITES, context, skip=kernels)
    gather_constants(module)
