"""Times jitted JAX on a program of bench/linear_algebra.cc, and prints a JSON line.

usage: linear_algebra.py NAME
"""

import math
import sys
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import expm, solve_triangular
from problem import Inputs
from science import time_jitted
from workloads import Array

SIDE, PER_COLUMN = 100_000, 10
NONZEROS = SIDE * PER_COLUMN


def gaussian_process(theta: Array, x: Array, y: Array) -> Array:
    amplitude, length, noise = theta
    covariance = amplitude * jnp.exp(-0.5 * ((x[:, None] - x) / length) ** 2)
    factor = jnp.linalg.cholesky(covariance + noise * jnp.eye(len(x)), symmetrize_input=False)
    fit = jnp.sum(solve_triangular(factor, y, lower=True) ** 2)
    return 0.5 * fit + jnp.sum(jnp.log(jnp.diag(factor)))


def segment_product(values: Array, x: Array, rows: Array, columns: Array) -> Array:
    return jnp.sum(jax.ops.segment_sum(values * x[columns], rows, SIDE) ** 2)


def sparse_product(values: Array, x: Array) -> Array:
    k, band = np.arange(NONZEROS, dtype=np.uint32), SIDE // PER_COLUMN
    rows = k % PER_COLUMN * band + (k * k * np.uint32(2654435761) >> 8) % band
    return segment_product(values, x, rows.astype(np.int32), (k // PER_COLUMN).astype(np.int32))


def mirrored(a: Array) -> Array:
    """JAX's derivatives are for a whole symmetric matrix, and Pullback reads one triangle."""
    return jnp.tril(a) + jnp.tril(a, -1).T


def qr(a: Array, w: Array) -> Array:
    q, r = jnp.linalg.qr(a)
    return q**2 * w + r**2 * w


def eigen(a: Array, w: Array) -> Array:
    values, vectors = jnp.linalg.eigh(mirrored(a), symmetrize_input=False)
    return vectors**2 * w * values


def svd(a: Array, w: Array) -> Array:
    u, values, vt = jnp.linalg.svd(a, full_matrices=False)
    return (u**2 * w + vt.T**2 * w) * values


FACTORIZATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "cholesky": lambda a, w: jnp.linalg.cholesky(mirrored(a), symmetrize_input=False) * w,
    "triangular_solve": lambda a, w: solve_triangular(a, w, lower=True) ** 2,
    "solve": lambda a, w: jnp.linalg.solve(a, w[0]) ** 2,
    "inverse": lambda a, w: jnp.linalg.inv(a) * w,
    "log_determinant": lambda a, _: jnp.linalg.slogdet(a)[1],
    "qr": qr,
    "eigen": eigen,
    "svd": svd,
    "exp": lambda a, w: expm(a) * w,
}


def factorized(name: str, x: Array, w: Array) -> Array:
    return jnp.sum(FACTORIZATIONS[name](x + 3 * jnp.eye(len(x)), w))


def program(name: str) -> tuple[Inputs, Callable[..., Array]]:
    if name == "gaussian_process":
        inputs = Inputs().uniform(3, low=0.5, high=1).uniform(1000, low=-5, high=5).uniform(1000)
        return inputs, jax.value_and_grad(gaussian_process)
    if name == "sparse_product":
        return Inputs().uniform(NONZEROS).uniform(SIDE), jax.value_and_grad(sparse_product, (0, 1))
    if name == "segment_product":
        inputs = Inputs().uniform(NONZEROS).uniform(SIDE)
        inputs.indices(NONZEROS, SIDE).indices(NONZEROS, SIDE)
        return inputs, jax.value_and_grad(segment_product, (0, 1))
    kind, side = name.rsplit("_", 1)
    n = int(side)
    inputs = Inputs().uniform(n, n, low=-1 / math.sqrt(n), high=1 / math.sqrt(n)).uniform(n, n)
    return inputs, jax.value_and_grad(partial(factorized, kind))


if __name__ == "__main__":
    given, function = program(sys.argv[1])
    time_jitted("jit", function, given.arrays)
