"""Passes tensors to a compiled module and back, without a copy."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stepwell.errors import ArgumentError
from stepwell.frontends.torch.pieces import Argument, Result
from stepwell.runtime.arrays import UNREADABLE, as_array


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """An array of the tensor's values, on its memory if that holds them."""
    try:
        return as_array(tensor)
    except UNREADABLE as error:
        raise ArgumentError(f"stepwell cannot read a tensor of {tensor.dtype}: {error}") from None


def to_argument(value: Any, argument: Argument) -> Any:
    if isinstance(value, torch.Tensor):
        return to_array(value) if argument.order is None else to_array(value).transpose(argument.order)
    if argument.is_size and value < 0:
        raise ArgumentError(f"a size cannot be {value}")
    return np.empty((value, 0), np.int8) if argument.is_size else value


def to_tensor(array: NDArray[Any], result: Result) -> torch.Tensor:
    """A tensor on the array's memory. NumPy transposes it, since autograd forbids some writes to a view."""
    array = array if result.order is None else array.transpose(result.order)
    bits = array if array.dtype.kind == "c" else array.view(f"i{array.itemsize}")
    return torch.from_numpy(bits).view(result.dtype)
