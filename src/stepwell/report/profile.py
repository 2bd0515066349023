"""Builds a program with a timer around each kernel, and runs it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from stepwell import abi
from stepwell.api.module import choose_function
from stepwell.api.prepare import Prepared, signature
from stepwell.api.recipe import Recipe, Variants
from stepwell.ir import symbols
from stepwell.ir.passes import Remark
from stepwell.report.timing import Timing, complete_inputs, time_calls, warm_up
from stepwell.runtime.function import Program


@dataclass(frozen=True)
class KernelTime:
    """What a kernel adds up to in one call of the program."""

    kernel: abi.Kernel
    runs: float
    seconds: float
    share: float

    @property
    def flop_rate(self) -> float:
        return self.kernel.flops * self.runs / self.seconds

    @property
    def byte_rate(self) -> float:
        return self.kernel.bytes * self.runs / self.seconds


@dataclass(frozen=True)
class Profile:
    recipe: Recipe
    variants: Variants
    entry: abi.Entry
    weight_bytes: int
    threads: int
    timing: Timing
    kernels: tuple[KernelTime, ...]
    """Those that ran, slowest first."""
    remarks: tuple[Remark, ...]

    def prepare(self) -> Prepared:
        """The program again, as it enters the pipeline."""
        return self.recipe.prepare(self.variants, static=not self.variants)


def profile(recipe: Recipe, function: str | None, given: Sequence[Any], threads: int | None, seconds: float) -> Profile:
    """Arguments after the `given` ones are random."""
    prepared = recipe.prepare()
    static = {name: symbol for symbol, name in prepared.names.items()}
    name = choose_function([*static, *prepared.dynamic], function)
    buffers = signature(symbols(prepared.module)[static[name]]) if name in static else prepared.dynamic[name]
    inputs = complete_inputs(name, buffers, given)
    variants = {} if name in static else {name: [tuple(array.shape for array in inputs)]}
    if variants:
        prepared = recipe.prepare(variants, static=False)

    context = recipe.context()
    context.remarks = []
    program = Program(recipe.build(prepared, context, profile=True), threads)
    called = program.function(name)
    warm_up(partial(called, *inputs), seconds / 5)
    program.timers[:] = 0
    timing = time_calls(partial(called, *inputs), seconds)

    kernels = [
        KernelTime(kernel, runs, max(nanoseconds, 1) / 1e9, nanoseconds / 1e9 / timing.mean)
        for kernel, (nanoseconds, runs) in zip(program.artifact.kernels, program.timers / timing.calls, strict=True)
        if runs
    ]
    return Profile(
        recipe=recipe,
        variants=variants,
        entry=called.entry,
        weight_bytes=program.artifact.weights.size,
        threads=program.threads,
        timing=timing,
        kernels=tuple(sorted(kernels, key=lambda each: -each.seconds)),
        remarks=tuple(context.remarks),
    )
