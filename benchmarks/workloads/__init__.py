"""The rows of the table."""

from fnmatch import fnmatch

from benchmarks.workload import Workload
from benchmarks.workloads import arrays, loops, matmuls, networks, quantized

WORKLOADS = {
    workload.name: workload for module in (networks, arrays, loops, quantized, matmuls) for workload in module.WORKLOADS
}


def select(patterns: tuple[str, ...]) -> list[Workload]:
    """The workloads that any of the shell-style patterns name, or all of them."""
    return [workload for name, workload in WORKLOADS.items() if any(fnmatch(name, p) for p in patterns or ["*"])]
