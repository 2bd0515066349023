"""How a loop nest walks an array: a position in flat storage that is linear in the loop indices.

Seen this way, reshapes vanish, and a slice, a transpose or a broadcast is only another set of strides.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stepwell.ir import AffineMap, Value
from stepwell.ir.types import row_major
from stepwell.sizes import ceil_div, is_symbolic, likely, long_division, maximum, minimum, surely

_INT = frozenset([int])
_CACHED = 4096
"""The layers of a model ask the same questions, so the answers to this many are kept."""


class Jump(NamedTuple):
    """Adds `amount * (index // period)`: an array stored in blocks, or two loops run as one."""

    loop: int
    period: int
    amount: int


class Split(NamedTuple):
    """A request to run `loop` as two, of which the inner one has `inner` iterations."""

    loop: int
    inner: int


class Access(NamedTuple):
    """The element of `source` at `offset + sum(stride * index)`, plus the jumps, plus `sum(value * factor)` of `base`.

    Without a source it stands for that number itself, which is how `linalg.index` is held.
    """

    source: Value | None
    offset: int
    strides: tuple[int, ...]
    jumps: tuple[Jump, ...] = ()
    base: tuple[tuple[Value, int], ...] = ()

    def on(self, source: Value | None) -> Access:
        return Access(source, self.offset, self.strides, self.jumps, self.base)

    def substituted(self, values: Mapping[Value, Value]) -> Access:
        base = tuple((values.get(value, value), factor) for value, factor in self.base)
        return Access(self.source and values.get(self.source, self.source), self.offset, self.strides, self.jumps, base)

    def moved(self, distance: int) -> Access:
        return Access(self.source, self.offset + distance, self.strides, self.jumps, self.base)

    def depends_on(self, loop: int) -> bool:
        return self.strides[loop] != 0 or (bool(self.jumps) and any(jump.loop == loop for jump in self.jumps))

    def footprint(self, sizes: Sequence[int]) -> int:
        """About how many different elements it touches, for likely sizes."""
        if not self.jumps:
            return _footprint(self.strides, tuple(sizes))
        points = likely(math.prod(size for loop, size in enumerate(sizes) if self.depends_on(loop)))
        return min(points, likely(self.source.type.size)) if self.source else points

    def likely(self) -> Access:
        """The same for likely sizes. It is for cost models alone."""
        if not self.jumps and _INT.issuperset(map(type, (self.offset, *self.strides))):
            return self
        jumps = tuple(Jump(loop, likely(period), likely(amount)) for loop, period, amount in self.jumps)
        return Access(self.source, likely(self.offset), tuple(map(likely, self.strides)), jumps, self.base)

    def over(self, loops: Sequence[int | None]) -> Access:
        """The same walk with other loops: new loop i is old loop `loops[i]`, or is new. Loops left out stay at 0."""
        strides = tuple([0 if loop is None else self.strides[loop] for loop in loops])
        if not self.jumps:
            return Access(self.source, self.offset, strides, (), self.base)
        jumps = tuple(jump._replace(loop=loops.index(jump.loop)) for jump in self.jumps if jump.loop in loops)
        return Access(self.source, self.offset, strides, jumps, self.base)

    def split(self, loop: int, inner: int) -> Access:
        """For a loop that has no jump."""
        strides = (*self.strides[:loop], self.strides[loop] * inner, *self.strides[loop:])
        jumps = tuple(jump._replace(loop=jump.loop + (jump.loop > loop)) for jump in self.jumps)
        return Access(self.source, self.offset, strides, jumps, self.base)

    def at(self, indices: Sequence[Access], loops: int) -> Access:
        """The walk over `loops` other loops that results when each of its own indices is one of `indices`."""
        offset, strides = self.offset, [0] * loops
        for stride, index in zip(self.strides, indices, strict=True):
            if stride:
                offset += stride * index.offset
                for loop, step in enumerate(index.strides):
                    strides[loop] += stride * step
        return Access(self.source, offset, tuple(strides), (), self.base)

    @property
    def bare_loop(self) -> int | None:
        """The loop, if the number is just that loop's index."""
        loops = [loop for loop, stride in enumerate(self.strides) if stride]
        return loops[0] if len(loops) == 1 and self.strides[loops[0]] == 1 and not self.offset else None


