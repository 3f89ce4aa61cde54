"""Times jitted JAX and loops.cc on a program of bench/science.cc, and prints a JSON line for each.

usage: science.py NAME
"""

import ctypes
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from problem import Inputs, compile_for_this_cpu, report, rk4
from time_peer import microseconds_per_call
from workloads import Array

jax.config.update("jax_enable_x64", True)


def recurrence(theta: Array, drive: Array, observed: Array, unroll: int) -> Array:
    def step(x: Array, u: Array) -> Array:
        x = theta[0] * x / (1 + x**2) + theta[1] * u
        return x, x

    return jnp.sum((jax.lax.scan(step, 0.0, drive, unroll=unroll)[1] - observed) ** 2)


def springs(points: Array, source: Array, target: Array) -> Array:
    lengths = jnp.sqrt(jnp.sum((points[source] - points[target]) ** 2, 1) + 0.01)
    return jnp.sum((lengths - 1) ** 2)


def garch(theta: Array, returns: Array, unroll: int) -> Array:
    def step(variance: Array, shock: Array) -> Array:
        return omega + alpha * shock + beta * variance, variance

    omega, alpha, beta, mean = theta
    shocks = (returns - mean) ** 2
    variances = jax.lax.scan(step, 1.0, shocks, unroll=unroll)[1]
    return 0.5 * jnp.sum(jnp.log(variances) + shocks / variances)


def hidden_markov(transition: Array, emission: Array, symbols: Array, unroll: int) -> Array:
    def step(belief: Array, likelihood: Array) -> Array:
        joint = belief @ transition * likelihood
        return joint / joint.sum(), joint.sum()

    evidence = jax.lax.scan(step, jnp.full(8, 0.125), emission[symbols], unroll=unroll)[1]
    return jnp.sum(jnp.log(evidence))


def predator_prey(theta: Array, observed: Array, unroll: int) -> Array:
    def rates(state: Array) -> Array:
        (a, b, c, d), (prey, predators) = theta, state
        return jnp.stack([prey * (a - b * predators), predators * (c * prey - d)])

    def step(state: Array, _: None) -> Array:
        state = rk4(rates, state, 0.01)
        return state, state

    path = jax.lax.scan(step, jnp.array([2.0, 1.0]), length=len(observed), unroll=unroll)[1]
    return jnp.sum((path - observed) ** 2)


def project(camera: Array, point: Array) -> Array:
    rotation, translation, (focal, k1, k2) = jnp.split(camera, 3)
    angle = jnp.sqrt(jnp.sum(rotation**2))
    side = jnp.cross(rotation / angle, point)
    turned = jnp.sin(angle) * side + (1 - jnp.cos(angle)) * jnp.cross(rotation / angle, side)
    seen = point + turned + translation
    image = seen[:2] / seen[2]
    r2 = jnp.sum(image**2)
    return focal * (1 + r2 * (k1 + k2 * r2)) * image


def reprojection(
    cameras: Array, points: Array, camera_of: Array, point_of: Array, pixels: Array, mode: Array
) -> Array:
    seen = cameras[camera_of], points[point_of]
    return jax.vmap(project)(*seen) - pixels, jax.vmap(mode(project, (0, 1)))(*seen)


def mixture(logits: Array, means: Array, log_scales: Array, points: Array) -> Array:
    z = (points[:, None] - means) * jnp.exp(-log_scales)
    log_joint = jax.nn.log_softmax(logits) - log_scales.sum(1) - 0.5 * jnp.sum(z**2, 2)
    return jnp.sum(jax.nn.logsumexp(log_joint, 1))


def centres(centres: Array, points: Array) -> Array:
    return jnp.sum(jnp.min(jnp.sum((points[:, None] - centres) ** 2, 2), 1))


def stencil(u: Array) -> Array:
    centre = u[1:-1, 1:-1]
    laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre
    return jnp.sum((laplacian + centre * (1 - centre**2)) ** 2)


def gravity(positions: Array, masses: Array) -> Array:
    r2 = jnp.sum((positions[:, None] - positions) ** 2, 2)
    return -0.5 * jnp.sum(masses[:, None] * masses / jnp.sqrt(r2 + 0.01))


