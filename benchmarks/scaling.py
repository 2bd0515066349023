"""python -m benchmarks.scaling: what a very long program costs to compile, and what dropped modules leave behind."""

import gc
import os
import random
import time

import click
import numpy as np

import stepwell
from benchmarks.isolate import fresh, memory

MATRIX = "tensor<8x8xi32>"
STEPS = {
    f"add %x, %y : {MATRIX}": lambda x, y: x + y,
    f"multiply %x, %y : {MATRIX}": lambda x, y: x * y,
    f"xor %x, %y : {MATRIX}": lambda x, y: x ^ y,
    f"transpose %x, dims = [1, 0] : ({MATRIX}) -> {MATRIX}": lambda x, y: x.T,
    f"dot %x, %y : ({MATRIX}, {MATRIX}) -> {MATRIX}": lambda x, y: x @ y,
}


def compile_chain(length: int) -> None:
    """Compile and check a random chain of integer ops. None of them loses information, so every one counts."""
    x, y = np.random.default_rng(0).integers(0, 2**30, (2, 8, 8), np.int32)
    y = y * 2 + 1 - np.tri(8, k=-1, dtype=np.int32).T  # As a matrix it has an inverse, modulo 2^32.
    lines, expected = [f"func.func @main(%v0: {MATRIX}, %y: {MATRIX}, %odd: {MATRIX}) -> {MATRIX} {{"], x
    for number, step in enumerate(random.Random(0).choices(list(STEPS), [10, 10, 10, 5, 1], k=length)):
        name, other = ("%odd", y | 1) if step.startswith("multiply") else ("%y", y)
        lines.append(f"%v{number + 1} = stablehlo.{step.replace('%x', f'%v{number}').replace('%y', name)}")
        expected = STEPS[step](expected, other)
    module = stepwell.compile("\n".join([*lines, f"return %v{length} : {MATRIX}", "}"]), cache=False)
    np.testing.assert_array_equal(module(x, y, y | 1), expected)


def chain_cost(length: int) -> tuple[float, int]:
    """The processor time of all threads, which other work on the machine disturbs little, and the peak memory."""
    compile_chain(50)  # Importing the compiler would make the short chains look slow, and so the long ones good.
    start = time.process_time()
    compile_chain(length)
    return time.process_time() - start, memory("VmHWM")


def churn(first: int, count: int) -> tuple[int, int]:
    """Compile, call and drop modules of different shapes. Returns the bytes and the threads that the process holds."""
    for size in range(first, first + count):
        type_ = f"tensor<{size}x256xf32>"
        text = f"func.func @main(%x: {type_}) -> {type_} {{ %y = stablehlo.tanh %x : {type_}  return %y : {type_} }}"
        stepwell.compile(text, cache=False, threads=2)(np.zeros((size, 256), np.float32))
    gc.collect()
    return memory("VmRSS"), len(os.listdir("/proc/self/task"))


@click.command()
@click.option("--part", "parts", type=click.Choice(["chains", "modules"]), multiple=True, default=("chains", "modules"))
def main(parts: tuple[str, ...]) -> None:
    before = None
    for length in (1_000, 10_000, 100_000) if "chains" in parts else ():
        seconds, peak = fresh(chain_cost, length)
        growth = f", {seconds / before:.1f} times the last" if before else ""
        click.echo(f"a chain of {length:,} ops: {seconds:.2f} s of processor time{growth}, peak {peak / 1e6:.0f} MB")
        before = seconds
    for thousands in range(4) if "modules" in parts else ():
        held, threads = churn(5000 - 1000 * thousands - 1000, 1000)
        click.echo(f"after {thousands + 1},000 modules: {held / 1e6:.1f} MB, {threads} threads")


if __name__ == "__main__":
    main()
