"""How many threads a module uses."""

from __future__ import annotations

import math
import os
from numbers import Integral
from pathlib import Path, PurePosixPath

from stepwell.errors import ArgumentError

MAX_THREADS = 1024


class Borrowed(int):
    """Stands for a number of threads, but says that they are another library's, which also decides how many work."""

    parallel: int
    pool: int
    """The addresses that a call has under these names."""
    kept: object
    """What they point into."""


def thread_count(threads: int | None) -> int:
    """`threads`, checked; or if it is None, the number of CPUs that this process may use."""
    if isinstance(threads, Borrowed):
        return threads
    if threads is None:
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        setting = os.environ.get("MPI_LOCALNRANKS") or os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "")
        ranks = max(int(setting), 1) if setting.isdecimal() else 1
        # The ranks that mpiexec starts on one machine share its CPUs, and the quota of their control group.
        shared = math.ceil(min(os.cpu_count() or allowed, cpu_quota(Path("/"))))
        return min(allowed, max(shared // ranks, 1), MAX_THREADS)
    if isinstance(threads, bool) or not isinstance(threads, Integral) or not 1 <= threads <= MAX_THREADS:
        raise ArgumentError(f"threads must be a whole number from 1 to {MAX_THREADS}, found {threads!r}")
    return int(threads)


def cpu_quota(root: Path) -> float:
    """The CPUs' worth of time that the process's control groups allow, under either version of cgroups."""
    quotas = [math.inf]
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers == "":
            mount, names = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = PurePosixPath(group.lstrip("/"))
        for folder in (own, *own.parents):
            words = " ".join(_read(mount / folder / name) for name in names).split()
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
