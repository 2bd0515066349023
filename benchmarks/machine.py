"""The hardware and the software that a run is on."""

import platform
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from benchmarks.engines import THREADS
from stepwell import target
from stepwell.report import limits


def describe(*packages: str) -> dict:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    machine = {"name": f"{name} ({target.host().cpu})", "threads": THREADS, **asdict(limits.measure(THREADS))}
    return {"machine": machine, "versions": {package: metadata.version(package) for package in ("stepwell", *packages)}}
