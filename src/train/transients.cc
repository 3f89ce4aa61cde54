#include "train/transients.h"

#include "graph/state_store.h"
#include "graph/stateful.h"

namespace pullback::internal {
namespace {

constexpr std::string_view kPrefix = "(transient)/";

}  // namespace

Value AddHiddenInput(Builder& builder, const Type& type) {
  return builder.AddNamedLeaf("Input", Text(kOptimizerScope, "/", builder.node_count()), type);
}

Value AddTransient(Builder& builder, const Type& type) {
  static std::atomic<int64_t> count = 0;  // A callback may train another graph on the same state.
  return builder.AddNamedLeaf("Variable", Text(kPrefix, count++), type);
}

bool IsTransient(const std::string& name) { return name.starts_with(kPrefix); }

Transients::~Transients() {
  for (const std::string& name : names_) state_.store().DropTransient(name);
}

Value Transients::Hold(Value variable) {
  state_.store().DeclareTransient(names_.emplace_back(LeafName(NodeOf(variable))),
                                  Tensor(variable.dtype(), ToExtents(variable.shape())));
  return variable;
}

}  // namespace pullback::internal
