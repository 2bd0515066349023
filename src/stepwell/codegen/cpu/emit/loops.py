"""Writes the loops of a sweep, as its schedule says. One emitter serves elementwise ops, reductions and contractions.

    for each task:                      threads and cache blocks
      for each tile of parallel loops:
        accumulators = start            in registers
        for each reduction step:        the body, once for each vector of the tile
        the epilogue; store

A loop that the tile does not divide ends in a smaller tile, whose last vector has just the lanes that are left, or in
a whole tile that is shifted back. So nothing outside a buffer is read.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from stepwell.codegen.cpu.emit.body import Body, LaneValues, Ramp
from stepwell.codegen.cpu.emit.loads import Address, Memory, broadcast, interleaved, shuffle
from stepwell.codegen.cpu.emit.prefetch import LINE_BYTES, Prefetch, prefetches
from stepwell.codegen.cpu.sweeps.kernel import Kernel
from stepwell.codegen.cpu.sweeps.lanes import SHUFFLED_SPAN, interleaved_loop, may_mask
from stepwell.dialects.memref import prefetch
from stepwell.dialects.schedule import Loops
from stepwell.dialects.vector_reduce import neutral
from stepwell.ir import Dense, Operation, Value, VectorType, constant_of
from stepwell.ir.types import i1, i32
from stepwell.nests.access import Access
from stepwell.nests.nest import Nest, Output, is_array
from stepwell.nests.reductions import COMBINERS, combiner
from stepwell.nests.sweep import Sweep
from stepwell.sizes import ceil_div, greatest, is_symbolic, likely, minimum, round_up

_LONG_SYMBOLIC_SUM = 1 << 17
"""A sum whose length has no bound gets as many levels of blocks as one of this length."""


class Span(NamedTuple):
    """`extent` iterations of a loop, from `counter + start`. Unless shifted, the counter is a multiple of the tile."""

    counter: Value | None
    start: int
    extent: int
    end: Value | None = None
    """The loop's size, if that is known only at run time and the span may pass it."""


Spans = dict[int, Span]
Bounds = dict[int, tuple[Value, Value]]
"""Where a task starts and ends along the loops that it does not cover. The end may lie beyond the loop's."""
Point = dict[int, Span]
"""One vector of a tile: along the lanes its spans have the vector's extent, and elsewhere 1."""
Accumulators = dict[tuple[int, int, int], Value]
"""By point of the parallel loops, copy along a vectorised reduction, and output."""


class StackedRows(NamedTuple):
    """A tile's results on the stack, row after row. `points` are the vectors of one row, at `places` in it."""

    first: Address
    points: list[Point]
    places: list[int]
    length: int


@functools.lru_cache(maxsize=256)
def _spread(starts: tuple[int, ...], stride: int, count: int) -> tuple[int, ...]:
    return tuple(start + step * stride for start in starts for step in range(count))


