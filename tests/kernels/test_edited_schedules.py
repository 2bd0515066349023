"""Random edits of a schedule give the right values or a clear error, and never touch memory outside a buffer."""

import functools
import random
import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from differential.guarded import run_guarded
from trials import assert_same

from stepwell import pipeline, reference
from stepwell.api.recipe import Recipe
from stepwell.dialects.func import functions
from stepwell.dialects.schedule import Loops, Panels, Widening
from stepwell.dialects.stepwell import SCHEDULE
from stepwell.errors import CompileError
from stepwell.ir import Context
from stepwell.ir.passes import run_passes

F32, I8, I32, BF16, C64 = np.float32, np.int8, np.int32, ml_dtypes.bfloat16, np.complex64
TARGETS = ("x86_64 avx2", "x86_64 avx512", "aarch64 neon")
PASSES = [each for stage in pipeline.PASSES.values() for each in stage]
SCHEDULED, EMITTED = (PASSES.index(each) + 1 for each in (pipeline.schedule_kernels, pipeline.emit_kernels))
UNKNOWN = (0,)
"""The sizes of a sweep until an error has told them."""


def convolution(x, w, groups=1):
    numbers = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, w, (1, 1), "VALID", dimension_numbers=numbers, feature_group_count=groups)


def in_order(x):
    """Its body is no combiner, so the order of the terms shows in the result."""
    return jax.lax.reduce(x, np.int32(1), lambda total, term: total * 3 + term, (1, 2))


# A function, the shape and type of each argument, and how many of the last are weights. The first is donated.
PROGRAMS = {
    "product": (lambda x, w, b: jnp.maximum(x @ w + b, 0), [(13, 21, F32), (21, 38, F32), (38, F32)], 2),
    "transposed": (lambda x, w: jnp.einsum("bkm,nk->bmn", x, w), [(3, 12, 10, F32), (22, 12, F32)], 0),
    "in place": (lambda y, x, w: y * 2 + x @ w, [(11, 18, F32), (11, 7, F32), (7, 18, F32)], 0),
    "widened": (lambda x, w: jnp.matmul(x, w, preferred_element_type=F32), [(9, 12, BF16), (12, 20, BF16)], 1),
    "quantized": (lambda x, q, s: x @ ((q.astype(F32) - 1) * s), [(21, 16, F32), (16, 76, I8), (16, 76, F32)], 2),
    "integers": (lambda x, w: jnp.matmul(x, w, preferred_element_type=I32), [(7, 24, I8), (24, 19, I8)], 1),
    "convolution": (convolution, [(2, 7, 8, 3, F32), (2, 3, 3, 10, F32)], 1),
    "depthwise": (functools.partial(convolution, groups=3), [(1, 5, 23, 3, F32), (2, 3, 1, 3, F32)], 1),
    "elementwise": (lambda x, y: x * y.transpose(2, 0, 1) + jnp.arange(12.0), [(9, 5, 12, F32), (5, 12, 9, F32)], 0),
    "gather": (lambda x, at: x[at % 6, ::-2] > 0, [(6, 21, F32), (11, I32)], 0),
    "sum": (lambda x: x.sum((0, 2)), [(11, 6, 29, F32)], 0),
    "maximum": (lambda x: x.max(1) - 1, [(7, 5, 10, F32)], 0),
    "argmax": (lambda x: x.argmax(1), [(5, 13, 10, F32)], 0),
    "in order": (in_order, [(10, 5, 6, I32)], 0),
    "softmax": (lambda x: jax.nn.softmax(x * 2), [(3, 10, 21, F32)], 0),
    "attention": (lambda q, k, v: jax.nn.softmax(q @ k.mT / 8) @ v, [(2, 14, 8, F32)] * 3, 0),
    "complex": (lambda x, w: x @ w, [(6, 5, C64), (5, 10, C64)], 0),
    "fft": (lambda x: jnp.fft.ifft(x), [(11, 24, C64)], 0),
}
ON_MATRICES = {
    "bf16 matrices": (lambda y, x, w: y * 2 + x @ w, [(3, 21, 40, F32), (3, 21, 48, F32), (48, 40, F32)], 1),
    "bf16 windows": (convolution, [(2, 7, 9, 32, F32), (2, 3, 32, 48, F32)], 1),
    "byte matrices": (
        lambda x, w: jnp.matmul(x, w * 40, preferred_element_type=I32),
        [(37, 192, I8), (192, 48, I8)],
        1,
    ),
}
PROGRAMS |= ON_MATRICES


