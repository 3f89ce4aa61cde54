#include "compiler/expand.h"

#include "graph/error.h"
#include "graph/function.h"

namespace pullback::internal {

Function Expand(const Function& function, const DimBindings& bindings, const OpsPtr& ops) {
  Builder builder(State(), ops);
  builder.context.inline_composites = true;
  const Values results =
      Replay(builder, function, {}, [&](const Node& node, const Values& operands) {
        RequireEqualities(node, bindings);
        const Attributes attributes =
            MapSubgraphs(BindDims(node.attributes, bindings),
                         [&](const Function& subgraph) { return Expand(subgraph, bindings, ops); });
        return builder.Add(*node.op, operands, attributes);
      });
  return TakeFunction(builder, function.argument_count, results);
}

}  // namespace pullback::internal
