"""The rows of the table."""

from fnmatch import fnmatch

from benchmarks.workload import Workload
from benchmarks.workloads import arrays, idioms, loops, matmuls, networks, quantized, science

WORKLOADS = {
    workload.name: workload
    for module in (networks, arrays, loops, quantized, science, idioms, matmuls)
    for workload in module.WORKLOADS
}


def select(patterns: tuple[str, ...]) -> list[Workload]:
    """The workloads whose name or group matches any of the shell-style patterns, or all of them."""
    return [
        workload
        for workload in WORKLOADS.values()
        if any(fnmatch(name, p) for p in patterns or ["*"] for name in (workload.name, workload.group or "workloads"))
    ]