@functools.cache
def example(name):
    """Its arguments are small whole numbers, so that a sum is the same in any order."""
    function, types, weights = PROGRAMS[name]
    rng = np.random.default_rng(0)
    arrays = [(rng.integers(-3, 4, (*shape, 2)) @ [1, 1j if t is C64 else 0]).astype(t) for *shape, t in types]
    result, free = jax.eval_shape(function, *arrays), len(arrays) - weights
    donated = (0,) if (result.shape, result.dtype) == (arrays[0].shape, arrays[0].dtype) else ()
    text = jax.jit(function, donate_argnums=donated).lower(*arrays).as_text()
    return text, dict(list(enumerate(arrays))[free:]), arrays[:free]


def _some(draw, count):
    return tuple(draw.sample(range(count), min(count, draw.choice([0, 1, 1, 2, 3]))))


def _edit_loops(draw, loops):
    count, sizes = len(loops.sizes), (1, 2, 3, 4, 5, 8)
    loop, split = draw.randrange(max(count, 1)), _some(draw, count)
    width, lanes = draw.choice([1, 2, 3, 4, 4, 8]), _some(draw, count)[:2]
    tile = [draw.choice(sizes[:3]) for _ in range(count)]
    for each in lanes:
        tile[each] = width * draw.choice([1, 2]) + draw.choice([0, 0, 1]) if each == lanes[0] else loops.sizes[each]
    edits = [
        {"tile": tuple(draw.choice(sizes) if each == loop else old for each, old in enumerate(loops.tile))},
        {"tile": tuple(tile), "lanes": lanes, "width": width},
        {"tile": tuple(tile), "lanes": lanes, "width": width},
        {"width": width},
        {"order": tuple(draw.sample(range(count), count))},
        {"split": split, "block": tuple(draw.choice(sizes) for _ in split), "threaded": draw.random() < 0.5},
        {"parts": tuple(draw.choice(sizes) for _ in split), "threaded": True},
        {"shift": split},
        {"shift": (*loops.shift, loop)},
        {"sum_block": draw.choice(sizes)},
        {"rolled": loop},
        {"prefetch": _some(draw, 4)},
        {"on_bits": not loops.on_bits},
        {"sizes": UNKNOWN, "merge": (*loops.merge[: draw.randrange(3)], _some(draw, count + 1))},
    ]
    if loops.matrix_rows:  # Few of the edits above would be obeyed.
        rows = draw.choice([1, 3, 7, 16, 17])
        high = tuple(draw.randint(1, 2 * rows) if each == loops.rolled else old for each, old in enumerate(loops.tile))
        wide = tuple(width * draw.randint(1, 5) if each in loops.lanes else old for each, old in enumerate(loops.tile))
        edits += [{"matrix_rows": rows, "tile": high}, {"width": width, "tile": wide}, edits[0]] * 3
    return replace(loops, **draw.choice(edits))


