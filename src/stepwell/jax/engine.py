"""Compiles a program of JAX's with stepwell, or leaves it to XLA, and keeps the report of which."""

from __future__ import annotations

import ctypes
import itertools
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stepwell import abi
from stepwell.api.entry import compile
from stepwell.api.recipe import Recipe
from stepwell.dtypes import dtype_named
from stepwell.errors import ArgumentError, CompileError, StepwellError
from stepwell.frontends.jax import JIT_OPTIONS, from_module, need
from stepwell.frontends.sources import Text
from stepwell.jax import shell
from stepwell.jax.seam import Request
from stepwell.runtime.callbacks import Callback, Kind
from stepwell.runtime.ffi import Handler, Ticket
from stepwell.runtime.function import Function
from stepwell.runtime.loader import check_runnable
from stepwell.runtime.threads import thread_count
from stepwell.target import host

SINGLE_OP = "it is a single op outside jit"
_OPS_IN_A_SINGLE_OP = 16
"""With its broadcasts, casts and constants. XLA compiles that much as fast as stepwell does, and more of it slower."""


class FallbackWarning(UserWarning):
    """A program stays with XLA."""


@dataclass(frozen=True)
class Outcome:
    """What became of one program."""

    name: str
    """As JAX names the module: `jit_step` for `jax.jit(step)`."""
    engine: str
    """`"stepwell"` or `"xla"`."""
    reason: str | None
    """Why it stayed with XLA."""
    seconds: float
    """How long compiling it took, both engines together."""


_outcomes: list[Outcome] = []
_warned: set[tuple[str, str]] = set()
_handlers: list[Handler] = []
_handler_lock = threading.Lock()


def report() -> list[Outcome]:
    """The programs that JAX has compiled under `enable` so far, oldest first."""
    return list(_outcomes)


@dataclass(frozen=True)
class Engine:
    strict: bool
    options: Mapping[str, Any]

    @classmethod
    def checked(cls, strict: bool, options: Mapping[str, Any]) -> Engine:
        """A bad option is an error now. Later, it would only send every program to XLA."""
        if unknown := options.keys() - JIT_OPTIONS:
            raise ArgumentError(f"stepwell.jax.enable has no option {min(unknown)!r}")
        for name, value in (("strict", strict), ("verify", options.get("verify")), ("cache", options.get("cache"))):
            if value not in (True, False, None):
                raise ArgumentError(f"{name} must be True or False, found {value!r}")
        thread_count(options.get("threads"))
        for_recipe = {name: value for name, value in options.items() if name not in ("threads", "verify")}
        check_runnable(Recipe.of(Text("", ""), **for_recipe).target)
        return cls(bool(strict), options)

    def compile(self, request: Request) -> Any:
        """The executable that JAX gets."""
        start, name = time.perf_counter(), request.module.operation.attributes["sym_name"].value
        executable, reason = None, None
        if request.platform != "cpu":
            reason = f"it is for the platform {request.platform}"
        elif request.is_outside_jit and _is_single_op(request.module):
            reason = SINGLE_OP
        else:
            try:
                executable = self._take(request, name)
            except Exception as error:  # Even a fault of the compiler's own must not stop the user's program.
                if self.strict:
                    raise
                reason = _warn_once(name, error)
        if executable is None:
            executable = request.leave_to_xla()
        _outcomes.append(Outcome(name, "xla" if reason else "stepwell", reason, time.perf_counter() - start))
        return executable

    def _take(self, request: Request, name: str) -> Any:
        if request.devices > 1:
            raise CompileError(f"{name} spans {request.devices} devices, and stepwell runs a program on one")
        try:
            ticket = self._ticket(from_module(request.module, name, request.callbacks, locations=False))
        except StepwellError as error:
            if error.location is None:
                raise
            # Locations slow a compile, and tie its place in the cache to its callers. They are read only to explain.
            ticket = None
        ticket = ticket or self._ticket(from_module(request.module, name, request.callbacks, locations=True))
        return request.load(shell.shell_of(request.module, ticket.function.entry, ticket.words), ticket)

    def _ticket(self, source: Text) -> Ticket:
        module = compile(source, **self.options)
        function = module._function("main")
        if not isinstance(function, Function):
            raise CompileError(f"{source.name} has dynamic shapes")
        needs_python = self.options.get("verify") or function.program.state  # To check it, or to take turns.
        stand_in = _through_python(module["main"], function.entry) if needs_python else None
        return _handler(self.options.get("cache", True)).issue(function, stand_in)


def _is_single_op(module: Any) -> bool:
    """As `jnp.add` is, and `jax.random.normal` and `lax.scan` are not."""
    names = list(itertools.islice(_op_names(module.operation), _OPS_IN_A_SINGLE_OP + 1))
    return len(names) <= _OPS_IN_A_SINGLE_OP and "stablehlo.while" not in names


def _op_names(parent: Any) -> Iterator[str]:
    for op in (op.operation for region in parent.regions for block in region for op in block):
        yield op.name
        yield from _op_names(op)


def _through_python(function: Callable[..., Any], entry: abi.Entry) -> Callback:
    def call(*arrays: Any) -> Sequence[Any]:
        outcome = function(*arrays)
        return outcome if isinstance(outcome, tuple) else (outcome,)

    arguments, results = ([Kind(x.shape, dtype_named(x.dtype)) for x in xs] for xs in (entry.arguments, entry.results))
    return Callback(call, arguments, results)


def _handler(cache: bool) -> Handler:
    with _handler_lock:
        if not _handlers:
            handler = Handler(host().architecture, keep_on_disk=cache)
            ffi = need("jax.ffi", "stepwell.jax")
            ffi.register_ffi_target(shell.TARGET, ffi.pycapsule(ctypes.c_void_p(handler.address)), platform="cpu")
            _handlers.append(handler)
        return _handlers[0]


def _warn_once(name: str, error: Exception) -> str:
    """Warn, unless the function has stayed with XLA for the same cause before. Returns the reason."""
    if isinstance(error, StepwellError):
        cause, reason = error.message, str(error)
    else:
        cause = reason = f"stepwell failed with {type(error).__name__}: {error}"
    if (name, cause) not in _warned:
        _warned.add((name, cause))
        warnings.warn(f"{name} runs on XLA, not on stepwell: {reason}", FallbackWarning, stacklevel=1)
    return reason
