#include "cli/inputs.h"

#include <cmath>

#include "absl/strings/str_format.h"

namespace pullback::cli {
namespace {

// NumPy saves float64 and int64 unless told otherwise. Other mismatches are left to be refused.
Tensor ConvertWithinKind(const std::string& name, Tensor given, DType declared) {
  const bool floats = IsFloat(given.dtype()) && IsFloat(declared);
  if (given.dtype() == declared || !(floats || (IsInteger(given.dtype()) && IsInteger(declared))))
    return given;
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

}  // namespace

NamedTensors ReadInputs(const Graph& graph, const InputFiles& files) {
  NamedTensors inputs;
  for (const std::string& assignment : files.arrays) {
    const auto [name, path] = SplitAssignment(assignment);
    if (!inputs.emplace(name, OrFail(LoadNpy(path))).second)
      throw Failure("input \"" + name + "\" is given twice");
  }
  // An archive often holds more than the graph takes, such as labels.
  NamedTensors archive = files.archive.empty() ? NamedTensors() : OrFail(LoadNpz(files.archive));
  for (const auto& [name, value] : graph.inputs()) {
    inputs.insert(archive.extract(name));
    if (const auto given = inputs.find(name); given != inputs.end()) {
      given->second = ConvertWithinKind(name, std::move(given->second), value.dtype());
    }
  }
  return inputs;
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

}  // namespace pullback::cli
