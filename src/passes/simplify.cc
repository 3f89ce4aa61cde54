#include "passes/simplify.h"

#include "graph/function.h"
#include "passes/emitter.h"
#include "passes/prune_results.h"

namespace pullback::internal {

Function Simplify(Function function, bool training, const OpsPtr& ops) {
  PruneScanResults(function);
  Builder builder(State(), ops);
  Emitter emitter(builder);
  const Values results =
      Replay(builder, function, {}, [&](const Node& node, const Values& operands) -> Values {
        const Primitive primitive = node.op->primitive;
        if (primitive == Primitive::kIsTraining) {
          return {emitter.Constant(Tensor::Scalar(training))};
        }
        if (primitive == Primitive::kDimValue) {
          return {emitter.Constant(
              Tensor::Scalar(node.attributes.Get<Dim>("dim").size()).Cast(node.types[0].dtype))};
        }
        if (!IsControlFlow(primitive)) return emitter.Emit(*node.op, operands, node.attributes);
        return emitter.Emit(*node.op, operands,
                            MapSubgraphs(node.attributes, [&](const Function& subgraph) {
                              return Simplify(subgraph, training, ops);
                            }));
      });
  return TakeFunction(builder, function.argument_count, results);
}

}  // namespace pullback::internal
