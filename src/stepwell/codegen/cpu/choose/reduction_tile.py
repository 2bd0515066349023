"""The cost model for the innermost level: which loop fills a vector's lanes, and what tile stays in registers.

It knows no op by name. A nest's costs follow from which loops each load and each op of its body depends on.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.codegen.cpu.choose.costs import (
    COPY_CYCLES,
    KERNEL_CYCLES,
    TRANSPOSE_CYCLES,
    Packable,
    Tile,
    is_scattered,
    is_transposed_row,
    load_cost,
    natural_lanes,
    vector_width,
)
from stepwell.codegen.cpu.choose.elementwise_tile import elementwise_tile
from stepwell.codegen.cpu.choose.matrix_tile import matrix_tiles
from stepwell.codegen.cpu.choose.unrolling import MOST_ROWS, MOST_VECTORS, ON_A, ON_BOTH, Step, best_unrolling
from stepwell.codegen.cpu.sweeps.lanes import is_vectorizable
from stepwell.ir import Operation, Value, constant_of
from stepwell.nests.dataflow import loop_dependences
from stepwell.nests.nest import Nest, op_cost
from stepwell.nests.reductions import combiner, reduction_order
from stepwell.sizes import Typical, ceil_div, likely
from stepwell.target import Target

_REPACK_REUSE = 20
"""How often an element must be used to repay a copy that only moves it closer to its neighbours."""
_FAR_VECTOR_CYCLES, _FAR_SCALAR_CYCLES = 1.2, 0.2
"""The wait for a load that steps to a distant cache line. Scalars of neighbouring rows share theirs."""
_LIGHT_OP_SHARE = 0.6
"""What an op other than a product takes of the multiplying pipes, as other pipes can run it too."""
_FLOAT_LATENCY, _ORDERED_LATENCY = 3.6, 6
"""Cycles from one update of an accumulator to the next: for a float op, less its own cost; for any other body."""
_SUM_OF_LANES_CYCLES, _FINISH_CYCLES, _SCATTERED_LANE_CYCLES = 6.0, 0.5, 3
"""To finish an accumulator: across its lanes, for each contiguous access, and for each lane of any other access."""
_MANY_VECTORS = 4
_ENOUGH_ROWS = 24
"""Among loops this long, any tile leaves only a small tail."""


@dataclass(frozen=True)
class _LaneChoice:
    """A choice of the loop along the lanes, and what follows from it."""

    loop: int
    width: int
    counts: list[int]
    """How many vectors or iterations each loop has."""
    loads: dict[Value, float]
    """What each input that changes during the reduction costs to load."""
    repack: dict[Value, float]
    """The inputs that are worth storing in panels, and the cycles that each takes."""
    shares: dict[Value, float]
    """In what part of the reduction's steps each value is computed anew."""
    distant: set[Value]
    """The inputs that each step takes to a distant cache line."""


