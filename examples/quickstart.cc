// Fits a line to four points.
#include <pullback/pullback.h>

#include <iostream>
#include <vector>

namespace pb = pullback;

int main() {
  pb::Graph graph;
  const pb::Value x = graph.Input("x", pb::kFloat32, {"n"});
  const pb::Value y = graph.Input("y", pb::kFloat32, {"n"});
  const pb::Value slope = graph.Parameter("slope", {}, pb::Zeros());
  const pb::Value offset = graph.Parameter("offset", {}, pb::Zeros());
  const pb::Value loss = SquaredError(slope * x + offset, y);

  // One program holds the loss, its gradients and the update.
  const auto step = Compile(graph, {Minimize(loss, pb::Adam{.learning_rate = 0.1})});
  absl::Status status = step.status();

  const std::vector<float> xs = {0, 1, 2, 3};
  const std::vector<float> ys = {1, 3, 5, 7};
  float error = 0;
  for (int i = 0; i < 500 && status.ok(); ++i) status = step->RunInto({{x, xs}, {y, ys}}, {&error});
  if (!status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }
  std::cout << "y = " << graph.state().Get("slope")->item() << " x + "
            << graph.state().Get("offset")->item() << '\n';
}
