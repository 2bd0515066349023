"""Passes tensors to a compiled module and back, without a copy."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.dlpack import to_dlpack

from stepwell.errors import ArgumentError
from stepwell.frontends.torch.pieces import Argument, Result
from stepwell.runtime.arrays import UNREADABLE, as_array

_KNOWN_TO_NUMPY = {torch.bool, torch.int32, torch.int64, torch.float16, torch.float32, torch.float64}


def _keys(tensor: torch.Tensor) -> int:
    return torch._C._dispatch_keys(tensor).raw_repr()  # type: ignore[no-any-return]


@functools.cache
def _plain_keys() -> set[int]:
    """The dispatch keys of a dense tensor on the CPU whose memory holds its values."""
    with torch.inference_mode(False):
        usual = _keys(torch.empty(0, device="cpu"))
    with torch.inference_mode():
        return {usual, _keys(torch.empty(0, device="cpu"))}


class _Exported:
    """Hands NumPy a tensor without the checks in Python of `Tensor.__dlpack__`. A call may have hundreds of them."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return to_dlpack(self._tensor)


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """An array of the tensor's values, on its memory if that holds them."""
    if tensor.dtype in _KNOWN_TO_NUMPY and _keys(tensor) in _plain_keys() and tensor.untyped_storage().nbytes():
        return np.from_dlpack(_Exported(tensor))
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
    if result.dtype in _KNOWN_TO_NUMPY and array.dtype.kind != "u":
        return torch.from_numpy(array)
    bits = array if array.dtype.kind == "c" else array.view(f"i{array.itemsize}")
    return torch.from_numpy(bits).view(result.dtype)
