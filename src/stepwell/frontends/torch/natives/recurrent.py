"""An exported LSTM, GRU or plain RNN as one loop for each layer and direction. PyTorch would unroll it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import torch

from stepwell.builders.arrays import Array, apply, concatenate, einsum, for_loop, stack, zeros
from stepwell.frontends.torch.natives.table import Call, native

aten = torch.ops.aten

_Cell = Callable[..., list[Array]]
"""From the products of the input and of the hidden state, and the states, to the next states."""


def _gates(x: Array, count: int) -> list[Array]:
    size = x.shape[-1] // count
    return [x.along(-1, slice(i * size, (i + 1) * size)) for i in range(count)]


def _lstm(of_input: Array, of_hidden: Array, hidden: Array, cell: Array) -> list[Array]:
    enter, forget, new, leave = _gates(of_input + of_hidden, 4)
    cell = apply("logistic", forget) * cell + apply("logistic", enter) * apply("tanh", new)
    return [apply("logistic", leave) * apply("tanh", cell), cell]


def _gru(of_input: Array, of_hidden: Array, hidden: Array) -> list[Array]:
    x, h = _gates(of_input, 3), _gates(of_hidden, 3)
    reset, update = (apply("logistic", x[i] + h[i]) for i in range(2))
    new = apply("tanh", x[2] + reset * h[2])
    return [(hidden - new) * update + new]


def _tanh(of_input: Array, of_hidden: Array, hidden: Array) -> list[Array]:
    return [apply("tanh", of_input + of_hidden)]


def _relu(of_input: Array, of_hidden: Array, hidden: Array) -> list[Array]:
    return [apply("maximum", of_input + of_hidden, zeros(hidden.b, hidden.shape, hidden.element))]


def _direction(
    cell: _Cell, x: Array, states: Sequence[Array], weights: Sequence[Array], has_biases: bool, is_reversed: bool
) -> list[Array]:
    """The hidden state of every step, and then the last states. The inputs' products are taken before the loop."""
    length, projection = x.shape[0], weights[4 if has_biases else 2 :]
    of_inputs = einsum("tbi,gi->tbg", x, weights[0])
    of_inputs = of_inputs + weights[2] if has_biases else of_inputs

    def step(i: Array, outputs: Array, *old: Array) -> list[Array]:
        time = length - 1 - i if is_reversed else i
        of_hidden = einsum("bh,gh->bg", old[0], weights[1])
        hidden, *rest = cell(of_inputs.take(0, time)[0], of_hidden + weights[3] if has_biases else of_hidden, *old)
        hidden = einsum("bh,ph->bp", hidden, projection[0]) if projection else hidden
        return [outputs.put(0, time, hidden.reshape(1, *hidden.shape)), hidden, *rest]

    return for_loop(x.b, length, [zeros(x.b, (length, *states[0].shape), x.element), *states], step)


def _network(
    cell: _Cell,
    call: Call,
    x: Array,
    start: Array | Sequence[Array],
    weights: Sequence[Array],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> list[Array]:
    states, directions = [start] if isinstance(start, Array) else start, 1 + is_bidirectional
    count, ends = len(weights) // (layers * directions), []
    x = x.swap_axes(0, 1) if is_batch_first else x
    for layer in range(layers):
        outputs = []
        for i in range(layer * directions, (layer + 1) * directions):
            own = weights[i * count : (i + 1) * count]
            output, *end = _direction(cell, x, [state[i] for state in states], own, has_biases, i % directions == 1)
            outputs.append(output)
            ends.append(end)
        x = concatenate(outputs, -1)
    return [x.swap_axes(0, 1) if is_batch_first else x, *(stack(each, 0) for each in zip(*ends, strict=True))]


CELLS: dict[object, _Cell] = {
    aten.lstm.input: _lstm,
    aten.gru.input: _gru,
    aten.rnn_tanh.input: _tanh,
    aten.rnn_relu.input: _relu,
}
for _op, _cell in CELLS.items():
    native(_op)(functools.partial(_network, _cell))
