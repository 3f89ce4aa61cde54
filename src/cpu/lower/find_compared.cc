#include "cpu/lower/find_compared.h"

#include <algorithm>

#include "codegen/outline_small.h"
#include "graph/op_def.h"

namespace pullback::internal {
namespace {

// Host kernels search and sort, and a subgraph may do anything.
bool Compares(const Function& function, const Node& node) {
  if (const Function* body = codegen::OutlinedBody(node)) {
    return std::ranges::any_of(body->nodes,
                               [&](const Node& part) { return Compares(*body, part); });
  }
  const Primitive primitive = node.op->primitive;
  const auto is_constant = [&](ValueId id) {
    return function.nodes[id.node].op->primitive == Primitive::kConstant;
  };
  return primitive == Primitive::kHostKernel || IsControlFlow(primitive) ||
         (IsComparison(primitive) && std::ranges::none_of(node.operands, is_constant));
}

}  // namespace

std::vector<bool> FindCompared(const Function& function) {
  std::vector<bool> compared(function.nodes.size());
  // A subgraph cannot see what becomes of its results.
  for (const ValueId id : function.results) compared[id.node] = function.argument_count > 0;
  for (size_t index = compared.size(); index-- > 0;) {
    const Node& node = function.nodes[index];
    if (!compared[index] && !Compares(function, node)) continue;
    for (const ValueId id : node.operands) compared[id.node] = true;
  }
  return compared;
}

}  // namespace pullback::internal