@functools.lru_cache(maxsize=_CACHED)
def _footprint(strides: tuple[int, ...], sizes: tuple[int, ...]) -> int:
    pairs = [(abs(likely(stride)), likely(size)) for stride, size in zip(strides, sizes, strict=True) if stride]
    return min(math.prod(size for _, size in pairs), 1 + sum(stride * (size - 1) for stride, size in pairs))


@functools.lru_cache(maxsize=_CACHED)
def from_map(map_: AffineMap, strides: tuple[int, ...]) -> Access | None:
    """The walk of an array with these strides, if each loop is divided by at most one constant."""
    offset, steps, amounts = 0, [0] * map_.dims, dict[tuple[int, int], int]()
    for result, stride in zip(map_.results, strides, strict=True):
        offset += stride * result.constant
        for atom, coefficient in result.terms:
            factor = stride * coefficient
            if atom.kind == "d":
                steps[atom.position] += factor
                continue
            if atom.kind not in ("floordiv", "mod") or (loop := atom.operands[0].dim) is None or atom.operands[1].terms:
                return None
            period = atom.operands[1].constant
            if atom.kind == "mod":
                steps[loop] += factor
                factor *= -period
            amounts[loop, period] = amounts.get((loop, period), 0) + factor
    jumps = tuple(
        Jump(loop, period, amount)
        for (loop, period), amount in sorted(amounts.items(), key=lambda item: item[0][0])
        if amount
    )
    return Access(None, offset, tuple(steps), jumps) if len({j.loop for j in jumps}) == len(jumps) else None


def dense_access(source: Value | None, sizes: Sequence[int], loops: Sequence[int]) -> Access:
    """The walk of a tensor that has an axis for each of `loops`, in their order."""
    strides = dict(zip(loops, row_major([sizes[loop] for loop in loops]), strict=True))
    return Access(source, 0, tuple(strides.get(loop, 0) for loop in range(len(sizes))))


def without_jumps(access: Access, sizes: Sequence[int]) -> tuple[Access, list[int]]:
    """The walk with one more loop for each jump, after the others, that counts its periods; and the loops' sizes."""
    strides, sizes = list(access.strides), list(sizes)
    for loop, period, amount in access.jumps:
        strides.append(strides[loop] * period + amount)
        sizes.append(ceil_div(sizes[loop], period))
        sizes[loop] = period if is_symbolic(sizes[loop]) else min(sizes[loop], period)
    return access._replace(strides=tuple(strides), jumps=()), sizes


def decompose(
    access: Access, sizes: Sequence[int], shape: Sequence[int], strides: Sequence[int]
) -> list[Access] | Split | None:
    """The index along each axis of an array of that shape and strides, if none ever carries into another.

    Where a loop runs over several axes, the answer is the split that would part them.
    """
    if access.jumps:
        return None
    return _decompose(access.offset, access.strides, tuple(sizes), tuple(shape), tuple(strides))


@functools.lru_cache(maxsize=_CACHED)
def _decompose(
    offset: int, walk: tuple[int, ...], sizes: tuple[int, ...], shape: tuple[int, ...], strides: tuple[int, ...]
) -> list[Access] | Split | None:
    axes = sorted((axis for axis, size in enumerate(shape) if size != 1), key=lambda axis: -likely(strides[axis]))

    def digits(number: int) -> list[int] | None:
        sign = -1 if likely(number) < 0 else 1
        found, rest = [0] * len(shape), sign * number
        for axis in axes:
            found[axis], rest = long_division(rest, strides[axis])
            if likely(rest) < 0:
                found[axis], rest = found[axis] - 1, rest + strides[axis]
        return None if rest else [sign * digit for digit in found]

    starts, steps = digits(offset), [each for stride in walk if (each := digits(stride)) is not None]
    if starts is None or len(steps) != len(sizes):
        return None
    indices = [Access(None, start, tuple(each[axis] for each in steps)) for axis, start in enumerate(starts)]
    for axis in reversed(axes):
        pairs = list(zip(indices[axis].strides, sizes, strict=True))
        least = starts[axis] + sum(minimum(step, 0) * (size - 1) for step, size in pairs)
        greatest = starts[axis] + sum(maximum(step, 0) * (size - 1) for step, size in pairs)
        if not (surely(least, 0) and surely(shape[axis] - 1, greatest)):
            for loop, step in enumerate(indices[axis].strides):
                inner = shape[axis] // abs(step) if step and shape[axis] % step == 0 else 0
                if inner not in (0, 1, sizes[loop]) and sizes[loop] % inner == 0:
                    return Split(loop, inner)
            return None
    return indices
