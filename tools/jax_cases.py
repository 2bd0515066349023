"""Draws calls of JAX's functions at random, for jax_sweep.py.

There are two sources. A public function gets arguments by the names of its parameters. A primitive gets one of the
harnesses with which JAX tests itself, which have the rarer forms of gathers, convolutions and the like.
"""

import collections
import functools
import importlib
import inspect
import random
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

MODULES = """numpy numpy.linalg numpy.fft lax lax.linalg nn random image ops scipy.special scipy.linalg scipy.signal
    scipy.fft scipy.ndimage scipy.integrate scipy.cluster.vq scipy.stats"""
LEFT_OUT = {
    "use files": "numpy.fromfile numpy.load numpy.save numpy.savez",
    "have no defined values": "lax.empty lax.rng_uniform numpy.empty numpy.empty_like primitive.rng_uniform",
}
DTYPES = "float32 float32 float32 bfloat16 float16 complex64 bool int8 uint8 int16 uint16 int32 int32 uint32"
RARE_DTYPES = "int4 uint4 float8_e4m3fn float8_e5m2"
X64_DTYPES = "float64 float64 float64 complex128 int64 uint64"
SHAPES = [(), (1,), (5,), (37,), (0,), (3, 3), (5, 5), (4, 19), (33, 2), (3, 0), (2, 4, 4), (3, 1, 18), (2, 3, 4, 5)]
EDGES = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]


class Call(NamedTuple):
    label: str
    function: Callable
    arrays: tuple


def _array(rng: np.random.Generator, shape, dtype, values: str) -> np.ndarray:
    if dtype == np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    if jnp.issubdtype(dtype, np.integer):
        least, most = int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max)
        choices = {"signed": range(max(least, -4), 5), "positive": range(1, 6), "edges": [0, 1, least, most]}[values]
        return np.asarray(rng.choice(np.array(choices, object), shape)).astype(dtype)

    def part():
        numbers = rng.uniform(0.1, 0.9, shape) if values == "positive" else 2 * rng.standard_normal(shape)
        return np.where(rng.random(shape) < 0.5, rng.choice(EDGES, shape), numbers) if values == "edges" else numbers

    if jnp.issubdtype(dtype, np.complexfloating):
        return np.stack([part(), part()], -1).view(np.complex128)[..., 0].astype(dtype)
    return np.asarray(part()).astype(dtype)


def _choices(shape, dtype, data: Callable, integers: Callable) -> dict[str, Callable]:
    """For parameters that are not plain data, what they may be. What is not a NumPy array is static."""
    rank, row = len(shape), shape[-1:]
    table = {
        "axis axis1 source dimension start_dimension index start_index": lambda: [0, rank - 1],
        "axis2 destination": lambda: [-1],
        "axes dimensions": lambda: [(0,), tuple(range(rank))],
        "permutation": lambda: [tuple(reversed(range(rank)))],
        "shape new_shape new_sizes sizes reps": lambda: [shape, (2, *shape), shape[::-1]],
        "N M size deg kth order num_classes repeats shift slice_size limit_index pad_width": lambda: [1, 2, 3],
        "indices_or_sections exponent_bits mantissa_bits num_segments": lambda: [2, 3, 5],
        "n k d m": lambda: [2, 3, data(), data(), integers(shape)],
        "dtype new_dtype index_dtype": lambda: [dtype, np.float32, np.int32, np.uint8, jnp.bfloat16],
        "key": lambda: [jax.random.key(3), jax.random.key(4, impl="rbg")],
        "seed minval fill_value padding_value": lambda: [1, data(()), integers(())],
        "indices segment_ids ind idxs obj": lambda: [integers(shape), integers(shape[:1])],
        "start_indices": lambda: [integers((rank,))],
        "slice_sizes": lambda: [tuple(min(size, 2) for size in shape)],
        "condition pred mask which": lambda: [integers(shape) > 0],
        "arrays tup operands keys choices coordinates choicelist": lambda: [[data(), data()]],
        "condlist": lambda: [[integers(shape) > 0, integers(shape) > 1]],
        "method": lambda: ["nearest", "linear", "cubic"],
        "taus w_vector": lambda: [data(row), data(shape[:-1])],
        "fn computation": lambda: [jnp.add, jnp.maximum],
    }
    return {name: make for names, make in table.items() for name in names.split()}


