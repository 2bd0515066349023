"""RNN, GRU and LSTM. The products with the inputs are made for all steps at once, before the loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepwell.builders.arrays import Array, dot, iota, stack, where, zeros
from stepwell.dialects.stablehlo import DotDimensions
from stepwell.frontends.onnx.arrays import clip, cut, move_axis, on_axis, pick
from stepwell.frontends.onnx.ops import activations as library
from stepwell.frontends.onnx.ops.control import scan
from stepwell.frontends.onnx.ops.indexing import reverse_sequence
from stepwell.frontends.onnx.rules import Numbers, one_of, op, require

Activation = Callable[[Array], Array]


@dataclass(frozen=True)
class _Cell:
    """What the cell of one direction works with."""

    weights: Array
    bias: Array | None
    """The recurrent bias, if it has not been added to the inputs."""
    peepholes: Array | None
    activations: Sequence[Activation]
    limit: float | None
    variant: int
    """An LSTM's `input_forget`, or a GRU's `linear_before_reset`."""

    def gate(self, which: int, x: Array) -> Array:
        return self.activations[which](x if self.limit is None else clip(x, -self.limit, self.limit))


def _times(x: Array, weights: Array) -> Array:
    return dot(x, weights, DotDimensions((), (), (x.rank - 1,), (1,)))


def _parts(x: Array, count: int) -> list[Array]:
    size = x.shape[-1] // count
    return [cut(x, -1, i * size, size) for i in range(count)]


def _plain(cell: _Cell, x: Array, h: Array) -> list[Array]:
    return [cell.gate(0, x + _times(h, cell.weights))]


def _gated(cell: _Cell, x: Array, h: Array) -> list[Array]:
    size = h.shape[-1]
    recurrent = _times(h, cell.weights if cell.variant else cut(cell.weights, 0, 0, 2 * size))
    recurrent = recurrent if cell.bias is None else recurrent + cell.bias
    given, fed = _parts(x, 3), _parts(recurrent, 3 if cell.variant else 2)
    update, reset = (cell.gate(0, given[i] + fed[i]) for i in range(2))
    remembered = reset * fed[2] if cell.variant else _times(reset * h, cut(cell.weights, 0, 2 * size, size))
    return [(1 - update) * cell.gate(1, given[2] + remembered) + update * h]


def _long_short(cell: _Cell, x: Array, h: Array, c: Array) -> list[Array]:
    entry, leave, forget, candidate = _parts(x + _times(h, cell.weights), 4)

    def gate(value: Array, which: int, state: Array) -> Array:
        return cell.gate(0, value if cell.peepholes is None else value + _parts(cell.peepholes, 3)[which] * state)

    admitted = gate(entry, 0, c)
    c = (1 - admitted if cell.variant else gate(forget, 2, c)) * c + admitted * cell.gate(1, candidate)
    return [gate(leave, 1, c) * cell.activations[2](c), c]


_KINDS: dict[str, tuple[Callable[..., list[Array]], int, list[str]]] = {
    "RNN": (_plain, 1, ["Tanh"]),
    "GRU": (_gated, 3, ["Sigmoid", "Tanh"]),
    "LSTM": (_long_short, 4, ["Sigmoid", "Tanh", "Tanh"]),
}
"""Each op's step, its number of gates, and its default activations."""


def _run(
    advance: Callable[..., list[Array]], x: Array, states: Sequence[Array], lengths: Array | None, backward: bool
) -> list[Array]:
    """All the hidden states of one direction, and then the last states. Past its length, a sequence gives zeros."""

    def ordered(values: Array) -> Array:
        if not backward:
            return values
        return values.flip(0) if lengths is None else reverse_sequence(values, lengths)

    def step(carried: Sequence[Array], items: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        new = advance(items[0], *carried)
        if lengths is None:
            return new, new[:1]
        is_live = items[1] < on_axis(lengths, 0, 2)
        return [where(is_live, *pair) for pair in zip(new, carried, strict=True)], [where(is_live, new[0], 0)]

    times = [] if lengths is None else [iota(x.b, x.shape[:1], 0, lengths.element)]
    finals, (hidden,) = scan(states, [ordered(x), *times], step)
    if lengths is not None:
        finals = [where(on_axis(lengths, 0, 2) > 0, each, 0) for each in finals]
    return [ordered(hidden), *finals]


def _recurrent(
    kind: str,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    peepholes: Array | None = None,
    *,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Numbers = (),
    activation_beta: Numbers = (),
    clip: float | None = None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
) -> list[Array]:
    one_of("direction", direction, "forward", "reverse", "bidirectional")
    step, gates, defaults = _KINDS[kind]
    count, size = 2 if direction == "bidirectional" else 1, r.shape[-1] if hidden_size is None else hidden_size
    require(r.shape == (count, gates * size, size), f"{r.value.type} does not fit a hidden size of {size}")
    supply = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
    functions = [library.named(name, **supply) for name in activations or defaults * count]
    x = x.swap_axes(0, 1) if layout else x
    blank = zeros(x.b, (x.shape[1], size), x.element)
    runs = []
    for i in range(count):
        inputs, late_bias = _times(x, pick(w, 0, i)), None
        if bias is not None:
            first, second = _parts(pick(bias, 0, i), 2)
            inputs, late_bias = (inputs + first, second) if linear_before_reset else (inputs + (first + second), None)
        own = functions[i * len(defaults) :]
        cell = _Cell(
            pick(r, 0, i),
            late_bias,
            None if peepholes is None else pick(peepholes, 0, i),
            own,
            clip,
            input_forget or linear_before_reset,
        )
        given = [initial_h, initial_c] if kind == "LSTM" else [initial_h]
        states = [blank if each is None else pick(each, 1 if layout else 0, i) for each in given]
        runs.append(_run(functools.partial(step, cell), inputs, states, lengths, i == 1 or direction == "reverse"))
    hidden, *finals = zip(*runs, strict=True)
    y = stack(hidden, 1)
    return [move_axis(y, 2, 0) if layout else y, *(stack(each, 1 if layout else 0) for each in finals)]


for _kind in _KINDS:
    op(_kind)(functools.partial(_recurrent, _kind))
