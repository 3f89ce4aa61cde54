#pragma once

#include <optional>
#include <vector>

#include "graph/builder.h"

namespace pullback::internal {

// The part of a graph through which derivatives flow from `sources` to `results`.
class Path {
 public:
  // Looks only at the nodes from `first` on. Results and sources may be empty, and are passed over.
  Path(const Values& results, const Values& sources, int first, bool linear);

  // In topological order.
  const std::vector<int>& nodes() const { return nodes_; }
  const Motion& motion() const { return motion_; }
  // Whether the value is a float that moves with the sources.
  bool Carries(Value value) const {
    return motion_.moving.contains(value.id()) && IsFloat(value.dtype());
  }

 private:
  std::vector<int> nodes_;
  Motion motion_;
};

// The lowest node that can depend on one of `sources`.
int FirstNodeOf(const Values& sources);

// Refuses a value of `wrt` that the result does not depend on. `hint` ends the message.
void RequireUsed(const Builder& builder, Value result, const Values& wrt, const char* hint = "");

// Presents a node to its derivative rules. While it lives, new nodes count as that node's
// derivative.
class RuleCall {
 public:
  RuleCall(Builder& builder, int node, const Path& path);

  const Call& call() const { return call_; }

 private:
  Values operands_;
  Values results_;
  Attributes attributes_;
  Call call_;
  Override<OriginPtr> origin_;
  Override<bool> inference_;  // A scope that is open now says nothing about an earlier node.
};

// Other nodes that compute a node's results, and whose derivative stands for its own.
struct Restatement {
  int first;        // The first of those nodes.
  Values operands;  // What they start from.
  Values sources;   // For each operand, itself if it moves and is not given before.
  Values results;
};

// By the op's expansion.
Restatement Expanded(const Call& call);
// For the square of a norm, by a formula without the norm and its kink.
std::optional<Restatement> WithoutNorm(const Call& call);

}  // namespace pullback::internal
