"""NumPy's types by name. ml_dtypes is imported only for its own, as that takes most of a second beside some NumPys."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        importlib.import_module("ml_dtypes")
    dtype: np.dtype[Any] = np.dtype(name)
    return dtype


def float_info(dtype: np.dtype[Any]) -> Any:
    return (np if dtype.type.__module__ == "numpy" else importlib.import_module("ml_dtypes")).finfo(dtype)
