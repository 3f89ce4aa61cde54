// The names by which a PyTorch user knows a model's parameters and layers.
#include <ranges>

#include "absl/strings/str_join.h"
#include "base/error.h"
#include "io/onnx/torch/torch.h"

namespace pullback::internal {
namespace {

// The parameters that the file has no use for, by their names.
std::map<std::string, const FxAttribute*> UnusedParameters(const FxGraph& fx,
                                                           StoredArrays& arrays) {
  std::map<std::string, const FxAttribute*> unused;
  for (const auto& [placeholder, attribute] : fx.attributes) {
    if (attribute.role == Role::kParameter) unused[attribute.name] = &attribute;
  }
  for (const StoredArray& array : arrays.all()) unused.erase(array.name);
  for (const auto& [folded, sources] : fx.folded_from) {
    for (const std::string& source : sources) unused.erase(source);
  }
  return unused;
}

// For the name in the file, all the names in their order.
using Ties = std::map<std::string, std::map<size_t, std::string>>;

// A layer that is given the parameter of another, and never its own, has the two tied.
Ties FindTies(const FxGraph& fx, StoredArrays& arrays) {
  const std::map<std::string, const FxAttribute*> unused = UnusedParameters(fx, arrays);
  Ties ties;
  for (const FxCall& call : fx.calls) {
    for (const std::string& argument : call.tensors) {
      const FxAttribute* given = fx.AttributeNamed(argument);
      if (given == nullptr || given->role != Role::kParameter || call.modules.empty()) continue;
      const std::string last_part = given->name.substr(given->name.rfind('.') + 1);
      const auto own = unused.find(Text(call.modules.back(), ".", last_part));
      if (own == unused.end()) continue;
      ties[given->name].insert(
          {{given->position, given->name}, {own->second->position, own->first}});
    }
  }
  return ties;
}

void PrependCopy(onnx::GraphProto& graph, const std::string& from, const std::string& to) {
  auto& nodes = *graph.mutable_node();
  onnx::NodeProto& copy = *nodes.Add();
  copy.set_op_type("Identity");
  copy.set_name(to);
  copy.add_input(from);
  copy.add_output(to);
  std::rotate(nodes.pointer_begin(), nodes.pointer_end() - 1, nodes.pointer_end());
}

// "encoder/layers.0/norm" for the modules "", "encoder", "encoder.layers.0" and
// "encoder.layers.0.norm". Arithmetic on sizes has no root module.
std::string ScopeOf(const std::vector<std::string>& modules) {
  std::vector<std::string> parts;
  for (size_t i = 1; i < modules.size() && modules[0].empty(); ++i) {
    const std::string outer = modules[i - 1] + ".";
    parts.push_back(modules[i].substr(modules[i].starts_with(outer) ? outer.size() : 0));
  }
  return absl::StrJoin(parts, "/");
}

}  // namespace

void NameTiedParameters(onnx::GraphProto& graph, const FxGraph& fx, StoredArrays& arrays) {
  for (const auto& [stored, names] : FindTies(fx, arrays)) {
    const auto is_free = [&, &own = stored](const auto& entry) {
      return entry.second == own || arrays.NewName(entry.second) == entry.second;
    };
    if (arrays.Find(stored) == nullptr ||
        std::ranges::count(graph.input(), stored, &onnx::ValueInfoProto::name) > 0 ||
        !std::ranges::all_of(names, is_free)) {
      continue;
    }
    const std::string& first = names.begin()->second;
    StoredArray renamed = *arrays.Find(stored);
    renamed.value = first;
    arrays.Drop(stored);
    arrays.Add(std::move(renamed));
    for (StoredArray& array : arrays.all()) {
      if (array.name == stored) array.name = first;
    }
    for (const auto& [position, name] : names) {
      if (name != first) PrependCopy(graph, first, name);
    }
  }
}

// Arrays have no metadata, nor have the nodes that the optimizer has made.
absl::flat_hash_map<std::string, std::string> ScopesOfValues(const onnx::GraphProto& graph,
                                                             const FxGraph& fx) {
  absl::flat_hash_map<std::string, std::string> scopes;
  for (const onnx::NodeProto& node : std::views::reverse(graph.node())) {
    if (node.output().empty()) continue;
    const FxCall* call = fx.ProducerOf(node.output(0));
    const std::string scope = call != nullptr ? ScopeOf(call->modules) : scopes[node.output(0)];
    for (const std::string& input : node.input()) scopes[input] = scope;
    scopes[node.output(0)] = scope;
  }
  return scopes;
}

}  // namespace pullback::internal
