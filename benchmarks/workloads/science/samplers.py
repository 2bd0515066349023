"""Markov chain Monte Carlo. JAX's random bits are exact, so every engine walks the same chain."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workload import Program, normal, of_inputs, uniform


def hamiltonian(seed, features, labels):
    """The posterior of a logistic regression."""

    def potential(w):
        logits = features @ w
        return jnp.sum(jnp.logaddexp(0, logits) - labels * logits) + w @ w / 2

    def leap(_, state):
        w, momentum = state
        w = w + 0.01 * momentum
        momentum = momentum - 0.02 * jax.grad(potential)(w)
        return w + 0.01 * momentum, momentum

    def step(w, key):
        momentum_key, accept_key = jax.random.split(key)
        momentum = jax.random.normal(momentum_key, w.shape)
        proposal, last = lax.fori_loop(0, 10, leap, (w, momentum))
        gain = potential(w) + momentum @ momentum / 2 - potential(proposal) - last @ last / 2
        w = jnp.where(jnp.log(jax.random.uniform(accept_key)) < gain, proposal, w)
        return w, w

    return lax.scan(step, jnp.zeros(features.shape[1]), jax.random.split(jax.random.key(seed), 100))[1]


def hamiltonian_program() -> Program:
    features = normal(500, 20)
    labels = uniform(500) < 1 / (1 + np.exp(-features @ normal(20, scale=0.5)))
    return of_inputs(hamiltonian, np.int32(0), features, labels.astype(np.float32))


def metropolis(seed, starts):
    """Random walks on a mixture of two Gaussians, with the chains under `vmap`."""

    def log_density(x):
        return jnp.logaddexp(-jnp.sum((x - 1) ** 2) / 2, -jnp.sum((x + 1) ** 2) / 2)

    def step(state, key):
        x, density = state
        move_key, accept_key = jax.random.split(key)
        proposal = x + 0.5 * jax.random.normal(move_key, x.shape)
        proposed = log_density(proposal)
        accept = jnp.log(jax.random.uniform(accept_key)) < proposed - density
        x, density = jnp.where(accept, proposal, x), jnp.where(accept, proposed, density)
        return (x, density), x

    def chain(key, start):
        return lax.scan(step, (start, log_density(start)), jax.random.split(key, 500))[1]

    return jax.vmap(chain)(jax.random.split(jax.random.key(seed), len(starts)), starts)


def ising(seed, spins):
    """Metropolis sweeps of the two colours of a chessboard."""
    colours = jnp.indices(spins.shape).sum(0) % 2

    def sweep(spins, key):
        for colour, subkey in enumerate(jax.random.split(key)):
            field = sum(jnp.roll(spins, shift, axis) for shift in (1, -1) for axis in (0, 1))
            flip = jax.random.uniform(subkey, spins.shape) < jnp.exp(-2 * 0.44 * spins * field)
            spins = jnp.where(flip & (colours == colour), -spins, spins)
        return spins, spins.mean()

    return lax.scan(sweep, spins, jax.random.split(jax.random.key(seed), 30))


PROGRAMS = [
    ("hmc", "Hamiltonian Monte Carlo, 500×20 regression, 100 draws", hamiltonian_program),
    ("metropolis", "Metropolis, 64 chains, 500 draws", lambda: of_inputs(metropolis, np.int32(0), normal(64, 5))),
    (
        "ising",
        "Ising model, 128×128, 30 sweeps",
        lambda: of_inputs(ising, np.int32(0), np.sign(normal(128, 128)).astype(np.int32)),
    ),
]