class _Reduction:
    """Weighs the tiles of one reduction."""

    def __init__(self, nest: Nest, epilogue: Sequence[Nest], target: Target, packable: Packable) -> None:
        self.nest, self.target, self.packable = nest, target, packable
        self.reductions = set(nest.reductions)
        self.lanes = natural_lanes([nest], target)
        self.accesses = [access for each in (nest, *epilogue) for access in each.accesses]
        self.finishing = [o.access for o in (epilogue[-1] if epilogue else nest).outputs]
        in_registers = [output.access for each in (nest, *epilogue) for output in each.outputs]
        self.finishing += [access for each in epilogue for access in each.reads if access not in in_registers]
        self.combiners = [combiner(nest, output) for output in nest.outputs]
        self.depends = loop_dependences(nest)

    def _repacking(self, loop: int, innermost: int) -> dict[Value, float]:
        nest, found = self.nest, {}
        for value, access in nest.inputs.items():
            source, stride = access.source, access.strides[loop]
            if source is None or source not in self.packable or not stride or access.jumps or value.type.is_complex:
                continue
            count = math.prod(size for size, step in zip(nest.sizes, access.strides, strict=True) if step)
            if count > likely(source.type.size) or not any(map(access.depends_on, nest.reductions)):
                continue
            reuse, cycles = (
                nest.points // count,
                KERNEL_CYCLES + count * (COPY_CYCLES if stride == 1 else TRANSPOSE_CYCLES),
            )
            if loop in self.reductions:
                is_worth = stride != 1 and reuse >= _REPACK_REUSE and len(self.reductions) == 1
            elif self.packable[source]:
                is_worth, cycles = stride != 1 or likely(source.type.nbytes) > self.target.l1_bytes, 0.0
            elif stride == 1:
                is_worth = reuse >= _REPACK_REUSE and is_scattered(nest, access, innermost, self.target)
            else:
                is_worth = reuse > 1
            if is_worth:
                found[value] = cycles
        return found

    def is_contiguous(self, loop: int) -> bool:
        """Whether each input has neighbours along the loop, or has them for free once it is packed."""
        strides = (abs(x.strides[loop]) for x in self.nest.reads if not (x.source and self.packable.get(x.source)))
        return max(strides, default=0) <= 1

    def tiles(self, loop: int) -> list[Tile]:
        """The best tile for each likely pair of unrolled loops, with this loop along the lanes."""
        nest, sizes = self.nest, self.nest.sizes
        width = vector_width(self.accesses, loop, sizes[loop], self.lanes)
        innermost = reduction_order(nest, loop)[-1]
        repack = self._repacking(loop, innermost) if self.packable else {}
        loads = {
            value: 1 if value in repack else load_cost(access, loop, width)
            for value, access in nest.inputs.items()
            if self.depends[value] & self.reductions and access.source is not None
        }
        counts = [ceil_div(size, width) if each == loop else size for each, size in enumerate(sizes)]
        shares = {x: 1 / math.prod(map(counts.__getitem__, self.reductions - on)) for x, on in self.depends.items()}
        distant = {x for x in loads if x not in repack and is_scattered(nest, nest.inputs[x], innermost, self.target)}
        lanes = _LaneChoice(loop, width, counts, loads, repack, shares, distant)

        def shared_loads(other: int) -> int:
            return sum(other not in self.depends[value] for value in loads)

        def promise(other: int) -> tuple[int, int, int]:
            return -shared_loads(other), -min(sizes[other], _ENOUGH_ROWS), abs(nest.outputs[0].access.strides[other])

        others = sorted((other for other in nest.parallel if other != loop), key=promise)[:2]
        if loop not in self.reductions and sizes[loop] >= MOST_VECTORS * width:
            others = list(filter(shared_loads, others))  # Any other would only add streams to follow.
        pairs: list[tuple[int, int | None]] = [(loop, other) for other in others] or [(loop, None)]
        if loop in self.reductions and len(others) == 2:
            pairs.append((others[0], others[1]))
        return [self._tile(lanes, a, b) for a, b in pairs]

    def _stall(self, lanes: _LaneChoice, value: Value, row: int | None) -> float:
        if value not in lanes.distant:
            return 0
        access = self.nest.inputs[value]
        if access.source in self.packable and row is not None and is_transposed_row(self.nest, access, lanes.loop, row):
            return 0
        return _FAR_VECTOR_CYCLES if lanes.loop in self.depends[value] else _FAR_SCALAR_CYCLES

    def _arithmetic(self, lanes: _LaneChoice, op: Operation) -> float:
        is_sum = op in self.combiners and op.name == "arith.addf"
        if is_sum and self.target.has_fma and any(x.made_by("arith.mulf", "stepwell.dot_bf16") for x in op.operands):
            return 0
        if self.target.has_byte_dot and _adds_byte_dot(op):
            return 0
        if self.target.has_byte_dot and op.name == "stepwell.dot" and op["bits"] == 8:
            return len(op.group("lhs")) * lanes.shares[op.result]
        return op_cost(op) * lanes.shares[op.result] * (1 if "mul" in op.name or "bf16" in op.name else _LIGHT_OP_SHARE)

    def _finish(self, lanes: _LaneChoice) -> float:
        if lanes.loop in self.reductions:
            return _SUM_OF_LANES_CYCLES
        scattered = _SCATTERED_LANE_CYCLES * lanes.width
        return sum(_FINISH_CYCLES if abs(x.strides[lanes.loop]) <= 1 else scattered for x in self.finishing)

    def _step(self, lanes: _LaneChoice, a: int, b: int | None) -> Step:
        def kind(value: Value) -> int:
            depends = self.depends.get(value, ())
            return (a in depends) + 2 * (b in depends)

        target, innermost = self.target, ON_A if b is None else ON_BOTH
        arithmetic, loads, stalls, live = [0.0] * 4, [0.0] * 4, [0.0] * 4, [set[Value]() for _ in range(4)]
        for value, cost in lanes.loads.items():
            loads[kind(value)] += cost * lanes.shares[value]
            stalls[kind(value)] += lanes.shares[value] * self._stall(lanes, value, b)
        for op in self.nest.ops:
            if op.results and self.depends[op.result] & self.reductions:
                arithmetic[kind(op.result)] += self._arithmetic(lanes, op)
                for operand in op.operands if kind(op.result) == innermost else ():
                    if operand in self.depends and constant_of(operand) is None:
                        live[kind(operand)].add(operand)
        count = math.prod(lanes.counts[each] for each in self.reductions if each != a)
        periods = [j.period // lanes.width for x in self.accesses for j in x.jumps if j.loop == lanes.loop == a]
        temporaries = 0 if arithmetic[innermost] <= 1 and target.has_fma else 1 if arithmetic[innermost] <= 2 else 2
        temporaries = max(temporaries, int(b is not None and loads[ON_BOTH] > 0))  # A load that no accumulators share.
        cached_rows = target.l1_bytes * 3 // 4 // (count * target.vector_bytes)
        return Step(
            units=(lanes.counts[a], 1 if b is None else lanes.counts[b]),
            arithmetic=tuple(arithmetic),
            loads=tuple(loads),
            stalls=tuple(stalls),
            live=tuple(map(len, live)),
            held=sum(kind(x) == ON_A and lanes.shares[x] < 1 for x in lanes.loads) if b is None else 0,
            is_ragged=b is not None and isinstance(self.nest.sizes[b], Typical),
            accumulators=len(self.nest.outputs),
            # More registers come with more pipes to fill.
            latency=max(_latency(each, target) for each in self.combiners)
            * (1 if b is None else target.registers // 16),
            count=count,
            finish=0 if a in self.reductions else self._finish(lanes),
            registers=target.registers - temporaries,
            period=math.gcd(*periods) or 1,
            cached_rows=MOST_VECTORS + MOST_ROWS if a == lanes.loop else cached_rows,
        )

    def _tile(self, lanes: _LaneChoice, a: int, b: int | None) -> Tile:
        nest, step = self.nest, self._step(lanes, a, b)
        cycles, unroll_a, unroll_b = best_unrolling(step)
        if a in self.reductions:
            cycles += step.units[1] * (self._finish(lanes) + unroll_a)
        extents = [unroll_a if loop == a else unroll_b if loop == b else 1 for loop in range(len(nest.sizes))]
        extents[lanes.loop] = min(nest.sizes[lanes.loop], extents[lanes.loop] * lanes.width)
        cycles *= math.prod(lanes.counts[each] for each in nest.parallel if each not in (a, b))
        return Tile(
            tuple(extents), (lanes.loop,), lanes.width, cycles + sum(lanes.repack.values()), tuple(lanes.repack)
        )


def _adds_byte_dot(op: Operation) -> bool:
    dots = (x.made_by("stepwell.dot") for x in op.operands)
    return op.name == "arith.addi" and any(dot and dot["bits"] == 8 for dot in dots)


def _latency(combining: Operation | None, target: Target) -> float:
    if combining is None:
        return _ORDERED_LATENCY
    if target.has_byte_dot and _adds_byte_dot(combining):
        return _FLOAT_LATENCY + 1
    return _FLOAT_LATENCY + op_cost(combining) if combining.result.type.is_float else 1


def choose_tile(nests: Sequence[Nest], target: Target, packable: Packable | None = None) -> Tile:
    """The tile for a nest and the elementwise nests that run on its results, all over the same loops."""
    nest = nests[0]
    scalar = Tile((1,) * len(nest.sizes), cycles=nest.points * (2 + sum(each.cost for each in nests) / 2))
    if not nest.sizes or not all(map(is_vectorizable, nests)):
        return scalar
    if not nest.reductions:
        return elementwise_tile(nests, natural_lanes(nests, target))
    reduction = _Reduction(nest, nests[1:], target, packable or {})
    loops = range(len(nest.sizes)) if all(reduction.combiners) else nest.parallel
    longest = max((min(nest.sizes[loop], reduction.lanes) for loop in loops), default=0)
    loops = [loop for loop in loops if 2 * nest.sizes[loop] > longest]
    plain = [loop for loop in loops if loop in nest.parallel and nest.sizes[loop] >= _MANY_VECTORS * reduction.lanes]
    if any(reduction.is_contiguous(loop) and nest.outputs[0].access.strides[loop] == 1 for loop in plain):
        loops = list(filter(reduction.is_contiguous, loops))  # Gathering lanes one by one could not win.
    tiles = [tile for loop in loops for tile in reduction.tiles(loop)]
    tiles += matrix_tiles(nests, target, packable or {}) if target.has_matrices else []
    return min(tiles, key=lambda tile: tile.cycles, default=scalar)
