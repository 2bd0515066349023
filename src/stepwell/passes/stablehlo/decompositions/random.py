"""Random numbers: the counter-based generators of Salmon et al. (2011), with their bits laid out as XLA lays them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from stepwell.builders.arrays import Array, apply, iota, stack, where
from stepwell.errors import CompileError
from stepwell.ir import Builder, Dense, Operation, SymbolRef, TensorType, symbols
from stepwell.ir.types import FloatType, IntegerType, f32, f64
from stepwell.passes.stablehlo.decompositions import decomposition
from stepwell.passes.stablehlo.decompositions.bits import reinterpret
from stepwell.sizes import ceil_div

u32, u64 = IntegerType(32, "ui"), IntegerType(64, "ui")
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_COUNTER = "stepwell_rng_counter"


def _words(x: Array) -> tuple[Array, Array]:
    return x.astype(u32), (x >> 32).astype(u32)


def _joined(low: Array, high: Array) -> Array:
    return low.astype(u64) | high.astype(u64) << 32


def _three_fry(key: Array, counters: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds."""
    low, high = _words(key)
    keys = low, high, low ^ high ^ 0x1BD11BDA
    x, y = _words(counters)
    x, y = x + low, y + high
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = (y << distance | y >> (32 - distance)) ^ x
        x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
    return x, y


def _philox(key: Array, low: Array, high: Array) -> list[Array]:
    """Philox-4x32 with 10 rounds."""
    (k0, k1), x = _words(key), [*_words(low), *_words(high)]
    for _ in range(10):
        (low0, high0), (low1, high1) = _words(x[0].astype(u64) * 0xD2511F53), _words(x[2].astype(u64) * 0xCD9E8D57)
        x = [high1 ^ x[1] ^ k0, low1, high0 ^ x[3] ^ k1, low0]
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return x


def _three_fry_bits(state: Array, shape: Sequence[int], wide: bool) -> tuple[list[Array], Array]:
    """The two words of a block are neighbours along the first even axis, or else the longest."""
    key, counter, count = state[0], state[1], math.prod(shape)
    if wide:
        return [key, counter + count], _joined(*_three_fry(key, counter + iota(state.b, [count], 0, u64)))
    sizes = list(shape) or [1]
    axis = next((a for a, size in enumerate(sizes) if size % 2 == 0), sizes.index(max(sizes)))
    outer, half, inner = math.prod(sizes[:axis]), (sizes[axis] + 1) // 2, math.prod(sizes[axis + 1 :])
    count = outer * half * inner
    words = _three_fry(key, counter + iota(state.b, [count], 0, u64))
    bits = stack([x.reshape(outer, half, inner) for x in words], 2).reshape(outer, 2 * half, inner)
    return [key, counter + count], bits[:, : sizes[axis]]


def _philox_bits(state: Array, shape: Sequence[int], wide: bool) -> tuple[list[Array], Array]:
    """The counter has 128 bits. In a state of two words, the key doubles as its upper half."""
    key, low, high = state[0], state[1], state[2 if state.size > 2 else 0]
    size = math.prod(shape)
    count = ceil_div(size, 2 if wide else 4)

    def advanced(by: Array | int) -> tuple[Array, Array]:
        total = low + by
        return total, where(total < low, high + 1, high)

    words = _philox(key, *advanced(iota(state.b, [count], 0, u64)))
    bits = stack([_joined(*words[:2]), _joined(*words[2:])] if wide else words, 1)
    return [key, *advanced(count)][: state.size], bits.reshape(bits.size)[:size]


@decomposition("stablehlo.rng_bit_generator")
def rng_bit_generator(op: Operation, state: Array) -> list[Array]:
    output, three_fry = op.results[1].type, op["rng_algorithm"] == "THREE_FRY"
    width, state_bits = output.element.width, state.size * state.element.width
    if state_bits not in ((128,) if three_fry else (128, 192)) or width > 64:
        expected = "128 bits" if three_fry else "128 or 192 bits"
        raise op.error(f"expects a state of {expected}, found {state.value.type}", CompileError)
    words = reinterpret(state, TensorType([state_bits // 64], u64))
    after, bits = (_three_fry_bits if three_fry else _philox_bits)(words, output.shape, width > 32)
    numbers = bits.reshape(*output.shape).astype(IntegerType(width, "ui")).bitcast(output.element)
    return [reinterpret(stack(after, 0), state.value.type), numbers]


def _fresh_counters(op: Operation, b: Builder, count: int) -> Array:
    """Counters that no other draw has had, from a global that lasts between calls."""
    module, type_ = op.module, TensorType((), u64)
    if _COUNTER not in symbols(module):
        Builder(module.body, module.body.first, op.location).op(
            "ml_program.global",
            sym_name=_COUNTER,
            sym_visibility="private",
            type=type_,
            is_mutable=True,
            value=Dense(type_, 0),
        )
    name: dict[str, Any] = {"global": SymbolRef(_COUNTER)}
    first = Array(b, b.op("ml_program.global_load", (), [type_], **name).result)
    b.op("ml_program.global_store", [(first + count).value], **name)
    return first + iota(b, [count], 0, u64)


def _fraction(bits: Array, element: FloatType) -> Array:
    """Uniform in [0, 1)."""
    digits = element.mantissa_bits + 1
    return (bits >> (64 - digits)).astype(f64 if element is f64 else f32) * 2.0**-digits


@decomposition("stablehlo.rng")
def rng(op: Operation, a: Array, b: Array, shape: Array) -> Array:
    type_ = op.result.type
    counters, element = _fresh_counters(op, a.b, type_.size), type_.element
    first, second = (_joined(*_three_fry(counters.like(key), counters)).reshape(*type_.shape) for key in (1, 2))
    if not isinstance(element, FloatType):
        return (a.astype(u64) + first % (b.astype(u64) - a.astype(u64))).astype(element)
    wide = f64 if element is f64 else f32
    if op["rng_distribution"] == "UNIFORM":
        drawn = (a.astype(wide) + _fraction(first, element) * (b.astype(wide) - a.astype(wide))).astype(element)
        return where(drawn < b, drawn, a)
    radius = apply("sqrt", -2.0 * apply("log", 1.0 - _fraction(first, wide)))
    normal = radius * apply("cosine", _fraction(second, wide) * (2 * math.pi))
    return (a.astype(wide) + b.astype(wide) * normal).astype(element)


REWRITES = [rng_bit_generator, rng]
