#pragma once

#include <set>

#include "graph/builder.h"
#include "pullback/train.h"

namespace pullback::internal {

// The part of the user's graph that training needs, copied onto the same state, so that gradients
// and optimizers can be added without changing the original. Throws Error.
struct TrainingGraph {
  TrainingGraph(const Graph& original, std::vector<Goal> original_goals,
                std::vector<Metric> original_metrics);

  // Runs `add`, which adds nodes for a goal under its name.
  void AddFor(const Goal& goal, absl::FunctionRef<void()> add);

  Graph graph;
  std::vector<Goal> goals;
  std::vector<Metric> metrics;
  std::set<std::string> loss_inputs;  // The names of those that the goals' losses read.
  bool keeps_statistics = false;      // Whether computing a loss updates the state.
  // It changes with the ops, attributes, shapes and constants behind the goals, and with their
  // kinds of optimizer, but not with a literal learning rate.
  uint32_t fingerprint = 0;
};

// The arrays of `batch` that are inputs of the graph.
std::vector<Feed> FeedsFor(const std::vector<NamedValue>& inputs, const NamedTensors& batch);

}  // namespace pullback::internal
