#pragma once

#include <vector>

#include "graph/node.h"

namespace pullback::internal {

// For each node, whether its first result's elements, or what comes of them, may be set against
// each other, as in the gradient of a maximum. Such a node must give equal bits for equal operands,
// or it would break a tie.
std::vector<bool> FindCompared(const Function& function);

}  // namespace pullback::internal