class SweepEmitter:
    def __init__(self, kernel: Kernel, sweep: Sweep, schedule: Loops, length: Value | None = None) -> None:
        """`length` is that of the loop `sweep.cut`, if it is known only at run time."""
        self.kernel, self.lb, self.sweep, self.main, self.schedule = kernel, kernel.lb, sweep, sweep.main, schedule
        self.reductions = schedule.order[len(self.main.parallel) :]
        self.lane_loop = schedule.lanes[0] if schedule.lanes else None
        self.reduces_lanes = self.lane_loop in self.reductions
        self.combiners = [combiner(self.main, output) for output in self.main.outputs]
        self.each_step, self.each_tile = prefetches(sweep, schedule)
        self.floor, self.is_in_place = self.lb.depth, sweep.is_in_place
        self.elementwise = sweep.nests[bool(self.main.reductions) :]
        self.ends = {loop: self.lb.constant(size) for loop, size in enumerate(sweep.sizes) if is_symbolic(size)}
        """The sizes that are known only at run time."""
        self.ends |= {sweep.cut: length} if length and sweep.cut is not None else {}

    def emit(self) -> None:
        lb, schedule, order = self.lb, self.schedule, self.schedule.order[: len(self.main.parallel)]
        counts = [ceil_div(self.sweep.sizes[loop], schedule.block_of(loop)) for loop in schedule.split]
        parts = {
            loop: minimum(count, ceil_div(self.sweep.sizes[loop], schedule.tile[loop]))
            for loop, count in zip(order, schedule.parts, strict=False)
            if count > 1 and schedule.block_of(loop) > schedule.tile[loop]
        }
        counts += parts.values()

        def task(number: Value) -> None:
            digits, bounds = iter(lb.digits(number, counts)), Bounds()
            for loop in schedule.split:
                start = lb.index({next(digits): schedule.block_of(loop)})
                bounds[loop] = start, lb.index({start: 1}, schedule.block_of(loop))
            for loop, count in parts.items():
                block = bounds.get(loop) or (lb.constant(0), lb.constant(self.sweep.sizes[loop]))
                bounds[loop] = self._part(loop, *block, next(digits), count)
            self._parallel(order, bounds, {})

        lb.tasks(math.prod(counts), schedule.threaded, task)

    def _part(self, loop: int, start: Value, end: Value, number: Value, count: int) -> tuple[Value, Value]:
        """One of `count` nearly equal runs of a block's tiles. Only the last reaches the end of the block."""
        lb, extent = self.lb, self.schedule.tile[loop]
        end = lb.value("arith.minui", [end, lb.constant(self.sweep.sizes[loop])])
        length = lb.index({lb.value("arith.subi", [end, start]): 1}, extent - 1)
        tiles = lb.value("arith.divui", [length, lb.constant(extent)])

        def boundary(part: Value) -> Value:
            before = lb.value("arith.divui", [lb.value("arith.muli", [part, tiles]), lb.constant(count)])
            return lb.index({start: 1, before: extent})

        return boundary(number), boundary(lb.index({number: 1}, 1))

    def _parallel(self, loops: Sequence[int], bounds: Bounds, spans: Spans) -> None:
        if not loops:
            self._tile(spans)
            return
        lb, loop, (start, end) = self.lb, loops[0], bounds.get(loops[0], (None, None))
        size, extent, block = self.sweep.sizes[loop], self.schedule.tile[loop], self.schedule.block_of(loop)
        if loop in self.ends:

            def run(span: Span, _: Accumulators) -> Accumulators:
                self._parallel(loops[1:], bounds, {**spans, loop: span})
                return {}

            stop = lb.value("arith.minui", [end, self.ends[loop]]) if end else self.ends[loop]
            self._dynamic_loop(loop, start or lb.constant(0), stop, run, {})
            return
        is_shifted = loop in self.schedule.shift and size > extent
        whole = round_up(size, extent) if is_shifted else size - size % extent

        def step(index: Value | None) -> None:
            if is_shifted and index is not None:
                index = lb.value("arith.minui", [index, lb.constant(size - extent)])
            self._parallel(loops[1:], bounds, {**spans, loop: Span(index, 0, extent)})

        def remainder() -> None:
            self._parallel(loops[1:], bounds, {**spans, loop: Span(None, whole, size - whole)})

        if start is None or end is None:
            if whole == extent:
                step(None)
            elif whole:
                lb.loop(lb.constant(0), lb.constant(whole), extent, step)
            if whole < size:
                remainder()
        elif block == extent and whole >= size:
            step(start)
        else:
            lb.loop(start, lb.value("arith.minui", [end, lb.constant(whole)]), extent, step)
            if whole < size:
                lb.when(lb.value("arith.cmpi", [end, lb.constant(size)], i1, predicate="uge"), remainder)

    def _carrying(
        self,
        start: Value,
        stop: Value,
        step: int,
        before: Accumulators,
        body: Callable[[Value, Accumulators], Accumulators],
    ) -> Accumulators:
        def fill(index: Value, *carried: Value) -> list[Value]:
            return list(body(index, dict(zip(before, carried, strict=True))).values())

        return dict(zip(before, self.lb.loop(start, stop, step, fill, list(before.values())), strict=True))

    def _dynamic_loop(
        self,
        loop: int,
        start: Value,
        stop: Value,
        run: Callable[[Span, Accumulators], Accumulators],
        held: Accumulators,
    ) -> Accumulators:
        """Whole tiles, then what is left as masked vectors, or else one iteration at a time.

        The rows of a register tile need no remainder: those beyond the end repeat the last.
        """
        lb, extent, lanes, end = self.lb, self.schedule.tile[loop], self.schedule.lanes, self.ends[loop]
        if extent == 1 or (self.reductions and loop not in (*lanes, *self.reductions)):
            limit = end if extent > 1 else None
            return self._carrying(start, stop, extent, held, lambda index, x: run(Span(index, 0, extent, limit), x))
        whole = lb.value("arith.subi", [stop, lb.value("arith.remui", [stop, lb.constant(extent)])])
        held = self._carrying(start, whole, extent, held, lambda index, x: run(Span(index, 0, extent), x))
        is_masked = lanes == (loop,) and self.schedule.width > 1 and may_mask(self.sweep, loop)
        step, limit = (self.schedule.width, end) if is_masked else (1, None)
        return self._carrying(whole, stop, step, held, lambda index, x: run(Span(index, 0, step, limit), x))

    def _masked(self, memory: Memory, spans: Spans) -> Memory:
        """For a vector that may pass the end of its loop, memory that leaves those lanes alone."""
        span = spans.get(self.lane_loop) if self.lane_loop is not None else None
        if span is None or span.end is None or span.counter is None:
            return memory
        lb, lanes = self.lb, VectorType([span.extent], i32)
        left = lb.value("arith.index_cast", [lb.value("arith.subi", [span.end, span.counter])], i32)
        operands = [lb.constant(Dense(lanes, range(span.extent)), lanes), broadcast(lb, left, span.extent)]
        return Memory(
            lb, memory.floor, memory.epoch, lb.value("arith.cmpi", operands, lanes.with_element(i1), predicate="slt")
        )

    def _points(self, spans: Spans) -> list[Point]:
        """The vectors of a tile. The lanes' loop changes fastest, so that a scalar is used up before the next."""
        choices = []
        for loop in sorted(spans, key=lambda loop: loop in self.schedule.lanes):
            index, start, extent, end = spans[loop]
            if end and index and loop != self.lane_loop:
                last = self.lb.index({end: 1}, -1)
                rows = [self.lb.value("arith.minui", [self.lb.index({index: 1}, at), last]) for at in range(1, extent)]
                choices.append([(loop, Span(row, 0, 1)) for row in (index, *rows)])
                continue
            step = self.schedule.width if loop == self.lane_loop else extent if loop in self.schedule.lanes else 1
            choices.append([(loop, Span(index, start + at, min(step, extent - at))) for at in range(0, extent, step)])
        return [dict(choice) for choice in itertools.product(*choices)]

    def _position(self, access: Access, point: Point) -> tuple[dict[Value, int], int]:
        terms: dict[Value, int] = {}
        offset = access.offset
        for value, factor in access.base:
            terms[value] = terms.get(value, 0) + factor
        for loop, (index, start, _, _) in point.items():
            offset += start * access.strides[loop]
            if index is not None:
                terms[index] = terms.get(index, 0) + access.strides[loop]
        for loop, period, amount in access.jumps:
            (index, start, *_), extent = point[loop], self.schedule.tile[loop]
            if index is not None and (is_symbolic(period) or (period % extent and extent % period)):
                index, start = self.lb.index({index: 1}, start), 0
            if index is not None:
                terms[self.lb.value("arith.divui", [index, self.lb.constant(period)])] = amount
            elif start and is_symbolic(period):
                terms[self.lb.constant(start // period)] = amount
            offset += 0 if is_symbolic(period) else start // period * amount
        return terms, offset

    def _offsets(self, access: Access, point: Point) -> tuple[int, ...]:
        """Where each lane is, from the first."""
        offsets: tuple[int, ...] = (0,)
        for loop in self.schedule.lanes:
            if loop in point:
                offsets = _spread(offsets, access.strides[loop], point[loop].extent)
        return offsets

    def _lanes(self, point: Point) -> int:
        return math.prod([point[loop].extent for loop in self.schedule.lanes if loop in point])

    def _address(self, access: Access, point: Point) -> Address:
        assert access.source is not None
        return Address(self.kernel.flat(access.source), *self._position(access, point))

    def _input(self, memory: Memory, access: Access, point: Point, spans: Spans) -> LaneValues:
        if access.source is not None and not is_array(access.source):
            return access.source
        offsets = self._offsets(access, point)
        if access.source is None:
            start = self.lb.index(*self._position(access, point))
            return Ramp(start, offsets) if any(offsets) else start
        address, lanes = self._address(access, point), len(offsets)
        if len(self.schedule.lanes) == 1 and lanes.bit_count() == 1 < lanes and abs(likely(offsets[1])) > SHUFFLED_SPAN:
            for loop, span in spans.items():
                if access.strides[loop] == 1 and span.extent == lanes and not (access.jumps or span.end):
                    column = point[loop].start - span.start
                    return memory.load_transposed(address + -column, offsets[1], lanes)[column]
        if lanes > 1 and self.lane_loop is not None and len(self.schedule.lanes) == 1:
            short = interleaved_loop(access, self.sweep.sizes, self.lane_loop)
            if short in point and point[short].counter is None and self.schedule.tile[short] == offsets[1]:
                return memory.load_column(address + -point[short].start, offsets[1], lanes, point[short].start)
        return memory.load(address, offsets)

    def _body(self, memory: Memory, nest: Nest, point: Point, spans: Spans, known: dict[Access, Value]) -> Body:
        values = {
            value: known.get(access) or self._input(memory, access, point, spans)
            for value, access in nest.inputs.items()
        }
        return Body(memory, self._lanes(point), values)

    def _tile(self, spans: Spans) -> None:
        lb, main, points, rolled = self.lb, self.main, self._points(spans), self.schedule.rolled
        # Around a reduction, loads stay where they are: the registers are for its accumulators. With two loops along
        # the lanes, a load is also a shuffle, and is worth hoisting.
        memory = Memory(lb, lb.depth if main.reductions and len(self.schedule.lanes) < 2 else self.floor, self)
        memory = self._masked(memory, spans)
        self._prefetch(self.each_tile, points, [{}])
        results: list[dict[Access, Value]] = [{} for _ in points]
        for (number, output), value in (self._reduction(memory, spans, points) if main.reductions else {}).items():
            results[number][main.outputs[output].access] = value
        if rolled is not None and spans[rolled].extent > 1:
            self._finish_by_rows(spans, rolled, results)
        else:
            self._finish(memory, spans, results)

    def _finish(self, memory: Memory, spans: Spans, results: list[dict[Access, Value]]) -> None:
        """Run the elementwise nests on each point's `results`, and store."""
        lb, stores = self.lb, list[tuple[dict[Access, Value], Point]]()
        reads = Memory(lb, lb.depth, self, memory.mask) if self.is_in_place else memory
        for point, known in zip(self._points(spans), results, strict=True):
            for nest in self.elementwise:
                body = self._body(reads, nest, point, spans, known)
                body.run(nest.ops)
                known.update({output.access: body[output.value] for output in nest.outputs})
            stores.append(({x: value for x, value in known.items() if x.source not in self.kernel.unstored}, point))
            if not (self.is_in_place and self.ends):  # A repeated last row must read before either copy stores.
                self._store(memory, *stores.pop())
        for values, point in stores:
            self._store(memory, values, point)

    def _stacked(self, spans: Spans, loop: int) -> StackedRows:
        points = self._points({**spans, loop: Span(*spans[loop][:2], 1)})
        *places, length = itertools.accumulate(map(self._lanes, points), initial=0)
        stack = self.lb.stack(spans[loop].extent * length, self.main.outputs[0].value.type)
        return StackedRows(Address(stack, {}, 0), points, places, length)

    def _count(self, span: Span) -> Value:
        """How many of a span's iterations are in its loop."""
        lb, count = self.lb, self.lb.constant(span.extent)
        if span.end and span.counter:
            return lb.value("arith.minui", [count, lb.value("arith.subi", [span.end, span.counter])])
        return count

    def _each_row(self, spans: Spans, loop: int, fill: Callable[[Value, Spans], None]) -> None:
        """A loop over the rows of a tile. `fill` gets the number of one, and its spans."""
        lb, (counter, start, _, _) = self.lb, spans[loop]

        def step(row: Value) -> None:
            fill(row, {**spans, loop: Span(lb.index({counter: 1, row: 1}) if counter else row, start, 1)})

        lb.loop(lb.constant(0), self._count(spans[loop]), 1, step)

    def _finish_by_rows(self, spans: Spans, loop: int, results: list[dict[Access, Value]]) -> None:
        """The same in a loop over the tile's rows, which wait on the stack."""
        lb, (output,), (counter, start, extent, _) = self.lb, self.main.outputs, spans[loop]
        rows = self._stacked(spans, loop)
        for point, known in zip(self._points({**spans, loop: Span(counter, start, extent)}), results, strict=True):
            place = rows.places[rows.points.index({**point, loop: Span(counter, start, 1)})]
            address = rows.first + (point[loop].start - start) * rows.length + place
            Memory(lb, 0, None).store(known[output.access], address, range(self._lanes(point)))

        def finish(row: Value, spans: Spans) -> None:
            memory = Memory(lb, lb.depth, self)
            self._finish(self._masked(memory, spans), spans, [{output.access: x} for x in self._row(memory, rows, row)])

        self._each_row(spans, loop, finish)

    def _row(self, memory: Memory, rows: StackedRows, row: Value) -> list[Value]:
        first = rows.first.stepped(row, rows.length)
        return [memory.load(first + at, range(self._lanes(x))) for at, x in zip(rows.places, rows.points, strict=True)]

    def _store(self, memory: Memory, values: dict[Access, Value], point: Point) -> None:
        """Two results that alternate in memory, as the parts of complex numbers do, go as one vector."""
        while values:
            access = next(iter(values))
            value, offsets = values.pop(access), self._offsets(access, point)
            lanes = len(offsets)
            if lanes > 1 and offsets == tuple(range(0, 2 * lanes, 2)) and access.moved(1) in values:
                left, right = (broadcast(self.lb, x, lanes) for x in (value, values.pop(access.moved(1))))
                value, offsets = interleaved(self.lb, left, right, lanes), tuple(range(2 * lanes))
            memory.store(value, self._address(access, point), offsets)

    def _start(self, memory: Memory, output: Output, point: Point) -> Value:
        return output.start or memory.load(self._address(output.access, point), self._offsets(output.access, point))

    def _neutral(self, number: int) -> Value:
        op = self.combiners[number]
        assert op is not None
        return self.lb.constant(neutral(COMBINERS[op.name], op.result.type), op.result.type)

    def _reduction(self, memory: Memory, spans: Spans, points: list[Point]) -> dict[tuple[int, int], Value]:
        lb, outputs, width = self.lb, self.main.outputs, self.schedule.width
        copies = ceil_div(self.schedule.tile[self.schedule.lanes[0]], width) if self.reduces_lanes else 1
        accumulators: Accumulators = {}
        for (number, point), copy, (position, output) in itertools.product(
            enumerate(points), range(copies), enumerate(outputs)
        ):
            if self.reduces_lanes:
                accumulators[number, copy, position] = broadcast(lb, self._neutral(position), width)
            else:
                accumulators[number, copy, position] = broadcast(
                    lb, self._start(memory, output, point), self._lanes(point)
                )
        reduce = functools.partial(self._reduce, memory, self.reductions, points, {})
        # A sum that goes on from memory may be one of many pieces, so it is a block by itself.
        goes_on = self.schedule.sum_block and not self.reduces_lanes and not all(output.start for output in outputs)
        accumulators = self._apart(accumulators, reduce) if goes_on else reduce(accumulators)
        results = {}
        for (number, point), (position, output) in itertools.product(enumerate(points), enumerate(outputs)):
            parts = [accumulators[number, copy, position] for copy in range(copies)]
            if self.reduces_lanes and (op := self.combiners[position]) is not None:
                while len(parts) > 1:
                    parts = [*parts[2:], lb.value(op.name, parts[:2])]
                if isinstance(parts[0].type, VectorType):
                    parts = [lb.value("vector.reduction", parts, op.result.type, kind=COMBINERS[op.name])]
                start = self._start(memory, output, point)
                if repr(constant_of(start)) != repr(constant_of(self._neutral(position))):
                    parts = [lb.value(op.name, [start, parts[0]])]
            results[number, position] = parts[0]
        return results

    def _steps(self, loop: int) -> int:
        """How often one tile of a reduction loop adds to each accumulator."""
        return 1 if loop == self.lane_loop else self.schedule.tile[loop]

    def _apart(self, accumulators: Accumulators, reduce: Callable[[Accumulators], Accumulators]) -> Accumulators:
        """Reduce from nothing, and only then combine with the accumulators."""
        lb, totals = self.lb, {}
        parts = reduce({key: broadcast(lb, self._neutral(key[2]), x.type.size) for key, x in accumulators.items()})
        for key, value in accumulators.items():
            op = self.combiners[key[2]]
            assert op is not None
            totals[key] = lb.value(op.name, [value, parts[key]])
        return totals

    def _reduce(
        self, memory: Memory, loops: Sequence[int], points: list[Point], spans: Spans, accumulators: Accumulators
    ) -> Accumulators:
        if not loops:
            return self._accumulate(memory, points, spans, dict(accumulators))
        lb, (loop, *inner), limit = self.lb, loops, self.schedule.sum_block
        size, extent = self.sweep.sizes[loop], self.schedule.tile[loop]
        whole = size - size % extent
        steps = math.prod(
            ceil_div(greatest(self.sweep.sizes[x]), self.schedule.tile[x]) * self._steps(x) for x in inner
        )
        is_apart = bool(limit and inner) and 2 * steps > limit

        def tile(span: Span, before: Accumulators) -> Accumulators:
            rest = functools.partial(self._reduce, memory, inner, points, {**spans, loop: span})
            return self._apart(before, rest) if is_apart else rest(before)

        def blocks(start: Value, end: Value, lengths: Sequence[int], before: Accumulators) -> Accumulators:
            """A loop of steps of `lengths[-1]` iterations, each of which is a loop over the next shorter length."""
            if len(lengths) == 1 and loop in self.ends:
                return self._dynamic_loop(loop, start, end, tile, before)

            def step(index: Value, current: Accumulators) -> Accumulators:
                if len(lengths) == 1:
                    return tile(Span(index, 0, extent), current)
                stop = lb.value("arith.minui", [lb.index({index: 1}, lengths[-1]), end])
                return self._apart(current, functools.partial(blocks, index, stop, lengths[:-1]))

            return self._carrying(start, end, lengths[-1], before, step)

        lengths, count = [extent], max(2, limit // (1 if is_apart else steps * self._steps(loop)))
        while limit and lengths[-1] * count < (min(greatest(size), _LONG_SYMBOLIC_SUM) if loop in self.ends else whole):
            lengths, count = [*lengths, lengths[-1] * count], limit
        if loop in self.ends:
            return blocks(lb.constant(0), self.ends[loop], lengths, accumulators)
        if whole == extent:
            accumulators = tile(Span(None, 0, extent), accumulators)
        elif whole:
            accumulators = blocks(lb.constant(0), lb.constant(whole), lengths, accumulators)
        return accumulators if whole == size else tile(Span(None, whole, size - whole), accumulators)

    def _accumulate(
        self, memory: Memory, points: list[Point], spans: Spans, accumulators: Accumulators
    ) -> Accumulators:
        main, width, memory = self.main, self.schedule.width, self._masked(memory, spans)
        reordered = all(self.combiners)
        products = [self._product(op) if reordered and op else None for op in self.combiners]
        ops = [op for op in main.ops if not reordered or op not in (*self.combiners, *products)]
        steps, loaded = self._points(spans), dict[Hashable, LaneValues]()
        moving = {x: [loop for loop in (*points[0], *spans) if x.depends_on(loop)] for x in main.inputs.values()}

        def load(access: Access, point: Point, lanes: int) -> LaneValues:
            """Most points of a tile share each load with others, and its address is worked out once."""
            key = access, lanes, *[point[loop] for loop in moving[access]]
            if key not in loaded:
                loaded[key] = self._input(memory, access, point, {})
            return loaded[key]

        self._prefetch(self.each_step, points, steps)
        for step in steps:
            copy = 0
            if self.reduces_lanes:
                copy = (step[self.schedule.lanes[0]].start - spans[self.schedule.lanes[0]].start) // width
            for number, point in enumerate(points):
                point = point | step
                lanes = self._lanes(point)
                body = Body(memory, lanes, {x: load(access, point, lanes) for x, access in main.inputs.items()})
                for position, output in enumerate(main.outputs):
                    assert output.accumulator is not None
                    body.values[output.accumulator] = accumulators[number, copy, position]
                body.run(ops)
                for position, output in enumerate(main.outputs):
                    value = (
                        self._combine(body, position, products[position]) if reordered else body.vector(output.value)
                    )
                    accumulators[number, copy, position] = value
        return accumulators

    def _prefetch(self, wanted: Sequence[Prefetch], points: list[Point], steps: list[Point]) -> None:
        """Ask for each cache line once."""
        lines: dict[Hashable, tuple[Address, bool]] = {}
        for access, is_near in wanted:
            for point, step in itertools.product(points if is_near else points[:1], steps):
                address = self._address(access, {**point, **step})
                line = likely(address.offset) * address.memref.type.item_bytes // LINE_BYTES
                lines.setdefault((address.memref, *address.terms.items(), line), (address, is_near))
        for address, is_near in lines.values():
            position = self.lb.index(address.terms, address.offset)
            prefetch(self.lb.b, address.memref, [position], locality=3 if is_near else 2)

    def _product(self, op: Operation) -> Operation | None:
        """The multiplication that a sum can take as a fused multiply-add."""
        product = next((x.made_by("arith.mulf") for x in op.operands if x.made_by("arith.mulf")), None)
        if op.name != "arith.addf" or product is None or not self.schedule.lanes or product not in self.main.ops:
            return None
        used = any(product.result in other.operands for other in self.main.ops if other is not op)
        return None if used else product

    def _combine(self, body: Body, position: int, product: Operation | None) -> Value:
        lb, op, output = self.lb, self.combiners[position], self.main.outputs[position]
        assert op is not None and output.accumulator is not None
        accumulator = body[output.accumulator]
        lanes = accumulator.type.size
        mask = body.memory.mask if self.reduces_lanes else None
        if product is not None:
            if body.lanes == lanes > 1 and not mask:
                return lb.value("vector.fma", [*map(body.vector, product.operands), accumulator])
            body.run([product])
        term = body.vector(op.operands[op.operands[0] is output.accumulator])
        if mask:
            term = lb.value("arith.select", [mask, term, broadcast(lb, self._neutral(position), lanes)], term.type)
        if body.lanes < lanes:
            padding = broadcast(lb, self._neutral(position), lanes)
            if body.lanes == 1:
                term = lb.value("vector.insert", [term, padding], padding.type, static_position=(0,))
            else:
                term = shuffle(lb, term, padding, [min(at, body.lanes) for at in range(lanes)])
        return lb.value(op.name, [accumulator, term])
