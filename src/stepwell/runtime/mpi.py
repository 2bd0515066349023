"""The addresses of MPI's functions, from the library that mpi4py loads and starts."""

from __future__ import annotations

import atexit
import ctypes
import functools
import importlib
import os
import signal
import sys
import time
from typing import Any

from stepwell import mpi_abi
from stepwell.errors import RunError

_ENDED = mpi_abi.TAG - 1
_POLL_SECONDS = 0.002
_DRAIN_SECONDS = 0.1
"""For the launcher to pass on what the ranks have printed before it kills them."""


def address(symbol: str) -> int | None:
    if symbol not in mpi_abi.FUNCTIONS:
        return None
    return ctypes.cast(getattr(ctypes.CDLL(start().__file__), symbol), ctypes.c_void_p).value


@functools.cache
def start() -> Any:
    """The module `mpi4py.MPI`, initialised."""
    try:
        mpi = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise RunError(
            f"the program runs on several processes: pip install '.[mpi]' in stepwell's clone ({error})"
        ) from None
    if mpi.COMM_WORLD.handle != mpi_abi.COMM_WORLD:
        raise RunError(f"the program needs an MPI with the MPICH ABI, but mpi4py has loaded {mpi.get_vendor()[0]}")
    if not mpi.Is_initialized() or mpi.Is_finalized():
        raise RunError("the program runs on several processes, but MPI has been finalised or is not initialised")
    atexit.register(_leave, mpi)
    return mpi


def watch_for_failure() -> None:
    """End the job if this process fails before it starts MPI, for which the other ranks would wait for ever."""

    def at_exit() -> None:
        if hasattr(sys, "last_value") and "mpi4py.MPI" not in sys.modules:
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(_DRAIN_SECONDS)
            os.kill(os.getpid(), signal.SIGKILL)  # Before MPI starts, mpiexec heeds no exit status, only a signal.

    atexit.register(at_exit)


def _leave(mpi: Any) -> None:
    """Make sure that no rank waits for this one, however it came to end.

    A rank that waits to receive gets an empty message, which fails its call. One that sends ends the job from here.
    """
    if mpi.Is_finalized():
        return
    world, status = mpi.COMM_WORLD, mpi.Status()
    others = [rank for rank in range(world.size) if rank != world.rank]
    # The second message of each pair is never taken by a call, so it tells this function that its sender has ended.
    farewells = [world.Isend(b"", rank, tag) for rank in others for tag in (mpi_abi.TAG, _ENDED)]
    ended = [world.Irecv(bytearray(), rank, _ENDED) for rank in others]
    while True:
        is_last_look = mpi.Request.Testall(ended)
        while world.Iprobe(mpi.ANY_SOURCE, mpi_abi.TAG, status):
            if status.Get_count():
                _abort(world, f"rank {world.rank} has ended, but rank {status.source} still needs it")
            world.Recv(bytearray(), status.source, mpi_abi.TAG)
        if is_last_look:
            break
        time.sleep(_POLL_SECONDS)
    mpi.Request.Waitall(farewells)


def _abort(world: Any, reason: str) -> None:
    sys.stdout.flush()
    print(f"error: {reason}", file=sys.stderr, flush=True)
    time.sleep(_DRAIN_SECONDS)
    world.Abort(1)
