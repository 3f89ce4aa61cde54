#include "graph/node_order.h"

#include <algorithm>
#include <cstdint>

namespace pullback::internal {

std::vector<int> SortTopologically(const std::vector<std::vector<int>>& operands,
                                   absl::FunctionRef<void(const std::vector<int>&)> on_cycle) {
  enum class Mark : uint8_t { kNew, kOpen, kDone };
  std::vector<Mark> marks(operands.size(), Mark::kNew);
  std::vector<size_t> visited_operands(operands.size(), 0);
  std::vector<int> order;
  std::vector<int> open;
  const auto reach = [&](int node) {
    if (marks[node] == Mark::kOpen) on_cycle({std::ranges::find(open, node), open.end()});
    if (marks[node] != Mark::kNew) return;
    marks[node] = Mark::kOpen;
    open.push_back(node);
  };
  for (int root = 0; root < std::ssize(operands); ++root) {
    reach(root);
    while (!open.empty()) {
      const int node = open.back();
      if (visited_operands[node] < operands[node].size()) {
        reach(operands[node][visited_operands[node]++]);
      } else {
        marks[node] = Mark::kDone;
        order.push_back(node);
        open.pop_back();
      }
    }
  }
  return order;
}

}  // namespace pullback::internal
