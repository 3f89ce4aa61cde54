"""Times jitted JAX on a program of bench/signals.cc.

usage: signals.py NAME
"""

import sys

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaincc
from problem import Inputs
from science import time_jitted
from workloads import Array


def peakedness(spectrum: Array) -> Array:
    return jnp.sum((spectrum.real**2 + spectrum.imag**2) ** 2)


def complex_transform(x: Array) -> Array:
    return peakedness(jnp.fft.fft(jax.lax.complex(x[:, 0], x[:, 1])))


def real_transform(x: Array) -> Array:
    return peakedness(jnp.fft.rfft(x))


def survival(shapes: Array, ages: Array) -> Array:
    return jnp.sum(jnp.log(gammaincc(shapes, ages)))


def lookup(x: Array, gaps: Array, values: Array) -> Array:
    return jnp.sum(jnp.interp(x, jnp.cumsum(gaps), values) ** 2)


# The inputs, the loss, and the positions of the inputs that it is differentiated by.
PROGRAMS = {
    "fft_4096": (Inputs().uniform(4096, 2), complex_transform, (0,)),
    "fft_4099": (Inputs().uniform(4099, 2), complex_transform, (0,)),
    "fft_65536": (Inputs().uniform(65_536, 2), complex_transform, (0,)),
    "fft_real_4096": (Inputs().uniform(1, 4096), real_transform, (0,)),
    "fft_real_200x512": (Inputs().uniform(200, 512), real_transform, (0,)),
    "survival": (
        Inputs().uniform(10_000, low=0.5, high=10).uniform(10_000, low=0.1, high=15),
        survival,
        (0, 1),
    ),
    "lookup": (
        Inputs().uniform(100_000, low=0, high=1000).uniform(1000, low=0.5, high=1.5).uniform(1000),
        lookup,
        (0, 2),
    ),
}

if __name__ == "__main__":
    given, loss, wrt = PROGRAMS[sys.argv[1]]
    time_jitted("jit", jax.value_and_grad(loss, wrt), given.arrays)
