#pragma once

#include <span>
#include <vector>

#include "graph/node.h"

namespace pullback::internal {

// Node i of the function becomes what was node order[i]. The order must be topological.
inline void ReorderNodes(Function& function, std::span<const int> order) {
  std::vector<int> positions(order.size());
  std::vector<Node> sorted;
  sorted.reserve(order.size());
  for (const int index : order) {
    positions[index] = static_cast<int>(sorted.size());
    for (ValueId& id : sorted.emplace_back(std::move(function.nodes[index])).operands) {
      id.node = positions[id.node];
    }
  }
  for (ValueId& id : function.results) id.node = positions[id.node];
  function.nodes = std::move(sorted);
}

}  // namespace pullback::internal
