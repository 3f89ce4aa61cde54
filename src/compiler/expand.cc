#include "compiler/expand.h"

#include "graph/error.h"
#include "graph/function.h"

namespace pullback::internal {

Function Expand(const Function& function, const DimBindings& bindings, const OpsPtr& ops) {
  return Rewrite(function, ops, [&](Builder& builder, const Node& node, const Values& operands) {
    builder.context.inline_composites = true;
    RequireEqualities(node, bindings);
    return builder.Add(
        *node.op, operands,
        MapSubgraphs(BindDims(node.attributes, bindings),
                     [&](const Function& subgraph) { return Expand(subgraph, bindings, ops); }));
  });
}

}  // namespace pullback::internal
