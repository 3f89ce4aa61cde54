#pragma once

#include "graph/node.h"

namespace pullback::internal {

// Drops the results and carries of each Scan that nothing needs, and the work that only they need.
// It does not look inside subgraphs.
void PruneScanResults(Function& function);

}  // namespace pullback::internal
