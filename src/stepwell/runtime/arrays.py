"""Turns what callers pass into NumPy arrays, and says how it differs from what was expected."""

from __future__ import annotations

import ctypes
import functools
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from stepwell.abi import Buffer, Entry
from stepwell.dtypes import dtype_named
from stepwell.errors import ArgumentError, RunError
from stepwell.runtime.native import capsule_address

DYNAMIC = -1
PYTHON_VALUES = (bool, int, float, complex, list, tuple)
"""These have no dtype of their own, so they take the argument's."""
UNREADABLE = (BufferError, OverflowError, RuntimeError, TypeError, ValueError)
"""What `as_array` raises for a value that is no array."""

_SHOWN = 8
_DLPACK_UNSIGNED = 1
_DLPACK_TYPES = {
    4: "bfloat16",
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}
_DLPACK_TYPE_CODE = {False: 20, True: 52}
"""Where the type code is in a capsule's tensor, by whether the capsule is a versioned one."""
_PLAIN_KEYS = {"CPU", "ADInplaceOrView", "Named"}
_LAZY_KEYS = {"Negative", "Conjugate", "ZeroTensor"}


class _Disguised:
    """Shows NumPy a DLPack tensor of a type that it does not know as one of unsigned integers."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.dtype: Any = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        code = ctypes.c_uint8.from_address(capsule_address(capsule) + _DLPACK_TYPE_CODE["versioned" in repr(capsule)])
        if code.value in _DLPACK_TYPES:
            self.dtype, code.value = dtype_named(_DLPACK_TYPES[code.value]), _DLPACK_UNSIGNED
        return capsule


def as_array(value: Any) -> NDArray[Any]:
    """An array on the same memory, where that can be had."""
    if hasattr(value, "fill_value") and np.ma.is_masked(value):
        raise ValueError("some of its elements are masked, so fill them first")
    if not hasattr(value, "__dlpack__") or isinstance(getattr(value, "dtype", None), np.dtype):
        return np.asarray(value)
    is_torch = isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))
    return _from_torch(value) if is_torch else _from_dlpack(value)


def _from_dlpack(value: Any) -> NDArray[Any]:
    disguised = _Disguised(value)
    array = np.from_dlpack(disguised)
    return array if disguised.dtype is None else array.view(disguised.dtype)


def _from_torch(tensor: Any) -> NDArray[Any]:
    """DLPack hands over a tensor's memory, whether or not that holds its values. Its dispatch keys tell."""
    torch = sys.modules["torch"]
    is_lazy = _is_lazy(torch._C._dispatch_keys(tensor).raw_repr())
    if is_lazy:
        tensor = tensor.detach().clone()
    elif tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        raise ValueError("its storage has been freed")
    array = _from_dlpack(tensor)
    if is_lazy:
        array.flags.writeable = False  # A write to this copy would not reach the tensor.
    return array


@functools.cache
def _is_lazy(dispatch_keys: int) -> bool:
    """Whether a tensor with these keys has yet to be negated, conjugated or zeroed. Unknown keys are refused."""
    keys = sys.modules["torch"]._C.DispatchKeySet.from_raw_repr(dispatch_keys)
    names = set(re.findall(r"\w+", str(keys).removeprefix("DispatchKeySet")))
    if others := {name for name in names - _PLAIN_KEYS - _LAZY_KEYS if not name.startswith(("Autograd", "Autocast"))}:
        kind = "a subclass that defines __torch_dispatch__" if "Python" in others else ", ".join(sorted(others))
        raise ValueError(f"it is no plain, dense tensor on the CPU ({kind})")
    return bool(names & _LAZY_KEYS)


def type_text(shape: Sequence[int], element: str) -> str:
    return "".join("?x" if size == DYNAMIC else f"{size}x" for size in shape) + element


def signature_text(buffers: Sequence[Buffer]) -> str:
    texts = [(f"{b.name}: " if b.name else "") + type_text(b.shape, b.element) for b in buffers[:_SHOWN]]
    return f"({', '.join(texts + ['...'] * (len(buffers) > _SHOWN))})"


def shape_fits(shape: Sequence[int], wanted: Sequence[int]) -> bool:
    return len(shape) == len(wanted) and all(n in (m, DYNAMIC) for m, n in zip(shape, wanted, strict=True))


def label(position: int, name: str | None) -> str:
    return f"argument {position}" if name is None else f"argument {position} ({name})"


def check_count(function: str, buffers: Sequence[Buffer], values: Sequence[Any]) -> None:
    if len(values) != len(buffers):
        wanted = f"{len(buffers)} argument{'s' * (len(buffers) != 1)}"
        raise ArgumentError(f"@{function} takes {wanted} {signature_text(buffers)}, but was given {len(values)}")


def check_passable(entry: Entry) -> None:
    for buffer in (*entry.arguments, *entry.results):
        if dtype_named(buffer.dtype).hasobject:
            raise RunError(f"@{entry.name} passes {buffer.element}, which no NumPy array can hold")


