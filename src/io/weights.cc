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

// What a file holds. `read` gives one tensor at a time, so that the weights are never in memory
// twice.
struct Offer {
  std::map<std::string, absl::StatusOr<Type>> types;
  std::function<Tensor(const std::string&)> read;
};

Offer OfferOf(const SafetensorsFile& file) {
  Offer offer = {{file.unreadable.begin(), file.unreadable.end()},
                 [&](const std::string& name) { return file.Read(file.entries.at(name)); }};
  for (const auto& [name, entry] : file.entries) {
    offer.types[name] = Type{entry.dtype, ToShape(entry.shape)};
  }
  return offer;
}

Offer OfferOf(ArchivedArrays& arrays) {
  Offer offer = {{}, [&](const std::string& name) { return *std::move(arrays.at(name)); }};
  for (const auto& [name, array] : arrays) {
    offer.types[name] = array.ok() ? absl::StatusOr<Type>(TypeOf(*array)) : array.status();
  }
  return offer;
}

void Assign(Graph& graph, const std::filesystem::path& path, const Offer& offer,
            const LoadWeightsOptions& options) {
  const NamedTypes wanted = WeightsOf(graph);
  NamedTypes given;
  for (const auto& [name, type] : offer.types) {
    given[name] = wanted.contains(name) ? Unwrap(type) : Type();
  }
  Within(path.string(), [&] {
    RequireMatch(wanted, given, options);
    for (const auto& [name, type] : wanted) {
      if (!given.contains(name)) continue;
      Tensor tensor = offer.read(name);
      if (tensor.dtype() != type.dtype) tensor = tensor.Cast(type.dtype);
      RequireOk(graph.state().Set(name, tensor));
    }
  });
}

void AssignFromFile(Graph& graph, const std::filesystem::path& path,
                    const LoadWeightsOptions& options) {
  const std::string extension = ExtensionOf(path);
  if (extension == ".npz") {
    ArchivedArrays arrays = Unwrap(LoadEachArray(path, graph.builder().limits));
    return Assign(graph, path, OfferOf(arrays), options);
  }
  if (extension == ".npy") {
    ArchivedArrays one = {{path.stem(), Unwrap(LoadNpy(path))}};
    return Assign(graph, path, OfferOf(one), {.allow_missing = true});
  }
  const SafetensorsFile file = Within(path.string(), [&] {
    Require(
        extension == ".safetensors",
        "a weights file's name must end in .safetensors, .npz or .npy; pickled files are refused");
    return SafetensorsFile(path);
  });
  Assign(graph, path, OfferOf(file), options);
}

}  // namespace
}  // namespace internal

absl::Status LoadWeights(Graph& graph, const std::filesystem::path& path,
                         const LoadWeightsOptions& options) {
  if (!graph.status().ok()) return graph.status();
  return internal::CatchErrors([&] { internal::AssignFromFile(graph, path, options); });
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
