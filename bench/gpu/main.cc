// Trains the large models on a GPU, and prints a row of Markdown for each. A second run of this
// program finds its kernels on disk.
#include <chrono>
#include <iomanip>
#include <iostream>

#include "large_models.h"

namespace pullback::bench {
namespace {

// On zeros. It throws if a step fails.
double SecondsPerStep(const Graph& graph, const Program& step, int64_t batch, int steps = 1) {
  NamedTensors data;
  std::vector<Feed> feeds;
  for (const auto& [name, input] : graph.inputs()) {
    Extents shape = {batch};
    for (int64_t axis = 1; axis < input.rank(); ++axis) shape.push_back(input.dim(axis).size());
    feeds.emplace_back(input, data[name] = Tensor(input.dtype(), shape));
  }
  float loss = 0;
  const auto start = std::chrono::steady_clock::now();
  absl::Status status;
  for (int i = 0; i < steps; ++i) status.Update(step.Enqueue(feeds, {&loss}));
  status.Update(step.Flush());
  if (!status.ok()) throw absl::BadStatusOrAccess(status);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / steps;
}

void PrintRow(const char* name, Value (*build)(Graph&), int64_t batch, bool mixed_precision) {
  constexpr int kSteps = 5;
  Graph graph;
  const Program step =
      Compile(graph, {build(graph)}, {.device = "cuda", .mixed_precision = mixed_precision})
          .value();
  const double first = SecondsPerStep(graph, step, batch);
  const double shorter = SecondsPerStep(graph, step, batch - 1);
  SecondsPerStep(graph, step, batch);
  const double later = SecondsPerStep(graph, step, batch, kSteps);
  const auto bytes = static_cast<double>(step.Summarize({{"batch", batch}}).value().arena_bytes);
  std::cout << "| " << name << (mixed_precision ? ", mixed precision" : "") << " | " << batch
            << " | " << bytes / 1e9 << " | " << first << " | " << shorter << " | " << later
            << " |\n";
}

}  // namespace
}  // namespace pullback::bench

int main() try {
  namespace bench = pullback::bench;
  std::cout
      << std::setprecision(3)
      << "| Model | Batch | Plan, GB | First step, s | One example fewer, s | Later steps, s |\n"
         "|---|---|---|---|---|---|\n";
  for (const bool mixed_precision : {false, true}) {
    bench::PrintRow("GPT-2", bench::Gpt2Step, 16, mixed_precision);
    bench::PrintRow("ResNet-18", bench::ResNet18Step, 256, mixed_precision);
  }
} catch (const absl::BadStatusOrAccess& error) {
  std::cerr << error.status() << '\n';
  return 1;
}