def conform(value: Any, buffer: Buffer, position: int) -> NDArray[Any]:
    """`value` as an array of the buffer's shape and dtype, but for its byte order. It is not copied."""
    dtype = dtype_named(buffer.dtype)
    try:
        array = _from_python(value, dtype) if type(value) in PYTHON_VALUES else as_array(value)
    except UNREADABLE as error:
        raise _mismatch(buffer, position, f"a {type(value).__name__} that cannot be read as one: {error}") from None
    if array.dtype.kind in "OSU" and not isinstance(value, np.ndarray):
        what = " of values that are not such numbers" * isinstance(value, list | tuple)
        raise _mismatch(buffer, position, f"a {type(value).__name__}{what}")
    fits = array.shape == buffer.shape or shape_fits(array.shape, buffer.shape)
    if fits and array.dtype == dtype:
        return array
    if fits and array.dtype.name in _accepted(buffer):
        return array.view(dtype if array.dtype.isnative else dtype.newbyteorder())
    if fits and array.dtype == f"V{dtype.itemsize}" and dtype.type.__module__ == "ml_dtypes":
        return array.view(dtype)  # A .npy file keeps no more of such a type than its size.
    raise _mismatch(buffer, position, f"{array.dtype.name} of shape {array.shape}")


def in_order(
    function: str, buffers: Sequence[Buffer], values: tuple[Any, ...], named: Mapping[str, Any]
) -> tuple[Any, ...]:
    """The arguments that were given by position, and after them those that were given by name."""
    names = [buffer.name for buffer in buffers]
    for name in named:
        if name not in names:
            raise ArgumentError(f"@{function}{signature_text(buffers)} has no argument called {name!r}")
        if names.count(name) > 1:
            raise ArgumentError(f"@{function} has several arguments called {name!r}: give them by position")
        if names.index(name) < len(values):
            raise ArgumentError(f"{label(names.index(name), name)} of @{function} is given by position and by name")
    rest = names[len(values) :]
    if missing := [label(i, name) for i, name in enumerate(rest, len(values)) if name not in named]:
        raise ArgumentError(f"@{function} was not given {', '.join(missing)}")
    return *values, *(named[name] for name in rest if name is not None)


def conform_all(function: str, buffers: Sequence[Buffer], values: Sequence[Any]) -> list[NDArray[Any]]:
    check_count(function, buffers, values)
    return list(map(conform, values, buffers, range(len(buffers))))


def is_changeable(value: Any, array: NDArray[Any]) -> bool:
    """Whether a write to `array`, which `conform` made of `value`, is allowed and will be seen in `value`."""
    try:
        return array.flags.writeable and (hasattr(value, "__dlpack__") or not memoryview(value).readonly)
    except TypeError:
        return False


def _from_python(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Python's numbers have no width, so they take the argument's, but no fraction or imaginary part is dropped."""
    array = np.asarray(value)
    if dtype == np.uint64 and array.dtype.kind == "f":  # NumPy makes floats of 2**63 beside smaller integers.
        exact = np.array(value, object)
        array = exact.astype(dtype) if all(type(x) is int and x >= 0 for x in exact.flat) else array
    kinds = "b" if dtype.kind == "b" else "iu" if "int" in dtype.name else "iufc" if dtype.kind == "c" else "iuf"
    if array.dtype.kind not in kinds and array.size:
        return array
    with np.errstate(over="ignore"):
        converted = array.astype(dtype)
    if "int" in dtype.name and converted.tolist() != array.tolist():
        raise OverflowError("it is out of range")
    return converted


def _accepted(buffer: Buffer) -> tuple[str, ...]:
    is_signless = re.fullmatch(r"i\d+", buffer.element) and buffer.dtype != "bool"
    return (buffer.dtype, f"u{buffer.dtype}") if is_signless else (buffer.dtype,)


def _mismatch(buffer: Buffer, position: int, found: str) -> ArgumentError:
    shape = str(buffer.shape).replace(str(DYNAMIC), "?")
    return ArgumentError(f"{label(position, buffer.name)} must be {buffer.dtype} of shape {shape}, but is {found}")


def dense_copy(array: NDArray[Any]) -> NDArray[Any]:
    """A row-major, aligned, writeable copy, in this machine's byte order."""
    return np.array(array, array.dtype if array.dtype.isnative else dtype_named(array.dtype.name), order="C")


def overlaps(arrays: Sequence[NDArray[Any]], chosen: Sequence[int]) -> list[tuple[int, int]]:
    """The pairs (i, j), with i among the `chosen`, of different arrays whose extents in memory meet."""
    if not chosen:
        return []
    starts, ends = np.array([byte_bounds(array) if array.size else (0, 0) for array in arrays], np.uint64).T
    meet = (starts[chosen, None] < ends) & (starts < ends[chosen, None])
    return [(chosen[row], int(j)) for row, j in np.argwhere(meet) if chosen[row] != j]
