"""A transformer layer whose weights are split over two MPI ranks, against the same layer in one process."""

import re
import subprocess
import sys
from pathlib import Path

from stepwell.checking.parallel import launcher

EXAMPLE = Path(__file__).parents[1] / "examples" / "tensor_parallel.py"


def measure() -> dict:
    """The example checks the values and does the timing. Without MPI, there is nothing to measure."""
    if (mpiexec := launcher()) is None:
        return {}
    printed = subprocess.check_output([mpiexec, "-n", "2", sys.executable, EXAMPLE], text=True)
    return {label: float(time) / 1e3 for label, time in re.findall(r"^(.+): +([\d.]+) ms$", printed, re.MULTILINE)}
