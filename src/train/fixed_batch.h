#pragma once

#include "graph/builder.h"

namespace pullback::internal {

// A graph may give its minibatches a size in place of a name. Its nodes are then added again with a
// name for that axis, so that a mean over it knows that it counts examples.
class FixedBatch {
 public:
  static constexpr const char* kName = "pullback_examples";

  explicit FixedBatch(int64_t size) : size_(size) {}

  int64_t size() const { return size_; }

  // Adds the node, with the name wherever its attributes or other operands spell out the size that
  // a named axis must have. `rounds` are those of the first operand's Flow.
  Values Add(Builder& builder, const Node& node, Values operands, const Dim& rounds = 1) const;

 private:
  Values AddWithSubgraphs(Builder& builder, const Node& node, Values operands) const;
  // The ways to put the name in one axis of the shape. Axes of just the size come first.
  std::vector<Shape> Renamings(const Shape& shape) const;

  int64_t size_;
};

}  // namespace pullback::internal
