"""Finds the f32 products that may be inexact, and the pass `linalg-mark-precision`, which says which those are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.dialects import linalg, tensor
from stepwell.dialects.stepwell import PRECISION
from stepwell.errors import ArgumentError
from stepwell.ir import (
    Builder,
    Context,
    Declined,
    Dense,
    Operation,
    TensorType,
    Value,
    erase_dead,
    reason_of,
    register_pass,
)
from stepwell.ir.types import bf16, f32, from_dtype
from stepwell.nests.access import Access
from stepwell.nests.constants import array_of, constants_of, elements, for_each_repeat
from stepwell.nests.dataflow import summed_term
from stepwell.nests.nest import Nest, is_array, read
from stepwell.passes.fusion.fuse import linalg_fuse
from stepwell.sizes import symbols_in
from stepwell.target import PRECISIONS


@dataclass(frozen=True)
class Product:
    """`start + sum(x * w)` in f32, of arrays of f32 or bf16. If either is a constant, `w` is."""

    nest: Nest
    x: Access
    w: Access
    multiplication: Operation

    @property
    def precision(self) -> str:
        return str(self.multiplication.attributes.get(PRECISION, "highest"))

    def weights(self, loops: list[int], change: Callable[[NDArray[Any]], NDArray[Any]]) -> Value | None:
        """A new constant, made from the elements of `w` with an axis for each of the loops, if it is one."""
        source, sizes = self.w.source, [self.nest.sizes[loop] for loop in loops]
        if source is None or not self.is_constant:
            return None

        def compute(repeat: int) -> Dense:
            array = change(elements(array_of(source, repeat), self.w.over(loops), sizes))
            return Dense(
                TensorType(array.shape, from_dtype(array.dtype) or f32), np.ascontiguousarray(array), resource=True
            )

        build = for_each_repeat([source], compute)
        return build and build(Builder.before(self.nest.op))

    @property
    def is_constant(self) -> bool:
        walk = [self.w.offset, *(size for size, stride in zip(self.nest.sizes, self.w.strides, strict=True) if stride)]
        return bool(self.w.source and constants_of(self.w.source)) and not symbols_in(walk)


def _factor(nest: Nest, value: Value) -> Access | None:
    widening = value.made_by("arith.extf")
    value = widening.operands[0] if widening else value
    access = nest.inputs.get(value)
    return access if access and access.source and is_array(access.source) and value.type in (f32, bf16) else None


def product_of(op: Operation) -> Product | None:
    nest = read(op) if len(op.results) == 1 and linalg.is_structured(op) and op.walk("arith.mulf") else None
    term = summed_term(nest) if nest and not nest.has_jumps else None
    if nest is None or term is None or term.type is not f32 or (multiplication := term.made_by("arith.mulf")) is None:
        return None
    factors = [access for x in multiplication.operands if (access := _factor(nest, x))]
    if len(factors) != 2 or not nest.is_contraction:
        return None

    def weightiness(access: Access) -> tuple[bool, bool]:
        """Failing a constant, the weights are what the result's last axis follows."""
        return bool(access.source and constants_of(access.source)), access.depends_on(nest.stored_order[-1])

    x, w = sorted(factors, key=weightiness)
    return Product(nest, x, w, multiplication)


def replace_products(
    module: Operation, context: Context, name: str, rewrite: Callable[[Product], Value | Declined | None]
) -> None:
    """Offer each product that may be inexact to a rewrite, and fuse what that makes with its neighbours."""
    is_changed = False
    for multiplication in module.walk("arith.mulf"):
        op = multiplication.parent_op if multiplication.attributes.get(PRECISION, "highest") != "highest" else None
        if op and (product := product_of(op)) and (outcome := rewrite(product)) is not None:
            context.remark(name, op, reason_of(outcome))
            if isinstance(outcome, Value):
                op.replace([tensor.reshape(Builder.before(op), outcome, op.result.shape)])
                is_changed = True
    if is_changed:
        erase_dead(module)
        linalg_fuse(module, context)


@register_pass("linalg-mark-precision")
def linalg_mark_precision(module: Operation, context: Context, *, precision: str | None = None) -> None:
    """Give each f32 product that has none the `precision`, by default that of the options.

        arith.mulf %x, %w    ->    arith.mulf %x, %w {stepwell.precision = "high"}

    It runs before fusion, so that a multiplication and a sum that were written apart stay exact.
    """
    precision = precision or context.precision
    if precision not in PRECISIONS:
        raise ArgumentError(f"precision must be one of {', '.join(PRECISIONS)}, found {precision!r}")
    for op in module.walk() if precision != "highest" else ():
        if product := product_of(op):
            product.multiplication.attributes.setdefault(PRECISION, precision)
