"""Particles that act on one another: all on all, through lists of neighbours, and through a grid."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workload import Program, normal, of_inputs, uniform

SIDE, SPACING, NEIGHBOURS, CELLS = 10, 1.2, 32, 256


def leapfrog(acceleration, places, speeds, step_size, steps):
    def step(_, state):
        places, speeds = state
        speeds = speeds + step_size * acceleration(places)
        return places + step_size * speeds, speeds

    return lax.fori_loop(0, steps, step, (places, speeds))


def gravity(places, speeds, masses):
    def acceleration(places):
        apart = places[None, :, :] - places[:, None, :]
        squared = jnp.sum(apart**2, axis=-1) + 0.01
        return jnp.sum(masses[None, :, None] * apart / (squared * jnp.sqrt(squared))[..., None], axis=1)

    return leapfrog(acceleration, places, speeds, 0.01, 10)


def gravity_program() -> Program:
    return of_inputs(gravity, normal(512, 3), normal(512, 3, seed=1), uniform(512) / 512)


def lennard_jones(places, speeds, neighbours):
    """Molecular dynamics in a periodic box. The forces are the energy's gradient."""
    box = SIDE * SPACING

    def energy(places):
        apart = places[:, None] - places[neighbours]
        apart -= box * jnp.round(apart / box)
        inverse = 1 / jnp.sum(apart**2, axis=-1) ** 3
        return 2 * jnp.sum(inverse**2 - inverse)

    return leapfrog(lambda places: -jax.grad(energy)(places), places, speeds, 0.002, 20)


def lennard_jones_program() -> Program:
    lattice = np.indices((SIDE,) * 3).reshape(3, -1).T
    apart = (lattice[:, None] - lattice + SIDE // 2) % SIDE - SIDE // 2
    neighbours = np.argsort((apart**2).sum(-1), stable=True)[:, 1 : NEIGHBOURS + 1].astype(np.int32)
    places = (lattice * SPACING).astype(np.float32) + normal(SIDE**3, 3, scale=0.03)
    return of_inputs(lennard_jones, places, normal(SIDE**3, 3, seed=1), neighbours)


def plasma(places, speeds):
    """Particle in cell, in one dimension: charge goes to the grid, and the field comes back."""
    waves = 2 * jnp.pi * jnp.fft.rfftfreq(CELLS)

    def acceleration(places):
        cell = jnp.floor(places)
        share, left, right = places - cell, cell.astype(int) % CELLS, (cell.astype(int) + 1) % CELLS
        density = jnp.zeros(CELLS).at[left].add(1 - share).at[right].add(share) * CELLS / len(places)
        field = jnp.fft.irfft((1j * jnp.fft.rfft(density - 1) / waves.at[0].set(1)).at[0].set(0))
        return -((1 - share) * field[left] + share * field[right])

    return leapfrog(acceleration, places, speeds, 0.1, 10)


PROGRAMS = [
    ("n-body", "gravity, 512 bodies, 10 steps", gravity_program),
    ("lennard-jones", "Lennard-Jones dynamics, 1,000 atoms, 20 steps", lennard_jones_program),
    (
        "plasma",
        "particle in cell, 50,000 particles, 10 steps",
        lambda: of_inputs(plasma, uniform(50_000) * CELLS, normal(50_000, scale=3)),
    ),
]
