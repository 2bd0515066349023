"""Borrows the threads of a library's OpenMP runtime.

After each of its own ops, those threads spin for milliseconds. A second pool would have to share the cores with them.
"""

from __future__ import annotations

import ctypes
import functools

import numpy as np

from stepwell.runtime.loader import Library
from stepwell.runtime.memory import address_of
from stepwell.runtime.native import host_object, source
from stepwell.runtime.threads import Borrowed, thread_count

_FUNCTIONS = ("GOMP_parallel", "omp_get_thread_num", "omp_get_max_threads")
"""GCC's runtime has these, and so do LLVM's and Intel's."""


@functools.cache
def borrow(library: str) -> Borrowed | None:
    """The threads of the runtime that a loaded library is linked with, if it has one."""
    try:
        opened = ctypes.CDLL(library)
        table = np.array([ctypes.cast(opened[name], ctypes.c_void_p).value for name in _FUNCTIONS], np.uint64)
    except (AttributeError, OSError):
        return None
    code = Library(host_object(source("openmp.ll"))[1], ["stepwell_openmp_run"])
    threads = Borrowed(thread_count(None))
    threads.parallel, threads.pool, threads.kept = code.address("stepwell_openmp_run"), address_of(table), (code, table)
    return threads
