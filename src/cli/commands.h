// The subcommands. Each prints its result, and throws Failure for bad input or a failed check.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "pullback/pullback.h"

namespace pullback::cli {

struct Failure : std::runtime_error {
  using runtime_error::runtime_error;
};

inline void OrFail(const absl::Status& status) {
  if (!status.ok()) throw Failure(std::string(status.message()));
}

template <typename T>
T OrFail(absl::StatusOr<T> result) {
  OrFail(result.status());
  return *std::move(result);
}

// What every subcommand reads.
struct GraphArguments {
  std::string graph;
  std::string weights;              // A file, or empty.
  LoadWeightsOptions matching;      // For those weights.
  std::string adapters;             // A folder, or empty.
  std::string archive;              // Inputs by name, or empty.
  std::vector<std::string> arrays;  // Each is NAME=FILE.npy.
  std::vector<std::string> dims;    // Each is NAME=SIZE.
  Limits limits;
};

struct RunArguments : GraphArguments {
  std::string out;
  CompileOptions compile = {.training = false};
  std::optional<uint64_t> seed;
};
void Run(const RunArguments& arguments);

struct GradArguments : GraphArguments {
  std::string of;
  std::string upstream;
  std::vector<std::string> wrt;
  std::string out;
};
void AddGradients(const GradArguments& arguments);

struct CheckArguments : GraphArguments {
  GradientCheckOptions options;
};
void CheckGraph(const CheckArguments& arguments);

struct InspectArguments : GraphArguments {
  bool plan = false;
  bool values = false;
  CompileOptions compile;
};
void Inspect(const InspectArguments& arguments);

struct DrawArguments : InspectArguments {
  std::optional<int> depth;
  std::string out;
};
void Draw(const DrawArguments& arguments);

struct ConvertArguments : GraphArguments {
  std::string out;
  std::optional<bool> training;
  std::string store_as;
};
void Convert(const ConvertArguments& arguments);
// The graph, or its weights alone if the path's extension is for those.
absl::Status SaveModel(const Graph& graph, const std::filesystem::path& path,
                       const SaveOptions& options = {});

struct BenchArguments : GraphArguments {
  CompileOptions compile = {.training = false};
  double seconds = 1;
  std::string trace;
};
void Bench(const BenchArguments& arguments);

struct TrainArguments : GraphArguments {
  std::string data;
  std::string validation;
  std::string loss;
  std::string out;
  // For a loss that is attached.
  std::string predictions;
  std::string labels = "labels";
  std::string loss_weights;
  LossReduce reduce = LossReduce::kMeanByNonzeroWeightCount;
  int64_t ignored_label = SoftmaxCrossEntropyOptions().ignored_label;

  // For examples of varying length.
  std::string lengths;
  std::string mask = "attention_mask";
  std::vector<std::string> fills;  // Each is NAME=VALUE.

  LoraOptions lora;  // Without targets there are no new adapters.
  std::string adapters_out;

  std::string optimizer = "adam";
  std::optional<double> learning_rate;
  std::string schedule = "constant";
  std::vector<std::string> frozen;
  std::optional<uint64_t> seed;
  MinimizeOptions minimize;
  TrainOptions options;
};
void TrainGraph(const TrainArguments& arguments);
std::vector<std::string> OptimizerNames();

// For a named dimension that neither --dim nor an input gives.
inline constexpr int64_t kUsualDimSize = 32;
inline constexpr int64_t kCheckedDimSize = 3;  // Finite differences take many runs.

// In lower case, with its dot.
inline std::string ExtensionOf(const std::filesystem::path& path) {
  return absl::AsciiStrToLower(path.extension().string());
}

// The two sides of NAME=VALUE.
inline std::pair<std::string, std::string> SplitAssignment(const std::string& text) {
  const size_t equals = text.find('=');
  return {text.substr(0, equals), text.substr(equals + 1)};
}

}  // namespace pullback::cli
