"""Running a measurement in a process of its own."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def fresh(function: Callable, *arguments):
    """`function(*arguments)` in a new process, which has compiled and allocated nothing yet."""
    with worker() as pool:
        return pool.submit(function, *arguments).result()


def memory(field: str, process: int | str = "self") -> int:
    """Bytes, from Linux's account of a process: `VmRSS` is what it holds, and `VmHWM` the most it has held."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(f"{field}:"))
