// A sum of windows times factors, as in a depthwise convolution and the gradient of its filters.
// The terms are many times as large as the array that the windows slide over, and are never stored.
#pragma once

#include <vector>

#include "cpu/lower/loop_builder.h"

namespace pullback::internal {

// For each node, whether it gives the terms of such a sum and nothing else.
std::vector<bool> FindWindowTerms(const Function& function);

// The builder's node is the sum of a·b, whose shape is `terms`.
View LowerWindowSum(LoopBuilder& builder, const Extents& terms, const View& a, const View& b);

}  // namespace pullback::internal
