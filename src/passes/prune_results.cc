#include "passes/prune_results.h"

#include <algorithm>

#include "graph/control_flow.h"
#include "graph/function.h"

namespace pullback::internal {
namespace {

// Adds to `needed`, which has an entry for each result, the carries that those results need.
// Returns which nodes of the body they need.
std::vector<bool> CloseOverCarries(const ScanForm& scan, std::vector<bool>& needed) {
  while (true) {
    std::vector<ValueId> roots;
    for (size_t i = 0; i < needed.size(); ++i) {
      if (needed[i]) roots.push_back(scan.body->results[i]);
    }
    std::vector<bool> live = FindLive(scan.body->nodes, roots);
    bool settled = true;
    for (size_t carry = 0; carry < scan.carries; ++carry) {
      if (!live[carry] || needed[carry]) continue;
      needed[carry] = true;
      settled = false;
    }
    if (settled) return live;
  }
}

template <typename List>
void KeepMarked(List& list, const std::vector<bool>& marks) {
  List kept;
  for (size_t i = 0; i < list.size(); ++i) {
    if (marks[i]) kept.push_back(std::move(list[i]));
  }
  list = std::move(kept);
}

// Leaves the Scan only the needed results, and the operands that they need.
void Prune(Node& node, std::vector<bool>& needed) {
  const ScanForm scan(node.attributes);
  const std::vector<bool> live = CloseOverCarries(scan, needed);
  std::vector<bool> kept = live;
  std::copy_n(needed.begin(), scan.carries, kept.begin());
  std::vector<int> new_index;
  for (int next = 0; const bool stays : kept) new_index.push_back(stays ? next++ : -1);
  const auto count_before = [&](size_t end) {
    return static_cast<int64_t>(
        std::count(kept.begin(), kept.begin() + static_cast<int64_t>(end), true));
  };

  auto body = std::make_shared<Function>(*scan.body);
  KeepMarked(body->results, needed);
  KeepMarked(body->nodes, kept);
  body->argument_count = static_cast<int>(count_before(node.operands.size()));
  for (ValueId& id : body->results) id.node = new_index[id.node];
  for (Node& inner : body->nodes) {
    for (ValueId& id : inner.operands) id.node = new_index[id.node];
  }
  KeepMarked(node.operands, kept);
  KeepMarked(node.types, needed);
  node.attributes.Set("body", FunctionPtr(std::move(body)));
  node.attributes.Set("carries", count_before(scan.carries));
  node.attributes.Set("sequences",
                      count_before(scan.carries + scan.sequences) - count_before(scan.carries));
}

}  // namespace

// From the end, since a loop that reads less lets an earlier one stack less.
void PruneScanResults(Function& function) {
  std::vector<std::vector<ValueId*>> uses(function.nodes.size());
  for (ValueId& id : function.results) uses[id.node].push_back(&id);
  for (size_t index = uses.size(); index-- > 0;) {
    Node& node = function.nodes[index];
    if (uses[index].empty()) continue;
    if (node.op->primitive == Primitive::kScan) {
      std::vector<bool> needed(node.types.size());
      for (const ValueId* use : uses[index]) needed[use->result] = true;
      Prune(node, needed);
      for (ValueId* use : uses[index]) {
        use->result =
            static_cast<int>(std::count(needed.begin(), needed.begin() + use->result, true));
      }
    }
    for (ValueId& id : node.operands) uses[id.node].push_back(&id);
  }
  RemoveDeadNodes(function);
}

}  // namespace pullback::internal
