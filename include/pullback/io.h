// Files. Saving is atomic, so a failure leaves the old file whole, and the same contents always
// give the same bytes.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "pullback/graph.h"
#include "pullback/program.h"

namespace pullback {

// Saves the graph with the present values of its parameters and variables, and its random state.
// The path ends in .pb for the binary form or .pbtxt for text.
absl::Status Save(const Graph& graph, const std::filesystem::path& path);

// The graph has a new state of its own. An error names the file, the node and the cause.
absl::StatusOr<Graph> Load(const std::filesystem::path& path,
                           std::shared_ptr<const OpRegistry> ops = StandardOps());

using NamedTensors = std::map<std::string, Tensor>;

// NumPy's formats, in C or Fortran order and either byte order, compressed or not.
absl::StatusOr<Tensor> LoadNpy(const std::filesystem::path& path);
absl::StatusOr<NamedTensors> LoadNpz(const std::filesystem::path& path);
absl::Status SaveNpy(const TensorView& tensor, const std::filesystem::path& path);
absl::Status SaveNpz(const NamedTensors& tensors, const std::filesystem::path& path);

// A timeline of the run's tasks on their threads, for ui.perfetto.dev or chrome://tracing.
absl::Status SaveChromeTrace(const RunProfile& profile, const std::filesystem::path& path);

}  // namespace pullback
