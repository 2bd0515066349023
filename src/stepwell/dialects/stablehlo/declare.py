"""How a StableHLO op is declared: its verifier follows from the function that infers its result types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from stepwell.dialects.constraints import types_of
from stepwell.dialects.declarations import declaring
from stepwell.dialects.stablehlo.constraints import all_compatible, kind_of, listed, require, same_element
from stepwell.dialects.stablehlo.syntax import DIRECTIVES
from stepwell.ir import Operation, TensorType, Type
from stepwell.ir.definition import define
from stepwell.ir.types import QuantizedType

Infer = Callable[[Operation], Sequence[Type]]

_MOVES = (
    "broadcast broadcast_in_dim concatenate dynamic_broadcast_in_dim dynamic_gather dynamic_pad dynamic_reshape "
    "dynamic_slice dynamic_update_slice gather pad real_dynamic_slice reshape reverse slice "
    "torch_index_select transpose"
)
MOVES = frozenset(f"stablehlo.{name}" for name in _MOVES.split())
"""The ops that only move elements, so that a quantized one keeps its scale and zero point."""


def declare(
    name: str,
    operands: str = "",
    results: str = "result",
    *,
    infer: Infer | None = None,
    result: str = "",
    any_element: bool = False,
    verify: Callable[[Operation], None] | None = None,
    tensors: bool = True,
    traits: str = "pure",
    **details: Any,
) -> None:
    """Define an op, in the StableHLO dialect unless `name` gives another.

    `infer` checks the constraints on the operands and returns the result types. The written results must agree with
    those, which is the constraint labelled `result`; with `any_element`, in their shapes only. `verify` checks whatever
    is left. Unless `tensors` is false, all operands and results are tensors.
    """

    def verify_all(op: Operation) -> None:
        for value in (*op.operands, *op.results) if tensors else ():
            if not isinstance(value.type, TensorType) or not kind_of(value.type):
                raise op.error(f"expects tensors of numbers, found {value.type}")
        for region in op.regions:
            if len(region.blocks) != 1 or region.entry.terminator.name != "stablehlo.return":
                raise op.error("expects each region to be one block that ends in 'stablehlo.return'")
        if infer is not None:
            _verify_results(op, result, infer(op), any_element, rescales=tensors)
        if verify is not None:
            verify(op)
        if name in MOVES and kind_of(op.result.type) == "q":
            _require_one_quantization(op)

    name = name if "." in name else f"stablehlo.{name}"
    traits += " self_contained" if "pure" in traits else ""
    details.setdefault("segmented", False)
    details.setdefault("directives", DIRECTIVES)
    define(name, operands, results, traits=traits, infer=infer, verify=verify_all, **details)


infers, verifies = declaring(declare, "infer"), declaring(declare, "verify")
"""`declare` as a decorator of the function that is its `infer`, or its `verify`."""


def _require_one_quantization(op: Operation) -> None:
    """An axis of quantization may move or be broadcast, but its scales stay as they are."""
    types = [value.type for value in (*op.operands, op.result) if kind_of(value.type) == "q"]
    elements = [type_.element for type_ in types if isinstance(type_.element, QuantizedType)]
    parameters = {tuple(dict.fromkeys(zip(each.scales, each.zero_points, strict=True))) for each in elements}
    require(op, "C1", len(parameters) == 1, "the same scales and zero points throughout", listed(types))


def _verify_results(op: Operation, label: str, inferred: Sequence[Type], any_element: bool, rescales: bool) -> None:
    written = types_of(op.results)
    if written == inferred:
        return
    if len(written) == len(inferred):
        inferred = [
            type_.with_element(other.element) if any_element or (rescales and same_element(type_, other)) else type_
            for type_, other in zip(inferred, written, strict=True)
        ]
    require(op, label, all_compatible(written, inferred), f"the result {listed(inferred)}", listed(written))
