"""The products with int8 and int4 weights that torchao makes, as plain products of widened weights.

stepwell keeps such a weight narrow in memory, and widens it in registers.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

aten = torch.ops.aten

_BLOCKS = (64, 32, 16)


def _int8_product(x: torch.Tensor, weight: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    return (x.float() @ weight.float().T * scales.float()).to(x.dtype)


def _integer_product(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x.int() @ y.int()


def _unpacked(packed: torch.Tensor, block: int, is_halved: bool) -> torch.Tensor:
    """The (rows, depth) weight. Each block of rows is stored with the depth outermost, two rows to a byte.

    A byte has two neighbouring rows or, in a whole block that `is_halved`, a row from each half of the block.
    """
    rows, depth = packed.shape[0], 2 * packed.shape[1]
    whole, parts = rows - rows % block, []
    for start, end, size, halves in ((0, whole, block, is_halved), (whole, rows, rows - whole, False)):
        if start < end:
            pairs = packed[start:end].reshape(-1, depth, size // 2).int()
            shifts = torch.arange(0, 8, 4, dtype=torch.int32)
            nibbles = pairs[:, :, None] >> shifts[:, None] if halves else pairs[..., None] >> shifts
            parts.append((nibbles & 15).reshape(-1, depth, size).mT.reshape(-1, depth))
    return torch.cat(parts)


@functools.cache
def _layout() -> tuple[int, bool] | None:
    """It depends on the CPU's vectors, so it is found by having PyTorch pack a weight."""
    with _disable_current_modes():
        weight = torch.randint(16, (144, 32), dtype=torch.int32, generator=torch.Generator().manual_seed(0))
        packed = aten._convert_weight_to_int4pack_for_cpu(weight, 2)
        layouts = [(block, is_halved) for block in _BLOCKS for is_halved in (True, False)]
        return next((layout for layout in layouts if torch.equal(_unpacked(packed, *layout), weight)), None)


def _int4_product(x: torch.Tensor, packed: torch.Tensor, group: int, scales_and_zeros: torch.Tensor) -> Any:
    """Each `group` of a row's weights has a scale, and a zero that is added afterwards."""
    if (layout := _layout()) is None:
        return NotImplemented
    scales, zeros = (each.T[..., None] for each in scales_and_zeros.float().unbind(-1))
    weight = (_unpacked(packed, *layout).unflatten(1, (-1, group)) - 8).float() * scales + zeros
    return (x.float() @ weight.flatten(1).T).to(x.dtype)


def table() -> dict[Any, Any]:
    return {
        aten._weight_int8pack_mm.default: _int8_product,
        aten._int_mm.default: _integer_product,
        aten._weight_int4pack_mm_for_cpu.default: _int4_product,
    }
