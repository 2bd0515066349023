"""What a program should give, and how far from that a correct compiler may land.

No fixed tolerance suits every program: a sum that cancels, or a comparison of two close values, makes much of one
rounding. So the reference runs again with its roundings disturbed, and each element may be off by a few times as much
as that moves it. An element that no rounding moves must be right to the last few bits, or for an integer exactly.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stepwell import reference
from stepwell.dialects import func
from stepwell.dialects.stepwell import OUTPUT, RESULT
from stepwell.errors import RunError
from stepwell.ir import MemRefType, Operation, symbols, types
from stepwell.reference.numbers import Array, float_info
from stepwell.reference.roundings import Noisy, Snapping, Widened
from stepwell.runtime import externs

SAMPLES = 24
"""How many disturbed runs must fail to explain a difference before it is reported."""
_MARGIN = 6
_BOLDNESS, _BOLD_SAMPLES = 4, 8
"""Rounded activations can err by several standard deviations, and so cross a threshold that other runs do not reach.
So further runs make their errors `_BOLDNESS` times larger, and the distances that they find are divided by that."""
_LAST_PLACES = 2
_ACTIVATION_STEPS = {None: 0.0, "i16": 2.0**-15, "i8": 2.0**-7}
"""For each choice of `quantize_activations`, the step that activations are rounded to, over the largest of them."""
_PRECISION_STEPS = {"highest": 0.0, "high": 2.0**-16, "medium": 2.0**-7}
"""Likewise, a step that is as coarse as what each `precision` may lose."""


@dataclass(frozen=True)
class Difference:
    output: int
    description: str


@dataclass
class Call:
    """A function and its arguments, which are never changed. The outputs are its results and its memref arguments."""

    module: Operation
    function: str
    arguments: Sequence[Array]
    state: dict[str, Any] = field(default_factory=dict)
    """The mutable globals before the call."""

    @property
    def in_place(self) -> list[int]:
        function = symbols(self.module)[self.function]
        pairs = zip(function["function_type"].inputs, func.argument_attributes(function), strict=True)
        return [i for i, (t, each) in enumerate(pairs) if isinstance(t, MemRefType) and not {OUTPUT, RESULT} & {*each}]

    def interpret(self, module: Operation | None = None, **options: Any) -> list[Array]:
        """The outputs on the reference: of the call's own module, or of what passes have made of it."""
        in_place = self.in_place
        arguments = [np.array(x) if i in in_place else x for i, x in enumerate(self.arguments)]
        options.setdefault("state", copy.deepcopy(self.state))
        results = reference.run(module or self.module, arguments, self.function, externs=_address, **options)
        return [*results, *(arguments[i] for i in in_place)]


def _address(symbol: str) -> int:
    return externs.resolve(symbol)[0]


class Expectation:
    def __init__(self, call: Call, quantize_activations: str | None = None, precision: str = "highest") -> None:
        self.call = call
        self.state = copy.deepcopy(call.state)
        """The mutable globals after the call."""
        self.outputs = call.interpret(state=self.state)
        self._spreads = [np.zeros(x.shape) for x in self.outputs]
        self._roundings = self._other_roundings(
            max(_ACTIVATION_STEPS[quantize_activations], _PRECISION_STEPS[precision])
        )

    @staticmethod
    def _other_roundings(activation_step: float) -> Iterator[reference.Rounding]:
        yield Noisy(0, activation_step)
        yield from (Widened(types.f64), Widened(types.f32), Snapping())
        yield from (Noisy(seed, activation_step) for seed in range(1, SAMPLES - 3))
        if activation_step:
            yield from (Noisy(seed, activation_step, _BOLDNESS) for seed in range(SAMPLES, SAMPLES + _BOLD_SAMPLES))

    def difference(self, outputs: Sequence[Array]) -> Difference | None:
        """The first output that rounding does not explain."""
        if len(outputs) != len(self.outputs):
            return Difference(0, f"there are {len(outputs)} results, and there should be {len(self.outputs)}")
        for number, (found, expected) in enumerate(zip(outputs, self.outputs, strict=True)):
            if (found.shape, found.dtype.itemsize) != (expected.shape, expected.dtype.itemsize):
                kinds = (f"{x.dtype} of shape {list(x.shape)}" for x in (found, expected))
                return Difference(number, "it is {}, and should be {}".format(*kinds))
            found = np.array(found).view(expected.dtype)
            while (wrong := self._unexplained(number, found)).any():
                if not self._sample():
                    place = tuple(int(i) for i in np.argwhere(wrong)[0])
                    first = f"at {list(place)} it is {found[place]!s}, and should be {expected[place]!s}"
                    return Difference(number, f"{wrong.sum()} of {wrong.size} elements are wrong: {first}")
        return None

    def _unexplained(self, number: int, found: Array) -> Array:
        expected, spread = self.outputs[number], self._spreads[number]
        element = types.from_dtype(expected.dtype)
        with np.errstate(all="ignore"):
            if element is None or element.is_integer:
                return np.asarray((found != expected) & (spread == 0))
            info, size = float_info(element), np.nan_to_num(np.abs(_wide(expected)), posinf=0)
            step = np.maximum(size * float(info.eps), float(info.smallest_subnormal))
            slack = _LAST_PLACES * step if element.width >= 16 else 0
            return np.asarray(_distance(found, expected) > _MARGIN * spread + slack)

    def _sample(self) -> bool:
        """Widen the spreads by one more run, if there is one left."""
        rounding = next(self._roundings, None)
        if rounding is None:
            return False
        try:
            sample = self.call.interpret(rounding=rounding)
        except RunError:  # The disturbed values led to an error that the real values do not, so skip this run.
            return True
        with np.errstate(all="ignore"):
            for spread, x, expected in zip(self._spreads, sample, self.outputs, strict=True):
                distance = _distance(x, expected) if x.shape == expected.shape else np.inf
                np.maximum(spread, distance / rounding.boldness, out=spread)
        return True


def _wide(x: Array) -> Array:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def _distance(x: Array, y: Array) -> Array:
    """Two NaNs, or two equal infinities, are at distance 0. Either is infinitely far from anything else."""
    if x.dtype.kind in "iuO":
        return np.asarray(x != y, np.float64)
    x, y = _wide(x), _wide(y)
    parts = [
        np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
        for a, b in ((x.real, y.real), (x.imag, y.imag))
    ]
    return np.maximum(*parts)
