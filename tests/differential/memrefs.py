"""Programs that change memrefs in place, through views that may overlap."""

from differential.draft import Unsuitable, require
from differential.linalg_rules import BINARY, COMBINERS, box

from stepwell.dialects import linalg, scf, tensor
from stepwell.ir import AffineMap, MemRefType
from stepwell.ir.types import f32, i32


def _view(d, shape, counter):
    whole = d.choice([x for x in d.pool if x.type.rank >= len(shape)])
    axes = sorted(d.shuffled(range(whole.type.rank))[: len(shape)])
    sizes = [shape[axes.index(axis)] if axis in axes else 1 for axis in range(whole.type.rank)]
    require(all(size <= limit for size, limit in zip(sizes, whole.shape, strict=True)))
    return tensor.extract_slice(d.b, whole, *box(d, whole, sizes, counter), shape)


def _operand(d, sizes, loops, counter):
    for _ in range(8):
        order = d.shuffled(loops) if d.chance(0.3) else loops
        try:
            return _view(d, [sizes[loop] for loop in order], counter), AffineMap.select(len(sizes), order)
        except Unsuitable:
            continue
    raise Unsuitable


def _statement(d, counter=None):
    model = d.choice(d.pool)
    sizes, element = [d.choice([n, n, d.between(1, n)]) for n in model.shape], model.type.element
    loops = list(range(len(sizes)))
    kept = sorted(d.some(loops)) if d.chance(0.35) else loops
    output = _operand(d, sizes, kept, counter)
    if d.chance(0.15):
        linalg.fill(d.b, d.b.constant(d.between(0, 3), element), output[0])
        return
    inputs = [_operand(d, sizes, each, counter) for each in (loops, sorted(d.some(loops)))[: d.between(1, 2)]]

    def body(b, *arguments):
        *values, old = arguments
        term = values[0]
        for other in values[1:] + [old] * (kept == loops and d.chance(0.4)):
            term = b.value(f"arith.{d.choice(BINARY[element.is_float])}", [term, other])
        return [term if kept == loops else b.value(f"arith.{d.choice(COMBINERS[element.is_float])}", [old, term])]

    iterators = ["parallel" if loop in kept else "reduction" for loop in loops]
    linalg.generic(d.b, [x for x, _ in inputs], [output[0]], [map_ for _, map_ in (*inputs, output)], iterators, body)


def _statements(d, count, counter=None):
    outer = d.b

    def step(b, inner_counter):
        d.b = b
        _statements(d, d.between(1, 2), inner_counter)
        d.b = outer
        return []

    for _ in range(count):
        try:
            if counter is None and d.chance(0.15):
                scf.for_(outer, 0, 3, 1, [], step)
            else:
                _statement(d, counter)
        except Unsuitable:
            continue


def write_memref_program(d):
    element, shape = d.choice([i32, i32, f32]), [max(size, 1) for size in d.shape(d.between(1, 3))]
    for number in range(d.between(1, 4)):
        type_ = MemRefType(d.shuffled(shape) if d.chance(0.2) else shape, element)
        if number and d.chance(0.4):
            d.pool.append(d.b.value("memref.alloc", [[], []], type_))
            linalg.fill(d.b, d.b.constant(1, element), d.pool[-1])
        else:
            d.arguments.append(d.array(type_.shape, element))
            d.pool.append(d.entry.add_argument(type_))
    _statements(d, d.between(1, 6))
