"""Writes a product whose register tile is held in matrix registers.

The loops around the tile are those of any sweep. The tile's whole sum is one op for each two by two registers, which
leaves it on the stack, and the epilogue takes it from there a row at a time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stepwell.codegen.cpu.emit.loads import Address, Memory, broadcast
from stepwell.codegen.cpu.emit.loops import Point, Spans, StackedRows, SweepEmitter
from stepwell.codegen.cpu.emit.prefetch import LINE_BYTES
from stepwell.codegen.cpu.sweeps.matrices import WordProduct, word_product
from stepwell.dialects.matrix import MATRIX_DOT, SIDE
from stepwell.dialects.memref import reinterpret_cast
from stepwell.ir import Value, constant_of
from stepwell.ir.types import i32
from stepwell.nests.access import Access
from stepwell.sizes import ceil_div, likely

Number = int | Value
_LINE_WORDS = LINE_BYTES // i32.item_bytes


@dataclass(frozen=True)
class Registers:
    """One or two registers of an operand."""

    first: Address
    count: int
    apart: Number
    """From the first to the second, in the operand's words."""
    extent: Number
    """The rows of lhs, or the columns of rhs."""
    place: int
    places_apart: Number
    """Where their results are on the stack."""


class MatrixEmitter(SweepEmitter):
    def _tile(self, spans: Spans) -> None:
        loop, product = self.schedule.rolled, word_product(self.main, self.schedule.lanes[0])
        assert loop is not None and product is not None
        if self.each_tile:
            self._each_row(spans, loop, lambda _, row: self._prefetch(self.each_tile, self._points(row), [{}]))
        rows = self._stacked(spans, loop)
        width = ceil_div(spans[self.schedule.lanes[0]].extent, self.schedule.width)
        ahead = [self._ahead(x.access, rows.points[0]) for x in self.each_step[:1]]
        for left in self._lefts(product.lhs, rows, width, spans):
            for right in self._rights(product.rhs, rows, width):
                self._multiply(product, left, right, rows, ahead)
                ahead = []
        self._each_row(spans, loop, lambda row, spans: self._finish_row(rows, row, spans))

    def _distance(self, first: Address, second: Address) -> Number:
        if first.terms == second.terms:
            return second.offset - first.offset
        return self.lb.value("arith.subi", [self.lb.index(x.terms, x.offset) for x in (second, first)])

    def _lefts(self, lhs: Access, rows: StackedRows, width: int, spans: Spans) -> Iterator[Registers]:
        """Two registers along one loop overlap if there are too few rows for both, so that they have one shape."""
        lb, loop, height = self.lb, self.schedule.rolled, self.schedule.matrix_rows
        assert loop is not None
        count: Number = self._count(spans[loop]) if spans[loop].end else spans[loop].extent
        if isinstance(count, Value):
            extent: Number = lb.value("arith.minui", [count, lb.constant(height)])
        else:
            extent = min(count, height)
        starts = [(self._address(lhs, x), at) for x, at in zip(rows.points[::width], rows.places[::width], strict=True)]
        if spans[loop].extent > height:
            steps: list[Number] = [lhs.strides[loop], rows.length]
            if isinstance(count, Value) and isinstance(extent, Value):
                steps = [lb.index({count: step, extent: -step}) for step in (lhs.strides[loop], rows.length)]
            elif isinstance(count, int):
                steps = [(count - height) * step for step in (lhs.strides[loop], rows.length)]
            yield from (Registers(first, 2, steps[0], extent, place, steps[1]) for first, place in starts)
            return
        for number in range(0, len(starts), 2):
            (first, place), (last, last_place) = (pair := starts[number : number + 2])[0], pair[-1]
            yield Registers(first, len(pair), self._distance(first, last), extent, place, last_place - place)

    def _rights(self, rhs: Access, rows: StackedRows, width: int) -> Iterator[Registers]:
        """A vector of the epilogue may be several registers wide."""
        pieces = [
            (self._address(rhs, point) + at, min(SIDE, self._lanes(point) - at), place + at)
            for point, place in zip(rows.points[:width], rows.places, strict=False)
            for at in range(0, self._lanes(point), SIDE)
        ]
        while pieces:
            first, columns, place = pieces.pop(0)
            if pieces and pieces[0][1] == columns:
                yield Registers(first, 2, self._distance(first, pieces.pop(0)[0]), columns, place, columns)
            else:
                yield Registers(first, 1, 0, columns, place, 0)

    def _view(self, first: Address, sizes: Sequence[Number], strides: Sequence[Number]) -> Value:
        offset = self.lb.index(first.terms, first.offset)
        return self.lb.here([reinterpret_cast(self.lb.b, first.memref, offset, sizes, strides)])[0]

    def _walk(self, access: Access) -> tuple[list[int], list[int]]:
        """How many steps each loop of the sum has, and how far one goes through an array."""
        tile = self.schedule.tile
        return [self.sweep.sizes[x] // tile[x] for x in self.reductions], [
            access.strides[x] * tile[x] for x in self.reductions
        ]

    def _ahead(self, access: Access, point: Point) -> Value:
        counts, strides = self._walk(access)
        lines = max(1, ceil_div(likely(strides[-1]), _LINE_WORDS))
        return self._view(self._address(access, point), [*counts, lines], [*strides, _LINE_WORDS])

    def _multiply(
        self, product: WordProduct, left: Registers, right: Registers, rows: StackedRows, ahead: list[Value]
    ) -> None:
        assert self.schedule.rolled is not None
        (counts, lhs_steps), (_, rhs_steps) = self._walk(product.lhs), self._walk(product.rhs)
        depth, last = self.schedule.tile[self.reductions[-1]], self.reductions[-1]
        lhs_strides = [left.apart, *lhs_steps, product.lhs.strides[self.schedule.rolled], 1]
        lhs = self._view(left.first, [left.count, *counts, left.extent, depth], lhs_strides)
        rhs_strides = [right.apart, *rhs_steps, product.rhs.strides[last], 1]
        rhs = self._view(right.first, [right.count, *counts, depth, right.extent], rhs_strides)
        output = self._view(
            rows.first + left.place + right.place,
            [left.count, right.count, left.extent, right.extent],
            [left.places_apart, right.places_apart, rows.length, 1],
        )
        op = self.lb.b.op(MATRIX_DOT, [lhs, rhs, ahead, output])
        flags = dict(zip(("lhs_unsigned", "rhs_unsigned"), product.unsigned, strict=True))
        op.attributes |= flags | {
            "streams_lhs": not product.rhs.depends_on(self.schedule.order[len(self.main.parallel) - 1])
        }

    def _finish_row(self, rows: StackedRows, row: Value, spans: Spans) -> None:
        lb, (output,), (total,) = self.lb, self.main.outputs, self.combiners
        memory, results = Memory(lb, lb.depth, self), []
        assert total is not None
        for point, value in zip(self._points(spans), self._row(memory, rows, row), strict=True):
            if constant_of(start := self._start(memory, output, point)) != 0:
                value = lb.value(total.name, [broadcast(lb, start, self._lanes(point)), value])
            results.append({output.access: value})
        self._finish(memory, spans, results)
