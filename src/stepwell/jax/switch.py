"""`enable` and `disable`."""

from __future__ import annotations

import threading
from typing import Any

from stepwell.frontends.jax import need
from stepwell.jax import seam
from stepwell.jax.engine import Engine

_lock = threading.RLock()
_current: Engine | None = None


class Enabled:
    """What `enable` returns. The end of a `with` block brings back what held before."""

    def __init__(self, previous: Engine | None) -> None:
        self._previous = previous

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _switch_to(self._previous)


def enable(strict: bool = False, **options: Any) -> Enabled:
    """From now on, and in every thread, stepwell compiles the programs that JAX runs on the CPU.

    strict: a program that stepwell cannot take is an error, instead of staying with XLA with a warning.
    options: `threads`, `cpu`, `precision`, `quantize_activations`, `verify` and `cache`, as for `stepwell.compile`.
    """
    return Enabled(_switch_to(Engine.checked(strict, options)))


def disable() -> None:
    """Give JAX's programs back to XLA. What `.lower().compile()` has returned goes on running on stepwell."""
    _switch_to(None)


def _switch_to(engine: Engine | None) -> Engine | None:
    global _current
    with _lock:
        previous = _current
        if engine != previous:
            seam.divert(engine.compile if engine else None)
            _current = engine
            need("jax", "stepwell.jax").clear_caches()  # Or functions that have run would stay with the other engine.
        return previous
