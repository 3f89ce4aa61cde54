#include "training.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <numbers>
#include <numeric>
#include <random>

namespace fashion_mnist {
namespace {

namespace pb = pullback;

constexpr int64_t kBatch = 128;

// A bar that redraws itself on a terminal, and one line for each epoch elsewhere.
void ShowProgress(int epoch, int epochs, double done, double loss) {
  constexpr int kWidth = 30;
  const bool terminal = isatty(STDERR_FILENO) != 0;
  if (!terminal && done < 1) return;
  std::string bar(static_cast<size_t>(done * kWidth), '#');
  bar.resize(kWidth, '.');
  std::ignore = std::fprintf(stderr, "%sepoch %2d/%d [%s] loss %.4f%s", terminal ? "\r" : "",
                             epoch + 1, epochs, bar.c_str(), loss, done < 1 ? "" : "\n");
}

Dataset Pick(const Dataset& data, std::span<const int64_t> examples) {
  Dataset batch;
  for (const int64_t example : examples) {
    const auto image = data.images.begin() + example * kPixels;
    batch.images.insert(batch.images.end(), image, image + kPixels);
    batch.labels.push_back(data.labels[example]);
  }
  return batch;
}

absl::Status Train(const Recipe& recipe, const pb::Program& step, const Dataset& data) {
  std::vector<int64_t> order(data.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937_64 random(0);
  for (int epoch = 0; epoch < recipe.epochs; ++epoch) {
    std::ranges::shuffle(order, random);
    double total_loss = 0;
    for (int64_t seen = 0; seen < data.size();) {
      const Dataset batch =
          Pick(data, std::span(order).subspan(seen, std::min(kBatch, data.size() - seen)));
      seen += batch.size();
      const double done = static_cast<double>(seen) / static_cast<double>(data.size());
      const double rate = recipe.peak_learning_rate *
                          (1 + std::cos(std::numbers::pi * (epoch + done) / recipe.epochs)) / 2;
      float loss = 0;
      absl::Status status = step.RunInto({{"images", {batch.images, {batch.size(), kSide, kSide}}},
                                          {"labels", batch.labels},
                                          {"learning_rate", {&rate, {}}}},
                                         {&loss});
      if (!status.ok()) return status;
      total_loss += loss * static_cast<double>(batch.size());
      if (seen % (8 * kBatch) == 0 || done == 1) {
        ShowProgress(epoch, recipe.epochs, done, total_loss / static_cast<double>(seen));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status TrainAndSave(const Recipe& recipe) {
  const absl::StatusOr<Dataset> data = Read("train");
  if (!data.ok()) return data.status();
  pb::Graph graph;
  const pb::Value images = graph.Input("images", pb::kUint8, {"batch", kSide, kSide});
  const pb::Value labels = graph.Input("labels", pb::kUint8, {"batch"});
  const pb::Value learning_rate = graph.Input("learning_rate", pb::kFloat64, {});
  const pb::Value logits = recipe.model(Cast(images, pb::kFloat32) * (1.0 / 255));
  graph.Output("class", ArgMax(logits, {.axes = {1}}));

  const pb::Value loss = SparseSoftmaxCrossEntropy(logits, Cast(labels, pb::kInt64));
  const auto step = Compile(graph, {Minimize(loss, pb::Adam{.learning_rate = learning_rate})});
  if (!step.ok()) return step.status();
  const absl::Status trained = Train(recipe, *step, *data);
  return trained.ok() ? Save(graph, recipe.path) : trained;
}

absl::Status LoadAndTest(const std::string& path) {
  const absl::StatusOr<Dataset> data = Read("t10k");
  if (!data.ok()) return data.status();
  const absl::StatusOr<pb::Graph> graph = pb::Load(path);
  if (!graph.ok()) return graph.status();
  const absl::StatusOr<pb::Program> classify = CompileOutputs(*graph);
  if (!classify.ok()) return classify.status();

  std::vector<int64_t> classes(data->size());
  absl::Status status =
      classify->RunInto({{"images", {data->images, {data->size(), kSide, kSide}}}}, {classes});
  if (!status.ok()) return status;
  const double correct = std::inner_product(classes.begin(), classes.end(), data->labels.begin(),
                                            0.0, std::plus(), std::equal_to());
  std::printf("saved and loaded %s\ntest accuracy: %.1f%%\n", path.c_str(),
              100 * correct / static_cast<double>(data->size()));
  return absl::OkStatus();
}

}  // namespace

int TrainSaveAndTest(const Recipe& recipe) {
  absl::Status status = TrainAndSave(recipe);
  if (status.ok()) status = LoadAndTest(recipe.path);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

}  // namespace fashion_mnist
