"""PyTorch's own decompositions of ops that torch-mlir lacks, and short ones in their manner."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch._decomp import get_decompositions

aten = torch.ops.aten

_FROM_PYTORCH = (aten.stft, aten.istft)


def _angle(x: torch.Tensor) -> torch.Tensor:
    if x.is_complex():
        return torch.atan2(x.imag, x.real)
    return torch.where(x.isnan(), x, (x < 0) * math.pi)


def _polar(radius: torch.Tensor, angle: torch.Tensor) -> torch.Tensor:
    return torch.complex(radius * angle.cos(), radius * angle.sin())


def table() -> dict[Any, Any]:
    return {
        **get_decompositions(_FROM_PYTORCH),
        **dict.fromkeys((aten.__lshift__.Tensor, aten.__lshift__.Scalar), torch.bitwise_left_shift),
        **dict.fromkeys((aten.__rshift__.Tensor, aten.__rshift__.Scalar), torch.bitwise_right_shift),
        aten.angle.default: _angle,
        aten.polar.default: _polar,
    }
