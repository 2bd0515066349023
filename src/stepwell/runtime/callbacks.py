"""Python functions that generated code calls as it calls C functions: `int32_t f(void **buffers)`."""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_Packed = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p))

_errors: dict[int, BaseException] = {}
"""What a callback has just raised, by thread. On XLA's threads, a `threading.local` lasts for only one callback."""


class Kind(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def take_error() -> BaseException | None:
    """The exception that made this thread's call fail, if a callback raised one."""
    return _errors.pop(threading.get_ident(), None)


def _view(address: int | None, kind: Kind) -> NDArray[Any]:
    size = math.prod(kind.shape) * kind.dtype.itemsize
    if not size:
        return np.empty(*kind)
    return np.ndarray(*kind, memoryview((ctypes.c_char * size).from_address(address or 0)))


class Callback:
    """`function` takes an array for each operand, which it may keep, and returns a sequence of the results."""

    def __init__(self, function: Callable[..., Sequence[Any]], operands: Sequence[Kind], results: Sequence[Kind]):
        def call(buffers: Any) -> int:
            try:
                values = function(*(_view(buffers[i], kind).copy() for i, kind in enumerate(operands)))
                for i, (kind, value) in enumerate(zip(results, values, strict=True), len(operands)):
                    _view(buffers[i], kind)[...] = value
            except BaseException as error:  # It cannot pass through native code, so the caller raises it again.
                _errors[threading.get_ident()] = error
                return 1
            return 0

        self._native = _Packed(call)
        self.address = ctypes.cast(self._native, ctypes.c_void_p).value or 0
