// A graph's parameters and variables, to and from files of named tensors.
#include "absl/strings/str_join.h"
#include "graph/builder.h"
#include "graph/state_store.h"
#include "graph/stateful.h"
#include "io/frozen_weights.h"
#include "io/match_names.h"
#include "io/npy.h"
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

// What a file holds. `read` gives one tensor at a time, so that the weights are never in memory
// twice.
struct Offer {
  std::map<std::string, absl::StatusOr<Type>> types;
  std::function<Tensor(const std::string&)> read;
  FrozenWeights left_out = {};
};

// For each of the graph's weights that the file has, its names there.
using Sources = std::map<std::string, std::vector<std::string>>;

bool Fits(const Type& given, const Type& wanted) {
  return given.shape == wanted.shape &&
         (given.dtype == wanted.dtype || (IsFloat(given.dtype) && IsFloat(wanted.dtype)));
}

// Refuses a mismatch, and lists all of it.
Sources FindSources(const Graph& graph, const NamedTypes& wanted, const Offer& offer,
                    const LoadWeightsOptions& options) {
  OfferedTypes offered;
  for (const auto& [name, type] : offer.types) {
    offered[name] = type.ok() ? std::optional(*type) : std::nullopt;
  }
  const std::map<std::string, std::string> matches =
      MatchNames(offered, graph.builder(), !options.allow_missing && offer.left_out.empty());
  Sources sources;
  std::map<std::string, std::vector<std::string>> problems;
  for (const auto& [name, type] : offer.types) {
    if (!matches.contains(name)) {
      if (!options.allow_extra && !IsOptimizerState(name)) problems["extra"].push_back(name);
      continue;
    }
    Require(type.ok(), std::string(type.status().message()));
    sources[matches.at(name)].push_back(name);
    if (const Type& own = wanted.at(matches.at(name)); !Fits(*type, own)) {
      problems["misshapen"].push_back(Text(name, " (", *type, ", not ", own, ")"));
    }
  }
  for (const auto& [name, type] : wanted) {
    if (!options.allow_missing && !sources.contains(name) && !offer.left_out.contains(name)) {
      problems["missing"].push_back(name);
    }
  }
  std::string report;
  for (const auto& [kind, names] : problems) {
    report += Text("; ", kind, ": ", absl::StrJoin(names, ", "));
  }
  Require(report.empty(), "the weights do not match the graph", report);
  return sources;
}

Offer OfferOf(const SafetensorsFile& file) {
  Offer offer = {{file.unreadable.begin(), file.unreadable.end()},
                 [&](const std::string& name) { return file.Read(file.entries.at(name)); },
                 ReadFrozen(file.metadata)};
  for (const auto& [name, entry] : file.entries) {
    offer.types[name] = Type{entry.dtype, ToShape(entry.shape)};
  }
  return offer;
}

Offer OfferOf(const ArchivedArrays& arrays) {
  Offer offer = {{}, [&](const std::string& name) { return *arrays.at(name); }};
  for (const auto& [name, array] : arrays) {
    offer.types[name] = array.ok() ? absl::StatusOr<Type>(TypeOf(*array)) : array.status();
  }
  return offer;
}

// 16-bit floats stay so, unless that would take the tensor from under a Runner.
void SetAsStored(State state, const std::string& name, DType dtype, Tensor tensor) {
  StateStore& store = state.store();
  if (dtype == kFloat32 && IsHalfWidth(tensor.dtype()) && store.runners == 0) {
    const std::unique_lock lock(store.mutex);
    return store.Replace(name, std::move(tensor));
  }
  if (tensor.dtype() != dtype) tensor = tensor.Cast(dtype);
  RequireOk(state.Set(name, tensor));
}

void Assign(Graph& graph, const Offer& offer, const LoadWeightsOptions& options) {
  const NamedTypes wanted = WeightsOf(graph);
  const Sources sources = FindSources(graph, wanted, offer, options);
  if (!options.allow_missing) {
    FrozenWeights needed = offer.left_out;
    std::erase_if(needed, [&](const auto& entry) { return !wanted.contains(entry.first); });
    RequireSameFrozen(needed, graph.state());
  }
  for (const auto& [name, stored] : sources) {
    for (const std::string& other : std::span(stored).subspan(1)) {
      Require(BytesOf(offer.read(other)) == BytesOf(offer.read(stored[0])), "\"", stored[0],
              "\" and \"", other, "\" differ, but the graph has one tensor for both");
    }
  }
  for (const auto& [name, stored] : sources) {
    SetAsStored(graph.state(), name, wanted.at(name).dtype, offer.read(stored[0]));
  }
}

void AssignFromFile(Graph& graph, const std::filesystem::path& path,
                    const LoadWeightsOptions& options) {
  const std::string extension = ExtensionOf(path);
  if (extension == ".npz") {
    const ArchivedArrays arrays = Unwrap(LoadEachArray(path, graph.builder().limits));
    return Within(path.string(), [&] { Assign(graph, OfferOf(arrays), options); });
  }
  if (extension == ".npy") {
    const ArchivedArrays one = {{path.stem(), Unwrap(LoadNpy(path))}};
    return Within(path.string(), [&] { Assign(graph, OfferOf(one), {.allow_missing = true}); });
  }
  Within(path.string(), [&] {
    Require(
        extension == ".safetensors",
        "a weights file's name must end in .safetensors, .npz or .npy; pickled files are refused");
    const SafetensorsFile file(path);
    Assign(graph, OfferOf(file), options);
  });
}

// NumPy has no bfloat16.
void WriteAsNpz(const StateStore& store, TensorPointers weights,
                const std::filesystem::path& path) {
  std::deque<Tensor> widened;
  for (auto& [name, tensor] : weights) {
    if (tensor->dtype() == kBFloat16 && store.narrow.contains(name)) {
      tensor = &widened.emplace_back(tensor->Cast(kFloat32));
    }
  }
  WriteNpz(weights, path);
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
    if (internal::ExtensionOf(path) == ".npz") return internal::WriteAsNpz(store, weights, path);
    internal::Require(internal::ExtensionOf(path) == ".safetensors",
                      "a weights file's name must end in .safetensors or .npz");
    // Version 4 of transformers refuses a file that does not say whose layouts it has.
    internal::WriteSafetensors(weights, {{"format", "pt"}}, path);
  });
}

}  // namespace pullback
