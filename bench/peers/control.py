"""Times CasADi's C on a program of bench/control.cc, and prints a JSON line for each form.

usage: control.py NAME

CasADi stores matrices by columns, so each matrix here comes in and goes out transposed.
"""

import ctypes
import sys
import time
from collections.abc import Callable
from functools import partial

import casadi as ca
import numpy as np
from problem import Inputs, compile_for_this_cpu, report, rk4
from time_peer import microseconds_per_call
from workloads import Array

GRAVITY = 9.81
# Calls the function from C, so that Python adds nothing to its time.
REPEAT = """
void repeat(long calls, const double** arg, double** res, casadi_int* iw, double* w) {
  int (*volatile opaque)(const double**, double**, casadi_int*, double*, int) = program;
  while (calls--) opaque(arg, res, iw, w, 0);
}
"""


def function(inputs: list[Array], outputs: list[Array], name: str = "program") -> ca.Function:
    return ca.Function(name, inputs, outputs, {"cse": True, "der_options": {"cse": True}})


def with_jacobian(y: Array, x: Array, forward: bool = True) -> ca.Function:
    jacobian = ca.jacobian(y, x, {"allow_forward": forward})
    return function([x], [ca.densify(y), ca.densify(jacobian.T)])


def fold(step: ca.Function, unroll: int, start: Array, rows: Array, *shared: Array) -> Array:
    """The last state of step(state, row, *shared), with `unroll` steps in each turn of the loop."""
    state, chunk = ca.SX.sym("state", step.size1_in(0)), ca.SX.sym("chunk", rows.size1(), unroll)
    others, after = step.sx_in()[2:], state
    for row in ca.horzsplit(chunk):
        after = step(after, row, *others)
    # One level of calls: by default they nest, and a gradient repeats the steps at each level.
    loop = function([state, chunk, *others], [after], "chunk").mapaccum(
        rows.size2() // unroll, {"base": -1}
    )
    return loop(start, rows, *shared)[:, -1]


def solve_positive(a: Array, b: Array) -> Array:
    """Takes fewer operations than solve(), which uses QR."""
    return ca.ldl_solve(b, *ca.ldl(ca.tril2symm(ca.tril(a))))


def quadrotor_rates(state: Array, thrusts: Array) -> Array:
    mass, arm, yaw, drag, jx, jy, jz = 0.9, 0.17, 0.016, 0.1, 0.007, 0.008, 0.012
    s, x, y, z, vx, vy, vz, p, q, r = ca.vertsplit(state[3:])
    front, left, back, right = ca.vertsplit(thrusts)
    lift = ca.sum1(thrusts) / mass
    return ca.vertcat(
        state[7:10],
        -0.5 * (x * p + y * q + z * r),
        0.5 * (s * p + y * r - z * q),
        0.5 * (s * q + z * p - x * r),
        0.5 * (s * r + x * q - y * p),
        2 * (x * z + s * y) * lift - drag * vx,
        2 * (y * z - s * x) * lift - drag * vy,
        (1 - 2 * (x * x + y * y)) * lift - GRAVITY - drag * vz,
        (arm * (left - right) - (jz - jy) * q * r) / jx,
        (arm * (back - front) - (jx - jz) * r * p) / jy,
        (yaw * (front - left + back - right) - (jy - jx) * p * q) / jz,
    )


def quadrotor() -> ca.Function:
    z = ca.SX.sym("z", 17)
    return with_jacobian(rk4(lambda x: quadrotor_rates(x, z[13:]), z[:13], 0.02), z, forward=False)


def kalman(unroll: int) -> ca.Function:
    def model(kind: Array) -> list[Array]:
        return [kind.sym("a", 4, 4), kind.sym("q", 4), kind.sym("r", 2), kind.sym("h", 4, 2)]

    state, measured, (at, q, r, ht) = ca.SX.sym("state", 21), ca.SX.sym("y", 2), model(ca.SX)
    mean = at.T @ state[:4]
    covariance = at.T @ state[4:20].reshape((4, 4)) @ at + ca.diag(q)
    cross = ht.T @ covariance
    root = ca.chol(ca.tril2symm(ca.tril(cross @ ht + ca.diag(r)))).T
    surprise, gain = ca.solve(root, measured - ht.T @ mean), ca.solve(root, cross)
    after = ca.vertcat(
        mean + gain.T @ surprise,
        ca.vec(covariance - gain.T @ gain),
        state[20] + 0.5 * ca.sumsqr(surprise) + ca.sum1(ca.log(ca.diag(root))),
    )
    step = function([state, measured, at, q, r, ht], [after], "step")
    given, measurements = model(ca.MX), ca.MX.sym("measurements", 2, 1000)
    start = ca.vertcat(np.zeros(4), np.eye(4).ravel(), 0)
    loss = fold(step, unroll, start, measurements, *given)[20]
    gradients = ca.reverse([loss], given[:3], [[1]])[0]
    return function([*given, measurements], [loss, *gradients])


