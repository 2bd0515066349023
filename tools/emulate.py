"""Cross-compiles StableHLO's test files and runs them under qemu-user, on a CPU with only the target's features.

python tools/emulate.py --cpu neon --every 10 ../shared/conformance/testdata ../shared/conformance/interpret
"""

import math
import shutil
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click
import numpy as np

from stepwell import abi, pipeline, target
from stepwell.backend.machine import compile_object
from stepwell.checking.cases import Case
from stepwell.checking.files import Options, Status, check_file
from stepwell.dtypes import dtype_named
from stepwell.errors import RunError
from stepwell.ir import Context
from stepwell.runtime import native
from stepwell.runtime.memory import lay_out

# For each of our CPUs, its architecture and qemu's model of it. qemu has no AVX-512.
CPUS = {
    "baseline": ("x86_64", "qemu64"),
    "avx2": ("x86_64", "Haswell"),
    "neon": ("aarch64", "cortex-a53"),
    "dotprod": ("aarch64", "neoverse-n1"),
    "bf16": ("aarch64", "max"),
    "sve": ("aarch64", "max"),
}


def tools(cpu: str) -> tuple[str, list[str]] | None:
    """The C compiler and the emulator's command, if both are installed."""
    architecture, model = CPUS[cpu]
    compiler, qemu = f"{architecture}-linux-gnu-gcc", f"qemu-{architecture}"
    root = [] if architecture == target.host().architecture else ["-L", f"/usr/{architecture}-linux-gnu"]
    return (compiler, [qemu, *root, "-cpu", model]) if shutil.which(compiler) and shutil.which(qemu) else None


class Emulator:
    def __init__(self, cpu: str, folder: Path) -> None:
        self.target, self.folder = target.resolve(CPUS[cpu][0], cpu), folder
        self.compiler, self.qemu = tools(cpu)
        (folder / "pool.o").write_bytes(compile_object(native.pool_source(self.target.architecture), self.target))
        self._cc("-O1", Path(__file__).with_suffix(".c"), "pool.o", "-ldl", "-pthread", "-o", "emulate")

    def _cc(self, *arguments: object) -> None:
        subprocess.run([self.compiler, *arguments], cwd=self.folder, check=True)

    def call(
        self, artifact: abi.Artifact, name: str, arguments: list[np.ndarray], threads: int = 2, vscale: int = 4
    ) -> list[np.ndarray]:
        """Arguments that the program writes are changed in place. `vscale` sets the length of SVE's registers."""
        *qemu, model = self.qemu
        model += f",sve-default-vector-length={16 * vscale}" * self.target.has_scalable_vectors
        if artifact.externs:
            raise RunError(f"the emulator has no {artifact.externs[0]}")
        entry = next(entry for entry in artifact.entries if entry.name == name)
        (self.folder / "program.o").write_bytes(artifact.code)
        self._cc("-shared", "program.o", "-lm", "-o", "program.so")
        sizes = [math.prod(result.shape) * dtype_named(result.dtype).itemsize for result in entry.results]
        blocks = [b"\xff" * entry.workspace_bytes, *(lay_out(s).tobytes() for s in (artifact.weights, artifact.state))]
        buffers = [*(np.asarray(argument).tobytes() for argument in arguments), *(b"\xff" * size for size in sizes)]
        message = b"".join(struct.pack("<q", len(block)) + block for block in (*blocks, *buffers))
        done = subprocess.run(
            [*qemu, model, "./emulate", "./program.so", entry.symbol, str(threads)],
            input=struct.pack("<q", len(blocks) + len(buffers)) + message,
            cwd=self.folder,
            capture_output=True,
            timeout=300,
        )
        if done.returncode:
            raise RuntimeError(f"the program ended with {done.returncode}: {done.stderr.decode()[-300:]}")
        if status := struct.unpack_from("<i", done.stdout)[0]:
            raise RunError(artifact.failures[status - abi.FIRST_FAILURE])
        places = zip((*entry.arguments, *entry.results), np.cumsum([4, *map(len, buffers)]), strict=False)
        left = [np.ndarray(x.shape, x.dtype, done.stdout, start) for x, start in places]
        for buffer, argument, array in zip(entry.arguments, arguments, left, strict=False):
            if buffer.written and buffer.donated_to is None:
                argument[...] = array
        return left[len(arguments) :]

    def run_case(self, case: Case) -> list[np.ndarray]:
        return self.call(pipeline.build(case.module.clone(), Context(self.target)), case.function, case.arguments)


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--cpu", type=click.Choice(list(CPUS)), required=True)
@click.option("--every", default=1, help="Take one file in this many.")
@click.option("--start", default=0, help="The first file to take.")
def main(paths: tuple[Path, ...], cpu: str, every: int, start: int) -> None:
    if tools(cpu) is None:
        raise click.ClickException("this needs qemu-user and a cross gcc")
    files = [file for path in paths for file in (sorted(path.rglob("*.mlir")) if path.is_dir() else [path])]
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        options = Options(execute=Emulator(cpu, Path(folder)).run_case)
        for file in files[start::every]:
            outcome = check_file(file, options)
            counts[outcome.status] += 1
            if outcome.status >= Status.FAILED:
                print(f"{outcome.status.name} {file}: {outcome.detail}", flush=True)
    print(", ".join(f"{count} {status.name.lower()}" for status, count in sorted(counts.items())))
    sys.exit(max(counts) >= Status.FAILED)


if __name__ == "__main__":
    main()