def lennard_jones(displacements: Array) -> Array:
    side, spacing, cutoff = 7, 1.1, 2.5
    box = side * spacing
    positions = spacing * np.indices((side,) * 3).reshape(3, -1).T + displacements
    offsets = positions[:, None] - positions
    r2 = jnp.sum((offsets - box * jnp.round(offsets / box)) ** 2, 2)
    near = (r2 > 0) & (r2 < cutoff**2)
    attraction = jnp.where(near, r2, 1) ** -3
    return 2 * jnp.sum(jnp.where(near, attraction**2 - attraction, 0))


def counts(
    slopes: Array, intercepts: Array, shape: Array, features: Array, groups: Array, counts: Array
) -> Array:
    log_mean, lgamma = features @ slopes + intercepts[groups], jax.lax.lgamma
    ways = lgamma(counts + shape) - lgamma(shape) - lgamma(counts.astype(float) + 1)
    powers = shape * jnp.log(shape) + counts * log_mean
    return jnp.sum(ways + powers - (counts + shape) * jnp.log(shape + jnp.exp(log_mean)))


def burgers(start: Array, viscosity: Array, observed: Array, unroll: int) -> Array:
    def step(u: Array, _: None) -> Array:
        behind, ahead = u - jnp.roll(u, 1), jnp.roll(u, -1) - u
        return u + 0.2 * (viscosity * (ahead - behind) - u * jnp.where(u > 0, behind, ahead)), None

    return jnp.sum((jax.lax.scan(step, start, length=400, unroll=unroll)[0] - observed) ** 2)


def epidemic(contacts: Array, rates: Array, cases: Array, unroll: int) -> Array:
    def step(groups: Array, _: None) -> Array:
        s, e, i = groups
        exposed, ill = s * (1 - jnp.exp(-contacts @ i)), rates[0] * e
        return (s - exposed, e + exposed - ill, i + ill - rates[1] * i), ill

    few = jnp.full(8, 0.001)
    expected = jax.lax.scan(step, (1 - 2 * few, few, few), length=200, unroll=unroll)[1]
    return jnp.sum(expected - cases * jnp.log(expected))


def answers(
    ability: Array,
    difficulty: Array,
    sharpness: Array,
    person: Array,
    question: Array,
    right: Array,
) -> Array:
    logits = sharpness[question] * (ability[person] - difficulty[question])
    return jnp.sum(jax.nn.softplus(logits) - right * logits)


def oscillators(coupling: Array, frequencies: Array, start: Array, unroll: int) -> Array:
    def step(phases: Array, _: None) -> Array:
        pull = jnp.sum(coupling * jnp.sin(phases - phases[:, None]), 1)
        return phases + 0.05 * (frequencies + pull), None

    return jnp.sum(1 - jnp.cos(jax.lax.scan(step, start, length=100, unroll=unroll)[0] - start))


def membrane(points: Array, corners: Array, rest: Array) -> Array:
    at = points[corners.reshape(-1, 3)]
    deformation = rest @ (at[:, 1:] - at[:, :1])
    stretch = jnp.sum(deformation**2, (1, 2))
    return jnp.sum(stretch - jnp.log1p(stretch) + 5 * (jnp.linalg.det(deformation) - 1) ** 2)


def smile(theta: Array, strikes: Array, years: Array, quotes: Array) -> Array:
    def errors(theta: Array) -> Array:
        level, slope, skew, centre, width = theta
        k = jnp.log(strikes) - centre
        deviation = jnp.sqrt(years * (level + slope * (skew * k + jnp.sqrt(k * k + width * width))))
        d = deviation / 2 - jnp.log(strikes) / deviation
        normal = jax.scipy.special.ndtr
        return (normal(d) - strikes * normal(d - deviation) - quotes,) * 2

    return jax.jacfwd(errors, has_aux=True)(theta)[::-1]


Forms = dict[str, Callable[..., Array]]


def with_gradient(loss: Callable[..., Array], parameters: int = 1) -> Forms:
    return {"jit": jax.value_and_grad(loss, range(parameters))}


def scanned(loss: Callable[..., Array], parameters: int = 1) -> Forms:
    return {
        f"unroll={n}": jax.value_and_grad(partial(loss, unroll=n), range(parameters))
        for n in (1, 4)
    }


