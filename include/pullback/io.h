// Files. Saving is atomic, so a failure leaves the old file whole, and the same contents always
// give the same bytes.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "pullback/graph.h"
#include "pullback/program.h"

namespace pullback {

using NamedTensors = std::map<std::string, Tensor>;

// For generated C only.
struct SaveOptions {
  std::map<std::string, int64_t> dims = {};  // The size of each named dimension.
  std::optional<bool> training = {};         // As in CompileOptions.
};

// Saves the graph with the present values of its parameters and variables, and its random state.
// The path ends in .pb for the binary form or .pbtxt for text. With .onnx it exports what the
// graph's outputs compute in inference. With .c it writes them as C99, and a header beside that.
absl::Status Save(const Graph& graph, const std::filesystem::path& path,
                  const SaveOptions& options = {});

struct LoadOptions {
  std::shared_ptr<const OpRegistry> ops = StandardOps();
  // For an ONNX model. An input that has a default, or whose value decides a shape, becomes a
  // constant of the graph, and a size that decides a rank is fixed. The others are passed over.
  NamedTensors inputs = {};
  Limits limits = {};  // The graph keeps them.
  // Receives the names of an ONNX model's inputs, with those that become constants or parameters.
  std::set<std::string>* onnx_inputs = nullptr;
  // Sizes for some of an ONNX model's named dimensions, which the graph then has in their place.
  DimBindings dims = {};
};

// Reads .pb, .pbtxt or .onnx. The graph has a new state of its own. An error names the file, the
// node and the cause.
absl::StatusOr<Graph> Load(const std::filesystem::path& path, const LoadOptions& options = {});

struct LoadWeightsOptions {
  bool allow_missing = false;  // What the file lacks keeps its value.
  bool allow_extra = false;
};

// The graph's parameters and variables by their names, without an optimizer's own. The path ends in
// .safetensors or .npz. Loading also takes NAME.npy, for one of them, and converts between float
// dtypes. A mismatch lists every missing, extra and misshapen name, and changes nothing.
absl::Status SaveWeights(const Graph& graph, const std::filesystem::path& path);
absl::Status LoadWeights(Graph& graph, const std::filesystem::path& path,
                         const LoadWeightsOptions& options = {});

absl::StatusOr<NamedTensors> LoadSafetensors(const std::filesystem::path& path);
absl::Status SaveSafetensors(const NamedTensors& tensors, const std::filesystem::path& path);

// NumPy's formats, in C or Fortran order and either byte order, compressed or not.
absl::StatusOr<Tensor> LoadNpy(const std::filesystem::path& path);
absl::StatusOr<NamedTensors> LoadNpz(const std::filesystem::path& path, const Limits& limits = {});
absl::Status SaveNpy(const TensorView& tensor, const std::filesystem::path& path);
absl::Status SaveNpz(const NamedTensors& tensors, const std::filesystem::path& path);

// For a .npz or .safetensors file of which only some arrays are needed. One that no tensor can
// hold, such as an array of strings, has its error in its place.
using ArchivedArrays = std::map<std::string, absl::StatusOr<Tensor>>;
absl::StatusOr<ArchivedArrays> LoadEachArray(const std::filesystem::path& path,
                                             const Limits& limits = {});

struct DrawOptions {
  // Scopes at this depth become one box for their forward nodes and one for their derivatives. By
  // default it is the deepest at which the picture stays readable.
  std::optional<int> depth = {};
};

// In Graphviz's language. Constants and arithmetic on shapes are left out.
std::string ToDot(const Graph& graph, const DrawOptions& options = {});
std::string ToDot(const PlanSummary& plan);

// A timeline of the run's tasks on their threads, for ui.perfetto.dev or chrome://tracing.
absl::Status SaveChromeTrace(const RunProfile& profile, const std::filesystem::path& path);

}  // namespace pullback
