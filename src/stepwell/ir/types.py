"""Types. Each is interned, so `is` compares them.

A scalar type has the shape `()` and is its own element, so most code need not ask which kind it holds.
"""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from stepwell.dtypes import dtype_named
from stepwell.sizes import exact, is_symbolic

DYNAMIC = -1
"""The size of a `?` dimension."""

_interned: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()
_interning = threading.RLock()


def _unlock_after_fork() -> None:
    """The thread that held the lock does not exist in the child."""
    global _interning
    _interning = threading.RLock()


os.register_at_fork(after_in_child=_unlock_after_fork)


class Type:
    text: str
    shape: tuple[int, ...] = ()
    element: Type
    width: int = 0
    """Bits of a scalar."""
    rank: int
    size: int
    """The number of elements."""
    is_static: bool
    is_float: bool
    is_integer: bool
    """Whether the elements are integers, `i1` and `index` included."""
    is_unsigned: bool
    is_complex: bool
    item_bytes: int
    """Bytes of one element in memory: a power of two, as in NumPy, so an `i4` takes one."""

    def __new__(cls, *key: Any) -> Self:
        found: Self | None = _interned.get((cls, key))
        if found is not None:
            return found
        made = object.__new__(cls)
        made.element = made
        made._define(*key)
        made._derive()
        with _interning:  # Another thread may have made the same type meanwhile. Both then get the first.
            first: Self = _interned.setdefault((cls, key), made)
        return first

    def _derive(self) -> None:
        shape, element = self.shape, self.element
        self.rank, self.size, self.is_static = len(shape), math.prod(shape), DYNAMIC not in shape
        self.is_float = isinstance(element, FloatType)
        self.is_integer = isinstance(element, (IntegerType, IndexType))
        self.is_unsigned = isinstance(element, IntegerType) and element.prefix == "ui"
        self.is_complex = isinstance(element, ComplexType)
        self.item_bytes = 1 << max(0, (element.width - 1).bit_length() - 3)

    def _define(self, *key: Any) -> None:
        (self.text,) = key

    def __repr__(self) -> str:
        return self.text

    @property
    def nbytes(self) -> int:
        return self.size * self.item_bytes

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the elements. Signless integers are signed."""
        return self.element._dtype()

    def _dtype(self) -> np.dtype[Any]:
        return np.dtype(object)

    def with_element(self, element: Type) -> Type:
        return element

    def with_shape(self, shape: Iterable[int]) -> Type:
        raise TypeError(f"{self} has no shape")


class OpaqueType(Type):
    """A type known by its text alone, such as `!stablehlo.token`."""


class IntegerType(Type):
    prefix: str
    """`i`, `si` or `ui`."""

    def __new__(cls, width: int, prefix: str = "i") -> Self:
        return super().__new__(cls, width, prefix)

    def _define(self, *key: Any) -> None:
        self.width, self.prefix = key
        self.text = f"{self.prefix}{self.width}"

    def _dtype(self) -> np.dtype[Any]:
        sign = "u" if self.prefix == "ui" else ""
        if self.width == 1:
            return np.dtype(bool)
        if self.width in (2, 4):
            return dtype_named(f"{sign}int{self.width}")
        return np.dtype(f"{sign}int{8 * self.item_bytes}" if self.width <= 64 else object)


class IndexType(Type):
    width = 64

    def _dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int64)


class FloatType(Type):
    exponent_bits: int
    mantissa_bits: int

    def _define(self, *key: Any) -> None:
        self.text, self.width, self.exponent_bits, self.mantissa_bits, self._numpy = key

    def _dtype(self) -> np.dtype[Any]:
        return dtype_named(self._numpy)


class ComplexType(Type):
    part: Type

    def _define(self, *key: Any) -> None:
        (self.part,) = key
        self.width = 2 * self.part.width
        self.text = f"complex<{self.part}>"

    def _dtype(self) -> np.dtype[Any]:
        return np.dtype(np.complex128 if self.part is f64 else np.complex64)


class QuantizedType(Type):
    """`!quant.uniform`: real = (stored - zero point) * scale, for the whole tensor or along `axis`."""

    storage: Type
    expressed: Type
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None
    limits: tuple[int, int]

    def _define(self, *key: Any) -> None:
        self.storage, self.expressed, self.scales, self.zero_points, self.axis, self.limits = key
        self.width = self.storage.width
        storage = f"{'u' if self.storage.is_unsigned else 'i'}{self.width}"
        if self.limits != integer_range(self.storage):
            storage += f"<{self.limits[0]}:{self.limits[1]}>"
        pairs = ",".join(
            f"{scale:.16e}:{zero}" if zero else f"{scale:.16e}"
            for scale, zero in zip(self.scales, self.zero_points, strict=True)
        )
        parameters = f", {pairs}" if self.axis is None else f":{self.axis}, {{{pairs}}}"
        self.text = f"!quant.uniform<{storage}:{self.expressed}{parameters}>"

    def _dtype(self) -> np.dtype[Any]:
        return self.storage.dtype


def _dimensions(shape: Sequence[int]) -> str:
    return "".join("?x" if size == DYNAMIC else f"{{{size}}}x" if is_symbolic(size) else f"{size}x" for size in shape)


class TensorType(Type):
    encoding: str | None
    """The text after the element type, such as `#stablehlo.bounds<4, ?>`."""

    def __new__(cls, shape: Iterable[int], element: Type, encoding: str | None = None) -> Self:
        return super().__new__(cls, tuple(shape), element, encoding)

    def _define(self, *key: Any) -> None:
        shape, self.element, self.encoding = key
        self.shape = tuple(map(exact, shape))
        suffix = f", {self.encoding}" if self.encoding else ""
        self.text = f"tensor<{_dimensions(self.shape)}{self.element}{suffix}>"

    def with_element(self, element: Type) -> Type:
        return TensorType(self.shape, element, self.encoding)

    def with_shape(self, shape: Iterable[int]) -> Type:
        return TensorType(shape, self.element)


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides, in elements, of a dense array of a static shape."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


class MemRefType(Type):
    """A buffer. A stride or offset of None is dynamic. Without a layout it is dense and row-major."""

    has_layout: bool
    strides: tuple[int | None, ...]
    offset: int | None

    def __new__(
        cls, shape: Iterable[int], element: Type, strides: Iterable[int | None] | None = None, offset: int | None = 0
    ) -> Self:
        return super().__new__(cls, tuple(shape), element, None if strides is None else tuple(strides), offset)

    def _define(self, *key: Any) -> None:
        shape, self.element, strides, self.offset = key
        self.shape = tuple(map(exact, shape))
        self.has_layout = strides is not None
        layout = ""
        if strides is None:
            dense = row_major(self.shape)
            self.strides = tuple(None if DYNAMIC in self.shape[i + 1 :] else s for i, s in enumerate(dense))
        else:
            self.strides = strides
            offset = "" if self.offset == 0 else f", offset: {'?' if self.offset is None else self.offset}"
            layout = f", strided<[{', '.join('?' if s is None else str(s) for s in strides)}]{offset}>"
        self.text = f"memref<{_dimensions(self.shape)}{self.element}{layout}>"

    def with_element(self, element: Type) -> Type:
        return MemRefType(self.shape, element, self.strides if self.has_layout else None, self.offset)

    def with_shape(self, shape: Iterable[int]) -> Type:
        return MemRefType(shape, self.element)


class VectorType(Type):
    scalable: tuple[bool, ...]

    def __new__(cls, shape: Iterable[int], element: Type, scalable: Iterable[bool] | None = None) -> Self:
        shape = tuple(shape)
        return super().__new__(cls, shape, element, (False,) * len(shape) if scalable is None else tuple(scalable))

    def _define(self, *key: Any) -> None:
        shape, self.element, self.scalable = key
        self.shape = tuple(map(int, shape))
        sizes = "".join(f"[{n}]x" if s else f"{n}x" for n, s in zip(self.shape, self.scalable, strict=True))
        self.text = f"vector<{sizes}{self.element}>"

    def with_element(self, element: Type) -> Type:
        return VectorType(self.shape, element, self.scalable)

    def with_shape(self, shape: Iterable[int]) -> Type:
        return VectorType(shape, self.element)

    def lanes(self, vscale: int) -> tuple[int, ...]:
        """Its shape on a machine with that `vscale`."""
        return tuple(n * vscale if s else n for n, s in zip(self.shape, self.scalable, strict=True))


class TupleType(Type):
    members: tuple[Type, ...]

    def __new__(cls, members: Iterable[Type]) -> Self:
        return super().__new__(cls, tuple(members))

    def _define(self, *key: Any) -> None:
        (self.members,) = key
        self.text = f"tuple<{', '.join(t.text for t in self.members)}>"


class FunctionType(Type):
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def __new__(cls, inputs: Iterable[Type], results: Iterable[Type]) -> Self:
        return super().__new__(cls, tuple(inputs), tuple(results))

    def _define(self, *key: Any) -> None:
        self.inputs, self.results = key
        results = ", ".join(t.text for t in self.results)
        if len(self.results) != 1 or isinstance(self.results[0], FunctionType):
            results = f"({results})"
        self.text = f"({', '.join(t.text for t in self.inputs)}) -> {results}"


def integer_range(type_: Type) -> tuple[int, int]:
    """The least and greatest element of an integer type. Signless counts as signed, but `i1` is 0 or 1."""
    width = type_.element.width
    if type_.is_unsigned or width == 1:
        return 0, (1 << width) - 1
    return -(1 << (width - 1)), (1 << (width - 1)) - 1


def wrap_integer(value: int, type_: Type) -> int:
    """`value` brought into `integer_range(type_)` by two's complement."""
    least, greatest = integer_range(type_)
    return (value - least) % (greatest - least + 1) + least


