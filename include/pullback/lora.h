// Low-rank adapters (LoRA), which fine-tune a graph and leave its weights as they are.
// docs/fine-tuning.md is their manual.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "pullback/graph.h"

namespace pullback {

struct LoraOptions {
  // Patterns, as for ParametersMatching, of the matrices to adapt. Empty means every parameter that
  // only matrix products read.
  std::vector<std::string> targets = {};
  int64_t rank = 8;
  std::optional<double> alpha = {};  // The update is scaled by alpha / rank, which is 1 by default.
  double dropout = 0;                // On the adapters' inputs.
  // Patterns of the parameters that go on training whole, such as a new head.
  std::vector<std::string> trained = {};
};

// A graph on the same state, with the same inputs, outputs and names. Each product with a target
// "m.weight" gains the parameters "m.lora_A.weight" and "m.lora_B.weight", the second of zeros. The
// graph's own parameters become variables, so optimizers leave them alone.
absl::StatusOr<Graph> AddLora(const Graph& graph, const LoraOptions& options = {});

// The graph without its adapters, on a new state whose weights have taken them in.
absl::StatusOr<Graph> MergeLora(const Graph& graph);

// The parameters alone, and the adapters' settings, in a folder as Hugging Face's PEFT keeps them.
absl::Status SaveLora(const Graph& graph, const std::filesystem::path& folder);
// AddLora with such a folder's settings and values.
absl::StatusOr<Graph> LoadLora(const Graph& graph, const std::filesystem::path& folder);

}  // namespace pullback
