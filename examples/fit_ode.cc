// Recovers a pendulum's stiffness and damping from its motion, by differentiating through a
// Runge-Kutta integrator that is written as a Scan.
#include <pullback/pullback.h>

#include <cstdio>
#include <iostream>

namespace pb = pullback;

namespace {

constexpr int kSteps = 200;
constexpr double kDt = 0.02;

// The angle after each step of θ″ = −stiffness·sin θ − damping·θ′, from rest at 1 radian.
pb::Value Swing(pb::Graph& graph, pb::Operand stiffness, pb::Operand damping) {
  const auto slope = [&](pb::Value state) {
    const pb::Value speed = Select(state, 0, 1);
    return pb::Stack({speed, -(stiffness * Sin(Select(state, 0, 0)) + damping * speed)});
  };
  const auto step = [&](const pb::Values& carries, const pb::Values& /*rows*/) {
    const pb::Value state = carries[0];
    const pb::Value k1 = slope(state);
    const pb::Value k2 = slope(state + kDt / 2 * k1);
    const pb::Value k3 = slope(state + kDt / 2 * k2);
    const pb::Value k4 = slope(state + kDt * k3);
    const pb::Value next = state + kDt / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
    return pb::ScanResult{.carries = {next}, .outputs = {Select(next, 0, 0)}};
  };
  const pb::Value start = graph.Constant(pb::Tensor::Vector({1.0, 0.0}));
  return pb::Scan({start}, {}, step, {.length = kSteps}).outputs[0];
}

}  // namespace

int main() {
  pb::Graph graph;
  const pb::Value stiffness = graph.Parameter("stiffness", {}, pb::FillWith(2.5), pb::kFloat64);
  const pb::Value damping = graph.Parameter("damping", {}, pb::FillWith(1), pb::kFloat64);
  const pb::Value observed = Swing(graph, 4.0, 0.3);
  const pb::Value loss = SquaredError(Swing(graph, stiffness, damping), observed);

  const auto step = Compile(graph, {Minimize(loss, pb::Adam{.learning_rate = 0.05})});
  absl::Status status = step.status();
  double error = 0;
  for (int i = 0; i < 400 && status.ok(); ++i) status = step->RunInto({}, {&error});
  if (!status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }
  std::printf("stiffness %.3f, damping %.3f, mean squared error %.1e\n",
              graph.state().Get("stiffness")->item(), graph.state().Get("damping")->item(), error);
}
