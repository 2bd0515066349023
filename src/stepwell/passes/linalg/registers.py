"""The cost model for the innermost level: which loop fills a vector's lanes, and what tile stays in registers.

It knows no op by name. A nest's costs follow from which loops each load and each op of its body depends on.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.ir import Operation, Value, VectorType, constant_of
from stepwell.ir.types import index
from stepwell.passes.linalg.access import Access
from stepwell.passes.linalg.nest import Nest, Output, is_array, op_cost
from stepwell.passes.linalg.parts import loop_dependences, needed_for
from stepwell.target import Target

COMBINERS = {
    "arith.addf": "add",
    "arith.addi": "add",
    "arith.mulf": "mul",
    "arith.muli": "mul",
    "arith.andi": "and",
    "arith.ori": "or",
    "arith.xori": "xor",
    **{f"arith.{kind}": kind for kind in ("maximumf", "minimumf", "maxnumf", "minnumf")},
    **{f"arith.{kind}": kind for kind in ("maxsi", "minsi", "maxui", "minui")},
}
"""The ops whose reductions may be reordered, and the `vector.reduction` kind of each."""

SHUFFLED_SPAN = 4
"""Lanes that lie within this many vectors of each other are loaded whole and shuffled."""
_CODE_SIZE_COST = 0.002
"""What each instruction of a tile adds to its cost, so that a large tile must earn its compile time."""
FAR_BYTES = 512
_MOST_VECTORS = 8
_MOST_ROWS = 7
"""More rows than an L1 set has ways would evict one another whenever their stride is a power of two."""
_REPACK_REUSE = 20
_OVERLAPPED_STEPS = 24
"""The processor overlaps one tile's reduction with the next one's when they are shorter than this."""
_ROW_REUSE = 256
_DECODED_ROWS = 20


@dataclass(frozen=True)
class Tile:
    extents: tuple[int, ...]
    """How many iterations of each loop one step does, unrolled."""
    lanes: tuple[int, ...] = ()
    """The loops along a vector's lanes: `width` iterations of the first, and all of the second if there is one."""
    width: int = 1
    cycles: float = 0.0
    """An estimate for the whole nest."""
    repack: tuple[int, ...] = ()
    """The numbers of the inputs that it counts on being stored in panels."""


def combiner(nest: Nest, output: Output) -> Operation | None:
    """The op that folds a value into the accumulator, if the order of a reduction does not matter."""
    op = output.value.owner
    if op is None or op.name not in COMBINERS or op not in nest.ops:
        return None
    if sum(operand is output.accumulator for operand in op.operands) != 1:
        return None
    if op.result.type.is_float and op.result.type.width < 32:
        return None
    used = [x for other in nest.ops if other is not op for x in (*other.operands, *other.captures())]
    used += [other.value for other in nest.outputs if other is not output]
    return None if output.accumulator in used or output.value in used else op


def is_vectorizable(nest: Nest) -> bool:
    values = (*nest.inputs, *(result for op in nest.ops for result in op.results))
    if any(isinstance(value.type, VectorType) for value in values):
        return False
    return all(
        op.has("constant")
        or op.name in ("complex.re", "complex.im", "complex.create", "affine.apply")
        or (
            (op.has("elementwise") or op.name in ("memref.load", "memref.store", "tensor.extract"))
            and not _on_complex(op)
        )
        for op in nest.ops
    )


def _on_complex(op: Operation) -> bool:
    return any(value.type.is_complex for value in (*op.operands, *op.results))


