// Parameters and variables: a leaf of the graph together with its tensor in the state.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "base/error.h"
#include "graph/builder.h"
#include "pullback/initializers.h"

namespace pullback::internal {

// `op` is "Parameter" or "Variable", and `name` is a full name. `make` is called only if the state
// does not hold the tensor yet.
Value AddStateful(Builder& builder, std::string_view op, const std::string& name, const Type& type,
                  absl::FunctionRef<Tensor()> make);
Value AddStateful(Builder& builder, std::string_view op, const std::string& name, const Type& type,
                  const Initializer& initializer);

// Optimizers keep their variables in a scope of this name.
inline constexpr std::string_view kOptimizerScope = "optimizer";
inline bool IsOptimizerState(const std::string& name) {
  return Text("/", name).find(Text("/", kOptimizerScope, "/")) != std::string::npos;
}

// The full name of an Input, Parameter or Variable node.
inline const std::string& LeafName(const Node& node) {
  return node.attributes.Get<std::string>("name");
}

inline bool IsUpdate(const Node& node) { return node.op->Has(Trait::kStoresUpdates); }

// The names of the state that a list of nodes updates, sorted.
std::vector<std::string> UpdatedNames(const auto& nodes) {
  std::set<std::string> names;
  for (const Node& node : nodes) {
    for (size_t i = 1; IsUpdate(node) && i < node.operands.size(); i += 2) {
      names.insert(LeafName(nodes[node.operands[i].node]));
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace pullback::internal
