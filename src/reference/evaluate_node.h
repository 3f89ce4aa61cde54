#pragma once

#include <span>
#include <vector>

#include "graph/op_def.h"

namespace pullback::internal {

// Computes a primitive in the plainest way. It is neither a leaf nor control flow, and its
// dimensions are known. Throws Error where a run would fail.
std::vector<Tensor> EvaluateNode(const Node& node, std::span<const Tensor* const> operands);

}  // namespace pullback::internal
