// What controllers and estimators evaluate in their loops. peers/control.py has each in CasADi.
#include "problem.h"

namespace pullback::bench {
namespace {

constexpr double kGravity = 9.81;

// The state is position, attitude as a quaternion, velocity and body rates.
Value QuadrotorRates(Value state, Value thrusts) {
  constexpr double kMass = 0.9, kArm = 0.17, kYaw = 0.016, kDrag = 0.1;
  constexpr double kJx = 0.007, kJy = 0.008, kJz = 0.012;
  const auto [s, x, y, z, vx, vy, vz, p, q, r] = Unstack<10>(Slice(state, {.start = 3}));
  const auto [front, left, back, right] = Unstack<4>(thrusts);
  const Value lift = Sum(thrusts) / kMass;
  return Stack({vx, vy, vz, -0.5 * (x * p + y * q + z * r), 0.5 * (s * p + y * r - z * q),
                0.5 * (s * q + z * p - x * r), 0.5 * (s * r + x * q - y * p),
                2 * (x * z + s * y) * lift - kDrag * vx, 2 * (y * z - s * x) * lift - kDrag * vy,
                (1 - 2 * (x * x + y * y)) * lift - kGravity - kDrag * vz,
                (kArm * (left - right) - (kJz - kJy) * q * r) / kJx,
                (kArm * (back - front) - (kJx - kJz) * r * p) / kJy,
                (kYaw * (front - left + back - right) - (kJy - kJx) * p * q) / kJz});
}

// One step, and its Jacobian by the state and the thrusts.
Values Quadrotor(Problem& p) {
  const Value z = p.Input("z", {17});
  const Value thrusts = Slice(z, {.start = 13});
  const Value next =
      Rk4([&](Value x) { return QuadrotorRates(x, thrusts); }, Slice(z, {.stop = 13}), 0.02);
  return {next, Jacobian(next, z)};
}

// The negative log-likelihood of 1,000 pairs of measurements, and its gradient by the model.
Values Kalman(Problem& p) {
  const Value a = p.Input("a", {4, 4}, -0.5, 0.5);
  const Value q = p.Input("q", {4}, 0.1, 0.5);
  const Value r = p.Input("r", {2}, 0.1, 0.5);
  const Value h = p.Input("h", {2, 4});
  const Value measurements = p.Input("measurements", {1000, 2});
  const auto step = [&](const Values& carries, const Values& rows) {
    const Value mean = MatMul(a, carries[0]);
    const Value covariance =
        MatMul(MatMul(a, carries[1]), a, {.transpose_b = true}) + DiagonalMatrix(q);
    const Value cross = MatMul(h, covariance);
    const Value root = Cholesky(MatMul(cross, h, {.transpose_b = true}) + DiagonalMatrix(r));
    const Value surprise = TriangularSolve(root, rows[0] - MatMul(h, mean));
    const Value gain = TriangularSolve(root, cross);
    return ScanResult{{mean + MatMul(surprise, gain),
                       covariance - MatMul(gain, gain, {.transpose_a = true}),
                       carries[2] + 0.5 * Sum(Square(surprise)) + Sum(Log(Diagonal(root)))}};
  };
  const Values start = {p.graph.Full({4}, 0, kFloat64), p.graph.Eye(4, kFloat64),
                        p.graph.Full({}, 0, kFloat64)};
  const Value loss = Scan(start, {measurements}, step).carries[2];
  const auto [da, dq, dr] = Grad(loss, a, q, r);
  return {loss, da, dq, dr};
}

// The pose of a 7-joint arm's hand, and its Jacobian.
Values Arm(Problem& p) {
  // Modified Denavit-Hartenberg parameters: a, d, and the cosine and sine of the twist.
  constexpr std::array<std::array<double, 4>, 7> kLinks = {{{0, 0.333, 1, 0},
                                                            {0, 0, 0, -1},
                                                            {0, 0.316, 0, 1},
                                                            {0.0825, 0, 0, 1},
                                                            {-0.0825, 0.384, 0, -1},
                                                            {0, 0, 0, 1},
                                                            {0.088, 0.107, 0, 1}}};
  const Value angles = p.Input("angles", {7});
  Value pose = p.graph.Eye(4, kFloat64);
  for (int joint = 0; const auto& [a, d, ct, st] : kLinks) {
    const Value angle = Select(angles, 0, joint++);
    const Value c = Cos(angle);
    const Value s = Sin(angle);
    pose = MatMul(pose, p.Matrix({{c, -s, 0, a},
                                  {s * ct, c * ct, -st, -d * st},
                                  {s * st, c * st, ct, d * ct},
                                  {0, 0, 0, 1}}));
  }
  const Value hand = Slice(pose, {.stop = 3});
  return {hand, Jacobian(hand, angles)};
}

// [[diagonal, 0], [corner, diagonal]]: the form of spatial transforms and cross products.
Value Spatial(Value diagonal, Value corner) {
  return Concat({Concat({diagonal, ZerosLike(diagonal)}, 1), Concat({corner, diagonal}, 1)}, 0);
}

// The joint accelerations of five rigid bodies in space, in Featherstone's notation, and their
// Jacobian by the angles, the rates and the torques.
Values Chain(Problem& p) {
  constexpr int kJoints = 5;
  const Value z = p.Input("z", {3, kJoints});
  const auto [angles, rates, torques] = Unstack<3>(z);
  const auto shift = [&](const std::vector<double>& offset) {
    return Spatial(p.graph.Eye(3, kFloat64), -Skew(p, p.Vector(offset)));
  };
  const Value to_centre = shift({0.15, 0.02, 0.05});
  const Value inertia =
      MatMul(Transpose(to_centre) * p.Vector({0.02, 0.03, 0.04, 2, 2, 2}), to_centre);
  const Value axis = p.Vector({0, 0, 1, 0, 0, 0});
  Value jacobian = p.graph.Full({6, kJoints}, 0, kFloat64);
  Value acceleration = p.Vector({0, 0, 0, 0, 0, kGravity});
  Value mass = p.graph.Full({kJoints, kJoints}, 0, kFloat64);
  Value bias = ZerosLike(torques);
  for (int joint = 0; joint < kJoints; ++joint) {
    const Value c = Cos(Select(angles, 0, joint));
    const Value s = Sin(Select(angles, 0, joint));
    // A quarter turn about x, and then the joint's about z.
    const Value turn = p.Matrix({{c, 0, s}, {-s, 0, c}, {0, -1, 0}});
    const Value transform = MatMul(Spatial(turn, ZerosLike(turn)), shift({0.3, 0, 0.1}));
    jacobian = MatMul(transform, jacobian) +
               Unsqueeze(axis, 1) * Select(p.graph.Eye(kJoints, kFloat64), 0, joint);
    const Value velocity = MatMul(jacobian, rates);
    const Value cross =
        Spatial(Skew(p, Slice(velocity, {.stop = 3})), Skew(p, Slice(velocity, {.start = 3})));
    acceleration = MatMul(transform, acceleration) + MatMul(cross, axis) * Select(rates, 0, joint);
    const Value force = MatMul(inertia, acceleration) - MatMul(MatMul(inertia, velocity), cross);
    mass += MatMul(jacobian, MatMul(inertia, jacobian), {.transpose_a = true});
    bias += MatMul(force, jacobian);
  }
  const Value accelerations = Solve(mass, torques - bias);
  return {accelerations, Jacobian(accelerations, z)};
}

Value CartPoleRates(Value state, Value force) {
  constexpr double kCart = 1, kPole = 0.3, kLength = 0.5;
  const auto [angle, speed, spin] = Unstack<3>(Slice(state, {.start = 1}));
  const Value c = Cos(angle);
  const Value s = Sin(angle);
  const Value push =
      (force + kPole * s * (kLength * Square(spin) + kGravity * c)) / (kCart + kPole * Square(s));
  return Stack({speed, spin, push, -(push * c + kGravity * s) / kLength});
}

// Multiple shooting. Each knot is a state and then a force.
Value CartPoleDefects(Value knots) {
  const Value reached = Vmap(Slice(knots, {.stop = -1}), [](Value knot) {
    const Value force = Select(knot, 0, 4);
    return Rk4([&](Value x) { return CartPoleRates(x, force); }, Slice(knot, {.stop = 4}), 0.05);
  });
  return reached - Slice(Slice(knots, {.start = 1}), {.axis = 1, .stop = 4});
}

Values CartPoleJacobian(Problem& p) {
  const Value knots = p.Input("knots", {51, 5});
  const Value defects = CartPoleDefects(knots);
  return {defects, p.Nonzeros(SparseJacobian(defects, knots))};
}

Values CartPoleHessian(Problem& p) {
  const Value knots = p.Input("knots", {51, 5});
  const Value multipliers = p.Input("multipliers", {50, 4});
  const Value cost = Sum(p.Vector({1, 10, 0.1, 0.1, 0.01}) * Square(knots));
  return {p.Nonzeros(SparseHessian(cost + Dot(multipliers, CartPoleDefects(knots)), knots))};
}

// A bicycle model with Pacejka's tyres. The controls are acceleration and steering.
Value VehicleRates(Value state, Value controls) {
  constexpr double kMass = 1500, kInertia = 2500, kFront = 1.2, kRear = 1.4;
  const auto [heading, vx, vy, yaw] = Unstack<4>(Slice(state, {.start = 2}));
  const auto [throttle, steering] = Unstack<2>(controls);
  const auto tyre = [](Value slip) { return 7000 * Sin(1.3 * Atan(8 * slip)); };
  const Value front = tyre(steering - Atan2(vy + kFront * yaw, vx));
  const Value rear = tyre(-Atan2(vy - kRear * yaw, vx));
  return Stack({vx * Cos(heading) - vy * Sin(heading), vx * Sin(heading) + vy * Cos(heading), yaw,
                throttle - front * Sin(steering) / kMass + vy * yaw,
                (rear + front * Cos(steering)) / kMass - vx * yaw,
                (kFront * front * Cos(steering) - kRear * rear) / kInertia});
}

// Single shooting: the cost of keeping to a lane for 40 steps, and its gradient by the controls.
Values Vehicle(Problem& p) {
  const Value cruise = p.Vector({0, 0, 0, 15, 0, 0});
  const Value start = cruise + p.Input("offset", {6}, -0.1, 0.1);
  const Value controls = p.Input("controls", {40, 2}, -0.1, 0.1);
  const auto step = [&](const Values& state, const Values& rows) {
    const Value next = Rk4([&](Value x) { return VehicleRates(x, rows[0]); }, state[0], 0.05);
    return ScanResult{{next}, {Sum(p.Vector({0, 1, 5, 0.5, 0.1, 0.1}) * Square(next - cruise))}};
  };
  const Value cost = Sum(Scan({start}, {controls}, step).outputs[0]) + Sum(Square(controls));
  return {cost, Grad(cost, controls)};
}

// The backward pass of iLQR over 50 stages of 8 states and 3 controls, with unit weights: the
// feedback gains and the feedforward steps.
Values Riccati(Problem& p) {
  const Value state_weights = p.graph.Eye(8, kFloat64);
  const Value control_weights = p.graph.Eye(3, kFloat64);
  const Values stages = {p.Input("a", {50, 8, 8}, -0.5, 0.5), p.Input("b", {50, 8, 3}),
                         p.Input("by_state", {50, 8}), p.Input("by_control", {50, 3})};
  const auto step = [&](const Values& cost_to_go, const Values& stage) {
    const Value vxx = cost_to_go[0];
    const Value vx = cost_to_go[1];
    const Value a = stage[0];
    const Value b = stage[1];
    const Value qxx = state_weights + MatMul(Transpose(a), MatMul(vxx, a));
    const Value qux = MatMul(Transpose(b), MatMul(vxx, a));
    const Value quu = control_weights + MatMul(Transpose(b), MatMul(vxx, b));
    const Value gain = -Solve(quu, qux);
    const Value feedforward = -Solve(quu, stage[3] + MatMul(vx, b));
    const Value hessian = qxx + MatMul(Transpose(qux), gain);
    return ScanResult{
        {0.5 * (hessian + Transpose(hessian)), stage[2] + MatMul(vx, a) + MatMul(feedforward, qux)},
        {gain, feedforward}};
  };
  return Scan({state_weights, p.graph.Full({8}, 0, kFloat64)}, stages, step, {.reverse = true})
      .outputs;
}

// The cost of 100 steps of a cart and pole under a small network, and its gradient by the weights.
Values Policy(Problem& p) {
  const Value w1 = p.Input("w1", {16, 4}, -0.5, 0.5);
  const Value b1 = p.Input("b1", {16}, -0.5, 0.5);
  const Value w2 = p.Input("w2", {16, 16}, -0.5, 0.5);
  const Value b2 = p.Input("b2", {16}, -0.5, 0.5);
  const Value w3 = p.Input("w3", {16}, -0.5, 0.5);
  const Value start = p.Input("start", {4});
  const auto step = [&](const Values& state, const Values&) {
    const Value force = Dot(w3, Tanh(MatMul(w2, Tanh(MatMul(w1, state[0]) + b1)) + b2));
    const Value next = state[0] + 0.02 * CartPoleRates(state[0], force);
    return ScanResult{{next}, {Sum(Square(next)) + 0.1 * Square(force)}};
  };
  const Value cost = Sum(Scan({start}, {}, step, {.length = 100}).outputs[0]);
  return WithGradient(cost, {w1, b1, w2, b2, w3});
}

// Robertson's stiff reactions, whose rate constants are scaled by `factors`.
Value ReactorRates(Value amounts, Value factors) {
  const auto [a, b, c] = Unstack<3>(amounts);
  const auto [k1, k2, k3] = Unstack<3>(factors);
  const Value supply = 0.04 * k1 * a - 1e4 * k3 * b * c;
  const Value yield = 3e7 * k2 * Square(b);
  return Stack({-supply, supply - yield, yield});
}

// 100 backward Euler steps, each solved by Newton's method, and the last state's sensitivity to the
// factors, by the implicit function theorem.
Values Reactor(Problem& p) {
  const Value factors = p.Input("factors", {3}, 0.5, 1.5);
  const auto step = [&](const Values& carries, const Values&) {
    const auto residual = [&](Value x) { return x - carries[0] - 0.1 * ReactorRates(x, factors); };
    const auto unsolved = [&](const Values& x) { return Max(Abs(residual(x[0]))) > 1e-12; };
    const auto improve = [&](const Values& x) {
      const Value error = residual(x[0]);
      return Values{x[0] - Solve(Jacobian(error, x[0]), error)};
    };
    const Value next = While({carries[0]}, unsolved, improve, {.max_iterations = 50})[0];
    // A new root, so that the partial derivatives do not pass through the iterations.
    const Value root = StopGradient(next);
    const Value error = residual(root);
    return ScanResult{{next, Solve(Jacobian(error, root), carries[1] - Jacobian(error, factors))}};
  };
  const Values start = {p.Vector({1, 0, 0}), p.graph.Full({3, 3}, 0, kFloat64)};
  return Scan(start, {}, step, {.length = 100}).carries;
}

// The state is position, velocity and attitude. The reading is specific force and body rates.
Value Strapdown(Problem& p, Value state, Value reading) {
  constexpr double kDt = 0.01;
  const Value velocity = Slice(state, {.start = 3, .stop = 6});
  const Value s = Select(state, 0, 6);
  const Value v = Slice(state, {.start = 7});
  const Value force = Slice(reading, {.stop = 3});
  const Value rates = Slice(reading, {.start = 3});
  const Value twice = 2 * MatMul(Skew(p, v), force);
  const Value acceleration =
      force + s * twice + MatMul(Skew(p, v), twice) - p.Vector({0, 0, kGravity});
  const Value attitude = Concat({Unsqueeze(s - kDt / 2 * Dot(v, rates), 0),
                                 v + kDt / 2 * (s * rates + MatMul(Skew(p, v), rates))},
                                0);
  return Concat({Slice(state, {.stop = 3}) + kDt * velocity, velocity + kDt * acceleration,
                 attitude / Norm2(attitude)},
                0);
}

// One step of an extended Kalman filter, with ranges to four beacons.
Values Navigation(Problem& p) {
  const Value state = p.Input("state", {10});
  const Value root = p.Input("root", {10, 10});
  const Value reading = p.Input("reading", {6});
  const Value beacons = p.Input("beacons", {4, 3}, -10, 10);
  const Value ranges = p.Input("ranges", {4}, 5, 15);
  const Value predicted = Strapdown(p, state, reading);
  const Value spread = MatMul(Jacobian(predicted, state), root);
  const Value covariance =
      MatMul(spread, spread, {.transpose_b = true}) + 0.01 * p.graph.Eye(10, kFloat64);
  const Value expected = Norm2(beacons - Slice(predicted, {.stop = 3}), {.axes = {1}});
  const Value h = Jacobian(expected, predicted);
  const Value cross = MatMul(h, covariance);
  const Value gain = Solve(MatMul(cross, Transpose(h)) + 0.1 * p.graph.Eye(4, kFloat64), cross);
  return {predicted + MatMul(ranges - expected, gain), covariance - MatMul(Transpose(gain), cross)};
}

// The accelerations of four point masses on rods, from their Lagrangian, and their Jacobian.
Values Pendulum(Problem& p) {
  const Value z = p.Input("z", {2, 4});
  const auto [angles, rates] = Unstack<2>(z);
  const Value lengths = p.Vector({0.5, 0.4, 0.3, 0.2});
  const Value heights = -CumSum(lengths * Cos(angles));
  const Value speeds =
      Square(CumSum(lengths * Cos(angles) * rates)) + Square(CumSum(lengths * Sin(angles) * rates));
  const Value lagrangian = Dot(p.Vector({1, 0.8, 0.6, 0.4}), 0.5 * speeds - kGravity * heights);
  const auto [forces, momenta] = Grad(lagrangian, angles, rates);
  const Value accelerations = Solve(Jacobian(momenta, rates), forces - Jvp(momenta, angles, rates));
  return {accelerations, Jacobian(accelerations, z)};
}

// Around an oblate planet with an exponential atmosphere, in units of its radius.
Value OrbitRates(Problem& p, Value state) {
  const Value position = Slice(state, {.stop = 3});
  const Value velocity = Slice(state, {.start = 3});
  const Value r = Norm2(position);
  const Value flattening =
      1.5e-3 / Square(r) * (p.Vector({1, 1, 3}) - 5 * Square(Select(position, 0, 2) / r));
  const Value drag = 1e-3 * Exp(50 * (1 - r)) * Norm2(velocity);
  return Concat({velocity, -position / Pow(r, 3) * (1 + flattening) - drag * velocity}, 0);
}

// The state after 100 steps, and its transition matrix.
Values Orbit(Problem& p) {
  const Value start = p.Vector({1.1, 0, 0, 0, 0.7, 0.7}) + p.Input("offset", {6}, -0.01, 0.01);
  const auto step = [&](const Values& state, const Values&) {
    return ScanResult{{Rk4([&](Value x) { return OrbitRates(p, x); }, state[0], 0.05)}};
  };
  const Value end = Scan({start}, {}, step, {.length = 100}).carries[0];
  return {end, Jacobian(end, start)};
}

// The cost of 15 steps of a unicycle among obstacles, with its gradient and its dense Hessian.
Values Unicycle(Problem& p) {
  const Value controls = p.Input("controls", {15, 2});
  const Value obstacles = p.Input("obstacles", {3, 2});
  const auto step = [&](const Values& state, const Values& rows) {
    const auto [speed, turn] = Unstack<2>(rows[0]);
    const Value heading = Select(state[0], 0, 2);
    const Value next = state[0] + 0.1 * Stack({speed * Cos(heading), speed * Sin(heading), turn});
    const Value place = Slice(next, {.stop = 2});
    const Value danger = Sum(Exp(-4 * Sum(Square(obstacles - place), {.axes = {1}})));
    return ScanResult{{next}, {Sum(Square(place - 1)) + danger + 0.1 * Sum(Square(rows[0]))}};
  };
  const Value cost = Sum(Scan({p.Vector({0, 0, 0})}, {controls}, step).outputs[0]);
  return {cost, Grad(cost, controls), Hessian(cost, controls)};
}

// The rotation, velocity and position that 50 inertial readings add up to, and their Jacobian by
// the sensors' biases.
Values Preintegration(Problem& p) {
  constexpr double kDt = 0.005;
  const Value biases = p.Input("biases", {6}, -0.1, 0.1);
  const Value readings = p.Input("readings", {50, 6});
  const Value identity = p.graph.Eye(3, kFloat64);
  const auto step = [&](const Values& sums, const Values& rows) {
    const Value reading = rows[0] - biases;
    const Value acceleration = MatMul(sums[0], Slice(reading, {.stop = 3}));
    const Value turn = kDt * Slice(reading, {.start = 3});
    const Value angle = Norm2(turn);
    const Value axis = Skew(p, turn / angle);
    const Value rotation = identity + Sin(angle) * axis + (1 - Cos(angle)) * MatMul(axis, axis);
    return ScanResult{{MatMul(sums[0], rotation), sums[1] + kDt * acceleration,
                       sums[2] + kDt * sums[1] + kDt * kDt / 2 * acceleration}};
  };
  const Value zero = p.Vector({0, 0, 0});
  const Values sums = Scan({identity, zero, zero}, {readings}, step).carries;
  const Value all = Concat({Reshape(sums[0], {9}), sums[1], sums[2]}, 0);
  return {all, Jacobian(all, biases)};
}

}  // namespace

void RegisterControl(const Settings& settings) {
  const auto add = [&](const std::string& name, Values (*build)(Problem&)) {
    RegisterProblem(settings, "control/" + name, Through::kRunner, build);
  };
  add("quadrotor", Quadrotor);
  add("kalman", Kalman);
  add("arm", Arm);
  add("chain", Chain);
  add("cartpole_jacobian", CartPoleJacobian);
  add("cartpole_hessian", CartPoleHessian);
  add("vehicle", Vehicle);
  add("riccati", Riccati);
  add("policy", Policy);
  add("reactor", Reactor);
  add("navigation", Navigation);
  add("pendulum", Pendulum);
  add("orbit", Orbit);
  add("unicycle", Unicycle);
  add("preintegration", Preintegration);
}

}  // namespace pullback::bench
