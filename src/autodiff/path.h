#pragma once

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "graph/builder.h"

namespace pullback::internal {

// The part of a graph through which derivatives flow from `sources` to `results`.
class Path {
 public:
  // Looks only at the nodes from `first` on.
  Path(const Values& results, const Values& sources, int first);

  // In topological order.
  const std::vector<int>& nodes() const { return nodes_; }
  // Whether the value is a float that moves with the sources.
  bool Carries(ValueId id) const { return carriers_.contains(id); }

 private:
  std::vector<int> nodes_;
  absl::flat_hash_set<ValueId> carriers_;
};

// The lowest node that can depend on one of `sources`.
int FirstNodeOf(const Values& sources);

// Refuses a value of `wrt` that the result does not depend on. `hint` ends the message.
void RequireUsed(const Builder& builder, Value result, const Values& wrt, const char* hint = "");

// Presents a node to its derivative rules. While it lives, new nodes count as that node's
// derivative.
class RuleCall {
 public:
  RuleCall(Builder& builder, int node);

  const Call& call() const { return call_; }
  const Values& operands() const { return operands_; }

 private:
  Values operands_;
  Values results_;
  Call call_;
  Override<OriginPtr> origin_;
  Override<bool> inference_;  // A scope that is open now says nothing about an earlier node.
};

}  // namespace pullback::internal
