"""What compiling MiniLM costs, in time and memory. Each figure comes from a new process, and starts from the text."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import engines
from benchmarks.isolate import fresh, memory
from benchmarks.workloads.networks import minilm_program

REPEATS = 3


def with_stepwell(cache: str | None, repeats: int = 1) -> dict:
    """The time includes importing the compiler. The memory includes JAX, which traces the model."""
    if cache:
        os.environ["STEPWELL_CACHE_DIR"] = cache
    program = minilm_program(repeats)
    source = program.source
    start = time.perf_counter()
    module = engines.compile_stepwell(program, source, cache=bool(cache))
    seconds = time.perf_counter() - start
    module(*program.inputs)
    return {"seconds": seconds, "peak": memory("VmHWM"), "weights": sum(array.nbytes for array in program.bound)}


def with_xla() -> dict:
    lowered = minilm_program().lowered
    start = time.perf_counter()
    lowered.compile()
    return {"seconds": time.perf_counter() - start}


def with_iree() -> dict:
    """The weights stay arguments, which is its quickest."""
    text = minilm_program().stablehlo
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        engines.iree_compile(text, (), Path(folder) / "minilm.vmfb")
        return {"seconds": time.perf_counter() - start}


def measure(names: tuple[str, ...]) -> dict:
    def median(function, *arguments) -> float:
        return statistics.median(fresh(function, *arguments)["seconds"] for _ in range(REPEATS))

    found = {name: median(function) for name, function in (("xla", with_xla), ("iree", with_iree)) if name in names}
    if "stepwell" in names:
        with tempfile.TemporaryDirectory() as folder:
            first = fresh(with_stepwell, folder)
            found |= {"cold": median(with_stepwell, None), "cached": median(with_stepwell, folder)}
        found |= {"deep": fresh(with_stepwell, None, 10)["seconds"], "peak": first["peak"], "weights": first["weights"]}
    return found
