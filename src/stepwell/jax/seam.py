"""All that `enable` knows of JAX's private names.

JAX has no public hook before XLA's optimiser. Every program goes through `compile_or_get_cached`, which looks in the
persistent cache and then calls `backend_compile_and_load`. The first is replaced, and shells go straight to the second.
So that cache never holds a shell, and never answers for a program that stepwell would take.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType, FunctionType
from typing import Any

from stepwell.errors import StepwellError
from stepwell.frontends.jax import need

_PARAMETERS = {
    "compile_or_get_cached": {"backend", "computation", "compile_options", "host_callbacks", "executable_devices"},
    "backend_compile_and_load": {"backend", "module", "executable_devices", "options", "host_callbacks"},
}


@dataclass(frozen=True)
class Request:
    """A program that JAX wants compiled."""

    module: Any
    """In jaxlib's MLIR bindings."""
    platform: str
    devices: int
    callbacks: Sequence[Callable[..., Any]]
    is_outside_jit: bool
    """Whether it is one of JAX's own functions, such as `jnp.add`, called outside `jit`."""
    leave_to_xla: Callable[[], Any]
    """Returns the executable that JAX would have got."""
    load: Callable[[Any, Callable[..., Any]], Any]
    """Returns the executable of another module, which keeps an object alive as long as it exists or is running."""


Compile = Callable[[Request], Any]


class _Hook:
    """It stays once it is in place, since another library may have wrapped it in turn."""

    def __init__(self) -> None:
        self.compile: Compile | None = None
        self.is_installed = False


_hook = _Hook()


def divert(compile: Compile | None) -> None:
    """Send every program to `compile`, or with None, to XLA."""
    if compile is not None:
        compiler = _checked_compiler()
        if not _hook.is_installed:
            compiler.compile_or_get_cached = _diverting(compiler, compiler.compile_or_get_cached)
            _hook.is_installed = True
    _hook.compile = compile


def _checked_compiler() -> Any:
    version = need("jax", "stepwell.jax.enable").__version__
    compiler, caller = sys.modules.get("jax._src.compiler"), sys.modules.get("jax._src.interpreters.pxla")

    def moved(what: str) -> StepwellError:
        return StepwellError(
            f"stepwell.jax.enable does not work with JAX {version}, in which {what}: "
            "upgrade stepwell, install an earlier JAX, or use stepwell.jit"
        )

    for name, parameters in _PARAMETERS.items():
        if not callable(function := getattr(compiler, name, None)):
            raise moved(f"there is no function jax._src.compiler.{name}")
        if missing := parameters - inspect.signature(function).parameters.keys():
            raise moved(f"jax._src.compiler.{name} has no parameter {min(missing)!r}")
    if getattr(caller, "compiler", None) is not compiler or hasattr(caller, "compile_or_get_cached"):
        raise moved("jax._src.interpreters.pxla does not compile through jax._src.compiler")
    return compiler


def _diverting(compiler: Any, original: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(original)

    @functools.wraps(original)
    def compile_or_get_cached(*args: Any, **kwargs: Any) -> Any:
        if (compile := _hook.compile) is None:
            return original(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        backend, devices = given["backend"], given["executable_devices"]

        def load(module: Any, owner: Callable[..., Any]) -> Any:
            # An executable holds its host callbacks until it has gone and its last call has ended.
            return compiler.backend_compile_and_load(
                backend=backend,
                module=module,
                executable_devices=devices,
                options=given["compile_options"],
                host_callbacks=[owner],
            )

        return compile(
            Request(
                given["computation"],
                backend.platform,
                len(devices),
                given["host_callbacks"],
                _is_outside_jit(inspect.currentframe(), os.path.dirname(compiler.__file__) + os.sep),
                lambda: original(*args, **kwargs),
                load,
            )
        )

    return compile_or_get_cached


def _is_outside_jit(frame: FrameType | None, sources: str) -> bool:
    """A module does not say who called `jit`, but the frame that missed JAX's cache does.

    If a later JAX names that frame otherwise, stepwell compiles single ops too, which costs only time.
    """
    while frame := frame and frame.f_back:
        if not frame.f_code.co_filename.startswith(sources):
            return False
        if frame.f_code.co_name == "cache_miss":
            return _is_jitted_by_jax(frame.f_locals.get("fun"), sources)
        if frame.f_code.co_name == "call_impl_cache_miss":  # Under `grad` or `vmap`, only the traced form is at hand.
            origin = getattr(getattr(frame.f_locals.get("jaxpr"), "jaxpr", None), "debug_info", None)
            return sources in getattr(origin, "func_src_info", "")
    return False


def _is_jitted_by_jax(function: Any, sources: str) -> bool:
    """Where JAX applies `jit` itself, the result takes the function's name. Its transformations set `__wrapped__`."""
    return (
        isinstance(function, FunctionType)
        and function.__code__.co_filename.startswith(sources)
        and function.__globals__.get(function.__name__) is not function
        and not hasattr(function, "__wrapped__")
    )
