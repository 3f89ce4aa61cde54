#include "passes/expand_kernels.h"

#include "graph/function.h"

namespace pullback::internal {

Function ExpandKernels(Function function, KernelForms forms, const OpsPtr& ops) {
  const auto rules_of = [&](const Node& node) {
    return std::array{forms.small ? node.op->expand_small : nullptr,
                      forms.large ? node.op->expand_large : nullptr};
  };
  const auto has_rule = [&](const Node& node) {
    return std::ranges::any_of(rules_of(node), [](auto rule) { return rule != nullptr; });
  };
  if (!AnyNode(function, has_rule)) return function;
  return Rewrite(function, ops, [&](Builder& builder, const Node& node, const Values& operands) {
    builder.context.inline_composites = true;
    for (const auto rule : rules_of(node)) {
      if (rule == nullptr) continue;
      Values expanded = rule({builder, *node.op, operands, node.attributes});
      if (!expanded.empty()) return expanded;
    }
    return builder.Add(*node.op, operands,
                       MapSubgraphs(node.attributes, [&](const Function& subgraph) {
                         return ExpandKernels(subgraph, forms, ops);
                       }));
  });
}

}  // namespace pullback::internal
