// Recovers the three rates of Robertson's stiff reaction, which span nine orders of magnitude, from
// its concentrations. Gauss-Newton steps use the Jacobian of an adaptive integration.
#include <pullback/ops/equations.h>
#include <pullback/pullback.h>

#include <cstdio>
#include <iostream>
#include <vector>

namespace pb = pullback;

namespace {

// The logarithms of the concentrations of A → B, B + C → A + C and 2B → B + C, from pure A.
pb::Value React(pb::Graph& graph, pb::Value rates) {
  const auto slope = [&](pb::Value /*t*/, pb::Value y) {
    const pb::Value net = rates[0] * y[0] - rates[1] * y[1] * y[2];
    const pb::Value pairing = rates[2] * Square(y[1]);
    return pb::Stack({-net, net - pairing, pairing});
  };
  const pb::Value start = graph.Constant(pb::Tensor::Vector({1.0, 0.0, 0.0}));
  const pb::Value times = graph.Constant(pb::Tensor::Vector({0.0, 0.1, 1.0, 1e1, 1e2, 1e3, 1e4}));
  const pb::Value y = Odeint(slope, start, times, {.method = pb::OdeMethod::kRosenbrock});
  return Flatten(Log(y[{.start = 1}]), 0);
}

}  // namespace

int main() {
  pb::Graph graph;
  const pb::Value observed = React(graph, graph.Constant(pb::Tensor::Vector({0.04, 1e4, 3e7})));
  const pb::Value rates = graph.Variable("rates", pb::Tensor::Vector({1.0, 1e3, 1e6}));
  const pb::Value errors = React(graph, rates) - observed;

  // The steps are in the rates' logarithms, so that they stay positive.
  const pb::Value jacobian = Jacobian(errors, rates) * rates;
  const pb::Value change =
      Solve(MatMul(jacobian, jacobian, {.transpose_a = true}), MatMul(errors, jacobian));
  const pb::Value next = rates * Exp(-Clip(change, -1, 1));

  const auto step = Compile(graph, {WithUpdates(Mean(Square(errors)), {{rates, next}})});
  absl::Status status = step.status();
  double error = 0;
  for (int i = 0; i < 12 && status.ok(); ++i) status = step->RunInto({}, {&error});
  if (!status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }
  const std::vector<double> fitted = graph.state().Get("rates")->ToDoubles();
  std::printf("rates %.4g %.4g %.4g, mean squared error %.1e\n", fitted[0], fitted[1], fitted[2],
              error);
}
