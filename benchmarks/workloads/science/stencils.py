"""Partial differential equations on grids."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workload import normal, of_inputs, uniform

VELOCITIES = np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)])
SHARES = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
OPPOSITE = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])


def heat(start):
    """Explicit diffusion, with the edges held fixed."""

    def step(_, u):
        laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        return u.at[1:-1, 1:-1].add(0.2 * laplacian)

    return lax.fori_loop(0, 100, step, start)


def gray_scott(u, v):
    """Reaction and diffusion on a torus."""

    def laplacian(x):
        return jnp.roll(x, 1, 0) + jnp.roll(x, -1, 0) + jnp.roll(x, 1, 1) + jnp.roll(x, -1, 1) - 4 * x

    def step(_, fields):
        u, v = fields
        reaction = u * v**2
        return u + 0.16 * laplacian(u) - reaction + 0.035 * (1 - u), v + 0.08 * laplacian(v) + reaction - 0.1 * v

    return lax.fori_loop(0, 100, step, (u, v))


def boltzmann(velocity):
    """The D2Q9 lattice Boltzmann method, for flow around a cylinder."""
    x, y = jnp.meshgrid(jnp.arange(velocity.shape[0]), jnp.arange(velocity.shape[1]), indexing="ij")
    obstacle = (x - 40) ** 2 + (y - 32) ** 2 < 64

    def equilibrium(density, velocity):
        along = jnp.einsum("qd,xyd->xyq", VELOCITIES, velocity)
        speed = jnp.sum(velocity**2, axis=-1, keepdims=True)
        return density[..., None] * SHARES * (1 + 3 * along + 4.5 * along**2 - 1.5 * speed)

    def step(_, f):
        density = f.sum(-1)
        velocity = jnp.einsum("xyq,qd->xyd", f, VELOCITIES) / density[..., None]
        collided = jnp.where(obstacle[..., None], f[..., OPPOSITE], f - 1.2 * (f - equilibrium(density, velocity)))
        return jnp.stack([jnp.roll(collided[..., q], shift, (0, 1)) for q, shift in enumerate(VELOCITIES)], axis=-1)

    return lax.fori_loop(0, 30, step, equilibrium(jnp.ones(obstacle.shape), velocity))


def vorticity(start):
    """The Navier-Stokes equations on a torus, by the pseudo-spectral method."""
    size = len(start)
    kx, ky = jnp.meshgrid(jnp.fft.fftfreq(size, 1 / size), jnp.fft.rfftfreq(size, 1 / size), indexing="ij")
    squared = kx**2 + ky**2
    kept = (jnp.abs(kx) < size / 3) & (ky < size / 3)

    def step(_, w):
        stream = w / squared.at[0, 0].set(1)
        u, v, dx, dy = (jnp.fft.irfft2(1j * x) for x in (ky * stream, -kx * stream, kx * w, ky * w))
        return (w - 0.01 * kept * jnp.fft.rfft2(u * dx + v * dy)) / (1 + 1e-5 * squared)

    return jnp.fft.irfft2(lax.fori_loop(0, 20, step, jnp.fft.rfft2(start)))


PROGRAMS = [
    ("heat", "heat equation, 256×256, 100 steps", lambda: of_inputs(heat, normal(256, 256))),
    (
        "gray-scott",
        "Gray-Scott reaction, 200×200, 100 steps",
        lambda: of_inputs(gray_scott, 1 - uniform(200, 200) / 2, uniform(200, 200, seed=1) / 2),
    ),
    ("boltzmann", "lattice Boltzmann, 200×64, 30 steps", lambda: of_inputs(boltzmann, normal(200, 64, 2, scale=0.03))),
    ("vorticity", "spectral Navier-Stokes, 128×128, 20 steps", lambda: of_inputs(vorticity, normal(128, 128))),
]
