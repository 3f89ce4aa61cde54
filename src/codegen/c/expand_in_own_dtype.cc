#include "codegen/c/expand_in_own_dtype.h"

#include "graph/function.h"
#include "ops/control/subgraphs.h"

namespace pullback::internal::codegen::c99 {
namespace {

Values AddInFloat32(Builder& builder, const Node& node, const Values& operands) {
  if (node.types[0].dtype != kFloat64) return builder.Add(*node.op, operands, node.attributes);
  Attributes attributes = node.attributes;
  if (attributes.Has("dtype")) attributes.Set("dtype", kFloat32);
  if (node.op->primitive == Primitive::kConstant) {
    attributes.Set("value", std::make_shared<const Tensor>(
                                attributes.Get<TensorPtr>("value")->Cast(kFloat32)));
  }
  return builder.Add(*node.op, operands, attributes);
}

}  // namespace

Function ExpandInOwnDType(const Function& function, const OpsPtr& ops) {
  return Rewrite(function, ops, [&](Builder& builder, const Node& node, const Values& operands) {
    builder.context.inline_composites = true;
    if (node.op->expand_small != nullptr && operands[0].dtype() == kFloat32) {
      const Closure wide = Trace(builder, TypesOf(operands), [&](const Values& given) {
        return node.op->expand_small({builder, *node.op, given, node.attributes});
      });
      if (!wide.function->results.empty()) {
        return Replay(builder, *wide.function, operands, [&](const Node& step, const Values& x) {
          return AddInFloat32(builder, step, x);
        });
      }
    }
    return builder.Add(*node.op, operands,
                       MapSubgraphs(node.attributes, [&](const Function& subgraph) {
                         return ExpandInOwnDType(subgraph, ops);
                       }));
  });
}

}  // namespace pullback::internal::codegen::c99
