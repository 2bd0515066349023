"""What `decompose`, `shared_loops`, `plan_strip` and `choose_tile` promise, against brute force on random nests."""

import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest

from stepwell import abi
from stepwell.codegen.cpu.choose.reduction_tile import choose_tile
from stepwell.codegen.cpu.choose.strips import Strip, plan_strip
from stepwell.ir import MemRefType, Operation, Value
from stepwell.ir.types import f32, f64, i8, i32, row_major
from stepwell.nests.access import Access, Jump, Split, decompose, dense_access
from stepwell.nests.nest import Nest, Output
from stepwell.nests.sweep import Sweep, shared_loops
from stepwell.target import resolve

TARGETS = [resolve(*name.split()) for name in ("x86_64 baseline", "x86_64 avx2", "x86_64 avx512", "aarch64 neon")]


def positions(access, sizes):
    """Where the walk is at each iteration."""
    return access.offset + np.tensordot(access.strides, np.indices(sizes), 1)


def shuffled(draw, count):
    return draw.sample(range(count), count)


def test_decompose_finds_the_indices_of_any_slice_transpose_or_broadcast():
    for draw in map(random.Random, range(500)):
        shape = [draw.randint(2, 9) for _ in range(draw.randint(1, 3))]
        strides = dense_access(None, shape, shuffled(draw, len(shape))).strides
        sizes, indices = [3] * (len(shape) + 1), []
        for extent, loop in zip(shape, shuffled(draw, len(sizes)), strict=False):
            first, second = draw.sample(range(extent), 2)
            sizes[loop] = draw.randint(2, len(range(first, extent if second > first else -1, second - first)))
            indices.append(Access(None, first, tuple((second - first) * (x == loop) for x in range(len(sizes)))))
        assert decompose(Access(None, 0, strides).at(indices, len(sizes)), sizes, shape, strides) == indices


def test_what_decompose_says_of_any_walk_is_true():
    answers = Counter()
    for draw in map(random.Random, range(3000)):
        shape = [draw.choice([1, 2, 3, 4, 6]) for _ in range(draw.randint(1, 3))]
        strides = [stride * draw.choice([1, 1, 1, 2]) for stride in row_major([2 * size for size in shape])]
        strides = strides if draw.random() < 0.2 else row_major(shape)
        sizes = [draw.choice([2, 2, 3, 4, 6, 12]) for _ in range(draw.randint(1, 2))]
        steps = [0, 1, 2, -1, *strides, -strides[0], sum(strides)]
        access = Access(None, draw.choice([0, 0, 1, 5, strides[0]]), tuple(draw.choice(steps) for _ in sizes))
        found = decompose(access, sizes, shape, strides)
        answers[type(found)] += 1
        if isinstance(found, Split):
            assert 1 < found.inner < sizes[found.loop] and sizes[found.loop] % found.inner == 0
        elif found is not None:
            indices = np.array([positions(index, sizes) for index in found])
            assert all(index.min() >= 0 and index.max() < size for index, size in zip(indices, shape, strict=True))
            assert (np.tensordot(strides, indices, 1) == positions(access, sizes)).all()
    assert min(answers[kind] for kind in (list, Split, type(None))) > 100


@pytest.mark.parametrize("shape", [(2, 3), (4, 2, 5), (3, 1, 2, 2, 7)])
def test_the_splits_that_decompose_asks_for_undo_a_reshape(shape):
    access, sizes = Access(None, 0, (1,)), [math.prod(shape)]
    while isinstance(found := decompose(access, sizes, shape, row_major(shape)), Split):
        access = access.split(*found)
        sizes[found.loop : found.loop + 1] = sizes[found.loop] // found.inner, found.inner
    assert sizes == [size for size in shape if size > 1] and found is not None
    assert decompose(access._replace(jumps=(Jump(0, 2, 1),)), sizes, shape, row_major(shape)) is None


def array(draw, sizes, loops, element):
    """A new array with an axis for each of the loops, in any order."""
    return dense_access(
        Value(MemRefType([math.prod(sizes[x] for x in loops)], element)), sizes, draw.sample(loops, len(loops))
    )


def nest_of(sizes, reads, written, combine="add"):
    """The product of what it reads, which is combined along the loops that the result does not follow."""
    element, ops = written.source.type.element, []

    def apply(name, *operands):
        ops.append(Operation(f"arith.{name}{'f' if element.is_float else 'i'}", operands, [element]))
        return ops[-1].result

    inputs = {Value(element): access for access in reads}
    term, *others = inputs
    for other in others:
        term = apply("mul", term, other)
    accumulator = None if all(written.strides) else Value(element)
    output = Output(written, apply(combine, accumulator, term) if accumulator else term, accumulator)
    return Nest(Operation("linalg.generic"), tuple(sizes), inputs, ops, [output])


def random_sweeps(draw, lengths):
    """Each sweep has the same loops in an order of its own, and reads earlier results, mostly as they were written."""
    extents, sweeps, results = [draw.choice(lengths) for _ in range(3)], [], []
    for _ in range(draw.randint(2, 4)):
        order = shuffled(draw, 3)
        sizes, reads = [extents[x] for x in order], []
        for result in results[-1:] + draw.sample(results, min(len(results), draw.randrange(2))):
            access, loop = result.over(order), draw.randrange(3)
            stride, others = access.strides[loop], list(access.strides)
            match draw.randrange(8):
                case 0:
                    others[loop], access = -stride, access.moved(stride * (sizes[loop] - 1))
                case 1:
                    others[loop], access = 0, access.moved(stride)
                case 2 if sizes[loop] == sizes[loop - 1]:
                    others[loop], others[loop - 1] = others[loop - 1], stride
            reads.append(access._replace(strides=tuple(others)))
        reads.append(array(draw, sizes, shuffled(draw, 3)[: draw.randint(2, 3)], f32))
        written = array(draw, sizes, shuffled(draw, 3)[: draw.choice([2, 3, 3])], f32)
        sweeps.append(Sweep([nest_of(sizes, reads, written)]))
        results.append(written.over([order.index(x) for x in range(3)]))
    return sweeps


