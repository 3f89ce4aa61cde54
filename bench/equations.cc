// Lotka and Volterra's equations by an adaptive method. peers/equations.py has them in JAX.
#include <pullback/ops/equations.h>

#include "problem.h"

namespace pullback::bench {
namespace {

constexpr double kTolerance = 1.4e-8;  // JAX's default, both relative and absolute.

using Integrator = Value (*)(const ArrayFunction& slope, Value start, Value times);

// The squared error at 21 times, with its gradient by the rates and the start.
Values PredatorPrey(Problem& p, Integrator integrate) {
  const Value theta = p.Input("theta", {4}, 0.5, 1.5);
  const Value start = p.Input("start", {2}, 1.5, 3);
  const Value observed = p.Input("observed", {20, 2}, 0.5, 1.5);
  std::vector<double> times;
  for (int t = 0; t <= 20; ++t) times.push_back(t);
  const auto slope = [&](Value y) {
    return Stack({y[0] * (theta[0] - theta[1] * y[1]), y[1] * (theta[2] * y[0] - theta[3])});
  };
  return WithGradient(Sum(Square(integrate(slope, start, p.Vector(times)) - observed)),
                      {theta, start});
}

Value ByOdeint(const ArrayFunction& slope, Value start, Value times) {
  return Odeint([&](Value, Value y) { return slope(y); }, start, times,
                {.relative_tolerance = kTolerance, .absolute_tolerance = kTolerance})[{.start = 1}];
}

// Dormand and Prince's method as a user would write it. It carries t, h, y and the slope there.
Values Attempt(const ArrayFunction& f, const Values& now, Value end) {
  const Value h = Minimum(now[1], end - now[0]);
  const Value y = now[2];
  const Value k1 = now[3];
  const Value k2 = f(y + h * (k1 / 5));
  const Value k3 = f(y + h * (3.0 / 40 * k1 + 9.0 / 40 * k2));
  const Value k4 = f(y + h * (44.0 / 45 * k1 - 56.0 / 15 * k2 + 32.0 / 9 * k3));
  const Value k5 = f(
      y + h * (19372.0 / 6561 * k1 - 25360.0 / 2187 * k2 + 64448.0 / 6561 * k3 - 212.0 / 729 * k4));
  const Value k6 = f(y + h * (9017.0 / 3168 * k1 - 355.0 / 33 * k2 + 46732.0 / 5247 * k3 +
                              49.0 / 176 * k4 - 5103.0 / 18656 * k5));
  const Value next = y + h * (35.0 / 384 * k1 + 500.0 / 1113 * k3 + 125.0 / 192 * k4 -
                              2187.0 / 6784 * k5 + 11.0 / 84 * k6);
  const Value k7 = f(next);
  const Value error = h * (71.0 / 57600 * k1 - 71.0 / 16695 * k3 + 71.0 / 1920 * k4 -
                           17253.0 / 339200 * k5 + 22.0 / 525 * k6 - k7 / 40);
  const Value ratio = Sqrt(Mean(Square(error / (kTolerance * (1 + Maximum(Abs(y), Abs(next)))))));
  const Value accepted = ratio <= 1;
  return {Where(accepted, now[0] + h, now[0]),
          StopGradient(h * Clip(0.9 * Exp(-0.2 * Log(ratio)), 0.2, 10)), Where(accepted, next, y),
          Where(accepted, k7, k1)};
}

Value ByWhile(const ArrayFunction& slope, Value start, Value times) {
  const auto interval = [&](const Values& before, const Values& end) {
    const Values after = While(
        before, [&](const Values& now) { return now[0] < end[0]; },
        [&](const Values& now) { return Attempt(slope, now, end[0]); },
        {.max_iterations = 100'000});
    return ScanResult{after, {after[2]}};
  };
  return Scan({times[0], times[1] / 100, start, slope(start)}, {times[{.start = 1}]}, interval)
      .outputs[0];
}

}  // namespace

void RegisterEquations(const Settings& settings) {
  RegisterProblem(settings, "solvers/predator_prey_odeint", Through::kRunInto,
                  [](Problem& p) { return PredatorPrey(p, ByOdeint); });
  RegisterProblem(settings, "solvers/predator_prey_while", Through::kRunInto,
                  [](Problem& p) { return PredatorPrey(p, ByWhile); });
}

}  // namespace pullback::bench
