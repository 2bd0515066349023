"""Filters of time series and of images."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.signal import convolve2d
from jax.scipy.special import logsumexp

from benchmarks.workload import Program, integers, normal, of_inputs


def kalman(observations):
    """Tracks a point in the plane, which moves at a nearly constant velocity."""
    dynamics = jnp.eye(4) + 0.1 * jnp.eye(4, k=2)
    emission, process_noise, sensor_noise = jnp.eye(2, 4), 0.01 * jnp.eye(4), 0.5 * jnp.eye(2)

    def step(belief, y):
        mean, covariance = belief
        mean, covariance = dynamics @ mean, dynamics @ covariance @ dynamics.T + process_noise
        innovation = emission @ covariance @ emission.T + sensor_noise
        gain = jnp.linalg.solve(innovation, emission @ covariance).T
        mean, covariance = mean + gain @ (y - emission @ mean), covariance - gain @ innovation @ gain.T
        return (mean, covariance), (mean, covariance)

    return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), observations)[1]


def particle_filter(seed, observations, count=4096):
    """A bootstrap filter of a random walk, with systematic resampling."""

    def step(particles, inputs):
        key, y = inputs
        move_key, resample_key = jax.random.split(key)
        particles = particles + 0.5 * jax.random.normal(move_key, (count,))
        weights = jax.nn.softmax(jax.scipy.stats.norm.logpdf(y, particles, 1.0))
        places = (jnp.arange(count) + jax.random.uniform(resample_key)) / count
        return particles[jnp.searchsorted(jnp.cumsum(weights), places)], weights @ particles

    keys = jax.random.split(jax.random.key(seed), len(observations))
    return lax.scan(step, jnp.full(count, observations[0]), (keys, observations))[1]


def particle_filter_program() -> Program:
    """One rounding can choose another ancestor, after which two runs differ by the filter's own sampling error."""
    return of_inputs(particle_filter, np.int32(0), 10 + np.cumsum(normal(50, scale=0.5)), tolerance=1e-2)


def hidden_markov(transitions, emissions, symbols):
    """The forward algorithm in log space, and Viterbi's most likely path."""
    transitions, emissions = jax.nn.log_softmax(transitions), jax.nn.log_softmax(emissions)

    def forward(alpha, symbol):
        return logsumexp(alpha[:, None] + transitions, axis=0) + emissions[:, symbol], None

    def viterbi(best, symbol):
        scores = best[:, None] + transitions
        best = scores.max(0) + emissions[:, symbol]
        return best - best.max(), scores.argmax(0)

    start = emissions[:, symbols[0]]
    best, pointers = lax.scan(viterbi, start, symbols[1:])
    _, path = lax.scan(lambda state, row: (row[state], state), best.argmax(), pointers, reverse=True)
    return logsumexp(lax.scan(forward, start, symbols[1:])[0]), path


def hidden_markov_program() -> Program:
    return of_inputs(hidden_markov, normal(32, 32), normal(32, 50), integers(1000, dtype=np.int32, low=0, high=50))


def edges(image):
    """A Gaussian blur, and then the size of Sobel's gradient."""
    bell = jax.scipy.stats.norm.pdf(jnp.linspace(-3, 3, 7))
    smooth = convolve2d(image, jnp.outer(bell, bell) / bell.sum() ** 2, mode="same")
    sobel = jnp.array([[1.0, 0, -1], [2, 0, -2], [1, 0, -1]])
    return jnp.hypot(convolve2d(smooth, sobel, mode="same"), convolve2d(smooth, sobel.T, mode="same"))


PROGRAMS = [
    ("kalman", "Kalman filter, 4 states, 2,000 steps", lambda: of_inputs(kalman, normal(2000, 2))),
    ("particle-filter", "particle filter, 4,096 particles, 50 steps", particle_filter_program),
    ("hmm", "hidden Markov model, 32 states, 1,000 steps", hidden_markov_program),
    ("edges", "blur and Sobel edges, 512×512", lambda: of_inputs(edges, normal(512, 512))),
]
