// A physics-informed network. It learns the solution of u″ = −π²·sin πx with u(0) = u(1) = 0 from
// the equation alone, so its loss holds a second derivative, and its gradient a third.
#include <cstdio>
#include <iostream>
#include <numbers>

#include "pullback/pullback.h"

namespace pb = pullback;
using std::numbers::pi;

int main() {
  pb::Graph graph;
  const pb::Value x = Unsqueeze(graph.Range(0, 1, 1.0 / 64), 1);
  const pb::Value hidden =
      Tanh(pb::layers::Dense("second", Tanh(pb::layers::Dense("first", 2 * x - 1, 24)), 24));
  const pb::Value u = x * (1 - x) * pb::layers::Dense("out", hidden, 1);  // 0 at both ends.

  // Each u depends on its own x alone, so the gradient of their sum holds each one's slope.
  const pb::Value curvature = Grad(Sum(Grad(Sum(u), x)), x);
  const pb::Value loss = SquaredError(curvature, -pi * pi * Sin(pi * x));
  const auto step =
      Compile(graph, {Minimize(loss, pb::Adam{.learning_rate = 3e-3}), Max(Abs(u - Sin(pi * x)))});

  absl::Status status = step.status();
  float residual = 0;
  float error = 0;
  for (int i = 0; i < 3000 && status.ok(); ++i) status = step->RunInto({}, {&residual, &error});
  if (!status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }
  std::printf("mean squared residual: %.1e, largest error: %.4f\n", residual, error);
}