def edit(draw, schedule):
    if schedule.fft:
        radices = [(24,), (2, 12), (6, 4), (3, 2, 2, 2), (8, 3), (1, 4, 6), (4, 6, 1), (5, 5)]
        edits = {"radices": draw.choice(radices), "width": draw.choice([1, 2, 3, 4, 16]), "per_task": draw.randrange(3)}
        return replace(schedule, fft=replace(schedule.fft, **dict([draw.choice(list(edits.items()))])))
    if draw.random() < 0.8:
        sweeps, number = list(schedule.sweeps), draw.randrange(len(schedule.sweeps))
        sweeps[number] = _edit_loops(draw, sweeps[number])
        return replace(schedule, sweeps=tuple(sweeps))
    sweep, strips = draw.randrange(len(schedule.fuse)), schedule.strips
    panels = Panels(sweep, _some(draw, 3)[:2], draw.randrange(4), draw.choice([2, 3, 4, 8, 16]))
    edits = [
        {"pack": (*schedule.pack[: draw.randrange(2)], panels), "sweeps": ()},
        {"pack": (*schedule.pack, panels)},
        {"pack": (), "dequantize": False, "sweeps": ()},
        {"widen": (Widening(sweep, draw.randrange(2)),)},
        {"dequantize": not schedule.dequantize, "sweeps": ()},
        {"fuse": (1,) * sum(schedule.fuse), "strips": None, "dequantize": False, "sweeps": ()},
    ]
    if strips:
        changes = [
            {"height": draw.choice([1, 2, 3, 4, 50])},
            {"per_task": draw.randrange(4)},
            {"loops": tuple(strips.loops[at] for at in _some(draw, len(strips.loops))), "height": 2},
            {"overlap": _some(draw, len(schedule.fuse))},
            {"prefetch": _some(draw, len(schedule.fuse))},
        ]
        edits += [{"strips": change and replace(strips, **change), "sweeps": ()} for change in (*changes, None)]
    return replace(schedule, **draw.choice(edits))


def _as_told(schedule, message):
    """What an author does about an error that an edit of the sweeps themselves has led to, or None."""
    sweeps, unknown = list(schedule.sweeps), [x.sizes for x in schedule.sweeps].count(UNKNOWN)
    if found := re.search(r"it has (\d+) sweeps", message):
        return replace(schedule, sweeps=(Loops(UNKNOWN, (), ()),) * int(found[1]))
    if not (found := re.search(r"the sizes of a sweep are \[(.*)\]", message)) or not unknown:
        return None
    number, sizes = [x.sizes for x in sweeps].index(UNKNOWN), tuple(map(int, re.findall(r"\d+", found[1])))
    sweeps[number] = Loops(sizes, (1,) * len(sizes), tuple(range(len(sizes))), sweeps[number].merge)
    return replace(schedule, sweeps=tuple(sweeps))


def emitted(module, context, name, schedule):
    copy = module.clone()
    next(each for each in functions(copy) if each["sym_name"] == name).attributes[SCHEDULE] = schedule
    run_passes(copy, PASSES[SCHEDULED:EMITTED], context)
    return copy


def results(module, context, arguments):
    """The kernels follow the target's schedule, and only their machine code is the host's."""
    run_passes(module, PASSES[EMITTED:], context)
    artifact = pipeline.assemble(module, Context())
    return [run_guarded(artifact, arguments, [], *how)[0] for how in ((1, False), (3, True))]


def walk(name, seed, steps):
    """Edit the largest kernel again and again, keeping the edits that are obeyed. Returns the results and schedules."""
    draw, (text, weights, arguments) = random.Random(f"{name} {seed}"), example(name)
    target, precision = (
        ("x86_64 sapphirerapids", "medium") if name in ON_MATRICES else (draw.choice(TARGETS), "highest")
    )
    recipe = Recipe.of(text, weights, *target.split(), cache=False, precision=precision)
    module, context = recipe.prepare().module, recipe.context()
    run_passes(module, PASSES[:SCHEDULED], context)
    kernel = max((each for each in functions(module) if each[SCHEDULE]), key=lambda each: each["stepwell.work"])
    schedule, last, kept = kernel[SCHEDULE], None, 0
    assert name not in ON_MATRICES or schedule.sweeps[-1].matrix_rows
    while kept < steps:
        edited = edit(draw, schedule)
        while edited not in (None, schedule):
            try:
                last, schedule, kept = emitted(module, context, kernel["sym_name"], edited), edited, kept + 1
            except CompileError as error:
                assert "cannot obey its schedule" in str(error)
                edited = _as_told(edited, str(error))
    return results(last, context, arguments), schedule


@functools.cache
def expected(name):
    text, weights, arguments = example(name)
    module = Recipe.of(text, weights).prepare().module
    return reference.run(module, [array.copy() for array in arguments])[0]


def hold(name, seed, steps):
    found, schedule = walk(name, seed, steps)
    for each in found:
        assert_same(each, expected(name), {"tolerance": 1e-5}, repr(schedule))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", PROGRAMS)
def test_an_edited_schedule_is_obeyed_or_refused(name, seed):
    hold(name, seed, steps=6)
