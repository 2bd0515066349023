"""A training step, long loops of small steps, and a call so small that its overhead is all there is."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workload import Program, Workload, integers, normal, with_counted_flops

RATE = 1.0  # Large, so that a wrong gradient shows in the new parameters.
STEPS, STEP_SIZE = 4000, 0.01


def layers(*sizes: int) -> list[np.ndarray]:
    """A matrix and then a bias for each layer."""
    pairs = enumerate(itertools.pairwise(sizes))
    return [x for i, (m, n) in pairs for x in (normal(m, n, scale=m**-0.5, seed=i), normal(n, scale=0.1, seed=i))]


def mlp(parameters, x):
    for matrix, bias in zip(parameters[:-2:2], parameters[1:-2:2], strict=True):
        x = jax.nn.relu(x @ matrix + bias)
    return x @ parameters[-2] + parameters[-1]


def small_mlp() -> Program:
    return Program(mlp, layers(24, 64, 64, 6), (normal(1, 24),))


def train(_, x, targets, *parameters):
    def loss(parameters):
        return -(jax.nn.log_softmax(mlp(parameters, x)) * targets).sum(-1).mean()

    return [old - RATE * gradient for old, gradient in zip(parameters, jax.grad(loss)(parameters), strict=True)]


def onnx_train(graph, _, *inputs):
    x, targets, *parameters = map(graph.input, inputs)
    pairs = list(zip(parameters[::2], parameters[1::2], strict=True))
    activations = [x]
    for matrix, bias in pairs[:-1]:
        activations.append(graph.Relu(graph.Gemm(activations[-1], matrix, bias)))
    chances = graph.Softmax(graph.Gemm(activations[-1], *pairs[-1]))
    change, updated = graph.Mul(graph.Sub(chances, targets), -RATE / len(inputs[0])), []
    for (matrix, bias), before in zip(pairs[::-1], activations[::-1], strict=True):
        new_bias = graph.Add(bias, graph.ReduceSum(change, [0], keepdims=0))
        updated = [graph.Gemm(before, change, matrix, transA=1), new_bias, *updated]
        if before != x:
            change = graph.Mul(graph.Gemm(change, matrix, transB=1), graph.Sign(before))
    return updated


def training_step() -> Program:
    targets = np.eye(10, dtype=np.float32)[integers(128, dtype=np.int32, low=0, high=10)]
    inputs = normal(128, 784), targets, *layers(784, 512, 512, 10)
    return with_counted_flops(Program(train, (), inputs, {"Gemm": onnx_train}))


def rnn(weights, inputs):
    def step(state, x):
        return jnp.tanh(x @ weights[0] + state @ weights[1] + weights[2]), None

    return lax.scan(step, jnp.zeros(32), inputs)[0]


def onnx_rnn(graph, weights, inputs):
    bias = np.concatenate([weights[2], np.zeros(32, np.float32)])[None]
    matrices = weights[0].T[None], weights[1].T[None]
    _, state = graph.RNN(graph.input(inputs[:, None]), *matrices, bias, hidden_size=32, outputs=2)
    return graph.Reshape(state, [32])


def scan() -> Program:
    weights = normal(32, 32, scale=0.15, seed=1), normal(32, 32, scale=0.15, seed=2), normal(32, scale=0.1)
    return Program(rnn, weights, (normal(STEPS, 32),), {"RNN": onnx_rnn})


def integrate(_, start):
    """16 Van der Pol oscillators, by the classic Runge-Kutta method."""

    def slope(state):
        place, speed = state
        return jnp.stack([speed, (1 - place * place) * speed - place])

    def step(_, state):
        k1 = slope(state)
        k2 = slope(state + STEP_SIZE / 2 * k1)
        k3 = slope(state + STEP_SIZE / 2 * k2)
        k4 = slope(state + STEP_SIZE * k3)
        return state + STEP_SIZE / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    return lax.fori_loop(0, STEPS, step, start)


def onnx_integrate(graph, _, start):
    body = type(graph)("step")
    _, going, state = map(body.input, (np.array(0), np.array(True), start))

    def slope(state):
        place, speed = body.Split(state, num_outputs=2, outputs=2)
        return body.Concat(speed, body.Sub(body.Mul(body.Sub(1.0, body.Mul(place, place)), speed), place), axis=0)

    slopes = [slope(state)]
    for share in (0.5, 0.5, 1.0):
        slopes.append(slope(body.Add(state, body.Mul(slopes[-1], STEP_SIZE * share))))
    total = body.Sum(slopes[0], body.Mul(body.Add(slopes[1], slopes[2]), 2.0), slopes[3])
    proto = body.proto(body.Identity(going), body.Add(state, body.Mul(total, STEP_SIZE / 6)))
    return graph.Loop(STEPS, True, graph.input(start), body=proto)


def rk4() -> Program:
    return Program(integrate, (), (normal(2, 16),), {"Loop": onnx_integrate})


WORKLOADS = [
    Workload("train", "training step, 784→512→512→10 MLP, batch 128", training_step, 1.0, large=True),
    Workload("scan", "4,000-step scan of a 32-wide RNN", scan, 1.5),
    Workload("rk4", "4,000 RK4 steps of 16 oscillators", rk4, 1.5),
    Workload("small-mlp", "24→64→64→6 MLP, one call from Python", small_mlp, 3.0, ("xla",)),
]
