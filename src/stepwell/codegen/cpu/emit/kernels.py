"""Turns each kernel from Linalg ops into loops over vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from stepwell.builders.loops import LoopBuilder
from stepwell.codegen.cpu.choose.blocking import task_count
from stepwell.codegen.cpu.choose.strips import Rows, find_rows
from stepwell.codegen.cpu.choose.sweeps import Schedule, schedule
from stepwell.codegen.cpu.emit.complex import split_complex
from stepwell.codegen.cpu.emit.dequantize import find_panels
from stepwell.codegen.cpu.emit.extremes import on_bits
from stepwell.codegen.cpu.emit.overlap import overlapped, with_next_rows
from stepwell.codegen.cpu.emit.sweeps import SweepEmitter
from stepwell.dialects import linalg, memref
from stepwell.dialects.func import functions
from stepwell.dialects.stepwell import KERNEL, SCHEDULE
from stepwell.ir import Builder, Context, Declined, MemRefType, Operation, Value, constant_of, erase_dead, register_pass
from stepwell.ir.types import row_major
from stepwell.nests.access import Access
from stepwell.nests.nest import Nest, read
from stepwell.nests.sweep import Sweep, into_sweeps
from stepwell.sizes import ceil_div
from stepwell.target import Target

_PLAIN = ("memref.alloc", "func.return")


def start_in_registers(nests: list[Nest], lb: LoopBuilder) -> list[Nest]:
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
    for stride, size in sorted(pair for pair in zip(access.strides, sizes, strict=True) if pair[0]):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = runs[-1][0], runs[-1][1] * size
        else:
            runs.append((stride, size))
    return access.offset, access.base, runs


class _KernelEmitter:
    def __init__(self, function: Operation, nests: list[Nest], target: Target) -> None:
        self.b = Builder.before(function.body.terminator)
        self.lb, self.target = LoopBuilder(self.b), target
        self.sweeps = into_sweeps(start_in_registers(nests, self.lb))
        self.descriptions: list[str] = []
        self._flat: dict[Value, Value] = {}
        self._parts: dict[Value, Value] = {}
        accumulated = {o.access.source for s in self.sweeps for o in s.main.outputs if o.accumulator and not o.start}
        self.passed = {access.source for sweep in self.sweeps for access in sweep.reads} | accumulated
        """The memrefs that some sweep loads from."""
        written = {access.source: None for sweep in self.sweeps for access in sweep.writes}
        self.temporaries = [source for source in written if source and source.made_by("memref.alloc")]
        self.unstored = set(self.temporaries) - self.passed

    def _flatten(self, source: Value) -> Value:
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

    def _emit(self, sweep: Sweep, alone: bool) -> Schedule:
        real = replace(sweep, nests=[split_complex(nest, self.lb, self._as_parts) for nest in sweep.nests])
        if (on_integers := on_bits(real, self.lb, self.target)) is not None:
            real, places = on_integers
            self.unstored.update(places)
        sweep, chosen = schedule(real, self.target, alone)
        SweepEmitter(self.lb, sweep, chosen, self._flatten, self.unstored).emit()
        return chosen

    def _alone(self, sweep: Sweep) -> None:
        if (panels := find_panels(sweep)) is None:
            self.descriptions.append(str(self._emit(sweep, alone=True)))
            return
        schedules: list[Schedule] = []
        panels.emit(self.lb, lambda part: schedules.append(self._emit(part, alone=False)))
        self.descriptions += [f"{panels.count} tasks, each dequantizing a panel", *map(str, schedules[:2])]

    def run(self) -> None:
        rows = find_rows(self.sweeps, self.target) if len(self.sweeps) > 1 else None
        if rows is None or isinstance(rows, Declined):
            for sweep in self.sweeps:
                self._alone(sweep)
        else:
            self._by_rows(rows)

    def _restricted(self, rows: Rows, indices: Sequence[Value], extent: int, tiles: dict[Value, Value]) -> list[Sweep]:
        """The sweeps for one tile of rows, with temporaries that hold just that tile."""
        sweeps, layouts = [], dict[Value | None, tuple[Sweep, Access]]()
        for number, sweep in enumerate(self.sweeps):
            loops = [axis[number] for axis in rows.axes]
            sizes = [
                extent if loop == loops[-1] else 1 if loop in loops else size for loop, size in enumerate(sweep.sizes)
            ]
            for written in sweep.writes:
                if written.source is None or written.source not in tiles:
                    continue
                order = sorted(sweep.main.parallel, key=written.strides.__getitem__, reverse=True)
                dense = row_major([sizes[loop] for loop in order])
                strides = tuple(dense[order.index(loop)] if loop in order else 0 for loop in range(len(sizes)))
                layouts[written.source] = sweep, Access(tiles[written.source], 0, strides)

            def restrict(
                access: Access, sweep: Sweep = sweep, loops: list[int] = loops, sizes: list[int] = sizes
            ) -> Access:
                if access.source in layouts:
                    writer, layout = layouts[access.source]
                    access = layout.at(writer.indices(access, sweep.sizes) or (), len(sizes))
                else:
                    moved = [(index, access.strides[loop]) for index, loop in zip(indices, loops, strict=True)]
                    access = access._replace(base=access.base + tuple(term for term in moved if term[1]))
                return access.over([loop for loop, size in enumerate(sizes) if size > 1])

            sweeps.append(sweep.remapped([size for size in sizes if size > 1], restrict))
        return sweeps

    def _by_rows(self, rows: Rows) -> None:
        lb, size = self.lb, rows.sizes[-1]
        counts = [*rows.sizes[:-1], ceil_div(size, rows.tile)]
        steps = math.prod(counts)
        cycles = sum(sweep.main.points * (1 + sweep.main.cost) for sweep in self.sweeps) / 16
        cycles += (
            sum(w.footprint(s.sizes) * n.cost for s in self.sweeps for n in s.nests[1:] for w in s.writes[:1]) / 16
        )
        per_task = ceil_div(steps, task_count(cycles))
        tasks = ceil_div(steps, per_task)
        whole = math.prod(rows.sizes)

        def step(number: Value, tiles: dict[Value, Value]) -> None:
            indices = []
            for count in reversed(counts[1:]):
                indices.append(lb.value("arith.remui", [number, lb.constant(count)]))
                number = lb.value("arith.divui", [number, lb.constant(count)])
            *outer, last = [number, *reversed(indices)]
            start = lb.index({last: rows.tile})

            def emit(extent: int) -> None:
                sweeps = self._restricted(rows, [*outer, start], extent, tiles)
                sweeps = with_next_rows(overlapped(sweeps, self._flatten), start, rows.tile, self.target)
                schedules = [str(self._emit(sweep, alone=False)) for sweep in sweeps]
                self.descriptions = self.descriptions or [
                    f"{steps} steps of {extent} rows in {tasks} tasks",
                    *schedules,
                ]

            lb.piece(last, size, rows.tile, emit)

        def task(number: Value) -> None:
            tiles = {
                source: lb.b.value(
                    "memref.alloca", [[], []], MemRefType([source.type.size // whole * rows.tile], source.type.element)
                )
                for source in self.temporaries
                if source in self.passed
            }
            lb.here(list(tiles.values()))
            lb.share(number, per_task, steps, lambda index: step(index, tiles))

        if tasks > 1:
            lb.tasks(tasks, True, task)
        else:
            task(lb.constant(0))


def kernel_nests(function: Operation) -> list[Nest]:
    """The nests of a kernel that holds nothing else and is not yet vectorised, or none."""
    ops = [op for op in function.body if linalg.is_structured(op)] if KERNEL in function.attributes else []
    if not ops or not all(op in ops or op.is_pure or op.name in _PLAIN for op in function.body):
        return []
    nests = [nest for op in ops if (nest := read(op)) is not None]
    return nests if len(nests) == len(ops) else []


@register_pass("vectorize-kernels")
def vectorize_kernels(module: Operation, context: Context) -> None:
    """Schedule each kernel, and write it as tiled loops over vectors.

    linalg.generic { x + 1 } on 1000 floats    ->    scf.for ... step 32 { 4 x (vector.load, addf, vector.store) }; tail
    """
    for function in functions(module):
        if not (nests := kernel_nests(function)):
            continue
        emitter = _KernelEmitter(function, nests, context.target)
        emitter.run()
        function.attributes[SCHEDULE] = "; ".join(emitter.descriptions)
        for nest in nests:
            nest.op.erase()
        erase_dead(function)
