#include "cli/inputs.h"

#include <algorithm>
#include <cmath>
#include <iostream>
#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace pullback::cli {
namespace {

namespace fs = std::filesystem;

DimBindings BindGiven(const Graph& graph, const NamedTensors& inputs) {
  DimBindings bindings;
  for (const auto& [name, value] : graph.inputs()) {
    const auto given = inputs.find(name);
    if (given == inputs.end() || given->second.rank() != value.rank()) continue;
    for (size_t axis = 0; const Dim& dim : value.shape()) {
      if (dim.is_name()) bindings.emplace(dim.ToString(), given->second.shape()[axis]);
      ++axis;
    }
  }
  return bindings;
}

DimBindings ParseDims(const std::vector<std::string>& assignments) {
  DimBindings bindings;
  for (const std::string& assignment : assignments) {
    const auto [name, size] = SplitAssignment(assignment);
    if (!absl::SimpleAtoi(size, &bindings[name]) || bindings[name] < 0) {
      throw Failure("\"" + size + "\" is not a size");
    }
  }
  return bindings;
}

void RequireDims(const Graph& graph, const DimBindings& dims) {
  const DimBindings known = BindOthers(graph, {}, 0);
  for (const auto& [name, size] : dims) {
    if (!known.contains(name)) throw Failure("the graph has no dimension \"" + name + "\"");
  }
}

}  // namespace

Tensor ConvertWithinKind(const std::string& name, Tensor given, DType declared) {
  const bool floats = IsFloat(given.dtype()) && IsFloat(declared);
  if (given.dtype() == declared || !(floats || (IsInteger(given.dtype()) && IsInteger(declared)))) {
    return given;
  }
  Tensor converted = given.Cast(declared);
  const std::vector<double> after = converted.ToDoubles();
  for (size_t i = 0; const double before : given.ToDoubles()) {
    const double value = after[i++];
    if (floats ? std::isfinite(before) && !std::isfinite(value) : before != value) {
      throw Failure(absl::StrFormat("input \"%s\": the value %.17g does not fit %s", name, before,
                                    std::string(DTypeName(declared))));
    }
  }
  return converted;
}

Dataset OpenData(const fs::path& path, const Loaded& model, std::set<std::string> names,
                 const Limits& limits) {
  for (const NamedValue& input : model.graph.inputs()) names.insert(input.name);
  const auto is_wanted = [&](const std::string& name) {
    if (model.defaulted.contains(name)) {
      throw Failure(path.string() + ": the model has a default for \"" + name +
                    "\", which holds for all examples; replace it with --input");
    }
    return names.contains(name);
  };
  NamedTensors arrays;
  std::map<std::string, fs::path> files;
  if (fs::is_directory(path)) {
    for (const fs::path& file : fs::directory_iterator(path)) {
      if (ExtensionOf(file) != ".npy" || !is_wanted(file.stem())) continue;
      if (!files.emplace(file.stem(), file).second) {
        throw Failure(path.string() + ": two files hold the array " + file.stem().string());
      }
    }
  } else {
    for (auto& [name, array] : OrFail(LoadEachArray(path, limits))) {
      if (is_wanted(name)) arrays.emplace(name, OrFail(std::move(array)));
    }
  }
  if (arrays.empty() && files.empty()) {
    throw Failure(path.string() + ": it has none of the arrays " + absl::StrJoin(names, ", "));
  }
  return OrFail(files.empty() ? TensorDataset(std::move(arrays)) : MappedDataset(files));
}

