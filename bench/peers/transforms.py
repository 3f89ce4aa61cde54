"""Times jitted JAX on cases of bench/transforms.cc, and prints a JSON line for each.

usage: transforms.py NAME...
"""

import json
import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from time_peer import microseconds_per_call
from workloads import Array

jax.config.update("jax_enable_x64", True)
random = np.random.default_rng(0)


def hundred_variables(x: Array) -> Array:
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2) + jax.nn.logsumexp(x)


def example_loss(layers: Array, x: Array, y: Array) -> Array:
    for w, b in layers[:-1]:
        x = jnp.tanh(x @ w + b)
    return jnp.mean((x @ layers[-1][0] + layers[-1][1] - y) ** 2)


def draw(*shape: int, dtype: type = np.float32) -> Array:
    return jnp.asarray(random.standard_normal(shape).astype(dtype))


def case_of(name: str) -> tuple[Callable[..., Array], tuple[Array, ...]]:
    """The function and its arguments."""
    if name == "hessian":
        return jax.hessian(hundred_variables), (draw(100, dtype=float),)
    layers = [(draw(a, b) / a**0.5, draw(b)) for a, b in ((16, 64), (64, 64), (64, 1))]
    return jax.vmap(jax.grad(example_loss), (None, 0, 0)), (layers, draw(32, 16), draw(32, 1))


def time_jitted(function: Callable[..., Array], arguments: tuple[Array, ...]) -> float:
    jitted = jax.jit(function)
    return microseconds_per_call(lambda: jax.tree.leaves(jitted(*arguments))[0].block_until_ready())


if __name__ == "__main__":
    for case in sys.argv[1:]:
        print(json.dumps({"workload": case, "step_us": time_jitted(*case_of(case))}), flush=True)
