#pragma once

#include "passes/expand.h"

namespace pullback::internal {

// Where a loop or a branch scatters into zeros and a table is added to that, it takes the table in
// place of the zeros. Only its rows then cost anything. It does not look inside subgraphs.
void SinkSums(Function& function, const OpsPtr& ops);

// An addition, or the disjunction that does for bools.
inline bool IsSum(const Node& node) {
  return node.op->primitive ==
         (node.types[0].dtype == kBool ? Primitive::kMaximum : Primitive::kAdd);
}

}  // namespace pullback::internal
