// Follows NaNs and infinities back to the nodes that made them.
#pragma once

#include <span>

#include "reference/evaluate.h"

namespace pullback::internal {

// A result of the node, with its culprits.
Evaluated Blame(const Node& node, Tensor result, std::span<const Evaluated* const> operands);

}  // namespace pullback::internal
