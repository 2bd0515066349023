"""A machine-learning compiler: StableHLO and Linalg to native CPU code."""

import importlib
import os
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = ["Module", "StepwellError", "compile", "interpret", "jit", "load", "register_custom_call"]

if TYPE_CHECKING:
    from stepwell.api.entry import compile, interpret, load
    from stepwell.api.jit import jit
    from stepwell.api.module import Module
    from stepwell.errors import StepwellError
    from stepwell.runtime.externs import register_custom_call

# Each name is imported when it is first used, so that `stepwell --help` and `stepwell.load` start quickly.
_HOMES = {
    "Module": "api.module",
    "StepwellError": "errors",
    "compile": "api.entry",
    "interpret": "api.entry",
    "jit": "api.jit",
    "load": "api.entry",
    "register_custom_call": "runtime.externs",
}

if "PMI_RANK" in os.environ:  # Started by MPICH's mpiexec. Open MPI's ends the job itself when a rank fails.
    importlib.import_module("stepwell.runtime.mpi").watch_for_failure()


def __getattr__(name: str) -> Any:
    if name in ("jax", "onnx"):
        return importlib.import_module(f"stepwell.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'stepwell' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"stepwell.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