def arm() -> ca.Function:
    links = [
        (0, 0.333, 1, 0),
        (0, 0, 0, -1),
        (0, 0.316, 0, 1),
        (0.0825, 0, 0, 1),
        (-0.0825, 0.384, 0, -1),
        (0, 0, 0, 1),
        (0.088, 0.107, 0, 1),
    ]
    angles, pose = ca.SX.sym("angles", 7), ca.SX.eye(4)
    for angle, (a, d, ct, st) in zip(ca.vertsplit(angles), links, strict=True):
        c, s = ca.cos(angle), ca.sin(angle)
        pose = pose @ ca.blockcat(
            [
                [c, -s, 0, a],
                [s * ct, c * ct, -st, -d * st],
                [s * st, c * st, ct, d * ct],
                [0, 0, 0, 1],
            ]
        )
    return with_jacobian(ca.vec(pose[:3, :].T), angles)


def spatial(diagonal: Array, corner: Array) -> Array:
    return ca.blockcat(diagonal, ca.SX(3, 3), corner, diagonal)


def chain(joints: int = 5) -> ca.Function:
    def shift(*offset: float) -> Array:
        return spatial(ca.SX.eye(3), -ca.skew(ca.SX(offset)))

    z = ca.SX.sym("z", 3 * joints)
    angles, rates, torques = ca.vertsplit(z, joints)
    to_centre = shift(0.15, 0.02, 0.05)
    inertia = to_centre.T @ ca.diag([0.02, 0.03, 0.04, 2, 2, 2]) @ to_centre
    axis, acceleration = ca.SX([0, 0, 1, 0, 0, 0]), ca.SX([0, 0, 0, 0, 0, GRAVITY])
    jacobian, mass, bias = ca.SX(6, joints), ca.SX(joints, joints), ca.SX(joints, 1)
    for joint in range(joints):
        c, s = ca.cos(angles[joint]), ca.sin(angles[joint])
        turn = ca.blockcat([[c, 0, s], [-s, 0, c], [0, -1, 0]])
        transform = spatial(turn, ca.SX(3, 3)) @ shift(0.3, 0, 0.1)
        jacobian = transform @ jacobian + axis @ ca.SX.eye(joints)[joint, :]
        velocity = jacobian @ rates
        cross = spatial(ca.skew(velocity[:3]), ca.skew(velocity[3:]))
        acceleration = transform @ acceleration + cross @ axis * rates[joint]
        mass += jacobian.T @ (inertia @ jacobian)
        bias += jacobian.T @ (inertia @ acceleration - cross.T @ (inertia @ velocity))
    return with_jacobian(solve_positive(mass, torques - bias), z)


def cartpole_rates(state: Array, force: Array) -> Array:
    cart, pole, length = 1, 0.3, 0.5
    angle, speed, spin = ca.vertsplit(state[1:])
    c, s = ca.cos(angle), ca.sin(angle)
    push = (force + pole * s * (length * spin**2 + GRAVITY * c)) / (cart + pole * s**2)
    return ca.vertcat(speed, spin, push, -(push * c + GRAVITY * s) / length)


def cartpole_stage() -> tuple[Array, Array]:
    knot = ca.SX.sym("knot", 5)
    return knot, rk4(lambda x: cartpole_rates(x, knot[4]), knot[:4], 0.05)


