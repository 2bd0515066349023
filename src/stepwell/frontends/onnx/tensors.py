"""ONNX's tensors as NumPy arrays, wherever their data is kept."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto

from stepwell import files
from stepwell.errors import ParseError
from stepwell.frontends import limits
from stepwell.ir import Type, types


def element_type(code: int) -> Type:
    """The element that a member of `TensorProto.DataType` stands for."""
    if code == TensorProto.STRING:
        raise ValueError("strings are not supported")
    is_defined = code in onnx.helper.get_all_tensor_dtypes()
    element = types.from_dtype(onnx.helper.tensor_dtype_to_np_dtype(code)) if is_defined else None
    if element is None:
        raise ValueError(f"the element type {code} is unknown")
    return element


def type_code(element: Type) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(element.dtype))


def decode(tensor: TensorProto) -> NDArray[Any]:
    """The elements of a tensor that holds its own data."""
    element = element_type(tensor.data_type)
    if is_external(tensor):
        raise ValueError("its data is in another file")
    if min(tensor.dims, default=0) < 0:
        raise ValueError(f"a size of {list(tensor.dims)} is negative")
    try:
        array = onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, IndexError, OverflowError):
        raise ValueError(f"its data does not fit its shape {list(tensor.dims)} of {element}") from None
    return array.view(np.uint8) != 0 if element is types.i1 else array


def decode_sparse(tensor: onnx.SparseTensorProto) -> NDArray[Any]:
    values, places, shape = decode(tensor.values), decode(tensor.indices), tuple(tensor.dims)
    if math.prod(shape) * values.itemsize > limits.MAX_TENSOR_BYTES:
        raise ValueError(f"its shape {list(shape)} is too large")
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), shape)] = values
    return dense.reshape(shape)


def is_external(tensor: TensorProto) -> bool:
    return bool(tensor.data_location == TensorProto.EXTERNAL)


def with_data(tensor: TensorProto, model: Path | None) -> TensorProto:
    """A copy of an external tensor that holds the data itself."""
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    if model is None:
        raise ParseError(
            f"the tensor {tensor.name!r} is kept in {location!r}: give the model's Path, or load it with its data"
        )
    path = _beside(model, location, tensor.name)
    with files.reporting("read", path), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        offset = int(fields.get("offset") or 0)
        length = int(fields.get("length") or size - offset)
        if not 0 <= offset <= offset + length <= size:
            raise ParseError(f"{path} has {size:,} bytes, but {tensor.name!r} takes {length:,} from {offset:,} on")
        file.seek(offset)
        return TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=file.read(length))


def _beside(model: Path, location: str, name: str) -> Path:
    """A data file, which lies in the model's folder. If the model is a link, the data may be beside its target."""
    path = model.parent / location
    real = Path(os.path.realpath(path))
    folders = Path(os.path.realpath(model.parent)), Path(os.path.realpath(model)).parent
    if os.path.isabs(location) or ".." in Path(location).parts or not any(map(real.is_relative_to, folders)):
        raise ParseError(f"{model} keeps the tensor {name!r} in {location!r}, which is outside its folder")
    if not real.is_file():
        raise ParseError(f"{model} keeps the tensor {name!r} in {location!r}, and its folder has no such file")
    return path
