"""Moves the mask of a `vector.mask` onto the transfer or gather inside it."""

from __future__ import annotations

from stepwell.dialects.vector_memory import TRANSFERS
from stepwell.dialects.vector_reduce import masked_op
from stepwell.ir import Builder, Context, Operation, Outcome, apply_rewrites, register_pass, rewrite


@register_pass("vector-unmask-transfers")
def vector_unmask_transfers(module: Operation, context: Context) -> None:
    """Give each masked transfer its mask as an operand, so that no memory access hides in a `vector.mask`.

    %v = vector.mask %m { vector.transfer_read %t[%i], %pad : tensor<?xf32>, vector<4xf32> } : vector<4xi1> -> ...
    becomes
    %v = vector.transfer_read %t[%i], %pad, %m : tensor<?xf32>, vector<4xf32>
    """
    if module.walk("vector.mask"):
        apply_rewrites(module, [unmask_transfer], context)


@rewrite("vector.mask")
def unmask_transfer(op: Operation, b: Builder) -> Outcome:
    inner, mask = masked_op(op), op.operands[0]
    if inner is None or inner.name not in (*TRANSFERS, "vector.gather"):
        return None
    copy = inner.clone()
    if inner.name in TRANSFERS:
        copy.set_group("mask", [mask])
    else:
        copy.set_group("mask", [b.value("arith.andi", [mask, inner.operand("mask")])])
    b.insert(copy)
    return [b.value("arith.select", [mask, copy.result, passthru]) for passthru in op.group("passthru")] or copy
