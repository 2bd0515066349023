"""`rng_bit_generator`: ThreeFry-2x32 and Philox-4x32, with counters laid out as XLA lays them out."""

from __future__ import annotations

import math

import numpy as np

from stepwell.ir import Operation
from stepwell.reference import numbers
from stepwell.reference.machine import Machine, meaning
from stepwell.reference.numbers import Array
from stepwell.sizes import ceil_div


def _halves(x: Array) -> tuple[Array, Array]:
    return x.astype(np.uint32), (x >> np.uint64(32)).astype(np.uint32)


def _joined(low: Array, high: Array) -> Array:
    return low.astype(np.uint64) | (high.astype(np.uint64) << np.uint64(32))


def _threefry(key: Array, counters: Array) -> tuple[Array, Array]:
    keys = list(_halves(key))
    keys.append(keys[0] ^ keys[1] ^ np.uint32(0x1BD11BDA))
    x, y = _halves(counters)
    x, y = x + keys[0], y + keys[1]
    for step in range(1, 6):
        for rotation in (13, 15, 26, 6) if step % 2 else (17, 29, 16, 24):
            x = x + y
            y = x ^ (y << rotation | y >> (32 - rotation))
        x, y = x + keys[step % 3], y + keys[(step + 1) % 3] + np.uint32(step)
    return x, y


def _threefry_bits(state: Array, shape: tuple[int, ...], width: int) -> tuple[Array, Array]:
    """Up to 32 bits an element, one counter serves two neighbours along an even axis, or else the longest."""
    shape = shape or (1,)
    axis = next((axis for axis, size in enumerate(shape) if size % 2 == 0), int(np.argmax(shape)))
    blocks = shape if width == 64 else (*shape[:axis], (shape[axis] + 1) // 2, *shape[axis + 1 :])
    count = math.prod(blocks)
    words = _threefry(state[0], state[1] + np.arange(count, dtype=np.uint64).reshape(blocks))
    state = np.array([state[0], state[1] + np.uint64(count), *state[2:]])
    if width == 64:
        return state, _joined(*words)
    paired = np.stack(words, axis + 1).reshape(*shape[:axis], 2 * blocks[axis], *shape[axis + 1 :])
    return state, np.take(paired, np.arange(shape[axis]), axis)


def _philox(key: Array, words: list[Array]) -> list[Array]:
    first, second = _halves(key)
    for _ in range(10):
        low0, high0 = _halves(words[0].astype(np.uint64) * np.uint64(0xD2511F53))
        low1, high1 = _halves(words[2].astype(np.uint64) * np.uint64(0xCD9E8D57))
        words = [high1 ^ words[1] ^ first, low1, high0 ^ words[3] ^ second, low0]
        first, second = first + np.uint32(0x9E3779B9), second + np.uint32(0xBB67AE85)
    return words


def _philox_bits(state: Array, shape: tuple[int, ...], width: int) -> tuple[Array, Array]:
    """The counter has 128 bits. In a state of two words, the key stands in for its upper half."""
    size = math.prod(shape)
    count = ceil_div(size, 2 if width == 64 else 4)
    low = state[1] + np.arange(count + 1, dtype=np.uint64)
    high = state[2 % len(state)] + (low < state[1]).astype(np.uint64)
    words = _philox(state[0], [*_halves(low[:-1]), *_halves(high[:-1])])
    if width == 64:
        words = [_joined(*words[:2]), _joined(*words[2:])]
    return np.array([state[0], low[-1], high[-1]][: len(state)]), np.stack(words, 1).ravel()[:size]


@meaning("stablehlo.rng_bit_generator")
def _rng_bit_generator(m: Machine, op: Operation, initial: Array) -> list[Array]:
    return random_bits(op, initial, op.results[1].shape)


def random_bits(op: Operation, initial: Array, shape: tuple[int, ...]) -> list[Array]:
    state_type, type_ = (result.type for result in op.results)
    generate = _threefry_bits if "THREE_FRY" in str(op["rng_algorithm"]) else _philox_bits
    state, bits = generate(np.ascontiguousarray(initial).view(np.uint64), shape, type_.element.width)
    return [state.view(state_type.dtype), numbers.from_bits(bits.astype(np.uint64).reshape(shape), type_)]


@meaning("stablehlo.rng")
def _rng(m: Machine, op: Operation, a: Array, b: Array, sizes: Array) -> Array:
    """Only the distribution is specified, so these are not the values that compiled code draws."""
    random, type_, shape = np.random.default_rng(), op.result.type, sizes.tolist()
    x, y = numbers.widen(a, type_), numbers.widen(b, type_)
    if type_.is_integer:
        return numbers.narrow(random.integers(int(x), int(y), shape, np.int64 if x < 0 else np.uint64), type_)
    if op["rng_distribution"] == "NORMAL":
        return numbers.narrow(x + y * random.standard_normal(shape), type_)
    drawn = numbers.narrow(random.uniform(x, y, shape), type_)
    return np.where(drawn < b, drawn, a)
