"""Binds mpi.ll to the MPI that mpi4py loads and starts, and sees that no rank waits for one that has ended."""

from __future__ import annotations

import atexit
import ctypes
import functools
import importlib
import os
import signal
import string
import sys
import time
from typing import Any

from stepwell import mpi_abi
from stepwell.errors import RunError
from stepwell.runtime import native
from stepwell.runtime.loader import Library, undefined_symbols

_ENDED, _NEW_GROUP = mpi_abi.TAG - 1, mpi_abi.TAG - 2
_POLL_SECONDS = 0.002
_DRAIN_SECONDS = 0.1
"""For the launcher to pass on what the ranks have printed before it kills them."""


def source() -> str:
    """mpi.ll, as LLVM text."""
    names = [f"@ompi_mpi_{name}" for name in mpi_abi.HANDLES]
    return string.Template(native.source("mpi.ll")).substitute(
        weak_declarations="\n".join(f"{name} = extern_weak global i8" for name in names),
        count=len(names),
        open_handles=", ".join(f"ptr {name}" for name in names),
        mpich_handles=", ".join(f"i64 {handle}" for handle in mpi_abi.HANDLES.values()),
        tag=mpi_abi.TAG,
        group_tag=_NEW_GROUP,
    )


def _find(mpi: Any, symbol: str) -> int | None:
    found = getattr(ctypes.CDLL(mpi.__file__), symbol, None)
    return found and ctypes.cast(found, ctypes.c_void_p).value


@functools.cache
def _library(mpi: Any) -> Library:
    code = native.host_object(source())[1]
    needed = (name for name in undefined_symbols(code) if name.startswith(("MPI_", "ompi_")))
    imports = [(name, found) for name in needed if (found := _find(mpi, name))]
    return Library(code, [*mpi_abi.FUNCTIONS, "stepwell_mpi_handle", "stepwell_mpi_unfinished"], imports)


def address(symbol: str) -> int | None:
    if symbol in mpi_abi.FUNCTIONS:
        return _library(start()).address(symbol)
    if symbol not in mpi_abi.DIRECT_FUNCTIONS:
        return None
    if (mpi := start()).COMM_WORLD.handle != mpi_abi.HANDLES["comm_world"]:
        raise RunError(f"the module was saved for MPICH's ABI: compile it again to run it on {mpi.get_vendor()[0]}")
    return _find(mpi, symbol)


@functools.cache
def start() -> Any:
    """The module `mpi4py.MPI`, initialised."""
    try:
        mpi = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise RunError(
            f"the program runs on several processes: pip install '.[mpi]' in stepwell's clone ({error})"
        ) from None
    handle = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_int)(_library(mpi).address("stepwell_mpi_handle"))
    if mpi.COMM_WORLD.handle != handle(0):
        raise RunError(f"the program needs MPICH's ABI or Open MPI's, but mpi4py has loaded {mpi.get_vendor()[0]}")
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
    if ctypes.c_int32.from_address(_library(mpi).address("stepwell_mpi_unfinished")).value:
        _abort(world, f"rank {world.rank} has ended in the middle of a collective")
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
