"""Races stepwell against ONNX Runtime on the same .onnx files, in interleaved rounds, and compares their values.

python -m benchmarks.onnx_models [NAME...]

MiniLM comes from the Hugging Face hub. `onnx_exports.py` writes the others.
"""

import functools
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import stepwell
from benchmarks.engines import CACHE, THREADS
from benchmarks.race import turn

FLOAT_TOLERANCE = 1e-4
QUANTIZED_TOLERANCE = 0.1
"""A last bit that differs can round an activation to the next step, and later layers spread that difference."""
COMPILE = """
import pathlib, sys, time, stepwell.onnx, stepwell.pipeline
start = time.perf_counter()
stepwell.compile(pathlib.Path(sys.argv[1]), cache=False)
print(time.perf_counter() - start)
"""


@dataclass(frozen=True)
class Entry:
    file: str
    length: int = 1
    """The size of every named dimension but the batch."""
    goal: float = 1.0
    is_quantized: bool = False

    def path(self) -> Path:
        if self.file.startswith("onnx/"):
            return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", self.file))
        path = CACHE / "onnx" / self.file
        if not path.exists():
            raise click.ClickException(f"{path} is missing: write it with `python benchmarks/onnx_exports.py`")
        return path


ENTRIES = {
    "minilm-16": Entry("onnx/model.onnx", 16, 1.15),
    "minilm-128": Entry("onnx/model.onnx", 128, 1.15),
    "minilm-int8-16": Entry("onnx/model_quantized.onnx", 16, 1.15, is_quantized=True),
    "minilm-int8-128": Entry("onnx/model_quantized.onnx", 128, 1.15, is_quantized=True),
    "resnet": Entry("resnet.onnx"),
    "mobilenet": Entry("mobilenet.onnx"),
    "vit": Entry("vit.onnx"),
    "lstm": Entry("lstm.onnx"),
    "decoder": Entry("decoder.onnx", 127),
    "resnet-qdq": Entry("resnet-qdq.onnx", is_quantized=True),
    "resnet-qlinear": Entry("resnet-qlinear.onnx", is_quantized=True),
}


def session_for(path: Path, threads: int, exact: bool = False) -> onnxruntime.InferenceSession:
    """On x86 without VNNI, ONNX Runtime lets its sums of byte products saturate. `exact` stops that."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def inputs_for(session: onnxruntime.InferenceSession, length: int) -> dict[str, np.ndarray]:
    rng, feeds = np.random.default_rng(0), {}
    for each in session.get_inputs():
        shape = [size if isinstance(size, int) else length if axis else 1 for axis, size in enumerate(each.shape)]
        if each.type == "tensor(float)":
            feeds[each.name] = rng.standard_normal(shape, np.float32)
        else:
            low, high = (1, 2) if "mask" in each.name else (0, 1) if "type" in each.name else (1000, 8000)
            feeds[each.name] = rng.integers(low, high, shape)
    return feeds


def error(found, expected: list[np.ndarray]) -> float:
    """The worst result's distance from the expected one, over that one's length."""
    pairs = list(zip(found if isinstance(found, tuple) else [found], expected, strict=True))
    if any(x.shape != y.shape or x.dtype != y.dtype for x, y in pairs):
        return np.inf
    return float(np.max([np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in pairs]))


@functools.cache
def compile_seconds(path: Path) -> float:
    """To read and compile a file, in a new process that has done its imports and uses no cache."""
    return float(subprocess.run([sys.executable, "-c", COMPILE, path], check=True, stdout=subprocess.PIPE).stdout)


def race(name: str, rounds: int, threads: int) -> bool:
    """Print a row of the table, and return whether the values agree."""
    entry = ENTRIES[name]
    path = entry.path()
    session = session_for(path, threads)
    feeds = inputs_for(session, entry.length)
    compiling, module = compile_seconds(path), stepwell.compile(path, threads=threads)
    found = module(**feeds)
    sessions = [session, session_for(path, threads, exact=True)] if entry.is_quantized else [session]
    distance = error(found, sessions[-1].run(None, feeds))
    calls = [functools.partial(module, *feeds.values()), *(functools.partial(s.run, None, feeds) for s in sessions)]
    turns = [[turn(call) for call in calls] for _ in range(rounds)]
    ours, theirs, *exact = map(statistics.median, zip(*turns, strict=True))
    beside = "".join(f" ({seconds * 1e3:.2f} without saturation)" for seconds in exact)
    agrees = distance <= (QUANTIZED_TOLERANCE if entry.is_quantized else FLOAT_TOLERANCE)
    verdict = "WRONG VALUES" if not agrees else "met" if theirs / ours >= entry.goal else "missed"
    print(
        f"| {name} | {compiling:.2f} | {ours * 1e3:.2f} | {theirs * 1e3:.2f}{beside} | {theirs / ours:.2f} "
        f"| {entry.goal:g}, {verdict} | {distance:.1e} |",
        flush=True,
    )
    return agrees


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(ENTRIES)))
@click.option("--rounds", type=click.IntRange(1), default=7, show_default=True)
@click.option("--threads", type=click.IntRange(1), default=THREADS, show_default=True)
def main(names: tuple[str, ...], rounds: int, threads: int) -> None:
    print(f"| Model | Compile, s | stepwell, ms | ONNX Runtime {onnxruntime.__version__}, ms ", end="")
    print(f"| Speedup | Goal | Difference |\n{'|---' * 7}|")
    verdicts = [race(name, rounds, threads) for name in names or ENTRIES]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
