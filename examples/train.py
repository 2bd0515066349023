"""Trains a small network to tell two spirals apart, with Flax NNX and Optax.

    pip install ".[libraries]"
    python examples/train.py

Only `enable()` and the report at the end speak of stepwell. The rest is as it would be for XLA.
"""

import numpy as np
import optax
from flax import nnx

import stepwell.jax

STEPS, POINTS, WIDTH = 400, 512, 64


def spirals() -> tuple[np.ndarray, np.ndarray]:
    labels, radii = np.arange(POINTS) % 2, np.linspace(0.2, 2, POINTS, dtype=np.float32)
    angles = 4 * radii + np.pi * labels
    return np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=1), labels


@nnx.jit
def step(model: nnx.Module, optimizer: nnx.Optimizer, points, labels):
    def loss(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(points), labels).mean()

    value, gradients = nnx.value_and_grad(loss)(model)
    optimizer.update(model, gradients)
    return value


def main() -> None:
    rngs, (points, labels) = nnx.Rngs(0), spirals()
    model = nnx.Sequential(nnx.Linear(2, WIDTH, rngs=rngs), nnx.gelu, nnx.Linear(WIDTH, 2, rngs=rngs))
    optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
    for number in range(1, STEPS + 1):
        loss = step(model, optimizer, points, labels)
        if number % 100 == 0:
            print(f"step {number}: loss {loss:.4f}")
    print(f"accuracy {np.mean(nnx.jit(lambda model: model(points).argmax(1))(model) == labels):.0%}")
    for program in stepwell.jax.report():
        if program.engine == "stepwell":
            print(f"stepwell compiled {program.name} in {program.seconds:.2f} s")


if __name__ == "__main__":
    with stepwell.jax.enable(strict=True):
        main()
