"""MLIR bytecode to text, through jaxlib.

jaxlib's reader aborts or crashes on some damaged files, so those from outside are read by another process, which runs
this module as its script.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import subprocess
import sys

from stepwell.errors import ArgumentError, ParseError

_SECONDS, _BYTES_A_SECOND = 60, 1 << 20
"""A reader that is slower than this is lost in a damaged file."""


def to_text(data: bytes) -> str:
    """StableHLO bytecode, or a portable artifact, that JAX has just made."""
    ir = importlib.import_module("jaxlib.mlir.ir")
    if b"StableHLO_v" in data[:32]:  # A portable artifact needs none of JAX, which is slow to import.
        stablehlo, sdy = (importlib.import_module(f"jaxlib.mlir.dialects.{name}") for name in ("stablehlo", "sdy"))
        context = ir.Context()
        stablehlo.register_dialect(context)
        sdy.register_dialect(context)
        context.allow_unregistered_dialects = True
        module = stablehlo.deserialize_portable_artifact(context, data)
    else:
        context = importlib.import_module("jax.interpreters.mlir").make_ir_context()
        context.allow_unregistered_dialects = True
        module = ir.Module.parse(data, context)
    return str(module.operation.get_asm(enable_debug_info=True))


def to_text_apart(data: bytes, name: str) -> str:
    """The same, for bytes that may be damaged."""
    if importlib.util.find_spec("jax") is None:
        raise ArgumentError(f"{name} is bytecode, and reading it needs JAX: pip install '.[jax]' in stepwell's clone")
    environment = {key: value for key, value in os.environ.items() if key != "PMI_RANK"}  # It is no rank of a job.
    environment["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=data,
            capture_output=True,
            env=environment,
            timeout=_SECONDS + len(data) // _BYTES_A_SECOND,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ParseError(f"{name} is MLIR bytecode that jaxlib did not read: {error}") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()[-1000:] if done.returncode > 0 else "it is damaged"
        raise ParseError(f"{name} is MLIR bytecode that jaxlib cannot read: {reason}")
    return done.stdout.decode(errors="replace")


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(to_text(sys.stdin.buffer.read()).encode())
    except Exception as error:  # jaxlib has no error type of its own.
        sys.exit(str(error))