def _call_of_function(function: Callable, chance: random.Random) -> Call:
    pool = X64_DTYPES if jax.config.jax_enable_x64 else RARE_DTYPES if chance.random() < 0.08 else DTYPES
    dtype, shape = jnp.dtype(chance.choice(pool.split())), chance.choice(SHAPES)
    # Samplers and iterations need not end for parameters that are out of range.
    is_tame = not function.__module__.startswith(("jax._src.random", "jax.random"))
    values = chance.choice(["signed", "signed", "positive", "edges"]) if is_tame else "positive"
    rng = np.random.default_rng(chance.getrandbits(32))

    def data(shape=shape):
        return _array(rng, shape, dtype, values)

    choices, given = _choices(shape, dtype, data, lambda shape: _array(rng, shape, np.int32, "signed")), []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            given += [(None, data()), (None, data())]
        elif parameter.kind is parameter.VAR_KEYWORD:
            continue
        elif parameter.default is parameter.empty:
            value = chance.choice(choices[name]()) if name in choices else data()
            given.append((name if parameter.kind is parameter.KEYWORD_ONLY else None, value))
        elif name in ("axis", "size", "shape", "num_segments", "dtype") and chance.random() < 0.6:
            given.append((name, chance.choice(choices[name]())))
        elif isinstance(parameter.default, bool) and chance.random() < 0.25:
            given.append((name, not parameter.default))
    leaves, tree = jax.tree.flatten([value for _, value in given])
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray | jax.Array)]

    def call(*arrays):
        filled = dict(enumerate(leaves)) | dict(zip(places, arrays, strict=True))
        pairs = [(name, value) for (name, _), value in zip(given, tree.unflatten(filled.values()), strict=True)]
        return function(*(value for name, value in pairs if not name), **{name: x for name, x in pairs if name})

    shown = tree.unflatten(jax.typeof(x).str_short(True) if i in places else x for i, x in enumerate(leaves))
    label = ", ".join(f"{name}={x}" if name else str(x) for (name, _), x in zip(given, shown, strict=True))
    return Call(f"({label}), {values}", call, tuple(leaves[i] for i in places))


def _call_of_harness(harnesses: list, chance: random.Random) -> Call:
    harness = chance.choice(harnesses)
    arrays = harness.dyn_args_maker(np.random.RandomState(chance.getrandbits(32)))
    return Call(harness.name, harness.dyn_fun, tuple(arrays))


def _is_inexact(x) -> bool:
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, np.inexact)


def under_grad(call: Call) -> Call:
    def loss(*arrays):
        results = [x for x in jax.tree.leaves(call.function(*arrays)) if _is_inexact(x)]
        weighted = (x.real.astype(float).ravel() @ (1 + np.arange(x.size) % 3) for x in results)
        return functools.reduce(jnp.add, weighted)

    inexact = [i for i, x in enumerate(call.arrays) if _is_inexact(x)]
    return Call(f"grad {call.label}", jax.grad(loss, inexact or 0), call.arrays)


def under_vmap(call: Call, chance: random.Random) -> Call:
    """Each of a batch of three is the argument, rolled. Some arguments get no batch."""
    axes = [chance.choice([0, 0, np.ndim(x), None]) if isinstance(x, np.ndarray) else None for x in call.arrays]
    arrays = [
        x if axis is None else np.stack([np.roll(x, i) for i in range(3)], axis)
        for x, axis in zip(call.arrays, axes, strict=True)
    ]
    return Call(f"vmap{axes} {call.label}", jax.vmap(call.function, axes and tuple(axes), axis_size=3), tuple(arrays))


def draw(name: str, chance: random.Random) -> Call:
    """It may be a call that JAX rejects."""
    call = sources()[name](chance)
    if chance.random() < 0.3:
        call = under_grad(call)
    return under_vmap(call, chance) if chance.random() < 0.3 else call


@functools.cache
def sources() -> dict[str, Callable[[random.Random], Call]]:
    from jax._src.internal_test_util.test_harnesses import all_harnesses
    from jax.scipy import stats

    distributions = [f"scipy.stats.{name}" for name, value in vars(stats).items() if inspect.ismodule(value)]
    found, groups = {}, collections.defaultdict(list)
    for module in (*MODULES.split(), *distributions):
        for name, value in vars(importlib.import_module(f"jax.{module}")).items():
            if callable(value) and not inspect.isclass(value) and getattr(value, "__module__", "").startswith("jax"):
                found[f"{module}.{name}"] = functools.partial(_call_of_function, value)
    for harness in all_harnesses:
        if harness.filter("cpu"):
            groups[f"primitive.{harness.group_name}"].append(harness)
    found |= {name: functools.partial(_call_of_harness, group) for name, group in groups.items()}
    left_out = " ".join(LEFT_OUT.values()).split()
    return {name: found[name] for name in sorted(found) if "._" not in name and name not in left_out}
