"""Rules that write Linalg, tensor and scf ops as a person might, in forms that StableHLO never lowers to."""

import math

from differential.draft import require
from differential.products import MOST_PRODUCTS
from differential.rules import grow

from stepwell.dialects import linalg, scf, tensor
from stepwell.ir import AffineMap, affine
from stepwell.ir.types import f32, f64, i32, index

BINARY = {
    False: ["addi", "addi", "subi", "muli", "maxsi", "xori"],
    True: ["addf", "addf", "subf", "mulf", "mulf", "maximumf"],
}
COMBINERS = {False: ["addi", "addi", "maxsi", "minui", "ori"], True: ["addf", "addf", "addf", "maximumf", "minimumf"]}


def _plain(d, x):
    require(x.type.size)
    return x if x.type.element in (f32, f64, i32) else d.convert(x, f32)


def _input(d, sizes, element):
    """Each axis follows a loop, a window of two, a loop backward, strided or shifted, or stands still."""
    loops, results, shape = d.some(range(len(sizes))), [], []
    while loops:
        loop = loops.pop()
        i, size = affine.dim(loop), sizes[loop]
        forms = [(i, size)] * 8 + [(size - 1 - i, size), (i * 2, 2 * size), (i + 1, size + 2), (affine.constant(1), 3)]
        forms += [(i // 2, (size + 1) // 2), (i % 3, 3)]
        result, size = d.choice(forms)
        if loops and d.chance(0.2):
            other = loops.pop()
            result, size = result + affine.dim(other), size + sizes[other] - 1
        results.append(result)
        shape.append(size)
    require(d.room(shape))
    return d.operand(shape, element), AffineMap(len(sizes), tuple(results))


def generic(d, x):
    x = _plain(d, x)
    element, sizes = x.type.element, list(x.shape)
    summed = d.some(range(len(sizes))) if d.chance(0.5) else []
    if d.chance(0.4):
        sizes.append(d.size(d.room([size for loop, size in enumerate(sizes) if loop not in summed])))
    require(0 < math.prod(sizes) < MOST_PRODUCTS // 20)
    require(math.prod(sizes[loop] for loop in summed) <= 3000)  # The reference may take the steps one by one.
    inputs = [(x, AffineMap.select(len(sizes), range(x.type.rank)))]
    inputs += [_input(d, sizes, element) for _ in range(d.between(0, 2))]
    outputs = []
    for _ in range(d.choice([1, 1, 1, 2])):
        loops = [loop for loop in range(len(sizes)) if loop not in summed]
        loops = d.shuffled(loops) if d.chance(0.4) else loops
        shape = tuple(sizes[loop] for loop in loops)
        start = x if shape == x.shape and d.chance(0.5) else d.operand(shape, element)
        outputs.append((start, AffineMap.select(len(sizes), loops)))

    def body(b, *arguments):
        old = arguments[len(inputs) :]
        values = list(arguments[: len(inputs)] if summed else arguments)
        if sizes and d.chance(0.3):
            position = b.value("linalg.index", (), index, dim=d.between(0, len(sizes) - 1))
            position = b.value("arith.index_cast", [position], i32)
            values.append(b.value("arith.sitofp", [position], element) if element.is_float else position)
        for _ in range(d.between(0, 3)):
            values.append(b.value(f"arith.{d.choice(BINARY[element.is_float])}", [values[-1], d.choice(values)]))
        terms = [values[-1], d.choice(values)][: len(old)]
        if not summed:
            return terms
        names = COMBINERS[element.is_float] + ["subi"] * (element is i32 and len(summed) == 1)  # Its order matters.
        return [b.value(f"arith.{d.choice(names)}", d.shuffled(pair)) for pair in zip(old, terms, strict=True)]

    iterators = ["reduction" if loop in summed else "parallel" for loop in range(len(sizes))]
    maps = [map_ for _, map_ in (*inputs, *outputs)]
    return linalg.generic(d.b, [y for y, _ in inputs], [y for y, _ in outputs], maps, iterators, body).results


def box(d, x, sizes=None, counter=None):
    """Offsets, sizes and strides inside `x`. A counter, which is 0, 1 or 2, may be an offset."""
    axes = []
    for axis, whole in enumerate(x.shape):
        size = sizes[axis] if sizes else d.choice([whole, 1, d.between(1, whole)])
        stride = 2 if 2 * size <= whole and d.chance(0.3) else 1
        spare = whole - (size - 1) * stride - 1
        axes.append((counter if counter and spare >= 2 else d.between(0, spare), size, stride))
    return [list(each) for each in zip(*axes, strict=True)]


def move_slice(d, x, counter=None):
    """Take a slice, perhaps change it, and put it back, there or elsewhere."""
    x = _plain(d, x)
    require(x.shape)
    offsets, sizes, strides = same = box(d, x, counter=counter)
    shape = [size for size in sizes if size != 1] if d.chance(0.4) else sizes
    part = tensor.extract_slice(d.b, x, offsets, sizes, strides, shape)
    d.pool.append(part)
    if d.chance(0.7):
        part = d.op("add", part, d.operand(shape, x.type.element))
    return tensor.insert_slice(d.b, part, x, *(same if d.chance(0.5) else box(d, x, sizes, counter)))


def for_loop(d, x):
    require(d.depth < 2 and x.shape)
    x = _plain(d, x)
    outer, pool = d.b, list(d.pool)
    initial = [x, *[d.operand(x.shape, x.type.element) for _ in range(d.between(0, 1))]]

    def step(b, counter, *carried):
        d.b, d.depth = b, d.depth + 1
        try:
            d.pool += carried
            grow(d, d.between(0, 2))
            return d.shuffled([move_slice(d, y, counter) if d.chance(0.7) else y for y in carried])
        finally:
            d.b, d.pool, d.depth = outer, pool, d.depth - 1

    return list(scf.for_(outer, 0, d.between(0, 3), 1, initial, step))


LINALG_RULES = [generic] * 70 + [move_slice] * 25 + [for_loop] * 12
