#pragma once

#include <set>
#include <vector>

#include "cli/commands.h"
#include "pullback/io.h"
#include "pullback/program.h"

namespace pullback::cli {

struct Loaded {
  Graph graph;
  NamedTensors inputs;  // What the files hold for the graph's inputs, in their declared dtypes.
  std::set<std::string> defaulted;  // The inputs of an ONNX model that have kept their defaults.
  DimBindings dims;                 // The sizes of --dim that the graph still has names for.
};
// --dim fixes the sizes of an ONNX model. For other graphs it only gives the sizes of a plan.
enum class OtherGraphs : uint8_t { kRefuseDims, kKeepDims };
Loaded LoadGraph(const GraphArguments& arguments, OtherGraphs others = OtherGraphs::kRefuseDims);

// The arrays for the graph's inputs and those in `names`, from a .npz or .safetensors file or a
// folder of .npy files.
Dataset OpenData(const std::filesystem::path& path, const Loaded& model,
                 std::set<std::string> names, const Limits& limits);

// NumPy saves float64 and int64 unless told otherwise. Other mismatches are left to be refused.
Tensor ConvertWithinKind(const std::string& name, Tensor given, DType declared);

std::vector<Feed> ToFeeds(const NamedTensors& inputs);

// `bindings`, with `size` for each of the inputs' other named dimensions.
DimBindings BindOthers(const Graph& graph, DimBindings bindings, int64_t size);

// A dimension takes its size from `dims`, or else from a given input, or else from `other_sizes`.
void MakeUpMissingInputs(const Graph& graph, DimBindings dims, int64_t other_sizes,
                         const Limits& limits, NamedTensors& inputs);

}  // namespace pullback::cli
