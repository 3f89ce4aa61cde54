"""Times jitted JAX on a program of bench/waves.cc.

usage: waves.py NAME
"""

import sys

import jax
import jax.numpy as jnp
from problem import Inputs
from science import time_jitted
from workloads import Array

INSIDE = slice(1, -1), slice(1, -1)


def laplacian(u: Array) -> Array:
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[INSIDE]


def pad_field(u: Array, before: Array, speed: Array) -> Array:
    return 2 * u - before + speed**2 * laplacian(jnp.pad(u, 1))


def pad_laplacian(u: Array, before: Array, speed: Array) -> Array:
    return 2 * u - before + speed**2 * jnp.pad(laplacian(u), 1)


def update_inside(u: Array, before: Array, speed: Array) -> Array:
    return u.at[INSIDE].set(2 * u[INSIDE] - before[INSIDE] + speed[INSIDE] ** 2 * laplacian(u))


STEPS = {f"wave_{step.__name__}": step for step in (pad_field, pad_laplacian, update_inside)}


def misfit(speed: Array, start: Array, observed: Array) -> Array:
    def step(fields: Array, _: None) -> Array:
        u, before = fields
        return (STEPS[sys.argv[1]](u, before, speed), u), None

    end, _ = jax.lax.scan(step, (start, start), length=500)[0]
    return jnp.sum((end - observed) ** 2)


if __name__ == "__main__":
    given = Inputs().uniform(128, 128, low=0.3, high=0.5).uniform(128, 128).uniform(128, 128)
    time_jitted("jit", jax.value_and_grad(misfit, (0, 1)), given.arrays)
