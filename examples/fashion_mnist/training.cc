#include "training.h"

#include <cstdio>
#include <iostream>

namespace fashion_mnist {
namespace {

namespace pb = pullback;

constexpr int64_t kBatch = 128;

absl::Status TrainAndSave(const Recipe& recipe) {
  const absl::StatusOr<pb::Dataset> data = Read("train");
  if (!data.ok()) return data.status();

  pb::Graph graph;
  const pb::Value images = graph.Input("images", pb::kUint8, {"batch", kSide, kSide});
  const pb::Value labels = graph.Input("labels", pb::kUint8, {"batch"});
  const pb::Value logits = recipe.model(Cast(images, pb::kFloat32) * (1.0 / 255));
  graph.Output("logits", logits);

  const pb::Goal goal = {
      .loss = SparseSoftmaxCrossEntropy(logits, Cast(labels, pb::kInt64)),
      .optimizer = pb::Adam{.learning_rate = recipe.peak_learning_rate},
      .options = {.schedule = pb::CosineDecay(recipe.epochs * data->size / kBatch)}};
  const auto reports =
      Train(graph, {goal}, *data, {.epochs = recipe.epochs, .batch = {.size = kBatch}});
  return reports.ok() ? Save(graph, recipe.path) : reports.status();
}

absl::Status LoadAndTest(const std::string& path) {
  const absl::StatusOr<pb::Dataset> data = Read("t10k");
  if (!data.ok()) return data.status();
  const absl::StatusOr<pb::Graph> graph = pb::Load(path);
  if (!graph.ok()) return graph.status();
  const auto results = Predict(*graph, {*graph->Find("logits"), *graph->Find("labels")}, *data);
  if (!results.ok()) return results.status();
  const absl::StatusOr<double> accuracy = Accuracy((*results)[0], (*results)[1]);
  if (accuracy.ok()) {
    std::printf("saved and loaded %s\ntest accuracy: %.1f%%\n", path.c_str(), 100 * *accuracy);
  }
  return accuracy.status();
}

}  // namespace

int TrainSaveAndTest(const Recipe& recipe) {
  absl::Status status = TrainAndSave(recipe);
  if (status.ok()) status = LoadAndTest(recipe.path);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

}  // namespace fashion_mnist