def natural_lanes(nests: Sequence[Nest], target: Target) -> int:
    """As many lanes as fill a register with the widest type that the bodies compute in.

    In elementwise work, a few 64-bit steps take two registers each, rather than halve the lanes of all the others.
    """
    values = [value for nest in nests for value in (*nest.inputs, *(o.value for o in nest.outputs))]
    values += [result for nest in nests for op in nest.ops if not op.has("constant") for result in op.results]
    widest = _widest(values)
    if widest == 8 and not nests[0].reductions:
        stored = [access.source for nest in nests for access in nest.accesses if access.source]
        widest = max(4, _widest([source for source in stored if is_array(source)]))
    return max(1, target.vector_bytes // widest)


def _widest(values: Sequence[Value]) -> int:
    types = {value.type.element for value in values} - {index}
    return max((max(t.item_bytes // (1 + t.is_complex), 4 if t.is_float else 1) for t in types), default=8)


def reduction_order(nest: Nest, lane_loop: int | None) -> list[int]:
    """The reduction loops, outermost first. They follow the operand that is read a scalar at a time, if any."""
    loops = nest.reductions
    if not all(combiner(nest, output) for output in nest.outputs):
        return loops
    reads = sorted(
        nest.reads, key=lambda a: (lane_loop is not None and a.depends_on(lane_loop), -a.footprint(nest.sizes))
    )
    return sorted(loops, key=lambda loop: (loop == lane_loop, [-abs(access.strides[loop]) for access in reads]))


def is_scattered(nest: Nest, access: Access, loop: int, target: Target) -> bool:
    """Whether each step of a loop takes a large array to a distant cache line. Such lines evict one another."""
    item = access.source.type.item_bytes if access.source else 0
    return abs(access.strides[loop]) * item >= FAR_BYTES and access.footprint(nest.sizes) * item > target.l1_bytes


def is_transposed_row(nest: Nest, access: Access, loop: int, row: int) -> bool:
    """Whether an operand that is read a scalar at a time is contiguous along its rows, and is reused enough to pack."""
    is_scalar = not access.depends_on(loop) and not access.jumps
    return is_scalar and access.strides[row] == 1 and nest.sizes[loop] >= _ROW_REUSE and len(nest.reductions) == 1


def _width(accesses: Sequence[Access], loop: int, size: int, lanes: int) -> int:
    """A vector may not straddle a jump."""
    return min(size, math.gcd(lanes, *(jump.period for a in accesses for jump in a.jumps if jump.loop == loop)))


def _memory_cost(access: Access, loop: int, width: int) -> float:
    """Load or store slots for one vector."""
    stride = abs(access.strides[loop])
    if access.source is None or stride == 0:
        return 1
    if stride == 1:
        return width.bit_count()
    return 2 * stride if stride <= SHUFFLED_SPAN else 1.5 * width


def _store_cost(access: Access, writes: Sequence[Access], loop: int, width: int) -> float:
    if access.strides[loop] == 2 and (access.moved(1) in writes or access.moved(-1) in writes):
        return 2  # The two are shuffled together.
    return 1 if access.strides[loop] == 1 else 2 * width


def _elementwise_tile(nests: Sequence[Nest], lanes: int) -> Tile:
    sizes, cost = nests[0].sizes, sum(nest.cost for nest in nests)
    reads = [access for nest in nests for access in nest.reads]
    writes = [output.access for nest in nests for output in nest.outputs]
    accesses = [access for nest in nests for access in nest.accesses]
    tiles = []
    for loop, size in enumerate(sizes):
        width, extents = _width(accesses, loop, size, lanes), [1] * len(sizes)
        slots = sum(_store_cost(access, writes, loop, width) for access in writes) + cost / 2 + 1 / size
        for access in reads:
            across = access.strides.index(1) if 1 in access.strides and not access.jumps else None
            is_apart = abs(access.strides[loop]) > SHUFFLED_SPAN
            if across is not None and is_apart and sizes[across] >= width == lanes and width <= 16:
                extents[across] = width  # Read a square, and transpose it in registers.
                slots += 4
            else:
                slots += _memory_cost(access, loop, width)
        unroll = 1 if max(extents) > 1 or cost > 40 else 2 if cost > 6 else 4
        extents[loop] = min(size, width * unroll)
        tiles.append(Tile(tuple(extents), (loop,), width, nests[0].points / size * -(-size // width) * slots))
    best = min(tiles, key=lambda tile: tile.cycles)
    inner = min(range(len(sizes)), key=lambda loop: writes[0].strides[loop])
    short = sizes[inner]
    has_rows = short in writes[0].strides and short != writes[0].strides[inner]
    if 2 * short <= lanes and has_rows and not any(access.jumps for access in accesses):
        outer = writes[0].strides.index(short)
        width = min(sizes[outer], lanes // math.gcd(lanes, short) if short <= 4 else lanes // short)
        extents = [width if loop == outer else short if loop == inner else 1 for loop in range(len(sizes))]
        return Tile(tuple(extents), (outer, inner), width, best.cycles / 2)
    return best


@dataclass(frozen=True)
class _Shape:
    """What decides the best tile over two loops, a and b. Each table is indexed by `on_a + 2 * on_b`."""

    units: tuple[int, int]
    """How many vectors or iterations each loop has."""
    arithmetic: tuple[float, ...]
    loads: tuple[float, ...]
    stalls: tuple[float, ...]
    live: tuple[int, ...]
    """Values that depend on one loop and are used by ops that depend on both."""
    held: int
    """Loads that change with loop a, and that several steps of the reduction use."""
    accumulators: int
    latency: float
    steps: float
    """Iterations of the reduction for one tile."""
    finish: float
    """Cycles to finish one accumulator."""
    registers: int
    period: int
    cached_streams: int
    """How many rows of operands L1 keeps from one tile to the next, where they are read along the sum."""


@functools.lru_cache(maxsize=4096)
def _search(shape: _Shape) -> tuple[float, int, int]:
    """The cycles for the whole of loops a and b, and the best unrolling of each."""

    latency = shape.latency * min(1, shape.steps * (shape.units[0] if not shape.finish else 1) / _OVERLAPPED_STEPS)

    def spilled(a: int, b: int) -> int:
        live = (a * shape.live[1] if b > 1 else 0) + (shape.live[2] + shape.live[0] if a > 1 else 1)
        return max(0, a * b * shape.accumulators + a * shape.held + live - shape.registers)

    def cycles(a: int, b: int) -> float:
        copies = (1, a, b, a * b)
        tables = (shape.arithmetic, shape.loads, shape.stalls)
        arithmetic, loads, stalls = (sum(map(operator.mul, table, copies)) for table in tables)
        loads += spilled(a, b) * (1 + max(a, b))
        step = max(
            arithmetic / 2, loads / (2 if a + b <= shape.cached_streams else 1), (arithmetic + loads + 1) / 4, latency
        )
        return (step + stalls + 0.08 * a * shape.loads[1] + 0.02 * loads) * shape.steps + shape.finish * a * b + 2

    best = (math.inf, 1, 1)
    for a, b in itertools.product(
        range(1, min(_MOST_VECTORS, shape.units[0]) + 1), range(1, min(_MOST_ROWS, shape.units[1]) + 1)
    ):
        if spilled(a, b) and a * b > 1 and 4 * a * b * shape.accumulators > shape.registers + 2:
            continue
        if shape.units[1] == 1 < a < shape.units[0] and a % 2:
            continue  # An even count lets a product with one row share its panels with a product with many.
        if shape.period % a and a % shape.period and a < shape.units[0]:
            continue
        total = 0.0
        for size_a, count_a in ((a, shape.units[0] // a), (shape.units[0] % a, 1)):
            for size_b, count_b in ((b, shape.units[1] // b), (shape.units[1] % b, 1)):
                total += count_a * count_b * cycles(size_a, size_b) if size_a and size_b else 0
        best = min(best, (total * (1 + _CODE_SIZE_COST * a * b * max(1, shape.arithmetic[1 if b == 1 else 3])), a, b))
    return best


class _Reduction:
    """Weighs the tiles of one reduction."""

    def __init__(self, nest: Nest, epilogue: Sequence[Nest], target: Target, may_repack: bool) -> None:
        self.nest, self.target, self.may_repack = nest, target, may_repack
        self.lanes = natural_lanes([nest], target)
        self.accesses = [access for each in (nest, *epilogue) for access in each.accesses]
        self.finishing = [o.access for o in (epilogue[-1] if epilogue else nest).outputs]
        self.finishing += [access for each in epilogue for access in each.reads]
        self.combiners = [combiner(nest, output) for output in nest.outputs]
        self.depends = loop_dependences(nest)

    def _repacking(self, loop: int) -> dict[Value, float]:
        """The inputs that are worth storing in panels along a loop, and the cycles that each takes."""
        nest, found = self.nest, {}
        innermost = reduction_order(nest, loop)[-1]
        for value, access in nest.inputs.items():
            source, stride = access.source, access.strides[loop]
            if source is None or not is_array(source) or not stride or access.jumps or value.type.is_complex:
                continue
            count = math.prod(size for size, step in zip(nest.sizes, access.strides, strict=True) if step)
            if count > source.type.size or not any(map(access.depends_on, nest.reductions)):
                continue
            is_far = is_scattered(nest, access, innermost, self.target)
            if loop in nest.reductions:
                is_worth = stride != 1 and nest.points // count >= _REPACK_REUSE and len(nest.reductions) == 1
                found.update({value: 500 + count * 0.8} if is_worth else {})
            elif source.made_by("arith.constant"):
                found.update({value: 0.0} if stride != 1 or source.type.nbytes > self.target.l1_bytes else {})
            elif nest.points // count >= (_REPACK_REUSE if stride == 1 else 2) and (stride != 1 or is_far):
                found[value] = 500 + count * (0.3 if stride == 1 else 0.8)
        return found

    def tiles(self, loop: int) -> list[Tile]:
        """The best tile for each likely pair of unrolled loops, with this loop along the lanes."""
        nest, sizes, reductions = self.nest, self.nest.sizes, set(self.nest.reductions)
        width = _width(self.accesses, loop, sizes[loop], self.lanes)
        repack = self._repacking(loop) if self.may_repack else {}
        loads = {
            value: 1 if value in repack else _memory_cost(access, loop, width)
            for value, access in nest.inputs.items()
            if self.depends[value] & reductions and access.source is not None
        }

        def reuse(other: int) -> tuple[int, int, int]:
            shared = sum(other not in self.depends[value] for value in loads)
            return -shared, -min(sizes[other], 24), abs(nest.outputs[0].access.strides[other])

        others = sorted((other for other in nest.parallel if other != loop), key=reuse)[:2]
        if loop not in reductions and sizes[loop] >= _MOST_VECTORS * width:
            others = [other for other in others if reuse(other)[0]]  # Else it only adds streams to follow.
        pairs: list[tuple[int, int | None]] = [(loop, other) for other in others] or [(loop, None)]
        if loop in reductions and len(others) == 2:
            pairs.append((others[0], others[1]))
        return [self._tile(loop, width, a, b, loads, repack) for a, b in pairs]

    def _tile(
        self, loop: int, width: int, a: int, b: int | None, loads: dict[Value, float], repack: dict[Value, float]
    ) -> Tile:
        nest, reductions = self.nest, set(self.nest.reductions)

        def kind(value: Value) -> int:
            depends = self.depends.get(value, ())
            return (a in depends) + 2 * (b in depends)

        counts = [-(-size // width) if each == loop else size for each, size in enumerate(nest.sizes)]

        def share(value: Value) -> float:
            """In what part of the reduction's steps it is computed anew."""
            return 1 / math.prod(counts[each] for each in reductions if each not in self.depends[value])

        arithmetic, loaded, live = [0.0] * 4, [0.0] * 4, [set[Value]() for _ in range(4)]
        stalls, inner_step = [0.0] * 4, reduction_order(nest, loop)[-1]
        for value, slots in loads.items():
            loaded[kind(value)] += slots * share(value)
            is_row_packed = self.may_repack and b is not None and is_transposed_row(nest, nest.inputs[value], loop, b)
            if (
                value not in repack
                and not is_row_packed
                and is_scattered(nest, nest.inputs[value], inner_step, self.target)
            ):
                stalls[kind(value)] += share(value) * (1.2 if loop in self.depends[value] else 0.2)
        for op in nest.ops:
            if op.results and self.depends[op.result] & reductions:
                is_fused = op in self.combiners and op.name == "arith.addf" and self.target.has_fma
                is_fused = is_fused and any(x.made_by("arith.mulf") for x in op.operands)
                arithmetic[kind(op.result)] += (
                    0 if is_fused else op_cost(op) * share(op.result) * (1 if "mul" in op.name else 0.6)
                )
                for operand in op.operands if kind(op.result) == (1 if b is None else 3) else ():
                    if operand in self.depends and constant_of(operand) is None:
                        live[kind(operand)].add(operand)
        steps = math.prod(counts[each] for each in reductions if each != a)
        periods = [j.period // width for access in self.accesses for j in access.jumps if j.loop == loop == a]
        innermost = arithmetic[1 if b is None else 3]
        temporaries = 0 if innermost <= 1 and self.target.has_fma else 1 if innermost <= 2 else 2
        finish = (
            6.0 if loop in reductions else sum(0.5 if abs(x.strides[loop]) <= 1 else 3 * width for x in self.finishing)
        )
        latency = max((3.6 + op_cost(op) if op.result.type.is_float else 1) if op else 6 for op in self.combiners)
        shape = _Shape(
            (counts[a], 1 if b is None else counts[b]),
            tuple(arithmetic),
            tuple(loaded),
            tuple(stalls),
            tuple(map(len, live)),
            sum(kind(value) == 1 and share(value) < 1 for value in loads) if b is None else 0,
            len(nest.outputs),
            latency * (self.target.registers // 16 if b is not None else 1),  # More registers come with more pipes.
            steps,
            0 if a in reductions else finish,
            self.target.registers - temporaries,
            math.gcd(*periods) or 1,
            _MOST_VECTORS + _MOST_ROWS
            if a == loop
            else self.target.l1_bytes * 3 // 4 // (steps * self.target.vector_bytes),
        )
        cycles, unroll_a, unroll_b = _search(shape)
        if a in reductions:
            cycles += shape.units[1] * (finish + unroll_a)
        extents = [1] * len(counts)
        extents[a] = unroll_a
        extents[loop] = min(nest.sizes[loop], extents[loop] * width)
        if b is not None:
            extents[b] = unroll_b
        cycles *= math.prod(counts[each] for each in nest.parallel if each not in (a, b))
        numbers = tuple(number for number, value in enumerate(nest.inputs) if value in repack)
        return Tile(tuple(extents), (loop,), width, cycles + sum(repack.values()), numbers)


def decoded_operand(nest: Nest, loop: int) -> Value | None:
    """An operand of a product that takes work to compute, and that so many rows use that it is best stored first."""
    total = combiner(nest, nest.outputs[0]) if len(nest.outputs) == 1 else None
    product = next(filter(None, (x.made_by("arith.mulf") for x in total.operands)), None) if total else None
    if product is None or product not in nest.ops:
        return None
    depends = loop_dependences(nest)
    for operand, other in (product.operands, product.operands[::-1]):
        loops = depends.get(operand, frozenset())
        if loops != {loop, *nest.reductions} or loop in depends.get(other, ()):
            continue
        rows = math.prod(size for each, size in enumerate(nest.sizes) if each not in loops)
        if rows >= _DECODED_ROWS and sum(map(op_cost, needed_for(nest, [operand])[1])) > 1:
            return operand
    return None


def choose_tile(nests: Sequence[Nest], target: Target, may_repack: bool = False) -> Tile:
    """The tile for a nest and the elementwise nests that run on its results, all over the same loops."""
    nest = nests[0]
    scalar = Tile((1,) * len(nest.sizes), cycles=nest.points * (2 + sum(each.cost for each in nests) / 2))
    if not nest.sizes or not all(map(is_vectorizable, nests)):
        return scalar
    if not nest.reductions:
        return _elementwise_tile(nests, natural_lanes(nests, target))
    reduction = _Reduction(nest, nests[1:], target, may_repack)
    loops = range(len(nest.sizes)) if all(reduction.combiners) else nest.parallel
    longest = max((min(nest.sizes[loop], reduction.lanes) for loop in loops), default=0)
    tiles = [tile for loop in loops if 2 * nest.sizes[loop] > longest for tile in reduction.tiles(loop)]
    return min(tiles, key=lambda tile: tile.cycles, default=scalar)
