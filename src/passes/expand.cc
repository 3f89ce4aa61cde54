#include "passes/expand.h"

#include "base/error.h"
#include "graph/function.h"
#include "ops/control/cond.h"

namespace pullback::internal {

Function Expand(const Function& function, const DimBindings& bindings, const OpsPtr& ops,
                int64_t most_nodes, Primitives primitives) {
  return Rewrite(function, ops, [&](Builder& builder, const Node& node, const Values& operands) {
    builder.context.inline_composites = true;
    builder.context.for_the_cpu = primitives == Primitives::kOfTheCpu;
    builder.limits.nodes = most_nodes;
    RequireEqualities(node, bindings);
    return AddWithBoundSubgraphs(builder, *node.op, operands, BindDims(node.attributes, bindings),
                                 [&](const Function& subgraph) {
                                   return Expand(subgraph, bindings, ops, most_nodes, primitives);
                                 });
  });
}

}  // namespace pullback::internal
