// Finding parameters and variables by their names, and by patterns of those.
#include "graph/state_names.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_split.h"
#include "base/error.h"
#include "graph/stateful.h"

namespace pullback {
namespace internal {
namespace {

// With a dot before and after each part.
std::string InParts(std::string name) {
  std::ranges::replace(name, '/', '.');
  return Text(name.starts_with('.') ? "" : ".", name, name.ends_with('.') ? "" : ".");
}

bool Holds(const std::string& text, const std::string& pattern) {
  size_t position = 0;
  for (const absl::string_view piece : absl::StrSplit(pattern, '*')) {
    position = text.find(piece.data(), position, piece.size());
    if (position == std::string::npos) return false;
    position += piece.size();
  }
  return true;
}

bool MatchesParts(const std::string& name, const std::string& pattern) {
  return Holds(InParts(name), InParts(pattern));
}

bool MatchesStart(const std::string& name, const std::string& pattern) {
  return name.starts_with(pattern.substr(0, pattern.find('*'))) && Holds(name, pattern);
}

std::set<const Node*> ParametersThatMatch(const Builder& builder, const std::string& pattern) {
  const auto state = StateByName(builder);
  for (const auto matches : {MatchesParts, MatchesStart}) {
    std::set<const Node*> found;
    for (const auto& [name, leaf] : state) {
      if (leaf->op->primitive == Primitive::kParameter && matches(name, pattern)) {
        found.insert(leaf);
      }
    }
    if (!found.empty()) return found;
  }
  throw Error(Text("no parameter's name matches \"", pattern, "\""), absl::StatusCode::kNotFound);
}

}  // namespace

std::map<std::string, const Node*, std::less<>> StateByName(const Builder& builder) {
  std::map<std::string, const Node*, std::less<>> state;
  for (const auto& [name, id] : builder.names()) {
    const Node* node = &builder.nodes()[id.node];
    if (node->op->Has(Trait::kCopies)) {
      node = &builder.nodes()[node->operands[0].node];
      if (node->op->Has(Trait::kFreezes)) node = &builder.nodes()[node->operands[0].node];
    }
    if (IsStateful(node->op->primitive)) state[name] = node;
  }
  return state;
}

}  // namespace internal

absl::StatusOr<Values> Graph::ParametersMatching(const std::vector<std::string>& patterns) const {
  if (!status().ok()) return status();
  return internal::CatchErrors([&] {
    std::set<const internal::Node*> chosen;
    for (const std::string& pattern : patterns) {
      chosen.merge(internal::ParametersThatMatch(*builder_, pattern));
    }
    Values in_order;
    for (const NamedValue& parameter : parameters()) {
      if (chosen.contains(&internal::NodeOf(parameter.value))) in_order.push_back(parameter.value);
    }
    return in_order;
  });
}

}  // namespace pullback