Loaded LoadGraph(const GraphArguments& arguments, OtherGraphs others) {
  std::set<std::string> declared;
  LoadOptions options = {.limits = arguments.limits, .onnx_inputs = &declared};
  DimBindings dims = ParseDims(arguments.dims);
  if (others == OtherGraphs::kRefuseDims || ExtensionOf(arguments.graph) == ".onnx") {
    std::swap(dims, options.dims);
  }
  std::set<std::string> named;
  for (const std::string& assignment : arguments.arrays) {
    const auto [name, path] = SplitAssignment(assignment);
    if (!named.insert(name).second) throw Failure("input \"" + name + "\" is given twice");
    options.inputs.emplace(name, OrFail(LoadNpy(path)));
  }
  // An archive often holds more than the graph takes, such as labels and their names.
  ArchivedArrays archive;
  if (!arguments.archive.empty()) {
    archive = OrFail(LoadEachArray(arguments.archive, arguments.limits));
  }
  for (auto& [name, array] : archive) {
    if (array.ok()) options.inputs.emplace(name, *std::move(array));
  }

  absl::StatusOr<Graph> graph = Load(arguments.graph, options);
  const std::vector<NamedValue> inputs = graph.ok() ? graph->inputs() : std::vector<NamedValue>();
  for (const NamedValue& input : inputs) declared.insert(input.name);
  for (const auto& [name, array] : archive) {
    if (declared.contains(name) && !named.contains(name)) OrFail(array.status());
  }
  Loaded loaded = {.graph = OrFail(std::move(graph)), .defaulted = declared, .dims = dims};
  RequireDims(loaded.graph, dims);
  for (const auto& [name, tensor] : options.inputs) loaded.defaulted.erase(name);
  for (const std::string& name : named) {
    if (!declared.contains(name)) throw Failure("the graph has no input \"" + name + "\"");
  }
  if (!arguments.weights.empty()) {
    OrFail(LoadWeights(loaded.graph, arguments.weights, arguments.matching));
  }
  if (!arguments.adapters.empty()) {
    loaded.graph = OrFail(LoadLora(loaded.graph, arguments.adapters));
  }
  for (const auto& [name, value] : loaded.graph.inputs()) {
    loaded.defaulted.erase(name);
    if (auto given = options.inputs.extract(name)) {
      loaded.inputs.emplace(name,
                            ConvertWithinKind(name, std::move(given.mapped()), value.dtype()));
    }
  }
  return loaded;
}

std::vector<Feed> ToFeeds(const NamedTensors& inputs) {
  std::vector<Feed> feeds;
  for (const auto& [name, tensor] : inputs) feeds.emplace_back(name, tensor);
  return feeds;
}

DimBindings BindOthers(const Graph& graph, DimBindings bindings, int64_t size) {
  for (const NamedValue& input : graph.inputs()) {
    for (const Dim& dim : input.value.shape()) {
      for (const std::string& name : dim.Names()) bindings.emplace(name, size);
    }
  }
  return bindings;
}

// Floats between 0.1 and 0.9 suit logarithms and probabilities, and the integer 0 is a valid index.
// But a mask of zeros would hide everything.
void MakeUpMissingInputs(const Graph& graph, DimBindings dims, int64_t other_sizes,
                         const Limits& limits, NamedTensors& inputs) {
  dims.merge(BindGiven(graph, inputs));
  dims = BindOthers(graph, dims, other_sizes);
  std::mt19937_64 random(graph.state().seed());
  std::uniform_real_distribution<double> uniform(0.1, 0.9);
  Dim bytes = 0;
  for (const auto& [name, value] : graph.inputs()) {
    if (inputs.contains(name)) continue;
    Extents shape;
    for (const Dim& dim : value.shape()) {
      shape.push_back(std::max<int64_t>(dim.Bind(dims).size(), 0));
    }
    bytes = bytes + Dim(ElementCount(shape)) * (SizeOf(kFloat64) + SizeOf(value.dtype()));
    if (bytes.size() > limits.memory_bytes) {
      throw Failure(
          absl::StrFormat("making up the inputs needs %d bytes: the limit \"memory_bytes\" is %d",
                          bytes.size(), limits.memory_bytes));
    }
    Tensor drawn(kFloat64, shape);
    const bool is_mask = IsInteger(value.dtype()) && name.find("mask") != std::string::npos;
    for (double& element : drawn.values<double>()) element = is_mask ? 1 : uniform(random);
    inputs.emplace(name, drawn.Cast(value.dtype()));
    std::cerr << "made up the input " << name << ", of shape " << ToString(shape) << '\n';
  }
}

}  // namespace pullback::cli