def is_independent(sweeps, axis):
    """Whether each element that a sweep reads was written at the same step of the axis."""
    steps = {}
    for sweep, loop in zip(sweeps, axis, strict=True):
        if loop not in sweep.main.parallel or sweep.sizes[loop] != sweeps[0].sizes[axis[0]]:
            return False
        step, (written,) = np.indices(sweep.sizes)[loop], sweep.writes
        if any((steps[x.source][positions(x, sweep.sizes)] != step).any() for x in sweep.reads if x.source in steps):
            return False
        steps[written.source] = np.empty(written.source.type.size, int)
        steps[written.source][positions(written, sweep.sizes)] = step
    return True


def test_the_shared_loops_are_exactly_those_along_which_the_sweeps_are_independent():
    counts = Counter()
    for seed in range(300):
        sweeps = random_sweeps(random.Random(seed), [2, 3, 3, 4])
        axes = itertools.product(*(sweep.main.parallel for sweep in sweeps))
        assert sorted(shared_loops(sweeps)) == [axis for axis in axes if is_independent(sweeps, axis)], seed
        counts[len(shared_loops(sweeps))] += 1
    assert min(counts[count] for count in range(3)) > 20


def test_no_loop_is_shared_if_a_sweep_overwrites_what_an_earlier_one_uses():
    x, y, z = (dense_access(Value(MemRefType([12], f32)), (3, 4), (0, 1)) for _ in range(3))
    for last, expected in ((z, [(0, 0), (1, 1)]), (x, []), (y, [])):
        assert shared_loops([Sweep([nest_of((3, 4), [x], y)]), Sweep([nest_of((3, 4), [y], last)])]) == expected


def test_strips_cover_shared_loops_and_fit_on_the_stack():
    planned = 0
    for draw in map(random.Random, range(600)):
        sweeps = random_sweeps(draw, [2, 7, 16, 50, 128, 1001, 70_000])
        strip = plan_strip(sweeps, draw.choice(TARGETS))
        if isinstance(strip, Strip):
            planned += 1
            assert len(set(strip.loops) & set(shared_loops(sweeps))) == len(strip.loops) > 0
            *outer, rows = (sweeps[0].sizes[axis[0]] for axis in strip.loops)
            assert 1 <= strip.height <= rows and strip.count == math.prod(outer) * len(range(0, rows, strip.height))
            passed = sum(sweep.writes[0].source.type.nbytes for sweep in sweeps[:-1])
            assert passed // math.prod(outer) // rows * strip.height <= abi.MAX_STACK_BYTES
    assert 100 < planned < 500


def random_nest(draw):
    sizes = [draw.choice([2, 3, 5, 8, 16, 31, 64, 100, 768]) for _ in range(draw.randint(1, 4))]
    element, count = draw.choice([f32, f32, f64, i8, i32]), len(sizes)
    first = shuffled(draw, count)[: draw.randint(1, count)]
    second = [loop for loop in range(count) if loop not in first or draw.random() < 0.5]
    reads = [array(draw, sizes, loops, element) for loops in (first, second) if loops]
    written = array(draw, sizes, shuffled(draw, count)[: draw.randint(0, count)], element)
    combine = draw.choice(["add", "add", "sub"])
    return nest_of(sizes, reads, written, combine), combine


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.cpu)
def test_a_tile_fits_its_nest_and_the_registers(target):
    for draw in map(random.Random, range(200)):
        nest, combine = random_nest(draw)
        packable = {access.source: draw.random() < 0.5 for access in nest.reads if draw.random() < 0.5}
        tile = choose_tile([nest], target, packable)
        assert all(1 <= extent <= size for extent, size in zip(tile.extents, nest.sizes, strict=True))
        assert 0 < tile.cycles < math.inf and all(nest.inputs[value].source in packable for value in tile.repack)
        assert bool(tile.lanes) == bool(nest.parallel or combine == "add")
        assert all(tile.width <= tile.extents[loop] for loop in tile.lanes[:1])
        assert all(tile.extents[loop] == nest.sizes[loop] for loop in tile.lanes[1:])
        if nest.reductions and tile.lanes:
            assert tile.width * nest.outputs[0].value.type.item_bytes <= target.vector_bytes
            assert math.prod(tile.extents) / tile.width < target.registers
        if combine == "sub":
            assert all(tile.extents[loop] == 1 and loop not in tile.lanes for loop in nest.reductions)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.cpu)
def test_a_large_product_has_whole_vectors_and_keeps_many_registers_busy(target):
    for draw in map(random.Random, range(20)):
        m, n, k = order = shuffled(draw, 3)
        sizes = [draw.choice([192, 384, 768, 1536]) for _ in order]
        x, w, y = (
            dense_access(Value(MemRefType([sizes[a] * sizes[b]], f32)), sizes, (a, b))
            for a, b in ((m, k), (k, n), (m, n))
        )
        tile = choose_tile([nest_of(sizes, [x, w], y)], target, {w.source: True})
        assert (tile.lanes, tile.width) == ((n,), target.vector_bytes // 4)
        busy = target.registers // (2 if target.has_fma else 3)  # A product by itself needs a register, and a pipe.
        assert tile.extents[m] > 1 and math.prod(tile.extents) // tile.width >= busy