PROGRAMS: dict[str, tuple[Inputs, Forms]] = {
    "recurrence": (
        Inputs().uniform(2, low=0.5, high=0.9).uniform(5000).uniform(5000),
        scanned(recurrence),
    ),
    "springs": (
        Inputs().uniform(10_000, 3).indices(160_000, 10_000).indices(160_000, 10_000),
        with_gradient(springs),
    ),
    "garch": (Inputs().uniform(4, low=0.1, high=0.45).uniform(10_000), scanned(garch)),
    "hidden_markov": (
        Inputs()
        .uniform(8, 8, low=0.01, high=0.24)
        .uniform(16, 8, low=0.01, high=0.12)
        .indices(2000, 16),
        scanned(hidden_markov, 2),
    ),
    "predator_prey": (
        Inputs().uniform(4, low=0.5, high=1.5).uniform(2000, 2, low=0.5, high=1.5),
        scanned(predator_prey),
    ),
    "reprojection": (
        Inputs()
        .uniform(50, 9, low=0.5, high=1)
        .uniform(2000, 3, low=-0.2, high=0.2)
        .indices(10_000, 50)
        .indices(10_000, 2000)
        .uniform(10_000, 2),
        {mode.__name__: partial(reprojection, mode=mode) for mode in (jax.jacfwd, jax.jacrev)},
    ),
    "mixture": (
        Inputs().uniform(8).uniform(8, 4).uniform(8, 4, high=0).uniform(10_000, 4),
        with_gradient(mixture, 3),
    ),
    "centres": (Inputs().uniform(16, 3).uniform(20_000, 3), with_gradient(centres)),
    "stencil": (Inputs().uniform(256, 256), with_gradient(stencil)),
    "gravity": (Inputs().uniform(512, 3).uniform(512, low=0.5, high=1.5), with_gradient(gravity)),
    "lennard_jones": (Inputs().uniform(343, 3, low=-0.1, high=0.1), with_gradient(lennard_jones)),
    "counts": (
        Inputs()
        .uniform(6, low=-0.5, high=0.5)
        .uniform(100, low=1, high=2)
        .uniform(low=2, high=4)
        .uniform(10_000, 6)
        .indices(10_000, 100)
        .indices(10_000, 20),
        with_gradient(counts, 3),
    ),
    "burgers": (
        Inputs().uniform(256).uniform(low=0.2, high=0.4).uniform(256),
        scanned(burgers, 2),
    ),
    "epidemic": (
        Inputs()
        .uniform(8, 8, low=0.01, high=0.07)
        .uniform(2, low=0.1, high=0.3)
        .uniform(200, 8, low=0, high=0.01),
        scanned(epidemic, 2),
    ),
    "answers": (
        Inputs()
        .uniform(2000)
        .uniform(200)
        .uniform(200, low=0.5, high=2)
        .indices(100_000, 2000)
        .indices(100_000, 200)
        .indices(100_000, 2),
        with_gradient(answers, 3),
    ),
    "oscillators": (
        Inputs().uniform(32, 32, low=0, high=0.1).uniform(32).uniform(32, low=-3, high=3),
        scanned(oscillators, 2),
    ),
    "membrane": (
        Inputs().uniform(10_000, 2).indices(60_000, 10_000).uniform(20_000, 2, 2),
        with_gradient(membrane),
    ),
    "smile": (
        Inputs()
        .uniform(5, low=0.1, high=0.4)
        .uniform(5000, low=0.7, high=1.4)
        .uniform(5000, low=0.1, high=2)
        .uniform(5000, low=0, high=0.3),
        {"jit": smile},
    ),
}


def time_jitted(form: str, function: Callable[..., Array], inputs: list[np.ndarray]) -> list[Array]:
    arguments, jitted = jax.block_until_ready(jax.device_put(inputs)), jax.jit(function)
    start = time.perf_counter()
    outputs = jax.tree.leaves(jax.block_until_ready(jitted(*arguments)))
    first = time.perf_counter() - start
    step_us = microseconds_per_call(lambda: jax.block_until_ready(jitted(*arguments)))
    report(form, step_us, first, map(np.asarray, outputs))
    return outputs


def time_loop(name: str, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
    """The call from Python adds about half a microsecond."""
    library, seconds = compile_for_this_cpu(Path(__file__).with_name("loops.cc").read_text(), "c++")
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in inputs + outputs]
    loop = partial(library[name.title().replace("_", "")], *pointers)
    report("loop", microseconds_per_call(loop), seconds, outputs)


if __name__ == "__main__":
    given, forms = PROGRAMS[sys.argv[1]]
    for title, program in forms.items():
        results = time_jitted(title, program, given.arrays)
    time_loop(sys.argv[1], given.arrays, [np.zeros(result.shape) for result in results])
