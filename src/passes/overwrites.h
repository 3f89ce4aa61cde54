// Which results may lie where an operand lay, so that a change to some rows of a table costs only
// those rows. Nothing here says that it is safe: a back end copies a table that is still needed.
#pragma once

#include <span>
#include <vector>

#include "graph/node.h"

namespace pullback::internal {

// A result that is an operand, or a function's argument, with some rows changed. No operand and no
// result is in two of a list.
struct Overwrite {
  size_t operand;
  size_t result;
};
using Overwrites = absl::InlinedVector<Overwrite, 1>;

// Those of an update, of a loop for the carries that it only updates, and of a branch likewise.
Overwrites OverwritesOf(const Node& node);
Overwrites OverwritesOf(const Function& function);
// Those of the node, as one of its subgraphs sees them.
Overwrites OverwritesWithin(const Node& node, const Function& subgraph);

// Null if there is none for the result.
const Overwrite* FindOverwrite(std::span<const Overwrite> overwrites, size_t result);

// Whether the node is a view of all its operand's elements, in their order.
bool KeepsOrder(const Function& function, const Node& node);

// The value in whose memory each value lies, which is itself unless it is a view.
class ViewedValues {
 public:
  explicit ViewedValues(const Function& function);
  ValueId operator()(ValueId id) const { return viewed_[id.node].node < 0 ? id : viewed_[id.node]; }

 private:
  std::vector<ValueId> viewed_;
};

// Puts each node that may overwrite a table after the table's other readers, unless they need it.
void ReadBeforeOverwriting(Function& function);

}  // namespace pullback::internal
