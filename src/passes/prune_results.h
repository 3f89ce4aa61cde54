#pragma once

#include "graph/node.h"

namespace pullback::internal {

// Drops the results and carries of each loop that nothing needs, and the work that only they need.
// It does not look inside subgraphs.
void PruneLoopResults(Function& function);

}  // namespace pullback::internal
