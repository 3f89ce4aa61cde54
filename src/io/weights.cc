// A graph's parameters and variables, to and from files of named tensors.
#include "absl/strings/str_join.h"
#include "graph/builder.h"
#include "graph/state_store.h"
#include "graph/stateful.h"
#include "io/npy.h"
#include "io/safetensors.h"
#include "pullback/io.h"

namespace pullback {
namespace internal {
namespace {

using NamedTypes = std::map<std::string, Type>;

NamedTypes WeightsOf(const Graph& graph) {
  NamedTypes weights;
  for (const auto& leaves : {graph.parameters(), graph.variables()}) {
    for (const auto& [name, value] : leaves) {
      if (!IsOptimizerState(name)) weights.emplace(name, TypeOf(value));
    }
  }
  return weights;
}

void RequireMatch(const NamedTypes& wanted, const NamedTypes& given,
                  const LoadWeightsOptions& options) {
  std::map<std::string, std::vector<std::string>> problems;
  for (const auto& [name, type] : wanted) {
    const auto found = given.find(name);
    if (found == given.end()) {
      if (!options.allow_missing) problems["missing"].push_back(name);
    } else if (found->second.shape != type.shape ||
               !(found->second.dtype == type.dtype ||
                 (IsFloat(found->second.dtype) && IsFloat(type.dtype)))) {
      problems["misshapen"].push_back(Text(name, " (", found->second, ", not ", type, ")"));
    }
  }
  for (const auto& [name, type] : given) {
    if (!options.allow_extra && !wanted.contains(name) && !IsOptimizerState(name)) {
      problems["extra"].push_back(name);
    }
  }
  std::string report;
  for (const auto& [kind, names] : problems) {
    report += Text("; ", kind, ": ", absl::StrJoin(names, ", "));
  }
  Require(report.empty(), "the weights do not match the graph", report);
}

// `read` gives one tensor at a time, so that the weights are never in memory twice.
void Assign(Graph& graph, const NamedTypes& given, const LoadWeightsOptions& options,
            absl::FunctionRef<Tensor(const std::string&)> read) {
  const NamedTypes wanted = WeightsOf(graph);
  RequireMatch(wanted, given, options);
  for (const auto& [name, type] : wanted) {
    if (!given.contains(name)) continue;
    Tensor tensor = read(name);
    if (tensor.dtype() != type.dtype) tensor = tensor.Cast(type.dtype);
    RequireOk(graph.state().Set(name, tensor));
  }
}

void AssignFrom(const SafetensorsFile& file, Graph& graph, const LoadWeightsOptions& options) {
  NamedTypes given;
  for (const auto& [name, entry] : file.entries) given[name] = {entry.dtype, ToShape(entry.shape)};
  Assign(graph, given, options,
         [&](const std::string& name) { return file.Read(file.entries.at(name)); });
}

absl::Status AssignFrom(absl::StatusOr<NamedTensors> tensors, const std::filesystem::path& path,
                        Graph& graph, const LoadWeightsOptions& options) {
  if (!tensors.ok()) return tensors.status();
  NamedTypes given;
  for (const auto& [name, tensor] : *tensors) given[name] = TypeOf(tensor);
  return AboutFile(path, [&] {
    Assign(graph, given, options,
           [&](const std::string& name) { return std::move(tensors->at(name)); });
  });
}

}  // namespace
}  // namespace internal

absl::Status LoadWeights(Graph& graph, const std::filesystem::path& path,
                         const LoadWeightsOptions& options) {
  if (!graph.status().ok()) return graph.status();
  const std::string extension = internal::ExtensionOf(path);
  if (extension == ".npz") {
    return internal::AssignFrom(LoadNpz(path, graph.builder().limits), path, graph, options);
  }
  if (extension == ".npy") {
    absl::StatusOr<Tensor> one = LoadNpy(path);
    if (!one.ok()) return one.status();
    return internal::AssignFrom(NamedTensors{{path.stem(), *std::move(one)}}, path, graph,
                                {.allow_missing = true});
  }
  return internal::AboutFile(path, [&] {
    internal::Require(
        extension == ".safetensors",
        "a weights file's name must end in .safetensors, .npz or .npy; pickled files are refused");
    internal::AssignFrom(internal::SafetensorsFile(path), graph, options);
  });
}

absl::Status SaveWeights(const Graph& graph, const std::filesystem::path& path) {
  if (!graph.status().ok()) return graph.status();
  return internal::AboutFile(path, [&] {
    internal::StateStore& store = graph.builder().state().store();
    const auto lock = store.LockToRead();
    internal::TensorPointers weights;
    for (const auto& [name, type] : internal::WeightsOf(graph)) weights[name] = &store.At(name);
    if (internal::ExtensionOf(path) == ".npz") return internal::WriteNpz(weights, path);
    internal::Require(internal::ExtensionOf(path) == ".safetensors",
                      "a weights file's name must end in .safetensors or .npz");
    internal::WriteSafetensors(weights, {}, path);
  });
}

}  // namespace pullback
