// The layers of a network have the same nests on other arrays, and one piece of code can serve
// them.
#pragma once

#include <vector>

#include "cpu/loops.h"

namespace pullback::internal {

// Those of a nest's buffers that lie outside the scratch, in the order of their first use.
std::vector<int> OuterBuffersOf(const Loops& loops, const Nest& nest);

// For each nest, the first that WriteNest would write alike but for the addresses of its outer
// buffers. It is −1 if there is no other such nest, or if passing the addresses would slow it.
std::vector<int> FindAlikeNests(const Loops& loops);

}  // namespace pullback::internal
