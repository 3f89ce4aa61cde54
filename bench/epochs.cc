// Epochs of Fashion-MNIST through the trainer, beside their bare steps.
#include <cstdlib>

#include "../examples/fashion_mnist/dataset.h"
#include "suites.h"

namespace pullback::bench {
namespace {

Value Mlp(Value images) {
  const Value h = Dropout(Relu(layers::Dense("l0", Flatten(images), 256)), {.rate = 0.2});
  return layers::Dense("l2", Dropout(Relu(layers::Dense("l1", h, 128)), {.rate = 0.2}), 10);
}

// That of step/cnn.
Value Cnn(Value images) {
  const auto block = [](const char* name, Value x, int64_t channels) {
    return MaxPool(Relu(layers::Conv(name, x, channels, {3, 3}, {.padding = SamePadding()})));
  };
  return layers::Dense("out", Flatten(block("c1", block("c0", Unsqueeze(images, -1), 32), 64)), 10);
}

struct Epoch {
  Value (*model)(Value images);
  int64_t batch;
  int64_t examples;
};

// Minibatches that are ready beforehand, and a program with no checks.
absl::Status TimeBareSteps(benchmark::State& state, const Graph& graph, Value loss,
                           const Dataset& data, const TrainOptions& options) {
  std::vector<NamedTensors> batches;
  for (const Minibatch& examples : OrderMinibatches(data, options.batch, 0)) {
    batches.push_back(data.read(examples).value());
  }
  const absl::StatusOr<Program> step = Compile(graph, {Minimize(loss, Adam())}, options.compile);
  absl::Status status = step.status();
  float value = 0;
  while (status.ok() && state.KeepRunning()) {
    for (const NamedTensors& batch : batches) {
      status.Update(step->RunInto({{"images", batch.at("images")}, {"labels", batch.at("labels")}},
                                  {&value}));
    }
  }
  return status;
}

absl::Status Measure(benchmark::State& state, const Settings& settings, const Epoch& epoch,
                     bool bare) {
  static const absl::StatusOr<Dataset> kData = fashion_mnist::Read("train");
  const bool under_mpirun = std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr;  // NOLINT(*-mt-unsafe)
  static const auto kRanks = under_mpirun ? JoinMpi().value() : nullptr;
  if (!kData.ok()) return kData.status();
  Graph graph;
  const Value images =
      Cast(graph.Input("images", kUint8, {"batch", 28, 28}), kFloat32) * (1.0 / 255);
  const Value loss = SparseSoftmaxCrossEntropy(
      epoch.model(images), Cast(graph.Input("labels", kUint8, {"batch"}), kInt64));
  const Dataset data = kData->Part(0, epoch.examples);
  const TrainOptions options = {.batch = {.size = epoch.batch},
                                .show_progress = false,
                                .compile = settings.compile,
                                .communicator = kRanks.get()};
  if (bare) return TimeBareSteps(state, graph, loss, data, options);
  absl::Status status;
  while (state.KeepRunning()) status.Update(Train(graph, {{loss}}, data, options).status());
  return status;
}

}  // namespace

void RegisterEpochs(const Settings& settings) {
  Register("epoch/mlp_bare", [&](benchmark::State& state) {
    return Measure(state, settings, {Mlp, 128, 60'000}, true);
  });
  Register("epoch/mlp", [&](benchmark::State& state) {
    return Measure(state, settings, {Mlp, 128, 60'000}, false);
  });
  Register("epoch/cnn", [&](benchmark::State& state) {
    return Measure(state, settings, {Cnn, 64, 12'800}, false);
  });
}

}  // namespace pullback::bench
