"""Twenty programs of the kinds that people run with JAX on CPUs, each in the style of JAX's own tutorials."""

from benchmarks.workload import Workload
from benchmarks.workloads.science import filters, particles, samplers, sparse, stencils, training

WORKLOADS = [
    Workload(name, title, make, 1.0, ("xla",), group="JAX programs")
    for module in (filters, stencils, particles, sparse, samplers, training)
    for name, title, make in module.PROGRAMS
]
