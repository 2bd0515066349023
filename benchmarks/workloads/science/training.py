"""Fitting small models."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workload import Program, integers, normal, of_inputs
from benchmarks.workloads.loops import layers

NODES, EDGES = 2708, 10_556


def adam(x, y, *parameters):
    """A regression by a small network."""

    def loss(parameters, x, y):
        w1, b1, w2, b2, w3, b3 = parameters
        return jnp.mean((jnp.tanh(jnp.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3 - y) ** 2)

    def step(state, batch):
        parameters, first, second, count = state
        value, gradients = jax.value_and_grad(loss)(parameters, *batch)
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradients)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g**2, second, gradients)

        def update(p, m, v):
            return p - 1e-3 * (m / (1 - 0.9**count)) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)

        return (jax.tree.map(update, parameters, first, second), first, second, count + 1), value

    zeros = jax.tree.map(jnp.zeros_like, parameters)
    (parameters, *_), losses = lax.scan(step, (parameters, zeros, zeros, 1), (x, y))
    return parameters, losses


def adam_program() -> Program:
    x = normal(100, 32, 8)
    return of_inputs(adam, x, np.sin(x.sum(-1, keepdims=True)), *layers(8, 64, 64, 1))


def gru(x, y, *parameters):
    """The loss of a gated recurrent network, and its gradient through time."""

    def loss(parameters):
        gates, gate_bias, candidate, candidate_bias, head, head_bias = parameters

        def cell(h, x):
            reset, update = jnp.split(jax.nn.sigmoid(jnp.concatenate([x, h], -1) @ gates + gate_bias), 2, -1)
            proposal = jnp.tanh(jnp.concatenate([x, reset * h], -1) @ candidate + candidate_bias)
            h = (1 - update) * h + update * proposal
            return h, h @ head + head_bias

        return jnp.mean((lax.scan(cell, jnp.zeros((x.shape[1], len(head))), x)[1] - y) ** 2)

    return jax.value_and_grad(loss)(parameters)


def gru_program() -> Program:
    return of_inputs(gru, normal(100, 16, 8), normal(100, 16, 2), *layers(72, 128), *layers(72, 64), *layers(64, 2))


def graph_network(features, senders, receivers, labels, *parameters):
    """The loss of two graph convolutions, and its gradient."""
    scale = lax.rsqrt(1 + jax.ops.segment_sum(jnp.ones(EDGES), receivers, NODES))[:, None]

    def convolve(x, matrix, bias):
        x = x @ matrix * scale
        return (x + jax.ops.segment_sum(x[senders], receivers, NODES)) * scale + bias

    def loss(parameters):
        logits = convolve(jax.nn.relu(convolve(features, *parameters[:2])), *parameters[2:])
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1).mean()

    return jax.value_and_grad(loss)(parameters)


def graph_network_program() -> Program:
    edges, labels = integers(2, EDGES, dtype=np.int32, low=0, high=NODES), integers(NODES, dtype="i4", low=0, high=7)
    return of_inputs(graph_network, normal(NODES, 128), *edges, labels, *layers(128, 32, 7))


def gaussian_process(x, y, logs):
    """The marginal likelihood, and its gradient in the length scales, the amplitude and the noise."""

    def loss(logs):
        scaled, amplitude, noise = x / jnp.exp(logs[:-2]), jnp.exp(logs[-2]), jnp.exp(logs[-1])
        squared = jnp.sum((scaled[:, None] - scaled[None]) ** 2, axis=-1)
        factor = jnp.linalg.cholesky(amplitude * jnp.exp(-squared / 2) + noise * jnp.eye(len(x)))
        return y @ jax.scipy.linalg.cho_solve((factor, True), y) / 2 + jnp.log(jnp.diag(factor)).sum()

    return jax.value_and_grad(loss)(logs)


PROGRAMS = [
    ("adam", "Adam, 8→64→64→1 MLP, batch 32, 100 steps", adam_program),
    ("gru", "GRU's gradient, 64 wide, batch 16, 100 steps", gru_program),
    ("gcn", "graph network's gradient, 2,708 nodes", graph_network_program),
    (
        "gp",
        "Gaussian process's gradient, 256 points",
        lambda: of_inputs(gaussian_process, normal(256, 4), normal(256), normal(6, scale=0.3)),
    ),
]
