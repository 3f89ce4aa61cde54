// Writes a Kalman filter and a small network as C into a folder, for firmware/main.c.
// usage: write_firmware FOLDER
#include <array>
#include <cmath>
#include <iostream>

#include "pullback/pullback.h"

namespace pb = pullback;

namespace {

constexpr int kSamples = 64;

// An extended Kalman filter of a pendulum's angle and rate, which sees where its bob is.
pb::Graph Filter() {
  pb::Graph graph;
  const pb::Value seen = graph.Input("position", pb::kFloat32, {2});
  const pb::Value mean = graph.Variable("mean", {2}, pb::FillWith(0));
  const std::array<float, 4> identity = {1, 0, 0, 1};
  const pb::Value spread = graph.Variable("covariance", pb::TensorView(identity.data(), {2, 2}));

  const pb::Value rate = mean[1] - 0.02 * 9.81 * Sin(mean[0]);
  const pb::Value predicted = pb::Stack({mean[0] + 0.02 * rate, rate});
  const pb::Value f = Jacobian(predicted, mean);
  const pb::Value prior = MatMul(MatMul(f, spread), Transpose(f)) + 1e-4 * graph.Eye(2);

  const pb::Value expected = pb::Stack({Sin(predicted[0]), -Cos(predicted[0])});
  const pb::Value h = Jacobian(expected, predicted);
  const pb::Value cross = MatMul(h, prior);
  const pb::Value gain = Solve(MatMul(cross, Transpose(h)) + 1e-2 * graph.Eye(2), cross);
  const pb::Value estimate = predicted + MatMul(seen - expected, gain);
  graph.Output(
      "estimate",
      WithUpdates(estimate, {{mean, estimate}, {spread, prior - MatMul(Transpose(gain), cross)}}));
  return graph;
}

// Sorts a stretch of positions into four classes. A real one would be trained, or loaded from ONNX.
pb::Graph Network() {
  pb::Graph graph;
  pb::Value x = graph.Input("positions", pb::kFloat32, {"batch", kSamples, 2});
  x = MaxPool(Relu(pb::layers::Conv("edges", x, 8, {5})));
  x = pb::layers::Gru("memory", Transpose(x, {1, 0, 2}), 24).hidden;
  graph.Output("chances", Softmax(pb::layers::Dense("classes", x, 4)));
  return graph;
}

// Made-up positions with what the library makes of them, for the firmware to check itself against.
absl::Status SaveRecording(const std::filesystem::path& path) {
  std::vector<float> positions;
  std::vector<pb::Tensor> estimate;
  const auto filter = CompileOutputs(Filter());
  const auto network = CompileOutputs(Network());
  if (!filter.ok() || !network.ok()) return filter.ok() ? network.status() : filter.status();
  for (int i = 0; i < kSamples; ++i) {
    const float angle = 0.5F * std::cos(0.0617F * static_cast<float>(i));
    positions.insert(positions.end(), {std::sin(angle), -std::cos(angle)});
    auto results = filter->Run({{"position", pb::TensorView(&positions.back() - 1, {2})}});
    if (!results.ok()) return results.status();
    estimate = *std::move(results);
  }
  const pb::TensorView all(positions.data(), {1, kSamples, 2});
  const auto chances = network->Run({{"positions", all}});
  if (!chances.ok()) return chances.status();

  pb::Graph graph;
  graph.Output("positions", graph.Constant(all));
  graph.Output("estimate", graph.Constant(estimate[0]));
  graph.Output("chances", graph.Constant(chances->front()));
  return Save(graph, path);
}

}  // namespace

int main(int argc, char** argv) {
  const std::filesystem::path folder = argc > 1 ? argv[1] : ".";
  absl::Status status = Save(Filter(), folder / "filter.c");
  status.Update(Save(Network(), folder / "network.c", {.dims = {{"batch", 1}}}));
  status.Update(SaveRecording(folder / "recording.c"));
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
