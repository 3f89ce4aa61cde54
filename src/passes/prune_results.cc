#include "passes/prune_results.h"

#include "absl/container/flat_hash_map.h"
#include "graph/control_flow.h"
#include "graph/function.h"

namespace pullback::internal {

void PruneScanResults(Function& function) {
  // For each result of a Scan that is in use, the places that refer to it.
  absl::flat_hash_map<ValueId, std::vector<ValueId*>> uses;
  const auto note = [&](std::span<ValueId> ids) {
    for (ValueId& id : ids) {
      if (function.nodes[id.node].op->primitive == Primitive::kScan) uses[id].push_back(&id);
    }
  };
  for (Node& node : function.nodes) note(node.operands);
  note(function.results);

  for (int index = 0; index < std::ssize(function.nodes); ++index) {
    Node& node = function.nodes[index];
    if (node.op->primitive != Primitive::kScan) continue;
    const ScanForm scan(node.attributes);
    auto body = std::make_shared<Function>(*scan.body);
    int kept = static_cast<int>(scan.carries);
    for (int result = kept; result < std::ssize(node.types); ++result) {
      const auto used = uses.find(ValueId{index, result});
      if (used == uses.end()) continue;
      for (ValueId* use : used->second) use->result = kept;
      node.types[kept] = node.types[result];
      body->results[kept++] = body->results[result];
    }
    node.types.resize(kept);
    body->results.resize(kept);
    RemoveDeadNodes(*body);
    node.attributes.Set("body", FunctionPtr(std::move(body)));
  }
}

}  // namespace pullback::internal
