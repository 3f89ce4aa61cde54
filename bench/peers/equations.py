"""Times jitted JAX on the programs of bench/equations.cc, which it writes in one way."""

import jax
import jax.numpy as jnp
from jax.experimental.ode import odeint
from problem import Inputs
from science import time_jitted
from workloads import Array


def predator_prey(theta: Array, start: Array, observed: Array) -> Array:
    def slope(y: Array, _: Array, rates: Array) -> Array:
        a, b, c, d = rates
        return jnp.stack([y[0] * (a - b * y[1]), y[1] * (c * y[0] - d)])

    return jnp.sum((odeint(slope, start, jnp.arange(21.0), theta)[1:] - observed) ** 2)


if __name__ == "__main__":
    given = (
        Inputs()
        .uniform(4, low=0.5, high=1.5)
        .uniform(2, low=1.5, high=3)
        .uniform(20, 2, low=0.5, high=1.5)
    )
    time_jitted("odeint", jax.value_and_grad(predator_prey, (0, 1)), given.arrays)
