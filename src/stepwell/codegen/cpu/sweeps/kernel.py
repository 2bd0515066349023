"""A kernel's function, taken apart into sweeps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from stepwell.builders.loops import LoopBuilder
from stepwell.codegen.cpu.sweeps.complex import split_complex
from stepwell.dialects import linalg, memref
from stepwell.dialects.func import argument_attributes
from stepwell.dialects.stepwell import KERNEL, WEIGHTS
from stepwell.errors import CompileError
from stepwell.ir import Builder, Operation, Value, constant_of
from stepwell.nests.access import Access
from stepwell.nests.nest import Nest, read
from stepwell.nests.sweep import Sweep, into_sweeps
from stepwell.sizes import likely

_PLAIN = ("memref.alloc", "func.return")


def kernel_nests(function: Operation) -> list[Nest]:
    """The nests of a kernel that holds nothing else and is not yet emitted, or none."""
    ops = [op for op in function.body if linalg.is_structured(op)] if KERNEL in function.attributes else []
    if not ops or not all(op in ops or op.is_pure or op.name in _PLAIN for op in function.body):
        return []
    nests = [nest for op in ops if (nest := read(op)) is not None]
    return nests if len(nests) == len(ops) else []


def kernel_fft(function: Operation) -> Operation | None:
    """The op of a kernel that is a batch of Fourier transforms."""
    op = function.body.first
    is_fft = op is not None and op.name == "stepwell.fft" and op.operands == function.body.arguments[:-1]
    return op if is_fft and KERNEL in function.attributes else None


class Kernel:
    """Its methods add ops at the end of the function. So a pass that only inspects a kernel gives it a clone."""

    def __init__(self, function: Operation, nests: list[Nest]) -> None:
        self.function, self.b = function, Builder.before(function.body.terminator)
        self.lb = LoopBuilder(self.b)
        self.nests = _start_in_registers(nests, self.lb)
        self.sweeps: list[Sweep] = []
        self.passed: list[Value] = []
        """The temporaries that one sweep writes and another reads."""
        self.unstored: set[Value | None] = set()
        """Those that never leave the registers."""
        self._flat: dict[Value, Value] = {}
        self._parts: dict[Value, Value] = {}

    def require(self, holds: object, rule: str) -> None:
        """A schedule may have been written by hand, so each step checks that it is legal."""
        if not holds:
            raise self.function.error(f"cannot obey its schedule: {rule}", CompileError)

    def packable(self) -> dict[Value, bool]:
        """The arguments that it only reads, and whether each is constant."""
        written = {output.access.source for nest in self.nests for output in nest.outputs}
        pairs = zip(self.function.body.arguments, argument_attributes(self.function), strict=True)
        return {value: WEIGHTS in attributes for value, attributes in pairs if value not in written}

    def fuse(self, lengths: Sequence[int]) -> None:
        """Make sweeps of so many ops each."""
        self.require(sum(lengths) == len(self.nests), f"'fuse' must add up to its {len(self.nests)} ops")
        self.sweeps, first = [], 0
        for length in lengths:
            found = into_sweeps(self.nests[first : first + length])
            self.require(len(found) == 1, "an op in 'fuse' is no epilogue of those before it")
            self.sweeps += found
            first += length
        loaded = {access.source for sweep in self.sweeps for access in sweep.reads}
        loaded |= {o.access.source for s in self.sweeps for o in s.main.outputs if o.accumulator and not o.start}
        written = {access.source: None for sweep in self.sweeps for access in sweep.writes}
        temporaries = [source for source in written if source and source.made_by("memref.alloc")]
        self.passed = [source for source in temporaries if source in loaded]
        self.unstored = {source for source in temporaries if source not in loaded}

    def flat(self, source: Value) -> Value:
        if source.type.rank != 1 and source not in self._flat:
            self._flat[source] = memref.reinterpret_cast(self.b, source, 0, [source.type.size], [1])
        return self._flat.get(source, source)

    def _as_parts(self, source: Value) -> Value:
        if source not in self._parts:
            b = Builder.after(source.owner) if source.owner else self.b
            self._parts[source] = b.value("stepwell.complex_parts", [source])
            if source in self.unstored:
                self.unstored.add(self._parts[source])
        return self._parts[source]

    def on_reals(self, sweep: Sweep) -> Sweep:
        """The sweep with each complex number as two floats."""
        return replace(sweep, nests=[split_complex(nest, self.lb, self._as_parts) for nest in sweep.nests])


def _start_in_registers(nests: list[Nest], lb: LoopBuilder) -> list[Nest]:
    """Drop each fill that only starts a reduction, and let the accumulators start from its scalar."""
    kept: list[Nest] = []
    for nest in nests:
        for number, output in enumerate(nest.outputs if nest.reductions else ()):
            written = output.access
            fill = next((x for x in reversed(kept) if any(a.source is written.source for a in x.accesses)), None)
            if fill is None or (scalar := linalg.fill_value(fill.op)) is None:
                continue
            if _elements(fill.outputs[0].access, fill.sizes) == _elements(written, nest.sizes):
                known = constant_of(scalar)
                nest.outputs[number] = replace(
                    output, start=scalar if known is None else lb.constant(known, scalar.type)
                )
                kept.remove(fill)
        kept.append(nest)
    return kept


def _elements(access: Access, sizes: Sequence[int]) -> object:
    """Equal for accesses that cover the same elements."""
    runs: list[tuple[int, int]] = []
    for stride, size in sorted(
        (pair for pair in zip(access.strides, sizes, strict=True) if pair[0]), key=lambda x: likely(x[0])
    ):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = runs[-1][0], runs[-1][1] * size
        else:
            runs.append((stride, size))
    return access.offset, access.base, runs
