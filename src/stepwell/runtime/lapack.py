"""The addresses of LAPACK and BLAS routines, from the tables that SciPy exports for Cython."""

from __future__ import annotations

import importlib
import re

from stepwell.errors import RunError
from stepwell.runtime.native import capsule_address

_FORTRAN_SYMBOL = re.compile(r"[sdcz][a-z0-9]{4,5}_")


def address(symbol: str) -> int | None:
    """Of a Fortran symbol such as `dgetrf_`. Its integers have 32 bits, and its characters no hidden lengths."""
    if not _FORTRAN_SYMBOL.fullmatch(symbol):
        return None
    for library in ("cython_lapack", "cython_blas"):
        try:
            table = importlib.import_module(f"scipy.linalg.{library}").__pyx_capi__
        except ImportError:
            raise RunError(
                f"the program calls LAPACK's {symbol[:-1]}: pip install '.[lapack]' in stepwell's clone"
            ) from None
        if symbol[:-1] in table:
            return capsule_address(table[symbol[:-1]])
    return None
