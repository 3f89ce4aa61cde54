#include "passes/expand_small_kernels.h"

#include "graph/function.h"

namespace pullback::internal {

Function ExpandSmallKernels(Function function, const OpsPtr& ops) {
  if (!AnyNode(function, [](const Node& node) { return node.op->expand_small != nullptr; })) {
    return function;
  }
  return Rewrite(function, ops, [&](Builder& builder, const Node& node, const Values& operands) {
    builder.context.inline_composites = true;
    if (node.op->expand_small != nullptr) {
      Values expanded = node.op->expand_small({builder, *node.op, operands, node.attributes});
      if (!expanded.empty()) return expanded;
    }
    return builder.Add(*node.op, operands,
                       MapSubgraphs(node.attributes, [&](const Function& subgraph) {
                         return ExpandSmallKernels(subgraph, ops);
                       }));
  });
}

}  // namespace pullback::internal
