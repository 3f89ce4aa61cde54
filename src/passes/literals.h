#pragma once

#include <optional>

#include "graph/op_def.h"

namespace pullback::internal {

// The number that every element of a function's value is, if a constant of one element says so.
inline std::optional<double> LiteralOf(const Function& function, ValueId id) {
  const Node* node = &function.nodes[id.node];
  while (IsView(node->op->primitive)) node = &function.nodes[node->operands[0].node];
  if (node->op->primitive != Primitive::kConstant) return std::nullopt;
  const Tensor& constant = *node->attributes.Get<TensorPtr>("value");
  return constant.size() == 1 ? std::optional(constant.item()) : std::nullopt;
}

}  // namespace pullback::internal
