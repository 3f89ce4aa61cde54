#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/op_def.h"

namespace pullback::internal {

// Computes a primitive in the plainest way. It is neither a leaf nor control flow, and its
// dimensions are known. Throws Error where a run would fail.
std::vector<Tensor> EvaluateNode(const Node& node, std::span<const Tensor* const> operands);

// What a reduction of no elements gives.
Tensor ReductionIdentity(Primitive reduction, DType dtype);

// Why the node fails when it does, or nothing if it cannot. A host kernel gives its own reasons.
std::string FailureOf(const Node& node, std::span<const Type> operand_types);

}  // namespace pullback::internal