index = IndexType("index")
i1, i4, i8, i32, i64 = (IntegerType(width) for width in (1, 4, 8, 32, 64))
token = OpaqueType("!stablehlo.token")

FLOATS = {
    row[0]: FloatType(*row)
    for row in (
        ("f64", 64, 11, 52, "float64"),
        ("f32", 32, 8, 23, "float32"),
        ("tf32", 19, 8, 10, "float32"),
        ("f16", 16, 5, 10, "float16"),
        ("bf16", 16, 8, 7, "bfloat16"),
        ("f8E3M4", 8, 3, 4, "float8_e3m4"),
        ("f8E4M3", 8, 4, 3, "float8_e4m3"),
        ("f8E4M3FN", 8, 4, 3, "float8_e4m3fn"),
        ("f8E4M3FNUZ", 8, 4, 3, "float8_e4m3fnuz"),
        ("f8E4M3B11FNUZ", 8, 4, 3, "float8_e4m3b11fnuz"),
        ("f8E5M2", 8, 5, 2, "float8_e5m2"),
        ("f8E5M2FNUZ", 8, 5, 2, "float8_e5m2fnuz"),
        ("f8E8M0FNU", 8, 8, 0, "float8_e8m0fnu"),
        ("f6E2M3FN", 6, 2, 3, "float6_e2m3fn"),
        ("f6E3M2FN", 6, 3, 2, "float6_e3m2fn"),
        ("f4E2M1FN", 4, 2, 1, "float4_e2m1fn"),
    )
}
f64, f32, tf32, f16, bf16 = (FLOATS[name] for name in ("f64", "f32", "tf32", "f16", "bf16"))

_BY_DTYPE_NAME: dict[str, Type] = {
    "bool": i1,
    **{f"{u}int{width}": IntegerType(width, f"{u}i") for width in (2, 4, 8, 16, 32, 64) for u in ("", "u")},
    **{t._numpy: t for t in FLOATS.values() if t is not tf32},
    "complex64": ComplexType(f32),
    "complex128": ComplexType(f64),
}


def from_dtype(dtype: np.dtype[Any]) -> Type | None:
    """The element type of a NumPy dtype, as StableHLO spells it."""
    return _BY_DTYPE_NAME.get(dtype.name) if dtype.isnative else None
