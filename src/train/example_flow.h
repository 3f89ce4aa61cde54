// Follows the examples of a minibatch through a graph, to find where they meet.
#pragma once

#include <optional>
#include <set>

#include "graph/builder.h"

namespace pullback::internal {

// How a value depends on the examples. It has rows if an axis of its shape counts them.
struct Flow {
  // How many times that axis runs through the examples: 1 after a reshape of [batch, time], and
  // `time` after one of [time, batch]. Nothing if no row has an example of its own, as in a mask of
  // ones.
  std::optional<Dim> rounds = {};
  // The rows hold their own positions, which are good for indexing and for random keys alone.
  bool is_position = false;
  // It depends on a sum over the examples, or on their number.
  bool is_summed = false;
  // Unless it is empty, the node at which the examples met in some other way, and how.
  std::string mixing = {};
};
using Flows = std::vector<Flow>;

// The dimensions that count the examples.
class ExampleDims {
 public:
  ExampleDims(std::set<std::string> names, std::shared_ptr<const OpRegistry> ops)
      : names_(std::move(names)), ops_(std::move(ops)) {}

  const std::set<std::string>& names() const { return names_; }
  bool AreIn(const Dim& dim) const;
  bool AreIn(const Shape& shape) const;
  // Whether it is the number of examples times something else, and so adds up over minibatches.
  bool IsMultiple(const Dim& dim) const;
  // Whether the node holds for only one number of examples.
  bool AreFixedBy(const Node& node) const;

  // The flows of the node's results. An op that acts only in training is taken as in inference,
  // since batch normalization is by definition of one minibatch.
  Flows Through(const Node& node, const std::vector<Type>& operands, const Flows& flows) const;

 private:
  class Step;

  Flows Through(const Function& function, const Flows& arguments) const;

  std::set<std::string> names_;
  std::shared_ptr<const OpRegistry> ops_;
};

}  // namespace pullback::internal