# These two differentiate one stage and place its blocks by hand, as solvers for control do. That is
# twice as fast as CasADi's derivative of the whole, and all stages as one SX are too much for gcc.
def cartpole_jacobian() -> ca.Function:
    (knot, reached), following = cartpole_stage(), ca.SX.sym("following", 4)
    block = ca.jacobian(reached - following, ca.vertcat(knot, following)).T
    stage = function([knot, following], [reached - following, block], "stage")
    knots = ca.MX.sym("knots", 5, 51)
    defects, blocks = stage.map(50)(knots[:, :-1], knots[:4, 1:])
    rows, columns = np.array(blocks.sparsity().get_triplet())
    pattern = ca.Sparsity.triplet(255, 200, list(rows + 5 * (columns // 4)), list(columns))
    return function([knots], [defects, ca.sparsity_cast(blocks, pattern)])


def cartpole_hessian() -> ca.Function:
    (knot, reached), multiplier = cartpole_stage(), ca.SX.sym("multiplier", 4)
    weights = ca.DM([1, 10, 0.1, 0.1, 0.01])
    hessian = ca.hessian(ca.dot(weights, knot**2) + ca.dot(multiplier, reached), knot)[0]
    knots, multipliers = ca.MX.sym("knots", 5, 51), ca.MX.sym("multipliers", 4, 50)
    blocks = function([knot, multiplier], [hessian], "stage").map(50)(knots[:, :-1], multipliers)
    blocks = ca.horzcat(blocks, ca.diag(2 * weights))
    pattern = ca.diagcat(*ca.horzsplit(blocks.sparsity(), 5))
    return function([knots, multipliers], [ca.sparsity_cast(blocks, pattern)])


def vehicle_rates(state: Array, controls: Array) -> Array:
    def tyre(slip: Array) -> Array:
        return 7000 * ca.sin(1.3 * ca.atan(8 * slip))

    mass, inertia, to_front, to_rear = 1500, 2500, 1.2, 1.4
    heading, vx, vy, yaw = ca.vertsplit(state[2:])
    throttle, steering = ca.vertsplit(controls)
    front = tyre(steering - ca.atan2(vy + to_front * yaw, vx))
    rear = tyre(-ca.atan2(vy - to_rear * yaw, vx))
    return ca.vertcat(
        vx * ca.cos(heading) - vy * ca.sin(heading),
        vx * ca.sin(heading) + vy * ca.cos(heading),
        yaw,
        throttle - front * ca.sin(steering) / mass + vy * yaw,
        (rear + front * ca.cos(steering)) / mass - vx * yaw,
        (to_front * front * ca.cos(steering) - to_rear * rear) / inertia,
    )


def vehicle(kind: Array) -> ca.Function:
    cruise, weights = ca.DM([0, 0, 0, 15, 0, 0]), ca.DM([0, 1, 5, 0.5, 0.1, 0.1])
    state, control = ca.SX.sym("state", 7), ca.SX.sym("control", 2)
    after = rk4(lambda x: vehicle_rates(x, control), state[:6], 0.05)
    so_far = state[6] + ca.dot(weights, (after - cruise) ** 2) + ca.sumsqr(control)
    step = function([state, control], [ca.vertcat(after, so_far)], "step")
    offset, controls = kind.sym("offset", 6), kind.sym("controls", 2, 40)
    cost = fold(step, 1, ca.vertcat(cruise + offset, 0), controls)[6]
    return function([offset, controls], [cost, ca.gradient(cost, controls)])


def riccati() -> ca.Function:
    def stage(kind: Array, count: int) -> list[Array]:
        shapes = {"a": (8, 8), "b": (3, 8), "by_state": (8, 1), "by_control": (3, 1)}
        return [kind.sym(name, rows, count * columns) for name, (rows, columns) in shapes.items()]

    def backwards(blocks: Array) -> Array:
        return ca.horzcat(*ca.horzsplit_n(blocks, 50)[::-1])

    cost_to_go, (at, bt, by_state, by_control) = ca.SX.sym("cost_to_go", 8, 9), stage(ca.SX, 1)
    vxx, vx = ca.tril2symm(ca.tril(cost_to_go[:, :8])), cost_to_go[:, 8]
    qxx, qux = ca.SX.eye(8) + at @ (vxx @ at.T), bt @ (vxx @ at.T)
    factors = ca.ldl(ca.tril2symm(ca.tril(ca.SX.eye(3) + bt @ (vxx @ bt.T))))
    gain = -ca.ldl_solve(qux, *factors)
    feedforward = -ca.ldl_solve(by_control + bt @ vx, *factors)
    # One triangle of the Hessian is enough, where C++ computes both and averages them.
    before = ca.horzcat(
        ca.tril2symm(ca.tril(qxx + qux.T @ gain)), by_state + at @ vx + qux.T @ feedforward
    )
    step = function(
        [cost_to_go, at, bt, by_state, by_control], [before, gain.T, feedforward], "step"
    )
    stages = stage(ca.MX, 50)
    _, *outputs = step.mapaccum(50, {"base": -1})(np.eye(8, 9), *map(backwards, stages))
    return function(stages, [backwards(output) for output in outputs])


def policy() -> ca.Function:
    def network(kind: Array) -> list[Array]:
        shapes = {"w1": (4, 16), "b1": (16, 1), "w2": (16, 16), "b2": (16, 1), "w3": (16, 1)}
        return [kind.sym(name, *shape) for name, shape in shapes.items()]

    state, (w1t, b1, w2t, b2, w3) = ca.SX.sym("state", 5), network(ca.SX)
    force = ca.dot(w3, ca.tanh(w2t.T @ ca.tanh(w1t.T @ state[:4] + b1) + b2))
    after = state[:4] + 0.02 * cartpole_rates(state[:4], force)
    after = ca.vertcat(after, state[4] + ca.sumsqr(after) + 0.1 * force**2)
    step = function([state, ca.SX.sym("none", 0), w1t, b1, w2t, b2, w3], [after], "step")
    weights, start = network(ca.MX), ca.MX.sym("start", 4)
    cost = fold(step, 1, ca.vertcat(start, 0), ca.MX(0, 100), *weights)[4]
    return function([*weights, start], [cost, *ca.reverse([cost], weights, [[1]])[0]])


def reactor() -> ca.Function:
    root, last, factors = (ca.SX.sym(name, 3) for name in ("root", "last", "factors"))
    (a, b, c), (k1, k2, k3) = ca.vertsplit(root), ca.vertsplit(factors)
    supply, yielded = 0.04 * k1 * a - 1e4 * k3 * b * c, 3e7 * k2 * b**2
    error = root - last - 0.1 * ca.vertcat(-supply, supply - yielded, yielded)
    residual = function([root, last, factors], [error], "residual")
    newton = ca.rootfinder("newton", "fast_newton", residual, {"abstol": 1e-12, "max_iter": 50})
    so_far = ca.SX.sym("so_far", 3, 3)
    onward = ca.solve(ca.jacobian(error, root), so_far - ca.jacobian(error, factors))
    propagate = function([root, last, factors, so_far], [onward], "propagate")

    amounts, sensitivity, given = ca.MX.sym("x", 3), ca.MX.sym("s", 3, 3), ca.MX.sym("given", 3)
    after = newton(amounts, amounts, given)
    outputs = [after, propagate(after, amounts, given, sensitivity)]
    step = function([amounts, sensitivity, given], outputs, "step")
    path, sensitivities = step.mapaccum("steps", 100, 2, {"base": -1})([1, 0, 0], 0, given)
    return function([given], [path[:, -1], sensitivities[:, -3:].T])


def strapdown(state: Array, reading: Array, dt: float = 0.01) -> Array:
    velocity, s, v, force, rates = state[3:6], state[6], state[7:], reading[:3], reading[3:]
    twice = 2 * ca.cross(v, force)
    acceleration = force + s * twice + ca.cross(v, twice) - ca.DM([0, 0, GRAVITY])
    attitude = ca.vertcat(
        s - dt / 2 * ca.dot(v, rates), v + dt / 2 * (s * rates + ca.cross(v, rates))
    )
    return ca.vertcat(
        state[:3] + dt * velocity, velocity + dt * acceleration, attitude / ca.norm_2(attitude)
    )


def navigation() -> ca.Function:
    shapes = {"state": (10,), "root": (10, 10), "reading": (6,), "beacons": (3, 4), "ranges": (4,)}
    state, root, reading, beacons, ranges = given = [ca.SX.sym(n, *s) for n, s in shapes.items()]
    predicted = strapdown(state, reading)
    spread = ca.jacobian(predicted, state) @ root.T
    covariance = spread @ spread.T + 0.01 * ca.SX.eye(10)
    expected = ca.sqrt(ca.sum1((beacons - state[:3]) ** 2)).T
    expected, h = ca.substitute([expected, ca.jacobian(expected, state)], [state], [predicted])
    cross = h @ covariance
    gain = solve_positive(cross @ h.T + 0.1 * ca.SX.eye(4), cross)
    after = ca.tril2symm(ca.tril(covariance - gain.T @ cross))
    return function(given, [predicted + gain.T @ (ranges - expected), after])


def pendulum() -> ca.Function:
    angles, rates, lengths = ca.SX.sym("angles", 4), ca.SX.sym("rates", 4), [0.5, 0.4, 0.3, 0.2]
    across, up = lengths * ca.cos(angles), lengths * ca.sin(angles)
    speeds = ca.cumsum(across * rates) ** 2 + ca.cumsum(up * rates) ** 2
    lagrangian = ca.dot(ca.DM([1, 0.8, 0.6, 0.4]), 0.5 * speeds + GRAVITY * ca.cumsum(across))
    momenta = ca.gradient(lagrangian, rates)
    forces = ca.gradient(lagrangian, angles) - ca.jtimes(momenta, angles, rates)
    accelerations = solve_positive(ca.jacobian(momenta, rates), forces)
    return with_jacobian(accelerations, ca.vertcat(angles, rates))


def with_sensitivity(state: Array, after: Array, by: Array, row: Array) -> ca.Function:
    """A step that carries its Jacobian by `by` along, which beats differentiating the loop."""
    so_far = ca.SX.sym("so_far", state.numel(), 6)
    onward = ca.jtimes(after, ca.vertcat(state, by), ca.vertcat(so_far, np.eye(6)[: by.numel()]))
    carried = [ca.vertcat(x, ca.vec(slopes.T)) for x, slopes in ((state, so_far), (after, onward))]
    return function([carried[0], row, by], [carried[1]], "step")


def orbit_rates(state: Array) -> Array:
    position, velocity = state[:3], state[3:]
    r = ca.norm_2(position)
    flattening = 1.5e-3 / r**2 * (ca.DM([1, 1, 3]) - 5 * (position[2] / r) ** 2)
    drag = 1e-3 * ca.exp(50 * (1 - r)) * ca.norm_2(velocity)
    return ca.vertcat(velocity, -position / r**3 * (1 + flattening) - drag * velocity)


def orbit() -> ca.Function:
    state, offset = ca.SX.sym("state", 6), ca.MX.sym("offset", 6)
    after = rk4(orbit_rates, state, 0.05)
    step = with_sensitivity(state, after, ca.SX.sym("by", 0), ca.SX.sym("row", 0))
    start = ca.vertcat(offset + ca.DM([1.1, 0, 0, 0, 0.7, 0.7]), np.eye(6).ravel())
    end = fold(step, 1, start, ca.MX(0, 100), ca.MX(0, 1))
    return function([offset], [end[:6], end[6:]])


def unicycle() -> ca.Function:
    controls, obstacles = ca.SX.sym("controls", 2, 15), ca.SX.sym("obstacles", 2, 3)
    state, cost = ca.SX(3, 1), ca.SX(0)
    for control in ca.horzsplit(controls):
        speed, turn = ca.vertsplit(control)
        state += 0.1 * ca.vertcat(speed * ca.cos(state[2]), speed * ca.sin(state[2]), turn)
        danger = ca.sum2(ca.exp(-4 * ca.sum1((obstacles - state[:2]) ** 2)))
        cost += ca.sumsqr(state[:2] - 1) + danger + 0.1 * ca.sumsqr(control)
    hessian, gradient = ca.hessian(cost, ca.vec(controls))
    return function([controls, obstacles], [cost, gradient, ca.densify(hessian)])


def preintegration(dt: float = 0.005) -> ca.Function:
    sums, biases, row = ca.SX.sym("sums", 15), ca.SX.sym("biases", 6), ca.SX.sym("row", 6)
    attitude, velocity, position = sums[:9].reshape((3, 3)).T, sums[9:12], sums[12:]
    acceleration, turn = attitude @ (row - biases)[:3], dt * (row - biases)[3:]
    angle = ca.norm_2(turn)
    axis = ca.skew(turn / angle)
    rotation = ca.SX.eye(3) + ca.sin(angle) * axis + (1 - ca.cos(angle)) * (axis @ axis)
    after = ca.vertcat(
        ca.vec((attitude @ rotation).T),
        velocity + dt * acceleration,
        position + dt * velocity + dt * dt / 2 * acceleration,
    )
    given, readings = ca.MX.sym("biases", 6), ca.MX.sym("readings", 6, 50)
    start = np.concatenate([np.eye(3).ravel(), np.zeros(6 + 15 * 6)])
    end = fold(with_sensitivity(sums, after, biases, row), 1, start, readings, given)
    return function([given, readings], [end[:15], end[15:]])


SMALL, NOISE = {"low": -0.1, "high": 0.1}, {"low": 0.1, "high": 0.5}
HALF = {"low": -0.5, "high": 0.5}
PROGRAMS: dict[str, tuple[Inputs, dict[str, Callable[[], ca.Function]]]] = {
    "quadrotor": (Inputs().uniform(17), {"SX": quadrotor}),
    "kalman": (
        Inputs()
        .uniform(4, 4, **HALF)
        .uniform(4, **NOISE)
        .uniform(2, **NOISE)
        .uniform(2, 4)
        .uniform(1000, 2),
        {"mapaccum": partial(kalman, 5)},
    ),
    "arm": (Inputs().uniform(7), {"SX": arm}),
    "chain": (Inputs().uniform(3, 5), {"SX": chain}),
    "cartpole_jacobian": (Inputs().uniform(51, 5), {"map": cartpole_jacobian}),
    "cartpole_hessian": (Inputs().uniform(51, 5).uniform(50, 4), {"map": cartpole_hessian}),
    "vehicle": (
        Inputs().uniform(6, **SMALL).uniform(40, 2, **SMALL),
        {"SX": partial(vehicle, ca.SX), "mapaccum": partial(vehicle, ca.MX)},
    ),
    "riccati": (
        Inputs().uniform(50, 8, 8, **HALF).uniform(50, 8, 3).uniform(50, 8).uniform(50, 3),
        {"mapaccum": riccati},
    ),
    "policy": (
        Inputs()
        .uniform(16, 4, **HALF)
        .uniform(16, **HALF)
        .uniform(16, 16, **HALF)
        .uniform(16, **HALF)
        .uniform(16, **HALF)
        .uniform(4),
        {"mapaccum": policy},
    ),
    "reactor": (Inputs().uniform(3, low=0.5, high=1.5), {"fast_newton": reactor}),
    "navigation": (
        Inputs()
        .uniform(10)
        .uniform(10, 10)
        .uniform(6)
        .uniform(4, 3, low=-10, high=10)
        .uniform(4, low=5, high=15),
        {"SX": navigation},
    ),
    "pendulum": (Inputs().uniform(2, 4), {"SX": pendulum}),
    "orbit": (Inputs().uniform(6, low=-0.01, high=0.01), {"mapaccum": orbit}),
    "unicycle": (Inputs().uniform(15, 2).uniform(3, 2), {"SX": unicycle}),
    "preintegration": (Inputs().uniform(6, **SMALL).uniform(50, 6), {"mapaccum": preintegration}),
}


def time_generated(form: str, build: Callable[[], ca.Function], inputs: list[np.ndarray]) -> None:
    start = time.process_time()
    f = build()
    generator = ca.CodeGenerator("program")
    generator.add(f)
    source = generator.dump() + REPEAT
    generating = time.process_time() - start
    library, compiling = compile_for_this_cpu(source, "c")

    outputs = [np.zeros(f.nnz_out(i)) for i in range(f.n_out())]
    memory = (
        (ctypes.c_void_p * f.sz_arg())(*(x.ctypes.data for x in inputs)),
        (ctypes.c_void_p * f.sz_res())(*(y.ctypes.data for y in outputs)),
        (ctypes.c_longlong * f.sz_iw())(),
        (ctypes.c_double * f.sz_w())(),
    )

    def microseconds(calls: int, window: float) -> float:
        call = partial(library.repeat, ctypes.c_long(calls), *memory)
        return microseconds_per_call(call, window) / calls

    step_us = microseconds(1 + int(1000 / microseconds(1, 0.002)), 0.15)
    dense = [ca.DM(f.sparsity_out(i), y).full().T for i, y in enumerate(outputs)]
    report(form, step_us, generating + compiling, dense)


if __name__ == "__main__":
    given, forms = PROGRAMS[sys.argv[1]]
    for name, builder in forms.items():
        time_generated(name, builder, given.arrays)
