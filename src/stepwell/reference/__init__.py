"""The reference: a plain NumPy interpreter of every dialect, which shares no arithmetic with the compiler.

Each op computes in 64 bits and rounds its result once. A module gives the same results for the same arrays after any
pass, so the interpreter can tell which pass changed them.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from stepwell.errors import RunError
from stepwell.ir import Operation
from stepwell.reference.entry import call, find_function
from stepwell.reference.machine import Machine, Rounding

__all__ = ["Rounding", "run"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def run(
    module: Operation, arrays: Sequence[Any], function: str | None = None, vscale: int = 1, **options: Any
) -> list[NDArray[Any]]:
    """Call a function of a verified module: by default `main`, or the only public one.

    The `options` are `Machine`'s.
    """
    chosen = find_function(module, function)
    try:
        return call(Machine(module, vscale, **options), chosen, arrays)
    except MemoryError:
        raise chosen.error("needs more memory than the reference interpreter can get", RunError) from None
