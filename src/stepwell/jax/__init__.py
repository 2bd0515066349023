"""Runs JAX's programs on stepwell.

    import stepwell.jax
    stepwell.jax.enable()

When JAX asks XLA to compile a program (seam.py), stepwell compiles it instead (engine.py). XLA gets a shell in its
place: a program of one custom call (shell.py), which goes straight to stepwell's code (runtime/ffi.ll).
"""

from stepwell.jax.engine import FallbackWarning, Outcome, report
from stepwell.jax.switch import disable, enable

__all__ = ["FallbackWarning", "Outcome", "disable", "enable", "report"]
